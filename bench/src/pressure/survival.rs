//! How much of a small cache is left after a flood or a dead job.
//!
//! The server has no policy, and values of 1 KB. A flood goes on when it is refused. Runs
//! agree to about half a point, so there is one.

use guard_testkit::{Connection, Server, wait_until};

use super::floods::{batches, hoard, keys, longest_key, read_absent};
use crate::output::Report;
use crate::raw::scheme::value;
use crate::stats::{least, most};
use crate::{Bench, Size};

const MB: u64 = 1 << 20;

struct Flood {
    label: &'static str,
    megabytes: u64,
    eviction: &'static str,
    count: u64,
    run: fn(&mut Connection, u64),
}

const LONG_KEYS: Flood = Flood {
    label: "5,000 misses on 64 KiB keys",
    megabytes: 64,
    eviction: "allkeys-lru",
    count: 5_000,
    run: |client, count| (0..count).for_each(|id| _ = client.run(["GUARD.GET", &longest_key(id)])),
};

const FLOODS: [Flood; 6] = [
    Flood {
        label: "A job leases 250,000 keys with BIND, and dies",
        count: 250_000,
        run: |client, count| _ = hoard(client, "job:", count, "BIND"),
        ..LONG_KEYS
    },
    Flood {
        label: "A client leaves 250,000 leases with HOLD 1h",
        count: 250_000,
        run: |client, count| _ = hoard(client, "job:", count, "HOLD 1h"),
        ..LONG_KEYS
    },
    LONG_KEYS,
    Flood {
        label: "The same, under noeviction",
        eviction: "noeviction",
        ..LONG_KEYS
    },
    Flood {
        label: "A million absent ids, on 100 MB",
        megabytes: 100,
        count: 1_000_000,
        run: |client, count| read_absent(client, "absent:", 0..count),
        ..LONG_KEYS
    },
    Flood {
        label: "A million invalidations of other keys",
        count: 1_000_000,
        run: |client, count| {
            batches(0..count)
                .for_each(|ids| _ = client.run(format!("GUARD.DEL {}", keys("other:", ids))));
        },
        ..LONG_KEYS
    },
];

pub fn survival(bench: &mut Bench, report: &mut Report) {
    let mut peaks = Vec::new();
    for (fullness, percent) in [("half-full", 50), ("full", 99)] {
        report.table([
            &format!("On a {fullness} cache"),
            "Values left, %",
            "Peak memory ÷ maxmemory",
        ]);
        let mut shares = Vec::new();
        for flood in &FLOODS {
            let (left, peak) = suffer(bench.size, flood, percent);
            report.row(flood.label, [left, peak]);
            shares.push(left);
            peaks.push(peak);
        }
        let what = format!("Values left in a {fullness} cache, after the worst flood");
        report.at_least(&what, least(shares), 90.0, "%");
    }
    report.at_most("… peak memory ÷ `maxmemory`", most(peaks), 1.25, "×");
}

/// The percentage of values that are left, and the peak of memory as a multiple of its limit.
fn suffer(size: Size, flood: &Flood, percent_full: u64) -> (f64, f64) {
    let limit = flood.megabytes * MB;
    let server = Server::with_config(format!(
        "maxmemory {limit}\nmaxmemory-policy {}",
        flood.eviction
    ));
    let written = fill(&server, limit * percent_full / 100);
    let before = count_values(&server, written);

    (flood.run)(&mut server.connect(), flood.count / size.pick(20, 1));
    wait_until("the client's end to be noticed", || {
        server.count("connected_clients") == 1
    });
    let left = 100.0 * count_values(&server, written) / before;
    (left, server.count("used_memory_peak") as f64 / limit as f64)
}

/// Writes values of 1 KB until the server uses this much, and counts them.
fn fill(server: &Server, bytes: u64) -> u64 {
    let (mut client, value) = (server.connect(), value(1_000));
    let mut written = 0;
    for ids in batches(0..bytes / 1_000) {
        let used = client.run("INFO memory").info("used_memory");
        if used.and_then(|used| used.parse().ok()) >= Some(bytes) {
            break;
        }
        written = ids.end;
        client.pipeline(ids.map(|id| format!("GUARD.SETJ value:{id} {value} TTL 1h")));
    }
    written
}

fn count_values(server: &Server, written: u64) -> f64 {
    let mut client = server.connect();
    let count = |ids| client.run(format!("EXISTS {}", keys("value:", ids))).int();
    batches(0..written).map(count).sum::<i64>() as f64
}
