//! A tag purge, beside a tag that is kept as a Redis set.
//!
//! Each entry has one tag. The sets are on a server without the module. They are purged in two
//! ways, and the quicker counts: in pages, or by one script, which saves round trips and stops the
//! server meanwhile.

use guard_testkit::{Connection, Server};

use super::native;
use super::stock::{Keeper, Stock, tag};
use super::timing::{self, Timing, each};
use crate::host::with_probe;
use crate::output::{Report, show};
use crate::stats::{highest, interleave, lowest, paired_spread, spread};
use crate::{Bench, Size};

/// Above the number of any tag that is purged.
const OTHER_TAGS: u64 = 1_000;

#[derive(Clone, Copy)]
enum Method<'a> {
    Purge,
    Scan,
    /// With the script's digest.
    Script(&'a str),
}

impl Method<'_> {
    fn purge(self, client: &mut Connection, tag: &str) {
        match self {
            Self::Purge => client.ok(["GUARD.PURGE", "TAGS", "1", tag]),
            Self::Scan => native::scan_set(client, tag),
            Self::Script(digest) => client.ok(["EVALSHA", digest, "1", tag]),
        }
    }
}

struct Cache {
    server: Server,
    keeper: Keeper,
}

impl Cache {
    /// With this many entries that no purge covers, ten to a tag.
    fn new(keeper: Keeper, others: u64) -> Self {
        let server = match keeper {
            Keeper::Guard => with_probe().start(),
            Keeper::Sets => with_probe().without_module().start(),
        };
        let cache = Self { server, keeper };
        let stock = cache.stock("other:");
        stock.fill_tagged(&cache.server, 0..others, |nth| OTHER_TAGS + nth / 10);
        cache
    }

    fn stock<'a>(&self, prefix: &'a str) -> Stock<'a> {
        Stock {
            keeper: self.keeper,
            tags: 1,
            ..Stock::under(prefix)
        }
    }

    /// A small tag takes microseconds, so a run purges many.
    fn purge(&self, method: Method, matches: u64) -> Timing {
        let (server, tags) = (&self.server, if matches <= 10 { OTHER_TAGS } else { 1 });
        let others = server.run("DBSIZE").int();
        let stock = self.stock("search:");
        stock.fill_tagged(server, 0..tags * matches, |nth| nth % tags);
        let timing = timing::time(server, tags, |client, nth| method.purge(client, &tag(nth)));
        let left = server.run("DBSIZE").int();
        assert_eq!(left, others, "the keys that a purge leaves");
        timing
    }
}

fn scaled(size: Size, count: u64) -> u64 {
    (count / size.pick(50, 1)).max(10)
}

pub fn tags(bench: &mut Bench, report: &mut Report) {
    let (size, others) = (bench.size, scaled(bench.size, 1_000_000));
    let (guard, sets) = (
        Cache::new(Keeper::Guard, others),
        Cache::new(Keeper::Sets, others),
    );
    let empty = Cache::new(Keeper::Guard, 0);
    let digest = sets.server.run(["SCRIPT", "LOAD", native::PURGE_SET]);
    let digest = digest.to_string();
    let mut contests = [
        ("`GUARD.PURGE TAGS`", &guard, Method::Purge),
        ("… with no other keys", &empty, Method::Purge),
        ("A set, by `SSCAN`", &sets, Method::Scan),
        ("A set, by one script", &sets, Method::Script(&digest)),
    ];
    let (mut growths, mut pauses) = (Vec::new(), Vec::new());
    for matches in [10, 10_000, 1_000_000] {
        let runs = interleave(&mut contests, size.runs().len(), |(_, cache, method), _| {
            cache.purge(*method, scaled(size, matches))
        });
        let heading = format!("A tag on {} entries", show(matches as f64));
        timing::table(report, &heading);
        for ((label, ..), runs) in contests.iter().zip(&runs) {
            timing::row(report, label, runs);
        }
        let [ours, alone, scan, script] = [0, 1, 2, 3].map(|n| each(&runs[n], |run| run.reply));
        report.at_least(
            &format!("{heading}: the reply, the quicker use of a set ÷ Guard"),
            lowest([&scan, &script].map(|set| paired_spread(set, &ours))),
            2.0,
            "×",
        );
        if matches == 10_000 {
            let (what, set) = (
                "Purging a tag on 10,000 entries, ms",
                [scan, script].map(spread),
            );
            report.headline(what, spread(ours.clone()), "a Redis set", lowest(set));
        }
        let deleted = [0, 1].map(|n| each(&runs[n], |run| run.deleted));
        growths.push([[ours, alone], deleted].map(|[among, alone]| paired_spread(&among, &alone)));
        pauses.extend([0, 1].map(|n| spread(each(&runs[n], |run| run.pause))));
    }
    for (nth, until) in ["its reply", "all are deleted"].into_iter().enumerate() {
        let what = format!("Until {until}, among 1,000,000 other keys ÷ among none, the worst");
        report.at_most(
            &what,
            highest(growths.iter().map(|both| both[nth])),
            1.5,
            "×",
        );
    }
    report.at_most(
        "A tag purge: the longest pause",
        highest(pauses),
        10.0,
        " ms",
    );
}
