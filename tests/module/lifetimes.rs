//! `TTL`, `JITTER`, `STALE` and `AHEAD`, and guarantee 5: nothing lives forever.

use crate::support::*;

/// The freshness of each of 1,000 keys that were written together.
fn freshness_of_many(guard: &Guard, write: &str) -> Vec<i64> {
    let keys = numbered("k", 0..1_000);
    let lines = keys
        .iter()
        .flat_map(|key| [write.replace("KEY", key), format!("GUARD.EXPLAIN {key}")]);
    guard
        .at_once(lines)
        .chunks(2)
        .map(|pair| pair[1]["fresh_ms"].int())
        .collect()
}

#[track_caller]
fn assert_even(freshness: &[i64], ttl: i64, window: i64) {
    let mut fifths = [0; 5];
    for &ms in freshness {
        assert!(
            (ttl - 1_000..=ttl + window).contains(&ms),
            "{ms} is outside the window"
        );
        fifths[((ms - ttl) * 5 / window).clamp(0, 4) as usize] += 1;
    }
    assert!(fifths.iter().all(|&keys| keys <= 205), "{fifths:?}");
}

#[test]
fn every_spelling_of_a_ttl_means_the_same() {
    let guard = Guard::start();
    for ttl in [
        "EX 86400",
        "PX 86400000",
        "TTL 86400000ms",
        "TTL 86400s",
        "TTL 1440m",
        "TTL 24h",
        "TTL 1d",
    ] {
        for write in ["GUARD.SETJ k v", "GUARD.SETNULL k"] {
            guard.ok(format!("{write} {ttl} JITTER 0"));
            assert_about(guard.explain("k", "fresh_ms").int(), 24 * HOUR);
            assert_about(guard.run("PTTL k").int(), 24 * HOUR);
        }
    }
}

#[test]
fn by_default_values_live_ten_minutes_and_markers_one_plus_a_tenth() {
    let guard = Guard::start();
    assert_even(
        &freshness_of_many(&guard, "GUARD.SETJ KEY v"),
        10 * MINUTE,
        MINUTE,
    );
    assert_even(
        &freshness_of_many(&guard, "GUARD.SETNULL KEY"),
        MINUTE,
        MINUTE / 10,
    );
}

#[test]
fn jitter_is_spread_evenly_over_its_window() {
    let guard = Guard::start();
    for (write, window) in [
        ("GUARD.SETJ KEY v TTL 2h JITTER 5h", 5 * HOUR),
        ("GUARD.SETJ KEY v TTL 2h JITTER 50%", HOUR),
        ("GUARD.SETNULL KEY TTL 2h JITTER 1000%", 20 * HOUR),
    ] {
        assert_even(&freshness_of_many(&guard, write), 2 * HOUR, window);
    }
}

#[test]
fn jitter_stays_even_when_writes_to_other_prefixes_are_interleaved() {
    let guard = Guard::with_policies(&["a: TTL 1h JITTER 5h", "b:"]);
    let keys = numbered("a:", 0..1_000);
    guard.pipeline(keys.iter().flat_map(|key| {
        [
            vec![format!("GUARD.SETJ {key} v")],
            vec!["GUARD.SETJ b:1 v".into(); 54],
        ]
        .concat()
    }));
    let explained = guard.pipeline(keys.iter().map(|key| format!("GUARD.EXPLAIN {key}")));
    let mut fifths = [0; 5];
    for reply in explained {
        fifths[(reply["fresh_ms"].int() / HOUR - 1).clamp(0, 4) as usize] += 1;
    }
    assert!(fifths.iter().all(|&keys| keys <= 210), "{fifths:?}");
}

#[test]
fn the_longest_lifetimes_do_not_overflow() {
    let guard = Guard::start();
    guard.ok("GUARD.SETJ k v TTL 3650d JITTER 1000% STALE 3650d AHEAD 99%");
    assert!(guard.run("PTTL k").int() > 7_299 * 24 * HOUR);
    assert_eq!(guard.run("GUARD.GET k"), "hit v");
}

#[test]
fn an_entry_without_stale_just_expires() {
    let guard = Guard::start();
    guard.ok("GUARD.SETJ value v PX 20");
    guard.ok("GUARD.SETNULL marker PX 20");
    wait_until("both expire", || guard.run("EXISTS value marker") == 0);
    guard.lease("value");
    guard.lease("marker");
}

#[test]
fn the_header_takes_at_most_32_bytes() {
    let guard = Guard::start();
    guard.ok("GUARD.SETJ k 12345678 STALE 1h AHEAD 1m");
    assert!(guard.run("STRLEN k").int() <= 8 + 32);
}

#[test]
fn stale_keeps_a_value_usable_past_its_ttl() {
    let guard = Guard::start();
    guard.ok("GUARD.SETJ k v TTL 1h JITTER 0 STALE 2h");
    assert_about(guard.explain("k", "fresh_ms").int(), HOUR);
    assert_about(guard.explain("k", "usable_ms").int(), 3 * HOUR);
    assert_about(guard.run("PTTL k").int(), 3 * HOUR);
}

#[test]
fn one_reader_refreshes_while_the_rest_get_the_old_value_at_once() {
    let guard = Guard::start();
    guard.make_stale("k", "old");
    let token = guard.refresh("k", "old");
    for _ in 0..100 {
        assert_eq!(guard.connect().run("GUARD.GET k WAIT 1h"), "stale old");
    }
    assert_eq!(guard.fill("k", "new", &token), "OK");
    assert_eq!(guard.run("GUARD.GET k"), "hit new");
    assert_eq!(guard.info("guard_loads"), 1);
}

