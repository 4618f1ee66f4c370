//! The gate's size, build time and error rate.
//!
//! Each filter is asked about 100,000 absent ids, and its first and last 5,000 real ones.

use std::ops::Range;
use std::time::Instant;

use guard_testkit::Server;

use crate::Bench;
use crate::output::Report;
use crate::raw::scheme::command;
use crate::raw::wire::{Generator, ID, Pace, TOKEN};

const BATCH: usize = 1_000;

/// Sends `start` followed by the ids, in batches. Their number is a multiple of the batch.
fn send_ids(server: &Server, start: &str, ids: Range<u64>) {
    assert!(((ids.end - ids.start) as usize).is_multiple_of(BATCH));
    let words = format!("{start}{}", format!(" {ID}").repeat(BATCH));
    let pace = Pace {
        connections: 2,
        depth: 4,
    };
    Generator::connect(server.port(), pace).sweep(&command(&words, &format!(":{TOKEN}\r\n")), ids);
}

/// Seals a gate of these ids, ten digits each, and gives its build id.
pub fn build(server: &Server, prefix: &str, capacity: u64, error: f64, ids: Range<u64>) -> String {
    let build = server.run(format!(
        "GUARD.GATE BEGIN {prefix} CAPACITY {capacity} ERROR {error}"
    ));
    send_ids(server, &format!("GUARD.GATE ADD {prefix} {build}"), ids);
    server.ok(format!("GUARD.GATE SEAL {prefix} {build}"));
    build.to_string()
}

/// Those of the ids that the gate would reject.
pub fn rejected(server: &Server, prefix: &str, ids: Range<u64>) -> Vec<u64> {
    let (mut connection, ids) = (server.connect(), ids.collect::<Vec<_>>());
    let mut rejected = Vec::new();
    for ids in ids.chunks(BATCH) {
        let verdicts = connection.pipeline(
            ids.iter()
                .map(|id| format!("GUARD.EXPLAIN {prefix}{id:010}")),
        );
        let judged = ids.iter().zip(verdicts);
        rejected.extend(
            judged
                .filter(|(_, reply)| reply["gate"] == "reject")
                .map(|(id, _)| *id),
        );
    }
    rejected
}

pub fn gate(bench: &mut Bench, report: &mut Report) {
    let (server, probes, large) = (
        Server::start(),
        bench.size.pick(2_000, 100_000),
        bench.size.pick(20_000, 2_000_000),
    );
    report.table([
        "Ids",
        "KB",
        "Built in, s",
        "Absent ids that pass, %",
        "Real ids rejected",
    ]);
    let mut real_rejected = 0.0;
    let mut judge = |label: &str, prefix: &str, ids: u64, started: Instant| {
        let seconds = started.elapsed().as_secs_f64();
        let kilobytes = server.run(format!("GUARD.GATE INFO {prefix}"))["bytes"].int() as f64 / 1e3;
        let passed = probes - rejected(&server, prefix, ids..ids + probes).len() as u64;
        let error = 100.0 * passed as f64 / probes as f64;
        let lost = [0..5_000, ids - 5_000..ids].map(|ids| rejected(&server, prefix, ids).len());
        let lost = (lost[0] + lost[1]) as f64;
        real_rejected += lost;
        report.row(label, [kilobytes, seconds, error, lost]);
        (kilobytes, seconds, error)
    };

    let started = Instant::now();
    build(&server, "small:", 10_000, 0.01, 0..10_000);
    let small = judge("10,000 at 1%", "small:", 10_000, started);
    let started = Instant::now();
    let id = build(&server, "large:", large, 0.001, 0..large);
    let full = judge("2,000,000 at 0.1%", "large:", large, started);
    let started = Instant::now();
    send_ids(
        &server,
        &format!("GUARD.GATE ADD large: {id}"),
        large..10 * large,
    );
    let grown = judge(
        "the same, grown to ten times its capacity",
        "large:",
        10 * large,
        started,
    );

    let (before, started) = (server.count("used_memory"), Instant::now());
    send_ids(&server, "SADD ids", 0..large);
    let (seconds, bytes) = (
        started.elapsed().as_secs_f64(),
        server.count("used_memory") - before,
    );
    report.row(
        "2,000,000 in a native set",
        [bytes as f64 / 1e3, seconds, f64::NAN, f64::NAN],
    );

    report.at_most(
        "Gate of 10,000 ids at 1%: size, about 12 KB",
        small.0,
        13.0,
        " KB",
    );
    report.at_most("… error at capacity, near 1%", small.2, 1.2, "%");
    report.at_most(
        "Gate of 2,000,000 ids at 0.1%: size, about 3.6 MB",
        full.0 / 1e3,
        3.9,
        " MB",
    );
    report.at_most("… time to build", full.1, 2.0, " s");
    report.at_most("… error at ten times its capacity", grown.2, 0.2, "%");
    report.at_most("Real ids rejected", real_rejected, 0.0, "");
}
