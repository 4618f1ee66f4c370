//! A full server: `noeviction`, and each eviction policy.

use guard_testkit::{Server, wait_until};

use crate::support::*;

const EVICTING: [&str; 7] = [
    "allkeys-lru",
    "allkeys-lfu",
    "allkeys-random",
    "volatile-lru",
    "volatile-lfu",
    "volatile-random",
    "volatile-ttl",
];

/// No key fits in one byte: an evicting server drops all that it may, and any other is full.
fn exhaust_memory(server: &Server) {
    server.ok("CONFIG SET maxmemory 1");
}

fn restore_memory(server: &Server) {
    server.ok("CONFIG SET maxmemory 0");
}

#[test]
fn hits_leases_and_invalidation_work_when_memory_is_full() {
    let server = Server::start();
    for key in ["a", "b", "c"] {
        server.ok(format!("GUARD.SETJ {key} v STALE 1h"));
    }
    exhaust_memory(&server);
    assert_eq!(server.run("SET plain v").status(), "OOM");

    assert_eq!(server.run("GUARD.GET a"), "hit v");
    assert_eq!(server.run("GUARD.DEL a"), 1);
    assert_eq!(server.run("GUARD.SOFTDEL b"), 1);
    assert_eq!(server.run("GUARD.PEEK b"), "stale v");
    assert_eq!(server.run("GUARD.DISCARD c v"), 1);
    let token = lease(&server, "a");
    server.ok(format!("GUARD.RENEW a {token}"));
    server.ok(format!("GUARD.RELEASE a {token}"));
    server.ok(format!("GUARD.FAIL a {}", lease(&server, "a")));
    assert_eq!(server.run("GUARD.SETJ new v").status(), "OOM");
    assert_eq!(
        server.run("GUARD.GATE BEGIN user: CAPACITY 1000").status(),
        "OOM"
    );
}

#[test]
fn a_fill_that_does_not_fit_still_answers_its_waiters() {
    let server = Server::start();
    exhaust_memory(&server);
    for (write, answer) in [
        ("GUARD.SETJ k v", "hit v"),
        ("GUARD.SETNULL k", "null cached"),
    ] {
        let token = lease(&server, "k");
        let readers = waiters(&server, "k", 5);
        assert_eq!(server.run(format!("{write} LEASE {token}")).status(), "OOM");
        assert_all_read(readers, answer);
        assert_eq!(server.run("GUARD.PEEK k"), "miss");
    }
    restore_memory(&server);
    assert_eq!(fill(&server, "k", &lease(&server, "k")), "OK");
}

#[test]
fn misses_on_a_full_server_add_no_more_keys_than_the_cap_on_flights() {
    let server = Server::with_config("guard.max-flights 100");
    exhaust_memory(&server);
    server
        .connect()
        .pipeline((0..2000).map(|id| format!("GUARD.GET k{id} HOLD 1h")));
    assert!((75..=100).contains(&server.run("DBSIZE").int()));
}

#[test]
fn a_gate_that_cannot_grow_still_learns_every_id() {
    let server = Server::start();
    seal_gate(&server);
    exhaust_memory(&server);
    let mut client = server.connect();
    let for_all_ids = |command| (0..3000).map(move |id| format!("{command} user:{id}"));
    client.pipeline(for_all_ids("GUARD.DEL"));
    for explained in client.pipeline(for_all_ids("GUARD.EXPLAIN")) {
        assert_eq!(explained["gate"], "pass");
    }
}

#[test]
fn eviction_fences_the_load_answers_its_waiters_and_spares_the_gate() {
    for policy in EVICTING {
        let server = Server::with_config(format!("maxmemory-policy {policy}"));
        seal_gate(&server);
        server.ok("GUARD.SETJ user:known v");
        server.ok("GUARD.SETNULL absent");
        let token = lease(&server, "k");
        let readers = waiters(&server, "k", 3);

        exhaust_memory(&server);
        wait_until("every key to be evicted", || server.run("DBSIZE") == 0);
        restore_memory(&server);

        assert_eq!(fill(&server, "k", &token), "FENCED", "{policy}");
        assert_all_read(readers, "hit loaded");
        server.run("GUARD.DEL user:new");
        assert_eq!(
            server.run("GUARD.GET user:known").status(),
            "lease",
            "{policy}"
        );
        assert!(rejects(&server, "user:absent"), "{policy}");
    }
}

#[test]
fn fills_evict_and_do_not_overrun_maxmemory() {
    let value = "x".repeat(20_000);
    for policy in EVICTING {
        let server = Server::with_config(format!("maxmemory-policy {policy}"));
        let limit = server.count("used_memory") + 2_000_000;
        server.ok(format!("CONFIG SET maxmemory {limit}"));
        let mut client = server.connect();
        for id in 0..400 {
            let token = client.run(format!("GUARD.GET k{id}")).token();
            let stored = client.run(["GUARD.SETJ", &format!("k{id}"), &value, "LEASE", &token]);
            // The placeholder itself may be evicted, which fences the fill.
            assert_status(&stored, &["OK", "FENCED"]);
        }
        assert!(server.count("evicted_keys") > 0, "{policy}");
        assert!(server.count("used_memory") < limit + 500_000, "{policy}");
        assert!(client.run("DBSIZE").int() > 20, "{policy}");
    }
}
