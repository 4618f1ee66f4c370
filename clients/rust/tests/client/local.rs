use std::time::Duration;

use guard_client::{Client, LocalTier, Unavailable};
use guard_testkit::{Server, wait_until};

use crate::support::*;

/// A client that has a local copy of `k`, whose value is 1, and may load nothing in an outage.
async fn with_copy(server: &Server, outage_age: Duration) -> Client {
    let tier = LocalTier::new(1 << 20).serve_in_outage(outage_age);
    let client = connect(builder(server).local_tier(tier).outage_loads(0)).await;
    server.ok("GUARD.SETJ k 1");
    Origin::new(0).expect(&client, "k", 1).await;
    client
}

fn read_until(client: &Client, origin: &Origin, expected: Option<u32>) {
    wait_until("the copy to go", || {
        block_on(origin.get(client, "k")).ok().flatten() == expected
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_local_hit_does_not_reach_the_server() {
    let server = Server::start();
    let (client, origin) = (with_copy(&server, Duration::ZERO).await, Origin::new(0));
    server.ok("GUARD.SETJ batched 5");
    for _ in 0..10 {
        origin.expect(&client, "k", 1).await;
        assert_eq!(
            origin.batch(&client, &["k", "batched"]).await,
            rows(&[("k", 1), ("batched", 5)])
        );
    }
    assert_eq!(server.count("guard_hit"), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn any_change_from_elsewhere_reaches_the_copy() {
    let server = Server::start();
    for change in ["GUARD.DEL k", "DEL k", "GUARD.SETJ k 2", "FLUSHALL"] {
        let client = with_copy(&server, HOUR).await;
        server.run(change);
        read_until(&client, &Origin::new(2), Some(2));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_is_not_trusted_after_its_connection_closed() {
    let server = Server::start();
    let client = with_copy(&server, HOUR).await;
    server.run("CLIENT KILL TYPE normal");
    server.ok("GUARD.SETJ k 2");
    read_until(&client, &Origin::new(0), Some(2));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_ends_with_its_entrys_freshness() {
    let server = Server::start();
    let (client, origin) = (with_copy(&server, HOUR).await, Origin::new(2));
    // Going stale changes no key, so the server sends no notice.
    server.ok("GUARD.SETJ k 3 TTL 1s JITTER 0 STALE 1h");
    read_until(&client, &origin, Some(2));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_clients_own_invalidation_takes_effect_at_once_under_racing_reads() {
    let server = Server::start();
    let (client, origin) = (with_copy(&server, HOUR).await, Origin::new(1));
    for version in 2..200 {
        let racers = origin.spawn_herd(&client, "k", 4);
        origin.write(version);
        client.invalidate("k").await.unwrap();
        origin.expect(&client, "k", version).await;
        origin.expect(&client, "k", version).await;
        for racer in racers {
            value(racer).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_is_served_from_copies_but_not_after_their_invalidation() {
    let mut server = Server::start();
    let (client, origin) = (with_copy(&server, HOUR).await, Origin::new(2));
    server.kill();
    assert_eq!(
        unavailable(origin.get(&client, "uncopied").await),
        Unavailable::Outage
    );
    origin.expect(&client, "k", 1).await;
    assert_eq!(origin.batch(&client, &["k"]).await, rows(&[("k", 1)]));
    client.invalidate("k").await.unwrap_err();
    assert_eq!(
        unavailable(origin.get(&client, "k").await),
        Unavailable::Outage
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_is_served_only_up_to_the_stated_age() {
    for age in [Duration::ZERO, Duration::from_millis(300)] {
        let mut server = Server::start();
        let client = with_copy(&server, age).await;
        server.kill();
        read_until(&client, &Origin::new(2), None);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hung_server_is_noticed_though_every_read_is_local() {
    let mut server = Server::start();
    let builder = builder(&server).local_tier(LocalTier::new(1 << 20));
    let (client, origin) = (
        connect(builder.timeout(SHORT_TIMEOUT)).await,
        Origin::new(2),
    );
    server.ok("GUARD.SETJ k 1");
    origin.expect(&client, "k", 1).await;
    server.pause();
    read_until(&client, &origin, Some(2));
    server.resume();
}
