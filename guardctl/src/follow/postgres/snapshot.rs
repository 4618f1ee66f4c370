//! Which transactions a new query would see.

use std::str::FromStr;

use anyhow::Context;

/// The log gives only the low 32 bits of a transaction's id, so this keeps no more.
pub struct Snapshot {
    first_unfinished: u32,
    running: Vec<u32>,
}

impl Snapshot {
    pub fn shows(&self, transaction: u32) -> bool {
        let is_earlier = transaction
            .wrapping_sub(self.first_unfinished)
            .cast_signed()
            < 0;
        is_earlier && !self.running.contains(&transaction)
    }
}

impl FromStr for Snapshot {
    type Err = anyhow::Error;

    /// From `xmin:xmax:running,running`.
    fn from_str(text: &str) -> anyhow::Result<Self> {
        let ids = text.split([':', ',']).skip(1).filter(|id| !id.is_empty());
        let mut ids = ids.map(|id| id.parse::<u64>().map(|wide| wide as u32));
        Ok(Self {
            first_unfinished: ids.next().context("a snapshot has no xmax")??,
            running: ids.collect::<Result<_, _>>()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_compared_across_the_end_of_an_epoch() {
        let snapshot: Snapshot = "4294967290:4294967301:4294967294,4294967300"
            .parse()
            .unwrap();
        let shown = [u32::MAX - 2, u32::MAX - 1, 3, 4, 5, 6].map(|id| snapshot.shows(id));
        assert_eq!(shown, [true, false, true, false, false, false]);
    }
}
