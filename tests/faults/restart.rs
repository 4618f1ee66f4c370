//! Restarts from RDB and AOF, with the module and without it.

use std::time::Instant;

use guard_testkit::Server;

use crate::support::*;

fn assert_data_survives(config: &str, persist: impl Fn(&Server)) {
    let mut server = Server::with_config(config);
    seal_gate(&server);
    write_everything(&server);
    let before = contents(&server);
    persist(&server);
    server.stop();

    server.restart();
    assert_eq!(contents(&server), before);
    assert_everything_reads(&server);

    server.restart_without_module();
    assert!(
        server
            .run("GUARD.PEEK plain")
            .error()
            .contains("unknown command")
    );
    assert_eq!(contents(&server), before);
}

#[test]
fn an_rdb_loads_with_and_without_the_module() {
    assert_data_survives("", |server| server.ok("SAVE"));
}

#[test]
fn an_aof_loads_with_and_without_the_module() {
    assert_data_survives("appendonly yes", |_| ());
}

#[test]
fn a_rewritten_aof_loads_with_and_without_the_module() {
    assert_data_survives("appendonly yes\naof-use-rdb-preamble yes", rewrite_aof);
    assert_data_survives("appendonly yes\naof-use-rdb-preamble no", rewrite_aof);
}

#[test]
fn a_token_from_before_a_restart_fills_nothing_and_blocks_nobody() {
    let mut server = Server::start();
    let old = lease(&server, "k");
    server.ok("SAVE");
    server.restart();

    assert_eq!(fill(&server, "k", &old), "FENCED");
    let new = lease(&server, "k");
    assert_ne!(new, old);
    assert_eq!(fill(&server, "k", &old), "FENCED");
    assert_eq!(server.run(format!("GUARD.RELEASE k {old}")), "LOST");
    assert_eq!(fill(&server, "k", &new), "OK");
}

#[test]
fn a_restart_forgets_the_gate_and_its_builds() {
    let mut server = Server::start();
    let begin = "GUARD.GATE BEGIN other: CAPACITY 10";
    let old_build = server.run(begin);
    seal_gate(&server);
    server.ok("SAVE");
    assert!(rejects(&server, "user:new"));
    server.run("GUARD.DEL user:new");
    server.restart();

    assert_eq!(server.run("GUARD.GATE INFO user:"), "(nil)");
    assert_eq!(server.run("GUARD.GET user:new").status(), "lease");
    assert_ne!(server.run(begin), old_build);
    assert_eq!(
        server
            .run(format!("GUARD.GATE SEAL other: {old_build}"))
            .status(),
        "NOBUILD"
    );
}

#[test]
fn lag_fences_a_snapshot_from_before_a_restart() {
    let mut server = Server::start();
    let snapshot = Instant::now();
    server.run("GUARD.DEL k");
    server.restart();
    assert_lag_fences(&server, "k", snapshot);
}

#[test]
fn reloading_the_data_does_not_revive_an_invalidated_load() {
    let server = Server::start();
    let token = lease(&server, "k");
    server.ok("SAVE");
    server.run("GUARD.DEL k");
    server.ok("DEBUG RELOAD NOSAVE");
    assert_eq!(fill(&server, "k", &token), "FENCED");
}
