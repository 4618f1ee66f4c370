//! One caller and its lease.

use std::time::Duration;

use guard_client::{BoxError, Error, Raw, Unavailable};
use guard_testkit::Server;
use serde::{Deserialize, Serialize};

use crate::support::*;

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
async fn a_hung_loader_is_dropped_and_counts_as_a_failure() {
    let server = Server::start();
    let limit = Duration::from_millis(20);
    let client = client(&server).await.load_timeout(limit);
    let outcome = Origin::held(1).get(&client, "k").await;
    assert_eq!(unavailable(outcome), Unavailable::LoadTimeout(limit));
    assert_eq!(server.count("guard_failures"), 1);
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
async fn a_refresh_survives_a_loader_that_panics_when_it_is_called() {
    let server = Server::start();
    server.ok("GUARD.SETJ k 1 STALE 1h");
    server.run("GUARD.SOFTDEL k");
    let loader = || -> std::future::Ready<Result<Option<u32>, BoxError>> { panic!("no tenant") };
    let client = client(&server).await.hold(HOUR);
    assert_eq!(client.get_or_load("k", loader).await.unwrap(), Some(1));
    server.wait_for("guard_releases", 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wait_goes_on_when_only_its_listening_connection_is_closed() {
    let server = Server::start();
    let (client, origin) = (client(&server).await, Origin::held(1));
    let token = lease(&server, "k");
    let reads = origin.spawn_herd(&client, "k", 5);
    server.wait_for("guard_waiters", 5);
    server.wait_for("blocked_clients", 1);
    let clients = server.run("CLIENT LIST").to_string();
    let listener = clients.lines().find(|line| line.contains("flags=b"));
    let id = listener.unwrap().split(['=', ' ']).nth(1).unwrap();
    assert_eq!(server.run(["CLIENT", "KILL", "ID", id]), "1");
    server.ok(["GUARD.RELEASE", "k", &token]);
    origin.wait_for_loads(1);
    origin.release();
    expect_all(reads, 1).await;
    assert_eq!((origin.loads(), cached(&server, "k")), (1, "hit 1".into()));
}
