//! A follower's claim, position and gates, through all that can happen to a node.

use guard_testkit::{Cluster, Connection, Reply, Server, wait_for_some, wait_until};

use crate::support::*;

const CLAIM: &str = "GUARD.FOLLOW CLAIM shop user:";

/// A follower that has stored a position and has fallen behind since.
fn follow(server: &Server, position: &str) -> Connection {
    let mut follower = server.connect();
    claim(&mut follower);
    follower.ok(format!(
        "GUARD.FOLLOW MARK shop POSITION {position} DELAY 1h"
    ));
    follower
}

/// The last holder may have closed its connection just now.
fn claim(follower: &mut Connection) -> Reply {
    wait_for_some("the name", || {
        Some(follower.run(CLAIM)).filter(|it| !it.is_error())
    })
}

fn position(server: &Server) -> Reply {
    claim(&mut server.connect())
}

/// What a follower that is up to date would make of the gate.
fn rejects_when_current(follower: &mut Connection, key: &str) -> bool {
    let explain = format!("GUARD.EXPLAIN {key}");
    let replies = follower.pipeline(["GUARD.FOLLOW MARK shop DELAY 0", &explain]);
    replies[1]["gate"] == "reject"
}

#[test]
fn a_gate_judges_only_while_its_follower_is_up_to_date() {
    let server = Server::start();
    seal_gate(&server);
    let mut follower = follow(&server, "1");
    assert_eq!(server.run("GUARD.GET user:new").status(), "lease");
    assert!(rejects_when_current(&mut follower, "user:junk"));
    drop(follower);
    wait_until("it to stop", || {
        server.run("GUARD.FOLLOW INFO")[0]["state"] == "stopped"
    });
    assert!(!rejects(&server, "user:junk"));
    assert_eq!(server.run("GUARD.PEEK user:inserted"), "miss");

    let mut follower = follow(&server, "2");
    follower.run("GUARD.DEL user:inserted");
    assert!(rejects_when_current(&mut follower, "user:junk"));
    assert!(!rejects_when_current(&mut follower, "user:inserted"));
}

#[test]
fn a_stopped_follower_leaves_other_prefixes_and_databases_to_their_gates() {
    let server = Server::start();
    seal_gate(&server);
    server.run("GUARD.FOLLOW CLAIM shop user:admin:");
    server.connect().pipeline(["SELECT 1", CLAIM]);
    assert!(rejects(&server, "user:7"));
    assert!(!rejects(&server, "user:admin:7"));
}

#[test]
fn a_prefix_that_is_no_longer_followed_needs_a_new_gate() {
    for leave in ["GUARD.FOLLOW DROP shop", "GUARD.FOLLOW CLAIM shop order:"] {
        let server = Server::start();
        let mut follower = follow(&server, "1");
        seal_gate(&server);
        assert!(!follower.run(leave).is_error());
        assert!(!rejects(&server, "user:new"), "{leave}");
        seal_gate(&server);
        assert!(rejects(&server, "user:new"), "{leave}");
    }
}

#[test]
fn a_successor_has_the_position_of_the_invalidations_that_reached_it() {
    let primary = Server::start();
    let replica = primary.replica();
    let mut follower = follow(&primary, "replicated");
    replica.catch_up_with(&primary);
    assert!(replica.run(CLAIM).error().starts_with("READONLY"));
    replica.ok("REPLICAOF NO ONE");
    follower.ok("GUARD.FOLLOW MARK shop POSITION lost");

    seal_gate(&replica);
    assert!(!rejects(&replica, "user:new"));
    assert_eq!(position(&replica), "replicated");
}

#[test]
fn a_claim_ends_with_a_change_of_role_even_on_an_open_connection() {
    let (server, other) = (Server::start(), Server::start());
    let mut follower = follow(&server, "1");
    server.ok(format!("REPLICAOF 127.0.0.1 {}", other.port()));
    server.catch_up_with(&other);
    server.ok("REPLICAOF NO ONE");
    assert!((follower.run("GUARD.FOLLOW MARK shop POSITION 2").error()).starts_with("NOCLAIM"));
    assert_eq!(position(&server), Reply::Nil);
}

