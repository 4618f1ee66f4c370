//! `GUARD.MGET`.

use crate::support::*;

#[test]
fn each_key_gets_its_own_reply_in_order() {
    let guard = Guard::with_policies(&[r"id: MATCH \d+"]);
    guard.ok("GUARD.SETJ fresh v");
    guard.ok("GUARD.SETNULL absent");
    guard.make_stale("old", "was");
    guard.connect().lease("loading");
    let reply = guard.run("GUARD.MGET 7 fresh absent id:x old old new loading HOLD 1h");
    assert_eq!(reply[0], "hit v");
    assert_eq!(reply[1], "null cached");
    assert_eq!(reply[2], "null invalid");
    assert_eq!(reply[4], "stale was");
    assert_eq!(reply[6].retry_reason(), "loading");
    assert_eq!(guard.fill("old", "is", &reply[3].token()), "OK");
    assert_eq!(guard.fill("new", "v", &reply[5].token()), "OK");
}

#[test]
fn a_key_named_twice_is_leased_once() {
    let guard = Guard::start();
    let reply = guard.run("GUARD.MGET 2 k k HOLD 1h");
    assert_eq!(reply[0][0], "lease");
    assert_eq!(reply[1].retry_reason(), "loading");
}

#[test]
fn keys_may_be_named_like_options() {
    let guard = Guard::start();
    guard.ok("GUARD.SETJ BIND a");
    guard.ok("GUARD.SETJ WITHTTL b");
    assert_eq!(guard.run("GUARD.MGET 2 BIND WITHTTL"), "[hit a] [hit b]");
}

#[test]
fn options_apply_to_every_key() {
    let guard = Guard::start();
    guard.ok("GUARD.SETJ fresh v TTL 1h JITTER 0");
    let loader = guard.connect();
    let reply = loader.run("GUARD.MGET 3 a b fresh HOLD 2h BIND WITHTTL");
    assert_about(reply[2][2].int(), HOUR);
    assert_about(guard.explain("a", "lease_ms").int(), 2 * HOUR);
    assert_about(guard.explain("b", "lease_ms").int(), 2 * HOUR);

    let waiters = [guard.waiter("a"), guard.waiter("b")];
    drop(loader);
    for waiter in waiters {
        assert_eq!(waiter.read()[0], "lease");
    }
}

#[test]
fn opposite_batches_load_each_key_once() {
    let guard = Guard::start();
    let (left, right) = (guard.connect(), guard.connect());
    for round in 0..50 {
        left.send(format!("GUARD.MGET 2 a{round} b{round} HOLD 1h"));
        right.send(format!("GUARD.MGET 2 b{round} a{round} HOLD 1h"));
        let (left, right) = (left.read(), right.read());
        for pair in [[&left[0], &right[1]], [&left[1], &right[0]]] {
            assert_eq!(count(pair, "lease"), 1, "{pair:?}");
            assert_eq!(count(pair, "retry"), 1, "{pair:?}");
        }
    }
}

#[test]
fn a_token_fills_only_its_own_key() {
    let guard = Guard::start();
    let reply = guard.run("GUARD.MGET 2 a b HOLD 1h");
    let token = reply[0].token();
    assert_eq!(guard.fill("b", "wrong", &token), "FENCED");
    assert_eq!(guard.run(format!("GUARD.RELEASE b {token}")), "LOST");
    assert_eq!(guard.fill("a", "right", &token), "OK");
}

#[test]
fn the_largest_batch_gets_all_its_hits_and_its_leases_in_parts() {
    let guard = Guard::start();
    let mut missing = numbered("k", 0..10_000);
    let whole = format!("GUARD.MGET 10000 {}", missing.join(" "));
    for leases in [3000, 3000, 3000, 1000] {
        let reply = guard.run(&whole);
        assert_eq!(count(reply.items(), "lease"), leases);
        let leased = reply.items().iter().filter(|reply| reply[0] == "lease");
        let fill =
            |(key, lease): (_, &Reply)| format!("GUARD.SETJ {key} v LEASE {}", lease.token());
        guard.pipeline(missing.drain(..leases).zip(leased).map(fill));
        assert_eq!(count(reply.items(), "retry"), missing.len());
    }
    assert_eq!(count(guard.run(&whole).items(), "hit"), 10_000);
}

#[test]
fn keys_past_two_megabytes_are_told_to_ask_again() {
    let guard = Guard::start();
    let keys = numbered(&"k".repeat((64 << 10) - 2), 10..50);
    let reply = guard.run(format!("GUARD.MGET 40 {}", keys.join(" ")));
    assert_eq!(count(reply.items(), "lease"), 32);
    assert_eq!(reply[39].retry_reason(), "limit");
    assert_eq!(guard.info("guard_retry_limit"), 8);
}
