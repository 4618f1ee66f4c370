//! Tells most reads with `INBOX` that they are no repeat, without asking the server who their user
//! is. That would make a hit half again as slow whenever anyone waits.

use xxhash_rust::xxh3::xxh3_64_with_seed;

const CELLS: usize = 8192;

/// Counts the slips whose inbox and ticket have each hash. Empty until the first.
#[derive(Default)]
pub struct Sieve(Vec<u32>);

pub type Cell = u16;

#[inline]
pub fn cell(inbox: &[u8], ticket: &[u8]) -> Cell {
    (xxh3_64_with_seed(ticket, xxh3_64_with_seed(inbox, 0)) as usize % CELLS) as Cell
}

impl Sieve {
    #[inline]
    pub fn has(&self, cell: Cell) -> bool {
        self.0
            .get(usize::from(cell))
            .is_some_and(|&slips| slips > 0)
    }

    pub fn add(&mut self, cell: Cell) {
        self.0.resize(CELLS, 0);
        self.0[usize::from(cell)] += 1;
    }

    pub fn remove(&mut self, cell: Cell) {
        self.0[usize::from(cell)] -= 1;
    }
}
