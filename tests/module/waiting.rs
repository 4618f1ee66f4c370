//! `WAIT`, and guarantee 4: every waiter gets exactly one reply, and never goes to the origin.

use std::thread::sleep;
use std::time::Duration;

use crate::support::*;

#[test]
fn a_crowd_costs_one_load_and_one_command_each() {
    let guard = Guard::start();
    let readers: Vec<Client> = (0..200).map(|_| guard.connect()).collect();
    let token = guard.lease("k");
    for reader in &readers {
        reader.send("GUARD.GET k WAIT 1h");
    }
    wait_until("all readers wait", || {
        guard.explain("k", "waiters") == "200"
    });
    guard.fill("k", "v", &token);
    for reader in &readers {
        assert_eq!(reader.read_last(), "hit v");
    }
    assert_eq!(guard.info("guard_loads"), 1);
    assert_eq!(guard.info("guard_loads_saved"), 200);
}

#[test]
fn a_null_fill_answers_the_waiters() {
    let guard = Guard::start();
    let token = guard.lease("k");
    let waiter = guard.waiter("k");
    guard.ok(format!("GUARD.SETNULL k LEASE {token}"));
    assert_eq!(waiter.read_last(), "null cached");
}

#[test]
fn an_unconditional_write_answers_the_waiters() {
    let guard = Guard::start();
    for (key, write, answer) in [
        ("a", "GUARD.SETJ a v", "hit v"),
        ("b", "GUARD.SETNULL b", "null cached"),
    ] {
        let token = guard.lease(key);
        let waiter = guard.waiter(key);
        guard.ok(write);
        assert_eq!(waiter.read_last(), answer);
        assert_eq!(guard.fill(key, "older", &token), "FENCED");
    }
}

#[test]
fn an_unconditional_write_answers_the_waiters_of_invalidated_loads_too() {
    let guard = Guard::start();
    guard.lease("k");
    let early = guard.waiter("k");
    guard.run("GUARD.DEL k");
    guard.lease("k");
    let late = guard.waiter("k");
    guard.ok("GUARD.SETJ k v");
    assert_eq!(early.read_last(), "hit v");
    assert_eq!(late.read_last(), "hit v");
}

#[test]
fn a_value_received_by_waiting_may_not_be_kept_locally() {
    let guard = Guard::start();
    let token = guard.lease("k");
    let waiter = guard.waiter("k WITHTTL");
    guard.fill("k", "v", &token);
    assert_eq!(waiter.read_last(), "hit v 0");
}

#[test]
fn running_out_of_time_gives_retry_and_no_lease() {
    let guard = Guard::start();
    let token = guard.lease("k");
    let waiter = guard.connect();
    assert_eq!(
        waiter.run("GUARD.GET k WAIT 100ms").retry_reason(),
        "loading"
    );
    assert_eq!(guard.info("guard_waiters"), 0);
    assert_eq!(guard.fill("k", "v", &token), "OK");
    assert_eq!(waiter.run("PING"), "PONG");
}

#[test]
fn each_waiter_keeps_its_own_deadline() {
    let guard = Guard::start();
    let token = guard.lease("k");
    let patient = guard.waiter("k");
    assert_eq!(
        guard.connect().run("GUARD.GET k WAIT 10ms").retry_reason(),
        "loading"
    );
    guard.fill("k", "v", &token);
    assert_eq!(patient.read_last(), "hit v");
}

#[test]
fn a_timeout_that_races_a_fill_gives_exactly_one_reply() {
    let guard = Guard::start();
    let waiters: Vec<Client> = (0..8).map(|_| guard.connect()).collect();
    for round in 0..100 {
        let key = format!("k{round}");
        let token = guard.lease(&key);
        for (index, waiter) in waiters.iter().enumerate() {
            waiter.send(format!("GUARD.GET {key} WAIT {}ms", 1 + index % 4));
        }
        // Moves the fill across the deadlines. Either order is right.
        sleep(Duration::from_millis(round % 4));
        guard.fill(&key, "v", &token);
        for waiter in &waiters {
            let reply = waiter.read_last();
            assert!(reply == "hit v" || reply.retry_reason() == "loading");
        }
    }
}

