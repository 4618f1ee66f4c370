//! One caller and its lease.

use std::time::Duration;

use guard_client::{BoxError, Error, Raw, Unavailable};
use guard_testkit::{Server, wait_until};
use serde::{Deserialize, Serialize};

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_row_is_loaded_once_until_it_is_invalidated() {
    let server = Server::start();
    let (client, origin) = (client(&server).await, Origin::new(1));
    origin.expect(&client, "k", 1).await;
    origin.write(2);
    origin.expect(&client, "k", 1).await;
    client.invalidate("k").await.unwrap();
    origin.expect(&client, "k", 2).await;
    assert_eq!(origin.loads(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_absent_row_is_looked_for_once() {
    let server = Server::start();
    let (client, origin) = (client(&server).await, Origin::new(1));
    for _ in 0..2 {
        assert_eq!(origin.get(&client, "absent").await.unwrap(), None);
    }
    assert_eq!(origin.loads(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn serde_types_and_raw_bytes_come_back_as_they_went_in() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct User {
        name: String,
        score: f64,
    }
    let user = || User {
        name: "Zoë".into(),
        score: 0.1 + 0.2,
    };
    let server = Server::start();
    let json = client(&server).await;
    let raw = json.clone().codec(Raw);
    for _ in 0..2 {
        let found = json.get_or_load(
            "user",
            move || async move { Ok::<_, BoxError>(Some(user())) },
        );
        assert_eq!(found.await.unwrap(), Some(user()));
        let found = raw.get_or_load(b"\xff\0", || async {
            Ok::<_, BoxError>(Some(vec![0, 255]))
        });
        assert_eq!(found.await.unwrap(), Some(vec![0, 255]));
    }
    assert_eq!(server.count("guard_hit"), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_handles_options_beat_the_policy_and_leave_other_handles_alone() {
    let server = Server::with_config("guard.policies TTL 1h JITTER 0");
    let (plain, origin) = (client(&server).await, Origin::new(1));
    let tuned = plain.clone().ttl(HOUR * 5).stale(HOUR).null_ttl(HOUR * 3);
    for (client, key) in [(&plain, "plain"), (&tuned, "tuned"), (&tuned, "absent")] {
        origin.get(client, key).await.unwrap();
    }
    let hours = |key, field: &str| {
        (server.run(["GUARD.EXPLAIN", key])[field].int() as u64).div_ceil(3_600_000)
    };
    assert_eq!(hours("plain", "usable_ms"), 1);
    assert_eq!(hours("tuned", "fresh_ms"), 5);
    assert_eq!(hours("tuned", "usable_ms"), 6);
    assert_eq!(hours("absent", "fresh_ms"), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_option_that_the_server_refuses_is_an_error_and_frees_the_key() {
    let server = Server::start();
    let (client, origin) = (client(&server).await.hold(HOUR), Origin::new(1));
    let bad = client.clone().ttl(HOUR).ahead(HOUR * 2);
    let error = origin.get(&bad, "k").await.unwrap_err();
    assert!(error.to_string().contains("AHEAD"), "{error}");
    origin.expect(&client, "k", 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_load_keeps_its_lease_whoever_sets_hold() {
    let server = Server::with_config("guard.policies policy: HOLD 3s");
    let (client, origin) = (client(&server).await, Origin::held(1));
    let own_hold = client.clone().hold(Duration::from_secs(3));
    let mut reads = origin.spawn_herd(&client, "policy:1", 2);
    reads.extend(origin.spawn_herd(&own_hold, "own:1", 2));
    origin.wait_for_loads(2);
    // A lease taken later that nobody renews is the clock.
    server.run("GUARD.GET clock HOLD 4s");
    wait_until("HOLD to pass", || {
        server.run("GUARD.EXPLAIN clock")["lease_ms"] == "0"
    });
    origin.release();
    expect_all(reads, 1).await;
    assert_eq!(origin.loads(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refresh_runs_in_the_background_while_readers_get_the_old_value() {
    let server = Server::start();
    let (client, origin) = (client(&server).await, Origin::held(2));
    server.ok("GUARD.SETJ k 1 TTL 1ms JITTER 0 STALE 1h");
    wait_until("the entry to go stale", || {
        cached(&server, "k") == "stale 1"
    });
    expect_all(origin.spawn_herd(&client, "k", 100), 1).await;
    origin.release();
    wait_until("the refresh", || cached(&server, "k") == "hit 2");
    assert_eq!(origin.loads(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_load_is_reported_to_its_waiters_and_stores_nothing() {
    let server = Server::with_config("guard.policies BACKOFF 1h");
    let (client, origin) = (client(&server).await, Origin::held(1));
    let holder = origin.spawn(&client, "k");
    origin.wait_for_loads(1);
    let waiters = origin.spawn_herd(&client, "k", 50);
    server.wait_for("guard_waiters", 1);
    origin.break_down();
    origin.release();

    assert!(matches!(outcome(holder).await, Err(Error::Load(_))));
    for waiter in waiters {
        assert_eq!(unavailable(outcome(waiter).await), Unavailable::Failed);
    }
    assert_eq!((origin.loads(), cached(&server, "k")), (1, "miss".into()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hung_loader_is_dropped_and_counts_as_a_failure() {
    let server = Server::start();
    let limit = Duration::from_millis(20);
    let client = client(&server).await.load_timeout(limit);
    let outcome = Origin::held(1).get(&client, "k").await;
    assert_eq!(unavailable(outcome), Unavailable::LoadTimeout(limit));
    assert_eq!(server.count("guard_failures"), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn another_caller_loads_when_the_holder_is_cancelled_or_panics() {
    let server = Server::start();
    let client = client(&server).await.hold(HOUR);
    for (key, panics) in [("cancelled", false), ("panicking", true)] {
        let (doomed, origin) = (Origin::held(0), Origin::new(1));
        let (own_client, own_origin) = (client.clone(), doomed.clone());
        let holder = tokio::spawn(async move {
            let loader = || async {
                own_origin.load(Vec::new()).await.unwrap();
                panic!("the loader panics");
            };
            own_client
                .get_or_load::<u32, BoxError, _>(key, loader)
                .await
        });
        doomed.wait_for_loads(1);
        let waiters = origin.spawn_herd(&client, key, 20);
        server.wait_for("guard_waiters", 1);
        if panics {
            doomed.release()
        } else {
            holder.abort()
        }

        assert_eq!(holder.await.unwrap_err().is_panic(), panics);
        expect_all(waiters, 1).await;
        assert_eq!(origin.loads(), 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lease_that_arrives_after_its_caller_gave_up_is_released() {
    let mut server = Server::start();
    let (client, origin) = (client(&server).await.hold(HOUR), Origin::new(1));
    server.pause();
    let read = begin(origin.get(&client, "k")).await;
    read.abort();
    assert!(read.await.unwrap_err().is_cancelled());
    server.resume();

    server.wait_for("guard_releases", 1);
    assert_eq!(origin.loads(), 0);
    origin.expect(&client, "k", 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_value_in_an_old_format_is_reloaded_once_for_a_hundred_readers() {
    let server = Server::start();
    let (a, b, origin) = (client(&server).await, client(&server).await, Origin::new(1));
    server.ok(["GUARD.SETJ", "k", r#"{"old":"format"}"#]);
    let herds = [&a, &b].map(|client| origin.spawn_herd(client, "k", 50));
    expect_all(herds.into_iter().flatten(), 1).await;
    assert_eq!(origin.loads(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_value_that_is_undecodable_again_is_an_error_and_not_a_loop() {
    let server = Server::start();
    let (client, origin) = (client(&server).await, Origin::new(1));
    let token = lease(&server, "k");
    let read = origin.spawn(&client, "k");
    server.wait_for("guard_waiters", 1);
    // The waiter gets the first; by the time that it discards, the second is there.
    let fill = format!("GUARD.SETJ k first LEASE {token}");
    (server.connect()).pipeline(["MULTI", &fill, "GUARD.SETJ k second", "EXEC"]);
    assert!(matches!(outcome(read).await, Err(Error::Codec(_))));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_loader_may_read_other_keys_but_is_refused_its_own() {
    let server = Server::start();
    let (client, origin) = (client(&server).await, Origin::new(1));
    let inner = origin.get(&client, "inner");
    assert_eq!(
        client.get_or_load("outer", || inner).await.unwrap(),
        Some(1)
    );

    let own = origin.get(&client, "own");
    let error = client.get_or_load("own", || own).await.unwrap_err();
    assert!(error.to_string().contains("reads that same key"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_server_still_gives_the_caller_its_row() {
    let server = Server::with_config("maxmemory 1\nmaxmemory-policy noeviction");
    Origin::new(1).expect(&client(&server).await, "k", 1).await;
    assert_eq!(cached(&server, "k"), "miss");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lagging_loader_does_not_cache_a_key_invalidated_within_its_lag() {
    let server = Server::start();
    let (client, origin) = (client(&server).await, Origin::new(1));
    client.invalidate("k").await.unwrap();
    origin.expect(&client.clone().lag(HOUR), "k", 1).await;
    assert_eq!(cached(&server, "k"), "miss");
    origin.expect(&client, "k", 1).await;
    assert_eq!(cached(&server, "k"), "hit 1");
}
