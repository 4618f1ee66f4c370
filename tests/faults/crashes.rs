//! Which entries a server trusts when it starts from its own files.

use std::fs;

use guard_testkit::{Cluster, Server, module_path, wait_until};

use crate::purges::{HOLD, assert_follows, wait_for_sweep};
use crate::support::*;

const WARNING: &str = "Guard has no proof";

/// Every key is in one slot, which a cluster's node 0 serves.
fn cache(server: &Server) {
    server.ok("GUARD.SETJ {b}changed old STALE 1h");
    server.ok("GUARD.SETJ {b}same v STALE 1h TAGS 1 t");
    server.ok("GUARD.SETNULL {b}absent TTL 1h");
    server.ok("SET {b}plain native");
}

fn cached(config: &str) -> Server {
    let server = Server::with_config(config);
    cache(&server);
    server
}

fn invalidate(server: &Server) {
    assert_eq!(server.run("GUARD.DEL {b}changed"), 1);
}

/// A server that has died with an invalidation that its snapshot lacks.
fn crashed(config: &str) -> Server {
    let mut server = cached(config);
    server.ok("SAVE");
    invalidate(&server);
    server.kill();
    server
}

#[track_caller]
fn assert_reads(server: &Server, expected: [&str; 3]) {
    let mut client = server.connect();
    // A cluster's replica would redirect us.
    client.run("READONLY");
    let peeks = ["changed", "same", "absent"].map(|key| format!("GUARD.PEEK {{b}}{key}"));
    assert_eq!(client.pipeline(peeks), expected);
    assert_eq!(client.run("GUARD.PEEK {b}plain"), "hit native");
}

const TRUSTED: [&str; 3] = ["miss", "hit v", "null cached"];
const DISTRUSTED: [&str; 3] = ["miss"; 3];

#[track_caller]
fn assert_restarts_with(server: &mut Server, expected: [&str; 3]) {
    let warnings = |server: &Server| server.log().matches(WARNING).count();
    let before = warnings(server);
    server.restart();
    assert_reads(server, expected);
    wait_for_sweep(server);
    assert_reads(server, expected);
    assert_eq!(warnings(server) - before, usize::from(expected != TRUSTED));
}

#[test]
fn a_crash_does_not_bring_back_an_invalidated_value() {
    let mut server = crashed(SAVES);
    assert_restarts_with(&mut server, DISTRUSTED);
    assert!(server.log().contains("(guard.after-crash reload)"));
    assert_eq!(server.run("DBSIZE"), 1);
    assert_eq!(fill(&server, "k", &lease(&server, "k")), "OK");
    assert_eq!(server.run("GUARD.GET k"), "hit loaded");
}

#[test]
fn what_a_crash_left_can_be_made_stale_or_be_kept() {
    let mut server = crashed("guard.after-crash stale");
    assert_restarts_with(&mut server, ["stale old", "stale v", "miss"]);
    assert_eq!(server.run("GUARD.GET {b}changed").status(), "refresh");

    let mut server = crashed("guard.after-crash keep");
    assert_restarts_with(&mut server, ["hit old", "hit v", "null cached"]);
    assert!(server.log().contains("old values may be served"));
}

#[test]
fn a_crash_is_distrusted_in_every_database() {
    let mut server = cached("");
    server.ok("SWAPDB 0 9");
    cache(&server);
    server.ok("SAVE");
    assert_restarts_with(&mut server, DISTRUSTED);
    server.ok("SWAPDB 0 9");
    assert_reads(&server, DISTRUSTED);
}

#[test]
fn a_clean_stop_that_saved_is_trusted_for_one_start() {
    let configs = [
        SAVES,
        "appendonly yes",
        "save 3600 1\nappendonly yes\nappendfsync no",
        "save 3600 1\ndbfilename other.rdb",
        "appendonly yes\nappenddirname logs\nappendfilename log",
        "save 3600 1\nrename-command CONFIG secret",
        "appendonly yes\nrename-command CONFIG secret",
    ];
    for config in configs {
        let mut server = cached(config);
        invalidate(&server);
        server.stop();
        assert_restarts_with(&mut server, TRUSTED);
        assert_restarts_with(&mut server, DISTRUSTED);
    }
}

