//! Hits against a bare module command, which only opens the keys and sends the same reply.

use super::key_count;
use super::scheme::{Scheme, batch, command, value};
use super::trial::{Ids, Trial, compare_in};
use super::wire::{Generator, ID, Pace, status};
use crate::host::with_probe;
use crate::output::Report;
use crate::stats::{median, spread};
use crate::{Bench, Size};

const KEYS_PER_TURN: usize = 256;

struct Shape {
    label: &'static str,
    target: f64,
    bytes: usize,
    pace: Pace,
    /// The keys in a batch, or `None` for `GET`.
    width: Option<usize>,
    policies: usize,
}

const HIT: Shape = Shape {
    label: "A hit",
    target: 1.05,
    bytes: 100,
    pace: Pace::PIPELINED,
    width: None,
    policies: 0,
};

const SHAPES: [Shape; 4] = [
    HIT,
    Shape {
        label: "A hit among 1,000 policies",
        policies: 1_000,
        ..HIT
    },
    Shape {
        label: "A hit of 1 MB, not pipelined",
        bytes: 1_000_000,
        pace: Pace::UNPIPELINED,
        ..HIT
    },
    Shape {
        label: "A batch of 100",
        target: 1.1,
        pace: Pace {
            connections: 8,
            depth: 1,
        },
        width: Some(100),
        ..HIT
    },
];

pub fn bare(bench: &mut Bench, report: &mut Report) {
    report.table([
        "Server CPU",
        "Guard, ns",
        "Bare, ns",
        "Guard ÷ bare",
        "Least",
        "Most",
    ]);
    for shape in &SHAPES {
        let runs: Vec<_> = bench.size.runs().map(|_| run(bench.size, shape)).collect();
        let column = |column: usize| runs.iter().map(move |run| run[column]);
        let (costs, ratio) = ([0, 1].map(|side| median(column(side))), spread(column(2)));
        report.row(shape.label, costs.into_iter().chain(ratio));
        let what = format!("{} ÷ a bare module's", shape.label);
        report.at_most(&what, ratio, shape.target, "×");
    }
}

/// Guard's cost, the bare command's and their ratio, on a fresh server.
fn run(size: Size, shape: &Shape) -> [f64; 3] {
    let server = with_probe().start();
    let (value, keys) = (value(shape.bytes), key_count(size, shape.bytes));
    server.connect().pipeline(
        (0..shape.policies)
            .map(|n| format!(r"GUARD.POLICY SET app:{n}: TTL 1h MATCH \d+ MAXLOADS 1000")),
    );
    // Each has its own keys, or the second would find them in the processor's cache.
    let sides = [("GUARD", "app:517:"), ("PROBE", "app:518:")];
    // They are written in turns, since older keys lie deeper in the server's table and cost 2% more.
    let schemes = sides.map(|(_, prefix)| Scheme::guard_under(&server, prefix, &value));
    let mut generator = Generator::connect(server.port(), Pace::PIPELINED);
    for first in (0..keys).step_by(KEYS_PER_TURN) {
        for scheme in &schemes {
            generator.sweep(
                &scheme.miss_and_fill,
                first..keys.min(first + KEYS_PER_TURN as u64),
            );
        }
    }
    let trials = sides.map(|(module, prefix)| {
        let hit = status("hit", &value);
        let operation = match shape.width {
            None => command(&format!("{module}.GET {prefix}{ID}"), &hit),
            Some(width) => batch(&format!("{module}.MGET {width}"), prefix, width, &hit),
        };
        Trial::new(&server, shape.pace, operation, Ids::Among(keys))
    });
    let costs = compare_in(size.pick(3, 21), trials);
    [costs[0].ns(), costs[1].ns(), costs[0].over(&costs[1])]
}
