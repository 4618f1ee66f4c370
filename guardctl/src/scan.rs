//! Samples a node's keys. `SCAN` goes in hash order, so its first pages are a fair sample.

use guard_client::{Connection, Result};

const PAGE: u64 = 1_000;

pub struct Scan<'a> {
    connection: &'a Connection,
    pattern: Vec<u8>,
    cursor: Option<u64>,
    pages_left: u64,
}

impl<'a> Scan<'a> {
    /// Looks at about `effort` keys, for those under the prefix.
    pub fn new(connection: &'a Connection, prefix: &[u8], effort: u64) -> Self {
        let literal = prefix.iter().flat_map(|&byte| [b'\\', byte]);
        Scan {
            connection,
            pattern: literal.chain([b'*']).collect(),
            cursor: Some(0),
            pages_left: effort.div_ceil(PAGE),
        }
    }

    /// The next keys, at least one.
    pub async fn page(&mut self) -> Result<Option<Vec<Vec<u8>>>> {
        while let Some(cursor) = self.cursor.filter(|_| self.pages_left > 0) {
            let mut scan = redis::cmd("SCAN");
            scan.arg(cursor)
                .arg("MATCH")
                .arg(&self.pattern)
                .arg("COUNT")
                .arg(PAGE);
            let (next, keys): (u64, Vec<Vec<u8>>) = self.connection.query(&scan).await?;
            self.cursor = (next != 0).then_some(next);
            self.pages_left -= 1;
            if !keys.is_empty() {
                return Ok(Some(keys));
            }
        }
        Ok(None)
    }
}
