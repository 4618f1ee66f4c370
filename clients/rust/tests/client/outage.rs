//! Redis stops, hangs or drops its connections.

use guard_client::{Client, Error, Unavailable};
use guard_testkit::{Server, wait_until};

use crate::support::*;

/// A page whose loader first loads from `pages`, and then reads its parts together and adds them.
fn spawn_page(client: &Client, pages: &Origin, parts: &Origin, keys: &[&str]) -> Read {
    let reads: Vec<_> = keys.iter().map(|key| parts.get(client, key)).collect();
    let (client, pages) = (client.clone(), pages.clone());
    let loader = || async {
        pages.load(Vec::new()).await.unwrap();
        let parts = futures_util::future::try_join_all(reads).await?;
        Ok::<_, Error>(parts.into_iter().sum())
    };
    tokio::spawn(async move { client.get_or_load("page", loader).await })
}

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
    assert_eq!(denied.loads(), 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_admitted_page_gets_its_parts_within_a_cap_of_their_own() {
    let (_server, client) = in_outage(1).await;
    let parts = Origin::held(1);
    let page = spawn_page(&client, &Origin::new(0), &parts, &["a", "b", "c"]);
    parts.wait_for_loads(1);
    // The other parts have queued for longer than it takes to refuse these.
    for key in ["x", "y"] {
        assert_eq!(
            unavailable(parts.get(&client, key).await),
            Unavailable::Outage
        );
    }
    assert_eq!(parts.loads(), 1);
    parts.release();
    assert_eq!(value(page).await, Some(3));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_part_does_not_share_the_refusal_of_an_outer_caller() {
    let (_server, client) = in_outage(1).await;
    let (pages, parts) = (Origin::held(0), Origin::new(1));
    let page = spawn_page(&client, &pages, &parts, &["a"]);
    pages.wait_for_loads(1);
    let _outer = begin(parts.get(&client, "a")).await;
    pages.release();
    assert_eq!(value(page).await, Some(1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_page_from_an_outage_does_not_hold_up_the_leased_loads_that_it_needs() {
    let mut server = Server::start();
    let client = connect(builder(&server).outage_loads(1).timeout(HOUR)).await;
    server.kill();
    wait_until("the client to notice", || !client.is_connected());
    let (pages, parts) = (Origin::held(0), Origin::new(1));
    let page = spawn_page(&client, &pages, &parts, &["own", "anothers"]);
    pages.wait_for_loads(1);
    server.restart();
    wait_until("the client to reconnect", || client.is_connected());
    let another = parts.spawn(&client.clone().hold(HOUR), "anothers");
    server.wait_for("guard_loading", 1);
    pages.release();
    assert_eq!(
        (value(page).await, value(another).await),
        (Some(2), Some(1))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn callers_of_a_value_that_cannot_be_shared_load_side_by_side() {
    let (_server, client) = in_outage(2).await;
    let (first, rest) = (Origin::held(0), Origin::held(0));
    let read = |origin: &Origin| {
        let (client, origin) = (client.clone(), origin.clone());
        let loader = || async { origin.load(Vec::new()).await.map(|_| Some(f64::NAN)) };
        async move { Ok(client.get_or_load("k", loader).await?.map(|_| 1)) }
    };
    let mut reads = vec![begin(read(&first)).await];
    first.wait_for_loads(1);
    // The next in line begins the round that dismisses the others.
    for origin in [&first, &rest, &rest, &rest] {
        reads.push(begin(read(origin)).await);
    }
    first.release();
    rest.wait_for_loads(2);
    rest.release();
    expect_all(reads, 1).await;
}
