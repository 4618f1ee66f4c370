//! A column's value as an application would write it in a key or an entry.

use anyhow::{Context, Result, bail};
use sqlx::types::BigDecimal;
use sqlx::{Column, Row, ValueRef};

use crate::text::Name;

pub enum Cell {
    Null,
    /// Text, an integer or a UUID.
    Text(Vec<u8>),
    /// Bytes, which a key may hold raw, in hex or as a UUID.
    Binary(Vec<u8>),
    /// Of a type that languages spell differently, such as a float or a timestamp.
    Ambiguous(String),
}

impl Cell {
    pub fn text(value: impl ToString) -> Self {
        Cell::Text(value.to_string().into_bytes())
    }

    pub fn whole(value: &BigDecimal) -> Self {
        Cell::text(value.with_scale(0).to_plain_string())
    }

    pub fn fraction() -> Self {
        Cell::Ambiguous("DECIMAL with a fraction".to_owned())
    }

    pub fn padded() -> Self {
        Cell::Ambiguous("CHAR, padded with spaces,".to_owned())
    }

    /// The cells of a row, or only those of `columns` if any, given how to read one that is not NULL.
    pub fn all<R: Row>(
        row: &R,
        columns: &[String],
        read: fn(&R, usize) -> Result<Cell>,
    ) -> Result<Vec<Cell>>
    where
        usize: sqlx::ColumnIndex<R>,
    {
        let cell = |index| match row.try_get_raw(index)?.is_null() {
            true => Ok(Cell::Null),
            false => read(row, index),
        };
        let named = |name: &String| {
            let index = (row.columns().iter()).position(|it| it.name().eq_ignore_ascii_case(name));
            cell(
                index
                    .with_context(|| format!("it gives no column \"{name}\", which --id names"))?,
            )
        };
        match columns {
            [] => (0..row.len()).map(cell).collect(),
            _ => columns.iter().map(named).collect(),
        }
    }

    pub fn into_id(self, verbatim: bool) -> Result<Option<Vec<u8>>> {
        // MySQL gives text with a `_bin` collation as binary too.
        let is_in_text = |c: char| !c.is_control() || c.is_whitespace();
        let is_text = |bytes| str::from_utf8(bytes).is_ok_and(|text| text.chars().all(is_in_text));
        match &self {
            Cell::Binary(bytes) if !verbatim && !is_text(bytes) => bail!(
                "the id \"{:.80}\" is binary: select it as your keys spell it (in hex, or as a \
                 UUID), or pass --verbatim if they hold the raw bytes",
                Name::from(&bytes[..])
            ),
            _ => self.into_value(),
        }
    }

    pub fn into_value(self) -> Result<Option<Vec<u8>>> {
        match self {
            Cell::Null => Ok(None),
            Cell::Text(bytes) | Cell::Binary(bytes) => Ok(Some(bytes)),
            Cell::Ambiguous(kind) => bail!(
                "a column of type {kind} has no one spelling: cast it to text as your application writes it"
            ),
        }
    }
}
