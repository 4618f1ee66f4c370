//! Bad input gets an error that names the argument, and changes nothing.

use crate::support::*;

/// Runs `line => words` cases against a server with an entry `value`, a lease on `k`, a list, a
/// policy and a gate. Each must give an error with all of its words, and change nothing.
#[track_caller]
fn assert_refused(cases: impl IntoIterator<Item = impl AsRef<str>>) {
    let guard = Guard::with_policies(&["p: TTL 1h"]);
    guard.ok("GUARD.SETJ value v TTL 1h STALE 1h");
    guard.run("RPUSH list item");
    let token = guard.lease("k");
    let build = guard.seal_gate("p:", [1]);
    let before = guard.snapshot();

    let mut faults = Vec::new();
    for case in cases {
        let (line, words) = case.as_ref().split_once(" => ").expect("a case");
        let reply = guard.run(line.replace("TOKEN", &token).replace("BUILD", &build));
        let message = reply.to_string().to_lowercase();
        let names_all = words
            .to_lowercase()
            .split(' ')
            .all(|word| message.contains(word));
        if !reply.is_error() || !names_all || message.len() > 400 {
            faults.push(format!("{line:.100} => {message:.400}"));
        }
        assert_eq!(guard.snapshot(), before, "{line:.100} => {message:.400}");
    }
    assert!(faults.is_empty(), "{faults:#?}");
    assert_eq!(guard.fill("k", "v", &token), "OK");
}

/// Every option that takes a duration, and the shortest duration that is over its limit.
const DURATIONS: [(&str, &str); 21] = [
    ("GUARD.GET new WAIT", "3600001ms"),
    ("GUARD.GET value WAIT", "61m"),
    ("GUARD.GET new HOLD", "86400001ms"),
    ("GUARD.MGET 1 new HOLD", "25h"),
    ("GUARD.SETJ k v TTL", "3651d"),
    ("GUARD.SETJ k v JITTER", "3651d"),
    ("GUARD.SETJ k v STALE", "3651d"),
    ("GUARD.SETJ k v AHEAD", "3651d"),
    ("GUARD.SETJ k v LEASE TOKEN LAG", "25h"),
    ("GUARD.SETNULL k TTL", "3651d"),
    ("GUARD.RENEW k TOKEN HOLD", "25h"),
    ("GUARD.FAIL k TOKEN BACKOFF", "61m"),
    ("GUARD.POLICY SET p: TTL", "3651d"),
    ("GUARD.POLICY SET p: NULLTTL", "3651d"),
    ("GUARD.POLICY SET p: JITTER", "3651d"),
    ("GUARD.POLICY SET p: STALE", "3651d"),
    ("GUARD.POLICY SET p: AHEAD", "3651d"),
    ("GUARD.POLICY SET p: HOLD", "25h"),
    ("GUARD.POLICY SET p: BACKOFF", "61m"),
    ("GUARD.POLICY SET p: COOLDOWN", "61m"),
    ("GUARD.GATE BEGIN p: CAPACITY 1 TTL", "3651d"),
];

/// Cases that give the option which ends `command` each of these values.
fn with_values(command: &str, values: &str) -> Vec<String> {
    let option = command.rsplit(' ').next().expect("an option");
    values
        .split(' ')
        .map(|value| format!("{command} {value} => {option}"))
        .collect()
}

#[test]
fn too_few_or_too_many_arguments() {
    let too_few = "GET,MGET,MGET 1,PEEK,SETJ,SETJ k,SETNULL,RENEW k,RELEASE k,FAIL k,DEL,SOFTDEL,\
        DISCARD k,EXPLAIN,POLICY,POLICY SET,POLICY GET,POLICY DEL,GATE,GATE BEGIN,GATE ADD p: BUILD,\
        GATE SEAL p:,GATE ABORT p:,GATE DROP";
    let too_many = "PEEK k x,RELEASE k TOKEN x,DISCARD value v x,EXPLAIN k x,STATS p: x,\
        POLICY GET p: x,POLICY DEL p: x,POLICY LIST x,GATE SEAL p: BUILD x,GATE ABORT p: BUILD x,\
        GATE DROP p: x,GATE INFO p: x";
    assert_refused(too_few.split(',').chain(too_many.split(',')).map(|line| {
        let command = line.split(' ').next().expect("a command");
        format!("GUARD.{line} => {command} arguments")
    }));
}

