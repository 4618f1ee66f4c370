//! What is particular to PostgreSQL.

use guard_testkit::wait_until;

use crate::scene::{Kind::Postgres, *};

const BY_EMAIL: &str = "--key users=login:{email}";
const LIMIT: &str = "SELECT 1 FROM pg_file_settings WHERE name = 'max_slot_wal_keep_size'";

fn version(scene: &mut Scene, least: u32) -> bool {
    scene.run(&format!(
        "SELECT 1 WHERE current_setting('server_version_num')::int >= {least}0000"
    )) == 1
}

#[test]
#[ignore = "needs scripts/with-databases"]
fn a_commit_that_waits_for_a_standby_is_invalidated_only_once_it_is_visible() {
    let mut scene = Scene::alone(Postgres, USERS);
    scene.restart_database("-c synchronous_standby_names=absent -c synchronous_commit=local");
    let _follower = scene.follow(BY_ID);
    let url = scene.database.url.clone();
    let writer = std::thread::spawn(move || {
        crate::support::Database::open(&url)
            .run("SET synchronous_commit = on; INSERT INTO users (id) VALUES (1)");
    });
    let waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    wait_until("the commit to wait", || {
        scene.run(&format!("SELECT 1 {waiting}")) == 1
    });
    wait_until("the follower to wait too", || {
        scene.server.run("GUARD.FOLLOW INFO")[0]["state"] == "behind"
    });
    scene.cache(&["user:1"]);
    scene.run(&format!("SELECT pg_cancel_backend(pid) {waiting}"));
    writer.join().unwrap();
    scene.wait_until_gone("user:1");
}

#[test]
#[ignore = "needs scripts/with-databases"]
fn the_printed_sql_is_all_that_is_missing() {
    let mut scene = Scene::alone(Postgres, USERS);
    let refused = scene.ctl(BY_EMAIL).run().exits(4).says("--setup");
    assert_eq!(scene.run("SELECT 1 FROM pg_publication"), 0);
    for sql in refused.out.lines().filter(|line| line.starts_with("    ")) {
        scene.run(&sql.replace("'pgoutput')", "'pgoutput')::text"));
    }
    wait_until("the limit to apply", || {
        scene.ctl(&format!("--check {BY_EMAIL}")).run().code == Some(0)
    });
    scene.run("ALTER SYSTEM RESET max_slot_wal_keep_size");
    let _follower = up_to_date(scene.ctl(BY_EMAIL).spawn());
    scene.run("SELECT pg_reload_conf(); INSERT INTO users VALUES (1, 'a')");
    scene.invalidates("UPDATE users SET email = 'b'", "login:a login:b", "login:c");
}

#[test]
#[ignore = "needs scripts/with-databases"]
fn teardown_undoes_all_of_setup() {
    let tables = r#"CREATE TABLE "Odd'""; t" (id int NOT NULL, email text); CREATE UNIQUE INDEX "I" ON "Odd'""; t" (id);
        ALTER TABLE "Odd'""; t" REPLICA IDENTITY USING INDEX "I""#;
    let mut scene = Scene::alone(Postgres, &format!("{USERS}; {tables}"));
    let setup = scene
        .ctl(&format!("--setup {BY_EMAIL}"))
        .opt("--key", "Odd'\"; t=odd:{email}");
    up_to_date(setup.spawn()).terminate().exits(0);
    let identities = |kind| format!("SELECT 1 FROM pg_class WHERE relreplident = '{kind}'");
    assert_eq!([scene.run(&identities('f')), scene.run(LIMIT)], [2, 1]);

    let second = |words| {
        crate::support::ctl(&scene.server, &format!("follow --name second {words}"))
            .database(&scene.database)
            .run()
    };
    second(format!("--setup --unbounded-slot --check {BY_EMAIL}")).exits(0);
    wait_until("the teardown", || {
        scene.ctl("--teardown").run().code == Some(0)
    });
    second("--teardown".to_owned())
        .exits(0)
        .says("public.users REPLICA IDENTITY DEFAULT");
    let slots = "SELECT 1 FROM pg_replication_slots";
    for left in [
        &identities('f'),
        LIMIT,
        slots,
        "SELECT 1 FROM pg_publication",
    ] {
        assert_eq!(scene.run(left), 0, "{left}");
    }
    assert_eq!(scene.run(&identities('i')), 1);
    assert!(scene.server.run("GUARD.FOLLOW INFO").items().is_empty());
    scene.ctl("--teardown").run().exits(0);
}

