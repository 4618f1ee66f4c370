//! A purge that the target of a migration was never sent, as when it has no slots yet.

use guard_testkit::{Cluster, Server, wait_until};

use crate::purges::HOLD;
use crate::support::*;

const KEY: &str = "{moving}:list";

/// With the slot of `KEY`, its owner, and another node.
fn cluster_with_a_list() -> (Cluster, u16, usize, usize) {
    let cluster = Cluster::start();
    let slot = cluster.slot(KEY);
    let source = cluster.owner(slot);
    cluster.nodes[source].ok(format!("GUARD.SETJ {KEY} old TAGS 1 row"));
    (cluster, slot, source, (source + 1) % 3)
}

fn migrate(source: &Server, target: &Server) {
    source.ok(format!("MIGRATE 127.0.0.1 {} {KEY} 0 60000", target.port()));
}

fn wait_for_message(node: &Server) {
    wait_until("the message", || {
        node.run("CLUSTER INFO")
            .to_string()
            .contains("messages_module_received")
    });
}

#[test]
fn a_purge_reaches_the_entries_that_have_already_moved() {
    for purge in ["TAGS 1 row", "TAGGED", "PREFIX {moving}"] {
        let (cluster, slot, source, to) = cluster_with_a_list();
        let (source, target) = (&cluster.nodes[source], &cluster.nodes[to]);
        cluster.begin_move(slot, to);
        migrate(source, target);
        assert_eq!(asking(target, &format!("GUARD.PEEK {KEY}")), "hit old");

        source.ok(format!("GUARD.PURGE {purge}"));
        wait_until("the target to drop it", || target.run("DBSIZE") == "0");
    }
}

#[test]
fn a_node_that_imports_nothing_keeps_its_entries() {
    let (cluster, slot, source, to) = cluster_with_a_list();
    let bystander = &cluster.nodes[3 - source - to];
    let mut keys = (0..).map(|n| format!("list:{n}"));
    let key = keys
        .find(|key| cluster.node_for(key).port() == bystander.port())
        .unwrap();
    bystander.ok(format!("GUARD.SETJ {key} good TAGS 1 row"));
    cluster.begin_move(slot, to);

    cluster.nodes[source].ok("GUARD.PURGE TAGS 1 row");
    wait_for_message(bystander);
    assert_eq!(bystander.run(format!("GUARD.PEEK {key}")), "hit good");
}

/// Valkey's atomic migration begins in this order.
#[test]
fn a_purge_that_is_passed_on_before_the_import_begins_still_counts() {
    let (cluster, slot, from, to) = cluster_with_a_list();
    let (source, target) = (&cluster.nodes[from], &cluster.nodes[to]);
    let entry = source.run(["DUMP", KEY]);
    let setslot = |state, node| format!("CLUSTER SETSLOT {slot} {state} {}", cluster.id(node));
    source.ok(setslot("MIGRATING", to));
    source.connect().pipeline(["GUARD.PURGE TAGGED", HOLD]);
    wait_for_message(target);

    target.ok(setslot("IMPORTING", from));
    target.ok([b"RESTORE-ASKING", KEY.as_bytes(), b"0", entry.bytes()]);
    assert_eq!(asking(target, &format!("GUARD.PEEK {KEY}")), "miss");
}

#[test]
fn an_unswept_entry_does_not_escape_with_its_slot() {
    for is_atomic in [false, true] {
        let (cluster, slot, source, to) = cluster_with_a_list();
        let (source, target) = (&cluster.nodes[source], &cluster.nodes[to]);
        // Enough other keys to keep the sweep busy, in a slot that stays.
        let mut names = (0..).map(|n| format!("{{{n}}}"));
        let stays = names
            .find(|name| cluster.node_for(name).port() == source.port())
            .unwrap();
        source.ok(format!("DEBUG POPULATE 500000 {stays}"));
        let keys: Vec<_> = (0..100).map(|n| format!("{KEY}:{n}")).collect();
        source
            .connect()
            .pipeline(keys.iter().map(|key| format!("GUARD.SETJ {key} old")));

        source.ok("GUARD.PURGE PREFIX {moving}");
        if !(is_atomic && move_atomically(&cluster, slot, to)) {
            cluster.move_slot(slot, to);
        }
        wait_until("the target to drop them", || {
            target.run(format!("CLUSTER COUNTKEYSINSLOT {slot}")) == "0"
        });
    }
}
