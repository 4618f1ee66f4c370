//! A primary is replaced.

use std::time::Duration;

use guard_testkit::{Reply, Sentinels, Server, wait_until};
use serde_json::Value;

use super::outages::wait_for_fills;
use super::prelude::*;
use crate::servers::{keep_from_syncing, tell_sentinels};

scenarios! {
    invalidations_of_most_of_a_minute_ago_are_repeated on SENTINEL;
    reads_and_waiters_follow_a_planned_failover on REPLICATED;
    a_failed_invalidation_reaches_the_successor_of_a_dead_primary on REPLICATED;
    lost_invalidations_are_repeated_when_the_primary_has_died on REPLICATED;
    lost_invalidations_are_repeated_when_the_primary_hangs on REPLICATED;
    lost_invalidations_are_repeated_when_the_primary_lives_on on REPLICATED;
    a_lost_tag_purge_is_repeated on REPLICATED;
    a_lost_prefix_purge_is_repeated on SENTINEL;
    a_slow_replica_does_not_delay_the_move_to_the_successor on SENTINEL;
}

fn reads_and_waiters_follow_a_planned_failover(stage: &mut Stage) {
    let (client, origin) = (stage.open(), Origin::at(2));
    let [cached, leased] = &stage.keys_on_first(true);
    stage.cache(&client, &[cached], &Origin::at(1));
    stage.lease(leased);
    let waiters = client.herd(5, leased, &origin);
    stage.wait_for_waiters(5);
    stage.servers.hand_over();

    // The lease stayed behind.
    within(NOTICE, "the waiters to ask the successor", || {
        waiters.iter().all(|call| call.has_ended())
    });
    all_give(&waiters, 2);
    within(NOTICE, "hits from the successor", || {
        let hits = stage.servers.successor().count("guard_hit");
        client.get(cached, &origin).outcome() == Outcome::Row(1)
            && stage.servers.successor().count("guard_hit") > hits
    });
    wait_for_fills(stage, &client, leased);
}

fn a_failed_invalidation_reaches_the_successor_of_a_dead_primary(stage: &mut Stage) {
    let client = stage.open_with(json!({"timeout_ms": SHORT_TIMEOUT_MS}));
    let keys = stage.keys_on_first::<1>(true);
    stage.cache(&client, &keys, &Origin::at(1));
    stage.servers.cut_replication();
    stage.servers.first().kill();
    client.invalidate(&keys).fails();
    expect_successor_to_have(stage, &keys[0]);
    stage.servers.promote();
    stage.wait_for_entry(&keys[0], "miss");
    wait_for_fills(stage, &client, &keys[0]);
}

/// A client that only writes, and two cached keys of the primary that is about to be replaced. The
/// first has the tag `t`. The client's writes from here on do not reach the successor.
#[track_caller]
fn about_to_lose_writes(stage: &Stage, settings: Value) -> (Client, [String; 2]) {
    let (writer, keys) = (stage.open_with(settings), stage.keys_on_first(true));
    let origin = Origin::at(1).tagged(&keys[0], &["t"]);
    stage.cache(&stage.open(), &keys, &origin);
    stage.servers.cut_replication();
    (writer, keys)
}

#[track_caller]
fn expect_successor_to_have(stage: &Stage, key: &str) {
    let peek = format!("GUARD.PEEK {}", stage.full(key));
    let replies = (stage.servers.successor().connect()).pipeline(["READONLY", &peek]);
    assert!(replies[1].status() == "hit", "the suite lost no write");
}

/// Promotes the successor, which must still have the key, and gives the client no further call.
#[track_caller]
fn expect_repair(stage: &Stage, key: &str, promise: Duration) {
    expect_successor_to_have(stage, key);
    stage.servers.promote();
    let expected = "the client to repeat its write on the successor";
    within(promise, expected, || stage.peek(key) == "miss");
}

fn lost_invalidations_are_repeated_when_the_primary_has_died(stage: &mut Stage) {
    let (writer, [written, other]) = about_to_lose_writes(stage, json!({}));
    writer.invalidate(&[&written]).succeeds();
    stage.servers.first().kill();
    expect_repair(stage, &written, NOTICE);
    stage.wait_for_entry(&other, "hit");
}

fn lost_invalidations_are_repeated_when_the_primary_hangs(stage: &mut Stage) {
    let settings = json!({"timeout_ms": SHORT_TIMEOUT_MS});
    let (writer, [written, _]) = about_to_lose_writes(stage, settings);
    writer.invalidate(&[&written]).succeeds();
    stage.servers.first().pause();
    expect_repair(stage, &written, SHORT_TIMEOUT + NOTICE);
}

fn lost_invalidations_are_repeated_when_the_primary_lives_on(stage: &mut Stage) {
    let (writer, [written, late]) = about_to_lose_writes(stage, json!({}));
    writer.invalidate(&[&written]).succeeds();
    // As if cut off from the Sentinels, it never learns, and goes on acknowledging.
    (stage.servers.first()).ok("ACL SETUSER default -slaveof -replicaof");
    expect_repair(stage, &written, NOTICE);
    writer.invalidate(&[&late]).outcome();
    within(NOTICE, "a later invalidation on the successor", || {
        stage.peek(&late) == "miss"
    });
}

fn invalidations_of_most_of_a_minute_ago_are_repeated(stage: &mut Stage) {
    let (writer, [written, _]) = about_to_lose_writes(stage, json!({}));
    writer.invalidate(&[&written]).succeeds();
    std::thread::sleep(Duration::from_secs(45));
    stage.servers.first().kill();
    expect_repair(stage, &written, NOTICE);
}

fn a_lost_tag_purge_is_repeated(stage: &mut Stage) {
    let (writer, [tagged, _]) = about_to_lose_writes(stage, json!({}));
    writer.purge(&["t"]).succeeds();
    stage.servers.first().kill();
    expect_repair(stage, &tagged, NOTICE);
}

fn a_lost_prefix_purge_is_repeated(stage: &mut Stage) {
    let (writer, [key, _]) = about_to_lose_writes(stage, json!({}));
    writer.clear().succeeds();
    stage.servers.first().kill();
    expect_repair(stage, &key, NOTICE);
}

/// Sentinel announces `+switch-master` only once every replica follows the successor.
fn a_slow_replica_does_not_delay_the_move_to_the_successor(stage: &mut Stage) {
    let slow =
        (Server::builder().config("replica-priority 0")).start_replica_of(stage.servers.first());
    keep_from_syncing(&slow);
    let set = stage.servers.sentinels();
    tell_sentinels(set, "failover-timeout 60000");
    for sentinel in &set.sentinels {
        wait_until("Sentinel to find the slow replica", || {
            let replicas = sentinel.run(["SENTINEL", "REPLICAS", Sentinels::SERVICE]);
            let is_linked = |it: &&Reply| it["master-link-status"] == "ok";
            replicas.items().iter().filter(is_linked).count() == 2
        });
    }
    let client = stage.open();
    stage.cache(&client, &["before"], &Origin::at(1));
    stage.servers.hand_over();
    let mut fresh = keys(10_000).into_iter();
    within(NOTICE, "a fill on the successor", || {
        (client.get(&fresh.next().expect("a key"), &Origin::at(1))).outcome();
        stage.servers.successor().count("guard_fills") > 0
    });
}
