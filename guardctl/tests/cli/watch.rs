use guard_testkit::{Cluster, Reply, Sentinels, Server, wait_until};

use crate::support::{Ctl, Database, Latch, Running, ctl, outlast_idle_timeout, verdict};

const WATCH: &str = "gate sync user: --watch --every 50ms --error 0.000000001 --capacity 100";

fn started(watch: Ctl) -> Running {
    let running = watch.spawn();
    running.wait_for_line(1, "sealed the gate");
    running
}

fn watch(server: &Server) -> Ctl {
    ctl(server, WATCH).opt("--command", "seq 9")
}

fn top_up(server: &Server, database: &Database) -> Ctl {
    ctl(server, WATCH)
        .database(database)
        .opt("--top-up", "SELECT id FROM users WHERE name = 'recent'")
}

#[track_caller]
fn wait_for_verdict(server: &Server, key: &str, expected: &str) {
    wait_until(&format!("the verdict {expected} on {key}"), || {
        verdict(server, key) == expected
    });
}

/// A round opens a few connections.
fn wait_for_rounds(server: &Server) {
    let mut probe = server.connect();
    let mut connections = || -> u64 {
        let count = probe.info("total_connections_received");
        count.unwrap().parse().unwrap()
    };
    let rounds_later = connections() + 15;
    wait_until("more rounds", || connections() > rounds_later);
}

/// Loads `user:10`, which the gate rejects.
fn fail_an_audit(server: &Server) {
    let mut reader = server.connect();
    let audit = guard_testkit::wait_for_some("an audit", || {
        reader
            .pipeline(["GUARD.GET user:10"; 100])
            .into_iter()
            .find(|reply| reply.status() == "lease")
    });
    server.ok(format!("GUARD.SETJ user:10 v LEASE {}", audit.token()));
}

#[test]
fn it_rebuilds_after_a_restart_and_leaves_the_gate_when_stopped() {
    let mut server = Server::start();
    let running = started(watch(&server));
    server.kill();
    running.wait_for_line(1, "will try again");
    server.restart();
    wait_for_verdict(&server, "user:10", "reject");
    running.terminate().exits(0);
    assert_eq!(verdict(&server, "user:9"), "pass");
}

#[test]
fn it_rebuilds_before_expiry() {
    let server = Server::start();
    let running = started(watch(&server).opt("--ttl", "4s"));
    running.wait_for_line(1, "about to expire");
    running.wait_for_line(2, "sealed the gate");
}

#[test]
fn it_rebuilds_after_a_failed_audit() {
    let (server, mut database) = (Server::start(), Database::with_users(9));
    let running = started(
        ctl(&server, WATCH)
            .database(&database)
            .opt("--query", "SELECT id FROM users"),
    );
    database.run("INSERT INTO users VALUES (10, 'forgotten')");
    fail_an_audit(&server);
    running.wait_for_line(1, "audit");
    wait_for_verdict(&server, "user:10", "pass");
}

#[test]
fn it_follows_a_sentinel_failover() {
    let mut set = Sentinels::start();
    let running = started(watch(&set.sentinels[0]).opt("--sentinel", Sentinels::SERVICE));
    set.kill_primary();
    wait_for_verdict(set.primary(), "user:10", "reject");
    assert_eq!(verdict(set.primary(), "user:9"), "pass");

    // The new primary's first gate is short-lived, which is no reason to scan again at once.
    wait_for_rounds(set.primary());
    running.terminate().exits(0).hides("about to expire");
}

#[test]
fn it_rebuilds_after_a_reshard() {
    let cluster = Cluster::start();
    let _running = started(watch(&cluster.nodes[0]));
    let slots = [cluster.slot("user:9"), cluster.slot("user:10")];
    for slot in slots {
        cluster.move_slot(slot, (cluster.owner(slot) + 1) % 3);
    }
    wait_for_verdict(cluster.node_for("user:10"), "user:10", "reject");
    wait_for_verdict(cluster.node_for("user:9"), "user:9", "pass");
}

