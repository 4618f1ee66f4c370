//! Followers in `top`, `doctor` and the exporter. The tests claim and mark by hand.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use guard_testkit::{Cluster, Sentinels, Server, wait_until};
use serde_json::Value;

use crate::exporter::Exporter;
use crate::support::{ctl, ctl_at, follower};

/// A follower that reports this delay again and again, until the result is dropped.
fn running(server: &Server, name: &'static str, delay: &'static str) -> Sender<()> {
    let (mut holder, (alive, dropped)) = (follower(server, name, delay), mpsc::channel());
    thread::spawn(move || {
        while dropped.recv_timeout(Duration::from_millis(20)) == Err(RecvTimeoutError::Timeout) {
            _ = holder.try_run(["GUARD.FOLLOW", "MARK", name, "DELAY", delay]);
        }
    });
    alive
}

fn stopped(server: &Server, name: &str) {
    drop(follower(server, name, "1h"));
    wait_until("the claim to end", || {
        server
            .run("GUARD.FOLLOW INFO")
            .to_string()
            .contains("stopped")
    });
}

fn reading(server: &Server) -> Value {
    ctl(server, "top --count 1 --every 10ms").json()
}

#[test]
fn a_follower_that_is_up_to_date_is_shown_and_is_no_finding() {
    let server = Server::start();
    let _follower = running(&server, "shop", "0");
    assert_eq!(reading(&server)["followers"][0]["state"], "following");
    ctl(&server, "doctor").run().exits(0).hides("ollower");
    let labels = format!(r#"{{node="{}",follower="shop"}}"#, server.address());
    let exporter = Exporter::start(&server);
    exporter.has(&format!("guard_follower_running{labels} 1"));
    exporter.has(&format!("guard_follower_current{labels} 1"));
}

#[test]
fn a_stopped_follower_is_a_finding_with_its_cure() {
    let server = Server::start();
    stopped(&server, "shop");
    let report = ctl(&server, "doctor --json").run().exits(1).json();
    assert_eq!(report["findings"].as_array().unwrap().len(), 1, "{report}");
    assert_eq!(report["findings"][0]["check"], "follower");
    (ctl(&server, "doctor").run())
        .says("\"shop\" has stopped")
        .says("On PostgreSQL its slot is holding log")
        .says("Start it")
        .says("guardctl follow --teardown --name shop\n");
    (ctl(&server, "top --count 1 --every 10ms").run()).says("follower shop: stopped, delay 1h");
    let labels = format!(r#"{{node="{}",follower="shop"}}"#, server.address());
    Exporter::start(&server).has(&format!("guard_follower_running{labels} 0"));

    server.run("GUARD.FOLLOW DROP shop");
    ctl(&server, "doctor").run().exits(0);
}

#[test]
fn a_follower_is_as_far_behind_as_on_its_worst_primary() {
    let cluster = Cluster::start();
    let _followers = [(0, "0"), (1, "1h"), (2, "0")]
        .map(|(node, delay)| running(&cluster.nodes[node], "shop", delay));
    let (first, late) = (&cluster.nodes[0], cluster.nodes[1].address());
    let followers = reading(first)["followers"].as_array().unwrap().clone();
    assert_eq!(
        (followers.len(), &followers[0]["state"]),
        (1, &"behind".into())
    );
    assert!(followers[0]["delay_ms"].as_u64().unwrap() >= 3_600_000);

    (ctl(first, "doctor").run().exits(1))
        .says("\"shop\" is behind")
        .says(&format!("{late}: behind, delay 1h"))
        .hides(&format!("{}:", first.address()));

    let (exporter, labels) = (
        Exporter::start(first),
        format!(r#"{{node="{late}",follower="shop"}}"#),
    );
    exporter.has(&format!("guard_follower_running{labels} 1"));
    exporter.has(&format!("guard_follower_current{labels} 0"));
    let (page, metric) = (
        exporter.get("/metrics"),
        format!("guard_follower_delay_seconds{labels} "),
    );
    let delay = page.lines().find_map(|line| line.strip_prefix(&metric));
    assert!((3_600.0..3_700.0).contains(&delay.unwrap().parse::<f64>().unwrap()));
}

#[test]
fn a_replica_does_not_make_a_follower_look_stopped() {
    let set = Sentinels::start();
    let _follower = running(&set.servers[0], "shop", "0");
    set.servers[1].catch_up_with(&set.servers[0]);
    let top = ctl_at(&set.sentinels[0].url(), "top --count 1 --every 10ms");
    let reading = top.opt("--sentinel", Sentinels::SERVICE).json();
    assert_eq!(reading["nodes"], 2);
    assert_eq!(reading["followers"][0]["state"], "following");
}

fn works_without_followers(server: &Server) {
    let reading = reading(server);
    assert_eq!(reading["failed"], Value::Array(Vec::new()));
    assert_eq!(reading["followers"], Value::Array(Vec::new()));
    ctl(server, "doctor").run().exits(0).says("Guard is loaded");
    Exporter::start(server).has(&format!(r#"guard_up{{node="{}"}} 1"#, server.address()));
}

#[test]
fn a_user_who_may_not_ask_for_followers_gets_the_rest() {
    let server = Server::start();
    stopped(&server, "shop");
    server.ok("ACL SETUSER default -guard.follow");
    works_without_followers(&server);
    (ctl(&server, "doctor").run()).says("Followers were not checked");
}

#[test]
#[ignore = "needs the module of release 0.1.0: run `make test-upgrade`"]
fn the_first_release_has_no_followers() {
    let module = std::env::var("GUARD_OLD_MODULE").expect("GUARD_OLD_MODULE");
    let builder = Server::builder().without_module();
    let server = builder.config(format!("loadmodule {module:?}")).start();
    assert!(server.run("GUARD.FOLLOW INFO").is_error());
    works_without_followers(&server);
    ctl(&server, "doctor").run().hides("ollower");
}
