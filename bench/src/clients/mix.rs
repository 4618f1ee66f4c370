//! Reads and writes of Zipf-distributed rows in PostgreSQL, at a fixed arrival rate.
//!
//! Ids follow Zipf's law with exponent 0.99, and the cache starts cold.
//! Every contender is counted, and then Guard and the compiled peers that had no stale or failed
//! read are timed. A write commits and then invalidates. All have a TTL of 2 s with no jitter
//! (memcached counts in whole seconds, so its entries end up to a second sooner), and ten database
//! connections in each process. A read has failed if it gave an error, or found none of a JVM's 200
//! threads free for a second.

use std::collections::HashMap;
use std::time::Duration;

use rand::distr::weighted::WeightedIndex;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::contender::{Kind, Language};
use super::process::{Call, Origin, Outcome};
use super::rounds::{Rounds, ranked};
use super::team::{Team, fresh_name};
use crate::output::Report;
use crate::stats::{interleave, median, percentile, side_by_side};
use crate::{Bench, Size};

const PROCESSES: usize = 2;
/// Each round starts cold, so the latencies of its first stretch are left out.
const SETTLING: Duration = Duration::from_millis(500);
/// Contenders that run together when only counts are taken.
const AT_ONCE: usize = 2;
const PATIENCE: Duration = Duration::from_secs(20);

struct Shape {
    rows: u64,
    per_second: u32,
    write_share: f64,
    query: Duration,
}

const READ_HEAVY: Shape = Shape {
    rows: 1_000,
    per_second: 2_000,
    write_share: 0.05,
    query: Duration::from_millis(5),
};

const WRITE_HEAVY: Shape = Shape {
    rows: 10_000,
    per_second: 600,
    write_share: 0.2,
    query: Duration::from_millis(20),
};

impl Shape {
    fn calls(&self, size: Size, time: Duration, seed: usize) -> Vec<Call> {
        let mut random = SmallRng::seed_from_u64(seed as u64);
        let zipf = WeightedIndex::new((1..=self.rows).map(|rank| (rank as f64).powf(-0.99)))
            .expect("weights");
        let moments = (0..).map(|n| Duration::from_secs(n) / size.pick(100, self.per_second));
        let call = |due| Call {
            due,
            write: random.random_bool(self.write_share),
            id: random.sample(&zipf) as u64,
        };
        moments.take_while(|due| *due < time).map(call).collect()
    }
}

#[derive(Clone, Copy)]
struct Tally {
    queries: f64,
    stale: f64,
    failed: f64,
    /// p50, p99 and p99.9.
    latency_ms: [f64; 3],
}

const UNFINISHED: Tally = Tally {
    queries: f64::NAN,
    stale: f64::NAN,
    failed: f64::NAN,
    latency_ms: [f64::NAN; 3],
};

fn play(team: &mut Team, shape: &Shape, calls: &[Call]) -> Tally {
    let Some(done) = team.replay(
        PROCESSES,
        &fresh_name(),
        &Origin::Sql(shape.query),
        calls,
        PATIENCE,
    ) else {
        return UNFINISHED;
    };
    let history: Vec<_> = calls.iter().copied().zip(done.outcomes).collect();
    let timed = history
        .iter()
        .filter(|(call, _)| !call.write && call.due >= SETTLING);
    let latencies: Vec<_> = timed
        .map(|(_, read)| read.ended.saturating_sub(read.began) as f64 / 1e3)
        .collect();
    Tally {
        queries: done.loads,
        stale: stale_reads(&history) as f64,
        failed: history
            .iter()
            .filter(|(_, outcome)| outcome.value.is_none())
            .count() as f64,
        latency_ms: [50.0, 99.0, 99.9]
            .map(|percent| percentile(latencies.iter().copied(), percent)),
    }
}

fn stale_reads(history: &[(Call, Outcome)]) -> usize {
    let mut writes = HashMap::<_, Vec<_>>::new();
    for (call, write) in history.iter().filter(|(call, _)| call.write) {
        writes.entry(call.id).or_default().push(write);
    }
    let is_stale = |(call, read): &&(Call, Outcome)| {
        let mut writes = writes.get(&call.id).into_iter().flatten();
        !call.write
            && read.value.is_some()
            && writes.any(|write| write.ended < read.began && write.value > read.value)
    };
    history.iter().filter(is_stale).count()
}

fn create_rows() -> anyhow::Result<()> {
    let sql = format!(
        "DROP TABLE IF EXISTS bench_rows;
         CREATE TABLE bench_rows (id bigint PRIMARY KEY, version bigint NOT NULL);
         INSERT INTO bench_rows SELECT generate_series(0, {}), 0;
         ANALYZE bench_rows",
        WRITE_HEAVY.rows
    );
    tokio::runtime::Runtime::new()?.block_on(async {
        let pool = crate::worker::connect_to_database().await?;
        sqlx::raw_sql(&sql).execute(&pool).await?;
        pool.close().await;
        Ok(())
    })
}

