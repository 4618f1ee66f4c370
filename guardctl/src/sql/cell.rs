//! A column's value as an application would write it in a key or an entry.

use anyhow::{Result, bail};
use sqlx::types::Decimal;
use sqlx::{Row, ValueRef};

use crate::source::Id;
use crate::text::{Name, is_printable};

pub enum Cell {
    Null,
    Integer(Vec<u8>),
    /// Text, or a UUID.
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

    pub fn integer(value: impl ToString) -> Self {
        Cell::Integer(value.to_string().into_bytes())
    }

    pub fn decimal(value: Decimal) -> Self {
        match value.scale() {
            0 => Cell::integer(value),
            _ => Cell::Ambiguous("DECIMAL with a fraction".to_owned()),
        }
    }

    pub fn padded() -> Self {
        Cell::Ambiguous("CHAR, padded with spaces,".to_owned())
    }

    /// The cells of a row, given how to read one that is not NULL.
    pub fn all<R: Row>(row: &R, read: fn(&R, usize) -> Result<Cell>) -> Result<Vec<Cell>>
    where
        usize: sqlx::ColumnIndex<R>,
    {
        let cell = |index| match row.try_get_raw(index)?.is_null() {
            true => Ok(Cell::Null),
            false => read(row, index),
        };
        (0..row.len()).map(cell).collect()
    }

    pub fn into_id(self, verbatim: bool) -> Result<Option<Id>> {
        let is_integer = matches!(self, Cell::Integer(_));
        let is_text =
            |bytes| str::from_utf8(bytes).is_ok_and(|text| text.chars().all(is_printable));
        match &self {
            Cell::Binary(bytes) if !verbatim && !is_text(bytes) => bail!(
                "the id \"{:.80}\" is binary: select it as your keys spell it (in hex, or as a \
                 UUID), or pass --verbatim if they hold the raw bytes",
                Name::from(&bytes[..])
            ),
            _ => Ok(self.into_value()?.map(|bytes| Id { bytes, is_integer })),
        }
    }

    pub fn into_value(self) -> Result<Option<Vec<u8>>> {
        match self {
            Cell::Null => Ok(None),
            Cell::Integer(bytes) | Cell::Text(bytes) | Cell::Binary(bytes) => Ok(Some(bytes)),
            Cell::Ambiguous(kind) => bail!(
                "a column of type {kind} has no one spelling: cast it to text as your application writes it"
            ),
        }
    }
}
