//! What a purge takes: of its caller's time, and of the server's.

use std::thread::sleep;
use std::time::{Duration, Instant};

use guard_testkit::{Connection, Server};

use crate::host::{take_pause, wait_until_idle};
use crate::output::Report;
use crate::stats::{median, millis, spread};
use crate::system::cpu_time;

const LONGEST_SWEEP: Duration = Duration::from_secs(600);

/// In milliseconds.
#[derive(Clone, Copy)]
pub struct Timing {
    /// Until the caller knows that no read gives an old value.
    pub reply: f64,
    pub deleted: f64,
    pub server_cpu: f64,
    pub pause: f64,
}

/// Runs `count` purges on an idle server. Gives the median purge, and the longest pause of all.
pub fn time(server: &Server, count: u64, mut purge: impl FnMut(&mut Connection, u64)) -> Timing {
    let mut client = server.connect();
    wait_until_idle(server);
    let cpu_before = cpu_time(server.pid());
    take_pause(&mut client);
    let reply = median((0..count).map(|nth| {
        let start = Instant::now();
        purge(&mut client, nth);
        millis(start.elapsed())
    }));
    let sweep = finish_sweep(&mut client);
    wait_until_idle(server);
    Timing {
        reply,
        deleted: reply + millis(sweep),
        server_cpu: millis(cpu_time(server.pid()) - cpu_before) / count as f64,
        pause: take_pause(&mut client),
    }
}

pub fn is_sweeping(client: &mut Connection) -> bool {
    let pending = client.run("INFO guard").info("guard_purges_pending");
    pending.is_some_and(|pending| pending != "0")
}

/// Gives how long that took.
pub fn finish_sweep(client: &mut Connection) -> Duration {
    let (start, mut waited) = (Instant::now(), Duration::ZERO);
    while is_sweeping(client) {
        assert!(waited < LONGEST_SWEEP, "the sweep does not end");
        sleep((waited / 50).max(Duration::from_millis(1)));
        waited = start.elapsed();
    }
    waited
}

pub fn each(runs: &[Timing], figure: fn(&Timing) -> f64) -> Vec<f64> {
    runs.iter().map(figure).collect()
}

pub fn table(report: &mut Report, heading: &str) {
    report.table([
        heading,
        "Reply, ms",
        "Least",
        "Most",
        "Longest pause, ms",
        "Least",
        "Most",
        "All deleted, ms",
        "Server CPU, ms",
    ]);
}

pub fn row(report: &mut Report, label: &str, runs: &[Timing]) {
    let ranges = [each(runs, |run| run.reply), each(runs, |run| run.pause)].map(spread);
    let rest = [
        each(runs, |run| run.deleted),
        each(runs, |run| run.server_cpu),
    ]
    .map(median);
    report.row(label, ranges.into_iter().flatten().chain(rest));
}