#[test]
#[ignore = "needs scripts/with-databases"]
fn a_server_that_would_be_harmed_or_has_no_log_is_refused_with_the_cure() {
    let mut scene = Scene::alone(Postgres, USERS);
    scene.run("SELECT pg_create_physical_replication_slot('other')::text");
    scene
        .ctl(&format!("--setup {BY_ID}"))
        .run()
        .exits(4)
        .says("max_slot_wal_keep_size")
        .says("--unbounded-slot");
    scene.run("SELECT pg_drop_replication_slot('other')::text");
    scene.restart_database(
        "-c wal_level=replica -c synchronous_standby_names=\"*\" -c synchronous_commit=local",
    );
    scene
        .spawn(BY_ID)
        .wait()
        .exits(4)
        .says("SET wal_level = logical")
        .says("synchronous_standby_names");
    assert_eq!(
        [scene.run("SELECT 1 FROM pg_publication"), scene.run(LIMIT)],
        [0, 0]
    );
}

#[test]
#[ignore = "needs scripts/with-databases"]
fn setup_never_makes_the_applications_writes_fail() {
    let tables = "CREATE TABLE keyless (id int, twice int GENERATED ALWAYS AS (2 * id) STORED);
        CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
        CREATE TABLE parts (id int) PARTITION BY RANGE (id)";
    let mut scene = Scene::new(Postgres, &format!("{USERS}; {tables}"));
    scene
        .spawn("--key parts=p:{id}")
        .wait()
        .exits(4)
        .says("add a primary key");
    scene
        .spawn("--key keyless=p:{twice}")
        .wait()
        .exits(2)
        .says("generated");
    if version(&mut scene, 15) {
        scene.run("CREATE PUBLICATION theirs FOR TABLE users (id, team)");
        scene
            .spawn(BY_EMAIL)
            .wait()
            .exits(4)
            .says("nothing was changed");
        scene.run("INSERT INTO users (id) VALUES (1); UPDATE users SET team = 1");
    }
    let _follower = scene.follow("--key keyless=k:{id} --key deferred=d:{id}");
    scene.run("INSERT INTO keyless VALUES (1); INSERT INTO deferred VALUES (1)");
    scene.invalidates(
        "UPDATE keyless SET id = 2; UPDATE deferred SET id = 2",
        "k:1 k:2 d:1 d:2",
        "k:3 d:3",
    );
}

#[test]
#[ignore = "needs scripts/with-databases"]
fn a_large_value_that_has_not_changed_still_names_its_key() {
    let tables = "CREATE TABLE pages (id int PRIMARY KEY, path text, hits int);
        ALTER TABLE pages ALTER path SET STORAGE EXTERNAL; INSERT INTO pages VALUES (1, repeat('x', 9000), 0)";
    let mut scene = Scene::new(Postgres, tables);
    let _follower = scene.follow("--key pages=page:{path}:{id}");
    let keys = [1, 2]
        .map(|id| format!("page:{}:{id}", "x".repeat(9000)))
        .join(" ");
    scene.invalidates("UPDATE pages SET id = 2", &keys, "page:other");
}

