//! Invalidations that fail, and those put off until a transaction ends.

use guard_client::{BoxError, Client, Error, Gate};
use guard_testkit::{PATIENCE, Server, wait_until};

use crate::support::*;

/// The server goes on serving the old values.
pub fn refuse_invalidations(server: &Server) {
    server.ok("CONFIG SET min-replicas-to-write 1");
}

pub async fn accept_invalidations(server: &Server, client: &Client) {
    server.ok("CONFIG SET min-replicas-to-write 0");
    let flushed = tokio::time::timeout(PATIENCE, client.flush_invalidations());
    flushed.await.unwrap();
}

#[track_caller]
pub fn assert_pending(outcome: Result<(), Error>) {
    assert!(
        matches!(outcome, Err(Error::InvalidationPending(_))),
        "{outcome:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_invalidation_outlives_an_outage_and_its_client() {
    // By default the crash itself would drop the entry.
    let mut server = Server::with_config("guard.after-crash keep");
    let client = client(&server).await;
    server.ok("GUARD.SETJ k 1");
    server.ok("GUARD.SETJ bystander 1");
    server.ok("SAVE");
    server.kill();
    assert_pending(client.invalidate("k").await);
    drop(client);
    server.restart();
    wait_until("the retry", || cached(&server, "k") == "miss");
    assert_eq!(cached(&server, "bystander"), "hit 1");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancelled_invalidation_is_still_sent_for_every_key() {
    let mut server = Server::start();
    let client = client(&server).await;
    Origin::new(1).batch(&client, &keys(1000)).await;
    server.pause();
    assert!(futures_util::FutureExt::now_or_never(client.invalidate_many(keys(1000))).is_none());
    server.resume();
    wait_until("every key to go", || server.run("DBSIZE") == "0");
}

#[tokio::test(flavor = "multi_thread")]
async fn invalidations_past_the_memory_limit_are_not_lost() {
    let server = Server::start();
    let client = connect(builder(&server).pending_memory(500)).await;
    Origin::new(1).batch(&client, &keys(300)).await;
    server.ok("GUARD.SETJ bystander 1");
    server.ok("SET k:plain precious");
    let gate = Gate::new(target(&server), "k:", 1000);
    gate.rebuild(|| crate::gate::ids(0..300)).await.unwrap();

    refuse_invalidations(&server);
    assert_pending(client.invalidate_many(keys(300)).await);
    assert_pending(client.invalidate_many(["k:inserted", "k:plain"]).await);
    let origin = Origin::new(2);
    for key in keys(300) {
        origin.expect(&client, &key, 2).await;
    }
    accept_invalidations(&server, &client).await;

    assert!(keys(300).iter().all(|key| cached(&server, key) == "miss"));
    assert_eq!(cached(&server, "bystander"), "hit 1");
    assert_eq!(server.run("GET k:plain"), "precious");
    origin.expect(&client, "k:inserted", 2).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_of_another_type_is_an_error_that_stops_no_other_key() {
    let server = Server::start();
    let client = client(&server).await;
    server.run("LPUSH list x");
    server.ok("GUARD.SETJ k 1");
    let error = client.invalidate_many(["list", "k"]).await.unwrap_err();
    assert_eq!(error.code(), Some("WRONGTYPE"));
    assert_eq!(cached(&server, "k"), "miss");
    let error = Origin::new(1).get(&client, "list").await.unwrap_err();
    assert_eq!(error.code(), Some("WRONGTYPE"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_that_is_dropped_still_invalidates() {
    let server = Server::start();
    server.ok("GUARD.SETJ k 1");
    let mut transaction = client(&server).await.transaction();
    transaction.invalidate("k");
    assert_eq!(cached(&server, "k"), "hit 1");
    drop(transaction);
    wait_until("the invalidation", || cached(&server, "k") == "miss");
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_read_only_transaction_caches_and_only_what_has_not_changed_since_it_began() {
    let server = Server::start();
    let client = client(&server).await;
    // A server that has only just started cannot vouch for any `LAG`.
    wait_for_at_least(&server, "uptime_in_seconds", 2);
    let (writing, read_only) = (client.transaction(), client.transaction().read_only());
    server.run("GUARD.DEL changed");
    for (transaction, key, expected) in [
        (&writing, "k", "miss"),
        (&read_only, "k", "hit 1"),
        (&read_only, "changed", "miss"),
    ] {
        let read = transaction.get_or_load(key, || async { Ok::<_, BoxError>(Some(1)) });
        assert_eq!(read.await.unwrap(), Some(1));
        assert_eq!(cached(&server, key), expected, "{key}");
    }
}
