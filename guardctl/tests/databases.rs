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
        ("numeric(78)", "-1000000000000000000000000000001"),
        ("numeric", "0"),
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
        ("decimal(65)", "-1000000000000000000000000000001"),
        ("decimal(8) zerofill", "42"),
        ("char(40)", UUID),
        ("varchar(20)", "o'é \"x\"); --"),
        ("varchar(9) collate utf8mb4_bin", "007"),
        ("varchar(9) collate utf8mb4_bin", "a\u{a0}b\nc"),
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
        ("SELECT 'NaN'::numeric", "cast"),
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

/// The URL of a new MySQL user, whose sessions start with these statements, as with server-wide
/// defaults. Only users named `ctl_…` get theirs, so other tests can run meanwhile.
fn mysql_user_with(database: &mut Database, user: &str, defaults: &str) -> String {
    database.run(&format!(
        "DROP USER IF EXISTS {user}; CREATE USER {user} IDENTIFIED BY 'secret';
         GRANT SELECT, EXECUTE ON guard.* TO {user}; DROP PROCEDURE IF EXISTS {user};
         CREATE PROCEDURE {user}() BEGIN {defaults}; END"
    ));
    database.run(
        "SET GLOBAL init_connect = 'SET @user = SUBSTRING_INDEX(USER(), ''@'', 1);
         SET @call = IF(LEFT(@user, 4) = ''ctl_'', CONCAT(''CALL guard.'', @user), ''DO 0'');
         PREPARE defaults FROM @call; EXECUTE defaults'",
    );
    url_of(database, user)
}

/// The URL of a new PostgreSQL role with these defaults.
fn postgres_role_with(database: &mut Database, role: &str, defaults: &[&str]) -> String {
    database.run(&format!(
        "DROP ROLE IF EXISTS {role}; CREATE ROLE {role} LOGIN PASSWORD 'secret' IN ROLE pg_read_all_data"
    ));
    for default in defaults {
        database.run(&format!("ALTER ROLE {role} SET {default}"));
    }
    url_of(database, role)
}

fn url_of(database: &Database, user: &str) -> String {
    let (scheme, _) = database.url.split_once("://").unwrap();
    let (_, place) = database.url.rsplit_once('@').unwrap();
    format!("{scheme}://{user}:secret@{place}")
}

fn create_three_rows(database: &mut Database, table: &str) {
    database.run(&format!(
        "DROP TABLE IF EXISTS {table}; CREATE TABLE {table} (id int PRIMARY KEY, doc varchar(20));
         INSERT INTO {table} VALUES (1, 'old'), (2, 'old'), (3, 'é😀')"
    ));
}

fn warm(server: &Server, url: &str, ids: &str, rows: &str) -> Ctl {
    ctl(server, "warm k:")
        .opt("--database", url)
        .opt("--query", ids)
        .opt("--rows", rows)
}

/// Keeps `warm` waiting between its first row and its second, while `meanwhile` runs.
fn warm_in_two_steps(url: &str, table: &str, meanwhile: impl FnOnce(&Server)) -> Server {
    let server = Server::start();
    server.ok("GUARD.POLICY SET k:2 LITERAL MAXLOADS 1");
    let token = server.run("GUARD.GET k:2x HOLD 1h").token();
    let ids = format!("SELECT id FROM {table} ORDER BY id");
    let rows = format!("SELECT id, doc FROM {table} WHERE id IN (:ids)");
    let running = warm(&server, url, &ids, &rows).opt("--batch", "1").spawn();
    wait_until("the first row", || {
        server.run("GUARD.PEEK k:1") == "hit old"
    });
    meanwhile(&server);
    server.ok(format!("GUARD.RELEASE k:2x {token}"));
    running.wait().exits(0);
    server
}