#[test]
fn a_shutdown_is_trusted_only_if_the_snapshot_has_every_invalidation() {
    for (commands, expected) in [
        ("SHUTDOWN SAVE", TRUSTED),
        ("SAVE, SHUTDOWN NOSAVE", TRUSTED),
        ("SHUTDOWN NOSAVE", DISTRUSTED),
        ("SHUTDOWN", DISTRUSTED),
        ("SAVE, GUARD.SOFTDEL {b}same, SHUTDOWN", DISTRUSTED),
        ("SAVE, GUARD.PURGE TAGS 1 t, SHUTDOWN", DISTRUSTED),
        ("SAVE, GUARD.PURGE PREFIX {b}, SHUTDOWN", DISTRUSTED),
    ] {
        let mut server = cached("");
        server.ok("SAVE");
        invalidate(&server);
        assert!(server.connect().try_pipeline(commands.split(", ")).is_err());
        server.wait_for_exit();
        assert_restarts_with(&mut server, expected);
    }
}

/// An invalidation of an evicted key may change nothing, and the snapshot still has its value.
#[test]
fn a_snapshot_from_before_an_eviction_is_not_trusted() {
    let mut server = cached("maxmemory-policy volatile-ttl");
    server.ok("SAVE");
    server.ok("CONFIG SET maxmemory 1");
    server.wait_for("evicted_keys", 3);
    assert_eq!(server.run("DEL {b}changed"), 0);
    server.stop();
    assert_restarts_with(&mut server, DISTRUSTED);
}

#[test]
fn a_save_vouches_for_no_other_file() {
    let mut server = cached("enable-protected-configs local");
    server.ok("SAVE");
    server.ok("CONFIG SET dbfilename other.rdb");
    invalidate(&server);
    server.ok("SAVE");
    server.ok("CONFIG SET dbfilename dump.rdb");
    server.stop();
    assert_restarts_with(&mut server, DISTRUSTED);
}

#[test]
fn without_config_a_server_takes_no_proof_of_another_in_its_directory() {
    let mut clean = cached(SAVES);
    invalidate(&clean);
    let shared = format!("dir {:?}\ndbfilename other.rdb", clean.dir());
    let mut server = crashed(&format!("{shared}\nrename-command CONFIG secret"));
    clean.stop();
    assert_restarts_with(&mut server, DISTRUSTED);
    assert_restarts_with(&mut clean, TRUSTED);
}

#[test]
fn a_backup_put_under_a_running_server_is_not_trusted() {
    let mut server = cached("");
    let file = server.dir().join("dump.rdb");
    server.ok("SAVE");
    let backup = fs::read(&file).unwrap();
    invalidate(&server);
    server.ok("SAVE");
    fs::write(&file, backup).unwrap();
    server.stop();
    assert_restarts_with(&mut server, DISTRUSTED);
}

#[test]
fn a_backup_put_in_place_is_not_trusted() {
    let log = "appendonlydir/appendonly.aof.1.incr.aof";
    for (config, file) in [(SAVES, "dump.rdb"), ("appendonly yes", log), (SYNCS, log)] {
        let mut server = cached(config);
        let file = server.dir().join(file);
        server.stop();
        let backup = fs::read(&file).unwrap();
        server.restart();
        invalidate(&server);
        server.stop();
        fs::write(&file, backup).unwrap();
        assert_restarts_with(&mut server, DISTRUSTED);
    }
}

#[test]
fn an_aof_is_trusted_after_a_crash_only_while_each_write_is_synced() {
    let mut server = cached(SYNCS);
    wait_for_proof(&server);
    invalidate(&server);
    assert_restarts_with(&mut server, TRUSTED);

    rewrite_aof(&server);
    wait_for_proof(&server);
    assert_restarts_with(&mut server, TRUSTED);

    for change in [
        "appendfsync everysec",
        "no-appendfsync-on-rewrite yes",
        "appendonly no",
    ] {
        cache(&server);
        wait_for_proof(&server);
        server.ok(format!("CONFIG SET {change}"));
        assert_restarts_with(&mut server, DISTRUSTED);
    }
}

#[test]
fn an_aof_that_was_turned_off_and_on_is_not_trusted_before_its_rewrite_ends() {
    let mut server = cached(SYNCS);
    wait_for_proof(&server);
    server.ok("CONFIG SET appendonly no rdb-key-save-delay 60000000");
    invalidate(&server);
    server.ok("CONFIG SET appendonly yes");
    assert_restarts_with(&mut server, DISTRUSTED);
}

#[test]
fn a_stop_just_after_a_crash_does_not_make_its_entries_trusted() {
    let mut server = crashed(SAVES);
    server.restart();
    server.ok(HOLD);
    server.stop();
    server.restart();
    assert_reads(&server, DISTRUSTED);
}

