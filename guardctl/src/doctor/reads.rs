//! Findings in what became of each policy's reads.

use std::collections::{BTreeMap, BTreeSet};

use super::checks::{Finding, Surveys, finding};
use crate::policy::Policies;
use crate::snapshot::Numbers;
use crate::text::{self, Name};

const LOW_HIT_RATE: f64 = 0.8;
const ENOUGH_LOOKUPS: f64 = 1_000.0;
const ENOUGH_REJECTIONS: f64 = 100.0;
const NEARLY_ALL: f64 = 0.99;

/// Each policy's counters, summed over the nodes.
type Counts = BTreeMap<Name, Numbers>;

pub fn findings(surveys: &Surveys) -> impl Iterator<Item = Finding> {
    let mut counts = Counts::new();
    for (snapshot, _) in surveys.given.iter().flat_map(|(_, survey)| &survey.guard) {
        for stats in &snapshot.policies {
            counts
                .entry(stats.prefix.clone())
                .or_default()
                .add(&stats.numbers);
        }
    }
    let found = [
        wrong_match(&counts),
        low_hit_rate(surveys, &counts),
        no_budget(surveys, &counts),
    ];
    found.into_iter().flatten()
}

fn wrong_match(counts: &Counts) -> Option<Finding> {
    let details = counts.iter().filter_map(|(prefix, numbers)| {
        let (rejected, reads) = (numbers.get("null_invalid"), numbers.reads());
        (rejected >= ENOUGH_REJECTIONS && rejected >= reads * NEARLY_ALL).then(|| {
            format!(
                "{} rejected and {} passed, for the policy \"{prefix}\"",
                text::count(rejected as u64),
                text::count((reads - rejected) as u64)
            )
        })
    });
    finding(
        "match",
        "A MATCH rejects nearly every read. If the ids are real, readers are told that their rows do not exist.",
        details,
        "Try a real key with GUARD.EXPLAIN. The pattern must match all that follows the prefix: mend it with guardctl policy set.",
    )
}

fn no_budget(surveys: &Surveys, counts: &Counts) -> Option<Finding> {
    let nodes = surveys.given.iter().flat_map(|(_, survey)| &survey.guard);
    let unlimited: BTreeSet<&Name> = nodes
        .flat_map(|(snapshot, policies)| {
            let prefixes = snapshot.policies.iter().map(|stats| &stats.prefix);
            prefixes.filter(|prefix| !has_budget(policies, prefix))
        })
        .collect();
    let details = unlimited
        .into_iter()
        .filter_map(|prefix| match prefix.0.is_empty() {
            true => (counts[prefix].lookups() > 0.0)
                .then(|| "\"\", which has the keys under no other policy".to_owned()),
            false => Some(format!("\"{prefix}\"")),
        });
    finding(
        "no_budget",
        "Some prefixes have no origin budget, so a cold cache sends all their misses to the origin at once.",
        details,
        "Add MAXLOADS, at about half the database's connections, to each policy or to that of '', which the others inherit.",
    )
}

fn has_budget(policies: &Policies, prefix: &Name) -> bool {
    let own_and_inherited = [policies.get(prefix), policies.get(&Name::default())];
    let mut options = own_and_inherited
        .into_iter()
        .flatten()
        .flat_map(BTreeMap::keys);
    options.any(|option| matches!(&option.0[..], b"MAXLOADS" | b"RATE"))
}

fn low_hit_rate(surveys: &Surveys, counts: &Counts) -> Option<Finding> {
    let total = |field| {
        surveys
            .given
            .iter()
            .filter_map(|(_, survey)| survey.info.get::<f64>(field))
            .sum::<f64>()
    };
    let mut rates: Vec<_> = counts
        .iter()
        .filter_map(|(prefix, numbers)| {
            Some((
                format!("the policy \"{prefix}\""),
                numbers.hit_rate()?,
                numbers.lookups(),
            ))
        })
        .collect();
    rates.retain(|(.., lookups)| *lookups >= ENOUGH_LOOKUPS);
    let lookups = total("keyspace_hits") + total("keyspace_misses");
    // The server's own count takes a placeholder for a hit and a rejection for a miss, so it serves
    // only where Guard is idle.
    let reads: f64 = counts.values().map(Numbers::reads).sum();
    if rates.is_empty() && reads < lookups / 10.0 && lookups >= ENOUGH_LOOKUPS {
        rates.push((
            "all keys".to_owned(),
            total("keyspace_hits") / lookups,
            lookups,
        ));
    }
    let low = rates.iter().filter(|(_, rate, _)| *rate < LOW_HIT_RATE);
    let details = low.map(|(name, rate, lookups)| {
        format!(
            "{:.1}% of {} reads, for {name}",
            rate * 100.0,
            text::count(*lookups as u64)
        )
    });
    let fix = match total("evicted_keys") as u64 {
        0 => "If the ids do not exist, build a gate with guardctl gate sync. If they do, lengthen the TTL, or add STALE.".to_owned(),
        evicted => format!("Raise maxmemory: {} evicted.", text::counted(evicted, "key was", "keys were")),
    };
    finding("hit_rate", "The hit rate is low.", details, fix)
}
