//! `DEL`, `SOFTDEL` and `DISCARD`, and guarantees 2 and 3: no stale fill and no stale read.

use crate::support::*;

/// Commands that leave `k` missing.
const REMOVALS: [&str; 9] = [
    "GUARD.DEL k",
    "DEL k",
    "UNLINK k",
    "GETDEL k",
    "PEXPIREAT k 1",
    "RENAME k elsewhere",
    "FLUSHDB",
    "FLUSHDB ASYNC",
    "FLUSHALL",
];
const FILLS: [&str; 2] = ["GUARD.SETJ k old LEASE", "GUARD.SETNULL k LEASE"];

/// Runs a check for every kind of load and of fill, giving it the fill's command line.
fn for_every_load(guard: &Guard, check: impl Fn(&str)) {
    for fill in FILLS {
        guard.ok("FLUSHALL");
        check(&format!("{fill} {}", guard.lease("k")));

        guard.make_stale("k", "older");
        check(&format!("{fill} {}", guard.refresh("k", "older")));

        guard.ok("FLUSHALL");
        let lapsed = guard.lease("k");
        guard.lapse("k", &lapsed);
        check(&format!("{fill} {lapsed}"));
    }
}

#[test]
fn a_load_that_began_before_a_removal_is_not_stored() {
    let guard = Guard::start();
    for removal in REMOVALS {
        for_every_load(&guard, |fill| {
            guard.run(removal);
            assert_eq!(guard.run(fill), "FENCED", "{removal}");
            assert_eq!(guard.run("EXISTS k"), "0", "{removal}");
        });
    }
}

#[test]
fn a_load_that_began_before_a_write_does_not_replace_it() {
    let guard = Guard::start();
    for (write, read) in [
        ("SET k new", "hit new"),
        ("MSET k new", "hit new"),
        ("GUARD.SETJ k new", "hit new"),
        ("GUARD.SETNULL k", "null cached"),
    ] {
        for_every_load(&guard, |fill| {
            guard.ok(write);
            assert_eq!(guard.run(fill), "FENCED", "{write}");
            assert_eq!(guard.run("GUARD.GET k"), read);
        });
    }
}

#[test]
fn a_newer_load_does_not_let_an_older_one_in() {
    let guard = Guard::start();
    for removal in REMOVALS {
        for_every_load(&guard, |fill| {
            guard.run(removal);
            let newer = guard.lease("k");
            assert_eq!(guard.run(fill), "FENCED", "{removal}");
            assert_eq!(guard.fill("k", "new", &newer), "OK");
        });
    }
}

#[test]
fn swapdb_fences_a_load() {
    let guard = Guard::start();
    let token = guard.lease("k");
    guard.ok("SWAPDB 0 1");
    assert_eq!(guard.fill("k", "v", &token), "FENCED");
    guard.lease("k");
}

#[test]
fn a_placeholder_that_comes_back_does_not_undo_guard_del() {
    let guard = Guard::start();
    let token = guard.lease("k");
    guard.run("COPY k saved");
    guard.run("GUARD.DEL k");
    guard.ok("RENAME saved k");
    assert_eq!(guard.fill("k", "old", &token), "FENCED");
}

#[test]
fn a_copied_placeholder_is_a_miss_of_its_own() {
    let guard = Guard::start();
    let token = guard.lease("k");
    guard.run("COPY k copy");
    assert_eq!(guard.fill("copy", "v", &token), "FENCED");
    assert_eq!(guard.fill("copy", "v", &guard.lease("copy")), "OK");
    assert_eq!(guard.fill("k", "v", &token), "OK");
}

#[test]
fn a_fill_over_a_key_that_became_another_type_leaves_it_and_answers_the_waiters() {
    let guard = Guard::start();
    let token = guard.lease("k");
    let waiter = guard.waiter("k");
    guard.at_once(["DEL k", "RPUSH k item"]);
    let reply = guard.fill("k", "v", &token);
    assert!(
        reply == "FENCED" || reply.error().starts_with("WRONGTYPE"),
        "{reply}"
    );
    assert_eq!(guard.run("LRANGE k 0 -1"), "item");
    assert_eq!(waiter.read_last(), "hit v");
}

#[test]
fn a_deleted_value_is_not_served_when_its_reload_fails() {
    let guard = Guard::start();
    guard.make_stale("k", "old");
    guard.run("GUARD.DEL k");
    guard.fail("k", "BACKOFF 1h");
    assert_eq!(guard.run("GUARD.GET k").retry_reason(), "failed");
    assert_eq!(guard.run("GUARD.PEEK k"), "miss");
}

#[test]
fn del_and_softdel_count_the_keys_that_existed() {
    let guard = Guard::start();
    for command in ["GUARD.DEL", "GUARD.SOFTDEL"] {
        guard.ok("GUARD.SETJ value v");
        guard.ok("GUARD.SETNULL marker");
        guard.ok("SET plain v");
        assert_eq!(
            guard
                .run(format!("{command} value marker plain missing value"))
                .int(),
            3
        );
        assert_eq!(guard.run("DBSIZE"), "0", "{command}");
    }
}

