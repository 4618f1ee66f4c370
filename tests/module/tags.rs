//! Tags: how they are stored, and how the index follows their entries.

use crate::support::*;

fn await_empty_index(guard: &Guard) {
    wait_until("the index is empty", || {
        guard.info("guard_tag_members") + guard.info("guard_tag_bytes") == 0
    });
}

fn write_many(guard: &Guard, options: &str) {
    let write = |id| format!("GUARD.SETJ k{id} v {options} TAGS 2 all own{id}");
    assert_eq!(count(&guard.pipeline((0..5000).map(write)), "OK"), 5000);
}

#[test]
fn any_one_tag_of_an_entry_purges_it_and_no_other_does() {
    let guard = Guard::start();
    for tag in ["a", r#""""#, r"\x00\xff", "SOFT", &"x".repeat(256)] {
        guard.ok(format!("GUARD.SETJ k v TAGS 2 {tag} b TTL 1h"));
        guard.purge("TAGS 4 A aa k x");
        assert_eq!(guard.run("GUARD.GET k"), "hit v");
        guard.ok(format!("GUARD.PURGE TAGS 1 {tag}"));
        assert_eq!(guard.run("DBSIZE"), 0, "{tag}");
    }
}

#[test]
fn an_entry_takes_a_thousand_tags_and_a_purge_ten_thousand() {
    let guard = Guard::start();
    let tags = |ids| numbered("t", ids).join(" ");
    guard.ok(format!("GUARD.SETJ k v TAGS 1000 {}", tags(0..1000)));
    assert_eq!(guard.explain("k", "tags"), 1000);
    guard.purge(&format!("TAGS 10000 {}", tags(999..10_999)));
    assert_eq!(guard.run("DBSIZE"), 0);
    await_empty_index(&guard);
}

#[test]
fn a_repeated_tag_counts_once() {
    let guard = Guard::start();
    guard.ok("GUARD.SETNULL k TAGS 3 a b a");
    assert_eq!(guard.explain("k", "tags"), 2);
    assert_eq!(guard.info("guard_tag_members"), 2);
}

#[test]
fn only_an_entry_with_tags_has_format_two() {
    let guard = Guard::start();
    for (tags, format) in [("", 1), ("TAGS 1 t", 2), ("TAGS 0", 1)] {
        guard.ok(format!("GUARD.SETJ k v STALE 1h {tags}"));
        guard.purge("PREFIX k SOFT");
        assert_eq!(guard.run("GETRANGE k 4 4").bytes(), [format], "{tags}");
    }
}

#[test]
fn a_write_replaces_the_tags() {
    let guard = Guard::start();
    guard.ok("GUARD.SETJ k v TAGS 1 old");
    guard.ok("GUARD.SETJ k w TAGS 1 new");
    guard.purge("TAGS 1 old");
    assert_eq!(guard.run("GUARD.GET k"), "hit w");
    guard.ok("GUARD.SETJ k x");
    guard.purge("TAGS 1 new");
    guard.purge("TAGGED");
    assert_eq!(guard.run("GUARD.GET k"), "hit x");
}

#[test]
fn an_entry_takes_its_tags_wherever_it_goes() {
    for (journey, db, key) in [
        ("RENAME k new", 0, "new"),
        ("RENAMENX k new", 0, "new"),
        ("COPY k new", 0, "new"),
        ("COPY k new DB 1", 1, "new"),
        ("MOVE k 1", 1, "k"),
        ("RESTORE new 0 DUMPED", 0, "new"),
        ("SWAPDB 0 1", 1, "k"),
        ("DEBUG RELOAD", 0, "k"),
    ] {
        let guard = Guard::start();
        guard.ok("GUARD.SETJ k v TAGS 1 t");
        guard.run(journey.replace("DUMPED", &escaped(guard.run("DUMP k").bytes())));
        guard.ok(format!("SELECT {db}"));
        let read = format!("GUARD.PEEK {key}");
        assert_eq!(guard.run(&read), "hit v", "{journey}");
        guard.assert_after_purge("TAGS 1 t", &[(&read, "miss")]);
        assert_eq!(guard.run("DBSIZE"), 0, "{journey}");
    }
}

#[test]
fn an_entry_restored_to_a_server_that_has_seen_no_tag_is_purged_too() {
    let source = Guard::start();
    source.ok("GUARD.SETJ k v TAGS 1 t");
    let restore = format!("RESTORE k 0 {}", escaped(source.run("DUMP k").bytes()));
    let purge = "GUARD.PURGE TAGS 1 t";
    for lines in [[&restore, purge], [purge, &restore]] {
        let guard = Guard::start();
        lines.iter().for_each(|line| guard.ok(line));
        assert_eq!(guard.run("GUARD.PEEK k"), "miss");
        guard.await_sweep();
        assert_eq!(guard.run("DBSIZE"), 0);
    }
}

#[test]
fn an_older_entry_that_arrives_after_a_purge_is_dropped() {
    for scope in crate::purge::scopes() {
        let guard = Guard::start();
        guard.ok("GUARD.SETJ p:k v TAGS 1 t");
        let dumped = escaped(guard.run("DUMP p:k").bytes());
        guard.purge(&scope);
        guard.ok("GUARD.SETJ p:newer v TAGS 1 t");
        guard.ok(format!("RESTORE p:k 0 {dumped}"));
        assert_eq!(guard.run("GUARD.PEEK p:k"), "miss", "{scope:.20}");
        guard.await_sweep();
        assert_eq!(guard.run("KEYS *"), "p:newer");
    }
}

#[test]
fn the_index_empties_when_entries_expire() {
    let guard = Guard::start();
    write_many(&guard, "PX 200 JITTER 0 STALE 0");
    await_empty_index(&guard);
}

#[test]
fn the_index_empties_when_entries_are_evicted() {
    let guard = Guard::start();
    write_many(&guard, "");
    guard.ok("CONFIG SET maxmemory-policy allkeys-random maxmemory 1");
    await_empty_index(&guard);
}

#[test]
fn the_index_empties_when_entries_are_overwritten_or_deleted() {
    let guard = Guard::start();
    for line in ["GUARD.SETJ KEY v", "SET KEY v", "DEL KEY", "FLUSHALL"] {
        write_many(&guard, "");
        assert_eq!(guard.info("guard_tag_members"), 10_000);
        let keys = numbered("k", 0..if line.contains("KEY") { 5000 } else { 1 });
        guard.pipeline(keys.iter().map(|key| line.replace("KEY", key)));
        await_empty_index(&guard);
    }
}

#[test]
fn cleaning_the_index_keeps_the_live_entries_in_it() {
    let guard = Guard::start();
    write_many(&guard, "");
    let dead = (0..5000).filter(|id| id % 10 != 0);
    guard.pipeline(dead.map(|id| format!("DEL k{id}")));
    wait_until("most dead members are gone", || {
        guard.info("guard_tag_members") < 1500
    });
    guard.purge("TAGS 1 all");
    assert_eq!(guard.run("DBSIZE"), 0);
}
