//! Finds a list's header, below any title or comments.

use anyhow::{Result, bail, ensure};
use csv::ByteRecord;

use super::layout::{is_blank, reader};
use super::lint;
use crate::text::Name;

/// How many rows down the header may stand.
pub const MOST_ROWS: usize = 50;

pub struct Header {
    pub delimiter: u8,
    pub row: ByteRecord,
    /// Of the column of ids.
    pub index: usize,
    /// How many rows that are not blank stand above it.
    pub rows_above: usize,
}

/// The highest row that names the column. Of the delimiters that find it, the last widest wins.
pub fn find(column: &str, head: &[u8], delimiters: &[u8]) -> Result<Header> {
    let column = column.to_lowercase();
    let is_named = |cell: &[u8]| text(cell).to_lowercase() == column;
    let candidates = delimiters.iter().filter_map(|&delimiter| {
        let rows = reader(delimiter, head).into_byte_records().flatten();
        let rows: Vec<_> = rows.filter(|row| !is_blank(row)).take(MOST_ROWS).collect();
        let (at, index) = rows.iter().enumerate().find_map(|(at, row)| {
            let index = row.iter().position(is_named)?;
            (!is_comment(&row[0])).then_some((at, index))
        })?;
        Some((delimiter, rows, at, index))
    });
    let best = candidates.max_by_key(|(_, rows, at, _)| (std::cmp::Reverse(*at), rows[*at].len()));
    let Some((delimiter, rows, at, index)) = best else {
        bail!(
            "the list, which starts \"{:.200}\", has no column named {column}: give it a header, \
             or give --column a number",
            Name::from(head.trim_ascii())
        );
    };
    let (row, below) = (&rows[at], rows.get(at + 1));
    ensure!(
        row.iter().filter(|cell| is_named(cell)).count() == 1,
        "the header has two columns named {column}: rename one"
    );
    // As under the note "Sorted by,id".
    let is_header = |below: &ByteRecord| {
        !has_digit(below.as_slice())
            && below
                .iter()
                .position(is_named)
                .is_some_and(|other| other != index)
    };
    ensure!(
        !below.is_some_and(is_header),
        "rows {} and {} both name the column {column}: delete what stands above the header",
        at + 1,
        at + 2
    );
    let first_id = below
        .and_then(|below| below.get(index))
        .map(text)
        .unwrap_or_default();
    if let Some(data) = rows[..at]
        .iter()
        .position(|above| !is_title(above, row, index, &first_id))
    {
        bail!(
            "row {} names the column {column}, but row {} looks like data: delete what stands \
             above the header, or give --column a number if there is none",
            at + 1,
            data + 1
        );
    }
    Ok(Header {
        delimiter,
        row: row.clone(),
        index,
        rows_above: at,
    })
}

/// Whether a row cannot be data. If it can, the "header" below may be too, like Indonesia's "ID".
fn is_title(row: &ByteRecord, header: &ByteRecord, index: usize, first_id: &str) -> bool {
    let filled = |row: &ByteRecord| row.iter().filter(|cell| !text(cell).is_empty()).count();
    let is_phrase = |cell: &str| cell.contains(' ') || cell.ends_with(':') || cell.starts_with('#');
    let cell = row.get(index).map(text).unwrap_or_default();
    is_comment(&row[0])
        || cell.is_empty()
        || row.len() != header.len()
        || (filled(row) == 1 && filled(header) > 1)
        || (is_phrase(&cell) && !is_phrase(first_id))
        || (has_digit(first_id.as_bytes()) && !has_digit(cell.as_bytes()))
        || (first_id.parse::<u64>().is_ok() && cell.parse::<u64>().is_err())
}

/// A lone `#` is the name of a column, and `#1` or `#fff` may be an id.
fn is_comment(start: &[u8]) -> bool {
    let start = start.trim_ascii();
    [&b"# "[..], b"// ", b"-- "]
        .iter()
        .any(|mark| start.starts_with(mark))
}

fn text(cell: &[u8]) -> String {
    lint::trim(&String::from_utf8_lossy(cell)).to_owned()
}

fn has_digit(cell: &[u8]) -> bool {
    cell.iter().any(u8::is_ascii_digit)
}
