//! `redis.conf`, `CONFIG SET` and `CONFIG REWRITE`.

use crate::support::*;

const EXAMPLE: &str = r"TTL 5m ; user: MATCH \d+ STALE 1m MAXLOADS 16 ; order: TTL 30s";

fn policies(guard: &Guard) -> Reply {
    guard.run("GUARD.POLICY LIST")
}

fn example() -> Guard {
    Guard::with_policies(&[
        r#""" TTL 5m"#,
        r"user: MATCH \d+ STALE 1m MAXLOADS 16",
        "order: TTL 30s",
    ])
}

fn set_policies(guard: &Guard, text: &[u8]) -> Reply {
    guard
        .server
        .run([b"CONFIG", &b"SET"[..], b"guard.policies", text])
}

/// Returns the policies that a server has after `CONFIG REWRITE` and a restart.
fn rewritten(guard: &mut Guard) -> Reply {
    guard.server.ok("CONFIG REWRITE");
    guard.server.restart();
    guard.server.run("GUARD.POLICY LIST")
}

#[test]
fn the_defaults_are_as_documented() {
    let guard = Guard::start();
    assert_eq!(guard.run("CONFIG GET guard.policies")[1], "");
    assert_eq!(guard.run("CONFIG GET guard.max-flights")[1], "250000");
    assert_eq!(
        guard.run("CONFIG GET guard.max-gate-memory")[1].int(),
        512 << 20
    );
}

#[test]
fn policies_in_the_file_equal_those_set_by_command() {
    let expected = policies(&example());
    for lines in [
        format!("guard.policies {EXAMPLE}"),
        format!("guard.policies '{EXAMPLE}'"),
        format!("guard.policies   {}  \r", EXAMPLE.replace(' ', "\t")),
        format!("guard.policies {EXAMPLE} ;"),
        format!("guard.policies {}", EXAMPLE.replace(" ;", ";")),
        format!("guard.policies other: TTL 1s\nguard.policies {EXAMPLE}"),
    ] {
        assert_eq!(policies(&Guard::with_config(&lines)), expected, "{lines}");
    }
}

