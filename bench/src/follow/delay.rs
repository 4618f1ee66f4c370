//! The time from a commit until its entry is gone, at a steady rate of commits.

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant};

use guard_testkit::Server;

use super::DATABASES;
use super::follower::Follower;
use super::table::{Commit, Table, span};
use crate::Size;
use crate::output::Report;
use crate::stats::{median, millis, percentile, spread};

const COMMITS_PER_SECOND: u32 = 2_000;

struct Run {
    rate: f64,
    p50: f64,
    p99: f64,
    p99_from_reply: f64,
}

pub fn delay(size: Size, report: &mut Report) {
    let rows = size.pick(200, 4_000);
    report.table([
        "From commit to invalidation",
        "Commits a second",
        "p50, ms",
        "p99, ms",
        "Least",
        "Most",
        "p99 from the reply",
    ]);
    for database in DATABASES {
        let server = Server::with_config("notify-keyspace-events Eg");
        let table = Table::create(database, rows);
        let _follower = Follower::set_up(database, &server, "row:{id}");
        let runs: Vec<_> = size.runs().map(|_| run(&server, &table, rows)).collect();
        let of = |figure: fn(&Run) -> f64| median(runs.iter().map(figure));
        let [p99, least, most] = spread(runs.iter().map(|run| run.p99));
        let (rate, p50, from_reply) = (
            of(|it| it.rate),
            of(|it| it.p50),
            of(|it| it.p99_from_reply),
        );
        report.row(
            database.to_string(),
            [rate, p50, p99, least, most, from_reply],
        );
        // A delay at a lower rate says nothing of the target.
        let is_at_rate = rate >= 0.95 * f64::from(COMMITS_PER_SECOND);
        let what = format!("Commit to invalidation at 2,000 a second, p99, {database}");
        let p99 = if is_at_rate {
            [p99, least, most]
        } else {
            [f64::NAN; 3]
        };
        report.at_most(&what, p99, 10.0, " ms");
    }
}

fn run(server: &Server, table: &Table, rows: usize) -> Run {
    let fills = (0..rows).map(|id| format!("GUARD.SETJ row:{id} value"));
    server.connect().pipeline(fills);
    let mut events = server.connect();
    events.run("SUBSCRIBE __keyevent@0__:del");
    let listener = thread::spawn(move || {
        let mut gone = HashMap::<usize, Instant>::new();
        while gone.len() < rows {
            if let Some(id) = events.read()[2].to_string().strip_prefix("row:") {
                gone.insert(id.parse().expect("an id"), Instant::now());
            }
        }
        gone
    });
    let commits = table.update_singly(rows, Duration::from_secs(1) / COMMITS_PER_SECOND);
    let gone = listener.join().expect("every entry to be invalidated");
    let delay = |from: fn(&Commit) -> Instant, percent| {
        let delays = commits.iter().map(|it| millis(gone[&it.id] - from(it)));
        percentile(delays, percent)
    };
    Run {
        rate: rows as f64 / span(&commits).as_secs_f64(),
        p50: delay(|commit| commit.sent, 50.0),
        p99: delay(|commit| commit.sent, 99.0),
        p99_from_reply: delay(|commit| commit.answered, 99.0),
    }
}
