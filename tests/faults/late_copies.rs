//! A primary that is alone replicates nothing. A copy that begins later must still miss nothing.

use std::fs;

use guard_testkit::{Builder, Server, wait_until};

use crate::support::*;

fn changes_of(server: &Server, command: &str) -> u64 {
    let before = server.count("rdb_changes_since_last_save");
    assert!(!server.run(command).is_error(), "{command}");
    server.count("rdb_changes_since_last_save") - before
}

/// It has found itself alone once a batch counts as one change, and not as one for each effect.
fn lone_primary(config: &str) -> Server {
    let primary = Server::with_config(config);
    wait_until("the primary to stop replicating", || {
        primary.run("DEL a b");
        changes_of(&primary, "GUARD.MGET 2 a b HOLD 1h") == 1
    });
    primary
}

/// Without the module, so that a command of Guard's in the stream would be lost.
fn native_replica(primary: &Server) -> Builder {
    let follow = format!("replicaof 127.0.0.1 {}", primary.port());
    Server::builder().without_module().config(follow)
}

#[track_caller]
fn assert_equal(replica: &Server, primary: &Server) {
    replica.catch_up_with(primary);
    assert_eq!(contents(replica), contents(primary));
}

#[test]
fn every_write_counts_towards_the_next_snapshot() {
    let primary = lone_primary("");
    let token = lease(&primary, "held");
    for write in [
        "GUARD.GET k",
        "GUARD.SETJ k v STALE 1h",
        "GUARD.SOFTDEL k",
        "GUARD.DEL k",
        "GUARD.SETJ k v TAGS 1 t",
        "GUARD.PURGE TAGS 1 t",
        &format!("GUARD.RENEW held {token} HOLD 2h"),
        &format!("GUARD.RELEASE held {token}"),
    ] {
        assert_eq!(changes_of(&primary, write), 1, "{write}");
    }
}

#[test]
fn a_late_replica_gets_the_writes_before_and_after_its_snapshot() {
    let primary = lone_primary("repl-diskless-sync-delay 2");
    let replica = native_replica(&primary).start();
    primary.wait_for("connected_slaves", 1);
    let mut client = primary.connect();
    client.ok("GUARD.SETJ awaited v");
    assert_eq!(client.run("WAIT 1 0"), 1);
    assert_eq!(replica.run("EXISTS awaited"), 1);

    assert_eq!(client.run("GUARD.DEL awaited"), 1);
    assert_eq!(client.run("WAIT 1 0"), 1);
    assert_eq!(replica.run("EXISTS awaited"), 0);
    write_everything(&primary);
    assert_equal(&replica, &primary);
}

#[test]
fn a_replica_that_was_away_resumes_with_all_that_it_missed() {
    let primary = lone_primary("");
    let mut replica = native_replica(&primary).start();
    replica.catch_up_with(&primary);
    replica.pause();
    primary.run("CLIENT KILL TYPE replica");
    // The module looks again after a change of settings, in the timer that moves this clock.
    primary.ok("CONFIG SET hz 20");
    let clock = primary.count("lru_clock");
    wait_until("the timer", || primary.count("lru_clock") != clock);
    write_everything(&primary);
    replica.resume();

    primary.wait_for("sync_partial_ok", 1);
    assert_equal(&replica, &primary);
}

#[test]
fn a_replica_resumes_from_a_snapshot_that_was_saved_with_no_fork() {
    let primary = lone_primary("repl-diskless-sync-delay 1000");
    let _starts_the_backlog = native_replica(&primary).start();
    primary.wait_for("repl_backlog_active", 1);
    primary.ok("GUARD.SETJ early v");
    primary.ok("SAVE");
    write_everything(&primary);

    let snapshot = fs::read(primary.dir().join("dump.rdb")).unwrap();
    let replica = native_replica(&primary).file("dump.rdb", snapshot).start();
    primary.wait_for("sync_partial_ok", 1);
    assert_equal(&replica, &primary);
}

#[test]
fn an_append_only_file_that_is_turned_on_later_has_every_write() {
    let mut primary = lone_primary("");
    let replies = primary.connect().pipeline([
        "GUARD.SETJ before v",
        "CONFIG SET appendonly yes",
        "GUARD.SETJ after v",
    ]);
    assert!(replies.iter().all(|reply| *reply == "OK"));
    write_everything(&primary);
    primary.wait_for("aof_rewrite_in_progress", 0);
    primary.ok("CONFIG REWRITE");
    let written = contents(&primary);

    primary.restart_without_module();
    assert_eq!(contents(&primary), written);
}
