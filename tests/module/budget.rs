//! `MAXLOADS` and `RATE`, also while policies change.

use crate::support::*;

/// A server whose budget of one load is spent on `p:first`, and that lease's token.
fn spent() -> (Guard, String) {
    let guard = Guard::with_policies(&["p: MAXLOADS 1"]);
    let token = guard.lease("p:first");
    (guard, token)
}

#[track_caller]
fn assert_limited(guard: &Guard, key: &str) {
    assert_eq!(
        guard.run(format!("GUARD.GET {key}")).retry_reason(),
        "limit"
    );
}

#[test]
fn a_reader_over_budget_is_refused_and_writes_nothing() {
    let (guard, _) = spent();
    let before = guard.snapshot();
    assert_limited(&guard, "p:next");
    assert_eq!(guard.snapshot(), before);
}

#[test]
fn a_queued_reader_that_runs_out_of_time_leaves_the_queue() {
    let (guard, token) = spent();
    assert_eq!(
        guard
            .connect()
            .run("GUARD.GET p:late WAIT 20ms")
            .retry_reason(),
        "limit"
    );
    assert_eq!(guard.stat("p:", "queued"), 0);
    guard.fill("p:first", "v", &token);
    guard.lease("p:next");
}

#[test]
fn queued_readers_are_served_in_order() {
    let (guard, token) = spent();
    let keys = numbered("p:", 0..20);
    let readers: Vec<Client> = keys.iter().map(|key| guard.waiter(key)).collect();
    assert_eq!(guard.stat("p:", "queued"), 20);
    guard.fill("p:first", "v", &token);
    for (key, reader) in keys.iter().zip(readers) {
        let token = reader.read_last().token();
        assert_eq!(guard.stat("p:", "loading"), 1);
        assert_limited(&guard, "p:queue-jumper");
        assert_eq!(guard.fill(key, "v", &token), "OK");
    }
}

#[test]
fn readers_queued_for_one_key_share_one_load() {
    let (guard, token) = spent();
    let (loader, other) = (guard.waiter("p:next"), guard.waiter("p:next"));
    assert_eq!(guard.stat("p:", "queued"), 1);
    guard.fill("p:first", "v", &token);
    guard.fill("p:next", "v", &loader.read().token());
    assert_eq!(other.read_last(), "hit v");
}

#[test]
fn every_end_of_a_load_frees_its_place() {
    let guard = Guard::with_policies(&["p: MAXLOADS 1"]);
    for endings in [
        &["GUARD.SETJ p:k v LEASE TOKEN"][..],
        &["GUARD.SETNULL p:k LEASE TOKEN"],
        &["GUARD.SETJ p:k v LEASE TOKEN LAG 1d"],
        &["GUARD.RELEASE p:k TOKEN"],
        &["GUARD.FAIL p:k TOKEN BACKOFF 0"],
        &["GUARD.RENEW p:k TOKEN HOLD 1ms"],
        &["QUIT"],
        &["GUARD.DEL p:k", "GUARD.SETJ p:k v LEASE TOKEN"],
        &["GUARD.SETJ p:k v", "GUARD.RELEASE p:k TOKEN"],
    ] {
        guard.ok("FLUSHALL");
        let loader = guard.connect();
        let token = loader.lease("p:k BIND");
        let next = guard.waiter("p:next");
        loader.pipeline(endings.iter().map(|line| line.replace("TOKEN", &token)));
        guard.ok(format!("GUARD.RELEASE p:next {}", next.read().token()));
        assert_eq!(guard.stat("p:", "loading"), 0, "{endings:?}");
    }
}

#[test]
fn an_invalidated_load_still_counts_since_the_origin_still_runs_it() {
    for invalidate in [
        "GUARD.DEL p:first",
        "DEL p:first",
        "FLUSHALL",
        "GUARD.SETJ p:first v",
    ] {
        let (guard, _) = spent();
        guard.run(invalidate);
        assert_limited(&guard, "p:next");
    }
}

#[test]
fn a_write_answers_a_queued_reader() {
    let (guard, _) = spent();
    let reader = guard.waiter("p:next");
    guard.ok("GUARD.SETJ p:next v");
    assert_eq!(reader.read_last(), "hit v");
    assert_eq!(guard.stat("p:", "queued"), 0);
}

#[test]
fn the_queue_moves_past_a_reader_that_left() {
    let (guard, token) = spent();
    let [gone, last] = ["p:gone", "p:last"].map(|key| guard.waiter(key));
    drop(gone);
    wait_until("the reader is gone", || guard.info("guard_waiters") == 1);
    guard.fill("p:first", "v", &token);
    assert_eq!(last.read_last()[0], "lease");
}

