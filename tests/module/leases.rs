//! `HOLD`, `BIND`, `RENEW`, `RELEASE` and `FAIL`, and guarantee 1: one loader.

use std::collections::HashSet;

use crate::support::*;

const ENDINGS: [&str; 3] = ["GUARD.RENEW", "GUARD.RELEASE", "GUARD.FAIL"];

fn assert_lost(guard: &Guard, key: &str, token: &str) {
    for command in ENDINGS {
        assert_eq!(
            guard.run(format!("{command} {key} {token}")),
            "LOST",
            "{command}"
        );
    }
}

#[test]
fn tokens_are_printable_and_never_reused() {
    let guard = Guard::start();
    let mut seen = HashSet::new();
    for _ in 0..500 {
        let token = guard.lease("k");
        assert!(
            token.bytes().all(|byte| byte.is_ascii_alphanumeric()),
            "{token}"
        );
        guard.ok(format!("GUARD.RELEASE k {token}"));
        assert!(seen.insert(token));
    }
}

#[test]
fn a_token_of_another_server_is_unknown() {
    let (guard, other) = (Guard::start(), Guard::start());
    let (own, foreign) = (guard.lease("k"), other.lease("k"));
    assert_eq!(guard.fill("k", "v", &foreign), "FENCED");
    assert_lost(&guard, "k", &foreign);
    assert_eq!(guard.fill("k", "v", &own), "OK");
}

#[test]
fn a_made_up_token_is_unknown_and_disturbs_nothing() {
    let guard = Guard::start();
    let own = guard.lease("k");
    for token in [
        "0",
        r#""""#,
        r"\xff\x00",
        &"0".repeat(24),
        &own[1..],
        &format!("{own}0"),
    ] {
        assert_eq!(guard.fill("k", "v", token), "FENCED");
        assert_eq!(guard.fill("missing", "v", token), "FENCED");
        assert_lost(&guard, "k", token);
    }
    assert_eq!(guard.run("EXISTS missing"), "0");
    assert_eq!(guard.fill("k", "v", &own), "OK");
}

#[test]
fn any_connection_may_fill() {
    let guard = Guard::start();
    let loader = guard.connect();
    assert_eq!(guard.fill("a", "v", &loader.lease("a")), "OK");
    assert_eq!(guard.fill("b", "v", &loader.lease("b BIND")), "OK");
}

#[test]
fn a_lapse_wakes_a_waiter_with_no_new_request() {
    let guard = Guard::start();
    guard.connect().run("GUARD.GET k HOLD 200ms").token();
    assert_eq!(guard.run("GUARD.GET k WAIT 1h")[0], "lease");
}

#[test]
fn only_the_longest_waiter_takes_over_from_a_lost_holder() {
    let guard = Guard::start();
    for (key, loss) in [
        ("a", "GUARD.RENEW a TOKEN HOLD 20ms"),
        ("b", "GUARD.RELEASE b TOKEN"),
        ("c", "QUIT"),
    ] {
        let holder = guard.connect();
        let token = holder.lease(format!("{key} BIND"));
        let [first, second, third] = [(); 3].map(|()| guard.waiter(key));
        holder.ok(loss.replace("TOKEN", &token));

        let inherited = first.read_last().token();
        assert_ne!(inherited, token);
        assert_eq!(guard.explain(key, "waiters"), "2");
        assert_eq!(guard.fill(key, "v", &inherited), "OK");
        assert_eq!(second.read_last(), "hit v");
        assert_eq!(third.read_last(), "hit v");
    }
}

#[test]
fn a_takeover_uses_the_waiters_own_hold_and_bind() {
    let guard = Guard::start();
    let token = guard.lease("k");
    let heir = guard.waiter("k HOLD 5h BIND");
    let next = guard.waiter("k");
    guard.ok(format!("GUARD.RELEASE k {token}"));
    heir.read().token();
    assert_about(guard.explain("k", "lease_ms").int(), 5 * HOUR);
    drop(heir);
    assert_eq!(next.read_last()[0], "lease");
}

#[test]
fn a_bound_lease_lapses_when_its_connection_closes() {
    let guard = Guard::start();
    let token = guard.connect().lease("k BIND");
    wait_until("the lease lapses", || guard.explain("k", "lease_ms") == "0");
    assert_ne!(guard.lease("k"), token);
}

#[test]
fn an_unbound_lease_outlives_its_connection() {
    let guard = Guard::start();
    let token = guard.connect().lease("k");
    wait_until("the loader is gone", || {
        guard.info("connected_clients") == 1
    });
    assert_eq!(guard.run("GUARD.GET k").retry_reason(), "loading");
    guard.ok(format!("GUARD.RENEW k {token}"));
}

#[test]
fn an_old_holder_cannot_disturb_its_successor() {
    let guard = Guard::start();
    let holder = guard.connect();
    let old = holder.lease("k BIND");
    guard.lapse("k", &old);
    let new = guard.lease("k");
    let waiter = guard.waiter("k");

    assert_lost(&guard, "k", &old);
    drop(holder);
    wait_until("the old holder is gone", || {
        guard.info("connected_clients") == 2
    });
    assert_about(guard.explain("k", "lease_ms").int(), HOUR);
    assert_eq!(guard.fill("k", "v", &new), "OK");
    assert_eq!(waiter.read_last(), "hit v");
}

