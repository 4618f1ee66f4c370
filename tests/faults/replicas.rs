//! What replicas hold and answer.

use guard_testkit::Server;

use crate::support::*;

#[test]
fn replicas_hold_the_same_data_with_and_without_the_module() {
    let primary = Server::start();
    let streamed = primary.replica();
    let native = Server::builder()
        .without_module()
        .start_replica_of(&primary);
    write_everything(&primary);
    let diskless = Server::builder()
        .config("repl-diskless-load swapdb")
        .start_replica_of(&primary);

    for replica in [&streamed, &native, &diskless] {
        replica.catch_up_with(&primary);
        assert_eq!(contents(replica), contents(&primary));
    }
    assert_everything_reads(&streamed);
    assert_everything_reads(&diskless);
}

#[test]
fn a_waiter_that_extends_a_key_or_takes_over_keeps_the_replica_equal() {
    let primary = Server::start();
    let replica = primary.replica();
    let mut holder = primary.connect();
    holder.run("GUARD.GET k HOLD 1m BIND").token();
    let mut heir = waiter(&primary, "k");
    drop(holder);
    let token = heir.read().token();

    replica.catch_up_with(&primary);
    assert_eq!(contents(&replica), contents(&primary));
    assert_eq!(fill(&primary, "k", &token), "OK");
    replica.catch_up_with(&primary);
    assert_eq!(replica.run("GUARD.GET k"), "hit loaded");
}

#[test]
fn a_replica_serves_what_it_has_and_never_leases_or_writes() {
    let primary = Server::start();
    let replica = primary.replica();
    write_everything(&primary);
    let token = lease(&primary, "loading");
    replica.catch_up_with(&primary);

    assert_eq!(replica.run("GUARD.GET soft"), "stale v");
    assert_eq!(
        replica.run("GUARD.MGET 2 filled absent"),
        "[hit loaded] [null cached]"
    );
    for refused in [
        "GUARD.GET missing",
        "GUARD.GET loading WAIT 1h",
        "GUARD.SETJ k v",
        "GUARD.DEL filled",
        "GUARD.GATE BEGIN user: CAPACITY 10",
    ] {
        assert_eq!(replica.run(refused).status(), "READONLY", "{refused}");
    }
    for verb in ["RENEW", "RELEASE", "FAIL"] {
        assert_status(
            &replica.run(format!("GUARD.{verb} loading {token}")),
            &["LOST", "READONLY"],
        );
    }
    replica.run("GUARD.MGET 2 filled missing");
    assert_eq!(contents(&replica), contents(&primary));
}

#[test]
fn a_writable_replica_gives_no_lease_either() {
    let primary = Server::start();
    let replica = Server::builder()
        .config("replica-read-only no")
        .start_replica_of(&primary);
    assert_eq!(replica.run("GUARD.GET missing").status(), "READONLY");
    assert_eq!(replica.run("DBSIZE"), 0);
}

#[test]
fn what_the_timer_writes_reaches_the_replica() {
    let primary = Server::with_config("guard.policies MAXLOADS 1 MAXNULLS 2");
    let replica = primary.replica();
    let token = lease(&primary, "first");
    let mut queued = waiter(&primary, "queued");
    fill(&primary, "first", &token);
    queued.read().token();
    (0..5).for_each(|id| primary.ok(format!("GUARD.SETNULL absent{id}")));
    primary.wait_for("guard_markers", 2);

    replica.catch_up_with(&primary);
    assert_eq!(replica.run("DBSIZE"), 4);
    assert_eq!(contents(&replica), contents(&primary));
}

#[test]
fn wait_covers_an_invalidation_that_found_its_work_done() {
    let primary = Server::start();
    let mut replica = primary.replica();
    for (first, second) in [("DEL", "DEL"), ("DEL", "SOFTDEL"), ("SOFTDEL", "SOFTDEL")] {
        primary.ok("GUARD.SETJ k old STALE 1h");
        let mut writer = primary.connect();
        replica.catch_up_with(&primary);
        replica.pause();
        primary.run(format!("GUARD.{first} k")).int();
        writer.run(format!("GUARD.{second} k")).int();
        assert_eq!(writer.run("WAIT 1 50"), 0, "{first}, then {second}");
        replica.resume();
        assert_eq!(writer.run("WAIT 1 0"), 1);
        assert_ne!(replica.run("GUARD.PEEK k").status(), "hit");
        assert_eq!(contents(&replica), contents(&primary));
    }
}
