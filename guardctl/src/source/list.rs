//! Reads a list of ids as people save it: one a line, or a column of a CSV file.

use std::io::{BufRead, BufReader, Cursor, Read};

use anyhow::{Context, Result, ensure};
use async_stream::try_stream;
use csv::ByteRecord;
use encoding_rs_io::DecodeReaderBytesBuilder;
use futures_util::Stream;
use tokio::sync::mpsc;

use super::layout::{self, Layout, is_blank, is_filler};
use super::{BATCH, Rows, header, lint};

/// Keeps memory bounded when a quote is never closed, or the input has no lines.
const MAX_ROW_BYTES: u64 = 16 << 20;

/// Read as a last row. The CSV parser accepts an open quote, which then swallows this row too.
const END: &[u8] = b"\0end of the list\0";

pub struct Format {
    pub column: Option<String>,
    pub verbatim: bool,
}

pub fn read(input: impl Read + Send + 'static, format: Format) -> impl Stream<Item = Result<Rows>> {
    try_stream! {
        let (sender, mut batches) = mpsc::channel(2);
        let reader = tokio::task::spawn_blocking(move || -> Result<()> {
            let mut batch = Rows::default();
            format.parse(input, &mut |id, untrimmed| {
                batch.cells.push(id.to_vec());
                if untrimmed != id {
                    batch.untrimmed.push(untrimmed.to_vec());
                }
                if batch.cells.len() == BATCH {
                    sender.blocking_send(std::mem::take(&mut batch))?;
                }
                Ok(())
            })?;
            if !batch.cells.is_empty() {
                sender.blocking_send(batch)?;
            }
            Ok(())
        });
        while let Some(batch) = batches.recv().await {
            yield batch;
        }
        reader.await??;
    }
}

/// Takes an id, and its cell as it was written.
type Emit<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Result<()>;

impl Format {
    fn parse(&self, input: impl Read, emit: Emit) -> Result<()> {
        let decoded = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(input);
        let mut input = BufReader::new(decoded);
        if self.verbatim && self.column.is_none() {
            return lines(input, emit);
        }
        let (mut head, mut stated) = (Vec::new(), None);
        while head.iter().all(is_filler) {
            if !read_line(&mut input, &mut head)? {
                return Ok(());
            }
            stated = stated.or_else(|| layout::take_stated_delimiter(&mut head));
        }
        if self.column.is_some() {
            let mut line = Vec::new();
            for _ in 0..header::MOST_ROWS {
                if head.len() as u64 > MAX_ROW_BYTES || !read_line(&mut input, &mut line)? {
                    break;
                }
                head.append(&mut line);
            }
        }
        let layout = Layout::new(self.column.as_deref(), &head, stated)?;
        self.rows(Cursor::new(head).chain(input), &layout, emit)
    }

    fn rows(&self, input: impl Read, layout: &Layout, emit: Emit) -> Result<()> {
        let ended = input.chain(&b"\n"[..]).chain(END);
        let mut rows = layout::reader(layout.delimiter, ended.take(0));
        let mut linter = lint::List::new(layout.header.is_some(), self.column.is_some());
        let (mut row, mut number) = (ByteRecord::new(), 0);
        loop {
            rows.get_mut().set_limit(MAX_ROW_BYTES);
            let start = rows.position().byte();
            rows.read_byte_record(&mut row)
                .context("cannot read the list")?;
            if row.as_slice() == END {
                return Ok(());
            }
            ensure!(
                rows.get_ref().limit() > 0 && !row.as_slice().ends_with(END),
                "row {} has an open quote, or is over 16 MiB",
                number + 1
            );
            if is_blank(&row) {
                continue;
            }
            number += 1;
            // Files that were joined repeat their header.
            if number <= layout.leading_rows || layout.header.as_ref() == Some(&row) {
                continue;
            }
            let in_row = || format!("row {number}");
            let cell = layout.cell(&row).with_context(in_row)?;
            let id = match self.verbatim {
                true => Ok(cell),
                false => layout.check_quotes(&row).and_then(|()| linter.id(cell)),
            };
            let id = id.with_context(in_row)?;
            // The parser drops a line's quotes, which then show only in its length.
            let dropped = rows.position().byte() - start - cell.len() as u64;
            let may_be_quoted = self.column.is_none() && dropped > b"\r\n".len() as u64;
            match id {
                [] => {}
                _ if may_be_quoted => emit(id, &[b"\"", cell, b"\""].concat())?,
                _ => emit(id, cell)?,
            }
        }
    }
}

fn lines(mut input: impl BufRead, emit: Emit) -> Result<()> {
    let mut line = Vec::new();
    while read_line(&mut input, &mut line)? {
        let id = line.strip_suffix(b"\n").unwrap_or(&line);
        let id = id.strip_suffix(b"\r").unwrap_or(id);
        if !id.is_empty() {
            emit(id, id)?;
        }
    }
    Ok(())
}

/// False at the end of the input.
fn read_line(input: &mut impl BufRead, line: &mut Vec<u8>) -> Result<bool> {
    line.clear();
    let mut input = input.take(MAX_ROW_BYTES);
    let length = input
        .read_until(b'\n', line)
        .context("cannot read the list")?;
    ensure!(
        input.limit() > 0,
        "a line is over 16 MiB: give one id a line"
    );
    Ok(length > 0)
}
