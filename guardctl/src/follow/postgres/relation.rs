//! Spells the rows of one table or partition of the log.

use pg_walstream::{ColumnInfo, TupleData};

use super::catalog::{Catalog, Form};
use crate::follow::batch::Batch;
use crate::follow::origin::Job;
use crate::follow::rules::Table;
use crate::spelling::Cell;

pub struct Relation<'a> {
    columns: Vec<ColumnInfo>,
    /// Each table of the rules that it belongs to, and where that one's columns are.
    tables: Vec<(&'a Table, Vec<Option<Source>>)>,
}

#[derive(Clone, Copy)]
struct Source {
    index: usize,
    /// Whether it is in the replica identity. Old rows have no other columns.
    is_key: bool,
    form: Form,
}

impl<'a> Relation<'a> {
    pub fn new(columns: Vec<ColumnInfo>) -> Self {
        let tables = Vec::new();
        Self { columns, tables }
    }

    pub fn bind(&mut self, oid: u32, job: &'a Job, catalog: &Catalog) {
        self.tables.clear();
        for (table, family) in job.rules.tables.iter().zip(&catalog.0) {
            if family.members.iter().all(|member| member.oid != oid) {
                continue;
            }
            let sources = family
                .bind(table, job.accepts_binary)
                .into_iter()
                .map(|column| {
                    let column = column.ok()?;
                    let index = self.columns.iter().position(|it| *it.name == column.name)?;
                    let (is_key, form) = (self.columns[index].is_key(), column.form()?);
                    Some(Source {
                        index,
                        is_key,
                        form,
                    })
                });
            self.tables.push((table, sources.collect()));
        }
    }

    pub fn is_followed(&self) -> bool {
        !self.tables.is_empty()
    }

    pub fn insert(&self, new: &TupleData, batch: &mut Batch) {
        for (table, sources) in &self.tables {
            batch.change(table, None, Some(&row(sources, |it| cell(new, it))));
        }
    }

    /// The log leaves the old row out if its identity has not changed.
    pub fn update(&self, old: Option<&TupleData>, new: &TupleData, batch: &mut Batch) {
        for (table, sources) in &self.tables {
            let before = |source: Source| old_cell(old.unwrap_or(new), source);
            // It also leaves out a large value that has not changed.
            let after = |source: Source| match new.get_column(source.index) {
                Some(column) if column.is_unchanged() => before(source),
                _ => cell(new, source),
            };
            batch.change(
                table,
                Some(&row(sources, before)),
                Some(&row(sources, after)),
            );
        }
    }

    pub fn delete(&self, old: &TupleData, batch: &mut Batch) {
        for (table, sources) in &self.tables {
            batch.change(table, Some(&row(sources, |it| old_cell(old, it))), None);
        }
    }

    pub fn truncate(&self, batch: &mut Batch) {
        for (table, _) in &self.tables {
            batch.purge(table, format_args!("{table} was truncated"));
        }
    }
}

fn row<'t>(sources: &[Option<Source>], read: impl Fn(Source) -> Cell<'t>) -> Vec<Cell<'t>> {
    let cells = sources
        .iter()
        .map(|source| source.map_or(Cell::Unknown, &read));
    cells.collect()
}

fn old_cell(tuple: &TupleData, source: Source) -> Cell<'_> {
    match source.is_key {
        true => cell(tuple, source),
        false => Cell::Unknown,
    }
}

fn cell(tuple: &TupleData, source: Source) -> Cell<'_> {
    let bytes = match tuple.get_column(source.index) {
        Some(column) if column.is_null() => return Cell::Null,
        Some(column) if column.is_text() => column.as_bytes(),
        _ => return Cell::Unknown,
    };
    let cell = match source.form {
        Form::Text => str::from_utf8(bytes)
            .ok()
            .map(|text| Cell::Text(text.into())),
        Form::Hex => (bytes
            .strip_prefix(br"\x")
            .and_then(|digits| hex::decode(digits).ok()))
        .map(|bytes| Cell::Bytes(bytes.into())),
    };
    cell.unwrap_or(Cell::Unknown)
}
