//! When each key was last invalidated, for `LAG`. The answer may be too late, never too early.
//!
//! Invalidations go into a chain of small hash tables. A full one is followed by one sized for the
//! current rate and the oldest is dropped whole, so nothing is ever rehashed.

use std::collections::VecDeque;

use super::time::{Ms, SECOND};

/// How far back to remember, until a longer `LAG` is seen.
const DEFAULT_WINDOW: Ms = 10 * SECOND;
/// Every lease reads them all.
const MAX_TABLES: usize = 8;
const MIN_CELLS: usize = 1 << 14;
const CELL_BYTES: usize = size_of::<u16>() + size_of::<u32>();
/// Up to this size, tables are kept even when they are older than the window.
const IDLE_BYTES: usize = 512 << 10;

pub struct RecentWrites {
    /// Oldest first.
    tables: VecDeque<Table>,
    /// Nothing is known of the time before this.
    horizon: Ms,
    window: Ms,
}

impl RecentWrites {
    pub fn new(now: Ms) -> Self {
        Self {
            tables: VecDeque::new(),
            horizon: now,
            window: DEFAULT_WINDOW,
        }
    }

    pub fn bytes(&self) -> usize {
        self.tables.iter().map(Table::cells).sum::<usize>() * CELL_BYTES
    }

    /// Some loader has declared this `LAG`.
    pub fn remember_for(&mut self, lag: Ms) {
        self.window = self.window.max(lag + lag / 8);
    }

    pub fn forget(&mut self, now: Ms) {
        self.horizon = now;
    }

    pub fn note(&mut self, key_hash: u64, max_bytes: usize, now: Ms) {
        if !(self.tables.back_mut()).is_some_and(|table| table.note(key_hash, now)) {
            self.begin_table(max_bytes, now).note(key_hash, now);
        }
    }

    pub fn last(&self, key_hash: u64) -> Ms {
        self.known(key_hash).unwrap_or(0).max(self.horizon)
    }

    /// The key's last write, if that is remembered.
    pub fn known(&self, key_hash: u64) -> Option<Ms> {
        (self.tables.iter().rev()).find_map(|table| table.last(key_hash))
    }

    /// Gives back the memory that a burst took.
    pub fn tidy(&mut self, max_bytes: usize, now: Ms) {
        let is_oversized =
            |table: &Table| table.cells() > MIN_CELLS && table.began_at + self.window < now;
        if self.tables.back().is_some_and(is_oversized) {
            self.begin_table(max_bytes, now);
        }
        while self.bytes() > max_bytes
            || self.bytes() > IDLE_BYTES && self.tables[0].written_at + self.window < now
        {
            self.drop_oldest();
        }
    }

    /// Adds a table that should last a quarter of the window.
    #[cold]
    fn begin_table(&mut self, max_bytes: usize, now: Ms) -> &mut Table {
        let wanted = self.tables.back().map_or(0, |last| {
            let at_that_rate = last.used as u64 * self.window / 3 / (now - last.began_at + 1);
            (at_that_rate as usize).min(4 * last.cells())
        });
        let cells = wanted.max(MIN_CELLS).min(max_bytes / CELL_BYTES / 6);
        while self.tables.len() >= MAX_TABLES || self.bytes() + cells * CELL_BYTES > max_bytes {
            self.drop_oldest();
        }
        self.tables.push_back(Table {
            marks: vec![0; cells].into(),
            times: vec![0; cells].into(),
            used: 0,
            began_at: now,
            written_at: self.horizon,
        });
        self.tables.back_mut().expect("just added")
    }

    fn drop_oldest(&mut self) {
        let written_at = self.tables.pop_front().map_or(0, |table| table.written_at);
        self.horizon = self.horizon.max(written_at);
    }
}

/// Open addressing, with no removal. Two keys whose marks agree share the later time.
struct Table {
    /// Part of each key's hash, or 0 for an empty cell.
    marks: Box<[u16]>,
    /// Since `began_at`.
    times: Box<[u32]>,
    used: usize,
    began_at: Ms,
    written_at: Ms,
}

impl Table {
    fn cells(&self) -> usize {
        self.marks.len()
    }

    /// The key's mark, and its cell or else the empty one where it belongs.
    fn find(&self, key_hash: u64) -> (u16, usize) {
        let mark = (key_hash as u16).max(1);
        let mut cell = ((u128::from(key_hash) * self.cells() as u128) >> 64) as usize;
        while ![0, mark].contains(&self.marks[cell]) {
            cell = if cell + 1 < self.cells() { cell + 1 } else { 0 };
        }
        (mark, cell)
    }

    /// False if the table is full, or too old to tell the time.
    fn note(&mut self, key_hash: u64, now: Ms) -> bool {
        let has_room = self.used < self.cells() / 5 * 4;
        let (true, Ok(time)) = (has_room, u32::try_from(now - self.began_at)) else {
            return false;
        };
        let (mark, cell) = self.find(key_hash);
        self.used += usize::from(self.marks[cell] == 0);
        (self.marks[cell], self.times[cell], self.written_at) = (mark, time, now);
        true
    }

    fn last(&self, key_hash: u64) -> Option<Ms> {
        let (mark, cell) = self.find(key_hash);
        (self.marks[cell] == mark).then(|| self.began_at + Ms::from(self.times[cell]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::time::{DAY, MINUTE};

    const ROOMY: usize = 100 << 20;

    fn hash(key: u64) -> u64 {
        xxhash_rust::xxh3::xxh3_64(&key.to_le_bytes())
    }

    /// Invalidates new keys for eight seconds, and says how many of a thousand quiet keys a `LAG`
    /// of five would then fence.
    fn fenced_beside(per_ms: u64, writes: &mut RecentWrites, max_bytes: usize) -> usize {
        for key in 0..8 * SECOND * per_ms {
            writes.note(hash(key), max_bytes, key / per_ms);
        }
        assert!(writes.bytes() <= max_bytes);
        let quiet = (1..=1000).map(|key| writes.last(hash(u64::MAX - key)));
        quiet.filter(|&written| written >= 3 * SECOND).count()
    }

    #[test]
    fn an_overflowing_table_never_answers_too_early() {
        let mut writes = RecentWrites::new(0);
        (1..=300_000).for_each(|key| writes.note(hash(key), 150_000, key));
        assert!((1..=300_000).all(|key| writes.last(hash(key)) >= key));
    }

    #[test]
    fn a_hundred_thousand_writes_a_second_rarely_fence_a_quiet_key() {
        assert!(fenced_beside(100, &mut RecentWrites::new(0), ROOMY) < 10);
    }

    #[test]
    fn the_share_of_a_64_mb_server_holds_twenty_thousand_a_second() {
        assert!(fenced_beside(20, &mut RecentWrites::new(0), 1_000_000) < 10);
    }

    #[test]
    fn the_memory_of_a_burst_is_given_back() {
        let mut writes = RecentWrites::new(0);
        fenced_beside(100, &mut writes, ROOMY);
        writes.tidy(ROOMY, MINUTE);
        assert!(writes.bytes() <= IDLE_BYTES);
        assert_eq!(writes.last(hash(0)), 8 * SECOND - 1);
    }

    #[test]
    fn a_quiet_server_keeps_exact_times_for_months() {
        let mut writes = RecentWrites::new(0);
        (1..100).for_each(|day| writes.note(hash(day), ROOMY, day * DAY + 1));
        assert!((1..100).all(|day| writes.last(hash(day)) == day * DAY + 1));
    }
}
