//! A Cluster's slots, at rest and on the move.

use super::outages::wait_for_fills;
use super::prelude::*;
use crate::servers::Monitor;

scenarios! {
    keys_go_straight_to_their_nodes on CLUSTER;
    a_slot_that_had_no_owner_is_used_once_it_has_one on CLUSTER;
    loads_stay_guarded_while_a_slot_moves on CLUSTER;
    waiters_follow_their_slot on CLUSTER;
    waiters_that_stay_keep_a_listener_when_its_keys_slot_moves on CLUSTER;
    invalidations_find_their_keys_while_a_slot_moves on CLUSTER;
}

/// The slot of the keys that start with `{t}`, and a node that does not have it.
pub fn slot_to_move(stage: &Stage) -> (u16, usize) {
    let cluster = stage.servers.cluster();
    let slot = cluster.slot(&stage.full("{t}"));
    (slot, (cluster.owner(slot) + 1) % 3)
}

fn keys_go_straight_to_their_nodes(stage: &mut Stage) {
    let (client, origin, keys) = (stage.open(), Origin::at(1), keys(100));
    stage.cache(&client, &["first"], &origin);
    stage.servers.run("CONFIG RESETSTAT");
    (client.get_many(&keys, &origin)).expect(Outcome::all_at(&keys, 1));
    all_give(&client.get_each(&keys, &origin), 1);
    client.invalidate(&keys).succeeds();
    origin.expect_loads(2);
    for node in stage.servers.all() {
        let redirects = node.run("INFO errorstats").info("errorstat_MOVED");
        assert!(redirects.is_none(), "a node sent MOVED: {redirects:?}");
    }
    all_give(&client.get_each(&keys, &Origin::at(2)), 2);
}

/// As when an application starts while its Cluster is being formed.
fn a_slot_that_had_no_owner_is_used_once_it_has_one(stage: &mut Stage) {
    let (cluster, origin) = (stage.servers.cluster(), Origin::at(1));
    let slot = cluster.slot("{t}");
    let owner = cluster.owner(slot);
    // The owner first, or it would tell the others again.
    for node in [owner, owner + 1, owner + 2] {
        cluster.nodes[node % 3].run(format!("CLUSTER DELSLOTS {slot}"));
    }
    let client = stage.open_with(json!({"timeout_ms": SHORT_TIMEOUT_MS}));
    client.get("{t}k", &origin).gives(1);
    cluster.nodes[owner].ok(format!("CLUSTER ADDSLOTS {slot}"));
    cluster.wait_for_owner(slot, owner);
    within(NOTICE, "the client to look for the slot's owner", || {
        client.get("{t}k", &origin).gives(1);
        stage.peek("{t}k") == "hit"
    });
}

fn loads_stay_guarded_while_a_slot_moves(stage: &mut Stage) {
    let (client, origin) = (stage.open_with(json!({"outage_loads": 0})), Origin::at(2));
    stage.cache(&client, &["{t}old"], &Origin::at(1));
    let (slot, to) = slot_to_move(stage);
    stage.servers.cluster().begin_move(slot, to);

    // The old key is on one node and the new ones on the other, so no node takes the whole batch.
    for _ in 0..2 {
        client.get("{t}new", &origin).gives(2);
        let batch = client.get_many(&["{t}old", "{t}new", "{t}newer"], &origin);
        batch.expect(Outcome::rows([
            ("{t}old", 1),
            ("{t}new", 2),
            ("{t}newer", 2),
        ]));
    }
    origin.expect_loads(2);

    let slow = Origin::at(3).held();
    let herd = client.herd(10, "{t}slow", &slow);
    slow.wait_for_loads(1);
    throughout(500, "one load", || slow.count() == 1);
    slow.release();
    all_give(&herd, 3);
    slow.expect_loads(1);

    stage.servers.cluster().finish_move(slot, to);
    client.get("{t}old", &origin).gives(1);
    wait_for_fills(stage, &client, "{t}old");
}

fn waiters_follow_their_slot(stage: &mut Stage) {
    let (client, origin) = (
        stage.open_with(json!({"outage_loads": 0})),
        Origin::at(1).held(),
    );
    let calls = client.herd(10, "{t}k", &origin);
    stage.wait_for_waiters(9);
    let (slot, to) = slot_to_move(stage);
    stage.servers.cluster().move_slot(slot, to);
    origin.release();
    all_give(&calls, 1);
}

fn waiters_that_stay_keep_a_listener_when_its_keys_slot_moves(stage: &mut Stage) {
    let (client, cluster, keys) = (stage.open(), stage.servers.cluster(), keys(30));
    let tokens: Vec<_> = keys.iter().map(|key| stage.lease(key)).collect();
    let mut monitor = Monitor::of(&cluster.nodes[0]);
    let calls = client.get_each(&keys, &Origin::at(1));
    let mut routing_key = None;
    until("GUARD.LISTEN with a WAIT", || {
        let is_listen = |line: &String| {
            line.to_lowercase().starts_with("guard.listen") && !line.ends_with(" 0")
        };
        let listen = monitor.commands().into_iter().find(is_listen);
        routing_key = listen.and_then(|line| Some(line.split(' ').nth(1)?.to_owned()));
        routing_key.is_some()
    });
    cluster.move_slot(cluster.slot(&routing_key.unwrap_or_default()), 1);

    // Long enough for the LISTEN that was under way to end.
    throughout(1500, "the rest to wait", || {
        !calls.iter().all(Call::has_ended)
    });
    super::waiting::expect_listeners(stage);
    for (key, token) in keys.iter().zip(tokens) {
        stage.run("GUARD.RELEASE", key, &token);
    }
    all_give(&calls, 1);
}

fn invalidations_find_their_keys_while_a_slot_moves(stage: &mut Stage) {
    let (client, keys) = (stage.open(), ["{t}old", "{t}new"]);
    stage.cache(&client, &keys[..1], &Origin::at(1));
    let (slot, to) = slot_to_move(stage);
    stage.servers.cluster().begin_move(slot, to);
    all_give(&client.get_each(&keys, &Origin::at(1)), 1);
    client.invalidate(&keys).succeeds();
    all_give(&client.get_each(&keys, &Origin::at(2)), 2);

    stage.servers.cluster().finish_move(slot, to);
    client.invalidate(&keys).succeeds();
    all_give(&client.get_each(&keys, &Origin::at(3)), 3);
}
