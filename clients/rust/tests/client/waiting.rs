//! Many callers, and the connections that they wait on.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use guard_client::{BoxError, Client, Unavailable};
use guard_testkit::Server;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn two_processes_load_a_hundred_keys_in_parallel_and_each_once() {
    let server = Server::start();
    let (a, b, origin) = (
        client(&server).await,
        client(&server).await,
        Origin::held(1),
    );
    let spawn_both = |key: &String| [origin.spawn(&a, key), origin.spawn(&b, key)];
    let reads: Vec<_> = keys(100).iter().flat_map(spawn_both).collect();
    origin.wait_for_loads(100);
    origin.release();
    expect_all(reads, 1).await;
    assert_eq!(origin.loads(), 100);
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_cold_keys_take_one_round_of_loads_on_a_small_pool_or_on_none() {
    for connections in [8, 0] {
        let (server, origin) = (Server::start(), Origin::held(1));
        let mut reads = Vec::new();
        for _ in 0..2 {
            let client = connect(builder(&server).waiting_connections(connections)).await;
            reads.extend(
                keys(10)
                    .iter()
                    .flat_map(|key| origin.spawn_herd(&client, key, 100)),
            );
        }
        origin.wait_for_loads(10);
        wait_for_at_least(&server, "guard_retry_loading", 1990);
        wait_for_at_least(&server, "guard_waiters", 2 * u64::from(connections));
        origin.release();
        expect_all(reads, 1).await;
        assert_eq!(origin.loads(), 10);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_thousand_callers_of_one_key_need_one_waiting_connection() {
    let server = Server::start();
    let (client, origin) = (client(&server).await, Origin::new(0));
    let mut control = server.connect();
    let mut count = |field| control.info(field).unwrap().parse::<u64>().unwrap();
    let token = lease(&server, "k");
    let before = count("total_connections_received");

    let reads = origin.spawn_herd(&client, "k", 10_000);
    guard_testkit::wait_until("all to wait", || {
        count("guard_retry_loading") >= 10_000 && count("guard_waiters") == 1
    });
    assert_eq!(count("total_connections_received") - before, 1);
    server.ok(["GUARD.SETJ", "k", "1", "LEASE", &token]);
    expect_all(reads, 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn hung_keys_that_take_every_waiting_connection_stall_no_other_key() {
    let server = Server::start();
    let client = connect(builder(&server).waiting_connections(2))
        .await
        .wait(HOUR);
    let origin = Origin::new(1);
    let mut stuck = Vec::new();
    for key in keys(5) {
        lease(&server, &key);
        stuck.extend(origin.spawn_herd(&client, &key, 20));
    }
    server.wait_for("guard_waiters", 2);

    origin.expect(&client, "miss-then-hit", 1).await;
    origin.expect(&client, "miss-then-hit", 1).await;
    let slow = Origin::held(2);
    let reads = slow.spawn_herd(&client, "waited-for", 20);
    slow.wait_for_loads(1);
    assert!(server.count("guard_waiters") <= 2);
    slow.release();
    expect_all(reads, 2).await;
    assert!(stuck.iter().all(|read| !read.is_finished()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_caller_after_an_invalidation_does_not_get_what_earlier_waiters_get() {
    let server = Server::start();
    let (client, origin) = (client(&server).await, Origin::new(0));
    // The early wait must still be on the old load when that fills. A slow machine may miss that.
    for key in keys(100) {
        let old = lease(&server, &key);
        let early = origin.spawn(&client, &key);
        server.wait_for("guard_waiters", 1);
        let invalidate = [
            "MULTI",
            &format!("GUARD.DEL {key}"),
            &format!("GUARD.GET {key} HOLD 1h"),
            "EXEC",
        ];
        let new = server.connect().pipeline(invalidate)[3].items()[1].token();
        let retries = server.count("guard_retry_loading");
        let late = origin.spawn(&client, &key);
        wait_for_at_least(&server, "guard_retry_loading", retries + 1);

        assert_eq!(
            server.run(["GUARD.SETJ", &key, "1", "LEASE", &old]),
            "FENCED"
        );
        server.wait_for("guard_waiters", 1);
        server.ok(["GUARD.SETJ", &key, "2", "LEASE", &new]);
        assert_eq!(value(late).await, Some(2));
        if value(early).await == Some(1) {
            return;
        }
    }
    panic!("no early waiter was answered by the fenced fill");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lease_won_by_waiting_stays_with_its_loader() {
    let server = Server::start();
    let (client, origin) = (client(&server).await.hold(HOUR), Origin::held(1));
    let token = lease(&server, "k");
    let reads = origin.spawn_herd(&client, "k", 20);
    server.wait_for("guard_waiters", 1);
    server.ok(["GUARD.RELEASE", "k", &token]);
    origin.wait_for_loads(1);
    // The rest block again, which the lease's own connection would not be allowed to.
    server.wait_for("guard_waiters", 1);
    origin.release();
    expect_all(reads, 1).await;
    assert_eq!((origin.loads(), server.count("guard_lapses")), (1, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn cancelling_the_caller_that_waits_for_the_rest_strands_none_of_them() {
    let server = Server::start();
    let (client, origin) = (client(&server).await, Origin::new(0));
    let token = lease(&server, "k");
    let first = origin.spawn(&client, "k");
    server.wait_for("guard_waiters", 1);
    let rest = origin.spawn_herd(&client, "k", 20);
    wait_for_at_least(&server, "guard_retry_loading", 21);
    first.abort();
    server.ok(["GUARD.SETJ", "k", "1", "LEASE", &token]);
    expect_all(rest, 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn running_out_of_time_never_sends_a_caller_to_the_origin() {
    let server = Server::with_config("guard.policies MAXLOADS 1");
    let (client, origin) = (client(&server).await, Origin::new(1));
    lease(&server, "k");
    for wait in [Duration::ZERO, Duration::from_millis(30)] {
        let client = client.clone().wait(wait);
        for (key, reason) in [("k", Unavailable::Loading), ("other", Unavailable::Limit)] {
            for read in origin.spawn_herd(&client, key, 5) {
                assert_eq!(unavailable(outcome(read).await), reason);
            }
            assert_eq!(
                unavailable(outcome(origin.spawn_batch(&client, &[key])).await),
                reason
            );
        }
    }
    assert_eq!(origin.loads(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn callers_over_the_budget_all_get_their_turn() {
    let server = Server::with_config("guard.policies MAXLOADS 2");
    let (client, origin) = (client(&server).await, Origin::held(1));
    let reads: Vec<_> = keys(100)
        .iter()
        .map(|key| origin.spawn(&client, key))
        .collect();
    wait_for_at_least(&server, "guard_retry_limit", 98);
    origin.wait_for_loads(2);
    assert_eq!(origin.loads(), 2);
    origin.release();
    expect_all(reads, 1).await;
    assert_eq!(origin.loads(), 100);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_read_is_older_than_the_last_acknowledged_invalidation() {
    /// The row's version, and the latest one whose invalidation was acknowledged.
    type Versions = Arc<[AtomicU32; 2]>;
    const LAST: u32 = 150;

    async fn read_until_last(client: Client, versions: Versions) {
        loop {
            let acknowledged = versions[1].load(SeqCst);
            let origin = versions.clone();
            let loader = || async move {
                let row = origin[0].load(SeqCst);
                tokio::time::sleep(Duration::from_millis(5)).await;
                Ok::<_, BoxError>(Some(row))
            };
            let row = client.get_or_load("k", loader).await.unwrap().unwrap();
            assert!(row >= acknowledged, "read {row} after {acknowledged}");
            if row == LAST {
                return;
            }
        }
    }

    let (server, versions) = (Server::start(), Versions::default());
    let mut readers = Vec::new();
    for _ in 0..2 {
        let client = client(&server).await;
        readers.extend(
            (0..16).map(|_| tokio::spawn(read_until_last(client.clone(), versions.clone()))),
        );
    }
    let writer = client(&server).await;
    for version in 1..=LAST {
        versions[0].store(version, SeqCst);
        writer.invalidate("k").await.unwrap();
        versions[1].store(version, SeqCst);
        tokio::time::sleep(Duration::from_millis(u64::from(version % 8))).await;
    }
    for reader in readers {
        outcome(reader).await;
    }
    assert!(server.count("guard_fenced") > 0);
}
