//! Purges while slots move. `{b}` is a slot that starts on node 0.

use guard_testkit::{Cluster, Reply, Server};

use super::*;
use crate::support::*;

const SLOT: u16 = 3300;

/// Makes the node's sweeps outlast a migration, except on a very busy machine.
fn slow_down_sweeps(node: &Server) {
    node.ok("DEBUG POPULATE 200000 {f}padding");
}

const MOVES: [Move; 2] = [move_key_by_key, move_atomically];

fn migration(keys: Reply, target: &Server) -> String {
    let port = target.port();
    format!(r#"MIGRATE 127.0.0.1 {port} "" 0 60000 KEYS {keys}"#)
}

#[track_caller]
fn assert_moved_and_purged(cluster: &Cluster, home: &str) {
    assert_purged_for_good(cluster.node_for(home), home);
    cluster.nodes.iter().for_each(wait_for_sweep);
}

#[test]
fn entries_that_leave_before_their_sweep_are_purged_where_they_arrive() {
    let cluster = patient_cluster();
    let (source, target) = (&cluster.nodes[0], &cluster.nodes[1]);
    slow_down_sweeps(source);
    for (move_slot, home) in MOVES.into_iter().zip(["{b}", "{j}"]) {
        stock(source, home);
        purge(target, home);
        wait_for_sweep(target);
        purge(source, home);
        if move_slot(&cluster, cluster.slot(home), 1) {
            assert_moved_and_purged(&cluster, home);
            assert_follows(&cluster.nodes[4], target);
            assert_purged(&cluster.nodes[4], home);
        }
    }
}

#[test]
fn entries_that_move_between_the_purges_of_two_nodes_are_purged() {
    let cluster = Cluster::start();
    let (source, target) = (&cluster.nodes[0], &cluster.nodes[1]);
    for (move_slot, home) in MOVES.into_iter().zip(["{b}", "{j}"]) {
        stock(source, home);
        purge(target, home);
        wait_for_sweep(target);
        move_slot(&cluster, cluster.slot(home), 1);
        purge(source, home);
        assert_moved_and_purged(&cluster, home);
    }
}

#[test]
fn a_purge_in_the_middle_of_a_migration_reaches_the_keys_on_both_sides() {
    let cluster = Cluster::start();
    let (source, target) = (&cluster.nodes[0], &cluster.nodes[1]);
    stock(source, "{b}");
    cluster.begin_move(SLOT, 1);
    let keys = |most: usize| source.run(format!("CLUSTER GETKEYSINSLOT {SLOT} {most}"));
    source.ok(migration(keys(MANY / 2), target));
    purge(target, "{b}");
    // The rest leave before the source can sweep them.
    purge_then(source, "{b}", &[&migration(keys(2 * MANY), target)]);
    cluster.finish_move(SLOT, 1);
    assert_moved_and_purged(&cluster, "{b}");
}

#[test]
fn a_purge_of_either_side_of_an_atomic_migration_reaches_the_hidden_keys() {
    let cluster = patient_cluster();
    let (source, target) = (&cluster.nodes[0], &cluster.nodes[1]);
    source.ok("CONFIG SET rdb-key-save-delay 400");
    for (purged, home) in [(target, "{b}"), (source, "{j}")] {
        let (slot, members) = (cluster.slot(home), target.count("guard_tag_members"));
        stock(source, home);
        if !begin_atomic_move(&cluster, slot, 1) {
            return;
        }
        wait_until("entries to arrive", || {
            target.count("guard_tag_members") > members
        });
        purge(purged, home);
        if purged.port() == source.port() && source.run(["EXISTS", home]).is_error() {
            // On a busy machine, the slot may have left first.
            purge(target, home);
        }
        cluster.wait_for_owner(slot, 1);

        assert_moved_and_purged(&cluster, home);
        assert_follows(&cluster.nodes[4], target);
        assert_purged(&cluster.nodes[4], home);
    }
}

#[test]
fn tags_are_found_on_a_slots_new_node_and_on_its_replica() {
    let cluster = patient_cluster();
    let mut homes = Vec::new();
    for (move_slot, slot) in MOVES.into_iter().zip(["{b}", "{j}"]) {
        let pair = ["primary", "replica"].map(|role| format!("{slot}{role}-"));
        pair.iter().for_each(|it| stock(&cluster.nodes[0], it));
        if move_slot(&cluster, cluster.slot(slot), 1) {
            homes.push(pair);
        }
    }
    for (role, node) in [1, 4].into_iter().enumerate() {
        if node == 4 {
            cluster.fail_over(node);
        }
        for pair in &homes {
            assert_every_entry(&cluster.nodes[node], &pair[role], "hit old");
            purge(&cluster.nodes[node], &pair[role]);
            assert_purged_for_good(&cluster.nodes[node], &pair[role]);
        }
    }
}

#[test]
fn tags_are_found_on_a_lone_server_that_has_only_been_sent_them() {
    for then in ["PING", "CONFIG RESETSTAT"] {
        let (source, target) = (Server::start(), Server::start());
        stock(&source, "");
        source.ok(migration(source.run("KEYS *"), &target));
        target.run(then);
        purge(&target, "");
        assert_purged_for_good(&target, "");
    }
}

#[test]
fn a_purge_stays_with_its_node_when_the_slot_of_its_record_moves() {
    let cluster = patient_cluster();
    let (source, replica) = (&cluster.nodes[0], &cluster.nodes[3]);
    slow_down_sweeps(source);
    for (move_slot, home) in MOVES.into_iter().zip(["{b}first-", "{b}second-"]) {
        stock(source, home);
        purge_then(source, home, &[HOLD]);
        let slot = cluster.slot(&records(source)[0]);
        source.ok("CLIENT UNPAUSE");
        move_slot(&cluster, slot, 1);

        replica.catch_up_with(source);
        assert_purged(replica, home);
        assert_moved_and_purged(&cluster, home);
        assert_purged_for_good(replica, home);
    }
}

#[test]
fn a_purge_leaves_with_a_nodes_last_slot() {
    for move_slot in MOVES {
        let cluster = Cluster::start();
        let source = &cluster.nodes[0];
        let others = format!("0 {} {} 5460", SLOT - 1, SLOT + 1);
        for node in &cluster.nodes {
            node.ok("CONFIG SET cluster-require-full-coverage no");
        }
        source.ok(format!("CLUSTER DELSLOTSRANGE {others}"));
        stock(source, "{b}");
        source.ok("DEBUG POPULATE 30000 {b}padding.");
        for node in [1, 0] {
            cluster.nodes[node].ok("GUARD.PURGE PREFIX {b}");
        }
        if move_slot(&cluster, SLOT, 1) {
            assert_eq!(cluster.nodes[1].run("GUARD.PEEK {b}kept:0"), "miss");
            cluster.nodes.iter().for_each(wait_for_sweep);
            assert_eq!(cluster.nodes[1].run("DBSIZE"), 30_001);
            wait_until("the node to empty", || source.run("DBSIZE") == 0);
        }
    }
}

#[test]
fn a_purge_keeps_to_its_database_where_a_cluster_has_several() {
    if !has_cluster_databases() {
        return;
    }
    let cluster = Cluster::start_with(&Server::builder().config("cluster-databases 16"), false);
    let run_in = |db: u32, node: usize, command: &str| {
        let commands = [&format!("SELECT {db}"), command];
        cluster.nodes[node].connect().pipeline(commands).remove(1)
    };
    let keys = ["{b}by-prefix", "{b}by-tag", "{b}later"];
    for db in [0, 5, 15] {
        for key in keys {
            let write = format!("GUARD.SETJ {key} old TAGS 1 {key}");
            assert_eq!(run_in(db, 0, &write), "OK");
        }
    }
    assert_eq!(run_in(5, 1, "GUARD.PURGE PREFIX {b}by-prefix"), "OK");
    assert_eq!(run_in(5, 1, "GUARD.PURGE TAGS 1 {b}by-tag"), "OK");
    move_atomically(&cluster, SLOT, 1);
    assert_eq!(run_in(5, 1, "GUARD.PURGE TAGS 1 {b}later"), "OK");

    for (db, expected) in [(0, "hit old"), (5, "miss"), (15, "hit old")] {
        for key in keys {
            let reply = run_in(db, 1, &format!("GUARD.PEEK {key}"));
            assert_eq!(reply, expected, "{key} in database {db}");
        }
    }
    wait_until("the database to empty", || run_in(5, 1, "DBSIZE") == 0);
}
