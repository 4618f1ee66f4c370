//! The kit's own promises. These servers run without the module.

use std::panic::{AssertUnwindSafe, catch_unwind};

use guard_testkit::{Builder, Server};

fn plain() -> Builder {
    Server::builder().without_module()
}

#[test]
fn a_crashed_server_fails_the_test_with_its_log() {
    let server = plain().start();
    assert!(server.connect().try_run("DEBUG SEGFAULT").is_err());
    let failure = catch_unwind(AssertUnwindSafe(|| drop(server))).unwrap_err();
    assert!(
        failure
            .downcast_ref::<String>()
            .unwrap()
            .contains("BUG REPORT")
    );
}

#[test]
fn a_restart_keeps_the_port_and_the_data() {
    let mut server = plain().config("appendonly yes").start();
    server.ok([&b"SET"[..], b"k", b"\xff"]);
    server.stop();
    server.restart();
    assert_eq!(server.run("MGET k other"), r"\xff (nil)");
}

#[test]
fn a_bad_configuration_gives_the_log() {
    let log = plain()
        .config("no-such-directive 1")
        .try_start()
        .err()
        .unwrap();
    assert!(log.contains("no-such-directive"), "{log}");
}
