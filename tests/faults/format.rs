//! Data that an earlier release wrote. `tests/data/write-format-1` made the file.

use guard_testkit::Server;

use crate::support::*;

#[test]
fn entries_of_format_1_still_read() {
    let server = Server::builder()
        .file("dump.rdb", include_bytes!("../data/format-1.rdb"))
        .start();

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
