//! A migration that ends early strands keys on its target, where no invalidation reaches them.

use std::collections::BTreeMap;

use guard_testkit::{Cluster, Server, wait_until};

use crate::support::*;

/// That of the tag `{b}`. It starts on node 0.
const SLOT: u16 = 3300;

const MOVES: [Move; 2] = [move_key_by_key, move_atomically_once_safe];

/// Valkey 9.1 crashes, with or without the module, if it imports a slot in which it has keys.
fn move_atomically_once_safe(cluster: &Cluster, slot: u16, to: usize) -> bool {
    if cluster.nodes[to].is_valkey() {
        wait_until_emptied(&cluster.nodes[to]);
    }
    move_atomically(cluster, slot, to)
}

fn save_and_stop(node: &mut Server) {
    node.ok("CONFIG SET shutdown-on-sigterm save");
    node.stop();
}

fn for_all_keys(command: &'static str) -> impl Iterator<Item = String> {
    (0..2500).map(move |id| command.replace('$', &format!("{{b}}{id}")))
}

/// Begins to move the slot to node 1, and has its entries arrive there.
fn move_halfway(cluster: &Cluster, plain_keys: usize) {
    cluster.begin_move(SLOT, 1);
    let plain_writes = (0..plain_keys).map(|id| format!("SET {{b}}{id}:plain v"));
    let writes = for_all_keys("GUARD.SETJ $ old").chain(plain_writes);
    let asked = writes.flat_map(|write| ["ASKING".to_owned(), write]);
    let replies = cluster.nodes[1].connect().pipeline(asked);
    assert!(replies.iter().all(|reply| *reply == "OK"));
}

/// Invalidates the entries where they belong, and then brings their slot to the stranded copies.
fn assert_stay_dead_after(move_slot: Move, cluster: &Cluster, to: usize) {
    let target = &cluster.nodes[to];
    cluster.nodes[0]
        .connect()
        .pipeline(for_all_keys("GUARD.DEL $"));
    if !move_slot(cluster, SLOT, to) {
        return;
    }
    let assert_all_miss = || {
        for reply in target.connect().pipeline(for_all_keys("GUARD.PEEK $")) {
            assert_eq!(reply, "miss");
        }
    };
    assert_all_miss();
    wait_for_hits(target);
    assert_all_miss();
}

fn aborted_move(plain_keys: usize) -> Cluster {
    let cluster = Cluster::start();
    move_halfway(&cluster, plain_keys);
    abort_move(&cluster, SLOT, 1);
    cluster
}

/// Waits until the node has purged the slot, and trusts its entries again.
fn wait_for_hits(node: &Server) {
    wait_until("the slot to serve hits again", || {
        node.ok("GUARD.SETJ {b}other new");
        node.run("GUARD.PEEK {b}other") == "hit new"
    });
}

#[test]
fn entries_stranded_by_an_abort_are_not_served_after_a_later_migration() {
    let cluster = aborted_move(1200);
    assert_stay_dead_after(move_key_by_key, &cluster, 1);
    assert_eq!(cluster.nodes[1].run("GET {b}7:plain"), "v");
}

#[test]
fn stranded_entries_are_found_among_any_number_of_plain_keys() {
    let cluster = aborted_move(120_000);
    let target = &cluster.nodes[1];
    target.ok("GUARD.SETJ {c}elsewhere v");
    assert_stay_dead_after(move_key_by_key, &cluster, 1);
    assert_eq!(target.run("GUARD.PEEK {c}elsewhere"), "hit v");
    assert_eq!(target.run("DBSIZE"), 120_002);
}

#[test]
fn entries_stranded_by_an_abort_are_not_served_after_a_later_atomic_migration() {
    assert_stay_dead_after(move_atomically_once_safe, &aborted_move(0), 1);
}

#[test]
fn entries_stranded_by_an_abort_are_not_served_once_their_slot_is_assigned_by_hand() {
    let assign: Move = |cluster, slot, to| {
        for node in &cluster.nodes {
            node.run(format!("CLUSTER DELSLOTS {slot}"));
        }
        let target = &cluster.nodes[to];
        wait_until("the slot to be assigned", || {
            target.run(format!("CLUSTER DELSLOTS {slot}"));
            target.run(format!("CLUSTER ADDSLOTS {slot}")) == "OK"
        });
        target.run("CLUSTER BUMPEPOCH");
        cluster.wait_for_owner(slot, to);
        true
    };
    assert_stay_dead_after(assign, &aborted_move(0), 1);
}