#[test]
fn an_unknown_option_is_named_beside_the_valid_ones() {
    assert_refused([
        "GUARD.GET new BOGUS => BOGUS WAIT HOLD BIND WITHTTL DEPTH",
        "GUARD.GET value BOGUS => BOGUS",
        "GUARD.MGET 1 new TTL 1s => WAIT HOLD BIND WITHTTL DEPTH",
        "GUARD.MGET 1 new extra => extra",
        "GUARD.SETJ k v NX => NX LEASE TTL JITTER STALE AHEAD",
        "GUARD.SETNULL k STALE 1m => STALE LEASE TTL JITTER",
        "GUARD.SETNULL k AHEAD 1s => AHEAD",
        "GUARD.RENEW k TOKEN BACKOFF 1s => BACKOFF HOLD",
        "GUARD.FAIL k TOKEN HOLD 1s => HOLD BACKOFF",
        "GUARD.POLICY SET p: WAIT 1s => WAIT TTL MATCH MAXLOADS",
        "GUARD.POLICY SET p: TTL 5m EX 5 => EX",
        "GUARD.POLICY BOGUS => BOGUS",
        "GUARD.GATE BOGUS => BOGUS",
        "GUARD.GATE BEGIN p: CAPACITY 1 BOGUS 1 => BOGUS ERROR TTL",
    ]);
}

#[test]
fn a_bad_inbox_or_listen() {
    let long = "x".repeat(129);
    assert_refused([
        "GUARD.GET k INBOX box t => INBOX WAIT",
        "GUARD.GET k WAIT 1s INBOX => INBOX value",
        "GUARD.GET k WAIT 1s INBOX box => INBOX ticket",
        r#"GUARD.GET k WAIT 1s INBOX "" t => name empty"#,
        r#"GUARD.GET value WAIT 1s INBOX box "" => ticket empty"#,
        &format!("GUARD.GET k WAIT 1s INBOX {long} t => name 128"),
        &format!("GUARD.MGET 1 k WAIT 1s INBOX box {long} => ticket 128"),
        "GUARD.GET k WAIT 1s INBOX box t INBOX box u => INBOX repeated",
        "GUARD.MGET 1 new WAIT 1s => WAIT INBOX",
        "GUARD.LISTEN => listen arguments",
        "GUARD.LISTEN k => name missing",
        "GUARD.LISTEN k box => WAIT missing",
        "GUARD.LISTEN k box WAIT => WAIT value",
        "GUARD.LISTEN k box WAIT 5 => WAIT 5",
        "GUARD.LISTEN k box WAIT 61m => WAIT 1h",
        "GUARD.LISTEN k box WAIT 1s BIND => BIND WAIT",
        r#"GUARD.LISTEN k "" WAIT 1s => name empty"#,
        &format!("GUARD.LISTEN k {long} WAIT 1s => name 128"),
    ]);
}

#[test]
fn a_repeated_option() {
    assert_refused([
        "GUARD.GET new WAIT 1s wait 1s => WAIT",
        "GUARD.GET new BIND BIND => BIND",
        "GUARD.MGET 1 new WITHTTL WITHTTL => WITHTTL",
        "GUARD.SETJ k v LEASE TOKEN LEASE TOKEN => LEASE",
        "GUARD.SETJ k v STALE 1s TTL 1h STALE 2s => STALE",
        "GUARD.SETNULL k EX 1 EX 1 => EX",
        "GUARD.RENEW k TOKEN HOLD 1s HOLD 1s => HOLD",
        "GUARD.FAIL k TOKEN BACKOFF 1s BACKOFF 1s => BACKOFF",
        "GUARD.POLICY SET p: MATCH a MATCH b => MATCH",
        "GUARD.GATE BEGIN p: CAPACITY 1 CAPACITY 2 => CAPACITY",
    ]);
}

#[test]
fn options_that_conflict() {
    assert_refused([
        "GUARD.GET value BARE WITHTTL => BARE WITHTTL",
        "GUARD.SETJ k v EX 1 PX 1000 => EX PX",
        "GUARD.SETJ k v TTL 1s EX 1 => EX TTL",
        "GUARD.SETNULL k PX 1 TTL 1s => PX TTL",
        "GUARD.SETJ k v LEASE TOKEN TTL 1m AHEAD 1m => AHEAD TTL",
        "GUARD.SETJ k v EX 60 AHEAD 2m => AHEAD TTL",
        "GUARD.POLICY SET p: TTL 1m AHEAD 1m => AHEAD TTL",
        "GUARD.GATE BEGIN p: ERROR 0.1 => CAPACITY",
    ]);
}

#[test]
fn an_option_without_its_value() {
    let others = [
        "GUARD.SETJ k v LEASE",
        "GUARD.SETJ k v EX",
        "GUARD.POLICY SET p: MATCH",
    ];
    let commands = DURATIONS.iter().map(|(command, _)| command).chain(&others);
    assert_refused(commands.flat_map(|command| with_values(command, "")));
}

