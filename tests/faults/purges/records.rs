//! The keys that stand for pending purges: in the server's files, and when they are taken away.

use guard_testkit::{Cluster, Server, module_path};

use super::*;
use crate::support::*;

/// With no white space, so that it can be sent as a line of words.
const DELETE_RECORDS: &str = "EVAL redis.call('UNLINK',unpack(redis.call('KEYS','__guard:*'))) 0";

#[test]
fn a_sweep_goes_on_after_a_clean_stop() {
    for config in [SAVES, "appendonly yes"] {
        let mut server = Server::with_config(config);
        stock(&server, "");
        purge_then(&server, "", &[HOLD]);
        server.stop();
        server.restart();
        assert_purged_for_good(&server, "");
    }
}

#[test]
fn a_sweep_goes_on_after_a_crash_that_lost_no_write() {
    for preamble in ["yes", "no"] {
        let mut server = Server::with_config(format!("{SYNCS}\naof-use-rdb-preamble {preamble}"));
        stock(&server, "");
        purge_then(&server, "", &[HOLD]);
        rewrite_aof(&server);
        wait_for_proof(&server);
        server.restart();
        assert_purged_for_good(&server, "");
    }
}

#[test]
fn a_cluster_node_replays_a_sweep_over_several_slots_and_goes_on_with_the_next() {
    let mut cluster = Cluster::start_with(&Server::builder().config("appendonly yes"), false);
    let homes = ["{b}", "{f}", "{j}"];
    let node = &mut cluster.nodes[0];
    homes.iter().for_each(|home| stock(node, home));
    all_ok(node, homes[..2].iter().flat_map(|home| purges(home)));
    wait_for_sweep(node);
    purge_then(node, homes[2], &[HOLD]);
    node.stop();
    node.restart();

    cluster.wait_for_owner(cluster.slot("b"), 0);
    for home in homes {
        assert_purged_for_good(&cluster.nodes[0], home);
    }
}

#[test]
fn tags_are_found_after_a_restart() {
    for config in [SAVES, "appendonly yes"] {
        let mut server = Server::with_config(config);
        stock(&server, "");
        server.stop();
        server.restart();
        purge(&server, "");
        assert_purged_for_good(&server, "");
    }
}

#[test]
fn files_with_pending_purges_load_without_the_module_which_then_finds_tags_and_purges() {
    for config in [SAVES, "appendonly yes"] {
        let mut server = Server::with_config(config);
        stock(&server, "before-");
        stock(&server, "after-");
        purge_then(&server, "before-", &[HOLD]);
        let before = contents(&server);
        server.stop();
        server.restart_without_module();
        assert_eq!(contents(&server), before);

        // So that the purges come before the module has seen every key.
        server.ok("DEBUG POPULATE 50000 padding");
        server.ok(format!("MODULE LOAD {}", module_path().display()));
        purge_then(&server, "after-", &[HOLD]);
        assert_purged(&server, "after-");
        server.ok("CLIENT UNPAUSE");
        assert_purged_for_good(&server, "after-");
        assert_purged_for_good(&server, "before-");
    }
}

#[test]
fn a_pending_purge_outlasts_a_reload_and_follows_its_database() {
    let primary = Server::start();
    let replica = primary.replica();
    stock(&primary, "");
    primary.wait_for("rdb_bgsave_in_progress", 0);
    let swaps = ["SWAPDB 0 7", "DEBUG RELOAD", "SWAPDB 7 0", HOLD];
    purge_then(&primary, "", &swaps);
    replica.catch_up_with(&primary);
    assert_purged(&primary, "");
    assert_purged(&replica, "");

    primary.ok("CLIENT UNPAUSE");
    assert_purged_for_good(&primary, "");
    assert_follows(&replica, &primary);
    assert_purged_for_good(&replica, "");
}

#[test]
fn a_flush_leaves_nothing_of_a_purge() {
    let primary = Server::start();
    let replica = primary.replica();
    for flush in ["FLUSHDB", "FLUSHALL ASYNC"] {
        stock(&primary, "");
        purge_then(&primary, "", &[flush]);
        wait_for_sweep(&primary);
        assert_follows(&replica, &primary);
        for server in [&primary, &replica] {
            assert_eq!(server.run("DBSIZE"), 0);
            assert_eq!(server.count("guard_purges_pending"), 0);
            server.wait_for("guard_tag_bytes", 0);
        }
    }
}

#[test]
fn a_replica_keeps_a_purge_whose_record_was_deleted() {
    let mut old = Server::start();
    let new = old.replica();
    stock(&old, "");
    purge_then(&old, "", &[DELETE_RECORDS, HOLD]);
    new.catch_up_with(&old);
    assert!(records(&new).is_empty());
    assert_purged(&old, "");
    assert_purged(&new, "");

    old.kill();
    new.ok("REPLICAOF NO ONE");
    assert_purged_for_good(&new, "");
}

#[test]
fn a_record_that_arrives_from_another_node_is_obeyed_and_removed() {
    let (source, target) = (Server::start(), Server::start());
    stock(&target, "");
    let mut client = source.connect();
    client.pipeline(["GUARD.PURGE PREFIX prefix:", HOLD]);
    let name = records(&source).remove(0);
    let record = client.run(["DUMP", &name]);

    target.ok([b"RESTORE", name.as_bytes(), b"0", record.bytes()]);
    assert_eq!(target.run("GUARD.PEEK prefix:0"), "miss");
    wait_for_sweep(&target);
    assert_eq!(target.run("KEYS prefix:*"), "prefix:plain");
}

#[test]
fn files_that_lack_a_record_are_not_trusted() {
    for config in [SAVES, "appendonly yes", SYNCS] {
        let mut server = Server::with_config(config);
        stock(&server, "");
        if config == SYNCS {
            wait_for_proof(&server);
        }
        let ending = [DELETE_RECORDS, "SHUTDOWN"].map(String::from);
        let commands = purges("").into_iter().chain(ending);
        assert!(server.connect().try_pipeline(commands).is_err());
        server.wait_for_exit();
        server.restart();
        assert_every_entry(&server, "", "miss");
    }
}

/// Only keys with a deadline are evicted here, and the record alone has one.
#[test]
fn a_record_that_is_deleted_or_evicted_is_written_again() {
    let server = Server::with_config("maxmemory-policy volatile-random");
    server.ok("DEBUG POPULATE 200000 padding");
    let evictions = ["CONFIG SET maxmemory 1", "PING", "CONFIG SET maxmemory 0"];
    for removal in [&[DELETE_RECORDS][..], &evictions] {
        // On a busy machine, the sweep may end before we look.
        wait_until("a record to return during its sweep", || {
            let mut client = server.connect();
            let purge = ["GUARD.PURGE PREFIX k"];
            let look = ["KEYS __guard:*"];
            let replies = client.pipeline([&purge[..], removal, &look].concat());
            assert!(replies.last().unwrap().items().is_empty());
            client.run("PING");
            let has_returned = records(&server).len() == 1;
            wait_for_sweep(&server);
            has_returned
        });
    }
    assert_eq!(server.run("DBSIZE"), 200_000);
}

#[test]
fn a_full_server_still_purges() {
    let primary = Server::start();
    let replica = primary.replica();
    stock(&primary, "");
    primary.ok("CONFIG SET maxmemory 1");
    purge(&primary, "");
    assert_purged(&primary, "");
    wait_for_sweep(&primary);
    assert_follows(&replica, &primary);
    assert_eq!(replica.run("GUARD.PEEK prefix:0"), "miss");
}
