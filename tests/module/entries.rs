//! The stored form of an entry, and guarantee 7: nothing but native strings.

use crate::support::*;

const FORMAT_OFFSET: usize = 4;

#[test]
fn everything_that_guard_stores_loads_without_the_module() {
    let mut guard = Guard::with_policies(&["p: TTL 1h"]);
    guard.seal_gate("p:", [1]);
    guard.ok("GUARD.SETJ value v");
    guard.ok("GUARD.SETNULL marker TTL 1h");
    guard.lease("placeholder");
    guard.ok("SAVE");
    let digest = guard.run("DEBUG DIGEST");
    guard.server.restart_without_module();
    assert_eq!(guard.server.run("DBSIZE"), 3);
    assert_eq!(guard.server.run("DEBUG DIGEST"), digest);
}

#[test]
fn an_entry_moves_with_native_commands() {
    let (source, target) = (Guard::start(), Guard::start());
    source.ok("GUARD.SETJ k v TTL 1h JITTER 0");
    source.ok("RENAME k renamed");
    target.ok(format!(
        "RESTORE k {HOUR} {}",
        escaped(source.run("DUMP renamed").bytes())
    ));
    assert_eq!(target.run("GUARD.GET k"), "hit v");
    assert_about(target.explain("k", "fresh_ms").int(), HOUR);
}

#[test]
fn an_entry_made_persistent_still_ends_at_its_deadline() {
    let guard = Guard::start();
    guard.at_once(["GUARD.SETJ k v PX 200", "PERSIST k"]);
    guard.next_lease("k");
    assert!(guard.run("PTTL k").int() > 0);
}

#[test]
fn an_entry_of_a_newer_format_is_refused_and_kept() {
    let guard = Guard::start();
    guard.ok("GUARD.SETJ k v");
    guard.run(format!(r"SETRANGE k {FORMAT_OFFSET} \x03"));
    let before = guard.snapshot();
    for line in ["GET k", "MGET 2 new k", "PEEK k", "DISCARD k v"] {
        let reply = guard.run(format!("GUARD.{line}"));
        assert!(reply.error().contains("format"), "{line}: {reply}");
    }
    assert_eq!(guard.snapshot(), before);
}

#[test]
fn an_entry_of_a_newer_format_can_still_be_invalidated() {
    let guard = Guard::start();
    guard.ok("GUARD.SETJ k v");
    guard.run(format!(r"SETRANGE k {FORMAT_OFFSET} \x03"));
    assert_eq!(guard.run("GUARD.DEL k"), 1);
}

#[test]
fn an_entry_cut_inside_its_header_is_reloaded() {
    let guard = Guard::start();
    guard.ok("GUARD.SETJ whole v");
    let entry = guard.run("GET whole");
    for length in FORMAT_OFFSET..32 {
        guard.ok(format!("SET k {}", escaped(&entry.bytes()[..length])));
        assert_eq!(
            guard.fill("k", "v", &guard.lease("k")),
            "OK",
            "{length} bytes"
        );
    }
}
