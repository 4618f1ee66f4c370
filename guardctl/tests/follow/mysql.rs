//! What is particular to MySQL.

use crate::changes::FAMILY;
use crate::scene::{Kind::MySql, *};

#[test]
#[ignore = "needs scripts/with-databases"]
fn a_commit_that_waits_for_a_replica_is_invalidated_only_once_it_is_visible() {
    let mut scene = Scene::alone(MySql, USERS);
    scene.restart_database(
        "--plugin-load-add=semisync_source.so --rpl-semi-sync-source-timeout=600000",
    );
    let _follower = scene.follow(BY_ID);
    scene.run("SET GLOBAL rpl_semi_sync_source_enabled = ON");
    let url = scene.database.url.clone();
    let writer = std::thread::spawn(move || {
        crate::support::Database::open(&url).run("INSERT INTO users (id) VALUES (1)")
    });
    let waiting = "SELECT 1 FROM information_schema.processlist WHERE state LIKE '%semi-sync ACK%'";
    guard_testkit::wait_until("the commit to wait", || scene.run(waiting) == 1);
    let asking =
        "SELECT 1 FROM information_schema.processlist WHERE state LIKE 'Waiting for GTID%'";
    guard_testkit::wait_until("the follower to wait too", || scene.run(asking) == 1);
    scene.cache(&["user:1"]);
    scene.run("SET GLOBAL rpl_semi_sync_source_enabled = OFF");
    writer.join().unwrap();
    scene.wait_until_gone("user:1");
}

#[test]
#[ignore = "needs scripts/with-databases"]
fn a_cascade_that_is_not_logged_is_covered_by_a_purge() {
    let mut scene = Scene::alone(MySql, FAMILY);
    scene.restart_database("--loose-innodb-native-foreign-keys=ON");
    let name = scene.name.clone();
    scene.run(&format!(
        "CREATE USER {name}; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {name};
         GRANT SELECT ON users TO {name}; GRANT SELECT ON syncs TO {name}"
    ));
    let url = format!(
        "mysql://{name}@{}",
        scene.database.url.split_once('@').unwrap().1
    );
    let follow = |scene: &Scene| scene.ctl(BY_ID).env("GUARD_DATABASE_URL", &url).spawn();
    follow(&scene)
        .wait()
        .exits(4)
        .says(&format!("GRANT SELECT ON `{name}`.`teams`"));
    scene.run(&format!("GRANT SELECT ON {name}.* TO {name}"));

    let follower = up_to_date(follow(&scene));
    follower.wait_for_line(1, "does not log cascades");
    scene.invalidates(
        "UPDATE firms SET name = 'x'; INSERT INTO teams VALUES (5, 1)",
        "",
        "user:7",
    );
    scene.invalidates("UPDATE teams SET id = 2 WHERE id = 1", "user:7", "");
    scene.invalidates("DELETE FROM firms", "user:7", "");
}

#[test]
#[ignore = "needs scripts/with-databases"]
fn the_printed_sql_is_all_that_is_missing() {
    let mut scene = Scene::alone(MySql, USERS);
    scene.restart_database("--gtid-mode=OFF --enforce-gtid-consistency=OFF --binlog-row-image=MINIMAL --binlog-format=MIXED");
    let name = scene.name.clone();
    scene.run(&format!(
        "CREATE USER {name}; GRANT SELECT ON {name}.* TO {name}"
    ));
    let url = format!(
        "mysql://{name}@{}",
        scene.database.url.split_once('@').unwrap().1
    );
    let follow = |scene: &Scene| scene.ctl(BY_ID).env("GUARD_DATABASE_URL", &url).spawn();
    let refused = follow(&scene).wait().exits(4).says("4 problems");
    for sql in refused.out.lines().filter(|line| line.starts_with("    ")) {
        scene.run(&sql.replace("PERSIST", "GLOBAL"));
    }
    scene.database = scene.connect();
    let _follower = up_to_date(follow(&scene));
    scene.invalidates("INSERT INTO users (id) VALUES (1)", "user:1", "user:2");
}

#[test]
#[ignore = "needs scripts/with-databases"]
fn a_session_that_logs_less_is_covered() {
    let tables = "CREATE TABLE users (id int PRIMARY KEY, doc json, email varchar(9)); INSERT INTO users VALUES (1, '{\"a\": 1, \"b\": \"long enough to be worth a patch\"}', 'a')";
    let mut scene = Scene::alone(MySql, tables);
    let _follower = scene.follow("--key users=user:{id} --key users=login:{email}");
    scene.run("SET binlog_transaction_compression = ON");
    scene.invalidates(
        "UPDATE users SET email = 'b'",
        "user:1 login:a login:b",
        "user:2 login:c",
    );
    scene.run("SET binlog_row_value_options = PARTIAL_JSON");
    scene.invalidates(
        "UPDATE users SET doc = JSON_SET(doc, '$.a', 2)",
        "user:1 login:b",
        "user:2 login:c",
    );
    scene.run("SET binlog_row_image = MINIMAL");
    scene.invalidates(
        "UPDATE users SET email = 'c'",
        "user:1 login:b login:c",
        "user:2",
    );
    scene.run("CREATE VIEW v AS SELECT * FROM users; SET binlog_format = STATEMENT");
    scene.cache(&["user:1"]);
    scene.run("UPDATE v SET email = 'd'");
    scene.wait_until_gone("user:1");
}

#[test]
#[ignore = "needs scripts/with-databases"]
fn an_xa_transaction_is_invalidated_at_its_commit() {
    let mut scene = Scene::alone(MySql, USERS);
    let follower = scene.follow(BY_ID);
    let write = |id| format!("XA START 'x'; INSERT INTO users (id) VALUES ({id}); XA END 'x'");
    scene.invalidates(
        &format!("{}; XA COMMIT 'x' ONE PHASE", write(1)),
        "user:1",
        "user:9",
    );
    let mut other = scene.connect();
    other.run(&format!("{}; XA PREPARE 'x'", write(2)));
    scene.sync();
    scene.cache(&["user:2"]);
    other.run("XA COMMIT 'x'");
    scene.invalidates("DO 0", "", "user:9");
    assert!(!scene.has("user:2"));

    other.run(&format!("{}; XA PREPARE 'x'", write(3)));
    drop(follower);
    drop(scene.follow(BY_ID));
    let _follower = scene.follow(BY_ID);
    scene.cache(&["user:3"]);
    other.run("XA COMMIT 'x'");
    scene.wait_until_gone("user:3");
}

#[test]
#[ignore = "needs scripts/with-databases"]
fn a_follower_goes_on_after_a_transaction_with_a_tag() {
    let mut scene = Scene::alone(MySql, USERS);
    let follower = scene.follow(BY_ID);
    // Only 8.3 and later run the comment.
    let tagged = "SET @unused = 0 /*!80300 , gtid_next = 'AUTOMATIC:batch' */; INSERT INTO users (id) VALUES (1)";
    scene.invalidates(tagged, "user:1", "user:2");
    drop(follower);
    let _follower = scene.follow(BY_ID);
    assert!(scene.has("user:2"));
    scene.invalidates("DELETE FROM users", "user:1", "user:2");
}
