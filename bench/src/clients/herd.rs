//! Many readers of one cold key, in several processes.

use std::time::Duration;

use super::contender::{Kind, Language};
use super::process::{Call, Origin};
use super::team::{Team, fresh_name};
use crate::Bench;
use crate::output::{Report, Scale};
use crate::stats::{interleave, least, median, millis, most, percentile};
use crate::system::cpu_time;

const PROCESSES: usize = 3;
const PATIENCE: Duration = Duration::from_secs(12);
/// The size that the targets speak of.
const READERS: usize = 300;

struct Sample {
    p99_ms: f64,
    loads: f64,
    server_ms: f64,
}

fn stampede(team: &mut Team, readers: usize, round: usize) -> Option<Sample> {
    // Long enough for all the readers to arrive, and at another phase of a poll in each round.
    let load = Duration::from_millis((80 + readers / 5 + round * 62 % 100) as u64);
    team.workers(PROCESSES);
    let pid = team.host().pid();
    let before = cpu_time(pid);
    let calls = vec![Call::default(); readers];
    let done = team.replay(
        PROCESSES,
        &fresh_name(),
        &Origin::Clock(load),
        &calls,
        PATIENCE,
    )?;
    let mut waits = Vec::new();
    for outcome in &done.outcomes {
        let loaded = outcome.value?;
        waits.push(outcome.ended.saturating_sub(loaded.max(outcome.began)) as f64 / 1e3);
    }
    Some(Sample {
        p99_ms: percentile(waits, 99.0),
        loads: done.loads,
        server_ms: millis(cpu_time(pid) - before),
    })
}

pub fn herd(bench: &mut Bench, report: &mut Report) {
    let size = bench.size;
    // The two modes of rockscache treat a cold key alike.
    let mut teams = bench.fleet.teams(|contender| {
        !matches!(contender.kind, Kind::Unprotected | Kind::GuardLocal)
            && contender.id != "rockscache-strong"
    });
    // Opens connections, and lets each JVM compile this path.
    for team in &mut teams {
        let java = team.contender.language == Language::Java;
        for _ in 0..if java { size.pick(1, 10) } else { 1 } {
            stampede(team, READERS, 0);
        }
    }
    let herds = size.pick(
        vec![(10, 1), (READERS, 2)],
        vec![(10, 3), (READERS, 9), (5_000, 1)],
    );
    for (readers, rounds) in herds {
        let samples = interleave(&mut teams, rounds, |team, round| {
            stampede(team, readers, round)
        });
        report.table([
            &format!("{readers} readers"),
            "p99 from fill to answer, ms",
            "Most loads",
            "Server CPU, ms",
        ]);
        let mut p99s = Vec::new();
        for (team, samples) in teams.iter().zip(&samples) {
            let all = |figure: fn(&Sample) -> f64| samples.iter().flatten().map(figure);
            let finished = samples.iter().all(Option::is_some);
            let p99 = if finished {
                median(all(|sample| sample.p99_ms))
            } else {
                f64::NAN
            };
            report.row(
                team.contender.name,
                [
                    p99,
                    most(all(|sample| sample.loads)),
                    median(all(|sample| sample.server_ms)),
                ],
            );
            p99s.push((team.contender, p99));
        }
        if readers != READERS {
            continue;
        }
        let bars = p99s.iter().map(|(contender, p99)| (contender.name, *p99));
        report.chart(
            "From fill to answer, p99 of 300 readers, ms",
            Scale::Log,
            bars,
        );
        for (ours, p99) in p99s.iter().filter(|(contender, _)| contender.is_guard()) {
            for (kind, peers, factor) in [
                (Kind::Polls, "polling", 10.0),
                (Kind::Notified, "notified", 2.0),
            ] {
                let best = least(
                    p99s.iter()
                        .filter(|(peer, _)| peer.kind == kind)
                        .map(|(_, p99)| *p99),
                );
                let what = format!("p99 from fill to answer, best {peers} peer ÷ {}", ours.name);
                report.at_least(&what, best / p99, factor, "×");
            }
        }
    }
}
