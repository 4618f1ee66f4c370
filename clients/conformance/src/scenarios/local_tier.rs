//! Copies in the client's process.

use guard_testkit::Server;

use super::prelude::*;
use super::purges::{PURGES, all_tagged};
use super::slots::slot_to_move;

scenarios! {
    a_copy_serves_single_reads_and_batches on STANDALONE, if "local_tier";
    any_change_from_elsewhere_removes_the_copy on ALL, if "local_tier";
    a_purge_from_elsewhere_removes_the_copy on STANDALONE_AND_CLUSTER, if "local_tier";
    swapping_databases_removes_the_copies on STANDALONE, if "local_tier";
    a_copy_is_not_trusted_after_its_connection_closed on STANDALONE, if "local_tier";
    a_value_received_by_waiting_leaves_no_untracked_copy on STANDALONE, if "local_tier";
    a_copy_ends_with_its_entrys_freshness on STANDALONE, if "local_tier";
    the_clients_own_writes_apply_at_once on STANDALONE, if "local_tier";
    a_copy_serves_in_an_outage_unless_it_is_invalidated on STANDALONE, if "local_tier";
    a_copy_serves_only_for_its_age_once_the_server_dies on STANDALONE, if "local_tier";
    a_copy_serves_only_for_its_age_once_the_server_hangs on STANDALONE, if "local_tier";
    a_copy_follows_its_slot on CLUSTER, if "local_tier";
    a_copy_follows_a_failover on REPLICATED, if "local_tier";
    rejected_ids_are_not_tracked on STANDALONE, if "local_tier";
}

pub fn open(stage: &Stage) -> Client {
    stage.open_with(json!({"local_tier_ms": HOUR_MS}))
}

/// Reads a key until that no longer reaches a server.
#[track_caller]
pub fn copy(stage: &Stage, client: &Client, key: &str, origin: &Origin) {
    let reads = || stage.servers.calls("guard.get") + stage.servers.calls("guard.mget");
    until("a read that the local tier answers", || {
        let before = reads();
        matches!(client.get(key, origin).outcome(), Outcome::Row(_)) && reads() == before
    });
}

#[track_caller]
fn wait_for_version(client: &Client, key: &str, version: u64, after: &str) {
    until(&format!("the copy of {key} to go after {after}"), || {
        client.get(key, &Origin::at(version)).outcome() == Outcome::Row(version)
    });
}

fn a_copy_serves_single_reads_and_batches(stage: &mut Stage) {
    let (client, origin, keys) = (open(stage), Origin::at(1), ["read", "batched"]);
    copy(stage, &client, "read", &origin);
    until("a batch that the local tier answers", || {
        let (hits, loads) = (stage.servers.total("guard_hit"), origin.count());
        (client.get_many(&keys, &origin)).expect(Outcome::all_at(&keys, 1));
        stage.servers.total("guard_hit") == hits && origin.count() == loads
    });
}

fn any_change_from_elsewhere_removes_the_copy(stage: &mut Stage) {
    let (client, keys) = (open(stage), keys(6));
    for (version, change) in (1..).zip(["GUARD.DEL", "DEL", "FLUSHALL"]) {
        for key in &keys {
            copy(stage, &client, key, &Origin::at(version));
        }
        for key in &keys {
            let argument = if change == "FLUSHALL" {
                ""
            } else {
                &stage.full(key)
            };
            stage.primary_for(key).run(format!("{change} {argument}"));
            wait_for_version(&client, key, version + 1, change);
        }
    }
}

fn a_purge_from_elsewhere_removes_the_copy(stage: &mut Stage) {
    let (client, other, keys) = (open(stage), stage.open(), keys(6));
    for purge in PURGES {
        client.invalidate(&keys).succeeds();
        for key in &keys {
            copy(stage, &client, key, &all_tagged(&keys));
        }
        purge(&other).succeeds();
        for key in &keys {
            wait_for_version(&client, key, 2, "a purge");
        }
    }
}

fn swapping_databases_removes_the_copies(stage: &mut Stage) {
    let client = open(stage);
    copy(stage, &client, "k", &Origin::at(1));
    stage.servers.run("SWAPDB 0 1");
    wait_for_version(&client, "k", 2, "SWAPDB");
}

fn a_copy_is_not_trusted_after_its_connection_closed(stage: &mut Stage) {
    let client = open(stage);
    for version in [1, 2] {
        copy(stage, &client, "k", &Origin::at(version));
        let delete = format!("GUARD.DEL {}", stage.full("k"));
        (stage.servers.first().connect()).pipeline(["CLIENT KILL TYPE normal", &delete]);
        wait_for_version(&client, "k", version + 1, "a change that was not tracked");
    }
}

