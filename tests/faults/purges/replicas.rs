//! Purges on replicas, and across changes of role.

use guard_testkit::{Builder, Server};

use super::*;

fn loading(how: &str) -> Builder {
    Server::builder().config(format!("repl-diskless-load {how}"))
}

const WAYS_TO_LOAD: [&str; 3] = ["disabled", "on-empty-db", "swapdb"];

/// Makes a replica load all of the primary's data again.
fn resync(replica: &Server, primary: &Server) {
    let before = primary.count("sync_full");
    primary.ok("DEBUG CHANGE-REPL-ID");
    replica.run("CLIENT KILL TYPE master");
    wait_until("a full sync", || primary.count("sync_full") > before);
    replica.catch_up_with(primary);
}

#[test]
fn replicas_obey_a_pending_purge_however_they_came_by_it() {
    let primary = Server::start();
    stock(&primary, "");
    let mut replicas = vec![primary.replica()];
    let native = Server::builder()
        .without_module()
        .start_replica_of(&primary);
    let newer = "GUARD.SETJ prefix:newer new TAGS 1 large-tag:";
    purge_then(&primary, "", &[newer, HOLD]);
    replicas.extend(WAYS_TO_LOAD.map(|how| loading(how).start_replica_of(&primary)));
    replicas.push(replicas[0].replica());
    resync(&replicas[3], &primary);

    replicas[0].catch_up_with(&primary);
    for server in replicas.iter().chain([&primary]) {
        assert_purged(server, "");
        assert_eq!(server.count("guard_purges_pending"), PENDING);
        assert_eq!(server.run("GUARD.PEEK prefix:newer"), "hit new");
    }
    primary.ok("CLIENT UNPAUSE");
    wait_for_sweep(&primary);
    assert_eq!(primary.run("GUARD.DEL prefix:newer"), 1);
    for replica in &replicas[..4] {
        assert_follows(replica, &primary);
        assert_purged_for_good(replica, "");
    }
    assert_follows(&replicas[4], &replicas[0]);
    assert_purged_for_good(&replicas[4], "");
    assert_follows(&native, &primary);
}

#[test]
fn a_replica_that_missed_the_end_of_a_purge_drops_it_at_a_full_sync() {
    for how in WAYS_TO_LOAD {
        let (first, second) = (Server::start(), Server::start());
        let replica = loading(how).start_replica_of(&first);
        purge_then(&first, "", &[HOLD]);
        replica.catch_up_with(&first);
        stock(&second, "");

        replica.ok(format!("REPLICAOF 127.0.0.1 {}", second.port()));
        replica.catch_up_with(&second);
        assert_every_entry(&replica, "", "hit old");
        assert_eq!(replica.count("guard_purges_pending"), 0, "{how}");
    }
}

#[test]
fn wait_covers_a_purge_whatever_it_finds() {
    let primary = Server::start();
    let mut replica = primary.replica();
    for scope in ["PREFIX k", "TAGS 1 t", "TAGGED", "TAGS 1 t SOFT"] {
        primary.ok("GUARD.SETJ k old STALE 1h TAGS 1 t");
        replica.catch_up_with(&primary);
        replica.pause();
        let mut writers = [primary.connect(), primary.connect()];
        for writer in &mut writers {
            writer.ok(format!("GUARD.PURGE {scope}"));
            assert_eq!(writer.run("WAIT 1 20"), 0, "{scope}");
        }
        replica.resume();
        assert_eq!(writers[1].run("WAIT 1 0"), 1);
        assert_ne!(replica.run("GUARD.PEEK k").status(), "hit", "{scope}");
        wait_for_sweep(&primary);
        assert_follows(&replica, &primary);
    }
    assert_eq!(replica.run("GUARD.PURGE TAGGED").status(), "READONLY");
}

#[test]
fn a_promoted_replica_finishes_the_sweep_of_a_dead_primary() {
    let mut old = Server::start();
    let new = old.replica();
    let follower = old.replica();
    stock(&old, "");
    purge_then(&old, "", &[HOLD]);
    new.catch_up_with(&old);
    follower.catch_up_with(&old);
    old.kill();

    let promotion = ["REPLICAOF NO ONE", "GUARD.SETJ prefix:newer new", HOLD];
    assert_eq!(new.connect().pipeline(promotion), ["OK"; 3]);
    follower.ok(format!("REPLICAOF 127.0.0.1 {}", new.port()));
    follower.catch_up_with(&new);
    assert_purged(&new, "");
    assert_purged(&follower, "");
    new.ok("CLIENT UNPAUSE");
    wait_for_sweep(&new);
    assert_eq!(new.run("GUARD.DEL prefix:newer"), 1);
    assert_purged_for_good(&new, "");
    assert_follows(&follower, &new);
    assert_purged_for_good(&follower, "");
}

#[test]
fn a_planned_failover_hands_over_the_sweep() {
    let old = Server::start();
    let new = old.replica();
    stock(&old, "");
    new.catch_up_with(&old);
    purge_then(&old, "", &["FAILOVER"]);
    old.catch_up_with(&new);

    assert_purged_for_good(&new, "");
    assert_follows(&old, &new);
    assert_purged_for_good(&old, "");
}

#[test]
fn a_promoted_replica_finds_tagged_entries_however_it_came_by_them() {
    let primary = Server::start();
    let mut replicas = vec![primary.replica()];
    stock(&primary, "");
    replicas.extend(WAYS_TO_LOAD.map(|how| loading(how).start_replica_of(&primary)));
    replicas.push(loading("swapdb").start_replica_of(&primary));
    resync(&replicas[4], &primary);

    for replica in &replicas {
        replica.catch_up_with(&primary);
        replica.ok("REPLICAOF NO ONE");
        purge(replica, "");
        assert_purged_for_good(replica, "");
    }
}

#[test]
fn a_cluster_keeps_a_purge_through_a_takeover_and_its_tags_through_a_failover() {
    let cluster = patient_cluster();
    let (old, new) = (&cluster.nodes[0], &cluster.nodes[3]);
    stock(old, "{b}");
    stock(old, "{f}");
    purge_then(old, "{b}", &[HOLD]);
    new.catch_up_with(old);
    assert_purged(new, "{b}");
    new.ok("CLUSTER FAILOVER TAKEOVER");
    cluster.wait_for_owner(cluster.slot("b"), 3);
    old.ok("CLIENT UNPAUSE");
    assert_purged_for_good(new, "{b}");

    purge(new, "{f}");
    assert_purged_for_good(new, "{f}");
    assert_follows(old, new);
    assert_purged_for_good(old, "{b}");
    assert_purged_for_good(old, "{f}");
}
