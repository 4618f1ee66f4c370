//! What the server and its clients learn about the commands: keys, flags and docs.

use crate::support::*;

/// Each command with its options or other arguments, as `COMMAND DOCS` must hint at them.
const SYNTAX: [(&str, &str); 31] = [
    ("get", "key WAIT INBOX HOLD BIND BARE WITHTTL DEPTH"),
    (
        "mget",
        "numkeys key WAIT INBOX HOLD BIND BARE WITHTTL DEPTH",
    ),
    ("listen", "key name WAIT"),
    ("peek", "key"),
    ("setj", "key value LEASE LAG EX PX TTL JITTER STALE AHEAD"),
    ("setnull", "key LEASE LAG EX PX TTL JITTER"),
    ("renew", "key token HOLD"),
    ("release", "key token"),
    ("fail", "key token BACKOFF"),
    ("del", "key"),
    ("softdel", "key"),
    ("discard", "key value"),
    ("explain", "key"),
    ("stats", "prefix"),
    (
        "policy|set",
        "prefix LITERAL TTL JITTER STALE AHEAD NULLTTL HOLD BACKOFF MATCH MAXNULLS MAXLOADS RATE BREAKER COOLDOWN",
    ),
    ("policy|get", "prefix"),
    ("policy|del", "prefix"),
    ("policy|list", ""),
    ("policy|load", ""),
    ("policy|save", ""),
    ("gate|begin", "prefix LITERAL CAPACITY ERROR TTL IFDUE"),
    ("gate|add", "prefix build id"),
    ("gate|seal", "prefix build"),
    ("gate|renew", "prefix build duration"),
    ("gate|abort", "prefix build"),
    ("gate|drop", "prefix"),
    ("gate|info", "prefix"),
    ("follow|claim", "name prefix"),
    ("follow|mark", "name POSITION DELAY"),
    ("follow|drop", "name"),
    ("follow|info", ""),
];

fn has(list: &Reply, word: &str) -> bool {
    list.items().iter().any(|item| *item == word)
}

#[test]
fn the_module_is_named_guard() {
    let guard = Guard::start();
    assert!(
        guard
            .run("MODULE LIST")
            .items()
            .iter()
            .any(|module| module["name"] == "guard")
    );
    assert_eq!(
        guard.server.info("guard_version"),
        env!("CARGO_PKG_VERSION")
    );
}

#[test]
fn docs_summarize_every_command_and_hint_at_its_arguments() {
    let guard = Guard::start();
    for (command, syntax) in SYNTAX {
        let docs = &guard.run(format!("COMMAND DOCS guard.{command}"))[1];
        assert!(docs["summary"].bytes().len() > 10, "{command}");
        let arguments = docs
            .field("arguments")
            .map(Reply::to_string)
            .unwrap_or_default();
        let words: Vec<&str> = arguments.split([' ', '[', ']']).collect();
        for word in syntax.split_whitespace() {
            assert!(words.contains(&word), "{command} lacks {word}: {arguments}");
        }
    }
}

#[test]
fn key_specs_find_the_keys_and_nothing_else() {
    let guard = Guard::start();
    for (line, keys) in [
        ("GET a WAIT 1s", "a"),
        ("MGET 2 a b HOLD 1s BIND", "a b"),
        ("PEEK a", "a"),
        ("SETJ a v LEASE t", "a"),
        ("SETNULL a LEASE t", "a"),
        ("RENEW a t", "a"),
        ("RELEASE a t", "a"),
        ("FAIL a t", "a"),
        ("DEL a b c", "a b c"),
        ("SOFTDEL a b c", "a b c"),
        ("DISCARD a v", "a"),
        ("EXPLAIN a", "a"),
    ] {
        assert_eq!(
            guard.run(format!("COMMAND GETKEYS GUARD.{line}")),
            keys,
            "{line}"
        );
    }
    for line in ["POLICY SET p: TTL 1s", "GATE ADD p: build id", "STATS p:"] {
        assert!(
            guard
                .run(format!("COMMAND GETKEYS GUARD.{line}"))
                .is_error(),
            "{line}"
        );
    }
}

#[test]
fn reads_that_may_lease_declare_a_key_that_they_write() {
    let guard = Guard::start();
    for (line, access) in [
        ("GET a", "RW"),
        ("MGET 1 a", "RW"),
        ("PEEK a", "RO"),
        ("EXPLAIN a", "RO"),
    ] {
        let keys = guard.run(format!("COMMAND GETKEYSANDFLAGS GUARD.{line}"));
        assert!(has(&keys[0][1], access), "{line}: {keys}");
    }
}

#[test]
fn flags_tell_clients_where_a_command_may_run() {
    let guard = Guard::start();
    for (flag, commands) in [
        ("readonly", "get mget peek renew release explain"),
        ("write", "setj setnull del softdel discard"),
    ] {
        for command in commands.split(' ') {
            let flags = &guard.run(format!("COMMAND INFO guard.{command}"))[0][2];
            assert!(has(flags, flag), "{command}: {flags}");
        }
    }
}

#[test]
fn maps_are_maps_in_resp3_and_flat_arrays_in_resp2() {
    let guard = Guard::with_policies(&["p: TTL 1h"]);
    guard.seal_gate("p:", [1]);
    let mut connection = guard.server.connect();
    for line in [
        "EXPLAIN k",
        "STATS p:",
        "POLICY GET p:",
        "POLICY LIST",
        "GATE INFO p:",
    ] {
        connection.send(format!("GUARD.{line}"));
        let is_map = matches!(connection.read_value(), Ok(redis::Value::Map(_)));
        assert_eq!(is_map, guard_testkit::protocol() == 3, "{line}");
    }
}