#[test]
fn entries_stranded_in_any_database_are_not_served_where_a_cluster_has_several() {
    if !has_cluster_databases() {
        return;
    }
    let cluster = Cluster::start_with(&Server::builder().config("cluster-databases 16"), false);
    let (source, target) = (&cluster.nodes[0], &cluster.nodes[1]);
    let in_each_database = |node: &Server, commands: &[&str]| {
        [0, 1, 15].map(|db| {
            let mut client = node.connect();
            client.ok(format!("SELECT {db}"));
            client.pipeline(commands).pop().unwrap()
        })
    };
    cluster.begin_move(SLOT, 1);
    let writes = ["ASKING", "SET {b}plain v", "ASKING", "GUARD.SETJ {b}k old"];
    assert_eq!(in_each_database(target, &writes), ["OK"; 3]);
    abort_move(&cluster, SLOT, 1);
    in_each_database(source, &["GUARD.DEL {b}k"]);
    cluster.move_slot(SLOT, 1);

    wait_for_hits(target);
    assert_eq!(in_each_database(target, &["GUARD.PEEK {b}k"]), ["miss"; 3]);
    assert_eq!(in_each_database(target, &["GET {b}plain"]), ["v"; 3]);
}

/// `redis-cli --cluster fix` would move what is left back to the owner.
fn wait_until_emptied(target: &Server) {
    wait_until("the stranded entries to go", || {
        target.run(format!("CLUSTER COUNTKEYSINSLOT {SLOT}")) == 0
    });
}

#[test]
fn a_target_that_is_not_told_of_the_abort_deletes_its_entries() {
    let cluster = Cluster::start();
    move_halfway(&cluster, 0);
    cluster.nodes[0].ok(format!("CLUSTER SETSLOT {SLOT} STABLE"));
    wait_until_emptied(&cluster.nodes[1]);
}

#[test]
fn a_target_deletes_its_entries_when_a_failover_makes_the_source_forget_the_migration() {
    let cluster = Cluster::with_replicas();
    move_halfway(&cluster, 0);
    // Redis 7.0's target never agrees on the slot's new owner, so `fail_over` would wait in vain.
    cluster.nodes[3].ok("CLUSTER FAILOVER");
    cluster.nodes[3].wait_for("role", "master");
    // Valkey's replicas know of migrations, and carry them on.
    if cluster.nodes[3].run("GUARD.DEL {b}0").is_error() {
        return assert!(cluster.nodes[3].is_valkey());
    }
    wait_until_emptied(&cluster.nodes[1]);
}

#[test]
fn a_target_that_was_down_during_the_abort_deletes_its_entries() {
    let mut cluster = Cluster::start();
    move_halfway(&cluster, 0);
    save_and_stop(&mut cluster.nodes[1]);
    cluster.nodes[0].ok(format!("CLUSTER SETSLOT {SLOT} STABLE"));
    cluster.nodes[1].restart();
    wait_until_emptied(&cluster.nodes[1]);
}

#[test]
fn entries_stranded_by_an_abort_are_not_served_after_the_target_restarts() {
    for move_slot in MOVES {
        let mut cluster = Cluster::start();
        move_halfway(&cluster, 0);
        abort_move(&cluster, SLOT, 1);
        save_and_stop(&mut cluster.nodes[1]);
        cluster.nodes[1].restart();
        cluster.wait_for_owner(SLOT, 0);
        assert_stay_dead_after(move_slot, &cluster, 1);
    }
}

#[test]
fn entries_stranded_by_an_abort_are_not_served_after_the_target_fails_over() {
    for move_slot in MOVES {
        let cluster = Cluster::with_replicas();
        move_halfway(&cluster, 0);
        abort_move(&cluster, SLOT, 1);
        cluster.fail_over(4);
        assert_stay_dead_after(move_slot, &cluster, 4);
    }
}

