//! The breaker of one policy: stops leases while the origin is failing.
//!
//! It counts keys and not loads, so that one broken row cannot shut out all the others.

use foldhash::HashMap;

use super::{Ms, SECOND, budget::LoadId, settings::Rules};

const WINDOW: Ms = 30 * SECOND;
const MIN_KEYS: usize = 20;
/// Past this many keys in the window, the breaker follows a sample of them.
const MAX_KEYS: usize = 4096;

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Closed,
    Open {
        until: Ms,
    },
    Probing(LoadId),
}

#[derive(Default)]
pub struct Breaker {
    state: State,
    /// When each key's last load ended, and whether it failed.
    outcomes: HashMap<u64, (Ms, bool)>,
    failed: usize,
    /// Only keys whose hash ends in this many zero bits are followed.
    sample_bits: u32,
    swept_at: Ms,
}

impl Breaker {
    /// How long a reader should stay away, if it may not load.
    pub fn refusal(&self, rules: &Rules, now: Ms) -> Option<Ms> {
        match self.state {
            State::Closed => None,
            State::Open { until } => (now < until).then(|| until - now),
            State::Probing(_) => Some(rules.cooldown.min(SECOND)),
        }
    }

    /// The first load after the cooldown is the probe.
    pub fn begin(&mut self, load: LoadId) {
        if let State::Open { .. } = self.state {
            self.state = State::Probing(load);
        }
    }

    /// If the probe is among the loads that are `gone` with no outcome, lets another through.
    pub fn abandon(&mut self, gone: impl FnOnce(LoadId) -> bool) {
        if matches!(self.state, State::Probing(probe) if gone(probe)) {
            self.state = State::Open { until: 0 };
        }
    }

    /// Notes how a load ended, and says whether that opened the breaker.
    pub fn record(
        &mut self,
        rules: &Rules,
        load: LoadId,
        key_hash: u64,
        failed: bool,
        now: Ms,
    ) -> bool {
        let Some(percent) = rules.breaker else {
            return false;
        };
        let open = match self.state {
            State::Closed => {
                self.remember(key_hash, failed, now);
                let keys = self.outcomes.len();
                if keys < MIN_KEYS || self.failed * 100 < keys * percent as usize {
                    return false;
                }
                true
            }
            State::Probing(probe) if probe == load => failed,
            State::Probing(_) | State::Open { .. } => return false,
        };
        *self = Self::default();
        if open {
            self.state = State::Open {
                until: now + rules.cooldown,
            };
        }
        open
    }

    pub fn state_name(&self, rules: &Rules) -> &'static str {
        match self.state {
            _ if rules.breaker.is_none() => "off",
            State::Closed => "closed",
            State::Open { .. } => "open",
            State::Probing(_) => "probing",
        }
    }

    fn remember(&mut self, key_hash: u64, failed: bool, now: Ms) {
        if self.outcomes.len() >= MAX_KEYS {
            self.sample_bits += 1;
            self.sweep(now);
        } else if now >= self.swept_at + SECOND {
            self.sweep(now);
            if self.outcomes.len() < MAX_KEYS / 8 {
                self.sample_bits = 0;
            }
        }
        if key_hash.trailing_zeros() >= self.sample_bits {
            let before = self.outcomes.insert(key_hash, (now, failed));
            self.failed += usize::from(failed);
            self.failed -= usize::from(before.is_some_and(|(_, failed)| failed));
        }
    }

    fn sweep(&mut self, now: Ms) {
        self.outcomes.retain(|hash, (at, _)| {
            now < *at + WINDOW && hash.trailing_zeros() >= self.sample_bits
        });
        self.failed = self.outcomes.values().filter(|(_, failed)| *failed).count();
        self.swept_at = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at_half() -> Rules {
        Rules {
            breaker: Some(50),
            ..Rules::default()
        }
    }

    #[test]
    fn one_broken_key_never_opens_it() {
        let mut breaker = Breaker::default();
        assert!((0..1000).all(|load| !breaker.record(&at_half(), load, 7, true, load)));
    }

    #[test]
    fn failures_older_than_the_window_are_forgotten() {
        let mut breaker = Breaker::default();
        assert!((0..19).all(|key| !breaker.record(&at_half(), key, key, true, 0)));
        assert!((19..38).all(|key| !breaker.record(&at_half(), key, key, true, WINDOW)));
        assert!(breaker.record(&at_half(), 38, 38, true, WINDOW));
    }

    #[test]
    fn a_busy_policy_opens_at_the_same_share_in_bounded_memory() {
        let mut breaker = Breaker::default();
        let hash = |key: u64| xxhash_rust::xxh3::xxh3_64(&key.to_le_bytes());
        let opened_at = (0..300_000).find(|&key| {
            assert!(breaker.outcomes.len() <= MAX_KEYS);
            breaker.record(&at_half(), key, hash(key), key >= 100_000, 0)
        });
        assert!(
            (185_000..215_000).contains(&opened_at.unwrap()),
            "{opened_at:?}"
        );
    }
}
