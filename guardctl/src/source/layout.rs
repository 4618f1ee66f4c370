//! Where the id stands in each row of a list.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use csv::ByteRecord;

use super::lint;
use crate::text::Name;

/// The likeliest last, since it wins a tie.
const DELIMITERS: [u8; 4] = *b"|\t;,";

pub struct Layout {
    pub delimiter: u8,
    pub has_header: bool,
    index: usize,
    /// `None` for a list of one id a line.
    width: Option<usize>,
}

impl Layout {
    /// `head` is the list's first line that is not blank.
    pub fn new(column: Option<&str>, head: &[u8]) -> Result<Self> {
        let Some(column) = column else {
            return Ok(Layout {
                delimiter: b',',
                has_header: false,
                index: 0,
                width: None,
            });
        };
        let split = |delimiter| {
            Some((
                delimiter,
                reader(delimiter, head)
                    .into_byte_records()
                    .flatten()
                    .find(|row| !is_blank(row))?,
            ))
        };
        let splits = DELIMITERS.into_iter().filter_map(split);
        let (delimiter, first) = splits
            .max_by_key(|(_, row)| row.len())
            .context("the first row is empty")?;
        let (index, has_header) = match column.parse::<usize>() {
            Ok(number @ 1..) if number <= first.len() => (number - 1, false),
            Ok(_) => bail!("--column must be a name, or 1 to {}", first.len()),
            Err(_) => (position(column, &first, head)?, true),
        };
        Ok(Layout {
            delimiter,
            has_header,
            index,
            width: Some(first.len()),
        })
    }

    pub fn cell<'r>(&self, row: &'r ByteRecord) -> Result<&'r [u8]> {
        let (found, width) = (row.len(), self.width.unwrap_or(1));
        if found >= width
            && row
                .iter()
                .skip(width)
                .all(|cell| cell.trim_ascii().is_empty())
        {
            return Ok(&row[self.index]);
        }
        ensure!(
            self.width.is_some(),
            "it has {found} columns: choose one with --column"
        );
        bail!(
            "it has {found} columns, but the first row has {width}: is the list cut short, or a delimiter not quoted?"
        )
    }

    /// Two stray quotes make valid CSV, in which one cell holds all the rows between them.
    pub fn check_quotes(&self, row: &ByteRecord) -> Result<()> {
        let has_digit = |cell: &[u8]| cell.iter().any(u8::is_ascii_digit);
        let is_row = |line: &[u8]| {
            let cells: Vec<_> = line.split(|byte| *byte == self.delimiter).collect();
            cells.len() == row.len() && has_digit(cells[self.index]) == has_digit(&row[self.index])
        };
        let mut inner_lines = row
            .iter()
            .flat_map(|cell| cell.split(|byte| *byte == b'\n').skip(1));
        ensure!(
            !inner_lines.any(is_row),
            "an open quote seems to have swallowed the next rows. If they are one cell, pass --verbatim"
        );
        Ok(())
    }
}

/// Only the first row can be the header: a later cell that matches may be data, like Indonesia's "ID".
fn position(column: &str, header: &ByteRecord, head: &[u8]) -> Result<usize> {
    let names = header
        .iter()
        .map(|name| lint::trim(&String::from_utf8_lossy(name)).to_lowercase());
    let mut matches = names
        .enumerate()
        .filter(|(_, name)| *name == column.to_lowercase());
    match (matches.next(), matches.next()) {
        (Some((index, _)), None) => Ok(index),
        (Some(_), Some(_)) => bail!("the header has two columns named {column}: rename one"),
        (None, _) => bail!(
            "the first row, \"{:.200}\", has no column named {column}: start the list with its \
             header, or give --column a number",
            Name::from(head.trim_ascii())
        ),
    }
}

pub fn reader<R: Read>(delimiter: u8, input: R) -> csv::Reader<R> {
    csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .from_reader(input)
}

/// Spreadsheets save an empty row as its delimiters alone.
pub fn is_filler(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || DELIMITERS.contains(byte)
}

pub fn is_blank(row: &ByteRecord) -> bool {
    row.as_slice().iter().all(is_filler)
}