#[test]
fn a_refresh_over_budget_just_serves_the_value() {
    let (guard, token) = spent();
    guard.make_stale("p:old", "v");
    assert_eq!(guard.connect().run("GUARD.GET p:old WAIT 1h"), "stale v");
    guard.fill("p:first", "v", &token);
    guard.refresh("p:old", "v");
    assert_limited(&guard, "p:next");
}

#[test]
fn a_batch_counts_as_one_load_per_policy_until_its_last_lease_ends() {
    let guard = Guard::with_policies(&["p: MAXLOADS 1", "q: MAXLOADS 1"]);
    let batch = guard.run("GUARD.MGET 3 p:a q:a p:b HOLD 1h");
    assert_eq!(count(batch.items(), "lease"), 3);
    assert_eq!(guard.stat("p:", "loading"), 1);
    assert_limited(&guard, "q:next");

    guard.fill("p:a", "v", &batch[0].token());
    assert_eq!(guard.run("GUARD.MGET 1 p:next")[0].retry_reason(), "limit");
    guard.fill("p:b", "v", &batch[2].token());
    guard.lease("p:next");
}

#[test]
fn each_policy_counts_an_inherited_budget_for_itself() {
    let guard = Guard::with_policies(&[r#""" MAXLOADS 1"#, "p:", "q:"]);
    for prefix in ["p:", "q:", "other:"] {
        guard.lease(format!("{prefix}1"));
        assert_limited(&guard, &format!("{prefix}2"));
    }
}

#[test]
fn all_databases_share_the_budget() {
    let (guard, _) = spent();
    guard.ok("SELECT 1");
    assert_limited(&guard, "p:first");
}

#[test]
fn rate_refuses_a_burst_beyond_it_even_when_loads_end_at_once() {
    let guard = Guard::with_policies(&["p: RATE 5"]);
    let reads = (0..8).flat_map(|id| [format!("GUARD.GET p:{id}"), format!("GUARD.SETJ p:{id} v")]);
    let replies = guard.at_once(reads);
    assert_eq!(count(&replies, "lease"), 5);
    assert_eq!(replies[14].retry_reason(), "limit");
    assert!(
        (1..=1_100).contains(&replies[14][1].int()),
        "{}",
        replies[14]
    );
}

#[test]
fn rate_lets_its_queue_through_with_no_new_request() {
    let guard = Guard::with_policies(&["p: RATE 5"]);
    let readers: Vec<Client> = (0..6).map(|_| guard.connect()).collect();
    for (id, reader) in readers.iter().enumerate() {
        reader.send(format!("GUARD.GET p:{id} WAIT 1h HOLD 1h"));
    }
    for reader in &readers {
        assert_eq!(reader.read()[0], "lease");
    }
}

#[test]
fn a_takeover_passes_the_budget_too() {
    let guard = Guard::with_policies(&["p: MAXLOADS 2"]);
    let (token, other) = (guard.lease("p:k"), guard.lease("p:other"));
    let heir = guard.waiter("p:k");
    guard.ok("GUARD.POLICY SET p: MAXLOADS 1");
    guard.ok(format!("GUARD.RELEASE p:k {token}"));
    assert_eq!(guard.stat("p:", "waiters"), 1);
    guard.fill("p:other", "v", &other);
    assert_eq!(heir.read_last()[0], "lease");
}

#[test]
fn lifting_the_budget_lets_the_queue_through() {
    for change in [
        "GUARD.POLICY SET p: MAXLOADS 2",
        "GUARD.POLICY SET p:",
        "GUARD.POLICY DEL p:",
        "GUARD.POLICY SET p:ne",
        r#"CONFIG SET guard.policies """#,
    ] {
        let (guard, token) = spent();
        let reader = guard.waiter("p:next");
        guard.run(change);
        guard.fill("p:next", "v", &reader.read().token());
        guard.fill("p:first", "v", &token);
        for field in ["guard_loading", "guard_waiters", "guard_queued"] {
            assert_eq!(guard.info(field), 0, "{field} after {change}");
        }
    }
}

#[test]
fn a_new_budget_counts_the_loads_that_are_already_open() {
    for changes in [
        &["GUARD.POLICY SET p: MAXLOADS 2"][..],
        &[
            "GUARD.POLICY SET p: MAXLOADS 9",
            "GUARD.POLICY DEL p:",
            "GUARD.POLICY SET p: MAXLOADS 2",
        ],
        &[r"CONFIG SET guard.policies p:\x20MAXLOADS\x202"],
    ] {
        let guard = Guard::start();
        let token = guard.lease("p:a");
        guard.run("GUARD.MGET 3 p:b p:c other HOLD 1h");
        guard.pipeline(changes);
        assert_eq!(guard.stat("p:", "loading"), 2, "{changes:?}");
        assert_eq!(guard.stat("other", "loading"), 1, "{changes:?}");
        assert_limited(&guard, "p:next");
        guard.fill("p:a", "v", &token);
        guard.lease("p:next");
        assert_limited(&guard, "p:last");
    }
}
