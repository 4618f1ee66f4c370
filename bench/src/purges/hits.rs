//! What tags, and purges that are still being swept, add to a hit.
//!
//! Each run with tags has a fresh server. The purges cover other tenants than the one that is read.

use guard_testkit::Server;

use super::stock::Stock;
use super::timing::{finish_sweep, is_sweeping};
use crate::output::Report;
use crate::raw::scheme::{Scheme, value};
use crate::raw::trial::{Cost, Ids, Trial, compare_in};
use crate::raw::wire::Pace;
use crate::stats::{highest, median, spread};
use crate::{Bench, Size};

const TAGS: [u64; 3] = [1, 5, 20];
const PENDING: [u64; 2] = [1, 100];
const TARGET: f64 = 1.05;

fn keys(size: Size) -> u64 {
    size.pick(2_000, 100_000)
}

fn hits(size: Size, scheme: Scheme) -> Trial {
    Trial::new(
        scheme.host,
        Pace::PIPELINED,
        scheme.hit,
        Ids::Among(keys(size)),
    )
}

pub fn hits_and_purges(bench: &mut Bench, report: &mut Report) {
    with_tags(bench.size, report);
    while_pending(bench.size, report);
}

fn with_tags(size: Size, report: &mut Report) {
    let run = |_| {
        let server = Server::start();
        let trial = |tags| {
            let prefix = format!("g{tags:02}:");
            let stock = Stock {
                tags,
                ..Stock::under(&prefix)
            };
            stock.fill_tagged(&server, 0..keys(size), |nth| nth % keys(size));
            hits(size, Scheme::guard_under(&server, &prefix, &value(100)))
        };
        compare_in(size.pick(3, 15), [0].into_iter().chain(TAGS).map(trial))
    };
    let runs: Vec<Vec<Cost>> = size.runs().map(run).collect();
    report.table(["Tags", "Server CPU, ns", "÷ no tags", "Least", "Most"]);
    let mut ratios = Vec::new();
    for (nth, tags) in [0].into_iter().chain(TAGS).enumerate() {
        let ns = median(runs.iter().map(|costs| costs[nth].ns()));
        let ratio = spread(runs.iter().map(|costs| costs[nth].over(&costs[0])));
        report.row(tags.to_string(), [ns].into_iter().chain(ratio));
        ratios.extend((tags > 0).then_some(ratio));
    }
    let what = "A hit with tags ÷ without, server CPU, the worst";
    report.at_most(what, highest(ratios), TARGET, "×");
}

/// A hit's server CPU in ns, and as a multiple of that of `GET` in the same rounds.
#[derive(Clone, Copy)]
struct Hit {
    ns: f64,
    over_get: f64,
}

/// The sweep slows every command alike, so `GET` beside the hit tells the two costs apart.
fn while_pending(size: Size, report: &mut Report) {
    let (server, value) = (&Server::start(), value(100));
    let guard = || Scheme::guard_under(server, "tenant:0:", &value);
    let plain = || Scheme::plain_under(server, "tenant:p:", &value);
    Stock::under("tenant:0:").fill(server, 0..keys(size));
    plain().fill(keys(size));
    // Enough keys that a sweep outlasts the rounds.
    Stock::under("other:").fill(server, 0..size.pick(200_000, 2_000_000));

    let mut client = server.connect();
    let mut measure = |pending: u64| {
        if pending == 0 {
            finish_sweep(&mut client);
        }
        for tenant in 1..=pending {
            client.ok(format!("GUARD.PURGE PREFIX tenant:{tenant}:"));
        }
        let costs = compare_in(size.pick(1, 15), [hits(size, guard()), hits(size, plain())]);
        let held = is_sweeping(&mut client) == (pending > 0);
        let if_held = |figure| if held { figure } else { f64::NAN };
        Hit {
            ns: if_held(costs[0].ns()),
            over_get: if_held(costs[0].over(&costs[1])),
        }
    };
    let runs: Vec<_> = size
        .runs()
        .map(|_| (measure(0), PENDING.map(&mut measure)))
        .collect();

    report.table([
        "Prefix purges pending",
        "The hit itself ÷ with none",
        "Least",
        "Most",
        "With the sweep's CPU ÷ with none",
    ]);
    for (nth, pending) in PENDING.into_iter().enumerate() {
        let ratios = |figure: fn(&Hit) -> f64| {
            let runs = runs.iter();
            runs.map(move |(calm, busy)| figure(&busy[nth]) / figure(calm))
        };
        let (own, all) = (
            spread(ratios(|hit| hit.over_get)),
            median(ratios(|hit| hit.ns)),
        );
        report.row(pending.to_string(), own.into_iter().chain([all]));
        let what = format!("A hit itself, with {pending} pending ÷ with no purges, server CPU");
        report.at_most(&what, own, TARGET, "×");
    }
}
