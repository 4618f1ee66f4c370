//! A primary is replaced.

use std::time::Duration;

use guard_testkit::{Sentinels, Server, wait_until};

use super::outages::wait_for_fills;
use super::prelude::*;
use crate::servers::keep_from_syncing;

scenarios! {
    reads_and_waiters_follow_a_planned_failover on REPLICATED;
    a_failed_invalidation_reaches_the_successor_of_a_dead_primary on REPLICATED;
    lost_invalidations_are_repeated_when_the_primary_has_died on REPLICATED;
    lost_invalidations_are_repeated_when_the_primary_hangs on REPLICATED;
    lost_invalidations_are_repeated_when_the_primary_lives_on on REPLICATED;
    lost_purges_are_repeated on REPLICATED;
    a_slow_replica_does_not_delay_the_move_to_the_successor on SENTINEL;
}

fn reads_and_waiters_follow_a_planned_failover(stage: &mut Stage) {
    let (client, origin) = (stage.open(), Origin::at(2));
    let [cached, leased] = &stage.keys_on_first(true, 2)[..] else {
        unreachable!()
    };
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
    let keys = stage.keys_on_first(true, 1);
    stage.cache(&client, &keys, &Origin::at(1));
    stage.servers.cut_replication();
    stage.servers.first().kill();
    // Sentinel may be quicker than the timeout, and then this succeeds.
    client.invalidate(&keys).outcome();
    stage.servers.promote();
    stage.wait_for_entry(&keys[0], "miss");
    wait_for_fills(stage, &client, &keys[0]);
}

/// Caches two keys, loses `write` of the first in a failover, and expects a client that is given no
/// further call to repeat it. Gives the other key.
#[track_caller]
fn expect_repair(
    stage: &mut Stage,
    fault: fn(&mut Server),
    write: impl Fn(&Client, &str),
) -> String {
    let writer = stage.open_with(json!({"timeout_ms": SHORT_TIMEOUT_MS}));
    let mut keys = stage.keys_on_first(true, 2);
    let origin = Origin::at(1).tagged(&keys[0], &["t"]);
    stage.cache(&stage.open(), &keys, &origin);
    stage.servers.cut_replication();
    write(&writer, &keys[0]);
    let peek = format!("GUARD.PEEK {}", stage.full(&keys[0]));
    let lost = &stage
        .servers
        .successor()
        .connect()
        .pipeline(["READONLY", &peek])[1];
    assert!(lost.status() == "hit", "the suite failed to lose a write");

    fault(stage.servers.first());
    stage.servers.promote();
    let hang = Duration::from_millis(SHORT_TIMEOUT_MS);
    let expected = "the client to repeat its write on the successor";
    within(NOTICE + hang, expected, || stage.peek(&keys[0]) == "miss");
    keys.remove(1)
}

#[track_caller]
fn expect_invalidation_to_be_repeated(stage: &mut Stage, fault: fn(&mut Server)) {
    let invalidate = |client: &Client, key: &str| client.invalidate(&[key]).succeeds();
    let other = expect_repair(stage, fault, invalidate);
    stage.wait_for_entry(&other, "hit");
}

fn lost_invalidations_are_repeated_when_the_primary_has_died(stage: &mut Stage) {
    expect_invalidation_to_be_repeated(stage, Server::kill);
}

fn lost_invalidations_are_repeated_when_the_primary_hangs(stage: &mut Stage) {
    expect_invalidation_to_be_repeated(stage, Server::pause);
}

fn lost_invalidations_are_repeated_when_the_primary_lives_on(stage: &mut Stage) {
    expect_invalidation_to_be_repeated(stage, |_| {});
}

fn lost_purges_are_repeated(stage: &mut Stage) {
    let purge = |client: &Client, _: &str| client.purge(&["t"]).succeeds();
    expect_repair(stage, Server::kill, purge);
}

/// Sentinel announces `+switch-master` only once every replica follows the successor.
fn a_slow_replica_does_not_delay_the_move_to_the_successor(stage: &mut Stage) {
    let slow =
        (Server::builder().config("replica-priority 0")).start_replica_of(stage.servers.first());
    keep_from_syncing(&slow);
    let service = Sentinels::SERVICE;
    for sentinel in &stage.servers.sentinels().sentinels {
        sentinel.ok(format!("SENTINEL SET {service} failover-timeout 60000"));
        wait_until("Sentinel to find the slow replica", || {
            let replicas = sentinel.run(["SENTINEL", "REPLICAS", service]);
            let is_linked = |it: &&guard_testkit::Reply| it["master-link-status"] == "ok";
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
