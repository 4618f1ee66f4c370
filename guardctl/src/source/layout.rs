//! Where the id stands in each row of a list.

use std::io::Read;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use csv::ByteRecord;
use regex::bytes::Regex;

use super::header;

/// The likeliest last, since it wins a tie.
const DELIMITERS: [u8; 4] = *b"|\t;,";

pub struct Layout {
    pub delimiter: u8,
    pub header: Option<ByteRecord>,
    /// How many rows that are not blank come before the ids: a title, comments, the header.
    pub leading_rows: usize,
    index: usize,
    /// `None` for a list of one id a line.
    width: Option<usize>,
}

impl Layout {
    /// `head` is the start of the list, and `stated` the delimiter of its `sep=` line.
    pub fn new(column: Option<&str>, head: &[u8], stated: Option<u8>) -> Result<Self> {
        let Some(column) = column else {
            return Ok(Layout {
                delimiter: stated.unwrap_or(b','),
                header: None,
                leading_rows: 0,
                index: 0,
                width: None,
            });
        };
        let delimiters = if stated.is_some() {
            stated.as_slice()
        } else {
            &DELIMITERS
        };
        let Ok(number) = column.parse::<usize>() else {
            let header = header::find(column, head, delimiters)?;
            return Ok(Layout {
                delimiter: header.delimiter,
                leading_rows: header.rows_above + 1,
                index: header.index,
                width: Some(header.row.len()),
                header: Some(header.row),
            });
        };
        let widths = delimiters.iter().filter_map(|&delimiter| {
            let mut rows = reader(delimiter, head).into_byte_records().flatten();
            Some((delimiter, rows.find(|row| !is_blank(row))?.len()))
        });
        let (delimiter, width) = widths
            .max_by_key(|(_, width)| *width)
            .context("the first row is empty")?;
        ensure!(
            (1..=width).contains(&number),
            "--column must be a name, or 1 to {width}"
        );
        Ok(Layout {
            delimiter,
            header: None,
            leading_rows: 0,
            index: number - 1,
            width: Some(width),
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
            "it has {found} columns: choose one with --column, or pass --verbatim if it is one id"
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

/// Takes Excel's `sep=;` line off the start of a list, and gives its delimiter.
pub fn take_stated_delimiter(head: &mut Vec<u8>) -> Option<u8> {
    static LINE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"^"?(?i:sep)=([[:punct:]\t ])"?[,;|\t ]*(?:[\r\n]|$)"#).unwrap()
    });
    let line = LINE.captures(head)?;
    let (length, delimiter) = (line[0].len(), line[1][0]);
    head.drain(..length);
    Some(delimiter)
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
