//! From release 0.1.0 and back, by the steps in `docs/operations.md`.

use std::{env, fs};

use guard_testkit::{Builder, Cluster, Server, module_path};

use crate::history::{Load, Topology};
use crate::purges::{assert_follows, wait_for_sweep};
use crate::support::*;

fn old_module() -> String {
    env::var("GUARD_OLD_MODULE").expect("GUARD_OLD_MODULE, which `make test-upgrade` sets")
}

fn new_module() -> String {
    module_path().display().to_string()
}

fn old_release() -> Builder {
    let config = format!("{SAVES}\nloadmodule {:?}", old_module());
    Server::builder().without_module().config(config)
}

fn restart_with(server: &mut Server, module: &str) {
    let config = fs::read_to_string(server.config_file()).unwrap();
    let others = config.lines().filter(|it| !it.starts_with("loadmodule"));
    let others: Vec<_> = others.collect();
    let config = format!("{}\nloadmodule {module:?}\n", others.join("\n"));
    fs::write(server.config_file(), config).unwrap();
    server.restart();
}

/// Each replica restarts with the module and takes over, and then its old primary restarts.
fn roll(cluster: &mut Cluster, pairs: [(usize, usize); 3], module: &str, load: &Load) {
    let replace = |cluster: &mut Cluster, replica: usize, primary: usize| {
        cluster.nodes[replica].stop();
        restart_with(&mut cluster.nodes[replica], module);
        cluster.nodes[replica].catch_up_with(&cluster.nodes[primary]);
        cluster.wait_for_replica(replica, primary);
    };
    for (primary, replica) in pairs {
        replace(cluster, replica, primary);
        cluster.fail_over(replica);
        load.make_progress();
        replace(cluster, primary, replica);
    }
}

#[test]
#[ignore = "needs release 0.1.0; run `make test-upgrade`"]
fn a_busy_cluster_upgrades_and_rolls_back_and_keeps_its_entries() {
    let mut cluster = Cluster::start_with(&old_release(), true);
    let assert_reads = |cluster: &Cluster, key: &str, expected: &str| {
        assert_eq!(cluster.node_for(key).run(["GUARD.PEEK", key]), expected);
    };
    for key in ["kept", "purged"] {
        cluster.node_for(key).ok(["GUARD.SETJ", key, "old"]);
    }
    let load = Load::without_purges(Topology {
        nodes: cluster.nodes.iter().map(Server::port).collect(),
        sentinel: None,
    });

    roll(&mut cluster, [(0, 3), (1, 4), (2, 5)], &new_module(), &load);
    assert_reads(&cluster, "kept", "hit old");
    assert_reads(&cluster, "purged", "hit old");
    cluster.node_for("plain").ok("GUARD.SETJ plain new");
    let tagged = "GUARD.SETJ tagged new TAGS 1 t";
    cluster.node_for("tagged").ok(tagged);
    for primary in &cluster.nodes[3..] {
        primary.ok("GUARD.PURGE PREFIX purged");
        primary.ok("GUARD.PURGE TAGGED");
        primary.wait_for("guard_purges_pending", 0);
    }

    roll(&mut cluster, [(3, 0), (4, 1), (5, 2)], &old_module(), &load);
    assert_reads(&cluster, "kept", "hit old");
    assert_reads(&cluster, "plain", "hit new");
    assert_reads(&cluster, "purged", "miss");
    assert_reads(&cluster, "tagged", "miss");
    load.check(None);
    for node in &cluster.nodes {
        assert!(node.run("GUARD.PURGE TAGGED").is_error());
        assert!(node.run("KEYS __guard:*").items().is_empty());
    }
}

#[test]
#[ignore = "needs release 0.1.0; run `make test-upgrade`"]
fn a_lone_server_keeps_its_entries_through_an_upgrade_and_back() {
    let mut server = old_release().start();
    server.ok("GUARD.SETJ before v");
    server.stop();
    restart_with(&mut server, &new_module());
    write_everything(&server);
    server.stop();
    restart_with(&mut server, &old_module());

    assert_eq!(server.run("GUARD.GET before"), "hit v");
    assert_everything_reads(&server);
}

#[test]
#[ignore = "needs release 0.1.0; run `make test-upgrade`"]
fn an_old_replica_drops_what_a_crash_of_its_new_primary_left() {
    let mut primary = Server::start();
    let replica = old_release().start_replica_of(&primary);
    primary.ok("GUARD.SETJ k old");
    save(&primary);
    primary.restart();
    wait_for_sweep(&primary);
    primary.wait_for("connected_slaves", 1);
    assert_follows(&replica, &primary);
    assert_eq!(replica.run("DBSIZE"), 0);
}
