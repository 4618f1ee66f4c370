use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use guard_client::{Error, Gate, Rebuild};
use guard_testkit::{Cluster, PATIENCE, Server, wait_until};

use crate::support::*;

pub fn ids(range: Range<u32>) -> impl Stream<Item = Result<String, &'static str>> {
    stream::iter(range.map(|id| Ok(id.to_string())))
}

fn gate(server: &Server) -> Gate {
    Gate::new(target(server), "k:", 10_000).error_rate(0.000_001)
}

fn verdict(server: &Server, key: &str) -> String {
    server.run(["GUARD.EXPLAIN", key])["gate"].to_string()
}

fn is_building(server: &Server) -> bool {
    let info = server.run("GUARD.GATE INFO k:");
    info != "(nil)" && info["building"] != "(nil)"
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_begins_everywhere_before_the_scan_and_each_node_gets_its_own_ids() {
    let cluster = Cluster::start();
    let gate = gate(&cluster.nodes[0]);
    let scan = || {
        assert!(cluster.nodes.iter().all(is_building));
        ids(0..5000)
    };
    assert_eq!(gate.rebuild(scan).await.unwrap(), 5000);
    assert_eq!(gate.top_up(ids(4990..5010)).await.unwrap(), 10);
    for (_, info) in gate.info().await.unwrap() {
        assert!((1000..2500).contains(&info.unwrap().ids));
    }
    let (client, origin) = (client(&cluster.nodes[0]).await, Origin::new(1));
    assert_eq!(origin.batch(&client, &keys(5010)).await.len(), 5010);
    assert_eq!(verdict(cluster.node_for("k:9999"), "k:9999"), "reject");

    assert_eq!(gate.needs_rebuild().await.unwrap(), None);
    let slot = cluster.slot("k:1");
    cluster.move_slot(slot, (cluster.owner(slot) + 1) % 3);
    assert!(gate.needs_rebuild().await.unwrap().is_some());
    gate.rebuild(|| ids(0..5000)).await.unwrap();
    assert_eq!(gate.needs_rebuild().await.unwrap(), None);
    assert_eq!(verdict(cluster.node_for("k:1"), "k:1"), "pass");
}

#[tokio::test(flavor = "multi_thread")]
async fn one_busy_primary_means_no_build_and_no_scan() {
    let cluster = Cluster::start();
    let last = cluster
        .nodes
        .iter()
        .max_by_key(|node| node.address())
        .unwrap();
    last.run("GUARD.GATE BEGIN k: CAPACITY 10");
    let scan = || ids(0..1).inspect(|_| panic!("the scan ran"));
    assert_eq!(
        gate(last).rebuild(scan).await.unwrap_err().code(),
        Some("BUSY")
    );
    assert_eq!(
        cluster
            .nodes
            .iter()
            .filter(|node| is_building(node))
            .count(),
        1
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_that_fails_or_is_empty_leaves_the_old_filter() {
    let server = Server::start();
    let gate = gate(&server);
    gate.rebuild(|| ids(0..10)).await.unwrap();
    let broken = || ids(100..5000).chain(stream::iter([Err("cut off")]));
    assert!(matches!(gate.rebuild(broken).await, Err(Error::Load(_))));
    assert!(matches!(
        gate.rebuild(|| ids(0..0)).await,
        Err(Error::EmptyGate)
    ));
    assert!(!is_building(&server));
    assert_eq!(
        [verdict(&server, "k:1"), verdict(&server, "k:x")],
        ["pass", "reject"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancelled_build_is_aborted() {
    let server = Server::start();
    let gate = gate(&server);
    let endless = || ids(0..10).chain(stream::pending());
    let build = tokio::spawn(async move { gate.rebuild(endless).await });
    wait_until("the build to begin", || is_building(&server));
    build.abort();
    wait_until("the build to end", || !is_building(&server));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_build_is_sent_as_it_goes_and_can_be_checked_before_it_is_sealed() {
    let server = Server::start();
    let mut build = gate(&server).begin().await.unwrap();
    let received = server.count("total_net_input_bytes");
    build.add_all(ids(0..9001)).await.unwrap();
    assert!(server.count("total_net_input_bytes") > received + 50_000);
    assert!(!build.lacks("9000").await.unwrap());
    assert!(build.lacks("9001").await.unwrap());
    assert_eq!(verdict(&server, "k:x"), "open");
    assert_eq!(build.seal().await.unwrap(), 9001);
    assert_eq!(verdict(&server, "k:x"), "reject");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_build_outlasts_the_servers_idle_timeout() {
    let server = Server::with_config("timeout 1");
    // The one that asks.
    let outlast_timeout = || server.wait_for("connected_clients", 1);
    let mut build = gate(&server).begin().await.unwrap();
    outlast_timeout();
    build.add_all(ids(0..2000)).await.unwrap();
    outlast_timeout();
    assert!(build.lacks("2000").await.unwrap());
    // Nothing is left to add, so `SEAL` is the one to find the connection closed.
    outlast_timeout();
    assert_eq!(build.seal().await.unwrap(), 2000);
    assert_eq!(
        ["k:0", "k:1999", "k:x"].map(|key| verdict(&server, key)),
        ["pass", "pass", "reject"]
    );

    let build = gate(&server).begin().await.unwrap();
    outlast_timeout();
    build.abort().await;
    assert!(!is_building(&server));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_build_that_reconnects_neither_feeds_nor_seals_its_successor() {
    let mut server = Server::start();
    for has_unsent_ids in [true, false] {
        let mut build = gate(&server).begin().await.unwrap();
        build.add("old").await.unwrap();
        if !has_unsent_ids {
            build.lacks("old").await.unwrap();
        }
        server.restart();
        gate(&server).rebuild(|| ids(0..10)).await.unwrap();
        let mut successor = gate(&server).begin().await.unwrap();

        assert_eq!(build.seal().await.unwrap_err().code(), Some("NOBUILD"));
        assert!(successor.lacks("old").await.unwrap());
        successor.abort().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_seal_whose_reply_was_lost_is_no_failure() {
    let server = Server::start();
    let mut build = gate(&server).begin().await.unwrap();
    build.add("1").await.unwrap();
    build.lacks("1").await.unwrap();
    let id = server.run("GUARD.GATE INFO k:")["building"].to_string();
    server.ok(["GUARD.GATE", "SEAL", "k:", &id]);
    server.run("CLIENT KILL TYPE normal");
    assert_eq!(build.seal().await.unwrap(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gate_needs_rebuilding_after_a_restart_a_failover_an_audit_and_near_expiry() {
    let mut server = Server::start();
    let gate = gate(&server);
    let expect_and_rebuild = async |reason: Rebuild| {
        assert_eq!(gate.needs_rebuild().await.unwrap(), Some(reason));
        gate.rebuild(|| ids(0..10)).await.unwrap();
        assert_eq!(gate.needs_rebuild().await.unwrap(), None);
    };
    expect_and_rebuild(Rebuild::Missing).await;
    server.restart();
    expect_and_rebuild(Rebuild::Missing).await;

    let (client, origin) = (client(&server).await, Origin::new(1));
    wait_until("an audit", || {
        block_on(origin.get(&client, "k:untaught"))
            .unwrap()
            .is_some()
    });
    expect_and_rebuild(Rebuild::Open("audit".into())).await;

    gate.clone().ttl(HOUR).rebuild(|| ids(0..10)).await.unwrap();
    expect_and_rebuild(Rebuild::Expiring).await;

    let other = Server::start();
    server.ok(format!("REPLICAOF 127.0.0.1 {}", other.port()));
    server.ok("REPLICAOF NO ONE");
    expect_and_rebuild(Rebuild::Open("role".into())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn keepers_rebuild_a_lost_gate_and_do_not_fight_over_it() {
    let mut server = Server::start();
    let scans = Arc::new(AtomicUsize::new(0));
    let keepers = [(); 2].map(|()| {
        gate(&server).keep(Duration::from_millis(20), scans.clone(), |scans| {
            scans.fetch_add(1, SeqCst);
            ids(0..10).boxed()
        })
    });
    for keeper in &keepers {
        tokio::time::timeout(PATIENCE, keeper.sealed())
            .await
            .unwrap();
    }
    let (settled, checks) = (scans.load(SeqCst), server.count("total_commands_processed"));
    wait_for_at_least(&server, "total_commands_processed", checks + 200);
    assert_eq!(scans.load(SeqCst), settled);

    server.kill();
    wait_until("the keeper to report", || keepers[0].last_error().is_some());
    server.restart();
    wait_until("a new gate", || verdict(&server, "k:x") == "reject");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_due_build_covers_only_the_primaries_that_need_one() {
    let cluster = Cluster::start();
    let gate = gate(&cluster.nodes[0]);
    gate.rebuild(|| ids(0..100)).await.unwrap();
    assert!(gate.begin_if_due().await.unwrap().is_none());

    cluster.node_for("k:1").run("GUARD.GATE DROP k:");
    let mut build = gate.begin_if_due().await.unwrap().unwrap();
    assert!(gate.begin_if_due().await.unwrap().is_none());
    let is_elsewhere = |id: &u32| !is_building(cluster.node_for(&format!("k:{id}")));
    let elsewhere = (0..100).find(is_elsewhere).unwrap();
    assert!(!build.lacks(elsewhere.to_string()).await.unwrap());
    build.add_all(ids(0..100)).await.unwrap();
    build.seal().await.unwrap();
    assert_eq!(gate.needs_rebuild().await.unwrap(), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_prefix_that_looks_like_a_pattern_must_be_called_literal() {
    let server = Server::start();
    let gate = Gate::new(target(&server), "a*b:", 10);
    assert_eq!(gate.begin().await.unwrap_err().code(), Some("ERR"));
    assert_eq!(gate.literal().rebuild(|| ids(0..10)).await.unwrap(), 10);
}