#[test]
fn a_malformed_duration() {
    let values = r#"5 -1s +1s 1.5s 1e3s s 1w 1h30m 1\x20s \x201s 1s\x00 ١s "" 18446744073709551616ms 213503982335d"#;
    assert_refused(
        DURATIONS
            .iter()
            .flat_map(|(command, _)| with_values(command, values)),
    );
}

#[test]
fn a_bare_number_is_answered_with_an_example_of_a_unit() {
    assert_refused([
        "GUARD.GET new WAIT 500 => WAIT 500 ms",
        "GUARD.SETJ k v TTL 60 => TTL 60 ms",
    ]);
}

#[test]
fn a_duration_over_its_limit() {
    assert_refused(
        DURATIONS
            .iter()
            .flat_map(|(command, over)| with_values(command, over)),
    );
    assert_refused([
        "GUARD.GET new WAIT 2h => WAIT 1h",
        "GUARD.SETJ k v TTL 9999d => TTL 3650d",
    ]);
}

#[test]
fn a_number_out_of_range() {
    let cases = [
        ("GUARD.GET new HOLD", "0 0s"),
        ("GUARD.GET new DEPTH", "17 -1 deep"),
        ("GUARD.MGET 1 new DEPTH", "17"),
        ("GUARD.RENEW k TOKEN HOLD", "0"),
        ("GUARD.SETJ k v TTL", "0 0ms 10%"),
        (
            "GUARD.SETJ k v EX",
            "0 -1 1.5 1s 315360001 9223372036854775807",
        ),
        (
            "GUARD.SETJ k v PX",
            "0 -1 315360000001 18446744073709551616",
        ),
        ("GUARD.SETJ k v JITTER", "1001% -1% % 5%% nan%"),
        ("GUARD.SETJ k v AHEAD", "100% -1%"),
        ("GUARD.SETJ k v STALE", "10%"),
        ("GUARD.POLICY SET p: TTL", "0"),
        ("GUARD.POLICY SET p: NULLTTL", "0"),
        ("GUARD.POLICY SET p: HOLD", "0"),
        ("GUARD.POLICY SET p: MAXLOADS", "0 -1 1.5 1000000001 many"),
        ("GUARD.POLICY SET p: RATE", "0 -1 5/s 1000000001"),
        ("GUARD.POLICY SET p: MAXNULLS", "0 -1 1,000 1000000001"),
        ("GUARD.POLICY SET p: BREAKER", "0% 101% 50 0.5 -1%"),
        (
            "GUARD.GATE BEGIN p: CAPACITY",
            "0 -1 1e3 10000000001 1000000000000000000",
        ),
        (
            "GUARD.GATE BEGIN p: CAPACITY 9 ERROR",
            "0 1 NaN inf -0.1 0.51 0.0000000009 1% 0,01",
        ),
        ("GUARD.GATE BEGIN p: CAPACITY 9 TTL", "0"),
    ];
    assert_refused(
        cases
            .iter()
            .flat_map(|(command, values)| with_values(command, values)),
    );
}

#[test]
fn a_numkeys_that_does_not_fit_the_keys() {
    let counts = [
        "0",
        "-1",
        "3",
        "x",
        "1.0",
        "9223372036854775807",
        "18446744073709551616",
    ];
    assert_refused(counts.map(|count| format!("GUARD.MGET {count} a b => numkeys")));
}

#[test]
fn a_pattern_that_does_not_compile_or_is_too_big() {
    let patterns = format!(
        r"( [a- a)|(b * (?=a) (a)\1 (((a{{999}}){{999}}){{999}}) {}",
        "a".repeat(1_025)
    );
    assert_refused(with_values("GUARD.POLICY SET p: MATCH", &patterns));
}

#[test]
fn a_key_id_or_prefix_that_is_too_long() {
    let (key, prefix) = ("k".repeat(65_537), "p".repeat(257));
    assert_refused([
        format!("GUARD.GET {key} => key 65536"),
        format!("GUARD.MGET 2 new {key} => key 65536"),
        format!("GUARD.SETJ {key} v => key 65536"),
        format!("GUARD.SETNULL {key} => key 65536"),
        format!("GUARD.POLICY SET {prefix} TTL 1s => prefix 256"),
        format!("GUARD.GATE BEGIN {prefix} CAPACITY 1 => prefix 256"),
    ]);
}

#[test]
fn a_batch_that_is_too_large() {
    let keys = |count| numbered("k", 0..count).join(" ");
    assert_refused([
        format!("GUARD.MGET 10001 {} => numkeys 10", keys(10_001)),
        format!("GUARD.DEL value {} => keys 100", keys(100_000)),
        format!("GUARD.SOFTDEL value {} => keys 100", keys(100_000)),
        format!(
            "GUARD.DEL value {} => keys bytes",
            numbered(&"k".repeat(60_000), 0..300).join(" ")
        ),
    ]);
}

