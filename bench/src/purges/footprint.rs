//! Memory for tags, in the entries and in the index, beside a Redis set for each tag.
//!
//! The figure is the growth of `used_memory` with tags, less that without. Keys have 17 bytes and
//! tags 12. It does not vary, so it comes from one run.

use std::time::{Duration, Instant};

use guard_testkit::{Server, wait_until};

use super::stock::{Keeper, Stock};
use crate::Bench;
use crate::host::wait_until_idle;
use crate::output::Report;
use crate::stats::most;

/// A label, the entries, the tags on each, and the entries that share a tag.
const SHAPES: [(&str, u64, u64, u64); 5] = [
    ("One tag on all", 100_000, 1, 100_000),
    ("A tag of its own on each", 100_000, 1, 1),
    ("3 tags, each on 1,000 entries", 100_000, 3, 1_000),
    ("20 tags, each on 10 entries", 50_000, 20, 10),
    ("100 tags, each on 100 entries", 10_000, 100, 100),
];

/// Values of one length could all hide their tags in what the allocator rounds up.
const LENGTHS: u64 = 100;

/// The growth of `used_memory` in bytes.
struct Growth {
    filled: f64,
    expired: f64,
}

fn growth(keeper: Keeper, entries: u64, tags: u64, distinct: u64) -> Growth {
    let server = Server::start();
    let used = || {
        wait_until_idle(&server);
        server.count("used_memory") as f64
    };
    // The first INFO allocates too.
    used();
    let before = used();
    let mut stock = Stock {
        keeper,
        tags,
        ..Stock::under("search:")
    };
    let each = entries / LENGTHS;
    for nth in 0..LENGTHS {
        stock.value_bytes = 100 + 9 * nth as usize;
        stock.fill_tagged(&server, nth * each..(nth + 1) * each, |at| at % distinct);
    }
    let filled = used() - before;
    if keeper == Keeper::Sets {
        return Growth {
            filled,
            expired: f64::NAN,
        };
    }
    let indexed = server.count("guard_tag_members");
    assert_eq!(indexed, entries * tags, "the pairs of tag and key");
    let expire = |id| format!("PEXPIRE {}{id:010} 1", stock.prefix);
    for nth in 0..LENGTHS {
        (server.connect()).pipeline((nth * each..(nth + 1) * each).map(expire));
    }
    wait_until("the entries to expire", || server.run("DBSIZE").int() == 0);
    // The index finds its dead by sampling. What it still has after this long counts as left over.
    let start = Instant::now();
    while server.count("guard_tag_members") > 0 && start.elapsed() < Duration::from_secs(10) {
        wait_until_idle(&server);
    }
    Growth {
        filled,
        expired: used() - before,
    }
}

pub fn footprint(bench: &mut Bench, report: &mut Report) {
    report.table([
        "Bytes for a tag on an entry",
        "Guard",
        "Sets",
        "Guard ÷ sets",
        "Guard, once the entries have expired",
    ]);
    let (mut ratios, mut shares_left) = (Vec::new(), Vec::new());
    for (label, entries, tags, sharing) in SHAPES {
        let entries = entries / bench.size.pick(10, 1);
        let distinct = (entries * tags / sharing).max(tags);
        let [guard, sets] = [Keeper::Guard, Keeper::Sets].map(|keeper| {
            let [with, without] = [tags, 0].map(|tags| growth(keeper, entries, tags, distinct));
            let each = |bytes| bytes / (entries * tags) as f64;
            Growth {
                filled: each(with.filled - without.filled),
                expired: each(with.expired - without.expired),
            }
        });
        let ratio = guard.filled / sets.filled;
        report.row(label, [guard.filled, sets.filled, ratio, guard.expired]);
        ratios.push(ratio);
        shares_left.push(100.0 * guard.expired / guard.filled);
    }
    let what = "Memory for tags, Guard ÷ sets, the worst";
    report.at_most(what, most(ratios), 1.0, "×");
    let what = "The part of it that outlasts the entries, the worst";
    report.at_most(what, most(shares_left), 1.0, "%");
}
