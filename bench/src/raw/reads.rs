//! Hits, alone and in batches, and gate rejections.

use guard_testkit::Server;

use super::scheme::{self, NIL, Scheme, command, value};
use super::trial::{Cost, Ids, Trial, compare, compare_in};
use super::wire::{Generator, ID, Pace, bulk, status};
use super::{key_count, shape_label};
use crate::Bench;
use crate::behaviour::gate;
use crate::host::Memcached;
use crate::output::{Report, Scale};

fn hits(scheme: &Scheme, pace: Pace, keys: u64) -> Trial {
    scheme.fill(keys);
    Trial::new(scheme.host, pace, scheme.hit.clone(), Ids::Among(keys))
}

/// Guard, GET, rockscache, memcached, and Guard with `BARE`.
fn compare_hits(rounds: usize, bytes: usize, pace: Pace, keys: u64) -> Vec<(&'static str, Cost)> {
    let (server, memcached, value) = (Server::start(), Memcached::start(), value(bytes));
    let schemes = [
        Scheme::guard(&server, &value),
        Scheme::plain(&server, &value),
        Scheme::rockscache(&server, &value),
        Scheme::memcached(&memcached, &value),
        Scheme::guard_bare(&server, &value),
    ];
    let costs = compare_in(
        rounds,
        schemes.iter().map(|scheme| hits(scheme, pace, keys)),
    );
    schemes
        .iter()
        .map(|scheme| scheme.name)
        .zip(costs)
        .collect()
}

pub fn hit(bench: &mut Bench, report: &mut Report) {
    let keys = key_count(bench.size, 100);
    let costs = compare_hits(bench.size.pick(3, 41), 100, Pace::PIPELINED, keys);
    let (guard, get, rockscache) = (&costs[0].1, &costs[1].1, &costs[2].1);
    report.table(["Hit", "Server CPU, ns", "÷ GET", "Least", "Most"]);
    for (name, cost) in &costs {
        report.row(*name, [cost.ns()].into_iter().chain(cost.spread_over(get)));
    }
    let bars = costs.iter().map(|(name, cost)| (*name, cost.ns()));
    report.chart("Server CPU per hit, ns", Scale::Linear, bars);
    report.at_least(
        "rockscache† ÷ Guard, server CPU per hit",
        rockscache.spread_over(guard),
        4.0,
        "×",
    );
    report.at_most(
        "Allocations in the module per hit",
        allocations_per_hit(keys),
        0.0,
        "",
    );
}

fn allocations_per_hit(keys: u64) -> f64 {
    let server = Server::start();
    let guard = Scheme::guard(&server, &value(100));
    guard.fill(keys);
    let mut generator = Generator::connect(server.port(), Pace::PIPELINED);
    let before = server.count("guard_allocations");
    let sweeps = 100_000 / keys;
    (0..sweeps).for_each(|_| generator.sweep(&guard.hit, 0..keys));
    let per_hit = (server.count("guard_allocations") - before) as f64 / (keys * sweeps) as f64;
    // INFO and the module's timers allocate a few times meanwhile.
    (per_hit * 100.0).round() / 100.0
}