#[test]
#[ignore = "needs scripts/with-databases"]
fn what_leaves_the_log_while_it_runs_is_covered_by_purges() {
    let mut scene = Scene::new(
        Postgres,
        &format!("{USERS}; INSERT INTO users VALUES (1, 'a')"),
    );
    scene.spawn(&format!("--check {BY_EMAIL}")).wait().exits(0);
    let follower = up_to_date(scene.ctl(&format!("--unbounded-slot {BY_EMAIL}")).spawn());
    scene.run("ALTER TABLE users REPLICA IDENTITY DEFAULT");
    scene.invalidates("UPDATE users SET email = 'b'", "login:a", "");
    follower.wait_for_line(1, "REPLICA IDENTITY FULL");

    scene.run(&format!(
        "ALTER PUBLICATION guard_{} DROP TABLE users",
        scene.name
    ));
    follower.wait_for_line(1, "ADD TABLE");
    for _ in 0..3 {
        scene.purges("UPDATE users SET team = 1", "login:b");
    }
}

#[test]
#[ignore = "needs scripts/with-databases"]
fn a_publication_that_is_narrowed_while_it_runs_is_noticed() {
    let mut scene = Scene::new(
        Postgres,
        &format!("{USERS}; INSERT INTO users VALUES (1, 'a')"),
    );
    let _follower = scene.follow(BY_ID);
    scene.run(&format!(
        "ALTER PUBLICATION guard_{} SET (publish = 'insert')",
        scene.name
    ));
    scene.purges("UPDATE users SET team = 1", "user:1");
}

#[test]
#[ignore = "needs scripts/with-databases"]
fn a_prepared_transaction_is_invalidated_at_its_commit() {
    let mut scene = Scene::alone(Postgres, USERS);
    scene.restart_database("-c max_prepared_transactions=2");
    let _follower = scene.follow(BY_ID);
    scene.run("BEGIN; INSERT INTO users (id) VALUES (1); PREPARE TRANSACTION 'p'");
    scene.sync();
    scene.invalidates("COMMIT PREPARED 'p'", "user:1", "user:2");
}

#[test]
#[ignore = "needs scripts/with-databases"]
fn a_lost_slot_is_renewed_after_a_purge() {
    let mut scene = Scene::alone(Postgres, USERS);
    scene.restart_database("-c max_slot_wal_keep_size=1MB");
    drop(scene.follow(BY_ID));
    scene.cache(&["user:1"]);
    wait_until("the slot to be lost", || {
        scene.run("INSERT INTO users (id) SELECT coalesce(max(id), 0) + 1 FROM users; SELECT pg_switch_wal()::text");
        scene.run("CHECKPOINT; SELECT 1 FROM pg_replication_slots WHERE wal_status = 'lost'") == 1
    });
    scene.ctl(BY_ID).run().exits(4).says("has lost its log");
    let _follower = scene.follow(BY_ID);
    assert!(!scene.has("user:1"));
}

#[test]
#[ignore = "needs scripts/with-databases"]
fn a_publication_that_was_gone_for_a_while_does_not_stop_it_for_good() {
    let mut scene = Scene::new(Postgres, USERS);
    drop(scene.follow(BY_ID));
    scene.cache(&["user:1"]);
    let name = format!("guard_{}", scene.name);
    scene.run(&format!("DROP PUBLICATION {name}"));
    scene.run("INSERT INTO users (id) VALUES (1)");
    scene.run(&format!("CREATE PUBLICATION {name} FOR TABLE users, syncs"));
    let _follower = scene.follow(BY_ID);
    assert!(!scene.has("user:1"));
    scene.invalidates("INSERT INTO users (id) VALUES (2)", "user:2", "user:3");
}

#[test]
#[ignore = "needs scripts/with-databases"]
fn setup_gets_past_a_long_autovacuum() {
    let slow = "autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1";
    let mut scene = Scene::alone(Postgres, &format!("{USERS} WITH ({slow})"));
    scene.restart_database("-c autovacuum_naptime=1");
    scene.run("INSERT INTO users (id) SELECT generate_series(1, 100000)");
    wait_until("the vacuum to begin", || {
        scene.run("SELECT 1 FROM pg_stat_progress_vacuum WHERE relid = 'users'::regclass") == 1
    });
    let _follower = scene.follow(BY_EMAIL);
    scene.invalidates("INSERT INTO users VALUES (0, 'a')", "login:a", "login:b");
    scene.run("ALTER TABLE users SET (autovacuum_enabled = off)");
}
