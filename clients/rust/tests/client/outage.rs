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
async fn an_error_that_is_an_answer_is_not_shared_in_an_outage_either() {
    let (_server, client) = in_outage(8).await;
    let (client, denied) = (client.failure_if(|_| false), Origin::held(1));
    denied.break_down();
    let mut reads = vec![denied.spawn(&client, "k")];
    denied.wait_for_loads(1);
    for _ in 0..3 {
        reads.push(begin(denied.get(&client, "k")).await);
    }
    denied.release();
    for read in reads {
        assert!(matches!(outcome(read).await, Err(Error::Load(_))));
    }
}
