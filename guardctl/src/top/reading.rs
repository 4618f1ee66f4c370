//! What happened on all nodes between two snapshots.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::fleet::{Answers, NodeError};
use crate::output::table;
use crate::snapshot::{
    Breaker, Follower, Numbers, REFUSED, REJECTED, Snapshot, Stats, purges_pending,
};
use crate::text::{self, Name};

const KEYS: usize = 10;

#[derive(Serialize)]
pub struct Reading {
    pub nodes: usize,
    pub failed: Vec<NodeError>,
    pub total: Activity,
    /// On the primary that has the most.
    pub purges_pending: u64,
    /// The busiest first.
    pub policies: Vec<Policy>,
    pub gates: Vec<Gate>,
    /// Each at its worst over the primaries, and the worst first.
    pub followers: Vec<Follower>,
    pub most_awaited: Vec<(Name, u64)>,
    pub slowest_ms: Vec<(Name, u64)>,
}

#[derive(Serialize)]
pub struct Policy {
    pub prefix: Name,
    #[serde(flatten)]
    pub activity: Activity,
}

#[derive(Serialize)]
pub struct Activity {
    pub hit_rate: Option<f64>,
    pub reads_per_second: f64,
    pub loads_per_second: f64,
    pub loads_saved_per_second: f64,
    pub rejected_per_second: f64,
    pub refused_per_second: f64,
    pub loading: f64,
    pub waiters: f64,
    /// Of the slowest node, as `breaker` is of the worst.
    pub load_ms_p99: f64,
    pub breaker: Breaker,
}

#[derive(Serialize)]
pub struct Gate {
    pub prefix: Name,
    pub ids: u64,
    /// Why it is open on some primary.
    pub open: Option<String>,
}

/// Sums over nodes or policies.
#[derive(Default)]
struct Tally {
    rates: Numbers,
    levels: Numbers,
    load_ms_p99: f64,
    breaker: Breaker,
}

impl Tally {
    fn add(&mut self, stats: &Stats, rates: &Numbers) {
        self.rates.add(rates);
        self.levels.add(&stats.numbers);
        self.load_ms_p99 = self.load_ms_p99.max(stats.numbers.get("load_ms_p99"));
        self.breaker = self.breaker.max(stats.breaker);
    }

    fn activity(&self) -> Activity {
        Activity {
            hit_rate: self.rates.hit_rate(),
            reads_per_second: self.rates.lookups() + self.rates.sum(REJECTED),
            loads_per_second: self.rates.get("loads"),
            loads_saved_per_second: self.rates.get("loads_saved"),
            rejected_per_second: self.rates.sum(REJECTED),
            refused_per_second: self.rates.sum(REFUSED),
            loading: self.levels.get("loading"),
            waiters: self.levels.get("waiters"),
            load_ms_p99: self.load_ms_p99,
            breaker: self.breaker,
        }
    }
}

impl Reading {
    pub fn between(before: &Answers<Snapshot>, now: &Answers<Snapshot>) -> Self {
        let (mut total, mut policies) = (Tally::default(), BTreeMap::<&Name, Tally>::new());
        for (node, snapshot) in &now.given {
            let earlier = before
                .given
                .iter()
                .find(|(earlier, _)| earlier.address() == node.address());
            for stats in &snapshot.policies {
                let rates = earlier
                    .and_then(|(_, earlier)| rates(earlier, snapshot, stats))
                    .unwrap_or_default();
                total.add(stats, &rates);
                policies
                    .entry(&stats.prefix)
                    .or_default()
                    .add(stats, &rates);
            }
        }
        let policy = |(prefix, tally): (&Name, Tally)| Policy {
            prefix: prefix.clone(),
            activity: tally.activity(),
        };
        let mut policies: Vec<_> = policies.into_iter().map(policy).collect();
        policies.sort_by_key(|policy| Reverse(policy.activity.reads_per_second as u64));
        let primaries = now.given.iter().filter(|(node, _)| node.is_primary());
        let pending = primaries.map(|(_, snapshot)| purges_pending(&snapshot.info));
        Reading {
            nodes: now.given.len() + now.failed.len(),
            failed: now.failed.clone(),
            total: total.activity(),
            purges_pending: pending.max().unwrap_or(0),
            policies,
            gates: gates(now),
            followers: followers(now),
            most_awaited: highest(now, |stats| &stats.most_awaited),
            slowest_ms: highest(now, |stats| &stats.slowest),
        }
    }