#[test]
fn a_migration_that_ends_well_keeps_every_entry() {
    for move_slot in MOVES {
        let cluster = Cluster::start();
        let (source, target) = (&cluster.nodes[0], &cluster.nodes[1]);
        source.connect().pipeline(for_all_keys("GUARD.SETJ $ v"));
        target.ok("GUARD.SETJ {c}elsewhere v");
        if move_slot(&cluster, SLOT, 1) {
            wait_for_hits(target);
            let replies = target.connect().pipeline(for_all_keys("GUARD.PEEK $"));
            assert!(replies.iter().all(|reply| *reply == "hit v"));
        }
    }
}

/// Valkey holds each `SETSLOT` until its replicas have it, which must not pass for an abort.
#[test]
fn a_run_of_migrations_between_primaries_with_replicas_keeps_every_entry() {
    let cluster = Cluster::with_replicas();
    let [mut source, mut target] = [0, 1].map(|node| cluster.nodes[node].connect());
    let (from, to, port) = (cluster.id(0), cluster.id(1), cluster.nodes[1].port());
    let keys = (0..3000).map(|id| format!("k{id}"));
    let by_slot: BTreeMap<_, _> = keys
        .map(|key| (source.run(["CLUSTER", "KEYSLOT", &key]).int(), key))
        .collect();
    for (slot, key) in by_slot.range(..=5460) {
        source.ok(format!("GUARD.SETJ {key} v"));
        target.ok(format!("CLUSTER SETSLOT {slot} IMPORTING {from}"));
        source.ok(format!("CLUSTER SETSLOT {slot} MIGRATING {to}"));
        source.ok(format!("MIGRATE 127.0.0.1 {port} {key} 0 60000"));
        for node in [&mut target, &mut source] {
            node.ok(format!("CLUSTER SETSLOT {slot} NODE {to}"));
        }
    }
    for (_, key) in by_slot.range(..=5460) {
        assert_eq!(target.run(["GUARD.PEEK", key]), "hit v", "{key}");
    }
}

#[test]
fn the_copy_that_a_migrate_delivers_after_it_has_timed_out_is_not_served() {
    let cluster = Cluster::start();
    let (source, target) = (&cluster.nodes[0], &cluster.nodes[1]);
    source.ok("GUARD.SETJ {b}k old");
    cluster.begin_move(SLOT, 1);
    target.ok("CLIENT PAUSE 60000 WRITE");
    let migrate = format!("MIGRATE 127.0.0.1 {} {{b}}k 0 50", target.port());
    assert_eq!(source.run(migrate).status(), "IOERR");
    let copy = source.run("DUMP {b}k");
    assert_eq!(source.run("GUARD.DEL {b}k"), 1);
    target.ok("CLIENT UNPAUSE");

    // The paused `RESTORE` went with its connection. These stand for one that is slow to come.
    for _ in 0..3 {
        target.ok([
            b"RESTORE-ASKING",
            &b"{b}k"[..],
            b"600000",
            copy.bytes(),
            b"REPLACE",
        ]);
        wait_until_emptied(target);
    }
    cluster.finish_move(SLOT, 1);
    wait_for_hits(target);
    assert_eq!(target.run("GUARD.PEEK {b}k"), "miss");
}

#[test]
fn a_key_that_a_frozen_target_got_without_its_source_knowing_is_not_served() {
    let mut cluster = Cluster::start();
    cluster.nodes[0].ok("GUARD.SETJ {b}k old");
    cluster.begin_move(SLOT, 1);
    cluster.nodes[1].pause();
    let migrate = format!("MIGRATE 127.0.0.1 {} {{b}}k 0 50", cluster.nodes[1].port());
    assert_eq!(cluster.nodes[0].run(migrate).status(), "IOERR");
    assert_eq!(cluster.nodes[0].run("GUARD.DEL {b}k"), 1);
    cluster.nodes[1].resume();

    let target = &cluster.nodes[1];
    wait_until("the copy to arrive", || {
        target
            .run("INFO commandstats")
            .to_string()
            .contains("restore-asking")
    });
    wait_until_emptied(target);
}
