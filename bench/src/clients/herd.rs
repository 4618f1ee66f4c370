//! Many readers of one cold key, in several processes.
//!
//! The time runs from the end of the load to each reader's answer. A contender that does not finish
//! a round has no figure.

use std::time::Duration;

use super::contender::{Contender, Kind, Language};
use super::process::{Call, Origin};
use super::rounds::{Rounds, ranked};
use super::team::{Team, fresh_name};
use crate::Bench;
use crate::output::{Report, Scale, show};
use crate::stats::{interleave, median, millis, most, percentile};
use crate::system::cpu_time;

const PROCESSES: usize = 3;
const PATIENCE: Duration = Duration::from_secs(12);
/// The sizes that the targets speak of.
const READERS: usize = 300;
const MULTITUDE: usize = 5_000;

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
    // Opens connections, and lets each JIT compile this path.
    for team in &mut teams {
        let jit = matches!(team.contender.language, Language::Java | Language::Node);
        for _ in 0..if jit { size.pick(1, 10) } else { 1 } {
            stampede(team, READERS, 0);
        }
    }
    let herds = size.pick(vec![(READERS, 1)], vec![(READERS, 9), (MULTITUDE, 5)]);
    for (readers, rounds) in herds {
        if readers > READERS {
            // These two would open a connection for each reader.
            teams.retain(|team| !matches!(team.contender.id, "guard-commands" | "memcached"));
            // And these are last by far, and slow to run.
            teams.retain(|team| !matches!(team.contender.id, "spring-locking" | "redisson"));
            teams.retain(|team| team.contender.is_compiled());
        }
        let samples = interleave(&mut teams, rounds, |team, round| {
            stampede(team, readers, round)
        });
        report.table([
            &format!("{} readers", show(readers as f64)),
            "p99 from fill to answer, ms",
            "Least",
            "Most",
            "Most loads",
            "Server CPU, ms",
        ]);
        let mut p99s = Vec::new();
        for (team, samples) in teams.iter().zip(&samples) {
            let all = |figure: fn(&Sample) -> f64| samples.iter().flatten().map(figure);
            let finished = samples.iter().all(Option::is_some);
            let rounds = Rounds {
                who: team.contender,
                figures: all(|sample| sample.p99_ms).filter(|_| finished).collect(),
            };
            let [p99, low, high] = rounds.spread();
            report.row(
                team.contender.name,
                [
                    p99,
                    low,
                    high,
                    most(all(|sample| sample.loads)),
                    median(all(|sample| sample.server_ms)),
                ],
            );
            p99s.push(rounds);
            if readers == READERS && team.contender.is_package() {
                let what = format!("Loads for 300 readers, {}", team.contender.name);
                report.at_most(&what, most(all(|sample| sample.loads)), 1.0, "");
            }
        }
        if readers == READERS {
            let bars = p99s.iter().map(|p99| (p99.who.name, p99.spread()[0]));
            let title = "From fill to answer, p99 of 300 readers, ms";
            report.chart(title, Scale::Log, bars);
        }
        judge(readers, &p99s, report);
        headlines(readers, &p99s, report);
    }
}

/// How many times sooner than the best peer of each kind a contender should answer.
fn targets(readers: usize, ours: &Contender) -> &'static [(Kind, f64)] {
    match (readers, ours.id) {
        (READERS, _) if ours.is_package() => &[
            (Kind::Polls, 10.0),
            (Kind::Notified, 1.0),
            (Kind::PerProcess, 1.0),
        ],
        (READERS, _) if ours.is_guard() => &[(Kind::Polls, 10.0), (Kind::Notified, 2.0)],
        (MULTITUDE, "guard-client") => &[(Kind::Notified, 3.0)],
        (MULTITUDE, "guard-starter") => &[(Kind::Polls, 2.0)],
        _ => &[],
    }
}

fn judge(readers: usize, p99s: &[Rounds], report: &mut Report) {
    for ours in p99s {
        for &(kind, factor) in targets(readers, ours.who) {
            let peers = ranked(p99s, |peer| peer.kind == kind && peer.rivals(ours.who));
            let Some(best) = peers.first() else { continue };
            let what = format!(
                "p99 of {} readers, {} (the best that {}) ÷ {}",
                show(readers as f64),
                best.who.name,
                match kind {
                    Kind::Polls => "polls",
                    Kind::PerProcess => "loads in each process",
                    _ => "is notified",
                },
                ours.who.name
            );
            report.at_least(&what, best.over(ours), factor, "×");
        }
    }
}

fn headlines(readers: usize, p99s: &[Rounds], report: &mut Report) {
    let mut lead = format!(
        "Fill to answer, p99 of {} readers, ms:",
        show(readers as f64)
    );
    for ours in (p99s.iter()).filter(|ours| readers == READERS || ours.who.id == "guard-client") {
        let peers = ranked(p99s, |peer| peer.rivals(ours.who));
        if let (Some(language), Some(best)) = (ours.who.headline(), peers.first()) {
            let what = format!("{} {language}", std::mem::replace(&mut lead, "…".into()));
            let note = match best.who.kind {
                Kind::PerProcess => ", with a load in each process",
                _ => "",
            };
            let peer = format!("{}{note}", best.who.name);
            report.headline(&what, ours.spread(), &peer, best.spread());
        }
    }
}