pub fn mix(bench: &mut Bench, report: &mut Report) {
    create_rows().expect("PostgreSQL, which `make bench` starts");
    let size = bench.size;
    let mut teams = bench.fleet.teams(|who| who.kind != Kind::GuardLocal);
    let sound = count(&mut teams, size, report);
    teams.retain(|team| {
        let who = team.contender;
        who.is_compiled() && !who.is_package() && (who.is_guard() || sound.contains(&who.id))
    });
    time(&mut teams, size, report);
    teams.iter_mut().for_each(|team| team.dismiss());
}

/// Opens the database connections, and lets a JVM compile this path.
fn warm(team: &mut Team, size: Size, jvm_ms: u64) {
    let is_jvm = team.contender.language == Language::Java;
    let time = Duration::from_millis(size.pick(100, if is_jvm { jvm_ms } else { 200 }));
    play(team, &READ_HEAVY, &READ_HEAVY.calls(size, time, 99));
}

fn round(team: &mut Team, shape: &Shape, size: Size, seed: usize) -> Tally {
    let time = Duration::from_millis(size.pick(700, 3_000));
    play(team, shape, &shape.calls(size, time, seed))
}

/// One round of each shape. Gives the contenders that had no stale or failed read in the first.
fn count(teams: &mut [&mut Team], size: Size, report: &mut Report) -> Vec<&'static str> {
    report.table([
        "Counts",
        "Read-heavy: queries",
        "Stale",
        "Failed",
        "Write-heavy: queries",
        "Stale",
        "Failed",
    ]);
    let both_shapes = |team: &mut &mut Team| {
        warm(team, size, 1_000);
        let tallies = [&READ_HEAVY, &WRITE_HEAVY].map(|shape| round(team, shape, size, 0));
        // PostgreSQL has too few connections for all the contenders.
        team.dismiss();
        (team.contender, tallies)
    };
    let mut sound = Vec::new();
    for (who, tallies) in (teams.chunks_mut(AT_ONCE)).flat_map(|few| side_by_side(few, both_shapes))
    {
        let counts = tallies.map(|tally| [tally.queries, tally.stale, tally.failed]);
        report.row(who.name, counts.concat());
        let faults = tallies.map(|tally| tally.stale + tally.failed);
        sound.extend((faults[0] == 0.0).then_some(who.id));
        if who.is_guard() {
            let what = format!("Zipf mix, {}: stale or failed reads", who.name);
            report.at_most(&what, faults[0] + faults[1], 0.0, "");
        }
    }
    sound
}

fn time(teams: &mut [&mut Team], size: Size, report: &mut Report) {
    teams.iter_mut().for_each(|team| warm(team, size, 6_000));
    let tallies = interleave(teams, size.runs().len(), |team, nth| {
        round(team, &READ_HEAVY, size, 1 + nth)
    });
    let each = |figure: fn(&Tally) -> f64| -> Vec<_> {
        let rounds = |(team, tallies): (&&mut Team, &Vec<Tally>)| Rounds {
            who: team.contender,
            figures: tallies.iter().map(figure).collect(),
        };
        teams.iter().zip(&tallies).map(rounds).collect()
    };
    let (queries, tails) = (
        each(|tally| tally.queries),
        each(|tally| tally.latency_ms[2]),
    );
    report.table([
        "Reads",
        "Stale or failed",
        "p50, ms",
        "p99, ms",
        "p99.9, ms",
        "Least",
        "Most",
    ]);
    let mut sound = Vec::new();
    for (tail, rounds) in tails.iter().zip(&tallies) {
        let faults: f64 = rounds.iter().map(|tally| tally.stale + tally.failed).sum();
        let [p50, p99] = [0, 1].map(|n| median(rounds.iter().map(|tally| tally.latency_ms[n])));
        report.row(tail.who.name, [[faults, p50, p99], tail.spread()].concat());
        if tail.who.is_guard() {
            let what = format!(
                "Zipf mix, {}: stale or failed reads when timed",
                tail.who.name
            );
            report.at_most(&what, faults, 0.0, "");
        } else if faults == 0.0 {
            sound.push(tail.who.id);
        }
    }
    for (name, all, target) in [("queries", &queries, 1.0), ("p99.9", &tails, 0.5)] {
        let peers = ranked(all, |peer| sound.contains(&peer.id));
        let Some(best) = peers.first() else { continue };
        for ours in all.iter().filter(|ours| ours.who.is_guard()) {
            let what = format!("Zipf mix, {name}, {} ÷ {}", ours.who.name, best.who.name);
            report.at_most(&what, ours.over(best), target, "×");
            if (name, ours.who.id) == ("p99.9", "guard-client") {
                let what = "Reads among writes, none stale, p99.9, ms: Rust";
                report.headline(what, ours.spread(), best.who.name, best.spread());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_is_stale_only_if_it_began_after_a_newer_write_of_its_row_returned() {
        let event = |write, id, began, version| {
            let outcome = Outcome {
                began,
                ended: began + 10,
                value: Some(version),
            };
            (
                Call {
                    write,
                    id,
                    ..Call::default()
                },
                outcome,
            )
        };
        let stale = |id, began, version| {
            stale_reads(&[event(true, 1, 100, 5), event(false, id, began, version)])
        };
        assert_eq!(
            [
                stale(1, 111, 4),
                stale(1, 105, 4),
                stale(1, 111, 5),
                stale(2, 111, 4)
            ],
            [1, 0, 0, 0]
        );
    }
}
