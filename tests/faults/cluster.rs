//! Redis Cluster: routing, and failover.

use guard_testkit::{Cluster, Server};

use crate::support::*;

#[test]
fn keys_of_any_slot_share_one_gate_and_one_budget() {
    let cluster = Cluster::start();
    for node in &cluster.nodes {
        node.ok("GUARD.POLICY SET user: MAXLOADS 1");
        seal_gate(node);
    }
    let keys = (0..20).flat_map(|id| [format!("user:{id}"), format!("user:{{tag{id}}}:profile")]);
    let on_first: Vec<_> = keys
        .filter(|key| cluster.owner(cluster.slot(key)) == 0)
        .collect();
    let node = &cluster.nodes[0];
    for key in &on_first {
        assert_eq!(node.run(["GUARD.GET", key]), "null gate");
        assert_eq!(node.run(["GUARD.DEL", key]), 0);
        assert_eq!(cluster.nodes[1].run(["GUARD.GET", key]).status(), "MOVED");
    }

    // Each fill hands the budget to a key of another slot, whose own fill must then find it.
    let mut token = lease(node, &on_first[0]);
    for pair in on_first.windows(2) {
        let mut next = waiter(node, &pair[1]);
        assert_eq!(fill(node, &pair[0], &token), "OK");
        token = next.read().token();
        assert_eq!(node.run(["GUARD.GET", &pair[0]]), "hit loaded");
    }
    assert_eq!(node.run("DBSIZE"), on_first.len() as i64);

    let node = cluster.node_for("a");
    assert_eq!(node.run("GUARD.MGET 2 {a}1 {a}2").items().len(), 2);
    for command in ["GUARD.MGET 2 a b", "GUARD.DEL a b", "GUARD.SOFTDEL a b"] {
        assert_eq!(node.run(command).status(), "CROSSSLOT");
    }
}

#[test]
fn making_room_for_a_flight_leaves_other_slots_intact() {
    let builder = Server::builder().config("guard.max-flights 10");
    let cluster = Cluster::start_with(&builder, false);
    let node = &cluster.nodes[0];
    let mut leased = 0;
    for id in 0..300 {
        let reply = node.run(format!("GUARD.GET k{id} HOLD 1h BIND"));
        leased += usize::from(reply.status() == "lease");
        node.wait_for("guard_loading", 0);
    }
    assert!(leased > 50, "{leased} leases");
    let keys = node.run("KEYS *");
    assert!(
        keys.items().len() <= 10,
        "{} placeholders",
        keys.items().len()
    );
    for key in keys.items() {
        assert_eq!(
            node.run([b"EXISTS", key.bytes()]),
            1,
            "{key} is in the wrong slot"
        );
    }
}

#[test]
fn a_planned_failover_answers_waiters_opens_the_gate_and_fences_old_loads() {
    let cluster = Cluster::with_replicas();
    let (old, new) = (&cluster.nodes[0], &cluster.nodes[3]);
    seal_gate(old);
    assert!(rejects(old, "user:{b}new"));
    let token = lease(old, "{b}k");
    let readers = waiters(old, "{b}k", 10);
    let snapshot = later_snapshot();
    old.run("GUARD.DEL {b}changed");

    cluster.fail_over(3);
    assert_all_sent_away(readers);
    assert_nothing_blocked(old);
    assert_eq!(fill(new, "{b}k", &token), "FENCED");
    assert_eq!(fill(new, "{b}k", &lease(new, "{b}k")), "OK");
    assert_lag_fences(new, "{b}changed", snapshot);

    new.run("GUARD.DEL user:{b}new");
    cluster.fail_over(0);
    assert_eq!(old.run("GUARD.GET user:{b}new").status(), "lease");
}
