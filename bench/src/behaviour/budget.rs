//! A cold start under an origin budget.
//!
//! Readers load different keys from a stand-in origin that takes 5 ms and counts the queries inside
//! it.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use guard_testkit::Server;

use crate::Bench;
use crate::output::Report;

const READERS: usize = 200;
const MAX_LOADS: u64 = 16;
const QUERY: Duration = Duration::from_millis(5);

/// Stands in for a database, and counts the queries inside it.
#[derive(Default)]
struct Origin {
    running: AtomicU64,
    peak: AtomicU64,
    busy_micros: AtomicU64,
}

impl Origin {
    fn query(&self) {
        let start = Instant::now();
        self.peak
            .fetch_max(self.running.fetch_add(1, SeqCst) + 1, SeqCst);
        thread::sleep(QUERY);
        self.running.fetch_sub(1, SeqCst);
        self.busy_micros
            .fetch_add(start.elapsed().as_micros() as u64, SeqCst);
    }
}

pub fn budget(bench: &mut Bench, report: &mut Report) {
    let keys = bench.size.pick(500, 10_000);
    report.table([
        "Empty cache, 200 readers",
        "Most queries at once",
        "On average",
        "Seconds",
    ]);
    let guarded = cold_start(
        &Server::with_config(format!("guard.policies MAXLOADS {MAX_LOADS}")),
        keys,
    );
    report.row("MAXLOADS 16", guarded);
    report.row("no budget", cold_start(&Server::start(), keys));
    report.at_most(
        "Cold start under `MAXLOADS 16`: most queries at once",
        guarded[0],
        MAX_LOADS as f64,
        "",
    );
    report.at_least(
        "… share of the budget in use",
        100.0 * guarded[1] / MAX_LOADS as f64,
        90.0,
        "%",
    );
}

fn cold_start(server: &Server, keys: u64) -> [f64; 3] {
    let (origin, next) = (Origin::default(), AtomicU64::new(0));
    let connections: Vec<_> = (0..READERS).map(|_| server.connect()).collect();
    let start = Instant::now();
    thread::scope(|scope| {
        for mut connection in connections {
            let (origin, next) = (&origin, &next);
            scope.spawn(move || {
                for key in std::iter::repeat_with(|| next.fetch_add(1, SeqCst))
                    .take_while(|key| *key < keys)
                {
                    let token = connection
                        .run(format!("GUARD.GET k{key} WAIT 30s BIND"))
                        .token();
                    origin.query();
                    connection.ok(format!("GUARD.SETJ k{key} v LEASE {token}"));
                }
            });
        }
    });
    let seconds = start.elapsed().as_secs_f64();
    let average = origin.busy_micros.into_inner() as f64 / 1e6 / seconds;
    [origin.peak.into_inner() as f64, average, seconds]
}
