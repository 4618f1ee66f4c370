//! A prefix purge in a small keyspace and in a large one, beside `SCAN` with `UNLINK`.
//!
//! The runs share their servers, which get the purged entries anew each time. Unlike a purge, a
//! scan does not fence a fill whose key does not exist yet.

use guard_testkit::{Connection, Server};

use super::native;
use super::stock::Stock;
use super::timing::{self, Timing, each};
use crate::Bench;
use crate::host::with_probe;
use crate::output::{Report, show};
use crate::stats::{highest, interleave, paired_spread, spread};

const PURGED: &str = "tenant:1:";

type Method = (&'static str, fn(&mut Connection));

const METHODS: [Method; 2] = [
    ("`GUARD.PURGE PREFIX`", |client| {
        client.ok(["GUARD.PURGE", "PREFIX", PURGED]);
    }),
    ("`SCAN` with `UNLINK`", |client| {
        native::scan_prefix(client, PURGED);
    }),
];

/// Nine in ten of its keys are written once, and outlive every purge.
struct Keyspace {
    server: Server,
    keys: u64,
}

impl Keyspace {
    fn new(keys: u64) -> Self {
        let server = with_probe().start();
        Stock::under("tenant:2:").fill(&server, keys / 10..keys);
        Self { server, keys }
    }

    fn purge_a_tenth(&self, purge: fn(&mut Connection)) -> Timing {
        let Self { server, keys } = self;
        Stock::under(PURGED).fill(server, 0..keys / 10);
        let timing = timing::time(server, 1, |client, _| purge(client));
        let left = server.run("DBSIZE").int() as u64;
        assert_eq!(left, keys - keys / 10, "the keys that a purge leaves");
        timing
    }
}

pub fn prefix(bench: &mut Bench, report: &mut Report) {
    let sizes = bench.size.pick([1_000, 100_000], [100_000, 10_000_000]);
    let keyspaces = sizes.map(Keyspace::new);
    let mut contests: Vec<_> = METHODS
        .iter()
        .flat_map(|method| keyspaces.iter().map(move |keyspace| (method, keyspace)))
        .collect();
    let runs = interleave(
        &mut contests,
        bench.size.runs().len(),
        |((_, purge), keyspace), _| keyspace.purge_a_tenth(*purge),
    );

    timing::table(report, "A tenth of the keys");
    for (((name, _), keyspace), runs) in contests.iter().zip(&runs) {
        let label = format!("{name}, among {}", show(keyspace.keys as f64));
        timing::row(report, &label, runs);
    }
    let (small, large) = (&runs[0], &runs[1]);
    report.at_most(
        "A prefix purge's time, among 10,000,000 keys ÷ among 100,000",
        paired_spread(&each(large, |run| run.reply), &each(small, |run| run.reply)),
        2.0,
        "×",
    );
    let pauses = [small, large].map(|runs| spread(each(runs, |run| run.pause)));
    report.at_most("Its sweep: the longest pause", highest(pauses), 10.0, " ms");
    let [ours, scan] = [1, 3].map(|nth| spread(each(&runs[nth], |run| run.reply)));
    let what = "Purging a tenth of 10,000,000 keys by prefix, ms";
    report.headline(what, ours, METHODS[1].0, scan);
}