#[test]
#[ignore = "needs MySQL: run make test-clients"]
fn warm_reads_the_latest_commit_whatever_mysql_defaults_to() {
    let mut database = mysql();
    for default in [
        "SET autocommit = 0",
        "SET completion_type = CHAIN; START TRANSACTION WITH CONSISTENT SNAPSHOT",
        "SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED",
    ] {
        create_three_rows(&mut database, "ctl_latest");
        let url = mysql_user_with(&mut database, "ctl_latest", default);
        let server = warm_in_two_steps(&url, "ctl_latest", |server| {
            database.run("UPDATE ctl_latest SET doc = 'new' WHERE id = 2");
            server.run("GUARD.DEL k:2");
            database.run("BEGIN; UPDATE ctl_latest SET doc = 'uncommitted'");
        });
        database.run("ROLLBACK");
        assert_eq!(server.run("GUARD.PEEK k:2"), "hit new", "{default}");
    }
}

#[test]
#[ignore = "needs MySQL: run make test-clients"]
fn mysql_limits_cut_no_row_and_no_value() {
    let (server, mut database) = (Server::start(), mysql());
    create_three_rows(&mut database, "ctl_limits");
    let limits = "SET sql_select_limit = 1, max_join_size = 1, group_concat_max_len = 4, \
                  max_execution_time = 50, character_set_results = latin1";
    let url = mysql_user_with(&mut database, "ctl_limits", limits) + "?charset=utf8";
    let ids = "SELECT id FROM ctl_limits WHERE SLEEP(0.1) = 0";
    let sealed = sync(&server, &database, ids).opt("--database", &url).json();
    assert_eq!(sealed["ids"], 3);
    let rows = "SELECT id, GROUP_CONCAT(doc, doc) FROM ctl_limits WHERE id IN (:ids) GROUP BY id";
    assert_eq!(warm(&server, &url, ids, rows).json()["stored"], 3);
    assert_eq!(server.run("GUARD.PEEK k:3")[1].bytes(), "é😀é😀".as_bytes());
}

#[test]
#[ignore = "needs MySQL: run make test-clients"]
fn what_mysql_pads_or_drops_with_a_warning_is_refused() {
    let (server, mut database) = (Server::start(), mysql());
    database.run("DROP TABLE IF EXISTS ctl_padded; CREATE TABLE ctl_padded (id char(4)); INSERT INTO ctl_padded VALUES ('a')");
    let padded = "SELECT /*+ SET_VAR(sql_mode = 'PAD_CHAR_TO_FULL_LENGTH') */ id FROM ctl_padded";
    sync(&server, &database, padded)
        .run()
        .exits(4)
        .says("padded");
    let rows = "SELECT id, JSON_ARRAY(REPEAT(id, @@max_allowed_packet + 1)) FROM ctl_padded WHERE id IN (:ids)";
    warm(&server, &database.url, "SELECT 'a'", rows)
        .run()
        .exits(4)
        .says("max_allowed_packet");
    assert_eq!(server.run("GUARD.PEEK k:a"), "miss");
}

#[test]
#[ignore = "needs PostgreSQL and MySQL: run make test-clients"]
fn warm_outlasts_the_idle_timeout_of_the_database() {
    let (mut postgres, mut mysql) = (postgres(), mysql());
    let postgres_url =
        postgres_role_with(&mut postgres, "ctl_idle", &["idle_session_timeout = '2s'"]);
    let mysql_url = mysql_user_with(&mut mysql, "ctl_idle", "SET wait_timeout = 2");
    for (mut database, url, sessions) in [
        (postgres, postgres_url, "pg_stat_activity WHERE usename"),
        (
            mysql,
            mysql_url,
            "information_schema.processlist WHERE user",
        ),
    ] {
        create_three_rows(&mut database, "ctl_idle");
        let server = warm_in_two_steps(&url, "ctl_idle", |_| {
            let find = format!("SELECT 1 FROM {sessions} = 'ctl_idle'");
            wait_until("the idle timeout", || database.run(&find) == 0);
        });
        assert_eq!(server.run("GUARD.PEEK k:2"), "hit old");
    }
}

