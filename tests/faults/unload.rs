//! `MODULE UNLOAD` and `MODULE LOAD` on a live server.

use std::time::Instant;

use guard_testkit::{Server, module_path, wait_until};

use crate::support::*;

fn load(server: &Server) {
    server.ok(["MODULE", "LOAD", module_path().to_str().unwrap()]);
}

fn unload(server: &Server) {
    wait_until("the module to unload", || {
        server.run("MODULE UNLOAD guard") == "OK"
    });
}

#[test]
fn unloading_is_refused_while_readers_wait() {
    let server = Server::start();
    let token = lease(&server, "k");
    let readers = waiters(&server, "k", 5);
    assert!(server.run("MODULE UNLOAD guard").is_error());
    assert_eq!(fill(&server, "k", &token), "OK");
    assert_all_read(readers, "hit loaded");
}

#[test]
fn a_reload_keeps_entries_and_forgets_tokens_and_gates() {
    let server = Server::builder().without_module().start();
    load(&server);
    server.ok("GUARD.SETJ cached v");
    seal_gate(&server);
    let mut holder = server.connect();
    let token = holder.run("GUARD.GET k HOLD 10ms BIND").token();

    unload(&server);
    let snapshot = Instant::now();
    // Neither a disconnect nor a flush may call into code that is gone.
    drop(holder);
    server
        .connect()
        .pipeline(["SELECT 1", "FLUSHDB", "SWAPDB 1 2", "INFO everything"]);
    load(&server);

    assert_eq!(server.run("GUARD.GET cached"), "hit v");
    assert_eq!(fill(&server, "k", &token), "FENCED");
    assert_eq!(server.run("GUARD.GET user:new").status(), "lease");
    assert_lag_fences(&server, "k", snapshot);
}
