//! `BREAKER` and `COOLDOWN`.

use std::ops::Range;

use crate::support::*;

fn with_breaker(cooldown: &str) -> Guard {
    Guard::with_policies(&[&format!("p: BREAKER 50% BACKOFF 0 COOLDOWN {cooldown}")])
}

/// Leases each key, and ends its load with this command.
fn load(guard: &Guard, ids: Range<u32>, ending: &str) {
    for key in numbered("p:", ids) {
        guard.ok(ending
            .replace("TOKEN", &guard.lease(&key))
            .replace("KEY", &key));
    }
}

const FAIL: &str = "GUARD.FAIL KEY TOKEN";
const FILL: &str = "GUARD.SETJ KEY v LEASE TOKEN";

fn tripped(cooldown: &str) -> Guard {
    let guard = with_breaker(cooldown);
    load(&guard, 0..20, FAIL);
    assert_eq!(guard.stat("p:", "breaker_trips"), 1);
    guard
}

#[test]
fn there_is_no_breaker_by_default() {
    let guard = Guard::start();
    load(&guard, 0..50, FAIL);
    assert_eq!(guard.stat("p:", "breaker"), "off");
}

#[test]
fn an_open_breaker_refuses_misses_at_once_and_writes_nothing() {
    let guard = tripped("30m");
    let before = guard.snapshot();
    let reply = guard.run("GUARD.GET p:new WAIT 1h");
    assert_eq!(reply.retry_reason(), "breaker");
    assert_about(reply[1].int(), 30 * MINUTE);
    assert_eq!(guard.run("GUARD.MGET 1 p:new")[0].retry_reason(), "breaker");
    assert_eq!(guard.explain("p:new", "breaker"), "open");
    assert_eq!(guard.snapshot(), before);
}

#[test]
fn an_open_breaker_leaves_values_and_other_policies_alone() {
    let guard = tripped("1h");
    guard.ok("GUARD.SETJ p:fresh v");
    guard.make_stale("p:old", "v");
    assert_eq!(guard.run("GUARD.GET p:fresh"), "hit v");
    assert_eq!(guard.run("GUARD.GET p:old"), "stale v");
    guard.lease("q:1");
}

#[test]
fn it_takes_twenty_different_keys() {
    let guard = with_breaker("1h");
    for _ in 0..5 {
        load(&guard, 0..19, FAIL);
    }
    assert_eq!(guard.stat("p:", "breaker"), "closed");
    load(&guard, 19..20, FAIL);
    assert_eq!(guard.stat("p:", "breaker"), "open");
}

#[test]
fn one_key_that_always_fails_does_not_open_it() {
    let guard = with_breaker("1h");
    load(&guard, 1..30, FILL);
    for _ in 0..200 {
        load(&guard, 0..1, FAIL);
    }
    assert_eq!(guard.stat("p:", "breaker"), "closed");
}

#[test]
fn it_opens_at_its_share_with_values_and_nulls_as_successes() {
    let guard = with_breaker("1h");
    load(&guard, 0..15, FILL);
    load(&guard, 15..30, "GUARD.SETNULL KEY LEASE TOKEN");
    load(&guard, 30..59, FAIL);
    assert_eq!(guard.stat("p:", "breaker"), "closed");
    load(&guard, 59..60, FAIL);
    assert_eq!(guard.stat("p:", "breaker"), "open");
}

#[test]
fn a_release_or_a_disconnect_is_neither_failure_nor_success() {
    let guard = with_breaker("1h");
    load(&guard, 0..30, "GUARD.RELEASE KEY TOKEN");
    for id in 30..60 {
        guard.connect().lease(format!("p:{id} BIND"));
    }
    wait_until("the leases lapse", || guard.info("guard_loading") == 0);
    assert_eq!(guard.stat("p:", "breaker"), "closed");
    load(&guard, 60..80, FAIL);
    assert_eq!(guard.stat("p:", "breaker"), "open");
}

#[test]
fn loads_that_outlast_their_hold_open_it() {
    let guard = with_breaker("1h");
    guard.pipeline((0..20).map(|id| format!("GUARD.GET p:{id} HOLD 1ms")));
    wait_until("the breaker opens", || {
        guard.stat("p:", "breaker") == "open"
    });
}

#[test]
fn one_probe_goes_through_and_its_success_closes_the_breaker() {
    let guard = tripped("50ms");
    guard.ok("GUARD.POLICY SET p: BREAKER 50% COOLDOWN 1h");
    let probe = guard.next_lease("p:probe");
    assert_eq!(guard.stat("p:", "breaker"), "probing");
    assert_eq!(guard.run("GUARD.GET p:other").retry_reason(), "breaker");

    guard.fill("p:probe", "v", &probe);
    assert_eq!(guard.stat("p:", "breaker"), "closed");
    load(&guard, 100..101, FAIL);
    assert_eq!(
        guard.stat("p:", "breaker"),
        "closed",
        "old failures must be forgotten"
    );
}

#[test]
fn a_failed_probe_starts_another_cooldown() {
    let guard = tripped("1s");
    let probe = guard.next_lease("p:probe");
    let replies = guard.at_once([
        format!("GUARD.FAIL p:probe {probe}"),
        "GUARD.GET p:other".into(),
    ]);
    assert_eq!(replies[1].retry_reason(), "breaker");
    guard.next_lease("p:other");
}

