//! Redis stops, hangs or drops its connections.

use guard_client::{Client, Error, Unavailable};
use guard_testkit::{Server, wait_until};

use crate::support::*;

/// A client that already knows its server to be dead.
async fn in_outage(cap: usize) -> (Server, Client) {
    let mut server = Server::start();
    let client = connect(builder(&server).outage_loads(cap)).await;
    server.kill();
    let _ = Origin::new(0).get(&client, "probe").await;
    assert!(!client.is_connected());
    (server, client)
}

#[tokio::test(flavor = "multi_thread")]
async fn callers_share_a_load_but_only_one_that_began_after_they_did() {
    let (_server, client) = in_outage(8).await;
    let origin = Origin::held(1);
    let first = origin.spawn(&client, "k");
    origin.wait_for_loads(1);
    origin.write(2);
    let mut later = Vec::new();
    for _ in 0..100 {
        later.push(begin(origin.get(&client, "k")).await);
    }
    assert_eq!(origin.loads(), 1);
    origin.release();

    assert_eq!(value(first).await, Some(1));
    expect_all(later, 2).await;
    assert_eq!(origin.loads(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn loads_over_the_cap_are_refused_without_waiting_for_the_rest() {
    let (_server, client) = in_outage(3).await;
    let origin = Origin::held(1);
    let admitted: Vec<_> = keys(3)
        .iter()
        .map(|key| origin.spawn(&client, key))
        .collect();
    origin.wait_for_loads(3);
    for read in origin.spawn_herd(&client, "excess", 50) {
        assert_eq!(unavailable(outcome(read).await), Unavailable::Outage);
    }
    let batch = origin.spawn_batch(&client, &["x", "y"]);
    assert_eq!(unavailable(outcome(batch).await), Unavailable::Outage);
    origin.release();
    expect_all(admitted, 1).await;
    assert_eq!(origin.loads(), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cap_of_zero_refuses_every_load() {
    let (_server, client) = in_outage(0).await;
    let origin = Origin::new(1);
    assert_eq!(
        unavailable(origin.get(&client, "k").await),
        Unavailable::Outage
    );
    let transaction = client.transaction();
    let read = transaction.get_or_load("k", || async { Ok::<_, Error>(Some(1)) });
    assert_eq!(unavailable(read.await), Unavailable::Outage);
    assert_eq!(origin.loads(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn loads_from_before_the_outage_count_against_the_cap_and_still_answer() {
    let mut server = Server::start();
    let client = connect(builder(&server).outage_loads(1)).await;
    let origin = Origin::held(1);
    let leased = origin.spawn(&client, "k");
    origin.wait_for_loads(1);
    server.kill();
    assert_eq!(
        unavailable(origin.get(&client, "other").await),
        Unavailable::Outage
    );
    origin.release();
    assert_eq!(value(leased).await, Some(1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancelled_load_frees_its_key_and_its_place_under_the_cap() {
    let (_server, client) = in_outage(1).await;
    let hung = Origin::held(0);
    let first = hung.spawn(&client, "k");
    hung.wait_for_loads(1);
    let next = begin(Origin::new(1).get(&client, "k")).await;
    first.abort();
    assert_eq!(value(next).await, Some(1));
}

#[tokio::test(flavor = "multi_thread")]
async fn overlapping_batches_do_not_deadlock() {
    let (_server, client) = in_outage(8).await;
    let origin = Origin::new(1);
    let orders = [["a", "b", "absent"], ["absent", "b", "a"]];
    let batches: Vec<_> = (0..40)
        .map(|n| origin.spawn_batch(&client, &orders[n % 2]))
        .collect();
    for batch in batches {
        assert_eq!(outcome(batch).await.unwrap(), rows(&[("a", 1), ("b", 1)]));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_client_recovers_unaided() {
    let (mut server, client) = in_outage(8).await;
    server.restart();
    wait_until("the client to reconnect", || client.is_connected());
    Origin::new(1).expect(&client, "k", 1).await;
    assert_eq!(cached(&server, "k"), "hit 1");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hung_server_is_asked_once_and_the_orphaned_lease_lapses() {
    let mut server = Server::start();
    let client = connect(builder(&server).timeout(SHORT_TIMEOUT))
        .await
        .hold(HOUR);
    let origin = Origin::new(1);
    server.pause();
    origin.expect(&client, "k", 1).await;
    for key in keys(50) {
        origin.expect(&client, &key, 1).await;
    }
    server.resume();

    wait_until("the client to reconnect", || client.is_connected());
    server.wait_for("guard_loading", 0);
    assert!(server.count("guard_lease") <= 1);
    origin.expect(&client, "k", 1).await;
    assert_eq!(cached(&server, "k"), "hit 1");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_waiter_on_a_server_that_hangs_or_dies_moves_on() {
    for fault in [Server::pause, Server::kill] {
        let mut server = Server::start();
        let client = connect(builder(&server).timeout(SHORT_TIMEOUT))
            .await
            .wait(HOUR);
        lease(&server, "k");
        let reads = Origin::new(1).spawn_herd(&client, "k", 10);
        server.wait_for("guard_waiters", 1);
        fault(&mut server);
        expect_all(reads, 1).await;
        server.kill();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_closed_connection_is_no_outage() {
    let server = Server::start();
    let client = connect(builder(&server).outage_loads(0)).await;
    for key in keys(3) {
        server.run("CLIENT KILL TYPE normal");
        Origin::new(1).expect(&client, &key, 1).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lazy_client_starts_while_redis_is_down() {
    let mut server = Server::start();
    server.kill();
    assert!(builder(&server).connect().await.unwrap_err().is_outage());
    let client = builder(&server).connect_lazily().unwrap();
    Origin::new(1).expect(&client, "k", 1).await;
    server.restart();
    wait_until("the client to connect", || client.is_connected());
}

#[tokio::test(flavor = "multi_thread")]
async fn dropping_the_client_closes_its_connections() {
    let server = Server::start();
    let client = client(&server).await;
    Origin::new(1).expect(&client, "k", 1).await;
    drop(client);
    server.wait_for("connected_clients", 1);
}