#[test]
fn commands_pipelined_behind_a_wait_are_answered_in_order() {
    let guard = Guard::start();
    let (first, second) = (guard.lease("a"), guard.lease("b"));
    let reader = guard.waiter("a");
    reader.send("GUARD.GET b WAIT 1h");
    guard.fill("a", "1", &first);
    wait_until("the second read waits", || {
        guard.explain("b", "waiters") == "1"
    });
    guard.fill("b", "2", &second);
    assert_eq!(reader.read(), "hit 1");
    assert_eq!(reader.read_last(), "hit 2");
}

#[test]
fn a_loader_that_reads_its_own_key_is_answered_at_once() {
    let guard = Guard::start();
    guard.lease("k");
    assert_eq!(guard.run("GUARD.GET k WAIT 1h").retry_reason(), "loading");
}

#[test]
fn two_loaders_that_want_each_others_keys_do_not_block() {
    let guard = Guard::start();
    let (a, b) = (guard.connect(), guard.connect());
    a.lease("x");
    b.lease("y BIND");
    assert_eq!(a.run("GUARD.GET y WAIT 1h").retry_reason(), "loading");
    assert_eq!(b.run("GUARD.GET x WAIT 1h").retry_reason(), "loading");
}

#[test]
fn a_waiter_that_takes_over_blocks_no_more() {
    let guard = Guard::start();
    guard.lease("other");
    let token = guard.lease("k");
    let heir = guard.waiter("k");
    heir.send("GUARD.GET other WAIT 1h");
    guard.ok(format!("GUARD.RELEASE k {token}"));
    assert_eq!(heir.read()[0], "lease");
    assert_eq!(heir.read().retry_reason(), "loading");
}

#[test]
fn a_connection_can_wait_again_once_its_lease_has_ended() {
    let guard = Guard::start();
    guard.lease("slow");
    let endings = [
        ("filled", "GUARD.SETJ KEY v LEASE TOKEN", guard.connect()),
        ("released", "GUARD.RELEASE KEY TOKEN", guard.connect()),
        ("failed", "GUARD.FAIL KEY TOKEN", guard.connect()),
    ];
    for (key, ending, loader) in &endings {
        let token = loader.lease(key);
        guard.ok(ending.replace("KEY", key).replace("TOKEN", &token));
        guard.block(loader, "slow");
    }
}

#[test]
fn a_connection_can_wait_again_once_its_lease_has_lapsed() {
    let guard = Guard::start();
    guard.lease("slow");
    let loader = guard.connect();
    guard.lapse("k", &loader.lease("k"));
    guard.block(&loader, "slow");
}

#[test]
fn a_waiter_that_disconnects_is_forgotten() {
    let guard = Guard::start();
    let token = guard.lease("k");
    let (gone, staying) = (guard.waiter("k"), guard.waiter("k"));
    drop(gone);
    wait_until("the waiter is gone", || {
        guard.explain("k", "waiters") == "1"
    });
    guard.ok(format!("GUARD.RELEASE k {token}"));
    assert_eq!(staying.read_last()[0], "lease");
}

#[test]
fn a_fenced_fill_answers_only_those_who_asked_before_the_invalidation() {
    let guard = Guard::start();
    for (key, invalidate) in [("a", "GUARD.DEL a"), ("b", "DEL b"), ("c", "FLUSHALL")] {
        let old = guard.lease(key);
        let early = guard.waiter(key);
        guard.run(invalidate);
        let new = guard.lease(key);
        let late = guard.waiter(key);

        assert_eq!(guard.fill(key, "old", &old), "FENCED");
        assert_eq!(early.read_last(), "hit old");
        assert_eq!(guard.fill(key, "new", &new), "OK");
        assert_eq!(late.read_last(), "hit new");
    }
}

#[test]
fn an_invalidated_load_gives_no_further_lease() {
    let guard = Guard::start();
    for (key, invalidate, lose) in [
        ("a", "GUARD.DEL a", "GUARD.RELEASE a TOKEN"),
        ("b", "DEL b", "GUARD.RELEASE b TOKEN"),
        ("c", "GUARD.DEL c", "QUIT"),
    ] {
        let loader = guard.connect();
        let token = loader.lease(format!("{key} BIND"));
        let waiter = guard.waiter(key);
        guard.run(invalidate);
        loader.run(lose.replace("TOKEN", &token));
        assert_eq!(
            waiter.read_last(),
            "retry 0 loading",
            "{invalidate}, {lose}"
        );
    }
}
