use guard_client::reply::NullReason;
use guard_client::{Error, Unavailable, Warmed};
use guard_testkit::Server;

use crate::support::*;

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
