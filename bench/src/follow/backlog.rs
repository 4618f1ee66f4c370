//! How fast, and in how much memory, a follower works off what was written while it was stopped.

use std::time::{Duration, Instant};

use guard_testkit::Server;

use super::DATABASES;
use super::follower::Follower;
use super::table::{Table, span};
use crate::Size;
use crate::output::{Report, show};
use crate::stats::{median, spread};

struct Run {
    written_per_second: f64,
    followed_per_second: f64,
    megabytes: f64,
}

pub fn backlog(size: Size, report: &mut Report) {
    let (commits, many) = size.pick((500, 10_000), (30_000, 1_000_000));
    report.table([
        "Backlog",
        "Database, rows a second",
        "Follower",
        "Ratio",
        "Least",
        "Most",
    ]);
    let mut peaks = Vec::new();
    for database in DATABASES {
        let table = Table::create(database, many);
        let repeat = |rows: usize, write: &dyn Fn() -> Duration| -> Vec<Run> {
            size.runs().map(|_| run(&table, rows, write)).collect()
        };
        let singly = repeat(commits, &|| {
            span(&table.update_singly(commits, Duration::ZERO))
        });
        let [small, large] =
            [many / 10, many].map(|rows| repeat(rows, &|| table.update_in_bulk(rows)));
        throughput(report, &format!("{database}, single-row commits"), &singly);
        throughput(report, &format!("{database}, one bulk statement"), &large);
        let megabytes = |runs: Vec<Run>| spread(runs.iter().map(|run| run.megabytes));
        peaks.push((database, megabytes(small), megabytes(large)));
    }

    report.table([
        "One transaction",
        "Follower's peak memory, MB",
        "Least",
        "Most",
    ]);
    for (database, small, large) in peaks {
        for (rows, peak) in [(many / 10, small), (many, large)] {
            report.row(format!("{database}, {} rows", show(rows as f64)), peak);
        }
        let what = format!("Follower's memory, 1,000,000 rows ÷ 100,000, {database}");
        report.at_most(&what, large[0] / small[0], 1.2, "×");
    }
}

fn throughput(report: &mut Report, label: &str, runs: &[Run]) {
    let written = median(runs.iter().map(|run| run.written_per_second));
    let followed = median(runs.iter().map(|run| run.followed_per_second));
    let ratio = spread(
        runs.iter()
            .map(|it| it.followed_per_second / it.written_per_second),
    );
    report.row(label, [written, followed].into_iter().chain(ratio));
    report.at_least(
        &format!("Follower's rate ÷ that of {label}"),
        ratio,
        2.0,
        "×",
    );
}

/// With a new follower, so that PostgreSQL does not decode the log of earlier runs again.
fn run(table: &Table, rows: usize, write: &dyn Fn() -> Duration) -> Run {
    let server = Server::start();
    let mut follower = Follower::set_up(table.0, &server, "row:{id}");
    follower.kill();
    server.ok(format!("DEBUG POPULATE {rows} row"));
    let writing = write();

    let start = Instant::now();
    let has_purged = follower.start();
    let following = start.elapsed();
    assert!(
        !has_purged,
        "the follower purged, and did not read its backlog"
    );
    assert_eq!(
        server.run("KEYS row:*").items().len(),
        0,
        "entries are left"
    );
    Run {
        written_per_second: rows as f64 / writing.as_secs_f64(),
        followed_per_second: rows as f64 / following.as_secs_f64(),
        megabytes: follower.peak_megabytes(),
    }
}