#[test]
fn a_refresh_may_find_that_the_row_is_gone() {
    let guard = Guard::start();
    guard.make_stale("k", "old");
    guard.ok(format!(
        "GUARD.SETNULL k LEASE {}",
        guard.refresh("k", "old")
    ));
    assert_eq!(guard.run("GUARD.GET k"), "null cached");
}

#[test]
fn a_failed_refresh_keeps_serving_the_old_value() {
    let guard = Guard::start();
    guard.make_stale("k", "old");
    guard.ok(format!(
        "GUARD.FAIL k {} BACKOFF 1h",
        guard.refresh("k", "old")
    ));
    assert_eq!(guard.run("GUARD.GET k"), "stale old");
}

#[test]
fn a_released_or_lapsed_refresh_passes_to_the_next_reader() {
    let guard = Guard::start();
    guard.make_stale("k", "old");
    guard.ok(format!("GUARD.RELEASE k {}", guard.refresh("k", "old")));
    guard.lapse("k", &guard.refresh("k", "old"));
    assert_eq!(guard.fill("k", "new", &guard.refresh("k", "old")), "OK");
}

#[test]
fn a_refresh_survives_the_entrys_last_deadline() {
    let guard = Guard::start();
    let token = wait_for_some("a refresh begins inside the short window", || {
        guard.ok("GUARD.SETJ k old PX 1 JITTER 0 STALE 300ms");
        wait_until("it is not fresh", || guard.explain("k", "state") != "fresh");
        let reply = guard.run("GUARD.GET k HOLD 1h");
        (reply[0] == "refresh").then(|| reply.token())
    });
    wait_until("the value is unusable", || {
        guard.run("GUARD.PEEK k") == "miss"
    });
    assert_eq!(guard.explain("k", "state"), "expired");
    assert_eq!(guard.connect().run("GUARD.GET k").retry_reason(), "loading");
    let waiter = guard.waiter("k");
    assert_eq!(guard.fill("k", "new", &token), "OK");
    assert_eq!(waiter.read_last(), "hit new");
}

#[test]
fn ahead_refreshes_a_value_that_is_still_fresh() {
    let guard = Guard::start();
    guard.ok("GUARD.SETJ k old TTL 1h JITTER 0 AHEAD 3599990ms");
    wait_until("the refresh is due", || {
        guard.explain("k", "fresh_ms").int() <= HOUR - 10
    });
    assert_eq!(guard.run("GUARD.PEEK k"), "hit old");
    let token = guard.refresh("k", "old");
    assert_eq!(guard.run("GUARD.GET k"), "hit old");
    assert_about(guard.run("GUARD.GET k WITHTTL")[2].int(), HOUR);
    assert_eq!(guard.fill("k", "new", &token), "OK");
    assert_eq!(guard.run("GUARD.GET k"), "hit new");
}

#[test]
fn ahead_may_be_a_share_of_the_ttl() {
    let guard = Guard::start();
    guard.ok("GUARD.SETJ k v TTL 4h JITTER 0 AHEAD 25%");
    assert_about(guard.run("GUARD.GET k WITHTTL")[2].int(), 3 * HOUR);
}

#[test]
fn an_ahead_from_elsewhere_that_is_too_long_becomes_half_the_ttl() {
    let guard = Guard::with_policies(&["a: TTL 9h AHEAD 5h JITTER 0", "b: TTL 2h JITTER 0"]);
    guard.ok("GUARD.SETJ a:1 v TTL 2h");
    guard.ok("GUARD.SETJ b:1 v AHEAD 5h");
    assert_about(guard.run("GUARD.GET a:1 WITHTTL")[2].int(), HOUR);
    assert_about(guard.run("GUARD.GET b:1 WITHTTL")[2].int(), HOUR);
}

#[test]
fn every_key_that_guard_writes_has_an_expiry() {
    let guard = Guard::start();
    guard.lease("leased");
    guard.ok(format!("GUARD.RENEW renewed {}", guard.lease("renewed")));
    guard.fail("failed", "BACKOFF 1h");
    guard.fill("filled", "v", &guard.lease("filled"));
    guard.run("GUARD.MGET 1 batched HOLD 1h");
    guard.ok("GUARD.SETNULL marker TTL 1h");
    guard.ok("SET overwritten v");
    guard.ok("GUARD.SETJ overwritten v");
    guard.ok("GUARD.SETJ softened v STALE 1h");
    guard.run("GUARD.SOFTDEL softened");
    guard.make_stale("refreshed", "v");
    guard.refresh("refreshed", "v");
    guard.lease("softened-load");
    guard.run("GUARD.SOFTDEL softened-load");

    let keys = guard.run("KEYS *").items().to_vec();
    assert_eq!(keys.len(), 10, "{keys:?}");
    for key in keys {
        assert!(guard.run(format!("PTTL {key}")).int() > 0, "{key}");
    }
}

#[test]
fn the_key_outlives_its_lease_and_its_waiters() {
    let guard = Guard::start();
    guard.lease("k HOLD 10m");
    assert!(guard.run("PTTL k").int() > 10 * MINUTE);
    let _waiter = guard.waiter("k HOLD 1s");
    assert!(guard.run("PTTL k").int() > HOUR);
}
