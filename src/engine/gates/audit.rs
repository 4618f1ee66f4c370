//! Picks the rejections that go through as loads, to catch a row that the gate lacks.
//!
//! A plain sample finds a writer that forgets many rows. It would not find one row among junk, but
//! that row is asked for again and again, so the most persistent key is audited too.

use crate::engine::time::{Ms, SECOND};

const SAMPLE_EVERY: u64 = 100;
/// Recent rejections that make a key worth a load.
const PERSISTENT: u8 = 5;
const HALF_LIFE: Ms = 16 * SECOND;
/// How long the most persistent key has to come back, before others get their turn.
const LEAD_LASTS: Ms = 3 * SECOND;
const CELLS: usize = 8192;

#[derive(Clone, Copy)]
pub enum Audit {
    Sample,
    Persistent,
}

/// The audits of one gate: at most one of each kind a second.
#[derive(Default)]
pub struct Audits {
    pub rejections: u64,
    pub audits: u64,
    /// By `Audit`.
    next_at: [Ms; 2],
    /// The highest count of a key since the last audit, and until when it stands.
    lead: (u8, Ms),
}

impl Audits {
    /// Counts a rejection of a key that has had `count` lately.
    #[inline]
    pub(super) fn pick(&mut self, count: u8, now: Ms) -> Option<Audit> {
        self.rejections += 1;
        let is_due = |audit: Audit| now >= self.next_at[audit as usize];
        if count >= PERSISTENT && (count >= self.lead.0 || now >= self.lead.1) {
            self.lead = (count, now + LEAD_LASTS);
            if is_due(Audit::Persistent) {
                return Some(Audit::Persistent);
            }
        }
        (self.rejections.is_multiple_of(SAMPLE_EVERY) && is_due(Audit::Sample))
            .then_some(Audit::Sample)
    }

    pub(super) fn begin(&mut self, audit: Audit, now: Ms) {
        self.audits += 1;
        self.next_at[audit as usize] = now + SECOND;
        if matches!(audit, Audit::Persistent) {
            self.lead = (0, 0);
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Cell {
    mark: u32,
    count: u8,
    was_audited: bool,
    /// In half-lives.
    at: u16,
}

/// How often keys were rejected lately, for all gates. A key that wants another's cell takes one
/// from its count, so junk seldom displaces a key that keeps coming.
#[derive(Default)]
pub(super) struct Rejected(Vec<Cell>);

impl Rejected {
    #[inline]
    pub fn count(&mut self, key: u64, now: Ms) -> u8 {
        self.0.resize(CELLS, Cell::default());
        let (cell, mark) = (&mut self.0[key as usize % CELLS], (key >> 32) as u32);
        let at = (now / HALF_LIFE) as u16;
        let halvings = at.wrapping_sub(std::mem::replace(&mut cell.at, at));
        cell.count = cell.count.checked_shr(halvings.into()).unwrap_or(0);
        if cell.mark == mark {
            cell.count = cell.count.saturating_add(1);
        } else if cell.count > 1 {
            cell.count -= 1;
            return 1;
        } else {
            (cell.mark, cell.count, cell.was_audited) = (mark, 1, false);
        }
        // Junk that has had its audit comes after every key that has not.
        cell.count.min(if cell.was_audited {
            PERSISTENT
        } else {
            u8::MAX
        })
    }

    pub fn audited(&mut self, key: u64) {
        if let Some(cell) = self.0.get_mut(key as usize % CELLS) {
            (cell.count, cell.was_audited) = (0, true);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many reads, one a second, a row needs to be audited among a minute's worth of junk.
    fn reads_until_audited(junk_per_second: u64, junk_ids: u64, row: u64) -> u64 {
        let hash = |id: u64| xxhash_rust::xxh3::xxh3_64(&id.to_le_bytes());
        let (mut audits, mut rejected) = (Audits::default(), Rejected::default());
        let mut is_audited = |key, now| {
            let audit = audits.pick(rejected.count(key, now), now);
            audit.inspect(|&audit| {
                audits.begin(audit, now);
                rejected.audited(key);
            })
        };
        let found_at = (0..200).find(|&second| {
            for n in 0..junk_per_second {
                let id = hash(second * junk_per_second + n) % junk_ids;
                is_audited(hash(id), second * SECOND + n * SECOND / junk_per_second);
            }
            second >= 60 && is_audited(hash(!row), (second + 1) * SECOND).is_some()
        });
        found_at.map_or(u64::MAX, |second| second - 59)
    }

    #[test]
    fn a_row_that_is_read_once_a_second_is_audited_within_ten_reads() {
        for (per_second, ids) in [
            (0, 1),
            (235, u64::MAX),
            (235, 10_000),
            (235, 20),
            (1000, u64::MAX),
        ] {
            let most = (0..10).map(|row| reads_until_audited(per_second, ids, row));
            assert!(most.max() <= Some(10), "{per_second} a second of {ids}");
        }
    }
}
