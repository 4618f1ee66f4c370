//! What a gate must admit for the ids of a source.

use std::cell::RefCell;

use anyhow::{Result, ensure};
use futures_util::{Stream, TryStreamExt};

use super::orphans::Look;
use crate::source::{Batch, Rows, Source};
use crate::spelling::{Cell, MAX_KEY_BYTES, Spellings, Template};
use crate::text::Name;

pub struct Ids<'a> {
    source: &'a Source,
    pub prefix: Name,
    /// Those of `--id`, in which case there is one template.
    columns: Vec<String>,
    /// Without `--id`: for one value, and for two and three between colons.
    templates: Vec<Template>,
    /// Of all that has been read.
    pub look: RefCell<Look>,
}

impl<'a> Ids<'a> {
    pub fn new(source: &'a Source, prefix: Name, id: Option<&str>, how: Spellings) -> Result<Self> {
        let mut columns = Vec::new();
        let templates = match id {
            Some(id) => vec![Template::parse(id, &mut columns, how)?],
            None => (["{a}", "{a}:{b}", "{a}:{b}:{c}"].iter())
                .map(|joined| Template::parse(joined, &mut Vec::new(), how))
                .collect::<Result<_>>()?,
        };
        ensure!(
            id.is_none() || !columns.is_empty(),
            "it names no column; write one as in {{id}}"
        );
        ensure!(
            columns.len() < 2 || source.is_query(),
            "only --query gives several columns"
        );
        let start = templates[0].prefix().as_bytes();
        let has_prefix =
            start.len() > 1 && (start.starts_with(&prefix.0) || prefix.0.ends_with(start));
        ensure!(
            source.verbatim || !has_prefix,
            "give only what follows \"{prefix}\", or --verbatim if keys have it twice"
        );
        Ok(Self {
            look: RefCell::default(),
            source,
            prefix,
            columns,
            templates,
        })
    }

    /// Reads the source, or a query of its recent rows. Each batch gives its number of rows, and
    /// all that may follow the prefix in their keys.
    pub fn read<'b>(
        &'b self,
        query: Option<&'b str>,
    ) -> impl Stream<Item = Result<(usize, Batch)>> + 'b {
        let batches = self.source.rows(query, &self.columns, &self.prefix);
        batches.map_ok(|Rows { cells, untrimmed }| {
            let rows = cells.chunks(self.columns.len().max(1));
            let (count, rows) = (rows.len(), rows.chain(untrimmed.chunks(1)));
            let ids: Batch = rows.flat_map(|row| self.spell(row)).collect();
            self.look.borrow_mut().learn(&ids);
            (count, ids)
        })
    }

    fn spell(&self, row: &[Vec<u8>]) -> Batch {
        let prefix = &self.prefix.0;
        let keys_of = |template: &Template, values: &[&[u8]]| {
            let cells = Vec::from_iter(values.iter().map(|&value| Cell::of(value)));
            template.spell(prefix, &cells).unwrap_or_default()
        };
        let values = Vec::from_iter(row.iter().map(Vec::as_slice));
        let mut keys = keys_of(&self.templates[0], &values);
        if self.columns.is_empty() && values[0].contains(&b':') {
            for parts in joined_values(values[0]) {
                keys.extend(keys_of(&self.templates[parts.len() - 1], &parts));
            }
            keys.sort();
            keys.dedup();
        }
        // Escapes can make a key so long that nobody can read it, and `ADD` would fail.
        keys.retain(|key| key.len() <= MAX_KEY_BYTES);
        (keys.iter_mut()).for_each(|key| drop(key.drain(..prefix.len())));
        keys
    }
}

/// The values that a query may have joined to make an id with colons. Clients spell each by itself.
fn joined_values(id: &[u8]) -> Vec<Vec<&[u8]>> {
    let is_colon = |byte: &u8| *byte == b':';
    let mut last_apart = Vec::from_iter(id.rsplitn(2, is_colon));
    last_apart.reverse();
    let mut readings = vec![
        id.splitn(2, is_colon).collect(),
        last_apart,
        id.splitn(3, is_colon).collect(),
    ];
    readings.dedup();
    readings
}
