//! The bounds on compiling and running `MATCH`. They count work and not time, so each has a reply.

use crate::support::*;

/// Each byte of a long id can lead it to a state that it has not been in.
const INTRICATE: &str = "[ab]*a[ab]{200}";
const LONGEST_ID: usize = 65_536 - "p:".len();

/// Letters `a` and `b` in an order that does not repeat.
fn scrambled(seed: usize, len: usize) -> String {
    let letter = |at: usize| xxhash_rust::xxh3::xxh3_64_with_seed(&at.to_le_bytes(), seed as u64);
    (0..len)
        .map(|at| if letter(at) % 2 == 0 { 'a' } else { 'b' })
        .collect()
}

fn unicode_policies(count: usize) -> String {
    let policy = |n| format!(r"p{n}: MATCH (?u)\w+-{n}");
    (0..count).map(policy).collect::<Vec<_>>().join(" ; ")
}

fn set_policies(server: &Server, line: &str) -> Reply {
    server.run(["CONFIG", "SET", "guard.policies", line])
}

fn policies(server: &Server) -> String {
    server.run("CONFIG GET guard.policies")[1].to_string()
}

#[test]
fn the_longest_id_is_judged_under_an_ordinary_pattern() {
    let guard = Guard::start();
    let id = scrambled(0, LONGEST_ID - 1);
    for pattern in ["[a-z]+", r"(?u)\w+", r"(?iu)[\p{L}-]+", "(a|b)*"] {
        guard.ok(format!("GUARD.POLICY SET p: MATCH {pattern}"));
        assert_eq!(guard.run(format!("GUARD.GET p:{id}!")), "null invalid");
        guard.lease(format!("p:{id}a"));
        guard.ok("FLUSHALL");
    }
}

#[test]
fn an_id_that_takes_too_much_work_is_refused_and_neither_passed_nor_rejected() {
    let guard = Guard::with_policies(&[&format!("p: MATCH {INTRICATE}")]);
    let key = format!("p:{}", scrambled(0, LONGEST_ID));
    assert_eq!(
        guard.run(format!("GUARD.GET {key}")).retry_reason(),
        "limit"
    );
    assert_eq!(guard.run(format!("GUARD.PEEK {key}")), "miss");
    assert_eq!(guard.explain(&key, "match"), "limit");
    assert_eq!(guard.run("DBSIZE"), 0);
    guard.next_lease(&format!("p:{}", "a".repeat(300)));
}

#[test]
fn a_batch_shares_one_allowance_across_its_keys_and_policies() {
    let guard = Guard::start();
    guard.pipeline((0..100).map(|n| format!("GUARD.POLICY SET p{n}: MATCH {INTRICATE}|{n}")));
    let keys: Vec<_> = (0..100)
        .map(|n| format!("p{n}:{}!", scrambled(n, 300)))
        .collect();
    let replies = guard.run(format!("GUARD.MGET 100 {}", keys.join(" ")));
    assert_eq!(replies[0], "null invalid");
    assert_eq!(replies[99].retry_reason(), "limit");
    wait_until("the last key to be judged alone", || {
        guard.run(format!("GUARD.GET {}", keys[99])) == "null invalid"
    });
}

#[test]
fn a_full_batch_of_ordinary_ids_is_judged_at_once() {
    let guard = Guard::with_policies(&["p: MATCH .{1,64}@.{1,255}"]);
    let keys: Vec<_> = (0..10_000).map(|n| format!("p:{n:064}")).collect();
    let replies = guard.run(format!("GUARD.MGET 10000 {}", keys.join(" ")));
    assert_eq!(replies.items(), ["null invalid"; 10_000]);
}

#[test]
fn a_unicode_word_boundary_is_judged() {
    let guard = Guard::with_policies(&[r"p: MATCH (?u).+\b.+"]);
    assert_eq!(guard.explain("p:é-é", "match"), "pass");
    assert_eq!(guard.explain("p:éé", "match"), "reject");
}

#[test]
fn a_pattern_that_is_slow_to_compile_is_refused() {
    let guard = Guard::start();
    for class in [r"\p{Any}", r"[\s\S]", r"[\x{0}-\x{10FFFF}]", "[a[^b]]"] {
        let pattern = format!("(?iu){}", class.repeat(10));
        let reply = guard
            .server
            .run(["GUARD.POLICY", "SET", "p:", "MATCH", &pattern]);
        assert!(reply.error().contains("too long to compile"), "{reply}");
    }
}

#[test]
fn too_many_new_patterns_are_refused_at_once_and_accepted_in_steps() {
    let server = Server::with_config("guard.policies kept: TTL 1m");
    let reply = set_policies(&server, &unicode_policies(1_024));
    assert!(reply.error().contains("fewer new patterns"), "{reply}");
    assert_eq!(policies(&server), "kept: TTL 1m");

    for count in (10..=100).step_by(10) {
        assert_eq!(set_policies(&server, &unicode_policies(count)), "OK");
    }
    assert_eq!(server.run("GUARD.EXPLAIN p99:é-99")["match"], "pass");
}

#[test]
fn policies_that_share_a_pattern_compile_it_once() {
    let server = Server::start();
    let line: String = (0..1_024)
        .map(|n| format!(r"p{n}: MATCH (?u)\w+ ; "))
        .collect();
    assert_eq!(set_policies(&server, &line), "OK");
    assert_eq!(server.run("GUARD.GET p1023:!"), "null invalid");
}

#[test]
fn a_line_that_is_too_long_for_config_set_is_refused() {
    let reply = set_policies(&Server::start(), &";".repeat(262_145));
    assert!(reply.error().contains("262144"), "{reply}");
}

#[test]
fn the_file_may_hold_more_patterns_and_a_failed_config_set_puts_them_back() {
    let server = Server::with_config(format!("guard.policies {}", unicode_policies(200)));
    let before = policies(&server);
    assert_eq!(server.count("guard_policies"), 200);
    let reply = server.run([
        "CONFIG",
        "SET",
        "guard.policies",
        "TTL 1m",
        "maxclients",
        "0",
    ]);
    assert!(reply.is_error());
    assert_eq!(policies(&server), before);
}
