//! The real `guardctl` against real PostgreSQL and MySQL.

mod support;

use guard_testkit::{Server, wait_until};
use support::{Ctl, Database, ctl, verdict};

const UUID: &str = "0198c0de-7a3b-7c4d-8e5f-a1b2c3d4e5f6";

fn postgres() -> Database {
    Database::open(&std::env::var("GUARD_POSTGRES_URL").expect("GUARD_POSTGRES_URL"))
}

fn mysql() -> Database {
    Database::open(&std::env::var("GUARD_MYSQL_URL").expect("GUARD_MYSQL_URL"))
}

fn sync(server: &Server, database: &Database, query: &str) -> Ctl {
    ctl(server, "gate sync k: --error 0.000000001 --capacity 1000")
        .database(database)
        .opt("--query", query)
}

/// For each type, an id goes through the gate and `warm` spelt as it was inserted.
fn assert_round_trips(mut database: Database, value_type: &str, ids: &[(&str, &str)]) {
    for (kind, id) in ids {
        let server = Server::start();
        database.run(&format!(
            "DROP TABLE IF EXISTS ctl_types; CREATE TABLE ctl_types (id {kind}, doc {value_type});
             INSERT INTO ctl_types VALUES ('{}', '{{\"a\": \"é\"}}'), (NULL, NULL)",
            id.replace('\'', "''")
        ));
        let (key, query) = (format!("k:{id}"), "SELECT id FROM ctl_types");
        sync(&server, &database, query)
            .run()
            .exits(0)
            .says("with 1 id");
        assert_eq!(verdict(&server, &key), "pass", "{kind}");
        let warm = ctl(&server, "warm k:")
            .database(&database)
            .opt("--query", query);
        warm.opt("--rows", "SELECT id, doc FROM ctl_types WHERE id IN (:ids)")
            .run()
            .exits(0);
        assert_eq!(
            server.run(["GUARD.PEEK", &key])[1].bytes(),
            r#"{"a": "é"}"#.as_bytes(),
            "{kind}"
        );
    }
}

fn assert_refused(database: &Database, queries: &[(&str, &str)]) {
    let server = Server::start();
    for (query, cause) in queries {
        sync(&server, database, query).run().exits(4).says(cause);
        assert_ne!(verdict(&server, "k:absent"), "reject");
    }
}

/// Ends the scan's session once it has sent many rows and is asleep before its last.
fn assert_cut_is_not_sealed(
    mut database: Database,
    query: &str,
    cut: impl Fn(&mut Database) -> bool,
) {
    let server = Server::start();
    let running = sync(&server, &database, query).spawn();
    wait_until("ids to arrive", || {
        server
            .run("INFO commandstats")
            .to_string()
            .contains("|add:")
    });
    wait_until("the scan to be cut", || cut(&mut database));
    running.wait().exits(4).says("not sealed");
    assert_ne!(verdict(&server, "k:absent"), "reject");
}

#[test]
#[ignore = "needs PostgreSQL: run make test-clients"]
fn postgres_ids_are_spelt_as_applications_write_them() {
    let mut database = postgres();
    database.run(
        "DROP TYPE IF EXISTS ctl_enum, ctl_domain CASCADE;
         CREATE TYPE ctl_enum AS ENUM ('red'); CREATE DOMAIN ctl_domain AS bigint",
    );
    let ids = [
        ("smallint", "-7"),
        ("integer", "2147483647"),
        ("bigint", "9007199254740993"),
        ("numeric(28)", "1000000000000000000000000"),
        ("uuid", UUID),
        ("text", "o'é \"x\"); --"),
        ("varchar(9)", "007"),
        ("char(2)", "de"),
        ("bytea", "abc"),
        ("ctl_enum", "red"),
        ("ctl_domain", "42"),
    ];
    assert_round_trips(database, "jsonb", &ids);
}

