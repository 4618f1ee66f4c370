use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, SystemTime};

use guard_testkit::{Cluster, Server};

use crate::support::{Ctl, Database, Latch, ctl, outlast_idle_timeout, verdict};

fn sync(server: &Server, command: &str) -> Ctl {
    ctl(server, "gate sync user: --error 0.000000001").opt("--command", command)
}

fn sync_query(server: &Server, database: &Database, query: &str) -> Ctl {
    ctl(server, "gate sync user: --error 0.000000001")
        .database(database)
        .opt("--query", query)
}

#[track_caller]
fn assert_no_gate(server: &Server) {
    let gates = server.run("GUARD.GATE INFO");
    assert!(
        gates.items().iter().all(|gate| gate["state"] == "open"),
        "{gates}"
    );
    assert!(
        !server.run("GUARD.GATE BEGIN user: CAPACITY 1").is_error(),
        "the build was left running"
    );
}

#[test]
fn a_query_gives_a_gate_that_passes_every_row_and_rejects_the_rest() {
    let (server, database) = (Server::start(), Database::with_users(5_000));
    let sealed = sync_query(&server, &database, "SELECT id FROM users")
        .opt("--capacity", "100")
        .json();
    assert_eq!(sealed["ids"], 5_000);
    let verdicts = server
        .connect()
        .pipeline((1..=5_000).map(|id| format!("GUARD.EXPLAIN user:{id}")));
    assert!(verdicts.iter().all(|reply| reply["gate"] == "pass"));
    assert_eq!(server.run("GUARD.GET user:5001"), "null gate");
}

#[test]
fn every_primary_of_a_cluster_begins_before_the_source_starts_and_gets_its_ids() {
    let (cluster, latch) = (Cluster::start(), Latch::new());
    let running = sync(&cluster.nodes[0], &format!("{}; seq 60", latch.hold())).spawn();
    latch.wait_until_reached();
    for node in &cluster.nodes {
        assert_eq!(
            node.run("GUARD.GATE BEGIN user: CAPACITY 1").status(),
            "BUSY"
        );
    }
    cluster
        .node_for("user:inserted")
        .run("GUARD.DEL user:inserted");
    latch.open();
    running.wait().exits(0);
    let judged = |key: &str| verdict(cluster.node_for(key), key);
    assert!((1..=60).all(|id| judged(&format!("user:{id}")) == "pass"));
    assert!((61..=90).all(|id| judged(&format!("user:{id}")) == "reject"));
    assert_eq!(judged("user:inserted"), "pass");
}

#[test]
fn a_text_id_passes_as_each_client_spells_it_and_counts_once() {
    let (cluster, database) = (Cluster::start(), Database::with_users(1));
    let first = &cluster.nodes[0];
    let keys = [
        "user:sku:1",
        "user:sku%3A1",
        r#"user:"sku:1""#,
        "user:42",
        r#"user:"42""#,
        "user:42n",
        r"user:[\text,[a]]",
    ];
    let cached = "user:sku%3A1";
    cluster.node_for(cached).ok(["GUARD.SETJ", cached, "v"]);
    let sources: [&dyn Fn() -> Ctl; 2] = [
        &|| sync_query(first, &database, "VALUES ('sku:1'), ('42'), ('[a]')"),
        &|| sync(first, "echo sku:1; echo 42; echo [a]"),
    ];
    for source in sources {
        source().opt("--min-ids", "4").run().exits(5).says("3 ids");
        let sealed = source().json();
        assert_eq!((&sealed["ids"], &sealed["sampled"]), (&3.into(), &1.into()));
        let judged = |key: &str| verdict(cluster.node_for(key), key);
        assert_eq!(keys.map(judged), ["pass"; 7]);
        assert_eq!(judged("user:sku%3A2"), "reject");
    }
}