#[test]
fn a_quoted_word_in_the_file_holds_spaces_and_raw_bytes() {
    let guard = Guard::with_config(r#"guard.policies '"a b\xff;" MATCH "x y"'"#);
    assert_eq!(guard.run(r"GUARD.GET a\x20b\xff;x"), "null invalid");
    guard.lease(r"a\x20b\xff;x\x20y");
}

#[test]
fn a_bad_policy_in_the_file_stops_start_up_and_is_named() {
    for (bad, argument) in [
        ("order: TTL 30", "TTL"),
        ("order: TTK 30s", "TTK"),
        ("order: MATCH (", "MATCH"),
        ("order: STALE", "STALE"),
        ("order: TTL 1s ; order: TTL 2s", "order:"),
    ] {
        let config = format!("guard.policies user: TTL 1m ; {bad}");
        let log = Server::builder()
            .config(config)
            .try_start()
            .err()
            .expect(bad);
        let names_it = |line: &str| {
            line.contains("order:") && line.contains(argument) && !line.contains("user:")
        };
        assert!(log.lines().any(names_it), "{log}");
    }
}

#[test]
fn a_line_that_would_silently_match_the_wrong_ids_is_refused() {
    let guard = Guard::start();
    for line in [
        r"user: MATCH \w+;\d+ TTL 1m",
        "user: MATCH '[0-9]+'",
        "user:* TTL 1m",
        "user: TTL 1m ; # ttl 5m",
        "“user:” TTL 1m",
        "a: TTL 1m ; \u{a0}user: TTL 1m",
    ] {
        let refusal = set_policies(&guard, line.as_bytes());
        assert!(
            refusal.error().contains("double quotes"),
            "{line}: {refusal}"
        );
    }
    assert_eq!(set_policies(&guard, br#""user:*" MATCH "\w+;\d+""#), "OK");
    guard.lease("user:*a;1");
    assert_eq!(guard.run("GUARD.GET user:*a"), "null invalid");
}

#[test]
fn the_log_shows_the_policies_as_they_were_read() {
    let guard = Guard::with_config(r#"guard.policies "user: match \\d+""#);
    assert!(guard.server.log().contains(r"user: MATCH \d+"));
}

#[test]
fn config_set_replaces_all_policies_or_none() {
    let guard = Guard::with_policies(&["old: TTL 1h"]);
    let before = policies(&guard);
    let refusal = set_policies(&guard, b"user: TTL 1m ; order: TTL 30");
    assert!(refusal.error().contains("order:"), "{refusal}");
    assert_eq!(policies(&guard), before);

    assert_eq!(set_policies(&guard, EXAMPLE.as_bytes()), "OK");
    assert_eq!(policies(&guard), policies(&example()));
    assert_eq!(set_policies(&guard, b""), "OK");
    assert!(policies(&guard).items().is_empty());
}

#[test]
fn config_get_gives_text_that_sets_the_same_policies_on_another_node() {
    let (source, target) = (example(), Guard::start());
    assert_eq!(
        set_policies(&target, source.run("CONFIG GET guard.policies")[1].bytes()),
        "OK"
    );
    assert_eq!(policies(&target), policies(&source));
}

#[test]
fn rewrite_keeps_policies_whatever_bytes_they_hold() {
    let mut guard = example();
    let every_byte = escaped(&Vec::from_iter(0..=255));
    for prefix in [
        &every_byte,
        ";",
        "TTL",
        "match",
        "user:*",
        "\"",
        "'",
        "#",
        "\\",
        r"a\x20b",
        r"\x0aport\x201",
    ] {
        guard.ok(format!("GUARD.POLICY SET {prefix} LITERAL TTL 1h"));
    }
    for (index, pattern) in [
        ";",
        r"a\x20;\x20b",
        r#""x"'y'"#,
        r"\x5cxff\\",
        "é",
        r"\x0a",
        r#""""#,
    ]
    .iter()
    .enumerate()
    {
        guard.ok(format!("GUARD.POLICY SET m{index}: MATCH {pattern} TTL 1h"));
    }
    guard.ok("GUARD.POLICY SET bare:");
    let before = policies(&guard);
    assert_eq!(rewritten(&mut guard), before);
    assert_eq!(rewritten(&mut guard), before);
}

#[test]
fn rewrite_forgets_a_deleted_policy() {
    let mut guard = Guard::with_config("guard.policies user: TTL 1m");
    assert_eq!(guard.run("GUARD.POLICY DEL user:"), 1);
    assert!(rewritten(&mut guard).items().is_empty());
}

#[test]
fn the_caps_stand_in_the_file_change_live_and_survive_a_rewrite() {
    let mut guard = Guard::with_config("guard.max-flights 1000\nguard.max-gate-memory 2mb");
    assert_eq!(guard.info("guard_max_flights"), 1_000);
    assert_eq!(guard.info("guard_max_gate_bytes"), 2 << 20);
    guard.ok("CONFIG SET guard.max-flights 2000 guard.max-gate-memory 3mb");
    rewritten(&mut guard);
    assert_eq!(guard.server.count("guard_max_flights"), 2_000);
    assert_eq!(guard.server.count("guard_max_gate_bytes"), 3 << 20);
}

#[test]
fn bookkeeping_follows_maxmemory_unless_it_is_set() {
    let guard = Guard::with_config("maxmemory 100mb");
    for (change, expected) in [
        ("hz 10", 10 << 20),
        ("maxmemory 1gb", (1 << 30) / 10),
        ("maxmemory 2mb", 1 << 20),
        ("maxmemory 0", 1 << 30),
        ("guard.max-bookkeeping 50mb maxmemory 100mb", 50 << 20),
        ("guard.max-bookkeeping 0", 10 << 20),
    ] {
        guard.ok(format!("CONFIG SET {change}"));
        assert_eq!(
            guard.info("guard_max_bookkeeping_bytes"),
            expected,
            "{change}"
        );
    }
}

#[test]
fn the_shipped_configuration_has_a_budget_and_a_breaker() {
    let lines = include_str!("../../redis.conf").lines();
    let settings: Vec<_> = lines.filter(|line| line.starts_with("guard.")).collect();
    assert_eq!(settings, [format!("guard.policy-file {POLICY_FILE}")]);
    let guard = Guard::with_policy_file(include_str!("../../policies.conf"));
    assert_eq!(guard.stat("any", "breaker"), "closed");
    let replies = guard.pipeline((0..100).map(|id| format!("GUARD.GET k{id} HOLD 1h")));
    assert_eq!(count(&replies, "lease"), 64);
}

#[test]
fn a_bad_cap_is_refused() {
    let guard = Guard::start();
    for setting in [
        "max-flights 0",
        "max-flights -1",
        "max-flights many",
        "max-gate-memory lots",
        "max-bookkeeping -1",
    ] {
        assert!(
            guard.run(format!("CONFIG SET guard.{setting}")).is_error(),
            "{setting}"
        );
    }
    assert_eq!(guard.info("guard_max_flights"), 250_000);
}