#[test]
#[ignore = "needs MySQL: run make test-clients"]
fn mysql_ids_are_spelt_as_applications_write_them() {
    let ids = [
        ("tinyint", "-7"),
        ("mediumint", "-8388608"),
        ("int(8) zerofill", "42"),
        ("bigint", "-9007199254740993"),
        ("bigint unsigned", "18446744073709551615"),
        ("decimal(28)", "1000000000000000000000000"),
        ("char(40)", UUID),
        ("varchar(20)", "o'é \"x\"); --"),
        ("varchar(9) collate utf8mb4_bin", "007"),
        ("varchar(9) character set latin1", "é"),
        ("text", "abc"),
        ("enum('red')", "red"),
    ];
    assert_round_trips(mysql(), "json", &ids);
}

#[test]
#[ignore = "needs PostgreSQL: run make test-clients"]
fn postgres_ids_with_no_one_spelling_are_refused() {
    let queries = [
        ("SELECT 1::float8", "cast it"),
        ("SELECT 1.00", "fraction"),
        ("SELECT now()", "cast it"),
        ("SELECT 'a'::char(3)", "padded"),
        ("SELECT 1e35::numeric", "cast"),
        (r"SELECT '\x00ff'::bytea", "binary"),
        (
            "SELECT 1 / (9000 - n) FROM generate_series(1, 9000) n",
            "division by zero",
        ),
    ];
    assert_refused(&postgres(), &queries);
}

#[test]
#[ignore = "needs MySQL: run make test-clients"]
fn mysql_ids_with_no_one_spelling_are_refused() {
    let binary = format!("SELECT UUID_TO_BIN('{UUID}')");
    assert_refused(
        &mysql(),
        &[
            ("SELECT 1e0", "cast it"),
            ("SELECT 1.00", "fraction"),
            ("SELECT NOW()", "cast it"),
            (&binary, "binary"),
        ],
    );
}

#[test]
#[ignore = "needs PostgreSQL: run make test-clients"]
fn a_postgres_scan_that_is_cut_short_is_never_sealed() {
    let query = "SELECT n AS ctl_cut FROM generate_series(1, 50000) n UNION ALL SELECT 0 FROM pg_sleep(100)";
    assert_cut_is_not_sealed(postgres(), query, |database| {
        database.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query LIKE 'SELECT n AS ctl_cut%'") > 0
    });
}

#[test]
#[ignore = "needs MySQL: run make test-clients"]
fn a_mysql_scan_that_is_cut_short_is_never_sealed() {
    let mut database = mysql();
    database.run(
        "DROP TABLE IF EXISTS ctl_cut; CREATE TABLE ctl_cut (id int PRIMARY KEY);
         INSERT INTO ctl_cut WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 199)
         SELECT a.i * 200 + b.i FROM n a, n b",
    );
    let query = "SELECT id FROM ctl_cut WHERE id <> 39000 OR SLEEP(100)";
    assert_cut_is_not_sealed(database, query, |database| {
        let session =
            "FROM information_schema.processlist WHERE info LIKE 'SELECT id FROM ctl_cut%'";
        let found = database.run(&format!("SELECT 1 {session}")) > 0;
        if found {
            database.run(&format!(
                "SET @session = (SELECT id {session}); KILL @session"
            ));
        }
        found
    });
}

#[test]
#[ignore = "needs PostgreSQL and MySQL: run make test-clients"]
fn a_wrong_password_is_not_shown() {
    let server = Server::start();
    for database in [postgres(), mysql()] {
        let wrong = database.url.replacen('@', "hunter2@", 1);
        sync(&server, &database, "SELECT 1")
            .opt("--database", wrong)
            .run()
            .exits(4)
            .says("--database")
            .hides("hunter2");
    }
}

#[test]
#[ignore = "needs MySQL: run make test-clients"]
fn a_row_that_matches_only_by_collation_is_not_cached_as_absent() {
    let (server, database) = (Server::start(), mysql());
    let warm = ctl(&server, "warm k: --file -").database(&database);
    warm.opt(
        "--rows",
        "SELECT id, 'v' FROM (SELECT 'ann1' AS id) t WHERE id IN (:ids)",
    )
    .feed(b"Ann1\n")
    .exits(4)
    .says("not asked for");
    assert_eq!(server.run("GUARD.PEEK k:Ann1"), "miss");
}
