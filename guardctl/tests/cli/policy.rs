use guard_testkit::{Cluster, Sentinels, Server, module_path};

use crate::support::ctl;

#[test]
fn a_policy_reaches_every_node_of_a_cluster_and_a_stray_one_is_reported() {
    let cluster = Cluster::with_replicas();
    let (seed, stray) = (&cluster.nodes[0], &cluster.nodes[4]);
    ctl(seed, r"policy set user: TTL 5m MATCH \d+")
        .run()
        .exits(0)
        .says("on 6 nodes");
    assert!(
        cluster
            .nodes
            .iter()
            .all(|node| node.run("GUARD.POLICY GET user:").items().len() == 4)
    );
    ctl(seed, "policy show")
        .run()
        .exits(0)
        .says(r"MATCH \d+")
        .says("all (6)");

    stray.run("GUARD.POLICY DEL user:");
    let report = ctl(seed, "policy show --json").run().exits(1).json();
    let odd = serde_json::json!({ "options": null, "nodes": [stray.address()] });
    assert_eq!(report["policies"][0]["versions"][1], odd);
    ctl(seed, "doctor").run().exits(1).says("policies differ");

    ctl(seed, "policy del user:")
        .run()
        .exits(0)
        .says("on 5 nodes");
    ctl(seed, "policy show user:")
        .run()
        .exits(1)
        .says("no policies");
}

#[test]
fn a_node_that_is_down_is_named_and_the_others_still_change() {
    let mut set = Sentinels::start();
    let policy = |set: &Sentinels, words| {
        ctl(&set.sentinels[0], words)
            .opt("--sentinel", Sentinels::SERVICE)
            .run()
    };
    policy(&set, "policy set user: MAXLOADS 1")
        .exits(0)
        .says("on 2 nodes");
    set.servers[1].kill();
    policy(&set, "policy set user: MAXLOADS 77")
        .exits(3)
        .says(&set.servers[1].address());
    policy(&set, "policy show").exits(3).says("MAXLOADS 77");
}

#[test]
fn a_saved_policy_outlasts_a_restart_however_guard_was_loaded() {
    let (module, bare) = (module_path(), Server::builder().without_module());
    let included = |more: &str| {
        let builder = bare
            .clone()
            .config("include guard.conf")
            .file("policies", "");
        (builder.file("guard.conf", format!("loadmodule {module:?}\n{more}"))).start()
    };
    let loaded_late = bare.start();
    loaded_late.ok(["MODULE", "LOAD", module.to_str().unwrap()]);
    for mut server in [
        Server::start(),
        included(""),
        included("guard.policies a: TTL 1m"),
        included("guard.policy-file policies"),
        (bare.clone().argument("--loadmodule"))
            .argument(module.to_str().unwrap())
            .start(),
        loaded_late,
    ] {
        for loads in [16, 17] {
            ctl(
                &server,
                &format!(r"policy set user: MATCH \d+ MAXLOADS {loads} --save"),
            )
            .run()
            .exits(0);
            server.restart();
            ctl(&server, "policy show")
                .run()
                .exits(0)
                .says(&format!(r"MATCH \d+ MAXLOADS {loads}"));
            assert_eq!(server.count("guard_ignored_policy_lines"), 0);
        }
    }
}

#[test]
fn the_doctor_names_a_policies_line_that_was_dropped() {
    let server = Server::with_config("guard.policies a: MAXLOADS 1\nguard.policies b: TTL 1m");
    ctl(&server, "doctor")
        .run()
        .exits(1)
        .says("a second guard.policies")
        .says("1 line ignored");
}

#[test]
fn a_bad_option_is_a_usage_error_that_changes_nothing() {
    let server = Server::with_config("guard.policies user: MAXLOADS 16");
    ctl(&server, "policy set user: TTL 5")
        .run()
        .exits(2)
        .says("TTL");
    ctl(&server, "policy show")
        .run()
        .exits(0)
        .says("MAXLOADS 16");
}
