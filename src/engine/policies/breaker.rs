//! The breaker of one policy: stops leases while the origin is failing.
//!
//! It judges the origin, so it counts each key once and a batch as one key. While it is open, keys
//! that keep failing are *suspects*. They probe in a turn of their own, so that a broken row cannot
//! take every probe from the rows that would close it. A probe's loader may read other keys, so
//! each depth has a few probes too. They need no parent here, since it may be under another policy.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::settings::Rules;
use crate::engine::{
    ids::{Depth, LoadId},
    time::{Ms, SECOND},
};

const WINDOW: Ms = 30 * SECOND;
const MIN_KEYS: usize = 20;
/// Past this many keys in the window, the breaker follows a sample of them.
const MAX_KEYS: usize = 4096;
/// In one cooldown, at each depth.
const NESTED_PROBES: u8 = 4;

/// Whose turn a probe took.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Probe {
    Other,
    Suspect,
    Nested,
}

/// How a lease ended.
pub struct Outcome {
    pub failed: bool,
    pub key: u64,
    /// What it counts as: its key, or its whole batch.
    pub subject: u64,
    pub probe: Option<Probe>,
}

pub enum Breaker {
    Closed(Window),
    Open(Probes),
}

impl Default for Breaker {
    fn default() -> Self {
        Self::Closed(Window::default())
    }
}

impl Breaker {
    /// How long a reader should stay away, if it may not load.
    pub fn refusal(&self, key: u64, depth: Depth, now: Ms) -> Option<Ms> {
        let Self::Open(probes) = self else {
            return None;
        };
        let left = probes
            .next_at(key, depth)
            .checked_sub(now)
            .filter(|&left| left > 0)?;
        Some(left.min(if probes.is_probing() { SECOND } else { left }))
    }

    /// A load that begins while the breaker is open is a probe. The next follows a cooldown later,
    /// even if this one never ends.
    pub fn begin(
        &mut self,
        rules: &Rules,
        load: LoadId,
        key: u64,
        depth: Depth,
        now: Ms,
    ) -> Option<Probe> {
        let Self::Open(probes) = self else {
            return None;
        };
        if depth > 0 {
            probes.begin_nested(key, depth, rules.cooldown, now);
            return Some(Probe::Nested);
        }
        let kind = probes.kind_of(key);
        probes.turns[kind as usize] = Turn {
            next_at: now + rules.cooldown,
            running: Some(load),
        };
        Some(kind)
    }

    /// A load is over. If it was a probe and told nothing, another may go at once.
    pub fn end(&mut self, load: LoadId, had_outcome: bool, now: Ms) {
        if let Self::Open(probes) = self {
            for turn in &mut probes.turns {
                if turn.running.take_if(|probe| *probe == load).is_some() && !had_outcome {
                    turn.next_at = now;
                }
            }
        }
    }

    pub fn forget_probes(&mut self) {
        if let Self::Open(probes) = self {
            probes.turns.iter_mut().for_each(|turn| turn.running = None);
        }
    }

    /// Says whether that opened the breaker, or kept it open for another cooldown.
    pub fn record(&mut self, rules: &Rules, outcome: &Outcome, now: Ms) -> bool {
        let Some(percent) = rules.breaker else {
            return false;
        };
        match (&mut *self, outcome.probe) {
            (Self::Closed(window), _) => {
                window.remember(outcome.subject, outcome.failed, now);
                let opens = window.has_failed(percent);
                if opens {
                    *self = Self::Open(Probes::after(window, now + rules.cooldown));
                }
                opens
            }
            (Self::Open(probes), Some(Probe::Nested)) if outcome.failed => {
                probes.suspect(outcome.key);
                false
            }
            (Self::Open(probes), Some(kind)) if outcome.failed => {
                probes.fail(kind, outcome.key, rules.cooldown, now)
            }
            (Self::Open(_), Some(_)) => {
                *self = Self::default();
                false
            }
            (Self::Open(_), None) => false,
        }
    }

    pub fn state_name(&self, rules: &Rules) -> &'static str {
        match self {
            _ if rules.breaker.is_none() => "off",
            Self::Closed(_) => "closed",
            Self::Open(probes) if probes.is_probing() => "probing",
            Self::Open(_) => "open",
        }
    }
}

#[derive(Clone, Copy)]
struct Turn {
    next_at: Ms,
    running: Option<LoadId>,
}

#[derive(Default)]
struct Allowance {
    left: u8,
    renews_at: Ms,
}

pub struct Probes {
    /// By `Probe`, for depth 0.
    turns: [Turn; 2],
    /// By depth, and by whether the key is a suspect.
    nested: BTreeMap<(Depth, bool), Allowance>,
    first_at: Ms,
    suspects: HashSet<u64>,
}

impl Probes {
    fn after(window: &Window, next_at: Ms) -> Self {
        let repeated = window.outcomes.iter().filter(|(_, last)| last.failures > 1);
        let running = None;
        Self {
            turns: [Turn { next_at, running }; 2],
            nested: BTreeMap::new(),
            first_at: next_at,
            suspects: repeated.map(|(&key, _)| key).collect(),
        }
    }

    fn kind_of(&self, key: u64) -> Probe {
        match self.suspects.contains(&key) {
            true => Probe::Suspect,
            false => Probe::Other,
        }
    }

    fn next_at(&self, key: u64, depth: Depth) -> Ms {
        if depth == 0 {
            return self.turns[self.kind_of(key) as usize].next_at;
        }
        let allowance = self.nested.get(&(depth, self.suspects.contains(&key)));
        let spent = allowance.filter(|allowance| allowance.left == 0);
        spent.map_or(self.first_at, |allowance| allowance.renews_at)
    }

