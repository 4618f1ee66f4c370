//! When each key was last invalidated, for `LAG`. The answer may be too late, never too early.

use super::Ms;

const BUCKETS: usize = 8192;
const WAYS: usize = 8;
const TIME_BITS: u32 = 44;
const TIME_MASK: u64 = (1 << TIME_BITS) - 1;

/// A fixed table of the last 65,536 or so invalidations. A cell holds part of the key's hash above
/// the time, and a bucket holds its newest cell first.
pub struct RecentWrites {
    buckets: Vec<[u64; WAYS]>,
    /// Nothing is known of the time before this.
    horizon: Ms,
}

impl RecentWrites {
    pub fn new(now: Ms) -> Self {
        Self {
            buckets: vec![[0; WAYS]; BUCKETS],
            horizon: now,
        }
    }

    pub fn forget(&mut self, now: Ms) {
        self.horizon = self.horizon.max(now);
    }

    pub fn note(&mut self, key_hash: u64, now: Ms) {
        let bucket = &mut self.buckets[key_hash as usize % BUCKETS];
        // The bucket must stay in order even if the clock steps back.
        let now = now.max(bucket[0] & TIME_MASK);
        let way = way_of(bucket, key_hash);
        bucket.copy_within(..way, 1);
        bucket[0] = key_hash & !TIME_MASK | now;
    }

    pub fn last(&self, key_hash: u64) -> Ms {
        let bucket = &self.buckets[key_hash as usize % BUCKETS];
        (bucket[way_of(bucket, key_hash)] & TIME_MASK).max(self.horizon)
    }
}

/// The key's cell, or else the oldest: whatever was pushed out is older still.
fn way_of(bucket: &[u64; WAYS], key_hash: u64) -> usize {
    let holds_key = |cell: &u64| (cell ^ key_hash) >> TIME_BITS == 0;
    bucket.iter().position(holds_key).unwrap_or(WAYS - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hash(key: u64) -> u64 {
        xxhash_rust::xxh3::xxh3_64(&key.to_le_bytes())
    }

    #[test]
    fn an_overflowing_table_never_answers_too_early() {
        let mut writes = RecentWrites::new(0);
        (1..=300_000).for_each(|key| writes.note(hash(key), key));
        assert!((1..=300_000).all(|key| writes.last(hash(key)) >= key));
    }

    #[test]
    fn other_keys_rarely_fence_a_quiet_one() {
        let mut writes = RecentWrites::new(0);
        (0..10_000).for_each(|key| writes.note(hash(key), 5));
        let fenced = (10_000..20_000)
            .filter(|&key| writes.last(hash(key)) > 0)
            .count();
        assert!(fenced < 10, "{fenced}");
    }
}
