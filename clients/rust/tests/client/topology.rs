//! Sentinel and Cluster, while primaries and slots change.

use guard_client::{Client, Node, Target};
use guard_testkit::{Cluster, Sentinels, Server, wait_until};

use crate::support::*;

fn sentinel_target(set: &Sentinels) -> Target {
    Target::sentinel(set.sentinels.iter().map(Server::url), Sentinels::SERVICE).unwrap()
}

/// Waits until the client's fills land on this server.
fn wait_for_fills(client: &Client, server: &Server, key: &str) {
    server.run(["DEL", key]);
    wait_until("a fill on the new primary", || {
        block_on(Origin::new(9).get(client, key)).is_ok() && cached(server, key) == "hit 9"
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_is_never_read() {
    let (server, other) = (Server::start(), Server::start());
    let error = builder(&server.replica()).connect().await.unwrap_err();
    assert!(error.to_string().contains("is a replica"), "{error}");

    let client = client(&server).await;
    other.ok("GUARD.SETJ k 1");
    server.ok(format!("REPLICAOF 127.0.0.1 {}", other.port()));
    server.catch_up_with(&other);
    wait_until("the client to notice", || !client.is_connected());
    Origin::new(2).expect(&client, "k", 2).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_target_finds_its_nodes_through_sentinel_or_one_node_of_a_cluster() {
    let set = Sentinels::start();
    let nodes = sentinel_target(&set).nodes().await.unwrap();
    let primaries = nodes.iter().filter(|node| node.is_primary()).count();
    assert_eq!((nodes.len(), primaries), (2, 1));

    let cluster = Cluster::start();
    let primaries = target(&cluster.nodes[0]).primaries().await.unwrap();
    assert_eq!(primaries.iter().map(Node::slot_count).sum::<usize>(), 16384);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_client_follows_a_cluster_through_the_loss_of_its_only_seed() {
    let mut cluster = Cluster::with_replicas();
    let nodes = target(&cluster.nodes[0]).nodes().await.unwrap();
    assert_eq!(nodes.len(), 6);
    let client = client(&cluster.nodes[0]).await;
    let owned_by = |node| {
        (keys(50).into_iter())
            .find(|key| cluster.owner(cluster.slot(key)) == node)
            .unwrap()
    };
    let (lost, planned, spared) = (owned_by(0), owned_by(1), owned_by(2));

    cluster.fail_over(4);
    wait_for_fills(&client, &cluster.nodes[4], &planned);

    cluster.nodes[3].catch_up_with(&cluster.nodes[0]);
    cluster.nodes[0].kill();
    Origin::new(1).expect(&client, &lost, 1).await;
    wait_for_fills(&client, &cluster.nodes[2], &spared);
    cluster.nodes[3].run("CLUSTER FAILOVER TAKEOVER");
    wait_for_fills(&client, &cluster.nodes[3], &lost);
    wait_until("the dead node to be forgotten", || client.is_connected());
}
