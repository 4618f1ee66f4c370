//! Why the client routes by itself. If one of these fails, the driver may now be able to do it.

use std::time::Duration;

use guard_client::Target;
use guard_testkit::{Cluster, PATIENCE, Sentinels, Server};
use redis::cluster::ClusterClient;
use redis::sentinel::{Sentinel, SentinelNodeConnectionInfo};
use redis::{RedisConnectionInfo, cmd};

use crate::support::*;

/// After a redirect it asks every node for a sign of life, and sends nothing meanwhile.
#[tokio::test(flavor = "multi_thread")]
async fn the_drivers_cluster_client_stalls_healthy_keys_while_one_node_hangs() {
    let mut cluster = Cluster::start();
    let driver = ClusterClient::builder(cluster.urls()).response_timeout(PATIENCE);
    let driver = driver.connection_timeout(PATIENCE).build().unwrap();
    let mut driver = driver.get_async_connection().await.unwrap();
    let client = client(&cluster.nodes[0]).await;
    let slot = cluster.slot("k");
    let (to, hung) = ((cluster.owner(slot) + 1) % 3, (cluster.owner(slot) + 2) % 3);
    cluster.move_slot(slot, to);
    cluster.nodes[to].ok("GUARD.SETJ k 1");
    cluster.nodes[hung].pause();

    let reads = async {
        for _ in 0..2 {
            cmd("GUARD.PEEK")
                .arg("k")
                .exec_async(&mut driver)
                .await
                .unwrap();
        }
    };
    assert!(
        tokio::time::timeout(Duration::from_secs(1), reads)
            .await
            .is_err()
    );
    for _ in 0..2 {
        Origin::new(0).expect(&client, "k", 1).await;
    }
    cluster.nodes[hung].resume();
}

/// It wants `ROLE` or `INFO`, which are in `@dangerous`.
#[tokio::test(flavor = "multi_thread")]
async fn the_drivers_sentinel_client_finds_no_primary_for_an_applications_user() {
    let set = Sentinels::start_with(
        &Server::builder().config("user app on >s3cret ~* +@all -@dangerous"),
    );
    let urls: Vec<_> = set.sentinels.iter().map(Server::url).collect();
    let mut driver = Sentinel::build(urls.clone()).unwrap();
    let login = RedisConnectionInfo::default()
        .set_username("app")
        .set_password("s3cret");
    let login = SentinelNodeConnectionInfo::default().set_redis_connection_info(login);
    assert!(
        driver
            .async_master_for(Sentinels::SERVICE, None)
            .await
            .is_ok()
    );
    assert!(
        driver
            .async_master_for(Sentinels::SERVICE, Some(&login))
            .await
            .is_err()
    );

    let target = Target::sentinel(urls, Sentinels::SERVICE).unwrap();
    let client = connect(builder_of(target.username("app").password("s3cret"))).await;
    Origin::new(1).expect(&client, "k", 1).await;
    assert_eq!(cached(set.primary(), "k"), "hit 1");
}
