//! Slots that move. Every key here has the tag `{b}`, whose slot starts on node 0.

use guard_testkit::{Cluster, Connection, Server};

use crate::support::*;

const SLOT: u16 = 3300;
const NEW_ID: &str = "user:{b}new";

fn gated_cluster() -> Cluster {
    let cluster = Cluster::start();
    cluster.nodes.iter().for_each(seal_gate);
    assert!(rejects(&cluster.nodes[0], NEW_ID));
    cluster
}

#[track_caller]
fn assert_admits_new_id(node: &Server) {
    assert_eq!(node.run(["GUARD.GET", NEW_ID]).status(), "lease");
}

/// Takes the slot to node 1 and back.
fn assert_guarantees_hold_across(move_slot: impl Fn(&Cluster, usize) -> bool) {
    let cluster = gated_cluster();
    let (source, target) = (&cluster.nodes[0], &cluster.nodes[1]);
    source.ok("GUARD.SETJ {b}cached v");
    let token = lease(source, "{b}k");
    let readers = waiters(source, "{b}k", 10);
    source.run("GUARD.DEL user:{b}early");
    let snapshot = later_snapshot();
    source.run("GUARD.DEL {b}changed");
    if !move_slot(&cluster, 1) {
        return;
    }

    assert_all_sent_away(readers);
    assert_nothing_blocked(source);
    assert_eq!(target.run("GUARD.GET {b}cached"), "hit v");
    assert_eq!(target.run("GUARD.GET user:{b}early").status(), "lease");
    assert_eq!(fill(target, "{b}k", &token), "FENCED");
    assert_eq!(fill(target, "{b}k", &lease(target, "{b}k")), "OK");
    assert_lag_fences(target, "{b}changed", snapshot);

    let snapshot = later_snapshot();
    target.run(["GUARD.DEL", NEW_ID, "{b}k"]);
    move_slot(&cluster, 0);
    assert_admits_new_id(source);
    assert_eq!(fill(source, "{b}k", &token), "FENCED");
    assert_lag_fences(source, "{b}k", snapshot);
    assert_eq!(cluster.nodes[2].count("guard_gates_sealed"), 1);
}

#[test]
fn the_guarantees_hold_across_a_migration() {
    assert_guarantees_hold_across(|cluster, to| {
        cluster.move_slot(SLOT, to);
        true
    });
}

#[test]
fn the_guarantees_hold_across_an_atomic_migration_where_there_is_one() {
    assert_guarantees_hold_across(|cluster, to| move_atomically(cluster, SLOT, to));
}

#[test]
fn an_aborted_migration_loses_no_id_and_no_invalidation() {
    let cluster = gated_cluster();
    let (source, target) = (&cluster.nodes[0], &cluster.nodes[1]);
    cluster.begin_move(SLOT, 1);
    let snapshot = later_snapshot();
    for key in [NEW_ID, "{b}changed"] {
        assert_eq!(source.run(["GUARD.DEL", key]).status(), "ASK");
        assert_eq!(asking(target, &format!("GUARD.DEL {key}")), 0);
    }
    abort_move(&cluster, SLOT, 1);

    assert_admits_new_id(source);
    assert_eq!(source.run("GUARD.GATE INFO user:")["reason"], "slots");
    assert_lag_fences(source, "{b}changed", snapshot);
}

#[test]
fn a_migration_too_brief_to_poll_for_opens_the_gate() {
    let cluster = gated_cluster();
    let source = &cluster.nodes[0];
    let migrating = format!("CLUSTER SETSLOT {SLOT} MIGRATING {}", cluster.id(1));
    let stable = format!("CLUSTER SETSLOT {SLOT} STABLE");
    let replies = source
        .connect()
        .pipeline([migrating, format!("GUARD.DEL {NEW_ID}"), stable]);
    assert_eq!(replies[1].status(), "ASK");
    assert_admits_new_id(source);
}

#[test]
fn a_gate_built_during_a_migration_does_not_judge_that_slot() {
    let cluster = Cluster::start();
    let (source, target) = (&cluster.nodes[0], &cluster.nodes[1]);
    cluster.begin_move(SLOT, 1);
    cluster.nodes.iter().for_each(seal_gate);
    assert_eq!(asking(target, "GUARD.GET user:{b}other").status(), "lease");
    asking(target, &format!("GUARD.DEL {NEW_ID}"));
    abort_move(&cluster, SLOT, 1);
    assert_admits_new_id(source);
}

#[test]
fn during_a_migration_nobody_blocks_and_lag_fences() {
    let cluster = Cluster::start();
    let (source, target) = (&cluster.nodes[0], &cluster.nodes[1]);
    source.ok("GUARD.SETJ {b}changed v");
    lease(source, "{b}k");
    cluster.begin_move(SLOT, 1);
    assert_eq!(source.run("GUARD.GET {b}k WAIT 1h").status(), "retry");

    let snapshot = later_snapshot();
    assert_eq!(source.run("GUARD.DEL {b}changed"), 1);
    assert_eq!(
        lagging_fill(|command| asking(target, &command), "{b}changed", snapshot),
        "FENCED"
    );
}

#[test]
fn a_slot_taken_without_a_word_to_its_owner_opens_the_gate() {
    let cluster = gated_cluster();
    let take = |node: usize| {
        cluster.nodes[node].ok(format!(
            "CLUSTER SETSLOT {SLOT} IMPORTING {}",
            cluster.id(1 - node)
        ));
        cluster.nodes[node].ok(format!("CLUSTER SETSLOT {SLOT} NODE {}", cluster.id(node)));
        cluster.wait_for_owner(SLOT, node);
    };
    take(1);
    cluster.nodes[1].run(["GUARD.DEL", NEW_ID]);
    take(0);
    assert_admits_new_id(&cluster.nodes[0]);
}

#[test]
fn a_refused_setslot_disturbs_neither_the_gate_nor_waiters() {
    let cluster = gated_cluster();
    let source = &cluster.nodes[0];
    let token = lease(source, "{b}k");
    let readers = waiters(source, "{b}k", 2);
    let migrating = format!("CLUSTER SETSLOT {SLOT} MIGRATING {}", cluster.id(1));
    let mut admin = source.connect();
    admin.ok("ACL SETUSER application on nopass ~* +@all -cluster");
    admin.ok("CONFIG SET requirepass secret");

    let mut stranger = Connection::open_resp2(source.port()).unwrap();
    assert_eq!(stranger.run(&migrating).status(), "NOAUTH");
    stranger.ok("AUTH application any");
    assert_eq!(stranger.run(&migrating).status(), "NOPERM");
    admin.ok(r#"CONFIG SET requirepass """#);

    assert_eq!(source.run(["GUARD.GET", NEW_ID]), "null gate");
    assert_eq!(fill(source, "{b}k", &token), "OK");
    assert_all_read(readers, "hit loaded");
}