fn a_value_received_by_waiting_leaves_no_untracked_copy(stage: &mut Stage) {
    let (client, origin) = (open(stage), Origin::at(1).held());
    let calls = client.herd(3, "k", &origin);
    stage.wait_for_waiters(2);
    origin.release();
    all_give(&calls, 1);
    stage.run("GUARD.DEL", "k", "");
    wait_for_version(&client, "k", 2, "GUARD.DEL");
}

fn a_copy_ends_with_its_entrys_freshness(stage: &mut Stage) {
    // Going stale changes no key, so the server sends no notice.
    let settings = json!({"local_tier_ms": HOUR_MS, "ttl_ms": 1000, "stale_ms": HOUR_MS});
    let client = stage.open_with(settings);
    copy(stage, &client, "k", &Origin::at(1));
    wait_for_version(&client, "k", 2, "its TTL");
}

fn the_clients_own_writes_apply_at_once(stage: &mut Stage) {
    let (client, origin) = (open(stage), all_tagged(&["k"]));
    let writes = [|it: &Client| it.invalidate(&["k"]), PURGES[0], PURGES[1]];
    copy(stage, &client, "k", &origin);
    for (version, write) in (2..150).zip(writes.iter().cycle()) {
        let racers = client.herd(4, "k", &origin);
        origin.write_all(version);
        write(&client).succeeds();
        client.get("k", &origin).gives(version);
        client.get("k", &origin).gives(version);
        for racer in racers {
            racer.outcome();
        }
    }
}

fn a_copy_serves_in_an_outage_unless_it_is_invalidated(stage: &mut Stage) {
    let settings = json!({"local_tier_ms": HOUR_MS, "timeout_ms": SHORT_TIMEOUT_MS});
    let (client, origin) = (stage.open_with(settings), Origin::at(2));
    copy(stage, &client, "k", &Origin::at(1));
    stage.servers.first().kill();
    client.get("uncopied", &origin).gives(2);
    client.get("k", &origin).gives(1);
    (client.get_many(&["k"], &origin)).expect(Outcome::all_at(&["k"], 1));
    client.invalidate(&["k"]).fails();
    client.get("k", &origin).gives(2);
}

#[track_caller]
fn expect_copy_to_age(stage: &mut Stage, fault: fn(&mut Server)) {
    let client = stage.open_with(json!({"local_tier_ms": 1000, "timeout_ms": SHORT_TIMEOUT_MS}));
    copy(stage, &client, "k", &Origin::at(1));
    fault(stage.servers.first());
    wait_for_version(&client, "k", 2, "a second without its server");
}

fn a_copy_serves_only_for_its_age_once_the_server_dies(stage: &mut Stage) {
    expect_copy_to_age(stage, Server::kill);
}

fn a_copy_serves_only_for_its_age_once_the_server_hangs(stage: &mut Stage) {
    expect_copy_to_age(stage, Server::pause);
}

fn a_copy_follows_its_slot(stage: &mut Stage) {
    let client = open(stage);
    copy(stage, &client, "{t}k", &Origin::at(1));
    let (slot, to) = slot_to_move(stage);
    stage.servers.cluster().move_slot(slot, to);
    expect_tracking(stage, &client, "{t}k");
}

fn a_copy_follows_a_failover(stage: &mut Stage) {
    let client = open(stage);
    let [key] = &stage.keys_on_first(true);
    copy(stage, &client, key, &Origin::at(1));
    stage.servers.hand_over();
    expect_tracking(stage, &client, key);
}

/// For a key whose copy is of version 1, and came from a server that no longer has the key.
#[track_caller]
fn expect_tracking(stage: &Stage, client: &Client, key: &str) {
    for version in [2, 3] {
        stage.run("GUARD.DEL", key, "");
        wait_for_version(client, key, version, "GUARD.DEL on its new primary");
        copy(stage, client, key, &Origin::at(version));
    }
}

/// The server's table of tracked keys counts against `maxmemory`, so junk ids would evict entries.
fn rejected_ids_are_not_tracked(stage: &mut Stage) {
    let (client, origin) = (open(stage), Origin::at(1));
    let policy = format!(r"GUARD.POLICY SET {} MATCH k\d+", stage.prefix());
    stage.servers.run(&policy);
    copy(stage, &client, "k1", &origin);
    let junk: Vec<_> = (0..400).map(|n| format!("junk{n}")).collect();
    all_end_with(&client.get_each(&junk[..200], &origin), &Outcome::Nothing);
    (client.get_many(&junk[200..], &origin)).expect(Outcome::all_at(&keys(0), 0));
    let tracked = stage.servers.total("tracking_total_keys");
    assert!(tracked < 50, "400 rejected ids left {tracked} tracked keys");
}
