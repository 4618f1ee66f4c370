use guard_testkit::{Cluster, Sentinels, Server};
use serde_json::json;

use crate::support::{ctl, ctl_at};

const KEYS: [&str; 4] = ["list:a", "list:b", "list:c", "user:1"];

fn stock(server: &Server) {
    server.ok("GUARD.SETJ list:a v STALE 1h TAGS 2 product:1 product:2");
    server.ok("GUARD.SETJ list:b v STALE 1h TAGS 1 product:3");
    server.ok("GUARD.SETJ list:c v STALE 1h");
    server.ok("GUARD.SETJ user:1 v STALE 1h");
    server.ok("SET list:plain v");
}

fn peek(server: &Server, key: &str) -> String {
    server.run(["GUARD.PEEK", key]).status()
}

fn states(server: &Server) -> String {
    KEYS.map(|key| peek(server, key)).join(" ")
}

/// Caches a tagged entry on each of the three primaries, and gives their keys.
fn spread_over(cluster: &Cluster) -> [String; 3] {
    [0, 1, 2].map(|node| {
        let mut keys = (0..).map(|n| format!("list:{n}"));
        let key = keys.find(|key| cluster.owner(cluster.slot(key)) == node);
        let key = key.unwrap();
        cluster.nodes[node].ok(format!("GUARD.SETJ {key} v TAGS 1 product:1"));
        key
    })
}

fn purges_received(server: &Server) -> String {
    let stats = server.run("INFO commandstats").to_string().to_lowercase();
    let (_, calls) = stats
        .split_once("guard.purge|tags:calls=")
        .expect("a purge");
    calls.split(',').next().unwrap().to_owned()
}

#[test]
fn each_kind_of_purge_invalidates_what_it_names_and_no_more() {
    let server = Server::start();
    for (words, expected) in [
        ("tags product:2", "miss hit hit hit"),
        ("tags product:1 product:3 product:4", "miss miss hit hit"),
        ("tagged", "miss miss hit hit"),
        ("prefix list:", "miss miss miss hit"),
        ("all", "miss miss miss miss"),
        ("tags product:2 --soft", "stale hit hit hit"),
        ("--soft prefix list:", "stale stale stale hit"),
    ] {
        stock(&server);
        let ran = ctl(&server, &format!("purge {words}")).run();
        ran.exits(0).says("on 1 primary");
        assert_eq!(states(&server), expected, "{words}");
        assert_eq!(server.run("GET list:plain"), "v", "{words}");
    }
}

#[test]
fn it_purges_only_the_database_in_the_url() {
    let server = Server::start();
    stock(&server);
    let mut other = server.connect();
    other.pipeline(["SELECT 3", "GUARD.SETJ list:a v"]);
    let url = format!("redis://{}/3", server.address());
    ctl_at(&url, "purge all").run().exits(0);
    assert_eq!(other.run("GUARD.PEEK list:a").status(), "miss");
    assert_eq!(states(&server), "hit hit hit hit");
}

#[test]
fn every_primary_of_a_cluster_gets_the_purge_twice() {
    let cluster = Cluster::start();
    let keys = spread_over(&cluster);
    let purged = ctl(&cluster.nodes[0], "purge tags product:1").json();
    assert_eq!(purged["tags"], json!(["product:1"]));
    assert_eq!(purged["nodes"].as_array().unwrap().len(), 3);
    for (node, key) in cluster.nodes.iter().zip(&keys) {
        assert_eq!(peek(node, key), "miss");
        assert_eq!(purges_received(node), "2");
    }
}

#[test]
fn it_finds_the_primary_through_sentinel() {
    let set = Sentinels::start();
    stock(set.primary());
    let purge = ctl(&set.sentinels[0], "purge prefix list:");
    purge.opt("--sentinel", Sentinels::SERVICE).run().exits(0);
    assert_eq!(states(set.primary()), "miss miss miss hit");
}

#[test]
fn a_primary_that_is_down_is_named_and_the_others_are_purged() {
    let lenient = Server::builder().config("cluster-require-full-coverage no");
    let mut cluster = Cluster::start_with(&lenient, false);
    let keys = spread_over(&cluster);
    cluster.nodes[1].kill();
    let ran = ctl(&cluster.nodes[0], "purge prefix list:").run().exits(3);
    ran.says("only 2 of 3 primaries")
        .says(&cluster.nodes[1].address());
    for node in [0, 2] {
        assert_eq!(peek(&cluster.nodes[node], &keys[node]), "miss");
    }
}

#[test]
fn a_refusal_is_an_error() {
    let server = Server::start();
    stock(&server);
    server.ok("ACL SETUSER app on >secret ~user:* +@all");
    let url = format!("redis://app:secret@{}", server.address());
    let refused = ctl_at(&url, "purge prefix list:").run().exits(3);
    refused.says("needs write access").hides("secret");
    ctl(&server.replica(), "purge all").run().exits(3);
    assert_eq!(states(&server), "hit hit hit hit");
    let bare = Server::builder().without_module().start();
    ctl(&bare, "purge all").run().exits(3).says("module");
}

#[test]
fn a_likely_slip_is_refused_and_purges_nothing() {
    let server = Server::start();
    stock(&server);
    for (words, slip, advice) in [
        ("prefix", "", "purge all"),
        ("prefix --literal", "", "purge all"),
        ("prefix", "list:*", "pattern"),
        ("prefix", "^list:", "pattern"),
        ("prefix", "list:%", "pattern"),
        ("prefix", "list:${TENANT}:", "placeholder"),
        ("prefix", "list:\r", "line break"),
        ("prefix", "user:1", "longer numbers"),
        ("tags product:1", "", "purge tagged"),
        ("tags product:1", "product:*", "pattern"),
        ("tags product:1", "product:{id}", "placeholder"),
        ("tags product:1", "product:", "lacks an id"),
        ("tags", "product:1 product:3", "an argument of its own"),
        ("all", "list:", "unexpected argument"),
        ("prefix list:", "user:", "unexpected argument"),
    ] {
        let purge = ctl(&server, &format!("purge {words}")).arg(slip);
        purge.run().exits(2).says(advice).hides("\r");
    }
    for unfinished in ["purge", "purge prefix", "purge tags"] {
        ctl(&server, unfinished).run().exits(2);
    }
    assert_eq!(states(&server), "hit hit hit hit");
}

#[test]
fn what_only_looks_like_a_slip_can_be_purged() {
    let server = Server::start();
    stock(&server);
    server.ok("GUARD.SETJ list:*x v");
    ctl(&server, "purge prefix list:* --literal").run().exits(0);
    assert_eq!(peek(&server, "list:*x"), "miss");
    for usual in ["prefix guard:products::", "prefix {tenant7}:", "tags a$b"] {
        ctl(&server, &format!("purge {usual}")).run().exits(0);
    }
    assert_eq!(states(&server), "hit hit hit hit");
}

#[test]
fn wait_returns_only_once_the_entries_are_deleted() {
    let server = Server::start();
    // So many other keys that the sweep outlasts a guardctl which does not wait.
    server.ok("DEBUG POPULATE 500000");
    let fill = (0..1_000).map(|n| format!("GUARD.SETJ list:{n} v"));
    server.connect().pipeline(fill);
    let purged = ctl(&server, "purge prefix list: --wait").json();
    assert_eq!(server.count("guard_purges_pending"), 0);
    assert!(server.run("KEYS list:*").items().is_empty());
    assert!(purged["swept_in_seconds"].is_number());
}
