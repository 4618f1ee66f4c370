//! A flood of absent ids with no gate.
//!
//! The ids all differ, and come as fast as the server takes them.

use guard_testkit::Server;

use crate::Bench;
use crate::output::Report;
use crate::raw::scheme::{NIL, OK, command};
use crate::raw::wire::{Generator, ID, Operation, Pace, TOKEN, array, status};
use crate::stats::most;

const STEPS: u64 = 10;

pub fn markers(bench: &mut Bench, report: &mut Report) {
    let (ids, max_nulls) = bench.size.pick((100_000, 10_000), (5_000_000, 500_000));
    let guarded = command(&format!("GUARD.GET k:{ID} BIND"), &status("lease", TOKEN))
        .then(&array(&format!("GUARD.SETNULL k:{ID} LEASE {TOKEN}")), OK);
    let plain =
        command(&format!("GET k:{ID}"), NIL).then(&array(&format!("SET k:{ID} - EX 60")), OK);
    let guarded = flood(
        &Server::with_config(format!("guard.policies MAXNULLS {max_nulls}")),
        &guarded,
        ids,
    );
    let plain = flood(&Server::start(), &plain, ids);

    report.table([
        "Absent ids so far",
        "Guard, keys",
        "Guard, MB",
        "SET EX 60, keys",
        "SET EX 60, MB",
    ]);
    for (step, (guarded, plain)) in guarded.iter().zip(&plain).enumerate().skip(1).step_by(2) {
        let so_far = format!("{}%", 100 * (step as u64 + 1) / STEPS);
        report.row(so_far, [guarded.0, guarded.1, plain.0, plain.1]);
    }
    let peak_keys = most(guarded.iter().map(|sample| sample.0));
    report.at_most(
        "5,000,000 absent ids: most markers ÷ `MAXNULLS`, near 1",
        peak_keys / max_nulls as f64,
        1.5,
        "×",
    );
    let (early, late) = guarded.split_at(guarded.len() / 2);
    let [early, late] = [early, late].map(|half| most(half.iter().map(|sample| sample.1)));
    report.at_most(
        "… peak memory, second half ÷ first, level",
        late / early,
        1.2,
        "×",
    );
}

/// The keys and the megabytes in the server after each step.
fn flood(server: &Server, operation: &Operation, ids: u64) -> Vec<(f64, f64)> {
    let mut generator = Generator::connect(server.port(), Pace::PIPELINED);
    let step = |step| {
        generator.sweep(operation, step * ids / STEPS..(step + 1) * ids / STEPS);
        (
            server.run("DBSIZE").int() as f64,
            server.count("used_memory") as f64 / 1e6,
        )
    };
    (0..STEPS).map(step).collect()
}
