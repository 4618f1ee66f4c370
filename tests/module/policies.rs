//! `GUARD.POLICY`: defaults, inheritance and `MATCH`.

use crate::support::*;

#[track_caller]
fn assert_ttl(guard: &Guard, key: &str, options: &str, ttl: i64) {
    guard.ok(format!("GUARD.SETJ {key} v {options}"));
    assert_about(guard.explain(key, "fresh_ms").int(), ttl);
}

#[test]
fn a_policy_is_set_listed_replaced_and_deleted() {
    let guard = Guard::start();
    assert_eq!(guard.run("GUARD.POLICY GET p:"), Reply::Nil);
    assert!(guard.run("GUARD.POLICY LIST").items().is_empty());

    guard.ok("GUARD.POLICY SET p: TTL 5m");
    assert_eq!(
        guard.run("GUARD.POLICY GET p:").to_string().to_lowercase(),
        "ttl 5m"
    );
    assert_eq!(guard.run("GUARD.POLICY GET p:1"), Reply::Nil);

    guard.ok("guard.policy set p: maxloads 3");
    assert_eq!(
        guard.run("GUARD.POLICY LIST").to_string().to_lowercase(),
        "p: [maxloads 3]"
    );

    assert_eq!(guard.run("GUARD.POLICY DEL p:"), 1);
    assert_eq!(guard.run("GUARD.POLICY DEL p:"), 0);
    assert_eq!(guard.run(r#"GUARD.POLICY DEL """#), 0);
    assert!(guard.run("GUARD.POLICY LIST").items().is_empty());
}

#[test]
fn what_get_shows_can_be_set_again() {
    let guard = Guard::with_policies(&[
        r"a: TTL 90s JITTER 25% STALE 1h AHEAD 1500ms NULLTTL 5s HOLD 2s BACKOFF 0 MATCH \d+ MAXNULLS 7 MAXLOADS 8 RATE 9 BREAKER 50% COOLDOWN 1m",
    ]);
    let options = guard.run("GUARD.POLICY GET a:");
    assert_eq!(options.items().len(), 2 * 13);
    guard.ok(format!("GUARD.POLICY SET b: {options}"));
    assert_eq!(guard.run("GUARD.POLICY GET b:"), options);
}

#[test]
fn a_policy_supplies_every_default() {
    let guard = Guard::with_policies(&[
        "p: TTL 3h JITTER 0 STALE 1h AHEAD 1h NULLTTL 2h HOLD 5h BACKOFF 20m",
    ]);
    let token = guard.run("GUARD.GET p:1").token();
    assert_about(guard.explain("p:1", "lease_ms").int(), 5 * HOUR);
    guard.fill("p:1", "v", &token);
    assert_about(guard.explain("p:1", "fresh_ms").int(), 3 * HOUR);
    assert_about(guard.explain("p:1", "usable_ms").int(), 4 * HOUR);
    assert_about(guard.run("GUARD.GET p:1 WITHTTL")[2].int(), 2 * HOUR);

    guard.ok("GUARD.SETNULL p:2");
    assert_about(guard.run("PTTL p:2").int(), 2 * HOUR);
    guard.fail("p:3", "");
    assert_about(guard.explain("p:3", "backoff_ms").int(), 20 * MINUTE);
}

#[test]
fn the_longest_prefix_wins_and_inherits_only_from_the_empty_one() {
    let guard = Guard::with_policies(&[
        r#""" TTL 1h JITTER 0"#,
        "a:b:c: TTL 3h",
        "a: TTL 2h",
        "a:b: HOLD 1s",
    ]);
    for (key, policy, ttl) in [
        ("a", "", HOUR),
        ("A:1", "", HOUR),
        ("a:", "a:", 2 * HOUR),
        ("a:b", "a:", 2 * HOUR),
        ("a:z", "a:", 2 * HOUR),
        ("a:b:z", "a:b:", HOUR),
        ("a:b:c:1", "a:b:c:", 3 * HOUR),
    ] {
        assert_eq!(guard.explain(key, "policy"), policy);
        assert_ttl(&guard, key, "", ttl);
    }
}

#[test]
fn a_commands_own_option_beats_the_policy() {
    let guard = Guard::with_policies(&["p: TTL 3h JITTER 100% STALE 1h"]);
    assert_ttl(&guard, "p:1", "TTL 1h JITTER 0 STALE 0", HOUR);
    assert_about(guard.run("PTTL p:1").int(), HOUR);
}

#[test]
fn a_change_to_the_empty_prefix_reaches_the_policies_that_inherit_from_it() {
    let guard = Guard::with_policies(&["p: JITTER 0"]);
    guard.ok(r#"GUARD.POLICY SET "" TTL 2h"#);
    assert_ttl(&guard, "p:1", "", 2 * HOUR);
    assert_eq!(guard.run(r#"GUARD.POLICY DEL """#), 1);
    assert_ttl(&guard, "p:1", "", 10 * MINUTE);
}

#[test]
fn a_prefix_is_bytes_and_not_a_pattern() {
    let guard = Guard::with_policies(&["p* LITERAL", r"\xff\x00"]);
    assert_eq!(guard.explain("p1", "policy"), "");
    assert_eq!(guard.explain("p*1", "policy"), "p*");
    assert_eq!(guard.explain(r"\xff\x00id", "policy").bytes(), b"\xff\x00");
    assert_eq!(guard.explain(r"\xff\x01id", "policy"), "");
}

#[test]
fn match_must_cover_the_whole_id() {
    let guard = Guard::start();
    for (pattern, valid, invalid) in [
        (r"\d+", "1 007", r"x1 1x -1 1\x0a \x0a1 ١"),
        ("a|ab", "a ab", "abc ba b"),
        ("(?m)^a$", "a", r"a\x0ab b\x0aa"),
        ("(?x)a#comment", "a", "ab"),
        (".{2}", r"ab \xff\x00 \x0a\x0a é", "a abc"),
        (r"(?u)\w", "a é", r"\xff ab"),
    ] {
        guard.ok(format!("GUARD.POLICY SET p: MATCH {pattern}"));
        for id in invalid.split(' ').chain([""]) {
            assert_eq!(
                guard.run(format!("GUARD.GET p:{id}")),
                "null invalid",
                "{pattern} {id}"
            );
            assert_eq!(
                guard.run(format!("GUARD.PEEK p:{id}")),
                "null invalid",
                "{pattern} {id}"
            );
        }
        assert_eq!(guard.run("DBSIZE"), 0);
        for id in valid.split(' ') {
            guard.lease(format!("p:{id}"));
        }
        guard.ok("FLUSHALL");
    }
}

#[test]
fn an_inherited_match_applies_to_the_id_after_the_keys_own_prefix() {
    let guard = Guard::with_policies(&[r#""" MATCH \d+"#, "p: TTL 1h"]);
    guard.lease("p:1");
    assert_eq!(guard.run("GUARD.GET p:x"), "null invalid");
}

#[test]
fn a_hit_is_not_matched_or_gated() {
    let guard = Guard::with_policies(&[r"p: MATCH \d+"]);
    guard.ok("GUARD.SETJ p:x v");
    guard.seal_gate("p:", [1]);
    assert_eq!(guard.run("GUARD.GET p:x"), "hit v");
}

#[test]
fn a_miss_meets_match_gate_load_breaker_and_budget_in_that_order() {
    let guard = Guard::with_policies(&[r"p: MATCH \d+ BREAKER 1% COOLDOWN 1h MAXLOADS 2"]);
    guard.seal_gate("p:", 0..100);
    guard.lease("p:50");
    for id in 0..20 {
        guard.fail(&format!("p:{id}"), "");
    }
    guard.ok(r"GUARD.POLICY SET p: MATCH \d+ BREAKER 1% COOLDOWN 1h MAXLOADS 1");
    assert_eq!(guard.run("GUARD.GET p:x"), "null invalid");
    assert_eq!(guard.run("GUARD.GET p:100"), "null gate");
    assert_eq!(guard.run("GUARD.GET p:50").retry_reason(), "loading");
    assert_eq!(guard.run("GUARD.GET p:51").retry_reason(), "breaker");
}

#[test]
fn policies_beyond_the_limit_are_refused_and_the_rest_can_still_change() {
    let guard = Guard::start();
    let replies = guard.pipeline((0..4_097).map(|index| format!("GUARD.POLICY SET p{index}:")));
    assert_eq!(count(&replies, "OK"), 4_096);
    assert!(
        replies[4_096].error().replace(',', "").contains("4096"),
        "{}",
        replies[4_096]
    );
    guard.ok("GUARD.POLICY SET p7: TTL 1h");
    assert_eq!(guard.explain("p4095:1", "policy"), "p4095:");
}