#[test]
fn a_probe_that_tells_nothing_is_replaced_without_a_cooldown() {
    for endings in [
        &["GUARD.RELEASE p:probe TOKEN"][..],
        &["QUIT"],
        &["GUARD.DEL p:probe", "GUARD.SETJ p:probe v LEASE TOKEN"],
        &["GUARD.SETJ p:probe v", "QUIT"],
        &["GUARD.POLICY SET p: BREAKER 60% COOLDOWN 1h", "QUIT"],
    ] {
        let guard = tripped("50ms");
        guard.ok("GUARD.POLICY SET p: BREAKER 50% COOLDOWN 1h");
        let loader = guard.connect();
        let probe = loader.next_lease("p:probe BIND");
        assert_eq!(guard.run("GUARD.GET p:other").retry_reason(), "breaker");
        loader.pipeline(endings.iter().map(|line| line.replace("TOKEN", &probe)));
        guard.next_lease("p:other");
    }
}

#[test]
fn an_open_breaker_refuses_a_takeover_but_takes_a_fill() {
    let guard = with_breaker("1h");
    let (released, filled) = (guard.lease("p:released"), guard.lease("p:filled"));
    let (heir, waiter) = (guard.waiter("p:released"), guard.waiter("p:filled"));
    load(&guard, 0..20, FAIL);
    guard.ok(format!("GUARD.RELEASE p:released {released}"));
    assert_eq!(heir.read_last().retry_reason(), "breaker");
    assert_eq!(guard.fill("p:filled", "v", &filled), "OK");
    assert_eq!(waiter.read_last(), "hit v");
}

#[test]
fn opening_answers_the_readers_queued_for_the_budget() {
    let guard = Guard::with_policies(&["p: BREAKER 50% COOLDOWN 1h MAXLOADS 1"]);
    load(&guard, 0..19, FAIL);
    let token = guard.lease("p:last");
    let queued = [guard.waiter("p:a"), guard.waiter("p:b")];
    guard.ok(format!("GUARD.FAIL p:last {token}"));
    for reader in queued {
        assert_eq!(reader.read_last().retry_reason(), "breaker");
    }
}

#[test]
fn the_breaker_stays_open_through_a_change_of_policy_until_it_is_taken_out() {
    let guard = tripped("1h");
    guard.ok("GUARD.POLICY SET q: TTL 1h");
    guard.ok("GUARD.POLICY SET p: BREAKER 50% COOLDOWN 1h TTL 1h");
    assert_eq!(guard.run("GUARD.GET p:new").retry_reason(), "breaker");
    guard.ok("GUARD.POLICY SET p: TTL 1h");
    guard.lease("p:new");
}

#[test]
fn a_probe_that_never_ends_is_followed_by_another_after_the_cooldown() {
    let guard = tripped("50ms");
    let slow = guard.next_lease("p:slow");
    guard.next_lease("p:next");
    guard.fill("p:slow", "v", &slow);
    assert_eq!(guard.stat("p:", "breaker"), "closed");
}

#[test]
fn a_broken_row_that_asks_first_does_not_keep_it_open() {
    let guard = tripped("50ms");
    let mut healthy = 100..;
    wait_until("the breaker closes", || {
        let key = format!("p:{}", healthy.next().unwrap());
        let replies = guard.at_once(["GUARD.GET p:broken".into(), format!("GUARD.GET {key}")]);
        if replies[0][0] == "lease" {
            guard.ok(format!("GUARD.FAIL p:broken {}", replies[0].token()));
        }
        if replies[1][0] == "lease" {
            guard.fill(&key, "v", &replies[1].token());
        }
        guard.stat("p:", "breaker") == "closed"
    });
}

fn batch(ids: Range<u32>, options: &str) -> String {
    let keys = numbered("p:", ids);
    format!("GUARD.MGET {} {} {options}", keys.len(), keys.join(" "))
}

#[test]
fn one_batch_that_is_abandoned_or_fails_counts_once() {
    let guard = with_breaker("1h");
    load(&guard, 0..400, FILL);
    guard.run(batch(1000..1500, "HOLD 1ms"));
    let leases = guard.run(batch(2000..2500, "HOLD 1h"));
    let fail = |(id, lease): (u32, &Reply)| format!("GUARD.FAIL p:{id} {}", lease.token());
    guard.pipeline((2000..).zip(leases.items()).map(fail));
    wait_until("the leases lapse", || guard.info("guard_loading") == 0);
    assert_eq!(guard.stat("p:", "breaker"), "closed");
}

#[test]
fn twenty_batches_that_fail_open_it() {
    let guard = with_breaker("1h");
    guard.pipeline((0..20).map(|n| batch(3 * n..3 * n + 3, "HOLD 1ms")));
    wait_until("the breaker opens", || {
        guard.stat("p:", "breaker") == "open"
    });
}

#[test]
fn all_the_leases_that_a_dead_client_leaves_count_once() {
    let guard = with_breaker("1h");
    load(&guard, 0..30, FILL);
    let job = guard.connect();
    let mut lines = Vec::from_iter((100..200).map(|id| format!("GUARD.GET p:{id} HOLD 1s")));
    lines.push("QUIT".into());
    job.pipeline(lines);
    wait_until("the leases lapse", || guard.info("guard_loading") == 0);
    assert_eq!(guard.stat("p:", "breaker"), "closed");
}