#[test]
fn a_key_of_another_type() {
    let lines = [
        "GET list",
        "PEEK list",
        "MGET 2 new list",
        "SETJ list v",
        "SETNULL list",
        "DEL value list",
        "SOFTDEL value list",
        "DISCARD list item",
        "EXPLAIN list",
    ];
    assert_refused(lines.map(|line| format!("GUARD.{line} => WRONGTYPE")));
}

#[test]
fn a_build_that_is_not_known() {
    assert_refused([
        "GUARD.GATE ADD p: bogus 2 => NOBUILD",
        "GUARD.GATE ADD q: BUILD 2 => NOBUILD",
        "GUARD.GATE SEAL p: bogus => NOBUILD",
        "GUARD.GATE SEAL q: BUILD => NOBUILD",
        "GUARD.GATE ABORT p: bogus => NOBUILD",
    ]);
}

#[test]
fn an_error_shows_hostile_text_short_and_escaped() {
    assert_refused([format!("GUARD.GET new {} => option", "x".repeat(100_000))]);
    let guard = Guard::start();
    for line in [
        "GUARD.GET k",
        "GUARD.GET k WAIT",
        "GUARD.POLICY SET p: MATCH",
    ] {
        guard.send(format!(r"{line} (a\x0d\x0a+OK\x00\x1b[2J\xff%s%n"));
        let reply = guard.read_last();
        assert!(!reply.error().contains(char::is_control), "{reply:?}");
    }
}

#[test]
fn every_limit_itself_is_allowed() {
    let (key, prefix) = ("k".repeat(65_536), "p".repeat(256));
    let guard = Guard::with_policies(&[
        &format!("{prefix} MATCH {}", "a".repeat(1_024)),
        "most: TTL 3650d NULLTTL 3650d JITTER 3650d STALE 3650d AHEAD 99% HOLD 1d BACKOFF 1h \
         COOLDOWN 1h MAXLOADS 1000000000 RATE 1000000000 MAXNULLS 1000000000 BREAKER 100%",
        "least: TTL 1ms NULLTTL 1ms JITTER 0% STALE 0 AHEAD 0 HOLD 1ms BACKOFF 0 MAXLOADS 1 \
         RATE 1 MAXNULLS 1 BREAKER 1%",
    ]);
    for key in [&key, "most:1", "least:1"] {
        let token = guard.lease(format!("{key} WAIT 1h HOLD 1d"));
        assert_eq!(guard.fill(key, "v", &token), "OK");
        guard.ok(format!("GUARD.SETNULL {key}"));
    }
    guard.ok("GUARD.SETJ k v EX 315360000");
    guard.begin_gate_with(&prefix, "CAPACITY 1 ERROR 0.5 TTL 3650d");
    assert_eq!(
        guard.run(format!("GUARD.DEL {}", numbered("n", 0..100_000).join(" "))),
        0
    );
}

#[test]
fn bad_tags() {
    let (long, many) = ("t".repeat(257), numbered("t", 0..1001).join(" "));
    let long_key = "k".repeat(3000);
    assert_refused([
        "GUARD.SETJ value w TAGS => TAGS",
        "GUARD.SETJ value w TAGS t => numtags",
        "GUARD.SETJ value w TAGS -1 => numtags",
        "GUARD.SETJ value w TAGS 2 t => numtags",
        "GUARD.SETJ value w TAGS 1 t extra => extra",
        "GUARD.SETJ value w TAGS 1 t TAGS 1 u => TAGS",
        &format!("GUARD.SETJ k v LEASE TOKEN TAGS 2 t {long} => tag 256"),
        &format!("GUARD.SETNULL value LAG 1h TAGS 1001 {many} => numtags 1000"),
        &format!(
            "GUARD.SETJ {long_key} v TAGS 1000 {} => tags key",
            &many[3..]
        ),
    ]);
}

#[test]
fn a_bad_purge() {
    let many = numbered("t", 0..10_001).join(" ");
    assert_refused([
        "GUARD.PURGE TAGS 0 t => numtags",
        "GUARD.PURGE TAGS 2 t => numtags",
        "GUARD.PURGE TAGS 1 t extra => extra SOFT",
        "GUARD.PURGE TAGGED HARD => HARD SOFT",
        "GUARD.PURGE PREFIX => arguments",
        "GUARD.PURGE PREFIX v p: => p: SOFT",
        "GUARD.PURGE PREFIX v SOFT SOFT => SOFT",
        &format!("GUARD.PURGE TAGS 10001 {many} => numtags 10000"),
        &format!("GUARD.PURGE TAGS 1 {} => tag 256", "t".repeat(257)),
        &format!("GUARD.PURGE PREFIX {} => prefix 1024", "p".repeat(1025)),
    ]);
}
