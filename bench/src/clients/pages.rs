//! Hits on a page of rows, where the time goes into building objects and not into Redis.
//!
//! Both caches use their default codec, through `@Cacheable`. An object has eight fields, among
//! them a decimal, an enum and a time.

use std::time::Duration;

use super::process::Spin;
use super::rates::{HIT, hit_rates};
use crate::Bench;
use crate::output::Report;
use crate::stats::{median, paired_spread};

/// A label, a shape that the Java worker knows, and the number of rows.
const PAGES: [(&str, &str, usize); 6] = [
    ("`Page` of 100 objects", "objects", 100),
    ("… of 10", "objects", 10),
    ("… of 1,000", "objects", 1_000),
    ("100 records with lists and maps", "records", 100),
    ("100 rows from `JdbcTemplate`", "maps", 100),
    ("100 objects with `readObject`", "hooked", 100),
];

pub fn pages(bench: &mut Bench, report: &mut Report) {
    let size = bench.size;
    let mut pair = bench
        .fleet
        .teams(|contender| matches!(contender.id, "guard-starter" | "spring-stock"));
    if pair.len() < 2 {
        return;
    }
    report.table([
        "Hits, thousands a second",
        "Guard",
        "Stock",
        "Guard ÷ stock",
        "Least",
        "Most",
    ]);
    for (index, (label, shape, rows)) in PAGES.into_iter().enumerate() {
        let spin = Spin {
            name: &format!("page-{shape}-{rows}"),
            ids: 100,
            bytes: rows,
            time: Duration::from_millis(size.pick(100, 400)),
            ..HIT
        };
        let warm_up =
            Duration::from_millis(size.pick(100, if index == 0 { 10_000 } else { 2_500 }));
        let rates = hit_rates(&mut pair, spin, warm_up, size.pick(1, 5));
        let [ratio, least, most] = paired_spread(&rates[0], &rates[1]);
        let [ours, stock] = [0, 1].map(|side| median(rates[side].iter().copied()));
        report.row(label, [ours, stock, ratio, least, most]);
        if index == 0 {
            report.at_least(
                "Hits on a page of 100 rows, Spring starter ÷ stock",
                [ratio, least, most],
                2.0,
                "×",
            );
        }
    }
}
