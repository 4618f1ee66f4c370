use std::time::{Duration, Instant};

use guard_testkit::{Cluster, Sentinels, Server};

use crate::support::{Ctl, Database, Latch, ctl, outlast_idle_timeout};

const ROWS: &str = "SELECT id, name FROM users WHERE id IN (:ids)";

fn warm(server: &Server, database: &Database, ids: &str) -> Ctl {
    ctl(server, "warm user:")
        .database(database)
        .opt("--rows", ROWS)
        .opt("--command", ids)
}

#[test]
fn it_stores_rows_marks_absent_ids_and_leaves_cached_values() {
    let (server, database) = (Server::start(), Database::with_users(250));
    server.ok("GUARD.SETJ user:2 newer");
    let report = warm(&server, &database, "seq 251").json();
    assert_eq!(
        [&report["stored"], &report["cached"], &report["absent"]],
        [249, 1, 1]
    );
    assert_eq!(server.run("GUARD.PEEK user:250"), "hit name 250");
    assert_eq!(server.run("GUARD.PEEK user:2"), "hit newer");
    assert_eq!(server.run("GUARD.PEEK user:251"), "null cached");
}

#[test]
fn it_leases_before_it_queries_and_never_stores_over_a_newer_write() {
    let (server, mut database) = (Server::start(), Database::with_users(3));
    database.run("BEGIN EXCLUSIVE; UPDATE users SET name = 'committed late'");
    let running = warm(&server, &database, "seq 3").arg("--json").spawn();
    server.wait_for("guard_lease", 3);
    server.ok("GUARD.SETJ user:1 newer");
    server.run("GUARD.DEL user:2");
    database.run("COMMIT");
    assert_eq!(running.wait().exits(0).json()["fenced"], 2);
    assert_eq!(server.run("GUARD.PEEK user:1"), "hit newer");
    assert_eq!(server.run("GUARD.PEEK user:2"), "miss");
    assert_eq!(server.run("GUARD.PEEK user:3"), "hit committed late");
}

#[test]
fn a_lag_does_not_fence_a_server_that_has_just_started() {
    let (database, server) = (Database::with_users(3), Server::start());
    assert_eq!(
        warm(&server, &database, "seq 3").opt("--lag", "1s").json()["stored"],
        3
    );
}

#[test]
fn expiries_are_spread_over_the_jitter() {
    let (server, database) = (Server::start(), Database::with_users(100));
    warm(&server, &database, "seq 100")
        .opt("--ttl", "10h")
        .opt("--jitter", "50%")
        .run()
        .exits(0);
    let entries = server
        .connect()
        .pipeline((1..=100).map(|id| format!("GUARD.EXPLAIN user:{id}")));
    let hours: Vec<i64> = entries
        .iter()
        .map(|entry| entry["fresh_ms"].int() / 3_600_000)
        .collect();
    assert!((10..15).all(|hour| hours.contains(&hour)), "{hours:?}");
}

#[test]
fn it_is_never_faster_than_its_rate() {
    let (server, database) = (Server::start(), Database::with_users(110));
    let start = Instant::now();
    warm(&server, &database, "seq 110")
        .opt("--rate", "100")
        .opt("--batch", "10")
        .run()
        .exits(0);
    assert!(start.elapsed() >= Duration::from_secs(1));
}

#[test]
fn it_fills_a_cluster_within_a_tight_budget() {
    let cluster = Cluster::start_with(
        &Server::builder().config("guard.policies user: MAXLOADS 2"),
        false,
    );
    let database = Database::with_users(40);
    let warm = ctl(&cluster.nodes[0], "warm user:")
        .database(&database)
        .opt("--rows", ROWS);
    assert_eq!(
        warm.opt("--query", "SELECT id FROM users").json()["stored"],
        40
    );
    assert_eq!(
        cluster.node_for("user:40").run("GUARD.PEEK user:40"),
        "hit name 40"
    );
}

#[test]
fn it_fills_the_primary_of_a_sentinel_set() {
    let (set, database) = (Sentinels::start(), Database::with_users(1));
    warm(&set.sentinels[0], &database, "echo 1")
        .opt("--sentinel", Sentinels::SERVICE)
        .run()
        .exits(0);
    assert_eq!(set.primary().run("GUARD.PEEK user:1"), "hit name 1");
}

#[test]
fn it_gives_up_on_a_budget_that_stays_spent() {
    let (server, database) = (
        Server::with_config("guard.policies user: MAXLOADS 1"),
        Database::with_users(3),
    );
    server.run("GUARD.GET user:other HOLD 1h");
    warm(&server, &database, "seq 3")
        .opt("--patience", "100ms")
        .run()
        .exits(6)
        .says("budget");
}

#[test]
fn ids_are_data_and_never_sql() {
    let (server, mut database) = (Server::start(), Database::with_users(1));
    database.run("CREATE TABLE loose (id, v); INSERT INTO loose VALUES ('o''x'') --', 'a'), (7, 'b'), ('8', 'c')");
    let warm = ctl(&server, "warm k: --verbatim --file -").database(&database);
    let warm = warm.opt("--rows", "SELECT id, v FROM loose WHERE id IN (:ids)");
    warm.feed(b"o'x') --\n7\n8\n1) OR (1=1\n")
        .exits(0)
        .says("stored 3 values; 1 with no row");
    assert_eq!(server.run(["GUARD.PEEK", "k:o'x') --"]), "hit a");
}

#[test]
fn a_mistaken_query_stores_nothing_and_does_not_count_towards_the_breaker() {
    let database = Database::with_users(50);
    for (rows, cause) in [
        (
            "SELECT id, nam FROM users WHERE id IN (:ids)",
            "no such column",
        ),
        (
            "SELECT name, id FROM users WHERE id IN (:ids)",
            "not asked for",
        ),
        ("SELECT id FROM users WHERE id IN (:ids)", "two columns"),
        ("SELECT id, NULL FROM users WHERE id IN (:ids)", "is NULL"),
        (
            "SELECT a.id, b.name FROM users a, users b WHERE a.id IN (:ids)",
            "two rows",
        ),
    ] {
        let server = Server::with_config("guard.policies user: BREAKER 50%");
        let warm = ctl(&server, "warm user: --command")
            .arg("seq 50")
            .database(&database);
        warm.opt("--rows", rows).run().exits(4).says(cause);
        server.wait_for("guard_loading", 0);
        assert_eq!(server.count("guard_failures"), 0);
        assert_eq!(server.run("GUARD.GET user:1").status(), "lease");
    }
}

#[test]
fn a_slow_source_and_a_slow_query_outlast_the_idle_timeout() {
    let (server, mut database, latch) = (
        Server::with_config("timeout 1"),
        Database::with_users(3),
        Latch::new(),
    );
    database.run("BEGIN EXCLUSIVE");
    let running = warm(&server, &database, &format!("{}; seq 3", latch.hold()))
        .arg("--json")
        .spawn();
    latch.wait_until_reached();
    outlast_idle_timeout(&server);
    latch.open();
    server.wait_for("guard_lease", 3);
    outlast_idle_timeout(&server);
    database.run("COMMIT");
    assert_eq!(running.wait().exits(0).json()["stored"], 3);
    assert_eq!(server.run("GUARD.PEEK user:3"), "hit name 3");
}
