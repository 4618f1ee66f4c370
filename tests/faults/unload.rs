//! `MODULE LOAD` and `MODULE UNLOAD` on a live server.

use guard_testkit::{Server, module_path};

use crate::support::*;

fn load_command(settings: &str) -> Vec<String> {
    let path = module_path().display().to_string();
    let words = ["MODULE", "LOADEX", &path].into_iter();
    words
        .chain(settings.split_whitespace())
        .map(String::from)
        .collect()
}

#[test]
fn a_queued_command_outlives_an_attempt_to_reload() {
    let server = Server::start();
    server.ok("GUARD.SETJ k v");
    let mut writer = server.connect();
    writer.pipeline(["MULTI", "GUARD.DEL k"]);

    assert!(server.run("MODULE UNLOAD guard").is_error());
    assert!(server.run(load_command("")).is_error());
    assert!(server.log().contains("restart the server"));

    assert_eq!(writer.run("EXEC")[0], 1);
    assert_eq!(server.run("GUARD.PEEK k"), "miss");
}

#[test]
fn a_transaction_cannot_unload_the_module_under_its_own_commands() {
    let server = Server::builder().without_module().start();
    server.ok(load_command(""));
    let replies =
        server
            .connect()
            .pipeline(["MULTI", "MODULE UNLOAD guard", "GUARD.GET k", "EXEC"]);
    assert!(replies[3][0].is_error());
    assert_eq!(replies[3][1].status(), "lease");
}

#[test]
fn a_refused_unload_keeps_leases_gates_and_policies() {
    let server = Server::with_config(r"guard.policies order: MATCH \d+");
    seal_gate(&server);
    let token = lease(&server, "k");
    assert!(server.run("MODULE UNLOAD guard").is_error());
    assert_eq!(fill(&server, "k", &token), "OK");
    assert!(rejects(&server, "user:new"));
    assert_eq!(server.run("GUARD.GET order:x"), "null invalid");
}

#[test]
fn a_load_that_fails_leaves_nothing_behind() {
    let server = Server::builder().without_module().start();
    for settings in ["CONFIG guard.policies bad", "CONFIG guard.unknown 1"] {
        assert!(server.run(load_command(settings)).is_error());
        assert!(server.run("GUARD.GET k").is_error(), "{settings}");
        // None of these may call into code that is gone.
        server
            .connect()
            .pipeline(["FLUSHDB", "SWAPDB 1 2", "INFO everything"]);
    }
    server.ok(load_command(""));
    assert_eq!(fill(&server, "k", &lease(&server, "k")), "OK");
}

#[test]
fn the_server_still_shuts_down_in_good_order() {
    let mut server = Server::start();
    lease(&server, "k");
    server.stop();
    assert!(!server.log().contains("restart the server"));
}
