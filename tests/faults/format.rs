//! Data that an earlier release wrote. `tests/data/write-format` made the files.

use guard_testkit::{Builder, Server};

use crate::purges::wait_for_sweep;
use crate::support::*;

const FORMAT_1: &[u8] = include_bytes!("../data/format-1.rdb");
const FORMAT_2: &[u8] = include_bytes!("../data/format-2.rdb");

/// The file comes with no proof, which entries of release 0.1.0 do not need.
#[test]
fn entries_of_format_1_still_read() {
    let server = Server::builder().file("dump.rdb", FORMAT_1).start();

    assert_eq!(server.run("GUARD.GET value"), "hit hello");
    assert_eq!(server.run("GUARD.GET empty")[1], "");
    assert_eq!(server.run("GUARD.GET binary")[1].bytes(), BINARY_VALUE);
    assert_eq!(server.run("GUARD.GET absent"), "null cached");
    assert_eq!(server.run("GUARD.GET plain"), "hit native");

    let windows = server.run("GUARD.EXPLAIN stale-for-an-hour");
    assert_eq!(
        windows["usable_ms"].int() - windows["fresh_ms"].int(),
        3_600_000
    );
    let expires_ms = server.run("PTTL stale-for-an-hour").int();
    assert!(
        (windows["usable_ms"].int() - expires_ms).abs() < 60_000,
        "{windows}"
    );

    assert_eq!(server.run("GUARD.EXPLAIN loading")["state"], "placeholder");
    assert_eq!(fill(&server, "loading", &lease(&server, "loading")), "OK");
}

#[test]
fn a_crash_keeps_the_entries_of_format_1_beside_those_that_it_drops() {
    let mut server = Server::builder().file("dump.rdb", FORMAT_1).start();
    server.ok("GUARD.SETJ newer v");
    server.ok("SAVE");
    server.restart();
    wait_for_sweep(&server);
    assert_eq!(server.run("GUARD.PEEK newer"), "miss");
    assert_eq!(server.run("GUARD.PEEK value"), "hit hello");

    server.ok("GUARD.PURGE PREFIX val");
    assert_eq!(server.run("GUARD.PEEK value"), "miss");
}

fn with_format_2() -> Builder {
    let trusting = Server::builder().config("guard.after-crash keep");
    trusting.file("dump.rdb", FORMAT_2)
}

#[test]
fn entries_of_format_2_still_read_and_are_found_by_their_tags() {
    let server = with_format_2().start();
    assert_eq!(server.run("GUARD.GET value"), "hit hello");
    assert_eq!(server.run("GUARD.EXPLAIN value")["tags"], 2);
    assert_eq!(server.run("GUARD.GET binary")[1].bytes(), BINARY_VALUE);
    assert_eq!(server.run("GUARD.GET absent"), "null cached");

    server.ok([&b"GUARD.PURGE"[..], b"TAGS", b"2", b"second", b"\xff\0"]);
    wait_for_sweep(&server);
    assert_eq!(server.run("KEYS *"), "untagged");
    assert_eq!(server.run("GUARD.GET untagged"), "hit v");
}

#[test]
fn the_records_of_pending_purges_still_read() {
    let purged = [(0, "purged:by-prefix"), (0, "by-tag"), (1, "by-any-tag")];
    let existing = |server: &Server| {
        let exists = |(db, key)| {
            let commands = [format!("SELECT {db}"), format!("EXISTS {key}")];
            server.connect().pipeline(commands)[1].int()
        };
        purged.map(exists)
    };
    let native = Server::builder().without_module();
    assert_eq!(existing(&native.file("dump.rdb", FORMAT_2).start()), [1; 3]);

    let server = with_format_2().start();
    wait_for_sweep(&server);
    assert_eq!(existing(&server), [0; 3]);
}
