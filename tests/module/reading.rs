//! `GUARD.GET` and `GUARD.PEEK` without blocking.

use crate::support::*;

#[test]
fn a_miss_leases_and_its_fill_is_the_next_hit() {
    let guard = Guard::start();
    let token = guard.lease("k");
    assert_eq!(guard.fill("k", "v", &token), "OK");
    assert_eq!(guard.run("GUARD.GET k"), "hit v");
    assert_eq!(guard.run("GUARD.PEEK k"), "hit v");
}

#[test]
fn a_null_marker_answers_for_an_absent_row() {
    let guard = Guard::start();
    let token = guard.lease("k");
    guard.ok(format!("GUARD.SETNULL k LEASE {token}"));
    assert_eq!(guard.run("GUARD.GET k"), "null cached");
    assert_eq!(guard.run("GUARD.PEEK k"), "null cached");
}

#[test]
fn a_second_reader_is_told_when_to_retry() {
    let guard = Guard::start();
    guard.lease("k");
    let reply = guard.connect().run("GUARD.GET k");
    assert_eq!(reply.retry_reason(), "loading");
    assert!((1..=HOUR).contains(&reply[1].int()), "{reply}");
}

#[test]
fn an_empty_value_is_not_a_null() {
    let guard = Guard::start();
    guard.ok(r#"GUARD.SETJ k """#);
    let reply = guard.run("GUARD.GET k");
    assert_eq!(reply[0], "hit");
    assert_eq!(reply[1].bytes(), b"");
}

#[test]
fn keys_and_values_are_any_bytes() {
    let guard = Guard::start();
    let every_byte = escaped(&Vec::from_iter(0..=255));
    for key in [r#""""#, r"\x00", r"\xff\xfe\x0d\x0a", "WAIT", &every_byte] {
        let token = guard.lease(key);
        assert_eq!(guard.fill(key, &every_byte, &token), "OK");
        let reply = guard.run(format!("GUARD.GET {key}"));
        assert_eq!(reply[1].bytes(), Vec::from_iter(0..=255), "{key}");
    }
}

#[test]
fn a_value_that_is_itself_an_entry_comes_back_whole() {
    let guard = Guard::start();
    guard.ok("GUARD.SETNULL inner");
    let entry = guard.run("GET inner");
    guard.ok(format!("GUARD.SETJ outer {}", escaped(entry.bytes())));
    assert_eq!(guard.run("GUARD.GET outer")[1].bytes(), entry.bytes());
}

#[test]
fn a_large_value_comes_back_whole() {
    let guard = Guard::start();
    let value = "0123456789abcdef".repeat(1 << 17);
    guard.ok(format!("GUARD.SETJ k {value}"));
    assert!(guard.run("GUARD.GET k")[1].bytes() == value.as_bytes());
}

#[test]
fn a_plain_string_reads_as_a_hit_and_is_left_alone() {
    let guard = Guard::start();
    for value in ["short", "12345", "-1", &"long".repeat(50)] {
        guard.ok(format!("SET k {value}"));
        assert_eq!(guard.run("GUARD.GET k"), format!("hit {value}"));
        assert_eq!(guard.run("GUARD.PEEK k"), format!("hit {value}"));
        assert_eq!(guard.run("GET k"), value);
        assert_eq!(guard.run("TTL k"), "-1");
    }
}

#[test]
fn a_counter_still_counts_after_a_guarded_read() {
    let guard = Guard::start();
    guard.run("INCR a");
    guard.run("INCR b");
    assert_eq!(guard.run("GUARD.GET a"), "hit 1");
    assert_eq!(guard.run("INCR a"), "2");
    assert_eq!(guard.run("GUARD.GET b"), "hit 1");
}

#[test]
fn command_and_option_names_ignore_case_and_order() {
    let guard = Guard::start();
    let token = guard.run("guard.get k withttl bInD hold 1h Wait 0").token();
    guard.ok(format!(
        "Guard.Setj k v ahead 1m stale 1m jitter 0 ttl 1h lag 0 lease {token}"
    ));
    assert_eq!(guard.run("guard.peek k"), "hit v");
}

#[test]
fn peek_takes_no_lease_and_writes_nothing() {
    let guard = Guard::start();
    guard.make_stale("old", "v");
    let before = guard.snapshot();
    assert_eq!(guard.run("GUARD.PEEK missing"), "miss");
    assert_eq!(guard.run("GUARD.PEEK old"), "stale v");
    assert_eq!(guard.snapshot(), before);
    assert_eq!(guard.run("GUARD.GET old")[0], "refresh");
}

#[test]
fn peek_sees_a_key_being_loaded_as_a_miss() {
    let guard = Guard::start();
    guard.lease("k");
    assert_eq!(guard.run("GUARD.PEEK k"), "miss");
}

#[test]
fn withttl_gives_the_time_until_a_refresh_is_due() {
    let guard = Guard::start();
    guard.ok("GUARD.SETJ plainly v TTL 2h JITTER 0 STALE 5h");
    guard.ok("GUARD.SETJ early v TTL 2h JITTER 0 AHEAD 30m");
    guard.ok("SET native v EX 3600");
    assert_about(guard.run("GUARD.GET plainly WITHTTL")[2].int(), 2 * HOUR);
    assert_about(guard.run("GUARD.GET early WITHTTL")[2].int(), 90 * MINUTE);
    assert_about(guard.run("GUARD.GET native WITHTTL")[2].int(), HOUR);
}

#[test]
fn withttl_of_a_string_without_expiry_is_not_negative() {
    let guard = Guard::start();
    guard.ok("SET k v");
    assert!(guard.run("GUARD.GET k WITHTTL")[2].int() >= 0);
}

#[test]
fn withttl_changes_no_other_reply() {
    let guard = Guard::start();
    guard.ok("GUARD.SETNULL absent");
    guard.make_stale("old", "v");
    assert_eq!(guard.run("GUARD.GET absent WITHTTL"), "null cached");
    assert_eq!(guard.run("GUARD.GET new WITHTTL").items().len(), 2);
    assert_eq!(guard.run("GUARD.GET old WITHTTL HOLD 1h").items().len(), 3);
    assert_eq!(guard.run("GUARD.GET old WITHTTL"), "stale v");
}

#[test]
fn each_database_has_its_own_leases() {
    let guard = Guard::start();
    let other = guard.connect();
    other.ok("SELECT 1");
    let (token, other_token) = (guard.lease("k"), other.lease("k"));
    assert_eq!(other.fill("k", "wrong", &token), "FENCED");
    assert_eq!(other.fill("k", "one", &other_token), "OK");
    assert_eq!(guard.fill("k", "zero", &token), "OK");
    assert_eq!(guard.run("GUARD.GET k"), "hit zero");
    assert_eq!(other.run("GUARD.GET k"), "hit one");
}

#[test]
fn a_hit_counts_as_a_use_of_the_key_when_the_server_picks_one_to_evict() {
    let guard =
        Guard::with_config("maxmemory-policy allkeys-lfu\nlfu-log-factor 0\nlfu-decay-time 0");
    guard.ok("GUARD.SETJ k v");
    let uses = guard.run("OBJECT FREQ k").int();
    guard.pipeline(["GUARD.GET k", "GUARD.MGET 1 k", "GUARD.PEEK k"]);
    assert_eq!(guard.run("OBJECT FREQ k"), uses + 3);
    assert_eq!(guard.run("GUARD.EXPLAIN k")["state"], "fresh");
    assert_eq!(guard.run("OBJECT FREQ k"), uses + 3);
}

#[test]
fn a_hit_allocates_nothing() {
    let guard = Guard::with_policies(&[r"p: MATCH \d+ MAXLOADS 4 BREAKER 50%"]);
    guard.seal_gate("p:", ["1"]);
    guard.ok("GUARD.SETJ p:1 v");
    guard.ok("SET native v");
    let allocations_during = |line: &str, times: usize| {
        let before = guard.info("guard_allocations");
        guard.pipeline(vec![line; times]);
        guard.info("guard_allocations") - before
    };
    assert!(
        guard.info("guard_allocations") > 0,
        "the counter does not count"
    );
    for line in [
        "GUARD.GET p:1",
        "GUARD.GET p:1 WAIT 1s HOLD 5s BIND WITHTTL",
        "GUARD.GET native",
        "GUARD.PEEK p:1",
    ] {
        // INFO itself allocates, a little more as its numbers grow.
        let baseline = allocations_during("PING", 1);
        assert!(allocations_during(line, 5_000) < baseline + 50, "{line}");
    }
}

#[test]
fn bare_makes_a_hit_the_value_alone_and_changes_no_other_reply() {
    let guard = Guard::start();
    guard.ok("GUARD.SETNULL absent");
    guard.make_stale("old", "w");
    guard.refresh("old", "w");
    let token = guard.lease("k");
    let waiter = guard.waiter("k BARE");
    guard.ticket("k BARE", "box", "t");
    guard.fill("k", "v", &token);

    let value = Reply::Text(b"v".into());
    assert_eq!(waiter.read_last(), value);
    assert_eq!(guard.run("GUARD.GET k BARE"), value);
    assert_eq!(
        guard.run("GUARD.MGET 3 k absent old BARE"),
        "v [null cached] [stale w]"
    );
    assert_eq!(guard.listen("box"), "[k [hit v] [t]]");
}
