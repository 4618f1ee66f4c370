//! How fast each contender serves hits, batches, misses and absent ids.
//!
//! 32 callers in one process each read again as soon as they have an answer, and the loader takes
//! no time. In a flood every read asks for a new absent id: Guard has a gate, and the peers cache
//! each absence.

use std::time::Duration;

use super::contender::{Kind, Language};
use super::process::Spin;
use super::rounds::{Rounds, ranked};
use super::team::{Team, fresh_name};
use crate::behaviour::gate;
use crate::output::Report;
use crate::stats::{interleave, median, paired_spread, spread};
use crate::system::cpu_time;
use crate::{Bench, Size};

pub(super) const HIT: Spin = Spin {
    name: "hit",
    ids: 1_000,
    bytes: 100,
    batch: 1,
    time: Duration::from_millis(100),
};
/// More ids than any round reaches.
const MISS: Spin = Spin {
    ids: 1_000_000_000,
    ..HIT
};

/// One of Guard's clients, the baseline on the same driver, and the share of that one's rate which
/// it should reach.
struct Pair {
    ids: [&'static str; 2],
    hits: f64,
    batches: Option<f64>,
    misses: Option<f64>,
}

const PAIRS: &[Pair] = &[
    Pair {
        ids: ["guard-client", "plain"],
        hits: 0.85,
        batches: Some(0.6),
        misses: None,
    },
    Pair {
        ids: ["guard-go", "go-redis"],
        hits: 0.85,
        batches: None,
        misses: None,
    },
    Pair {
        ids: ["guard-starter", "spring-stock"],
        hits: 0.9,
        batches: None,
        misses: Some(0.9),
    },
    Pair {
        ids: ["guard-python", "redis-py"],
        hits: 0.85,
        batches: None,
        misses: None,
    },
    Pair {
        ids: ["guard-asyncio", "redis-py-asyncio"],
        hits: 0.85,
        batches: None,
        misses: None,
    },
    Pair {
        ids: ["guard-ioredis", "plain-ioredis"],
        hits: 0.85,
        batches: None,
        misses: None,
    },
    Pair {
        ids: ["guard-node-redis", "plain-node-redis"],
        hits: 0.85,
        batches: None,
        misses: None,
    },
];

#[derive(Clone, Copy)]
struct Sample {
    thousands_per_second: f64,
    server_ns: f64,
    client_ns: f64,
    loads_per_thousand: f64,
}

fn sample(team: &mut Team, spin: Spin) -> Option<Sample> {
    let pids = [team.host().pid(), team.workers(1)[0].pid()];
    let before = pids.map(cpu_time);
    let spun = team.attempt(|team| team.workers(1)[0].spin(spin))?;
    let per_read =
        |side: usize| (cpu_time(pids[side]) - before[side]).as_nanos() as f64 / spun.reads;
    Some(Sample {
        thousands_per_second: spun.reads / spun.seconds / 1e3,
        server_ns: per_read(0),
        client_ns: per_read(1),
        loads_per_thousand: 1e3 * spun.loads / spun.reads,
    })
}

/// Spins until every id is cached, and a JVM for long enough to compile what it runs.
fn warm(team: &mut Team, spin: Spin, jvm_time: Duration) {
    for longer in [1, 2, 4, 8, 16, 32, 64] {
        let pass = Spin {
            batch: 1,
            time: spin.time * longer,
            ..spin
        };
        let spun = team.attempt(|team| team.workers(1)[0].spin(pass));
        if spun.is_none_or(|spun| spun.reads >= spin.ids as f64) {
            break;
        }
    }
    if team.contender.language == Language::Java {
        sample(
            team,
            Spin {
                time: jvm_time,
                ..spin
            },
        );
    }
}

fn hits(
    teams: &mut [&mut Team],
    spin: Spin,
    jvm_time: Duration,
    rounds: usize,
) -> Vec<Vec<Option<Sample>>> {
    teams.iter_mut().for_each(|team| warm(team, spin, jvm_time));
    let only_hits = |sample: &Sample| sample.loads_per_thousand == 0.0;
    interleave(teams, rounds, |team, _| {
        sample(team, spin).filter(only_hits)
    })
}

fn misses(teams: &mut [&mut Team], time: Duration, rounds: usize) -> Vec<Vec<Option<Sample>>> {
    interleave(teams, rounds, |team, _| {
        let name = &fresh_name();
        sample(team, Spin { name, time, ..MISS })
    })
}

/// Each team's thousands of hits a second, round by round.
pub(super) fn hit_rates(
    teams: &mut [&mut Team],
    spin: Spin,
    jvm_time: Duration,
    rounds: usize,
) -> Vec<Vec<f64>> {
    rates(&hits(teams, spin, jvm_time, rounds))
}

fn rates(teams: &[Vec<Option<Sample>>]) -> Vec<Vec<f64>> {
    teams
        .iter()
        .map(|samples| each(samples, |sample| sample.thousands_per_second))
        .collect()
}

/// A figure for each round; NaN for one that did not finish.
fn each(samples: &[Option<Sample>], figure: fn(Sample) -> f64) -> Vec<f64> {
    samples
        .iter()
        .map(|sample| sample.map_or(f64::NAN, figure))
        .collect()
}

const COSTS: [&str; 5] = [
    "Thousands a second",
    "Least",
    "Most",
    "Server CPU, ns",
    "Client CPU, ns",
];

fn costs(samples: &[Option<Sample>]) -> [f64; 5] {
    let [rate, least, most] = spread(each(samples, |sample| sample.thousands_per_second));
    let server = median(each(samples, |sample| sample.server_ns));
    let client = median(each(samples, |sample| sample.client_ns));
    [rate, least, most, server, client]
}

pub fn clients(bench: &mut Bench, report: &mut Report) {
    let size = bench.size;
    let mut teams = bench.fleet.teams(|_| true);
    let hits = hits(
        &mut teams,
        HIT,
        Duration::from_millis(size.pick(100, 4_000)),
        size.pick(1, 7),
    );
    let misses = misses(&mut teams, MISS.time, size.pick(1, 5));
    for (title, samples) in [("Hit", &hits), ("Miss and fill", &misses)] {
        report.table([title].into_iter().chain(COSTS));
        for (team, samples) in teams.iter().zip(samples) {
            report.row(team.contender.name, costs(samples));
        }
    }
    let rates = teams.iter().zip(rates(&hits));
    let rates = rates.map(|(team, figures)| Rounds {
        who: team.contender,
        figures,
    });
    against_peers(&rates.collect::<Vec<_>>(), report);

    report.table([
        "Beside its plain driver",
        "Thousand keys a second",
        "÷ plain",
        "Least",
        "Most",
        "Client CPU ÷ plain",
    ]);
    for pair in PAIRS {
        let mut teams = bench.fleet.teams(|who| pair.ids.contains(&who.id));
        if teams.len() == 2 {
            against_baseline(pair, &mut teams, size, report);
        }
    }
}

/// A package's hits are no slower than those of any peer without a local tier.
fn against_peers(rates: &[Rounds], report: &mut Report) {
    let is_baseline = |id| PAIRS.iter().any(|pair| pair.ids[1] == id);
    let mut lead = "Hits, thousands a second:";
    for ours in rates
        .iter()
        .filter(|ours| ours.who.kind == Kind::GuardClient)
    {
        let peers = ranked(rates, |peer| {
            peer.language == ours.who.language && !peer.is_guard() && !peer.has_local_tier()
        });
        if let (Some(language), Some(best)) = (ours.who.headline(), peers.last()) {
            let what = format!("{} {language}", std::mem::replace(&mut lead, "…"));
            report.headline(&what, ours.spread(), best.who.name, best.spread());
        }
        for peer in peers {
            if ours.who.is_package() && !is_baseline(peer.who.id) {
                let what = format!("Hits, {} ÷ {}", ours.who.name, peer.who.name);
                report.at_least(&what, ours.over(peer), 1.0, "×");
            }
        }
    }
    let of = |id| rates.iter().find(|rounds| rounds.who.id == id);
    if let (Some(ours), Some(peer)) = (of("guard-local"), of("rueidisaside")) {
        let what = "… Rust, with a local tier";
        report.headline(what, ours.spread(), peer.who.name, peer.spread());
    }
}

fn against_baseline(pair: &Pair, teams: &mut [&mut Team], size: Size, report: &mut Report) {
    let (ours, baseline) = (teams[0].contender.name, teams[1].contender.name);
    let mut lead = format!("{ours}:");
    let mut row = |label: &str, samples: Vec<Vec<Option<Sample>>>, target: Option<f64>| {
        let ratio = |figure| paired_spread(&each(&samples[0], figure), &each(&samples[1], figure));
        let (rate, cpu) = (ratio(|s| s.thousands_per_second), ratio(|s| s.client_ns));
        report.row(
            format!("{} {label}", std::mem::replace(&mut lead, "…".into())),
            [costs(&samples[0])[0], rate[0], rate[1], rate[2], cpu[0]],
        );
        if let Some(target) = target {
            let what = format!("{ours} ÷ {baseline}, {label}");
            report.at_least(&what, rate, target, "×");
        }
    };
    let large = Spin {
        name: "large",
        bytes: 10_000,
        ..HIT
    };
    let batch = Spin { batch: 100, ..HIT };
    for (label, spin, target) in [
        ("hits of 100 B", HIT, Some(pair.hits)),
        ("hits of 10 KB", large, None),
        ("batches of 100", batch, pair.batches),
    ] {
        let jvm_time = Duration::from_millis(size.pick(100, 2_000));
        row(
            label,
            hits(teams, spin, jvm_time, rounds(size, target)),
            target,
        );
    }
    if teams[0].contender.language == Language::Java {
        misses(teams, Duration::from_millis(size.pick(100, 6_000)), 1);
    }
    let samples = misses(teams, MISS.time, rounds(size, pair.misses));
    row("misses and fills", samples, pair.misses);
}

fn rounds(size: Size, target: Option<f64>) -> usize {
    size.pick(1, if target.is_some() { 21 } else { 7 })
}

pub fn flood(bench: &mut Bench, report: &mut Report) {
    let size = bench.size;
    let mut teams = bench
        .fleet
        .teams(|contender| !matches!(contender.id, "guard-local" | "rockscache-strong"));
    teams.retain(|team| team.contender.is_compiled() && !team.contender.is_package());
    let real_ids = size.pick(1_000, 100_000);
    for team in teams.iter().filter(|team| team.contender.is_guard()) {
        gate::build(&team.redis, "steady::absent", real_ids, 0.001, 0..real_ids);
    }
    let samples = interleave(&mut teams, size.pick(1, 5), |team, _| {
        sample(
            team,
            Spin {
                name: &format!("absent{}", fresh_name()),
                bytes: 0,
                ..MISS
            },
        )
    });
    report.table(
        ["Absent id"]
            .into_iter()
            .chain(COSTS)
            .chain(["Loads per 1,000 reads"]),
    );
    for (team, samples) in teams.iter().zip(&samples) {
        let loads = median(each(samples, |sample| sample.loads_per_thousand));
        report.row(
            team.contender.name,
            costs(samples).into_iter().chain([loads]),
        );
    }
}
