//! Sentinel and Cluster, while primaries and slots change.

use guard_client::{Client, LocalTier, Node, Target};
use guard_testkit::{Cluster, PATIENCE, Sentinels, Server, wait_until};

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
async fn the_client_follows_sentinel_through_a_planned_failover() {
    let set = Sentinels::start();
    let target = sentinel_target(&set);
    let nodes = target.nodes().await.unwrap();
    assert_eq!(
        (
            nodes.len(),
            nodes.iter().filter(|node| node.is_primary()).count()
        ),
        (2, 1)
    );
    let client = connect(Client::builder(target).timeout(PATIENCE)).await;
    wait_for_fills(&client, set.primary(), "before");
    set.fail_over();
    wait_for_fills(&client, set.primary(), "after");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pending_invalidation_reaches_the_primary_that_sentinel_promotes() {
    let mut set = Sentinels::start();
    let client = connect(Client::builder(sentinel_target(&set)).timeout(PATIENCE)).await;
    Origin::new(1).expect(&client, "k", 1).await;
    set.servers[1].catch_up_with(&set.servers[0]);
    set.servers[0].kill();
    client.invalidate("k").await.unwrap_err();
    let flushed = tokio::time::timeout(PATIENCE, client.flush_invalidations());
    flushed.await.unwrap();
    assert_eq!(cached(&set.servers[1], "k"), "miss");
    wait_for_fills(&client, &set.servers[1], "after");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_is_found_from_one_node_and_read_without_redirects() {
    let cluster = Cluster::start();
    let seed = &cluster.nodes[0];
    let primaries = target(seed).primaries().await.unwrap();
    assert_eq!(primaries.iter().map(Node::slot_count).sum::<usize>(), 16384);

    let (client, origin) = (client(seed).await, Origin::new(1));
    let mut all = keys(200);
    all.extend(["{tag}a", "{tag}b", "{}x"].map(String::from));
    let redirects = || {
        cluster
            .nodes
            .iter()
            .map(|node| node.run("INFO errorstats").info("errorstat_MOVED"))
            .collect::<Vec<_>>()
    };
    let before = redirects();
    assert_eq!(origin.batch(&client, &all).await.len(), all.len());
    for key in &all {
        origin.expect(&client, key, 1).await;
    }
    client.invalidate_many(&all).await.unwrap();
    assert_eq!((origin.loads(), redirects()), (1, before));
    assert!(cluster.nodes.iter().all(|node| node.run("DBSIZE") == "0"));
}

#[tokio::test(flavor = "multi_thread")]
async fn reads_waits_and_copies_stay_right_while_a_slot_moves() {
    let cluster = Cluster::start();
    let builder = builder(&cluster.nodes[0]).local_tier(LocalTier::new(1 << 20));
    let (client, origin) = (connect(builder.outage_loads(0)).await, Origin::new(1));
    let slot = cluster.slot("{t}");
    let (from, to) = (cluster.owner(slot), (cluster.owner(slot) + 1) % 3);
    origin.expect(&client, "{t}old", 1).await;
    origin.expect(&client, "{t}old", 1).await;
    cluster.nodes[from].ok("GUARD.SETJ {t}uncopied 1");
    let slow = Origin::held(5);
    let waiters = slow.spawn_herd(&client, "{t}slow", 10);
    cluster.nodes[from].wait_for("guard_waiters", 1);

    cluster.begin_move(slot, to);
    origin.expect(&client, "{t}new", 1).await;
    assert_eq!(
        origin
            .batch(&client, &["{t}new", "{t}newer", "{t}old"])
            .await
            .len(),
        3
    );
    assert_eq!(
        origin
            .batch(&client, &["{t}uncopied", "{t}newest"])
            .await
            .len(),
        2
    );
    assert_eq!(origin.loads(), 4);
    cluster.finish_move(slot, to);

    slow.release();
    expect_all(waiters, 5).await;
    wait_for_fills(&client, &cluster.nodes[to], "{t}old");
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
