//! The breaker of one policy: stops leases while the origin is failing.
//!
//! It judges the origin, so it counts each key once and a batch as one key. While it is open, keys
//! that keep failing are *suspects*. They probe in a turn of their own, so that a broken row cannot
//! take every probe from the rows that would close it. A probe's loader may read other keys, so
//! each depth has a few probes too. They need no parent here, since it may be under another policy.
//!
//! Many broken rows cannot be found one probe at a time. But they are never cached, so they keep
//! asking: a *newcomer*, which has not asked before, has a turn too. Once a probe succeeds, the keys
//! that failed or were refused are *excused* until they load, and count only if nothing else does.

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
/// Leaves half of the next window to the keys that count.
const MAX_EXCUSED: usize = MAX_KEYS / 2;
/// After this long with no success, excused keys count again.
const SILENCE: Ms = 10 * SECOND;

/// Whose turn a probe took.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Probe {
    Other,
    Suspect,
    Newcomer,
    Nested,
}

/// How a lease ended. A NULL fill is a success; a release or a disconnect has no outcome.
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
    pub fn refusal(&mut self, key: u64, depth: Depth, now: Ms) -> Option<Ms> {
        let Self::Open(probes) = self else {
            return None;
        };
        let left = probes
            .next_at(key, depth)
            .checked_sub(now)
            .filter(|&left| left > 0)?;
        probes.know(key);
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
                let opens = window.has_failed(percent, now);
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
            (Self::Open(probes), Some(_)) => {
                *self = Self::Closed(Window::after(probes, outcome.key, now));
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
    turns: [Turn; 3],
    /// By depth, and by whether the key is a suspect.
    nested: BTreeMap<(Depth, bool), Allowance>,
    first_at: Ms,
    suspects: HashSet<u64>,
    /// Keys that have failed or were refused. Any other is a newcomer.
    known: HashSet<u64>,
}

impl Probes {
    fn after(window: &Window, next_at: Ms) -> Self {
        let repeated = window.outcomes.iter().filter(|(_, last)| last.failures > 1);
        let running = None;
        let doubtful =
            (window.outcomes.iter()).filter(|(_, last)| last.failures > 0 || last.is_excused);
        Self {
            turns: [next_at, next_at, Ms::MAX].map(|next_at| Turn { next_at, running }),
            nested: BTreeMap::new(),
            first_at: next_at,
            suspects: repeated.map(|(&key, _)| key).collect(),
            known: doubtful.map(|(&key, _)| key).take(MAX_EXCUSED).collect(),
        }
    }

    fn kind_of(&self, key: u64) -> Probe {
        let next_at = |kind: Probe| self.turns[kind as usize].next_at;
        let newcomers_are_next = next_at(Probe::Newcomer) < next_at(Probe::Other);
        match self.suspects.contains(&key) {
            true => Probe::Suspect,
            false if newcomers_are_next && !self.known.contains(&key) => Probe::Newcomer,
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

    fn know(&mut self, key: u64) {
        if self.known.len() >= MAX_EXCUSED && !self.known.contains(&key) {
            self.known.clear();
        }
        self.known.insert(key);
    }

    fn suspect(&mut self, key: u64) {
        self.know(key);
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
        // Most outages end with the first probe, so newcomers have no turn until it has failed.
        let newcomers = &mut self.turns[Probe::Newcomer as usize];
        if newcomers.next_at == Ms::MAX {
            newcomers.next_at = now + cooldown / 2;
        }
        let turn = &mut self.turns[kind as usize];
        turn.next_at = now + cooldown;
        turn.running.take().is_some()
    }
}

#[derive(Clone, Copy, Default)]
struct LastLoad {
    at: Ms,
    /// In a row.
    failures: u8,
    is_excused: bool,
}

#[derive(Default)]
struct Tally {
    succeeded: usize,
    failed: usize,
    excused: usize,
}

impl Tally {
    /// An excused key that has not loaded yet counts as nothing.
    fn count_of(&mut self, last: &LastLoad) -> Option<&mut usize> {
        match (last.failures, last.is_excused) {
            (0, true) => None,
            (0, false) => Some(&mut self.succeeded),
            (_, true) => Some(&mut self.excused),
            (_, false) => Some(&mut self.failed),
        }
    }

    fn add(&mut self, last: &LastLoad) {
        if let Some(count) = self.count_of(last) {
            *count += 1;
        }
    }

    fn remove(&mut self, last: &LastLoad) {
        if let Some(count) = self.count_of(last) {
            *count -= 1;
        }
    }
}

#[derive(Default)]
pub struct Window {
    outcomes: HashMap<u64, LastLoad>,
    tally: Tally,
    succeeded_at: Ms,
    /// Only keys whose hash ends in this many zero bits are followed.
    sample_bits: u32,
    swept_at: Ms,
}

impl Window {
    fn after(probes: &Probes, succeeded: u64, now: Ms) -> Self {
        let excused = LastLoad {
            at: now,
            failures: 0,
            is_excused: true,
        };
        let keys = probes.known.iter().filter(|&&key| key != succeeded);
        Self {
            outcomes: keys.map(|&key| (key, excused)).collect(),
            succeeded_at: now,
            ..Self::default()
        }
    }

    fn has_failed(&self, percent: u64, now: Ms) -> bool {
        let is_silent = now >= self.succeeded_at + SILENCE;
        let failed = self.tally.failed + if is_silent { self.tally.excused } else { 0 };
        let keys = failed + self.tally.succeeded;
        keys >= MIN_KEYS && failed * 100 >= keys * percent as usize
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
        if !failed {
            self.succeeded_at = now;
        }
        if key.trailing_zeros() >= self.sample_bits {
            let before = self.outcomes.get(&key).copied().unwrap_or_default();
            let last = LastLoad {
                at: now,
                failures: if failed {
                    before.failures.saturating_add(1)
                } else {
                    0
                },
                is_excused: failed && before.is_excused,
            };
            if let Some(replaced) = self.outcomes.insert(key, last) {
                self.tally.remove(&replaced);
            }
            self.tally.add(&last);
        }
    }

    fn sweep(&mut self, now: Ms) {
        self.outcomes
            .retain(|key, last| now < last.at + WINDOW && key.trailing_zeros() >= self.sample_bits);
        self.tally = Tally::default();
        self.outcomes.values().for_each(|last| self.tally.add(last));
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
