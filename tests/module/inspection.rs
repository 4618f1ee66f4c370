//! `GUARD.EXPLAIN`, `GUARD.STATS` and `INFO guard`.

use crate::support::*;

#[test]
fn explain_names_every_state_and_changes_nothing() {
    let guard = Guard::start();
    guard.lease("placeholder");
    guard.ok("GUARD.SETJ fresh v");
    guard.make_stale("stale", "v");
    guard.ok("GUARD.SETNULL null");
    guard.ok("SET plain v");
    let before = guard.snapshot();
    for state in ["missing", "placeholder", "fresh", "stale", "null", "plain"] {
        assert_eq!(guard.explain(state, "state"), state);
    }
    assert_eq!(guard.snapshot(), before);
    assert_eq!(guard.info("guard_hit"), 0);
}

#[test]
fn explain_of_an_untouched_key_has_every_field() {
    assert_eq!(
        Guard::start().run("GUARD.EXPLAIN k"),
        "state missing fresh_ms 0 usable_ms 0 lease_ms 0 backoff_ms 0 waiters 0 policy  \
         match none gate none breaker off tags 0"
    );
}

#[test]
fn explain_gives_each_verdict_and_starts_no_audit() {
    let guard = Guard::with_policies(&[r"p: MATCH \d+ BREAKER 50%"]);
    guard.seal_gate("p:", [1]);
    assert_eq!(guard.explain("p:1", "match"), "pass");
    assert_eq!(guard.explain("p:x", "match"), "reject");
    assert_eq!(guard.explain("p:1", "gate"), "pass");
    assert_eq!(guard.explain("p:1", "breaker"), "closed");
    for _ in 0..200 {
        assert_eq!(guard.explain("p:2", "gate"), "reject");
    }
    assert_eq!(guard.gate("p:", "rejections"), 0);
}

#[test]
fn explain_shows_no_lease_on_a_key_that_was_invalidated() {
    let guard = Guard::start();
    guard.lease("k");
    guard.run("DEL k");
    assert_eq!(guard.explain("k", "lease_ms"), 0);
}

#[test]
fn stats_list_the_empty_prefix_first_and_find_the_policy_that_governs() {
    let guard = Guard::with_policies(&["b:", "a:"]);
    let all = guard.run("GUARD.STATS");
    assert_eq!(all.items().len(), 3);
    assert_eq!(all[0]["prefix"], "");
    assert_eq!(guard.stat("a:1", "prefix"), "a:");
    assert_eq!(guard.stat("c:", "prefix"), "");
}

#[test]
fn every_reply_and_ending_is_counted_once_under_its_own_policy() {
    let guard = Guard::with_policies(&[r"p: MATCH \d+ MAXLOADS 1"]);
    guard.seal_gate("p:", 0..10);
    guard.ok("GUARD.SETJ p:0 v");
    guard.ok("GUARD.SETNULL p:1");
    guard.make_stale("p:2", "v");
    let token = guard.refresh("p:2", "v");
    guard.run("GUARD.MGET 7 p:0 p:0 p:1 p:2 p:3 p:99 p:x");
    guard.run("GUARD.PEEK p:0");
    guard.fill("p:2", "v", &token);

    guard.fail("p:3", "BACKOFF 1h");
    guard.run("GUARD.GET p:3");
    guard.ok(format!("GUARD.RELEASE p:4 {}", guard.lease("p:4")));
    guard.lapse("p:5", &guard.lease("p:5"));
    let token = guard.lease("p:6");
    guard.run("GUARD.GET p:6");
    let waiter = guard.waiter("p:6");
    guard.run("GUARD.DEL p:6");
    guard.fill("p:6", "v", &token);
    waiter.read();

    for (field, expected) in [
        ("hit", 3),
        ("stale", 1),
        ("refresh", 1),
        ("lease", 4),
        ("null_cached", 1),
        ("null_gate", 1),
        ("null_invalid", 1),
        ("retry_loading", 1),
        ("retry_failed", 1),
        ("retry_limit", 1),
        ("retry_breaker", 0),
        ("loads", 5),
        ("loads_saved", 2),
        ("fills", 1),
        ("fenced", 1),
        ("failures", 1),
        ("releases", 1),
        ("lapses", 1),
        ("breaker_trips", 0),
        ("loading", 0),
        ("waiters", 0),
        ("queued", 0),
    ] {
        assert_eq!(guard.stat("p:", field), expected, "{field}");
        assert_eq!(guard.stat("other", field), 0, "{field}");
        assert_eq!(guard.info(&format!("guard_{field}")), expected, "{field}");
    }
}

#[test]
fn totals_never_go_backwards_when_policies_change() {
    let guard = Guard::with_policies(&["p:", "q:"]);
    guard.pipeline(["SET p:1 v", "SET q:1 v", "GUARD.MGET 2 p:1 q:1"]);
    guard.ok("GUARD.POLICY SET p: TTL 1h");
    guard.run("GUARD.POLICY DEL q:");
    assert_eq!(guard.stat("p:", "hit"), 1);
    assert_eq!(guard.info("guard_hit"), 2);
    assert_eq!(guard.info("guard_policies"), 1);
}

#[test]
fn stats_give_load_times_and_name_the_slowest_key() {
    let guard = Guard::start();
    let slow = guard.lease("slow");
    guard.fill("quick", "v", &guard.lease("quick"));
    let quick = guard.stat("k", "load_ms_max").int();
    guard.await_lease_age("slow", 2 * quick + 10);
    guard.fill("slow", "v", &slow);

    let stats = guard.run("GUARD.STATS k");
    let times = ["p50", "p90", "p99", "max"].map(|name| stats[&*format!("load_ms_{name}")].int());
    assert!(
        times.is_sorted() && times[0] < times[3] && times[3] >= 2 * quick + 10,
        "{times:?}"
    );
    assert_eq!(stats["slowest"][0], format!("slow {}", times[3]));
}

#[test]
fn the_most_awaited_key_stands_out_among_many() {
    let guard = Guard::start();
    guard.lease("hot");
    let _waiter = guard.waiter("hot");
    for key in numbered("cold", 0..100) {
        guard.pipeline([&key, &key, "hot"].map(|key| format!("GUARD.GET {key} HOLD 1h")));
    }
    let keys = guard.stat("k", "most_awaited");
    assert_eq!(keys[0], "hot 101");
    assert!(keys.items().len() <= 10);
}
