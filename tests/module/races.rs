//! Guarantees 1, 2, 3 and 6 under real concurrency, with a counter as the origin.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use crate::support::*;

/// Sets the pace of a race. No outcome is waited for with it.
fn take(ms: u64) {
    thread::sleep(Duration::from_millis(ms));
}

/// Counts the loads that run at once.
#[derive(Default)]
struct Loads {
    running: AtomicU32,
    peak: AtomicU32,
}

impl Loads {
    fn run(&self, ms: u64, query: impl FnOnce() -> u32) -> u32 {
        self.peak
            .fetch_max(self.running.fetch_add(1, SeqCst) + 1, SeqCst);
        let row = query();
        take(ms);
        self.running.fetch_sub(1, SeqCst);
        row
    }
}

/// Reads as an application does.
fn get_or_load(client: &Client, key: &str, load: impl Fn() -> u32) -> u32 {
    wait_for_some("a value", || {
        let reply = client.run(format!("GUARD.GET {key} WAIT 1h HOLD 1h BIND"));
        match reply.status().as_str() {
            "hit" | "stale" => Some(reply[1].int() as u32),
            "retry" => None,
            _ => {
                let (token, row) = (reply.token(), load());
                client.fill(key, &row.to_string(), &token);
                Some(row)
            }
        }
    })
}

/// Runs `read` on each of `readers` connections, and `write` over and over until they finish.
fn race(
    guard: &Guard,
    readers: u32,
    read: impl Fn(&Client, u32) + Sync,
    write: impl Fn(&Client) + Sync,
) {
    let (server, done, read) = (&guard.server, AtomicBool::new(false), &read);
    thread::scope(|scope| {
        scope.spawn(|| {
            let client = Client::to(server);
            while !done.load(SeqCst) {
                write(&client);
            }
        });
        let readers: Vec<_> = (0..readers)
            .map(|index| scope.spawn(move || read(&Client::to(server), index)))
            .collect();
        let failures = readers
            .into_iter()
            .filter_map(|reader| reader.join().err())
            .count();
        done.store(true, SeqCst);
        assert_eq!(failures, 0);
    });
}

#[test]
fn no_read_is_older_than_an_acknowledged_invalidation() {
    for invalidate in ["GUARD.DEL k", "DEL k", "FLUSHDB"] {
        let guard = Guard::with_policies(&[r#""" TTL 2ms STALE 1h"#]);
        let (committed, acknowledged, loads) =
            (AtomicU32::new(0), AtomicU32::new(0), Loads::default());
        let read = |client: &Client, index| {
            for _ in 0..300 {
                let floor = acknowledged.load(SeqCst);
                let row = get_or_load(client, "k", || {
                    loads.run(u64::from(index % 3), || committed.load(SeqCst))
                });
                assert!(
                    row >= floor,
                    "read {row} after {floor} was invalidated by {invalidate}"
                );
            }
        };
        race(&guard, 8, read, |client| {
            let version = committed.fetch_add(1, SeqCst) + 1;
            client.run(invalidate);
            acknowledged.store(version, SeqCst);
            take(u64::from(version % 3));
        });
    }
}

/// Twenty readers of a key that takes 200 ms to load and is invalidated every 10 ms.
fn peak_loads_under(invalidate: &str) -> u32 {
    let guard = Guard::with_policies(&[r#""" STALE 1h"#]);
    let loads = Loads::default();
    let read = |client: &Client, _| {
        for _ in 0..5 {
            assert_eq!(get_or_load(client, "k", || loads.run(200, || 7)), 7);
        }
    };
    race(&guard, 20, read, |client| {
        client.run(invalidate);
        take(10);
    });
    loads.peak.into_inner()
}

#[test]
fn only_softdel_keeps_a_key_invalidated_faster_than_it_loads_to_one_load_at_a_time() {
    // Readers that happen to ask in step share each load, so one race may not show it.
    wait_until("loads to overlap", || peak_loads_under("GUARD.DEL k") > 1);
    assert_eq!(peak_loads_under("GUARD.SOFTDEL k"), 1);
}

#[test]
fn the_origin_never_sees_more_than_its_budget_while_policies_change() {
    let guard = Guard::with_policies(&["p: MAXLOADS 4"]);
    let loads = Loads::default();
    let read = |client: &Client, index| {
        for id in (0..40).map(|step| index / 2 * 100 + step) {
            assert_eq!(
                get_or_load(client, &format!("p:{id}"), || loads.run(1, || id)),
                id
            );
        }
    };
    race(&guard, 24, read, |client| {
        client.pipeline([
            "GUARD.POLICY SET p: MAXLOADS 3",
            "GUARD.POLICY SET q:",
            "GUARD.POLICY DEL q:",
        ]);
        client.ok("GUARD.POLICY SET p: MAXLOADS 4");
        take(2);
    });
    assert!(loads.peak.into_inner() <= 4);
    assert_eq!(guard.info("guard_loads"), 12 * 40);
    assert_eq!(guard.info("guard_loading") + guard.info("guard_queued"), 0);
}

#[test]
fn a_gate_rebuilt_during_reads_and_inserts_rejects_no_real_id() {
    let guard = Guard::start();
    let (committed, builds) = (AtomicU32::new(0), AtomicU32::new(0));
    let insert_and_read = |client: &Client, _| {
        let mut inserted = Vec::new();
        while builds.load(SeqCst) < 30 {
            let id = committed.fetch_add(1, SeqCst);
            client.run(format!("GUARD.DEL p:{id}"));
            inserted.push(id);
            let recent = inserted
                .iter()
                .rev()
                .take(20)
                .map(|id| format!("GUARD.PEEK p:{id}"));
            assert!(client.pipeline(recent).iter().all(|reply| *reply == "miss"));
        }
    };
    race(&guard, 3, insert_and_read, |client| {
        let build = client.begin_gate("p:");
        client.add_ids("p:", &build, 0..committed.load(SeqCst));
        take(5);
        client.seal("p:", &build);
        builds.fetch_add(1, SeqCst);
    });
    assert_eq!(guard.rejected("p:", 0..committed.into_inner()), 0);
    assert_eq!(guard.run("GUARD.PEEK p:absent"), "null gate");
}