#[test]
fn a_running_server_distrusts_only_a_snapshot_that_is_behind() {
    let mut server = crashed("");
    server.restart_without_module();
    let mut client = server.connect();
    client.ok(format!("MODULE LOAD {}", module_path().display()));
    assert_eq!(client.run("GUARD.GET {b}changed"), "hit old");

    invalidate(&server);
    for reload in ["DEBUG RELOAD", "DEBUG RELOAD NOSAVE"] {
        server.ok("SAVE");
        server.ok(reload);
        assert_reads(&server, TRUSTED);
    }
    server.ok("SAVE");
    server.run("GUARD.DEL {b}same");
    server.ok("DEBUG RELOAD NOSAVE");
    assert_reads(&server, DISTRUSTED);
}

#[test]
fn the_replicas_of_a_crashed_primary_distrust_its_entries_too() {
    let mut primary = cached("");
    let replica = primary.replica();
    save(&primary);
    invalidate(&primary);
    replica.catch_up_with(&primary);
    primary.restart();
    primary.ok(HOLD);
    primary.wait_for("connected_slaves", 1);
    replica.catch_up_with(&primary);
    assert_reads(&replica, DISTRUSTED);

    primary.ok("CLIENT UNPAUSE");
    wait_for_sweep(&primary);
    cache(&primary);
    invalidate(&primary);
    assert_follows(&replica, &primary);
    assert_reads(&replica, TRUSTED);
}

/// The replica has restarted from files that lack an invalidation, and cannot reach its primary.
fn lagging_replica(config: &str) -> (Server, Server) {
    let mut primary = Server::start();
    let mut replica = Server::builder().config(config).start_replica_of(&primary);
    cache(&primary);
    replica.catch_up_with(&primary);
    replica.stop();
    invalidate(&primary);
    primary.pause();
    replica.restart();
    assert_reads(&replica, DISTRUSTED);
    (primary, replica)
}

#[test]
fn a_restarted_replica_trusts_its_entries_once_it_has_synced() {
    for (config, partial_syncs) in [(SAVES, 1), (SYNCS, 0)] {
        let (mut primary, replica) = lagging_replica(config);
        primary.resume();
        assert_follows(&replica, &primary);
        assert_eq!(primary.count("sync_partial_ok"), partial_syncs);
        assert_reads(&replica, TRUSTED);
        replica.ok("REPLICAOF NO ONE");
        assert_reads(&replica, TRUSTED);
    }
}

#[test]
fn a_restarted_replica_that_is_promoted_without_a_sync_drops_its_entries() {
    let (_primary, replica) = lagging_replica(SAVES);
    replica.ok("REPLICAOF NO ONE");
    assert_reads(&replica, DISTRUSTED);
    wait_for_sweep(&replica);
    assert_eq!(replica.run("DBSIZE"), 1);
}

#[test]
fn a_primary_that_became_a_replica_leaves_no_proof() {
    let mut server = cached(SYNCS);
    let mut other = Server::start();
    other.pause();
    wait_for_proof(&server);
    server.ok(format!("REPLICAOF 127.0.0.1 {}", other.port()));
    assert_restarts_with(&mut server, DISTRUSTED);
}

#[test]
fn cluster_nodes_distrust_what_a_crash_left() {
    let builder = Server::builder().config("cluster-replica-no-failover yes");
    let mut cluster = Cluster::start_with(&builder, true);
    let slot = cluster.slot("b");
    cache(&cluster.nodes[0]);
    cluster.nodes[3].catch_up_with(&cluster.nodes[0]);
    save(&cluster.nodes[3]);
    save(&cluster.nodes[0]);
    cluster.nodes[3].kill();
    invalidate(&cluster.nodes[0]);

    cluster.nodes[0].pause();
    cluster.nodes[3].restart();
    wait_until("the replica to serve", || {
        let reads = ["READONLY", "GET {b}plain"];
        cluster.nodes[3].connect().pipeline(reads)[1] == "native"
    });
    assert_reads(&cluster.nodes[3], DISTRUSTED);
    cluster.nodes[0].resume();
    assert_follows(&cluster.nodes[3], &cluster.nodes[0]);
    assert_reads(&cluster.nodes[3], TRUSTED);

    cluster.nodes[0].restart();
    cluster.wait_for_owner(slot, 0);
    let (primary, replica) = (&cluster.nodes[0], &cluster.nodes[3]);
    assert_reads(primary, DISTRUSTED);
    wait_for_sweep(primary);
    primary.wait_for("connected_slaves", 1);
    assert_follows(replica, primary);
    assert_reads(replica, DISTRUSTED);
    assert_eq!(replica.run("DBSIZE"), 1);
}