#[test]
fn it_rebuilds_only_on_the_primary_that_needs_it() {
    let cluster = Cluster::start();
    let running = started(watch(&cluster.nodes[0]));
    let build = |node: &Server| node.run("GUARD.GATE INFO user:")["build"].to_string();
    let builds = || cluster.nodes.iter().map(build).collect::<Vec<_>>();
    let before = builds();
    cluster.nodes[2].run("GUARD.GATE DROP user:");
    running.wait_for_line(2, "sealed the gate");
    let after = builds();
    assert_eq!(after[..2], before[..2]);
    assert_ne!(after[2], before[2]);
    for key in (1..=9).map(|id| format!("user:{id}")) {
        assert_eq!(verdict(cluster.node_for(&key), &key), "pass");
    }
}

#[test]
fn it_leaves_a_build_to_whoever_began_it_and_takes_over_if_that_fails() {
    let server = Server::start();
    let running = started(watch(&server));
    let rival = ["GUARD.GATE DROP user:", "GUARD.GATE BEGIN user: CAPACITY 9"];
    let replies = server
        .connect()
        .pipeline([&["MULTI"], &rival[..], &["EXEC"]].concat());
    wait_for_rounds(&server);
    server.ok(format!("GUARD.GATE ABORT user: {}", replies[3][1]));
    running.wait_for_line(2, "sealed the gate");
    let ran = running.terminate().exits(0).hides("will try again");
    assert_eq!(ran.out.matches("building").count(), 2);
}

#[test]
fn it_outlives_the_cluster_node_that_it_was_given() {
    let mut cluster = Cluster::with_replicas();
    let slot = cluster.slot("user:10");
    let owner = cluster.owner(slot);
    let _running = started(watch(&cluster.nodes[owner]));
    cluster.nodes[owner].kill();
    cluster.wait_for_owner(slot, owner + 3);
    wait_for_verdict(&cluster.nodes[owner + 3], "user:10", "reject");
}

#[test]
fn it_exits_when_its_first_build_fails() {
    let server = Server::start();
    ctl(&server, WATCH)
        .opt("--command", "exit 1")
        .run()
        .exits(4);
}

#[test]
fn a_top_up_adds_recent_rows_and_the_gate_goes_when_it_stops() {
    let (server, mut database) = (Server::start(), Database::with_users(9));
    let running = started(top_up(&server, &database).opt("--query", "SELECT id FROM users"));
    assert_eq!(verdict(&server, "user:10"), "reject");
    database.run("INSERT INTO users VALUES (10, 'recent')");
    wait_for_verdict(&server, "user:10", "pass");
    running.terminate().exits(0).says("dropped the gate");
    assert_eq!(verdict(&server, "user:11"), "none");
}

