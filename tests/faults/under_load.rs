//! Failovers and resharding under load: no reader hangs, no old token fills, no real id is
//! rejected, and no read is stale unless replication lost its invalidation.

use std::time::Instant;

use guard_testkit::{Cluster, Sentinels, Server};

use crate::history::{Load, Loss, Topology};
use crate::support::*;

fn load(servers: &[Server], sentinel: Option<&Server>) -> Load {
    let nodes = servers.iter().map(Server::port).collect();
    Load::start(Topology {
        nodes,
        sentinel: sentinel.map(Server::port),
    })
}

fn loss(deposed: &Server, promoted: &Server, since: Instant) -> Option<Loss> {
    Some(Loss {
        deposed: deposed.port(),
        offset: promoted.count("second_repl_offset"),
        since,
    })
}

fn check(load: Load, loss: Option<Loss>, servers: &[Server]) {
    load.check(loss);
    for server in servers.iter().filter(|server| server.is_running()) {
        assert_nothing_blocked(server);
        server.wait_for("guard_loading", 0);
    }
}

#[test]
fn sentinel_replaces_a_killed_primary() {
    let mut set = Sentinels::start();
    let load = load(&set.servers, set.sentinels.first());
    set.servers[0].kill();
    let since = Instant::now();
    set.wait_for_primary(1);
    check(
        load,
        loss(&set.servers[0], &set.servers[1], since),
        &set.servers,
    );
}

/// Sentinel does not pause the old primary, which goes on taking writes that are then lost.
#[test]
fn sentinel_fails_over_on_request() {
    let set = Sentinels::start();
    let load = load(&set.servers, set.sentinels.first());
    let since = Instant::now();
    set.fail_over();
    check(
        load,
        loss(&set.servers[0], &set.servers[1], since),
        &set.servers,
    );
}

#[test]
fn a_cluster_replaces_a_killed_primary() {
    let mut cluster = Cluster::with_replicas();
    let load = load(&cluster.nodes, None);
    cluster.nodes[0].kill();
    let since = Instant::now();
    cluster.wait_for_owner(cluster.slot("b"), 3);
    check(
        load,
        loss(&cluster.nodes[0], &cluster.nodes[3], since),
        &cluster.nodes,
    );
}

#[test]
fn a_cluster_fails_over_and_back_and_loses_nothing() {
    let cluster = Cluster::with_replicas();
    let load = load(&cluster.nodes, None);
    cluster.fail_over(3);
    load.make_progress();
    cluster.fail_over(0);
    check(load, None, &cluster.nodes);
}

#[test]
fn a_cluster_reshards_and_loses_nothing() {
    let cluster = Cluster::with_replicas();
    let load = load(&cluster.nodes, None);
    let [moved, aborted, atomic] = ["b", "c", "a"].map(|tag| cluster.slot(tag));
    for to in [1, 0] {
        cluster.begin_move(moved, to);
        load.make_progress();
        cluster.finish_move(moved, to);
        load.make_progress();
    }
    cluster.begin_move(aborted, 2);
    load.make_progress();
    abort_move(&cluster, aborted, 2);
    for to in [0, 2] {
        load.make_progress();
        move_atomically(&cluster, atomic, to);
    }
    check(load, None, &cluster.nodes);
}
