//! Reads and writes of Zipf-distributed rows in PostgreSQL, at a fixed arrival rate.

use std::collections::HashMap;
use std::time::Duration;

use rand::distr::weighted::WeightedIndex;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::contender::{Contender, Kind, Language};
use super::process::{Call, Origin, Outcome};
use super::team::{Team, fresh_name};
use crate::output::{Report, Scale};
use crate::stats::{interleave, least, median, percentile};
use crate::{Bench, Size};

const PROCESSES: usize = 2;
/// Each round starts cold, so the latencies of its first stretch are left out.
const SETTLING: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(20);

struct Shape {
    label: &'static str,
    rows: u64,
    per_second: u32,
    write_share: f64,
    query: Duration,
}

const MAIN: Shape = Shape {
    label: "1,000 rows, 2,000 calls a second, 5% writes, 5 ms queries",
    rows: 1_000,
    per_second: 2_000,
    write_share: 0.05,
    query: Duration::from_millis(5),
};

const OTHER: Shape = Shape {
    label: "10,000 rows, 600 calls a second, 20% writes, 20 ms queries",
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

/// One round, or several taken together.
struct Tally {
    queries: f64,
    stale: f64,
    failed: f64,
    /// p50, p99 and p99.9.
    latency_ms: [f64; 3],
}

fn play(team: &mut Team, shape: &Shape, calls: &[Call]) -> Option<Tally> {
    let done = team.replay(
        PROCESSES,
        &fresh_name(),
        &Origin::Sql(shape.query),
        calls,
        PATIENCE,
    )?;
    let history: Vec<_> = calls.iter().copied().zip(done.outcomes).collect();
    let timed = history
        .iter()
        .filter(|(call, _)| !call.write && call.due >= SETTLING);
    let latencies: Vec<_> = timed
        .map(|(_, read)| read.ended.saturating_sub(read.began) as f64 / 1e3)
        .collect();
    Some(Tally {
        queries: done.loads,
        stale: stale_reads(&history) as f64,
        failed: history
            .iter()
            .filter(|(_, outcome)| outcome.value.is_none())
            .count() as f64,
        latency_ms: [50.0, 99.0, 99.9]
            .map(|percent| percentile(latencies.iter().copied(), percent)),
    })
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

fn total(rounds: Vec<Option<Tally>>) -> Tally {
    // A contender that did not finish one round has no figures.
    let rounds = rounds
        .into_iter()
        .collect::<Option<Vec<_>>>()
        .unwrap_or_default();
    let sum = |figure: fn(&Tally) -> f64| {
        rounds
            .iter()
            .map(figure)
            .reduce(|a, b| a + b)
            .unwrap_or(f64::NAN)
    };
    Tally {
        queries: sum(|round| round.queries),
        stale: sum(|round| round.stale),
        failed: sum(|round| round.failed),
        latency_ms: [0, 1, 2].map(|n| median(rounds.iter().map(|round| round.latency_ms[n]))),
    }
}

fn create_rows() -> anyhow::Result<()> {
    let sql = format!(
        "DROP TABLE IF EXISTS bench_rows;
         CREATE TABLE bench_rows (id bigint PRIMARY KEY, version bigint NOT NULL);
         INSERT INTO bench_rows SELECT generate_series(0, {}), 0;
         ANALYZE bench_rows",
        OTHER.rows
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
    let mut teams = bench
        .fleet
        .teams(|contender| contender.kind != Kind::GuardLocal);
    // Opens the database connections, and lets each JVM compile this path.
    for team in &mut teams {
        let java = team.contender.language == Language::Java;
        play(
            team,
            &MAIN,
            &MAIN.calls(
                size,
                Duration::from_millis(if java { size.pick(100, 3_000) } else { 100 }),
                99,
            ),
        );
    }
    for (shape, rounds) in size.pick(vec![(&MAIN, 1)], vec![(&MAIN, 3), (&OTHER, 1)]) {
        let time = Duration::from_millis(size.pick(1_000, 3_000));
        let rounds = interleave(&mut teams, rounds, |team, round| {
            play(team, shape, &shape.calls(size, time, round))
        });
        let tallies: Vec<_> = teams
            .iter()
            .map(|team| team.contender)
            .zip(rounds.into_iter().map(total))
            .collect();
        report.table([
            shape.label,
            "Queries",
            "Stale reads",
            "Failed",
            "p50, ms",
            "p99, ms",
            "p99.9, ms",
        ]);
        for (contender, tally) in &tallies {
            report.row(
                contender.name,
                [[tally.queries, tally.stale, tally.failed], tally.latency_ms].concat(),
            );
        }
        if shape.label == MAIN.label {
            judge(&tallies, report);
        }
    }
}

fn judge(tallies: &[(&Contender, Tally)], report: &mut Report) {
    let bars = tallies.iter().map(|(contender, tally)| {
        let note = if tally.stale > 0.0 {
            " (stale reads)"
        } else {
            ""
        };
        (format!("{}{note}", contender.name), tally.latency_ms[2])
    });
    report.chart("Zipf mix, p99.9 of reads, ms", Scale::Log, bars);
    let sound = tallies
        .iter()
        .filter(|(peer, _)| !peer.is_guard() && peer.is_compiled())
        .filter(|(_, tally)| tally.stale + tally.failed == 0.0);
    let queries = least(sound.clone().map(|(_, tally)| tally.queries));
    let tail = least(sound.map(|(_, tally)| tally.latency_ms[2]));
    for (ours, tally) in tallies.iter().filter(|(contender, _)| contender.is_guard()) {
        report.at_most(
            &format!("Zipf mix, {}: stale or failed reads", ours.name),
            tally.stale + tally.failed,
            0.0,
            "",
        );
        if ours.is_package() {
            continue;
        }
        report.at_most(
            "… queries ÷ the fewest of any peer with none",
            tally.queries / queries,
            1.0,
            "×",
        );
        report.at_most(
            "… p99.9 ÷ the lowest of any peer with none",
            tally.latency_ms[2] / tail,
            0.5,
            "×",
        );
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