    pub fn sweeping(&self) -> Option<String> {
        let purges = text::counted(self.purges_pending, "purge", "purges");
        (self.purges_pending > 0).then(|| format!("sweeping {purges}"))
    }
}

/// A counter that went down was reset, and reads as idle for this one reading.
fn rates(earlier: &Snapshot, now: &Snapshot, stats: &Stats) -> Option<Numbers> {
    let before = &earlier
        .policies
        .iter()
        .find(|before| before.prefix == stats.prefix)?
        .numbers;
    let seconds = (now.taken - earlier.taken).as_secs_f64();
    let rate =
        |(name, n): (&String, &f64)| (name.clone(), (n - before.get(name)).max(0.0) / seconds);
    Some(Numbers(stats.numbers.0.iter().map(rate).collect()))
}

fn gates(now: &Answers<Snapshot>) -> Vec<Gate> {
    let primaries: Vec<_> = now
        .given
        .iter()
        .filter(|(node, _)| node.slot_count() > 0)
        .collect();
    let mut by_prefix = BTreeMap::<_, Vec<_>>::new();
    for gate in primaries.iter().flat_map(|(_, snapshot)| &snapshot.gates) {
        by_prefix
            .entry(Name(gate.prefix.clone()))
            .or_default()
            .push(gate);
    }
    let merged = by_prefix.into_iter().map(|(prefix, parts)| {
        let missing = (parts.len() < primaries.len()).then(|| "missing".to_owned());
        let open = parts
            .iter()
            .find_map(|part| part.open_reason.clone())
            .or(missing);
        Gate {
            prefix,
            ids: parts.iter().map(|part| part.ids).sum(),
            open,
        }
    });
    merged.collect()
}

fn followers(now: &Answers<Snapshot>) -> Vec<Follower> {
    let mut by_name = BTreeMap::new();
    let snapshots = now.given.iter().map(|(_, snapshot)| snapshot);
    for follower in snapshots.flat_map(|it| it.followers.iter().flatten()) {
        let worst = by_name
            .entry(&follower.name)
            .or_insert_with(|| follower.clone());
        worst.state = worst.state.max(follower.state);
        worst.delay_ms = worst.delay_ms.max(follower.delay_ms);
    }
    let mut followers: Vec<_> = by_name.into_values().collect();
    followers.sort_by_key(|follower| Reverse(follower.state));
    followers
}

fn highest(now: &Answers<Snapshot>, list: fn(&Stats) -> &Vec<(Name, u64)>) -> Vec<(Name, u64)> {
    let all = now
        .given
        .iter()
        .flat_map(|(_, snapshot)| &snapshot.policies)
        .flat_map(list);
    let mut keys: Vec<_> = all.cloned().collect();
    keys.sort_by_key(|(_, n)| Reverse(*n));
    keys.truncate(KEYS);
    keys
}

pub fn number(n: f64) -> String {
    text::count(n.round() as u64)
}

pub fn percent(share: Option<f64>) -> String {
    share.map_or("-".to_owned(), |share| format!("{:.1}%", share * 100.0))
}

impl Policy {
    pub const HEADER: [&str; 11] = [
        "POLICY", "READS/S", "HIT", "LOADS/S", "SAVED/S", "REJECT/S", "REFUSE/S", "LOADING",
        "WAITERS", "P99 MS", "BREAKER",
    ];

    pub fn cells(&self) -> [String; 11] {
        let activity = &self.activity;
        let breaker = match activity.breaker {
            Breaker::Off => "-",
            Breaker::Closed => "closed",
            Breaker::Probing => "probing",
            Breaker::Open => "OPEN",
        };
        [
            if self.prefix.0.is_empty() {
                "(default)".to_owned()
            } else {
                self.prefix.to_string()
            },
            number(activity.reads_per_second),
            percent(activity.hit_rate),
            number(activity.loads_per_second),
            number(activity.loads_saved_per_second),
            number(activity.rejected_per_second),
            number(activity.refused_per_second),
            number(activity.loading),
            number(activity.waiters),
            number(activity.load_ms_p99),
            breaker.to_owned(),
        ]
    }
}

/// For a pipe or a log.
impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&table(
            Policy::HEADER,
            self.policies.iter().map(Policy::cells),
        ))?;
        if let Some(sweeping) = self.sweeping() {
            writeln!(f, "{sweeping}")?;
        }
        for follower in &self.followers {
            writeln!(f, "follower {}: {follower}", follower.name)?;
        }
        self.failed
            .iter()
            .try_for_each(|failure| writeln!(f, "down: {}", failure.error))
    }
}
