use std::time::{Duration, Instant};

use guard_testkit::{Cluster, Server};
use serde_json::Value;

use crate::support::ctl;

#[test]
fn readings_sum_all_nodes_and_show_one_that_goes_down() {
    let mut cluster = Cluster::start();
    let keys = ["a", "b", "c"];
    let waiters = keys.map(|key| {
        let mut waiter = cluster.node_for(key).connect();
        cluster
            .node_for(key)
            .run(format!("GUARD.GET {key} HOLD 1h"));
        waiter.send(format!("GUARD.GET {key} WAIT 1h"));
        waiter
    });
    let running = ctl(&cluster.nodes[0], "top --json --every 50ms").spawn();
    let reading: Value = serde_json::from_str(&running.wait_for_line(1, r#""waiters":3"#)).unwrap();
    assert_eq!(reading["nodes"], 3);
    assert_eq!(reading["total"]["loading"], 3.0);

    for key in keys {
        cluster.node_for(key).ok(["GUARD.SETJ", key, "v"]);
    }
    for key in keys {
        running.wait_for_line(1, &format!(r#"["{key}",1]"#));
    }

    drop(waiters);
    cluster.nodes[0].kill();
    running.wait_for_line(
        1,
        &format!(r#""failed":[{{"node":"{}""#, cluster.nodes[0].address()),
    );
    running.terminate().exits(0);
}

#[test]
fn the_hit_rate_covers_one_reading_and_leaves_out_rejected_ids() {
    let server = Server::with_config(r"guard.policies k MATCH \d+");
    server.run("GUARD.MGET 2 k8 k9");
    server.ok("GUARD.SETJ k1 v");
    let running = ctl(&server, "top --json --every 50ms").spawn();
    running.wait_for_line(1, r#""hit_rate":null"#);
    server.run("GUARD.MGET 5 k1 k1 k1 k2 kx");
    let reading: Value =
        serde_json::from_str(&running.wait_for_line(1, r#""hit_rate":0."#)).unwrap();
    let total = |field: &str| reading["total"][field].as_f64().unwrap();
    assert!((total("hit_rate") - 0.75).abs() < 1e-9);
    assert!((total("reads_per_second") / total("rejected_per_second") - 5.0).abs() < 1e-9);
}

#[test]
fn it_shows_a_purge_that_is_still_being_swept() {
    let server = Server::start();
    server.ok("GUARD.SETJ list:1 v");
    // A sweep deletes nothing while writes are paused. With so many keys, it cannot end sooner.
    server.ok("DEBUG POPULATE 200000");
    let held = ["GUARD.PURGE PREFIX list:", "CLIENT PAUSE 600000 WRITE"];
    server.connect().pipeline(held);
    let running = ctl(&server, "top --every 10ms").spawn();
    running.wait_for_line(1, "sweeping 1 purge");
}

#[test]
fn a_pipe_gets_plain_tables_with_prefixes_escaped() {
    let server = Server::start();
    server.ok(["GUARD.POLICY", "SET", "a\x1b[2J", "TTL", "1m"]);
    let ran = ctl(&server, "top --count 2 --every 10ms")
        .run()
        .exits(0)
        .says(r"a\x1b[2J")
        .hides("\x1b");
    assert_eq!(ran.out.matches("READS/S").count(), 2);
}

#[test]
fn it_shows_a_frozen_node_and_goes_on_with_the_others() {
    let mut cluster = Cluster::start();
    let running = ctl(&cluster.nodes[0], "top --json --every 50ms").spawn();
    running.wait_for_line(1, r#""failed":[]"#);
    cluster.nodes[0].pause();
    let start = Instant::now();
    let failed = format!(r#""failed":[{{"node":"{}""#, cluster.nodes[0].address());
    let reading: Value = serde_json::from_str(&running.wait_for_line(1, &failed)).unwrap();
    assert!(start.elapsed() < Duration::from_secs(5));
    assert_eq!(reading["failed"].as_array().unwrap().len(), 1);
    running.wait_for_line(2, &failed);
}
