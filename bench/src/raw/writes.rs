//! Unconditional writes, and the whole cycle of a miss and its fill.

use guard_testkit::Server;

use super::scheme::{OK, Scheme, command, value};
use super::trial::{Cost, Ids, Trial, compare, compare_in};
use super::wire::{ID, Pace};
use super::{key_count, shape_label};
use crate::Bench;
use crate::host::{Memcached, has_ifeq};
use crate::output::{Report, Scale};
use crate::stats::highest;

/// The first is the one that targets and charts speak of.
const SHAPES: [(usize, Pace); 3] = [
    (100, Pace::PIPELINED),
    (100, Pace::UNPIPELINED),
    (10_000, Pace::PIPELINED),
];

pub fn set(bench: &mut Bench, report: &mut Report) {
    report.table([
        "Overwrite",
        "GUARD.SETJ, ns",
        "SET EX, ns",
        "Ratio",
        "Least",
        "Most",
    ]);
    let mut ratios = Vec::new();
    for (bytes, pace) in SHAPES {
        let (server, value, keys) = (Server::start(), value(bytes), key_count(bench.size, bytes));
        Scheme::guard(&server, &value).fill(keys);
        Scheme::plain(&server, &value).fill(keys);
        let write = |start| {
            let operation = command(&format!("{start}{ID} {value} EX 600"), OK);
            Trial::new(&server, pace, operation, Ids::Among(keys))
        };
        let costs = compare(bench.size, ["GUARD.SETJ g:", "SET p:"].map(write));
        let ratio = costs[0].spread_over(&costs[1]);
        let figures = costs.iter().map(Cost::ns).chain(ratio);
        report.row(shape_label(bytes, pace), figures);
        ratios.push(ratio);
    }
    report.at_most(
        "`GUARD.SETJ` ÷ `SET EX`, on the worst shape",
        highest(ratios),
        1.5,
        "×",
    );
}

pub fn fill(bench: &mut Bench, report: &mut Report) {
    for (shape, (bytes, pace)) in SHAPES.into_iter().enumerate() {
        let (server, memcached, value) = (Server::start(), Memcached::start(), value(bytes));
        let mut schemes = vec![
            Scheme::guard(&server, &value),
            Scheme::rockscache(&server, &value),
            Scheme::lock(&server, &value),
            Scheme::plain(&server, &value),
            Scheme::memcached(&memcached, &value),
        ];
        schemes.extend(has_ifeq(&server).then(|| Scheme::ifeq(&server, &value)));
        // Other keys, so that the server's tables neither grow nor shrink from round to round.
        Scheme::plain_under(&server, "other:", "v").fill(bench.size.pick(2_000, 150_000));
        let trial = |scheme: &Scheme| {
            let ids = Ids::Fresh(0, scheme.remove.clone());
            Trial::new(scheme.host, pace, scheme.miss_and_fill.clone(), ids)
        };
        let costs = compare_in(
            bench.size.pick(3, if shape == 0 { 25 } else { 11 }),
            schemes.iter().map(trial),
        );
        let named = || schemes.iter().map(|scheme| scheme.name).zip(&costs);

        report.table([
            &shape_label(bytes, pace),
            "Server CPU, ns",
            "÷ Guard",
            "Least",
            "Most",
        ]);
        for (name, cost) in named() {
            let ratio = cost.spread_over(&costs[0]);
            report.row(name, [cost.ns()].into_iter().chain(ratio));
        }
        if shape == 0 {
            let bars = named().map(|(name, cost)| (name, cost.ns()));
            report.chart("Server CPU per miss and fill, ns", Scale::Linear, bars);
            for (name, cost) in named().skip(1).take(2) {
                let what = format!("{name} ÷ Guard, server CPU per miss and fill");
                report.at_least(&what, cost.spread_over(&costs[0]), 2.0, "×");
            }
            if let Some(ifeq) = costs.get(5) {
                let what = "Guard ÷ SET IFEQ lease, server CPU per miss and fill";
                report.at_most(what, costs[0].spread_over(ifeq), 1.1, "×");
            }
        }
    }
}