#[test]
fn an_integer_passes_in_each_type_and_a_word_in_lower_case_unless_keys_are_as_stored() {
    let (server, database) = (Server::start(), Database::with_users(1));
    let keys = ["42", "Ann", "bob", r#""42""#, "42n", "ann"];
    let judged = |id| verdict(&server, format!("user:{id}"));
    let sync = || sync_query(&server, &database, "VALUES (42), ('Ann'), ('bob')");
    sync().run().exits(0);
    assert_eq!(keys.map(judged), ["pass"; 6]);
    assert_eq!(server.run("GUARD.GATE INFO user:")["ids"].int(), 6);

    sync().arg("--as-stored").run().exits(0);
    assert_eq!(keys.map(judged)[..3], ["pass"; 3]);
    assert_eq!(server.run("GUARD.GATE INFO user:")["ids"].int(), 3);
}

#[test]
fn values_that_a_query_joins_with_colons_pass_as_clients_spell_each() {
    let (server, database) = (Server::start(), Database::with_users(1));
    let query = "VALUES ('1:a b'), ('2:sku:12:red'), ('sku:13:red:profile'), ('3:4:5%')";
    sync_query(&server, &database, query).run().exits(0);
    let judged = |id| verdict(&server, format!("user:{id}"));
    let ids = [
        r#""1":"a b""#,
        "2:sku%3A12%3Ared",
        "sku%3A13%3Ared:profile",
        r#"3n:"4":"5%""#,
    ];
    assert_eq!(ids.map(judged), ["pass"; 4]);
    assert_eq!(judged(r#"2:"a b""#), "reject");
}

#[test]
fn a_template_takes_columns_by_name_and_spells_each() {
    let (server, database) = (Server::start(), Database::with_users(1));
    let query = "SELECT 'a/b,c' AS sku, 1.5 AS unused, 7 AS Tenant UNION ALL SELECT 'x', 0, NULL";
    let sync = |template| sync_query(&server, &database, query).opt("--id", template);
    let judged = |id| verdict(&server, format!("user:{id}"));
    assert_eq!(sync("{tenant}/{sku}/page").json()["ids"], 1);
    let ids = ["7/a/b,c/page", "7/a%2Fb,c/page", "8/a%2Fb,c/page"];
    assert_eq!(ids.map(judged), ["pass", "pass", "reject"]);
    sync("[{tenant},{sku}]").run().exits(0);
    assert_eq!(judged(r"[7,a/b\,c]"), "pass");

    sync("{tenant}:{id}")
        .run()
        .exits(4)
        .says("no column \"id\"");
    sync("page").run().exits(2).says("names no column");
    assert_eq!(judged(r"[7,a/b\,c]"), "pass");
}

#[test]
fn a_list_fills_a_template_of_one_column() {
    let server = Server::start();
    let sync = |template| sync(&server, "echo a/b").opt("--id", template);
    sync("{id}/page").run().exits(0);
    assert_eq!(verdict(&server, "user:a%2Fb/page"), "pass");
    sync("{a}:{b}").run().exits(2).says("only --query");
}

#[test]
fn an_id_that_is_too_long_once_escaped_still_passes() {
    let (server, database, id) = (Server::start(), Database::with_users(1), ":".repeat(30_000));
    sync_query(&server, &database, &format!("SELECT '{id}'"))
        .run()
        .exits(0);
    assert_eq!(verdict(&server, format!("user:{id}")), "pass");
}

#[test]
fn the_source_is_not_started_when_one_primary_is_busy() {
    let cluster = Cluster::start();
    let marker = cluster.nodes[0].dir().join("started");
    cluster.nodes[1].run("GUARD.GATE BEGIN user: CAPACITY 1");
    sync(&cluster.nodes[0], &format!("touch {marker:?}; seq 3"))
        .run()
        .exits(6);
    assert!(!marker.exists());
    assert_no_gate(&cluster.nodes[0]);
    assert_no_gate(&cluster.nodes[2]);
}

#[test]
fn a_command_that_fails_in_any_part_is_never_sealed() {
    for command in [
        "seq 9000; exit 1",
        "seq 9; kill -KILL $$",
        "(seq 9; exit 1) | cat",
        "seq 9; false; seq 3",
    ] {
        let server = Server::start();
        sync(&server, command)
            .run()
            .exits(4)
            .says("--command failed");
        assert_no_gate(&server);
    }
}

#[test]
fn a_failed_rebuild_leaves_the_old_gate_and_quotes_the_command() {
    let server = Server::start();
    sync(&server, "seq 3").run().exits(0);
    sync(&server, "echo 1; echo disk full >&2; exit 1")
        .run()
        .exits(4)
        .says("disk full");
    assert_eq!(verdict(&server, "user:3"), "pass");
    assert_eq!(verdict(&server, "user:4"), "reject");
}

#[test]
fn a_query_that_fails_or_gives_no_plain_ids_is_never_sealed() {
    let database = Database::with_users(5_000);
    for (query, cause) in [
        (
            "SELECT CASE id WHEN 4500 THEN json('{') ELSE id END FROM users",
            "malformed JSON",
        ),
        ("SELECT id, name FROM users", "2 columns"),
        (r#"SELECT "idd" FROM users"#, "no such column"),
        ("SELECT id * 1.0 FROM users", "cast it to text"),
        ("SELECT x'00ff'", "is binary"),
        ("SELECT 'user:' || id FROM users", "looks like a key"),
    ] {
        let server = Server::start();
        sync_query(&server, &database, query)
            .run()
            .exits(4)
            .says(cause);
        assert_no_gate(&server);
    }
}

#[test]
fn a_source_that_is_empty_or_too_short_is_refused() {
    let server = Server::start();
    sync(&server, "true").run().exits(5).says("empty");
    sync_query(&server, &Database::with_users(1), "SELECT NULL")
        .run()
        .exits(5)
        .says("empty");
    sync(&server, "seq 9")
        .opt("--min-ids", "10")
        .run()
        .exits(5)
        .says("9 ids");
    assert_no_gate(&server);
}

#[test]
fn a_signal_aborts_the_build() {
    let (server, latch) = (Server::start(), Latch::new());
    let running = sync(&server, &format!("seq 9000; {}", latch.hold())).spawn();
    latch.wait_until_reached();
    running.terminate().exits(130);
    assert_no_gate(&server);
}

#[test]
fn a_restart_during_the_build_seals_nothing() {
    let (mut server, latch) = (Server::start(), Latch::new());
    let running = sync(
        &server,
        &format!("seq 9000; {}; seq 9001 9009", latch.hold()),
    )
    .spawn();
    latch.wait_until_reached();
    server.restart();
    latch.open();
    running.wait().exits(3);
    assert_no_gate(&server);
}

#[test]
fn a_lagging_source_starts_no_sooner_than_its_lag() {
    let server = Server::start();
    let (marker, start) = (server.dir().join("started"), SystemTime::now());
    sync(&server, &format!("touch {marker:?}; seq 3"))
        .opt("--lag", "1s")
        .run()
        .exits(0);
    let started = marker.metadata().unwrap().modified().unwrap();
    // A file's time comes from a coarser clock.
    assert!(started >= start + Duration::from_millis(950));
}

#[test]
fn a_quiet_source_outlasts_the_idle_timeout_of_every_primary() {
    let config = Server::builder().config("timeout 2\nuser limited on >secret ~* +@all -config");
    let cluster = Cluster::start_with(&config, false);
    for options in ["", "--user limited --password secret"] {
        let (before, between) = (Latch::new(), Latch::new());
        let command = format!("{}; seq 3000; {}; echo 9000", before.hold(), between.hold());
        let words = format!("gate sync user: --error 0.000000001 --capacity 9000 {options}");
        let running = ctl(&cluster.nodes[0], &words)
            .opt("--command", command)
            .spawn();
        for latch in [before, between].iter() {
            latch.wait_until_reached();
            outlast_idle_timeout(&cluster.nodes[0]);
            latch.open();
        }
        running.wait().exits(0).says("with 3,001 ids");
        let judged = |key: &str| verdict(cluster.node_for(key), key);
        assert_eq!(
            ["user:1", "user:9000", "user:3001"].map(judged),
            ["pass", "pass", "reject"]
        );
    }
}

#[test]
fn a_file_needs_static() {
    let server = Server::start();
    ctl(&server, "gate sync user: --file -")
        .feed(b"1\n")
        .exits(2)
        .says("--static");
    ctl(&server, "gate sync user: --file - --static --watch")
        .feed(b"1\n")
        .exits(2)
        .says("twice");
    ctl(&server, "gate sync user: --file absent.txt --static")
        .run()
        .exits(4)
        .says("absent.txt");
    assert_no_gate(&server);
}

#[test]
fn a_filter_that_would_reject_a_cached_value_is_refused_by_name() {
    let cluster = Cluster::start();
    cluster.node_for("user:007").ok("GUARD.SETJ user:007 bond");
    sync(&cluster.nodes[0], "seq 9")
        .run()
        .exits(5)
        .says("\"user:007\"");
    cluster.nodes.iter().for_each(assert_no_gate);
}

#[test]
fn the_check_takes_a_prefix_literally_and_escapes_the_key() {
    let server = Server::start();
    server.ok([&b"SET"[..], b"[a]*\xff\x1b[2J", b"v"]);
    let sync = || {
        ctl(&server, "gate sync --command")
            .arg("seq 3")
            .arg(OsStr::from_bytes(b"[a]*\xff"))
    };
    sync().run().exits(2).says("no pattern");
    let ran = sync().arg("--literal").run();
    ran.exits(5).says(r"[a]*\xff\x1b[2J").hides("\x1b");
}

#[test]
fn the_check_passes_over_keys_that_prove_no_row() {
    let server = Server::start();
    server.ok("GUARD.SETJ user:1 v");
    server.ok("GUARD.SETNULL user:absent");
    server.run("GUARD.GET user:loading");
    server.run("SADD user:set member");
    server.ok("GUARD.SETJ user:photo:77 v");
    ctl(&server, "gate sync user:photo: --command")
        .arg("echo 77")
        .run()
        .exits(0);
    assert_eq!(sync(&server, "seq 3").json()["sampled"], 1);
}

#[test]
fn info_shows_a_gate_until_it_is_dropped() {
    let server = Server::start();
    let ids = sync(&server, "seq 3").arg("--as-stored");
    ids.run().exits(0).says("with 3 ids");
    let gate = &ctl(&server, "gate info").json()["gates"][0];
    assert_eq!(
        (&gate["state"], &gate["ids"]),
        (&"sealed".into(), &3.into())
    );
    ctl(&server, "gate drop user:")
        .run()
        .exits(0)
        .says("on 1 node");
    ctl(&server, "gate info user:")
        .run()
        .exits(1)
        .says("no gates");
}

#[test]
fn a_server_without_the_module_gets_advice() {
    let server = Server::builder().without_module().start();
    for words in [
        "gate sync user: --command true",
        "gate info",
        "policy show",
        "top",
    ] {
        ctl(&server, words).run().exits(3).says("loadmodule");
    }
}

#[test]
fn an_error_is_json_too() {
    let server = Server::start();
    assert_eq!(
        sync(&server, "true").arg("--json").run().exits(5).json()["code"],
        5
    );
}
