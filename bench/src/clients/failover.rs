//! How long old values outlive a primary that died before it replicated their invalidations.
//!
//! Under three Sentinels, the replica is cut off, the client invalidates its cached keys, and the
//! primary gets `SIGKILL`. The client then makes no calls. The time runs from when the first
//! Sentinel names the successor until that has none of the old values. It is nearly all waiting, so
//! the clients run side by side, each with its own servers.

use std::thread::sleep;
use std::time::{Duration, Instant};

use guard_testkit::{PATIENCE, Sentinels, Server};

use super::contender::{Contender, Kind};
use super::process::{Call, Origin, Worker};
use crate::Bench;
use crate::output::Report;
use crate::stats::{median, millis, side_by_side, spread};
use crate::system::now_micros;

/// A run that still has old values then counts as this long.
const GIVE_UP: Duration = Duration::from_secs(10);

struct Repair {
    lost: f64,
    ms: f64,
}

fn cached(server: &Server) -> usize {
    server.run("KEYS steady::*").items().len()
}

/// Gives up after `patience`.
fn time_until(patience: Duration, mut condition: impl FnMut() -> bool) -> Duration {
    let start = Instant::now();
    while !condition() && start.elapsed() < patience {
        sleep(Duration::from_millis(5));
    }
    start.elapsed()
}

fn call_each(worker: &mut Worker, keys: u64, write: bool) -> Option<()> {
    let call = |id| Call {
        due: Duration::from_millis(id),
        write,
        id,
    };
    let calls: Vec<_> = (0..keys).map(call).collect();
    worker.plan("row", &Origin::Clock(Duration::ZERO), &calls)?;
    worker.go(now_micros())?;
    worker.finish(PATIENCE).map(drop)
}

fn lose_invalidations(contender: &Contender, keys: u64) -> Option<Repair> {
    let mut set = Sentinels::start();
    let mut worker = Worker::spawn(contender.worker_under(set.sentinels[0].port()));
    worker.hear("ready", 2 * PATIENCE)?;
    let [primary, replica] = &mut set.servers[..] else {
        unreachable!("a set has two servers")
    };
    call_each(&mut worker, keys, false)?;
    replica.catch_up_with(primary);
    // Freezing the replica would not do: its socket would keep the invalidations for it.
    primary.ok("ACL SETUSER default -psync -sync");
    primary.run("CLIENT KILL TYPE replica");
    call_each(&mut worker, keys, true)?;
    let lost = cached(replica);
    if cached(primary) > 0 || lost == 0 {
        return None;
    }

    primary.kill();
    let ask = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Sentinels::SERVICE];
    let mut sentinels: Vec<_> = set.sentinels.iter().map(Server::connect).collect();
    let is_named =
        || (sentinels.iter_mut()).any(|s| s.run(ask)[1].int() == i64::from(replica.port()));
    (time_until(PATIENCE, is_named) < PATIENCE).then(|| Repair {
        lost: lost as f64,
        ms: millis(time_until(GIVE_UP, || cached(replica) == 0)),
    })
}

pub fn failover(bench: &mut Bench, report: &mut Report) {
    let size = bench.size;
    report.table([
        "Client",
        "Invalidations lost",
        "Old values gone after, ms",
        "Least",
        "Most",
    ]);
    let teams = bench.fleet.teams(|who| who.kind == Kind::GuardClient);
    let all = side_by_side(teams.iter().map(|team| team.contender), |who| {
        let run = |_| lose_invalidations(who, size.pick(100, 1_000));
        let runs: Option<Vec<_>> = size.runs().map(run).collect();
        (who.name, runs.unwrap_or_default())
    });
    for (name, runs) in all {
        let lost = median(runs.iter().map(|run| run.lost));
        let delay = spread(runs.iter().map(|run| run.ms));
        report.row(name, [lost].into_iter().chain(delay));
        let what = format!("Old values gone after a failover, {name}");
        report.at_most(&what, delay, 2_000.0, " ms");
    }
}
