//! Guarantee 8 on a small cache: no flood or dead job empties it.

use guard_testkit::{Connection, Reply, Server, wait_until};

use crate::support::*;

const MB: u64 = 1 << 20;

/// A server with values of 1,000 bytes in about this share of its memory.
fn cache(megabytes: u64, policy: &str, percent: u64) -> (Server, u64) {
    let server = Server::with_config(format!(
        "maxmemory {megabytes}mb\nmaxmemory-policy {policy}"
    ));
    let written = megabytes * MB * percent / 100 / 1300;
    write_values(&mut server.connect(), 0..written);
    let values = values_left(&server);
    (server, values)
}

fn write_values(client: &mut Connection, ids: std::ops::Range<u64>) {
    let value = "x".repeat(1000);
    for first in ids.clone().step_by(100) {
        let some = first..ids.end.min(first + 100);
        client.pipeline(some.map(|id| format!("GUARD.SETJ value:{id} {value} TTL 1d")));
    }
}

fn values_left(server: &Server) -> u64 {
    server.run("KEYS value:*").items().len() as u64
}

#[track_caller]
fn assert_nine_in_ten_stay(server: &Server, before: u64) {
    let left = values_left(server);
    assert!(left * 10 >= before * 9, "{left} values of {before}");
}

fn batch(client: &mut Connection, first: u64, options: &str) -> Reply {
    let keys: Vec<_> = (first..first + 500).map(|id| format!("job:{id}")).collect();
    client.run(format!("GUARD.MGET 500 {} {options}", keys.join(" ")))
}

#[test]
fn a_job_that_leases_a_quarter_of_a_million_keys_and_dies_leaves_the_values() {
    for options in ["BIND", "HOLD 1h"] {
        let (server, values) = cache(64, "allkeys-lru", 110);
        let mut job = server.connect();
        for first in (0..250_000).step_by(500) {
            batch(&mut job, first, options);
        }
        drop(job);
        server.ok("SET plain v");
        assert_eq!(fill(&server, "other", &lease(&server, "other")), "OK");
        assert_nine_in_ten_stay(&server, values);
    }
}

#[test]
fn misses_on_the_longest_keys_barely_pass_maxmemory() {
    let (server, _) = cache(64, "noeviction", 110);
    let (mut client, padding) = (server.connect(), "x".repeat((64 << 10) - 4));
    for id in 0..5000 {
        client.run(["GUARD.GET", &format!("{id}{padding}"), "HOLD", "1h"]);
    }
    assert!(server.count("used_memory_peak") < 80 * MB);
}

#[test]
fn a_million_absent_ids_leave_the_values() {
    let (server, values) = cache(100, "allkeys-lru", 50);
    let mut client = server.connect();
    for first in (0..1_000_000).step_by(1000) {
        client.pipeline((first..first + 1000).map(|id| format!("GUARD.SETNULL absent:{id}")));
    }
    assert_nine_in_ten_stay(&server, values);
    assert!(server.count("guard_markers") > 7_500);
}

#[test]
fn the_count_of_bookkeeping_covers_what_it_really_takes() {
    let server = Server::with_config("guard.max-bookkeeping 30mb");
    let (mut client, before) = (server.connect(), server.count("used_memory"));
    for first in (0..100_000).step_by(500) {
        batch(&mut client, first, "HOLD 1h");
        client.pipeline((first..first + 500).map(|id| format!("GUARD.SETNULL absent:{id}")));
    }
    let counted = server.count("guard_bookkeeping_bytes");
    let taken = server.count("used_memory") - before;
    assert!(counted <= 30 * MB, "{counted}");
    assert!(
        (counted / 2..counted + MB).contains(&taken),
        "{taken} of {counted}"
    );
}

#[test]
fn no_eviction_policy_gives_a_load_a_second_loader() {
    for policy in [
        "allkeys-lfu",
        "volatile-lfu",
        "volatile-ttl",
        "allkeys-random",
    ] {
        let (server, values) = cache(16, policy, 110);
        let mut client = server.connect();
        // Most of a real cache has been read more often than a new key.
        client.pipeline((0..values).map(|id| format!("TOUCH value:{id}")));
        let read = |id| format!("GUARD.GET loading:{id} HOLD 1h");
        let leases = client.pipeline((0..50).map(read));
        write_values(&mut client, 100_000..100_000 + values / 10);

        for reply in client.pipeline((0..50).map(read)) {
            assert_eq!(reply.status(), "retry", "{policy}");
        }
        let fill =
            |(id, lease): (u32, &Reply)| fill(&server, &format!("loading:{id}"), &lease.token());
        let fills: Vec<_> = (0..).zip(&leases).map(fill).collect();
        assert!(
            policy == "allkeys-random" || fills == ["OK"; 50],
            "{policy}"
        );
    }
}

#[test]
fn a_fill_does_not_inherit_its_placeholders_shelter_from_eviction() {
    let (server, _) = cache(16, "allkeys-lfu", 0);
    fill(&server, "k", &lease(&server, "k"));
    assert!(server.run("OBJECT FREQ k").int() < 10);

    server.ok("CONFIG SET maxmemory-policy volatile-ttl");
    fill(&server, "filled", &lease(&server, "filled"));
    assert!(server.run("TTL filled").int() < 3600);
}

#[test]
fn a_reader_that_comes_after_an_eviction_waits_for_the_old_load_and_then_loads_anew() {
    let server = Server::with_config("maxmemory-policy allkeys-lru");
    let token = lease(&server, "k");
    server.ok("CONFIG SET maxmemory 1");
    wait_until("the eviction", || server.run("DBSIZE") == 0);
    server.ok("CONFIG SET maxmemory 0");

    server.run("DEL k");
    let mut late = waiter(&server, "k");
    assert_eq!(fill(&server, "k", &token), "FENCED");
    assert_eq!(fill(&server, "k", &late.read().token()), "OK");
}