#[test]
fn a_top_up_admits_and_uncovers_each_spelling_on_its_primary() {
    let (cluster, mut database) = (Cluster::start(), Database::with_users(9));
    let _running = started(
        ctl(&cluster.nodes[0], WATCH)
            .database(&database)
            .opt("--query", "SELECT id FROM users")
            .opt("--top-up", "SELECT 'sku:' || id FROM users WHERE id > 9"),
    );
    let keys = ["user:sku:10", "user:sku%3A10", r#"user:"sku:10""#];
    for key in keys {
        cluster
            .node_for(key)
            .ok(["GUARD.SETNULL", key, "TTL", "1h"]);
    }
    database.run("INSERT INTO users VALUES (10, '')");
    for key in keys {
        wait_until(key, || {
            cluster.node_for(key).run(["GUARD.PEEK", key]) == "miss"
        });
    }
}

#[test]
fn a_top_up_fences_a_load_that_began_before_the_insert_and_invalidates_a_row_once() {
    let (server, mut database) = (Server::start(), Database::with_users(9));
    let lease = server.run("GUARD.GET user:10 HOLD 1m");
    let _running = started(top_up(&server, &database).opt("--command", "seq 9"));
    server.ok("GUARD.SETNULL user:11 TTL 1h");
    database.run("INSERT INTO users VALUES (10, 'recent'), (11, 'recent')");
    wait_until("a round", || server.run("GUARD.PEEK user:11") == "miss");
    let fill = server.run(format!("GUARD.SETNULL user:10 LEASE {}", lease.token()));
    assert_eq!(fill.status(), "FENCED");

    // Its loader may well find no such row, as when it is a draft.
    server.ok("GUARD.SETNULL user:10 TTL 1h");
    wait_for_rounds(&server);
    assert_eq!(server.run("GUARD.PEEK user:10"), "null cached");
}

#[test]
fn the_first_top_ups_uncover_a_large_window_and_keep_its_values() {
    let (server, mut database) = (Server::start(), Database::with_users(50_010));
    database.run("UPDATE users SET name = 'recent'");
    server.ok("GUARD.SETJ user:1 v");
    server.ok("SET user:2 v");
    server.run("SADD user:3 member");
    server.ok("GUARD.SETNULL user:4 TTL 1h");
    server.ok("GUARD.SETNULL user:50010 TTL 1h");
    let running = started(top_up(&server, &database).opt("--command", "seq 9"));
    let states = [1, 2, 4, 50_010].map(|id| server.run(format!("GUARD.PEEK user:{id}")));
    assert_eq!(states, ["hit v", "hit v", "miss", "miss"]);
    running.terminate().exits(0).hides("warning");
}

#[test]
fn a_user_who_may_not_invalidate_still_tops_up_and_is_warned_once() {
    for (rights, warnings) in [
        ("", 1),
        ("%R~user:* +guard.explain", 1),
        ("~user:* +guard.explain +guard.del", 0),
    ] {
        let (server, mut database) = (Server::start(), Database::with_users(9));
        server.ok(format!(
            "ACL SETUSER builder on >secret +@connection +guard.gate +lastsave {rights}"
        ));
        let running = started(
            top_up(&server, &database)
                .opt("--command", "seq 9")
                .opt("--sample", "0")
                .env("GUARD_USER", "builder")
                .env("GUARD_PASSWORD", "secret"),
        );
        for id in 10..13 {
            database.run(&format!("INSERT INTO users VALUES ({id}, 'recent')"));
            wait_for_verdict(&server, &format!("user:{id}"), "pass");
        }
        let ran = running.terminate().exits(0).hides("will try again");
        assert_eq!(ran.out.matches("warning").count(), warnings, "{ran:?}");
    }
}

/// Nil unless the gate needs renewing.
fn lapses_in(node: &Server) -> Reply {
    node.run("GUARD.GATE INFO user:")["lapses_in_ms"].clone()
}

#[test]
fn a_killed_watchers_gate_opens_by_itself_and_its_successor_builds_another() {
    let (cluster, mut database) = (Cluster::start(), Database::with_users(9));
    let watch = |database: &Database| {
        started(top_up(&cluster.nodes[0], database).opt("--query", "SELECT id FROM users"))
    };
    // Dropping it sends SIGKILL.
    drop(watch(&database));
    database.run("INSERT INTO users VALUES (10, 'never topped up')");
    let owner = cluster.node_for("user:10");
    assert_eq!(verdict(owner, "user:10"), "reject");
    for node in &cluster.nodes {
        assert!(lapses_in(node).int() <= 30_050);
    }

    wait_for_verdict(owner, "user:10", "open");
    assert_eq!(owner.run("GUARD.GET user:10").status(), "lease");
    ctl(owner, "gate info").run().says("open: lapsed");
    ctl(owner, "doctor")
        .run()
        .exits(1)
        .says("has gone silent")
        .says("--watch --query … --top-up …");

    let _successor = watch(&database);
    assert_eq!(verdict(owner, "user:10"), "pass");
}

#[test]
fn a_new_gate_needs_renewing_before_the_next_round_but_only_with_a_top_up() {
    let (server, database) = (Server::start(), Database::with_users(9));
    let seldom = || ctl(&server, "gate sync user: --watch --every 1h").opt("--command", "seq 9");
    drop(started(seldom()));
    assert_eq!(lapses_in(&server), Reply::Nil);
    ctl(&server, "gate info")
        .run()
        .says("sealed")
        .hides("lapses");
    let _running = started(seldom().database(&database).opt("--top-up", "SELECT 1"));
    assert!((3_570_000..=3_630_000).contains(&lapses_in(&server).int()));
    ctl(&server, "gate info").run().says("sealed, lapses in ");
    let shown = ctl(&server, "gate info").json()["gates"][0]["lapses_in_ms"].as_u64();
    assert!((3_500_000..=3_630_000).contains(&shown.unwrap()));
}

#[test]
fn a_watcher_renews_the_gate_that_another_has_built_even_with_no_recent_rows() {
    let (server, database) = (Server::start(), Database::with_users(9));
    let watch = || started(top_up(&server, &database).opt("--command", "seq 9"));
    let _survivor = watch();
    drop(watch());
    let build = server.run("GUARD.GATE INFO user:")["build"].to_string();
    server.ok(format!("GUARD.GATE RENEW user: {build} 1h"));
    wait_until("a renewal", || lapses_in(&server).int() <= 30_050);
    assert_eq!(server.run("GUARD.GATE INFO user:")["build"], build);
}

#[test]
fn a_row_that_is_recent_only_during_the_scan_is_in_both_gates() {
    let (server, mut database, latch) = (Server::start(), Database::with_users(9), Latch::new());
    ctl(&server, "gate sync user: --error 0.000000001")
        .opt("--command", "seq 9")
        .run()
        .exits(0);
    let running = top_up(&server, &database)
        .opt("--command", format!("seq 9; {}", latch.hold()))
        .spawn();
    latch.wait_until_reached();
    database.run("INSERT INTO users VALUES (10, 'recent')");
    wait_for_verdict(&server, "user:10", "pass");
    database.run("UPDATE users SET name = 'old'");
    latch.open();
    running.wait_for_line(1, "sealed the gate");
    assert_eq!(verdict(&server, "user:10"), "pass");
}

#[test]
fn a_failed_top_up_drops_the_gate_until_a_rebuild() {
    let (server, mut database) = (Server::start(), Database::with_users(9));
    let _running = started(top_up(&server, &database).opt("--query", "SELECT id FROM users"));
    database.run("ALTER TABLE users RENAME TO away");
    wait_for_verdict(&server, "user:10", "none");
    database.run("INSERT INTO away VALUES (10, 'old by now'); ALTER TABLE away RENAME TO users");
    wait_for_verdict(&server, "user:10", "pass");
    assert_eq!(verdict(&server, "user:11"), "reject");
}

#[test]
fn a_slow_scan_with_no_recent_rows_outlasts_the_idle_timeout() {
    let (server, database, latch) = (
        Server::with_config("timeout 2"),
        Database::with_users(9),
        Latch::new(),
    );
    let running = top_up(&server, &database)
        .opt("--command", format!("{}; seq 9", latch.hold()))
        .spawn();
    latch.wait_until_reached();
    outlast_idle_timeout(&server);
    latch.open();
    running.wait_for_line(1, "sealed the gate");
    assert_eq!(verdict(&server, "user:10"), "reject");
    running.terminate().exits(0).hides("will try again");
}

#[test]
fn it_goes_on_after_a_node_was_frozen() {
    let mut cluster = Cluster::start();
    let running = started(watch(&cluster.nodes[0]).opt("--timeout", "2s"));
    let owner = cluster.owner(cluster.slot("user:10"));
    cluster.nodes[owner].pause();
    running.wait_for_line(1, &cluster.nodes[owner].address());
    cluster.nodes[owner].resume();
    cluster.nodes[owner].run("GUARD.GATE DROP user:");
    wait_for_verdict(&cluster.nodes[owner], "user:10", "reject");
}

fn cache(server: &Server, ids: impl Iterator<Item = u32>) {
    server
        .connect()
        .pipeline(ids.map(|id| format!("GUARD.SETJ user:{id} v")));
}

#[test]
fn it_invalidates_rows_that_were_deleted_by_hand_and_builds_again() {
    let (server, mut database) = (Server::start(), Database::with_users(20));
    cache(&server, 1..=20);
    database.run("DELETE FROM users WHERE id = 7");
    let running = started(
        ctl(&server, WATCH)
            .database(&database)
            .opt("--query", "SELECT id FROM users"),
    );
    running.wait_for_line(1, r#"has no row in the source: "user:7""#);
    assert_eq!(server.run("GUARD.PEEK user:7"), "null gate");

    database.run("DELETE FROM users WHERE id > 17");
    server.run("GUARD.GATE DROP user:");
    running.wait_for_line(2, "sealed the gate");
    for id in 1..=20 {
        let expected = if id == 7 || id > 17 {
            "null gate"
        } else {
            "hit v"
        };
        assert_eq!(server.run(format!("GUARD.PEEK user:{id}")), expected);
    }
    running.terminate().exits(0).hides("will try again");
}

#[test]
fn it_invalidates_on_the_primary_that_has_the_entry() {
    let cluster = Cluster::start();
    let owner = cluster.node_for("user:10");
    owner.ok("GUARD.SETJ user:10 v");
    let _running = started(watch(&cluster.nodes[0]));
    assert_eq!(owner.run("GUARD.PEEK user:10"), "null gate");
}

#[test]
fn it_invalidates_nothing_when_the_source_may_be_at_fault() {
    let refused = |server: &Server, watch: Ctl| {
        watch.run().exits(5).hides("invalidated");
        assert_eq!(server.run("GUARD.PEEK user:10"), "hit v");
    };
    let many = Server::start();
    cache(&many, 1..=18);
    refused(&many, watch(&many));

    let plain = Server::start();
    plain.ok("SET user:10 v");
    refused(&plain, watch(&plain));

    let newer = Server::start();
    let file = newer.dir().join("ids");
    std::fs::write(&file, "1\n").unwrap();
    cache(&newer, 10..=10);
    refused(
        &newer,
        ctl(&newer, WATCH).arg("--static").opt("--file", file),
    );
}

#[test]
fn a_value_that_comes_back_has_a_row_so_the_gate_is_refused() {
    let server = Server::start();
    cache(&server, 10..=10);
    let running = started(watch(&server));
    cache(&server, 10..=10);
    server.run("GUARD.GATE DROP user:");
    running.wait_for_line(1, r#""user:10" has a cached value"#);
    assert_eq!(server.run("GUARD.PEEK user:10"), "hit v");
}

#[test]
fn a_row_that_failed_an_audit_is_not_taken_for_deleted() {
    let server = Server::start();
    let running = started(watch(&server));
    fail_an_audit(&server);
    running.wait_for_line(1, r#""user:10" has a cached value"#);
    assert_eq!(server.run("GUARD.PEEK user:10"), "hit v");
}

#[test]
fn a_key_that_is_spelt_unlike_the_ids_is_not_taken_for_deleted() {
    for id in ["a%2Fb/page", "007", "+7", "7:reviews", "7A", "7é"] {
        let server = Server::start();
        cache(&server, 1..=9);
        server.ok(format!("GUARD.SETJ user:{id} v"));
        let refused = watch(&server).run().exits(5);
        refused.says("has a cached value").says("--id");
        assert_eq!(server.run(format!("GUARD.PEEK user:{id}")), "hit v");
    }
}

#[test]
fn the_ids_of_the_source_show_what_a_deleted_one_looks_like() {
    let server = Server::start();
    let watch = || ctl(&server, WATCH).opt("--command", "seq -f 'urn:isbn-%g' 9");
    server.ok("GUARD.SETJ user:urn%3Aisbn9 v");
    watch().run().exits(5).says("has a cached value");
    server.run("RENAME user:urn%3Aisbn9 user:urn%3Aisbn-10");
    let _running = started(watch());
    assert_eq!(server.run("EXISTS user:urn%3Aisbn-10").int(), 0);
}
