//! Spells the rows of the log as `gate sync` spells ids.

use std::borrow::Cow;
use std::sync::LazyLock;

use anyhow::Result;
use mysql_async::Value;
use mysql_async::binlog::events::{RowsEventData, TableMapEvent};
use mysql_async::binlog::row::BinlogRow;
use mysql_async::binlog::value::BinlogValue;
use regex::Regex;

use super::catalog::Watched;
use crate::follow::batch::Batch;
use crate::follow::rules::Cell;

pub struct Column {
    pub index: usize,
    pub spelling: Spelling,
}

pub enum Spelling {
    Integer {
        bits: u32,
        is_unsigned: bool,
    },
    Text,
    Latin1,
    /// The log drops the zeros that pad it to its width.
    Binary {
        width: usize,
    },
    /// The log gives the number of its label, from 1.
    Enum(Vec<String>),
}

impl Spelling {
    /// From the catalog's `data_type`, `column_type` and character set.
    pub fn of(kind: &str, full: &str, charset: &str) -> Option<Self> {
        let is_unsigned = full.contains("unsigned");
        let integer = |bits| Self::Integer { bits, is_unsigned };
        let is_text = kind.ends_with("char") || kind.ends_with("text");
        Some(match kind {
            // It is how MySQL keeps a boolean.
            "tinyint" if full.starts_with("tinyint(1)") => return None,
            "tinyint" => integer(8),
            "smallint" => integer(16),
            "mediumint" => integer(24),
            "int" => integer(32),
            "bigint" => integer(64),
            "decimal" if full.contains(",0)") => Self::Text,
            "enum" => Self::Enum(labels(full)),
            "binary" => Self::Binary {
                width: full
                    .trim_matches(|c: char| !c.is_ascii_digit())
                    .parse()
                    .ok()?,
            },
            _ if kind == "varbinary" || kind.ends_with("blob") => Self::Binary { width: 0 },
            _ if is_text && (charset.starts_with("utf8") || charset == "ascii") => Self::Text,
            _ if is_text && charset == "latin1" => Self::Latin1,
            _ => return None,
        })
    }

    fn spell<'v>(&'v self, value: &'v Value) -> Option<Cow<'v, [u8]>> {
        let number = match *value {
            Value::Int(number) => Some(number.cast_unsigned()),
            Value::UInt(number) => Some(number),
            _ => None,
        };
        Some(match (self, value) {
            // Whether it has a sign is in the log only with some settings.
            (&Self::Integer { bits, is_unsigned }, _) => {
                let (high, spare) = (number? << (64 - bits), 64 - bits);
                let text = match is_unsigned {
                    true => (high >> spare).to_string(),
                    false => (high.cast_signed() >> spare).to_string(),
                };
                text.into_bytes().into()
            }
            (Self::Enum(_), _) if number == Some(0) => b"".into(),
            // The catalog shows a character of four bytes as a question mark.
            (Self::Enum(labels), _) => {
                let label = labels.get(usize::try_from(number?).ok()? - 1);
                label
                    .filter(|label| !label.contains('?'))?
                    .as_bytes()
                    .into()
            }
            (Self::Text, Value::Bytes(bytes)) => bytes.into(),
            (Self::Latin1, Value::Bytes(bytes)) => {
                let (text, _) = encoding_rs::WINDOWS_1252.decode_without_bom_handling(bytes);
                text.into_owned().into_bytes().into()
            }
            (&Self::Binary { width }, Value::Bytes(bytes)) => {
                [bytes, &vec![0; width.saturating_sub(bytes.len())][..]]
                    .concat()
                    .into()
            }
            _ => return None,
        })
    }
}

/// Those of `enum('a','it''s')`.
fn labels(full: &str) -> Vec<String> {
    static LABEL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"'((?:[^']|'')*)'").unwrap());
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\.|''").unwrap());
    let unescape = |escape: &regex::Captures| match &escape[0] {
        r"\n" => "\n".to_owned(),
        r"\r" => "\r".to_owned(),
        r"\0" => "\0".to_owned(),
        other => other[1..].to_owned(),
    };
    let labels = LABEL.captures_iter(full);
    labels
        .map(|label| ESCAPE.replace_all(&label[1], unescape).into_owned())
        .collect()
}

/// A row before or after a change. A session can have the log leave columns out.
#[derive(Clone, Copy)]
struct Image<'r> {
    row: &'r BinlogRow,
    /// Where each column of the table is in it.
    places: &'r [Option<usize>],
}

impl<'r> Image<'r> {
    fn get(self, index: usize) -> Option<&'r BinlogValue<'r>> {
        self.row.as_ref((*self.places.get(index)?)?)
    }
}

fn cells<'r>(
    columns: &'r [Option<Column>],
    value: impl Fn(usize) -> Option<&'r BinlogValue<'r>>,
) -> Vec<Cell<'r>> {
    let cell = |column: &'r Column| match value(column.index)? {
        BinlogValue::Value(Value::NULL) => Some(Cell::Null),
        BinlogValue::Value(value) => column.spelling.spell(value).map(Cell::Bytes),
        _ => None,
    };
    let cells = columns.iter().map(|column| column.as_ref().and_then(cell));
    cells.map(|cell| cell.unwrap_or(Cell::Unknown)).collect()
}

fn places(present: impl Iterator<Item = bool>) -> Vec<Option<usize>> {
    let mut next = 0..;
    present
        .map(|is_present| is_present.then(|| next.next())?)
        .collect()
}

pub fn spell(
    event: &RowsEventData,
    map: &TableMapEvent,
    watched: &Watched,
    batch: &mut Batch,
) -> Result<()> {
    let [before, after] = [event.columns_before_image(), event.columns_after_image()]
        .map(|present| places(present.into_iter().flat_map(|bits| bits.iter().by_vals())));
    for rows in event.rows(map) {
        let (old, new) = rows?;
        let old = old.as_ref().map(|row| Image {
            row,
            places: &before,
        });
        let new = new.as_ref().map(|row| Image {
            row,
            places: &after,
        });
        for (table, columns) in &watched.rules {
            let old_cells = old.map(|old| cells(columns, |index| old.get(index)));
            let new_cells =
                new.map(|new| cells(columns, |index| new.get(index).or_else(|| old?.get(index))));
            batch.change(table, old_cells.as_deref(), new_cells.as_deref());
        }
        for cascade in &watched.cascades {
            let has_fired = match (old, new, cascade.on_update_of) {
                (Some(_), None, _) => cascade.on_delete,
                (Some(old), Some(new), Some(index)) => {
                    new.get(index).is_some_and(|it| Some(it) != old.get(index))
                }
                _ => false,
            };
            if has_fired {
                let (parent, child) = (map.table_name(), cascade.to);
                batch.purge(
                    child,
                    format_args!("a change of {parent} may have cascaded to {child}"),
                );
            }
        }
    }
    Ok(())
}