#[test]
fn a_restart_has_the_position_of_its_files() {
    let mut server = Server::with_config("guard.after-crash keep");
    let mut follower = follow(&server, "saved");
    save(&server);
    follower.ok("GUARD.FOLLOW MARK shop POSITION lost");
    server.restart();
    seal_gate(&server);
    assert!(!rejects(&server, "user:new"));
    assert_eq!(position(&server), "saved");

    let mut server = Server::with_config("appendonly yes\nappendfsync always");
    follow(&server, "logged");
    server.restart();
    assert_eq!(position(&server), "logged");
}

#[test]
fn a_position_outlives_a_flush_and_not_a_swap() {
    let server = Server::start();
    follow(&server, "1");
    server.ok("FLUSHALL");
    assert_eq!(position(&server), "1");
    server.ok("SWAPDB 0 1");
    assert_eq!(position(&server), Reply::Nil);
}

#[test]
fn a_dropped_follower_stays_dropped_on_a_successor() {
    let primary = Server::start();
    let replica = primary.replica();
    let mut follower = follow(&primary, "1");
    replica.catch_up_with(&primary);
    assert_eq!(follower.run("GUARD.FOLLOW DROP shop"), 1);
    replica.catch_up_with(&primary);
    replica.ok("REPLICAOF NO ONE");
    assert!(replica.run("GUARD.FOLLOW INFO").items().is_empty());
    assert_eq!(replica.run("DBSIZE"), 0);
}

#[test]
fn a_record_that_moves_with_its_slot_gives_its_prefixes_and_no_position() {
    let cluster = Cluster::start();
    let (source, target) = (&cluster.nodes[0], &cluster.nodes[1]);
    let mut follower = follow(source, "1");
    let record = source.run("KEYS __guard:follow:*")[0].to_string();
    cluster.move_slot(cluster.slot(&record), 1);
    assert_eq!(target.run("GUARD.FOLLOW INFO")[0]["prefixes"], "user:");
    assert_eq!(position(target), Reply::Nil);

    follower.ok("GUARD.FOLLOW MARK shop POSITION 2");
    for node in [source, target] {
        assert_eq!(node.run("KEYS __guard:follow:*").items().len(), 1);
    }
}

#[test]
fn following_needs_admin_rights_and_the_keys_of_its_prefixes() {
    let server = Server::start();
    server.ok("ACL SETUSER app on >p ~* +@all -@admin");
    server.ok("ACL SETUSER narrow on >p ~order:* +@all");
    for user in ["app", "narrow"] {
        let replies = server
            .connect()
            .pipeline([&format!("AUTH {user} p"), CLAIM]);
        assert!(replies[1].error().starts_with("NOPERM"), "{user}");
    }
    assert!(server.run("GUARD.FOLLOW INFO").items().is_empty());
}

#[test]
fn bad_arguments_are_named_and_change_nothing() {
    let server = Server::start();
    let mut follower = follow(&server, "1");
    for (line, cause) in [
        ("CLAIM Shop}".to_owned(), "a-z"),
        (format!("CLAIM shop {}", "p".repeat(257)), "prefix"),
        (
            format!("CLAIM shop{}", " p".repeat(257)),
            "too many prefixes",
        ),
        (
            format!("MARK shop POSITION {}", "p".repeat(65_537)),
            "POSITION",
        ),
        ("MARK shop POSITION 2 DELAY soon".to_owned(), "DELAY"),
    ] {
        let reply = follower.run(format!("GUARD.FOLLOW {line}"));
        assert!(reply.error().contains(cause), "{reply}");
    }
    assert_eq!(follower.run(CLAIM), "1");
    let claims = (0..64).map(|n| format!("GUARD.FOLLOW CLAIM f{n}"));
    assert!(
        follower.pipeline(claims)[63]
            .error()
            .contains("limit is 64")
    );
}
