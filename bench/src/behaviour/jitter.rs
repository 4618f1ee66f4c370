//! How evenly keys written together expire.

use guard_testkit::Server;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::Bench;
use crate::output::Report;

const WINDOW_MS: i64 = 5_000;

pub fn jitter(_: &mut Bench, report: &mut Report) {
    let server = Server::start();
    let mut random = SmallRng::seed_from_u64(0);
    report.table([
        "1,000 keys, over a window of 5 s",
        "Most that expire in any one second",
    ]);
    let guard = fullest_fifth(&server, |key| {
        format!("GUARD.SETJ {key} v TTL 1m JITTER {WINDOW_MS}ms")
    });
    report.row("GUARD.SETJ JITTER 5s", [guard]);
    let by_client = |key: &str| {
        format!(
            "SET {key} v PX {}",
            60_000 + random.random_range(0..WINDOW_MS)
        )
    };
    report.row(
        "SET PX, plus a random time",
        [fullest_fifth(&server, by_client)],
    );
    report.row(
        "SET PX",
        [fullest_fifth(&server, |key| {
            format!("SET {key} v PX 60000")
        })],
    );
    report.at_most(
        "Of 1,000 keys with jitter, the most in any fifth of the window",
        guard,
        205.0,
        "",
    );
}

fn fullest_fifth(server: &Server, mut write: impl FnMut(&str) -> String) -> f64 {
    let keys: Vec<_> = (0..1_000).map(|n| format!("k{n}")).collect();
    let mut connection = server.connect();
    connection.pipeline(keys.iter().map(|key| write(key)));
    let expiries = connection.pipeline(keys.iter().map(|key| format!("PEXPIRETIME {key}")));
    let mut expiries: Vec<_> = expiries.iter().map(|reply| reply.int()).collect();
    expiries.sort();
    let from = |(first, start): (usize, &i64)| {
        expiries.partition_point(|at| *at < start + WINDOW_MS / 5) - first
    };
    expiries
        .iter()
        .enumerate()
        .map(from)
        .max()
        .unwrap_or_default() as f64
}
