//! What many waiting callers cost: in connections, in fairness, and in copies of a large value.
//!
//! In the queue, a key loses a place to each key that was asked for later and loaded sooner. Loads
//! that run side by side may end in any order, so up to `MAXLOADS` places count as in order. The
//! copies are all that the server sends while callers in four processes ask for one cold value.

use std::sync::mpsc::{self, RecvTimeoutError::Timeout};
use std::thread;
use std::time::Duration;

use guard_testkit::{Connection, PATIENCE};

use super::contender::Kind;
use super::process::{Call, Origin, Outcome};
use super::team::{Team, fresh_name};
use crate::output::Report;
use crate::stats::{median, most, spread};
use crate::worker::BULKY_BYTES;
use crate::{Bench, Size};

const MAXLOADS: usize = 16;
const CALLERS_PER_KEY: usize = 10;

/// Each scenario has workers of its own: another's listener would count, and its threads linger.
fn on_each_client<T>(
    bench: &mut Bench,
    scenario: impl Fn(&mut Team, Size) -> Option<T>,
) -> Vec<(&'static str, Vec<T>)> {
    let size = bench.size;
    let measure = |team: &mut Team| {
        team.dismiss();
        // Opens connections, and lets a JVM compile this path.
        scenario(team, Size::Smoke);
        let runs: Option<_> = size.runs().map(|_| scenario(team, size)).collect();
        team.dismiss();
        (team.contender.name, runs.unwrap_or_default())
    };
    let teams = bench.fleet.teams(|who| who.kind == Kind::GuardClient);
    teams.into_iter().map(measure).collect()
}

struct Queued {
    blocked: f64,
    overtaken: f64,
    seconds: f64,
    failed: f64,
}

pub fn queue(bench: &mut Bench, report: &mut Report) {
    report.table([
        "10,000 callers on 1,000 keys",
        "Most blocked connections",
        "Most places that a key lost",
        "Least",
        "Most",
        "All answered after, s",
        "Most failed calls",
    ]);
    for (name, runs) in on_each_client(bench, queue_up) {
        let each = |figure: fn(&Queued) -> f64| runs.iter().map(figure);
        let (blocked, failed) = (most(each(|run| run.blocked)), most(each(|run| run.failed)));
        let ([lost, low, high], seconds) = (
            spread(each(|run| run.overtaken)),
            median(each(|run| run.seconds)),
        );
        report.row(name, [blocked, lost, low, high, seconds, failed]);
        report.at_most(&format!("Blocked connections, {name}"), blocked, 1.0, "");
        let what = format!("Places that a key lost in the queue, {name}");
        // Callers that fail leave the queue, and would flatter it.
        let lost = [lost, low, high].map(|lost| if failed == 0.0 { lost } else { f64::NAN });
        report.at_most(&what, lost, MAXLOADS as f64, "");
    }
}

/// Keys are asked for three times as fast as the budget loads them.
fn queue_up(team: &mut Team, size: Size) -> Option<Queued> {
    let name = fresh_name();
    let policy = format!("GUARD.POLICY SET steady::{name}: MAXLOADS {MAXLOADS}");
    team.redis.ok(policy);
    let call = |nth| Call {
        due: Duration::from_micros(100 * nth as u64),
        write: false,
        id: (nth / CALLERS_PER_KEY) as u64,
    };
    let calls: Vec<_> = (0..size.pick(1_000, 10_000)).map(call).collect();
    let origin = Origin::Clock(Duration::from_millis(50));
    let (done, blocked) = watching_blocked(team.redis.connect(), || {
        team.replay(1, &name, &origin, &calls, PATIENCE)
    });
    team.redis.run(format!("GUARD.POLICY DEL steady::{name}:"));
    let outcomes = done?.outcomes;
    let last = outcomes.iter().map(|outcome| outcome.ended).max()?;
    let failures = outcomes.iter().filter(|outcome| outcome.value.is_none());
    // A key that never loaded comes last.
    let loaded = |callers: &[Outcome]| callers.iter().find_map(|c| c.value).unwrap_or(u64::MAX);
    let moments: Vec<_> = outcomes.chunks(CALLERS_PER_KEY).map(loaded).collect();
    Some(Queued {
        blocked,
        overtaken: most_overtaken(&moments) as f64,
        seconds: (last - outcomes[0].began) as f64 / 1e6,
        failed: failures.count() as f64,
    })
}

/// The most later keys that loaded before any one key.
fn most_overtaken(loaded: &[u64]) -> usize {
    let overtakers = |nth: usize| loaded[nth..].iter().filter(|at| **at < loaded[nth]).count();
    (0..loaded.len()).map(overtakers).max().unwrap_or(0)
}

/// Also gives the most connections that were blocked at once meanwhile.
fn watching_blocked<T>(mut observer: Connection, action: impl FnOnce() -> T) -> (T, f64) {
    let (running, ended) = mpsc::channel::<()>();
    let look = move || {
        let is_running = ended.recv_timeout(Duration::from_millis(5)) == Err(Timeout);
        let blocked = observer.run("INFO clients").info("blocked_clients")?;
        blocked.parse().ok().filter(|_| is_running)
    };
    let watcher = thread::spawn(|| most(std::iter::from_fn(look)));
    let outcome = action();
    drop(running);
    (outcome, watcher.join().expect("the watcher's count"))
}

pub fn copies(bench: &mut Bench, report: &mut Report) {
    report.table(["2,000 callers of 1 MB", "MB sent", "Least", "Most"]);
    for (name, runs) in on_each_client(bench, megabytes_sent) {
        let sent = spread(runs);
        report.row(name, sent);
        // All the other replies together take far less than a copy.
        let what = format!("Copies sent to four processes, {name}");
        report.at_most(&what, sent.map(f64::floor), 4.0, "");
    }
}

fn megabytes_sent(team: &mut Team, size: Size) -> Option<f64> {
    const PROCESSES: usize = 4;
    let calls = vec![Call::default(); size.pick(200, 2_000)];
    let origin = Origin::Bulky(Duration::from_millis(size.pick(300, 1_500)));
    team.workers(PROCESSES);
    let before = team.redis.count("total_net_output_bytes");
    let done = team.replay(PROCESSES, &fresh_name(), &origin, &calls, PATIENCE)?;
    let sent = team.redis.count("total_net_output_bytes") - before;
    let served = done.outcomes.iter().all(|outcome| outcome.value.is_some());
    if !served || done.loads != 1.0 {
        let (name, loads) = (team.contender.name, done.loads);
        eprintln!("{name} loaded {loads} times; every caller was served: {served}");
        return None;
    }
    Some(sent as f64 / BULKY_BYTES as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_loses_a_place_to_each_later_key_that_loads_first() {
        assert_eq!(most_overtaken(&[1, 2, 2, 3]), 0);
        assert_eq!(most_overtaken(&[1, 9, 3, 2, 4, 10]), 3);
    }
}