#[test]
fn softdel_ends_freshness_and_leaves_the_stale_window() {
    let guard = Guard::start();
    guard.ok("GUARD.SETJ k old TTL 5h STALE 1h");
    assert_eq!(guard.run("GUARD.SOFTDEL k").int(), 1);
    assert_eq!(guard.run("GUARD.PEEK k"), "stale old");
    assert_about(guard.explain("k", "usable_ms").int(), HOUR);
    assert_about(guard.run("PTTL k").int(), HOUR);
    assert_eq!(guard.fill("k", "new", &guard.refresh("k", "old")), "OK");
    assert_eq!(guard.run("GUARD.GET k"), "hit new");
}

#[test]
fn a_load_under_softdel_keeps_its_lease_and_is_stored_as_stale() {
    let guard = Guard::with_policies(&[r#""" STALE 1h"#]);
    guard.make_stale("refreshed", "old");
    let tokens = [guard.lease("missing"), guard.refresh("refreshed", "old")];
    for (key, token) in ["missing", "refreshed"].into_iter().zip(tokens) {
        guard.run(format!("GUARD.SOFTDEL {key}"));
        assert_about(guard.explain(key, "lease_ms").int(), HOUR);
        assert!(
            guard.run(format!("PTTL {key}")).int() > HOUR,
            "the key must outlive its load"
        );
        assert_eq!(guard.fill(key, "loaded", &token), "OK");
        assert_eq!(guard.run(format!("GUARD.PEEK {key}")), "stale loaded");

        assert_eq!(guard.fill(key, "new", &guard.refresh(key, "loaded")), "OK");
        assert_eq!(guard.run(format!("GUARD.GET {key}")), "hit new");
    }
}

#[test]
fn a_fill_without_stale_after_softdel_only_answers_its_waiters() {
    let guard = Guard::start();
    for (fill, answer) in FILLS.into_iter().zip(["hit old", "null cached"]) {
        let token = guard.lease("k");
        let waiter = guard.waiter("k");
        guard.run("GUARD.SOFTDEL k");
        assert_eq!(guard.run(format!("{fill} {token}")), "FENCED");
        assert_eq!(waiter.read_last(), answer);
        assert_eq!(guard.run("GUARD.PEEK k"), "miss");
    }
}

#[test]
fn a_lease_taken_after_softdel_fills_fresh_but_a_lapsed_one_from_before_does_not() {
    let guard = Guard::with_policies(&[r#""" STALE 1h"#]);
    for (key, filler, read) in [("a", 0, "stale v"), ("b", 1, "hit v")] {
        let before = guard.lease(key);
        guard.lapse(key, &before);
        guard.run(format!("GUARD.SOFTDEL {key}"));
        let tokens = [before, guard.lease(key)];
        guard.fill(key, "v", &tokens[filler]);
        assert_eq!(guard.run(format!("GUARD.PEEK {key}")), read);
    }
}

#[test]
fn discard_removes_only_the_value_that_it_names() {
    let guard = Guard::start();
    for write in ["GUARD.SETJ k bad", "SET k bad"] {
        guard.ok(write);
        assert_eq!(guard.run("GUARD.DISCARD k ba").int(), 0);
        assert_eq!(guard.run("GUARD.DISCARD k bad").int(), 1);
        assert_eq!(guard.run("GUARD.DISCARD k bad").int(), 0);
        assert_eq!(guard.run("EXISTS k"), "0");
    }
}

#[test]
fn discard_does_not_take_a_marker_or_a_placeholder_for_an_empty_value() {
    let guard = Guard::start();
    guard.ok("GUARD.SETNULL marker");
    guard.lease("loading");
    assert_eq!(guard.run(r#"GUARD.DISCARD marker """#).int(), 0);
    assert_eq!(guard.run(r#"GUARD.DISCARD loading """#).int(), 0);
}

#[test]
fn discard_leaves_no_stale_value_and_fences_its_refresh() {
    let guard = Guard::start();
    guard.make_stale("k", "bad");
    let token = guard.refresh("k", "bad");
    assert_eq!(guard.run("GUARD.DISCARD k bad"), 1);
    assert_eq!(guard.run("GUARD.PEEK k"), "miss");
    assert_eq!(guard.fill("k", "v", &token), "FENCED");
}

#[test]
fn a_hundred_readers_that_discard_cause_one_reload() {
    let guard = Guard::start();
    guard.ok("GUARD.SETJ k bad");
    let replies = guard.pipeline(["GUARD.DISCARD k bad", "GUARD.GET k HOLD 1h"].repeat(100));
    assert_eq!(guard.info("guard_loads"), 1);
    assert_eq!(guard.fill("k", "good", &replies[1].token()), "OK");
    assert_eq!(guard.run("GUARD.DISCARD k bad").int(), 0);
}