pub fn shapes(bench: &mut Bench, report: &mut Report) {
    let size = bench.size;
    let mut shapes = Vec::new();
    for bytes in size.pick(
        vec![16, 1_000_000],
        vec![16, 1_000, 10_000, 100_000, 1_000_000],
    ) {
        let pipelined = match bytes {
            ..100_000 => Pace::PIPELINED,
            _ => Pace {
                connections: 2,
                depth: 4,
            },
        };
        for pace in [pipelined, Pace::UNPIPELINED] {
            shapes.push((
                shape_label(bytes, pace),
                bytes,
                pace,
                key_count(size, bytes),
            ));
        }
    }
    for pace in [
        Pace::UNPIPELINED,
        Pace {
            connections: 2,
            depth: 500,
        },
    ] {
        shapes.push((shape_label(100, pace), 100, pace, key_count(size, 100)));
    }
    shapes.push((
        "100 B, pipeline of 32, one key".into(),
        100,
        Pace::PIPELINED,
        1,
    ));
    let tenfold = 10 * key_count(size, 100);
    shapes.push((
        "100 B, pipeline of 32, ten times the keys".into(),
        100,
        Pace::PIPELINED,
        tenfold,
    ));

    report.table([
        "Hit",
        "Guard, ns",
        "GET, ns",
        "rockscache†, ns",
        "memcached, ns",
        "With BARE, ns",
        "Guard ÷ GET",
        "Least",
        "Most",
    ]);
    for (label, bytes, pace, keys) in shapes {
        let costs = compare_hits(size.pick(1, 11), bytes, pace, keys);
        let ratio = costs[0].1.spread_over(&costs[1].1);
        report.row(label, costs.iter().map(|(_, cost)| cost.ns()).chain(ratio));
    }
}

pub fn batch(bench: &mut Bench, report: &mut Report) {
    let (server, value, keys) = (Server::start(), value(100), key_count(bench.size, 100));
    Scheme::guard(&server, &value).fill(keys);
    Scheme::plain(&server, &value).fill(keys);
    report.table([
        "Keys in a batch",
        "GUARD.MGET, ns a key",
        "MGET, ns a key",
        "Ratio",
        "Least",
        "Most",
    ]);
    for width in [10, 100, 1_000] {
        let batch = |name: &str, prefix: &str, item: String| {
            let operation = scheme::batch(name, prefix, width, &item);
            let pace = Pace {
                connections: 8,
                depth: (100 / width).max(1),
            };
            Trial::new(&server, pace, operation, Ids::Among(keys))
        };
        let guard = batch(&format!("GUARD.MGET {width}"), "g:", status("hit", &value));
        let costs = compare(bench.size, [guard, batch("MGET", "p:", bulk(&value))]);
        let each = costs.iter().map(|cost| cost.ns() / width as f64);
        report.row(
            width.to_string(),
            each.chain(costs[0].spread_over(&costs[1])),
        );
    }
}

pub fn reject(bench: &mut Bench, report: &mut Report) {
    let (server, keys) = (Server::start(), key_count(bench.size, 100));
    Scheme::plain(&server, &value(100)).fill(keys);
    gate::build(&server, "g:", keys, 0.001, 0..keys);
    // Only rejections are timed: a spent budget stops the audits, and false positives are left out.
    server.ok("GUARD.POLICY SET g: MAXLOADS 1");
    server.run("GUARD.GET g:0000000000 HOLD 1h").token();
    let absent = gate::rejected(&server, "g:", keys..2 * keys);

    let keys_before = server.run("DBSIZE").int();
    let miss = |words: String, reply: &str| {
        Trial::new(
            &server,
            Pace::PIPELINED,
            command(&words, reply),
            Ids::Listed(absent.clone()),
        )
    };
    let trials = [
        miss(format!("GUARD.GET g:{ID}"), "*2\r\n+null\r\n+gate\r\n"),
        miss(format!("GET g:{ID}"), NIL),
    ];
    let costs = compare(bench.size, trials);
    report.table([
        "One command for an absent id",
        "Server CPU, ns",
        "Thousands a second",
    ]);
    for (name, cost) in ["GUARD.GET, rejected by the gate", "GET, a miss"]
        .iter()
        .zip(&costs)
    {
        report.row(*name, [cost.ns(), cost.thousands_per_second()]);
    }
    report.at_most(
        "Gate rejection ÷ `GET` miss, server CPU",
        costs[0].spread_over(&costs[1]),
        1.3,
        "×",
    );
    let written = server.run("DBSIZE").int() - keys_before;
    report.at_most("Keys written by gate rejections", written as f64, 0.0, "");
}
