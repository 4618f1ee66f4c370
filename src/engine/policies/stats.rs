//! What each policy counts and measures.

use std::ops::{Index, IndexMut};

use crate::engine::{
    answer::{Answer, NullReason, RetryReason},
    ids::{Key, OwnedKey},
    time::{MINUTE, Ms, SECOND},
};

macro_rules! counters {
    ($($counter:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Counter { $($counter),* }

        const NAMES: &[&str] = &[$($name),*];
    };
}

counters! {
    Hit = "hit",
    Stale = "stale",
    Refresh = "refresh",
    Lease = "lease",
    NullCached = "null_cached",
    NullGate = "null_gate",
    NullInvalid = "null_invalid",
    RetryLoading = "retry_loading",
    RetryFailed = "retry_failed",
    RetryLimit = "retry_limit",
    RetryBreaker = "retry_breaker",
    Loads = "loads",
    LoadsSaved = "loads_saved",
    Fills = "fills",
    Fenced = "fenced",
    Failures = "failures",
    Releases = "releases",
    Lapses = "lapses",
    BreakerTrips = "breaker_trips",
}

#[derive(Clone, Default)]
pub struct Counts([u64; NAMES.len()]);

impl Counts {
    pub fn add(&mut self, other: &Self) {
        self.0
            .iter_mut()
            .zip(other.0)
            .for_each(|(count, more)| *count += more);
    }

    pub fn named(&self) -> impl Iterator<Item = (&'static str, u64)> {
        NAMES.iter().copied().zip(self.0)
    }

    #[inline]
    pub fn answered(&mut self, answer: Answer) {
        self[match answer {
            Answer::Hit => Counter::Hit,
            Answer::Stale => Counter::Stale,
            Answer::Refresh(_) => Counter::Refresh,
            Answer::Lease(_) => Counter::Lease,
            Answer::Null(NullReason::Cached) => Counter::NullCached,
            Answer::Null(NullReason::Gate) => Counter::NullGate,
            Answer::Null(NullReason::Invalid) => Counter::NullInvalid,
            Answer::Retry(_, RetryReason::Loading) => Counter::RetryLoading,
            Answer::Retry(_, RetryReason::Failed) => Counter::RetryFailed,
            Answer::Retry(_, RetryReason::Limit) => Counter::RetryLimit,
            Answer::Retry(_, RetryReason::Breaker) => Counter::RetryBreaker,
        }] += 1;
    }
}

impl Index<Counter> for Counts {
    type Output = u64;

    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter as usize]
    }
}

impl IndexMut<Counter> for Counts {
    fn index_mut(&mut self, counter: Counter) -> &mut u64 {
        &mut self.0[counter as usize]
    }
}

#[derive(Default)]
pub struct Stats {
    pub counts: Counts,
    pub load_times: LoadTimes,
    pub slowest: Ranking,
    pub most_awaited: Ranking,
}

/// The longest that a reader is first told to stay away. Later hints can double.
pub const FIRST_HINT: Ms = 5;

/// A histogram with eight buckets to each doubling, and a moving average for retry hints.
#[derive(Default)]
pub struct LoadTimes {
    buckets: Vec<u64>,
    longest: Ms,
    recent: Option<f64>,
}

impl LoadTimes {
    /// The guess before any load was measured.
    const FIRST_GUESS: Ms = 20;

    pub fn record(&mut self, took: Ms) {
        let shift = (took | 8).ilog2() - 3;
        let bucket = shift as usize * 8 + (took >> shift) as usize;
        if self.buckets.len() <= bucket {
            self.buckets.resize(bucket + 1, 0);
        }
        self.buckets[bucket] += 1;
        self.longest = self.longest.max(took);
        let took = took as f64;
        self.recent = Some(
            self.recent
                .map_or(took, |recent| recent + (took - recent) / 8.0),
        );
    }

    pub fn typical(&self) -> Ms {
        self.recent
            .map_or(Self::FIRST_GUESS, |recent| recent as Ms + 1)
    }

    /// When to ask again about a load of this age: when such loads usually end, and less often once
    /// it is overdue. The last loads may have been of other keys, so at most its age again.
    pub fn hint(&self, age: Ms) -> Ms {
        let usual_rest = self.typical().saturating_sub(age).max(age / 4);
        usual_rest.min(age.max(FIRST_HINT)).clamp(1, SECOND)
    }

    pub fn percentile(&self, percent: u64) -> Ms {
        let mut rank = (self.buckets.iter().sum::<u64>() * percent).div_ceil(100);
        let reached = self.buckets.iter().position(|&loads| {
            rank = rank.saturating_sub(loads);
            rank == 0
        });
        let bucket = reached.unwrap_or(0) as u64;
        let shift = (bucket / 8).saturating_sub(1);
        (((bucket - shift * 8 + 1) << shift) - 1).min(self.longest)
    }
}

/// The few keys that scored highest lately.
#[derive(Default)]
pub struct Ranking(Vec<Ranked>);

struct Ranked {
    key: OwnedKey,
    score: u64,
    until: Ms,
}

impl Ranking {
    const KEYS: usize = 10;
    const MEMORY: Ms = 5 * MINUTE;
    /// Longer keys are left out, to bound the memory of thousands of rankings.
    const MAX_KEY_BYTES: usize = 1024;

    /// Offers a key, and says whether it is ranked. If it was already, `merge` combines its scores.
    pub fn offer(&mut self, key: Key, score: u64, merge: fn(u64, u64) -> u64, now: Ms) -> bool {
        if score == 0 || key.name.len() > Self::MAX_KEY_BYTES {
            return false;
        }
        self.0.retain(|ranked| now < ranked.until);
        let is_beaten = |last: &Ranked| last.score < score;
        if let Some(ranked) = self.0.iter_mut().find(|ranked| ranked.key.get() == key) {
            ranked.score = merge(ranked.score, score);
        } else if self.0.get(Self::KEYS - 1).is_none_or(is_beaten) {
            self.0.truncate(Self::KEYS - 1);
            self.0.push(Ranked {
                key: OwnedKey::new(key),
                score,
                until: now + Self::MEMORY,
            });
        } else {
            return false;
        }
        self.0.sort_by_key(|ranked| std::cmp::Reverse(ranked.score));
        true
    }

    pub fn keys(&self, now: Ms) -> impl Iterator<Item = (&[u8], u64)> {
        let recent = self.0.iter().filter(move |ranked| now < ranked.until);
        recent.map(|ranked| (ranked.key.get().name, ranked.score))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_within_an_eighth() {
        let mut times = LoadTimes::default();
        assert_eq!(times.percentile(99), 0);
        (1..=1000).for_each(|took| times.record(took));
        assert_eq!(times.percentile(1), 10);
        assert!((500..563).contains(&times.percentile(50)));
        assert_eq!(times.percentile(100), 1000);
    }

    #[test]
    fn a_hint_follows_the_age_of_its_own_load() {
        let mut times = LoadTimes::default();
        times.record(2000);
        let hints = [0, 5, 40, 1500, 3000, 9000].map(|age| times.hint(age));
        assert_eq!(hints, [5, 5, 40, 501, 750, 1000]);
    }
}
