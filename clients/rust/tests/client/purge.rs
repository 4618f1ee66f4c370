//! Tags and purges.

use std::collections::HashMap;

use guard_client::{BoxError, Client, LocalTier, Purge, Tagged, Warmed};
use guard_testkit::{Cluster, Server, wait_until};

use crate::invalidation::{accept_invalidations, assert_pending, refuse_invalidations};
use crate::support::*;

async fn store(client: &Client, key: &str, row: Option<u32>, tags: &[impl AsRef<[u8]>]) {
    let loaded = Tagged::new(row, tags);
    let read = client.get_or_load_tagged(key, || async { Ok::<_, BoxError>(loaded) });
    assert_eq!(read.await.unwrap(), row);
}

fn left<'a>(server: &Server, keys: &[&'a str]) -> Vec<&'a str> {
    let is_cached = |key: &&str| cached(server, key) != "miss";
    keys.iter().copied().filter(is_cached).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_way_to_load_stores_the_tags_of_its_handle_and_its_loader() {
    let server = Server::start();
    let client = client(&server).await.tags(["handle"]);
    let loader = |ids: Vec<&'static str>| async {
        let row = |id: &'static str| (id, Tagged::new((id != "null").then_some(1), ["loader"]));
        Ok::<HashMap<_, _>, BoxError>(ids.into_iter().map(row).collect())
    };
    let all = ["one", "none", "many", "null", "warm"];
    for tag in ["handle", "loader"] {
        store(&client, "one", Some(1), &["loader"]).await;
        store(&client, "none", None, &["loader"]).await;
        let batch = client.get_or_load_many_tagged(["many", "null"], |id| *id, loader);
        assert_eq!(batch.await.unwrap(), HashMap::from([("many", 1)]));
        let warmed = client.warm_tagged(["warm"], |id| *id, loader).await;
        assert_eq!(warmed.unwrap(), [("warm", Warmed::Stored)]);

        client.purge(Purge::tags(["other"])).await.unwrap();
        assert_eq!(left(&server, &all), all);
        client.purge(Purge::tags([tag])).await.unwrap();
        assert_eq!(left(&server, &all), [""; 0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_kind_of_purge_reaches_its_entries_and_the_clients_own_copies_at_once() {
    let server = Server::start();
    let client = connect(builder(&server).local_tier(LocalTier::new(1 << 20))).await;
    let (tagged, origin) = (client.clone().tags(["t"]).stale(HOUR), Origin::new(0));
    origin.expect(&client, "bystander", 0).await;
    let purges = [Purge::tags(["t"]), Purge::tagged(), Purge::prefix("k:")];
    for (version, purge) in (1..).zip(purges) {
        origin.write(version);
        client.purge(purge).await.unwrap();
        for _ in 0..3 {
            origin.expect(&tagged, "k:1", version).await;
        }
    }
    client.purge(Purge::tags(["t"]).soft()).await.unwrap();
    assert_eq!(cached(&server, "k:1"), "stale 3");
    assert_eq!(cached(&server, "bystander"), "hit 0");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_tag_is_spelt_as_every_client_spells_it() {
    let server = Server::start();
    let client = client(&server).await;
    let (longest, long) = ("a".repeat(256), "a".repeat(1_000_000));
    let hash = "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0";
    for (tag, spelt) in [
        (&longest, longest.clone()),
        (&long, format!("{}#{hash}", &long[..190])),
    ] {
        store(&client, "k", Some(1), &[tag]).await;
        assert_eq!(cached(&server, "k"), "hit 1");
        server.ok(["GUARD.PURGE", "TAGS", "1", &spelt]);
        assert_eq!(cached(&server, "k"), "miss");
        store(&client, "k", Some(1), &[tag]).await;
        client.purge(Purge::tags([tag])).await.unwrap();
        assert_eq!(cached(&server, "k"), "miss");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn too_many_tags_leave_a_value_uncached_and_split_a_purge() {
    let server = Server::start();
    let client = client(&server).await.hold(HOUR);
    store(&client, "over", Some(1), &keys(1001)).await;
    store(
        &client,
        "repeats",
        Some(1),
        &[keys(1000), keys(1000)].concat(),
    )
    .await;
    store(&client, "last", Some(1), &["k:25000"]).await;
    let all = ["over", "repeats", "last"];
    assert_eq!(left(&server, &all), ["repeats", "last"]);
    Origin::new(2).expect(&client, "over", 2).await;

    client.purge(Purge::tags(keys(0))).await.unwrap();
    client.purge(Purge::tags(keys(25_001))).await.unwrap();
    assert_eq!(left(&server, &all), ["over"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_key_with_more_tags_than_it_may_have_is_left_uncached() {
    let server = Server::start();
    let (client, key) = (client(&server).await, "k".repeat(4096));
    store(&client, &key, Some(1), &keys(513)).await;
    assert_eq!(cached(&server, &key), "miss");
    store(&client, &key, Some(2), &keys(512)).await;
    assert_eq!(cached(&server, &key), "hit 2");
}

#[tokio::test(flavor = "multi_thread")]
async fn all_who_wait_for_a_value_with_too_many_tags_load_at_once() {
    let server = Server::start();
    let client = client(&server).await.hold(HOUR).tags(keys(1001));
    let (first, rest) = (Origin::held(1), Origin::held(2));
    let leader = first.spawn(&client, "k");
    first.wait_for_loads(1);
    let (herd, batch) = (
        rest.spawn_herd(&client, "k", 20),
        rest.spawn_batch(&client, &["k"]),
    );
    server.wait_for("guard_waiters", 21);
    first.release();
    rest.wait_for_loads(21);
    rest.release();
    expect_all([leader], 1).await;
    expect_all(herd, 2).await;
    assert_eq!(outcome(batch).await.unwrap(), rows(&[("k", 2)]));
    assert_eq!(cached(&server, "k"), "miss");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_purge_hides_only_what_it_may_cover_and_is_retried() {
    let server = Server::start();
    let (client, origin) = (client(&server).await, Origin::new(2));
    server.ok("GUARD.SETJ tagged 1 TAGS 1 t");
    server.ok("GUARD.SETJ k:1 1");
    server.ok("GUARD.SETJ other 1");
    refuse_invalidations(&server);
    assert_pending(client.purge(Purge::tags(["t"])).await);
    assert_pending(client.purge(Purge::prefix("k:")).await);
    let all = ["tagged", "k:1", "other"];
    let expected = rows(&[("tagged", 2), ("k:1", 2), ("other", 1)]);
    assert_eq!(origin.batch(&client, &all).await, expected);
    accept_invalidations(&server, &client).await;
    assert_eq!(left(&server, &all), ["other"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tag_that_is_refused_for_good_does_not_hold_up_the_rest() {
    let server = Server::with_config("user app on >s3cret ~k:* +@all");
    let target = target(&server).username("app").password("s3cret");
    let client = connect(builder_of(target)).await;
    store(&client, "k:page", Some(1), &["k:1"]).await;
    assert_eq!(cached(&server, "k:page"), "hit 1");
    let refused = client.purge(Purge::tags(["k:0", "foreign", "k:1"])).await;
    assert_eq!(refused.unwrap_err().code(), Some("NOPERM"));
    assert_eq!(cached(&server, "k:page"), "miss");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_reads_past_what_it_purges_and_sends_that_at_its_end() {
    let server = Server::start();
    let client = client(&server).await;
    for purge in [Purge::tags(["t"]), Purge::prefix("k")] {
        server.ok("GUARD.SETJ k 1 TAGS 1 t");
        let mut transaction = client.transaction();
        transaction.purge(purge);
        let read = transaction.get_or_load("k", || async { Ok::<_, BoxError>(Some(2)) });
        assert_eq!(read.await.unwrap(), Some(2));
        assert_eq!(cached(&server, "k"), "hit 1");
        transaction.finish().await.unwrap();
        assert_eq!(cached(&server, "k"), "miss");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_purge_goes_twice_to_every_primary_of_a_cluster() {
    let cluster = Cluster::start();
    let client = client(&cluster.nodes[0]).await.tags(["t"]);
    let each_got = |kind: &str| {
        for node in &cluster.nodes {
            let stats = node.run("INFO commandstats").to_string().to_lowercase();
            assert!(
                stats.contains(&format!("guard.purge|{kind}:calls=2,")),
                "{stats}"
            );
            wait_until("the sweep to end", || node.run("DBSIZE") == "0");
        }
    };
    Origin::new(1).batch(&client, &keys(30)).await;
    client.purge(Purge::tags(["t"])).await.unwrap();
    each_got("tags");

    Origin::new(1).batch(&client, &keys(30)).await;
    let outcomes = Purge::tagged().send(&target(&cluster.nodes[0])).await;
    assert!(outcomes.unwrap().iter().all(|(_, outcome)| outcome.is_ok()));
    each_got("tagged");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_under_a_pending_purge_deletes_its_entry_but_never_a_plain_string() {
    let server = Server::with_config("user app on >s3cret ~* +@all -guard.purge");
    let client = connect(builder_of(
        target(&server).username("app").password("s3cret"),
    ))
    .await;
    server.ok("GUARD.SETJ k:entry 1");
    server.ok("SET k:plain 1");
    assert_pending(client.purge(Purge::prefix("k:")).await);
    let found = Origin::new(2).batch(&client, &["k:entry", "k:plain"]).await;
    assert_eq!(found, rows(&[("k:entry", 2), ("k:plain", 1)]));

    server.ok("ACL SETUSER app +guard.purge");
    accept_invalidations(&server, &client).await;
    assert_eq!(left(&server, &["k:entry", "k:plain"]), ["k:plain"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_purge_reaches_a_new_primary_that_is_importing_its_first_slot() {
    let mut cluster = Cluster::start();
    let purger = client(&cluster.nodes[0]).await;
    let (slot, new) = (
        cluster.slot("k"),
        Server::with_config("cluster-enabled yes"),
    );
    let known = &cluster.nodes[0];
    let bus = known.run("CONFIG GET cluster-port")["cluster-port"].to_string();
    new.ok(format!("CLUSTER MEET 127.0.0.1 {} {bus}", known.port()));
    cluster.nodes.push(new);
    wait_until("the nodes to know each other", || {
        let has_joined = |node: &Server| {
            let nodes = node.run("CLUSTER NODES").to_string();
            nodes.matches("master").count() == 4
                && node.run("CLUSTER INFO").info("cluster_state").as_deref() == Some("ok")
        };
        cluster.nodes.iter().all(has_joined)
    });
    cluster.begin_move(slot, 3);

    let (reader, origin) = (client(&cluster.nodes[0]).await.tags(["t"]), Origin::new(1));
    origin.expect(&reader, "k", 1).await;
    assert_eq!(cluster.nodes[3].run("DBSIZE"), "1");
    origin.write(2);
    purger.purge(Purge::tags(["t"])).await.unwrap();
    origin.expect(&reader, "k", 2).await;
}