    fn begin_nested(&mut self, key: u64, depth: Depth, cooldown: Ms, now: Ms) {
        let is_suspect = self.suspects.contains(&key);
        let allowance = self.nested.entry((depth, is_suspect)).or_default();
        if allowance.renews_at <= now {
            (allowance.left, allowance.renews_at) = (NESTED_PROBES, now + cooldown);
        }
        allowance.left = allowance.left.saturating_sub(1);
    }

    fn suspect(&mut self, key: u64) {
        if self.suspects.len() >= MAX_KEYS {
            self.suspects.clear();
        }
        self.suspects.insert(key);
    }

    fn is_probing(&self) -> bool {
        self.turns.iter().any(|turn| turn.running.is_some())
    }

    /// Says whether this was the first word of the probe's failure.
    fn fail(&mut self, kind: Probe, key: u64, cooldown: Ms, now: Ms) -> bool {
        // A long outage makes a suspect of every key, and then none is left to take the other turn.
        let others_are_idle = self.turns[Probe::Other as usize].next_at + cooldown <= now;
        if others_are_idle {
            self.suspects.clear();
        }
        self.suspect(key);
        self.turns[Probe::Suspect as usize].next_at = now + cooldown;
        let turn = &mut self.turns[kind as usize];
        turn.next_at = now + cooldown;
        turn.running.take().is_some()
    }
}

struct LastLoad {
    at: Ms,
    /// In a row.
    failures: u8,
}

#[derive(Default)]
pub struct Window {
    outcomes: HashMap<u64, LastLoad>,
    failed: usize,
    /// Only keys whose hash ends in this many zero bits are followed.
    sample_bits: u32,
    swept_at: Ms,
}

impl Window {
    fn has_failed(&self, percent: u64) -> bool {
        let keys = self.outcomes.len();
        keys >= MIN_KEYS && self.failed * 100 >= keys * percent as usize
    }

    fn remember(&mut self, key: u64, failed: bool, now: Ms) {
        if self.outcomes.len() >= MAX_KEYS {
            self.sample_bits += 1;
            self.sweep(now);
        } else if now >= self.swept_at + SECOND {
            self.sweep(now);
            if self.outcomes.len() < MAX_KEYS / 8 {
                self.sample_bits = 0;
            }
        }
        if key.trailing_zeros() >= self.sample_bits {
            let before = self.outcomes.get(&key).map_or(0, |last| last.failures);
            let failures = if failed { before.saturating_add(1) } else { 0 };
            self.outcomes.insert(key, LastLoad { at: now, failures });
            self.failed = self.failed + usize::from(failed) - usize::from(before > 0);
        }
    }

    fn sweep(&mut self, now: Ms) {
        self.outcomes
            .retain(|key, last| now < last.at + WINDOW && key.trailing_zeros() >= self.sample_bits);
        self.failed = (self.outcomes.values())
            .filter(|last| last.failures > 0)
            .count();
        self.swept_at = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COOLDOWN: Ms = 5 * SECOND;

    fn at_half() -> Rules {
        Rules {
            breaker: Some(50),
            cooldown: COOLDOWN,
            ..Rules::default()
        }
    }

    /// Runs a load if the breaker allows it, and says whether that opened the breaker.
    fn load(breaker: &mut Breaker, key: u64, failed: bool, now: Ms) -> bool {
        breaker.refusal(key, 0, now).is_none() && {
            let outcome = Outcome {
                failed,
                key,
                subject: key,
                probe: breaker.begin(&at_half(), now, key, 0, now),
            };
            breaker.record(&at_half(), &outcome, now)
        }
    }

    #[test]
    fn one_broken_key_never_opens_it() {
        let mut breaker = Breaker::default();
        assert!((0..1000).all(|now| !load(&mut breaker, 7, true, now)));
    }

    #[test]
    fn failures_older_than_the_window_are_forgotten() {
        let mut breaker = Breaker::default();
        assert!((0..19).all(|key| !load(&mut breaker, key, true, 0)));
        assert!((19..38).all(|key| !load(&mut breaker, key, true, WINDOW)));
        assert!(load(&mut breaker, 38, true, WINDOW));
    }

    #[test]
    fn a_busy_policy_opens_at_the_same_share_in_bounded_memory() {
        let mut breaker = Breaker::default();
        let hash = |key: u64| xxhash_rust::xxh3::xxh3_64(&key.to_le_bytes());
        let opened_at = (0..300_000).find(|&key| {
            assert!(matches!(&breaker, Breaker::Closed(w) if w.outcomes.len() <= MAX_KEYS));
            load(&mut breaker, hash(key), key >= 100_000, 0)
        });
        assert!(
            (185_000..215_000).contains(&opened_at.unwrap()),
            "{opened_at:?}"
        );
    }

    #[test]
    fn it_closes_soon_after_an_outage_of_any_length_though_a_broken_row_asks_first() {
        for outage in [1, 10, 60, 150, 600].map(|seconds| seconds * SECOND) {
            let (mut breaker, mut probes) = (Breaker::default(), 0);
            let closed_at = (0..outage + 3 * COOLDOWN).step_by(10).find(|&now| {
                for key in [0, 1 + now / 10 % 24] {
                    probes += u64::from(load(&mut breaker, key, key == 0 || now < outage, now));
                }
                now > outage && matches!(breaker, Breaker::Closed(_))
            });
            assert!(closed_at.is_some(), "after {outage} ms");
            assert!(probes <= 2 * (outage / COOLDOWN + 3), "{probes}");
        }
    }
}
