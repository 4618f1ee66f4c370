//! Keeps the ids in a temporary file, so that a slow warm-up holds no query open on the origin.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use futures_util::stream::LocalBoxStream;

use crate::output::Output;
use crate::source::{Batch, Rows};

pub struct Spool {
    file: BufReader<File>,
    pub left: u64,
}

impl Spool {
    pub async fn fill(mut batches: LocalBoxStream<'_, Result<Rows>>) -> Result<Self> {
        let progress = Output::progress("ids", None);
        let mut file =
            BufWriter::new(tempfile::tempfile().context("cannot create a temporary file")?);
        while let Some(Rows { cells, .. }) = batches.try_next().await? {
            for bytes in &cells {
                file.write_all(&bytes.len().to_ne_bytes())?;
                file.write_all(bytes)?;
            }
            progress.inc(cells.len() as u64);
        }
        let mut file = file.into_inner()?;
        file.rewind()?;
        Ok(Spool {
            file: BufReader::new(file),
            left: progress.position(),
        })
    }

    /// The next ids, up to `most`.
    pub fn take(&mut self, most: u64) -> io::Result<Batch> {
        let count = most.min(self.left);
        self.left -= count;
        (0..count).map(|_| self.next_id()).collect()
    }

    fn next_id(&mut self) -> io::Result<Vec<u8>> {
        let mut length = [0; size_of::<usize>()];
        self.file.read_exact(&mut length)?;
        let mut id = vec![0; usize::from_ne_bytes(length)];
        self.file.read_exact(&mut id)?;
        Ok(id)
    }
}