#[test]
#[ignore = "needs PostgreSQL: run make test-clients"]
fn postgres_limits_cut_no_row_and_no_value() {
    let (server, mut database) = (Server::start(), postgres());
    create_three_rows(&mut database, "ctl_limits");
    database.run(
        "DROP TABLE IF EXISTS ctl_tagged;
         CREATE TABLE ctl_tagged AS SELECT n AS id, ARRAY[1] AS tags FROM generate_series(1, 5000) n;
         CREATE INDEX ON ctl_tagged USING gin (tags)",
    );
    let defaults = [
        "statement_timeout = '500ms'",
        "client_encoding = latin1",
        "gin_fuzzy_search_limit = 10",
        "enable_seqscan = off",
    ];
    let url = postgres_role_with(&mut database, "ctl_limits", &defaults);
    let ids = "SELECT id FROM ctl_tagged, pg_sleep(0.7) WHERE tags @> ARRAY[1]";
    let sealed = sync(&server, &database, ids).opt("--database", &url).json();
    assert_eq!(sealed["ids"], 5_000);
    let rows = "SELECT id, doc FROM ctl_limits, pg_sleep(0.7) WHERE id IN (:ids)";
    warm(&server, &url, "SELECT 3", rows).run().exits(0);
    assert_eq!(server.run("GUARD.PEEK k:3")[1].bytes(), "é😀".as_bytes());
}

#[test]
#[ignore = "needs PostgreSQL: run make test-clients"]
fn rows_that_row_level_security_hides_are_not_taken_for_absent() {
    let (server, mut database) = (Server::start(), postgres());
    create_three_rows(&mut database, "ctl_secured");
    database.run(
        "ALTER TABLE ctl_secured ENABLE ROW LEVEL SECURITY;
         CREATE POLICY first ON ctl_secured USING (id = 1)",
    );
    let url = postgres_role_with(&mut database, "ctl_secured", &[]);
    let sync_as =
        |url: &str| sync(&server, &database, "SELECT id FROM ctl_secured").opt("--database", url);
    sync_as(&url).run().exits(4).says("BYPASSRLS");
    let rows = "SELECT id, doc FROM ctl_secured WHERE id IN (:ids)";
    warm(&server, &url, "SELECT 2", rows)
        .run()
        .exits(4)
        .says("BYPASSRLS");
    assert_eq!(server.run("GUARD.PEEK k:2"), "miss");
    assert_eq!(
        sync_as(&format!("{url}?options[row_security]=on")).json()["ids"],
        1
    );
    assert_eq!(sync_as(&database.url).json()["ids"], 3);
}

#[test]
#[ignore = "needs PostgreSQL: run make test-clients"]
fn a_top_up_finds_rows_stamped_in_utc_or_in_local_time() {
    let mut database = postgres();
    for (default, options, zone) in [
        ("America/New_York", "", "America/New_York"),
        ("Asia/Tokyo", "", "Asia/Tokyo"),
        ("UTC", "?options[TimeZone]=America/Lima", "America/Lima"),
    ] {
        let server = Server::start();
        database.run(
            "DROP TABLE IF EXISTS ctl_zoned; CREATE TABLE ctl_zoned (id int, created_at timestamp)",
        );
        let url = postgres_role_with(
            &mut database,
            "ctl_zoned",
            &[&format!("TimeZone = '{default}'")],
        );
        let recent = "SELECT id FROM ctl_zoned WHERE created_at > now() - interval '5 minutes'";
        let running = (sync(&server, &database, "SELECT 0").opt("--database", url + options))
            .opt("--top-up", recent)
            .arg("--watch")
            .opt("--every", "50ms")
            .spawn();
        running.wait_for_line(1, "sealed the gate");
        database.run(&format!(
            "INSERT INTO ctl_zoned VALUES (1, timezone('UTC', now())), (2, timezone('{zone}', now()))"
        ));
        let is_known = |key| verdict(&server, key) == "pass";
        wait_until("both rows", || is_known("k:1") && is_known("k:2"));
        assert_eq!(verdict(&server, "k:3"), "reject");
    }
}
