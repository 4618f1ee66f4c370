use guard_client::reply::NullReason;
use guard_client::{Error, Unavailable, Warmed};
use guard_testkit::{Server, wait_until};

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_loads_only_its_missing_keys_in_one_call() {
    let server = Server::start();
    let (client, origin) = (client(&server).await, Origin::new(1));
    server.ok("GUARD.SETJ cached 7");
    for _ in 0..2 {
        let found = origin
            .batch(&client, &["a", "cached", "absent", "b", "a"])
            .await;
        assert_eq!(found, rows(&[("a", 1), ("b", 1), ("cached", 7)]));
    }
    assert!(origin.batch(&client, &keys(0)).await.is_empty());
    assert_eq!(origin.calls(), [["a", "absent", "b"]]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_may_be_larger_than_one_command() {
    let server = Server::start();
    let (client, origin) = (client(&server).await, Origin::new(1));
    assert_eq!(origin.batch(&client, &keys(10_001)).await.len(), 10_001);
    // The server gives 3,000 leases at a time.
    assert_eq!((origin.loads(), server.count("guard_fills")), (4, 10_001));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_fills_its_own_keys_before_it_waits_for_others() {
    let server = Server::start();
    let (client, origin) = (client(&server).await, Origin::new(1));
    let (filled, released) = (lease(&server, "filled"), lease(&server, "released"));
    let batch = origin.spawn_batch(&client, &["filled", "own", "released"]);
    wait_until("its own fill", || cached(&server, "own") == "hit 1");
    server.ok(["GUARD.SETJ", "filled", "7", "LEASE", &filled]);
    server.ok(["GUARD.RELEASE", "released", &released]);

    let expected = rows(&[("filled", 7), ("own", 1), ("released", 1)]);
    assert_eq!(outcome(batch).await.unwrap(), expected);
    assert_eq!(origin.calls(), [["own"], ["released"]]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_reloads_what_it_cannot_decode_and_refreshes_what_is_stale() {
    let server = Server::start();
    let (client, origin) = (client(&server).await, Origin::new(2));
    server.ok("GUARD.SETJ garbled not-json");
    server.ok("GUARD.SETJ old 1 TTL 1ms JITTER 0 STALE 1h");
    wait_until("the entry to go stale", || {
        cached(&server, "old") == "stale 1"
    });
    let found = origin.batch(&client, &["garbled", "old"]).await;
    assert_eq!(found, rows(&[("garbled", 2), ("old", 1)]));
    wait_until("the refresh", || cached(&server, "old") == "hit 2");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_that_fails_or_is_cancelled_ends_all_its_leases() {
    let server = Server::start();
    let (client, origin) = (client(&server).await.hold(HOUR), Origin::held(1));
    let cancelled = origin.spawn_batch(&client, &["a", "b", "c"]);
    let failed = origin.spawn_batch(&client, &["d", "e"]);
    origin.wait_for_loads(2);
    cancelled.abort();
    server.wait_for("guard_releases", 3);
    origin.break_down();
    origin.release();
    assert!(matches!(outcome(failed).await, Err(Error::Load(_))));
    assert_eq!(server.count("guard_failures"), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_ids_with_one_key_are_refused() {
    let server = Server::start();
    let (client, origin) = (client(&server).await, Origin::new(1));
    let batch = client.get_or_load_many(keys(2), |_| "same", move |ids| origin.clone().load(ids));
    assert!(matches!(batch.await, Err(Error::Invalid(_))));
}

#[tokio::test(flavor = "multi_thread")]
async fn warming_never_stores_over_a_newer_write_and_reports_each_id() {
    let server = Server::start();
    let (client, origin) = (client(&server).await, Origin::new(1));
    server.ok("GUARD.SETJ cached 7");
    server.ok("GUARD.SETNULL null");
    lease(&server, "busy");
    let ids = ["new", "absent", "raced", "cached", "null", "busy"].map(String::from);
    let loader = |ids| {
        server.ok("GUARD.SETJ raced 9");
        origin.clone().load(ids)
    };
    let report = client.warm(ids, String::clone, loader).await.unwrap();

    let outcomes: Vec<_> = report.into_iter().map(|(_, outcome)| outcome).collect();
    let null = Warmed::Null(NullReason::Cached);
    assert_eq!(
        outcomes[..5],
        [
            Warmed::Stored,
            Warmed::Absent,
            Warmed::Fenced,
            Warmed::Cached,
            null
        ]
    );
    assert!(matches!(
        outcomes[5],
        Warmed::Retry {
            reason: Unavailable::Loading,
            ..
        }
    ));
    assert_eq!(cached(&server, "raced"), "hit 9");
}

#[tokio::test(flavor = "multi_thread")]
async fn warming_loads_nothing_while_redis_is_down() {
    let mut server = Server::start();
    let (client, origin) = (client(&server).await, Origin::new(1));
    server.kill();
    let warmed = client.warm(keys(2), String::clone, |ids| origin.clone().load(ids));
    assert!(warmed.await.unwrap_err().is_outage());
    assert_eq!(origin.loads(), 0);
}
