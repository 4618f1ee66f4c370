//! Guarantee 8 at the budget: every kind of reader gets its turn, and no key takes them all.
//!
//! How long turns take is checked on the virtual clock, in `tests/simulation`.

use std::collections::VecDeque;

use crate::support::*;

/// Keeps six blocked readers in the queue of a budget of one, and ends one load after each `ask`,
/// until `ask` gets a lease.
fn gets_a_turn_among_waiters(guard: &Guard, mut ask: impl FnMut() -> Reply) {
    let mut running = Some(("p:first".to_owned(), guard.connect().lease("p:first")));
    let (mut queue, mut round) = (VecDeque::new(), 0);
    wait_until("a turn for the reader that does not block", || {
        while queue.len() < 6 {
            round += 1;
            let key = format!("p:waited{round}");
            queue.push_back((guard.waiter(&key), key));
        }
        let reply = ask().to_string();
        if reply.contains("lease") || reply.contains("refresh") {
            return true;
        }
        if let Some((key, token)) = running.take() {
            guard.fill(&key, "v", &token);
        }
        if guard.stat("p:", "loading") == 1 {
            let (reader, key) = queue.pop_front().unwrap();
            running = Some((key, reader.read().token()));
        }
        false
    });
}

#[test]
fn a_poller_gets_a_turn_on_any_connection() {
    let guard = Guard::with_policies(&["p: MAXLOADS 1"]);
    gets_a_turn_among_waiters(&guard, || guard.connect().run("GUARD.GET p:polled"));
}

#[test]
fn a_connection_that_asks_for_a_new_key_each_time_gets_a_turn() {
    let guard = Guard::with_policies(&["p: MAXLOADS 1"]);
    let mut ids = 0..;
    gets_a_turn_among_waiters(&guard, || {
        guard.run(format!("GUARD.GET p:{}", ids.next().unwrap()))
    });
}

#[test]
fn a_batch_gets_a_turn() {
    let guard = Guard::with_policies(&["p: MAXLOADS 1"]);
    gets_a_turn_among_waiters(&guard, || guard.run("GUARD.MGET 3 p:a p:b p:c"));
}

#[test]
fn a_refresh_gets_a_turn() {
    let guard = Guard::with_policies(&["p: MAXLOADS 1"]);
    guard.make_stale("p:old", "v");
    gets_a_turn_among_waiters(&guard, || guard.run("GUARD.GET p:old"));
}

#[test]
fn a_slot_that_is_kept_for_a_reader_that_left_goes_to_the_next() {
    let guard = Guard::with_policies(&["p: MAXLOADS 1"]);
    let token = guard.lease("p:first");
    guard.connect().pipeline(["GUARD.GET p:left"; 3]);
    let waiter = guard.waiter("p:next");
    guard.fill("p:first", "v", &token);
    assert_eq!(waiter.read_last()[0], "lease");
}

#[test]
fn a_queued_key_keeps_its_place_when_it_is_invalidated() {
    for invalidate in [
        "GUARD.DEL p:hot",
        "GUARD.SOFTDEL p:hot",
        "DEL p:hot",
        "FLUSHALL",
    ] {
        let guard = Guard::with_policies(&["p: MAXLOADS 1"]);
        let token = guard.lease("p:first");
        let [early, _behind] = ["p:hot", "p:behind"].map(|key| guard.waiter(key));
        guard.run(invalidate);
        let late = guard.waiter("p:hot");
        guard.fill("p:first", "v", &token);
        assert_eq!(guard.fill("p:hot", "new", &early.read().token()), "OK");
        assert_eq!(late.read_last(), "hit new", "{invalidate}");
    }
}

#[test]
fn a_lease_from_the_queue_is_fenced_like_any_other() {
    let guard = Guard::with_policies(&["p: MAXLOADS 1"]);
    let token = guard.lease("p:first");
    let [deleted, overwritten] = ["p:a", "p:b"].map(|key| guard.waiter(key));
    guard.ok("SET p:b plain");
    guard.fill("p:first", "v", &token);
    let token = deleted.read().token();
    guard.run("DEL p:a");
    assert_eq!(guard.fill("p:a", "old", &token), "FENCED");
    assert_eq!(overwritten.read_last(), "retry 0 loading");
    assert_eq!(guard.run("GET p:b"), "plain");
}

#[test]
fn a_key_that_is_invalidated_under_its_loads_holds_a_bounded_share() {
    for invalidate in ["GUARD.DEL p:hot", "DEL p:hot"] {
        let guard = Guard::with_policies(&["p: MAXLOADS 16"]);
        let replies = guard.at_once([["GUARD.GET p:hot HOLD 1h", invalidate]; 50].concat());
        assert_eq!(count(&replies, "lease"), 2);
        assert_eq!(replies[98].retry_reason(), "loading");
        guard.lease("p:other");

        let waiter = guard.waiter("p:hot");
        assert_eq!(guard.fill("p:hot", "old", &replies[0].token()), "FENCED");
        assert_eq!(guard.fill("p:hot", "new", &waiter.read().token()), "OK");
    }
}

#[test]
fn without_a_budget_a_key_always_gets_a_lease_after_an_invalidation() {
    let guard = Guard::start();
    let replies = guard.pipeline([["GUARD.GET k HOLD 1h", "GUARD.DEL k"]; 200].concat());
    assert_eq!(count(&replies, "lease"), 200);
    assert!(guard.info("guard_flights") <= 16);
}