#[test]
fn a_lapsed_lease_may_still_fill() {
    let guard = Guard::start();
    let token = guard.run("GUARD.GET k HOLD 1ms").token();
    wait_until("the lease lapses", || guard.explain("k", "lease_ms") == "0");
    assert!(
        guard.run("PTTL k").int() > MINUTE / 2,
        "the key must cover a late fill"
    );
    assert_eq!(guard.fill("k", "late", &token), "OK");
    assert_eq!(guard.run("GUARD.GET k"), "hit late");
}

#[test]
fn the_first_fill_wins_whichever_lease_it_has() {
    let guard = Guard::start();
    for (key, winner) in [("a", 0), ("b", 1), ("c", 2)] {
        let tokens = [true, true, false].map(|lapses| {
            let token = guard.lease(key);
            if lapses {
                guard.lapse(key, &token);
            }
            token
        });
        let waiter = guard.waiter(key);
        assert_eq!(guard.fill(key, "first", &tokens[winner]), "OK");
        assert_eq!(waiter.read_last(), "hit first");
        for token in &tokens {
            assert_eq!(guard.fill(key, "second", token), "FENCED");
            assert_lost(&guard, key, token);
        }
        assert_eq!(guard.run(format!("GUARD.GET {key}")), "hit first");
    }
    assert_eq!(guard.info("guard_loading"), 0);
}

#[test]
fn renew_extends_the_lease_and_its_key() {
    let guard = Guard::start();
    let token = guard.lease("k");
    guard.ok(format!("GUARD.RENEW k {token} HOLD 9h"));
    assert_about(guard.explain("k", "lease_ms").int(), 9 * HOUR);
    assert!(guard.run("PTTL k").int() > 9 * HOUR);
}

#[test]
fn renew_defaults_to_the_hold_that_the_lease_was_taken_with() {
    let guard = Guard::start();
    let token = guard.lease("k HOLD 3h");
    guard.ok(format!("GUARD.RENEW k {token} HOLD 1h"));
    guard.ok(format!("GUARD.RENEW k {token}"));
    assert_about(guard.explain("k", "lease_ms").int(), 3 * HOUR);
}

#[test]
fn renew_brings_back_a_lapsed_lease_that_nobody_took_if_the_budget_allows() {
    let guard = Guard::with_policies(&["p: MAXLOADS 1"]);
    let token = guard.lease("p:k");
    guard.lapse("p:k", &token);
    guard.ok(format!("GUARD.RENEW p:k {token}"));
    assert_eq!(guard.run("GUARD.GET p:k").retry_reason(), "loading");

    guard.lapse("p:k", &token);
    guard.lease("p:other");
    assert_eq!(guard.run(format!("GUARD.RENEW p:k {token}")), "LOST");
    assert_eq!(guard.fill("p:k", "v", &token), "OK");
}

#[test]
fn renew_does_not_bring_back_an_invalidated_key() {
    let guard = Guard::start();
    let token = guard.lease("k");
    guard.run("DEL k");
    guard.run(format!("GUARD.RENEW k {token}"));
    assert_eq!(guard.run("EXISTS k"), "0");
    assert_eq!(guard.fill("k", "v", &token), "FENCED");
}

#[test]
fn ending_a_lease_leaves_a_newer_plain_string_alone() {
    let guard = Guard::start();
    for command in ENDINGS {
        let token = guard.lease(command);
        guard.ok(format!("SET {command} newer"));
        guard.run(format!("{command} {command} {token}"));
        assert_eq!(guard.run(format!("GET {command}")), "newer");
        assert_eq!(guard.run(format!("TTL {command}")), "-1");
    }
}

#[test]
fn a_release_with_no_waiters_leaves_nothing_behind() {
    let guard = Guard::start();
    let token = guard.lease("k");
    guard.ok(format!("GUARD.RELEASE k {token}"));
    assert_eq!(guard.run("DBSIZE"), "0");
    assert_eq!(guard.info("guard_flights"), 0);
    assert_lost(&guard, "k", &token);
    assert_eq!(guard.fill("k", "v", &token), "FENCED");
}

#[test]
fn a_failure_answers_all_waiters_at_once_and_stores_nothing() {
    let guard = Guard::start();
    let token = guard.lease("k");
    let waiters: Vec<Client> = (0..500).map(|_| guard.waiter("k")).collect();
    guard.ok(format!("GUARD.FAIL k {token} BACKOFF 1h"));
    for waiter in &waiters {
        assert_eq!(waiter.read_last().retry_reason(), "failed");
    }
    assert_eq!(guard.run("GUARD.PEEK k"), "miss");
    assert_eq!(guard.info("guard_loads"), 1);
    assert_lost(&guard, "k", &token);
}

#[test]
fn no_lease_is_given_during_the_backoff() {
    let guard = Guard::start();
    guard.fail("k", "BACKOFF 30m");
    let reply = guard.run("GUARD.GET k WAIT 1h");
    assert_eq!(reply.retry_reason(), "failed");
    assert_about(reply[1].int(), 30 * MINUTE);
    assert_about(guard.explain("k", "backoff_ms").int(), 30 * MINUTE);
    assert!(guard.run("PTTL k").int() >= guard.explain("k", "backoff_ms").int());
}

#[test]
fn a_backoff_of_zero_allows_the_next_lease_at_once() {
    let guard = Guard::start();
    guard.fail("k", "BACKOFF 0");
    guard.lease("k");
}

#[test]
fn a_write_is_read_during_the_backoff() {
    let guard = Guard::start();
    guard.fail("k", "BACKOFF 1h");
    guard.ok("GUARD.SETJ k v");
    assert_eq!(guard.run("GUARD.GET k"), "hit v");
}
