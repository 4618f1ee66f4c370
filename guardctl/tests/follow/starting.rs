//! What a follower refuses, how it logs in, and where it starts.

use crate::scene::*;

crate::on_both!(
    a_rule_that_cannot_be_followed_is_refused_before_anything_changes,
    tls_is_verified_and_no_password_is_printed,
    a_restarted_follower_goes_on_where_it_stopped,
    a_follower_that_cannot_go_back_purges,
    a_second_follower_stands_by_and_takes_over,
    a_check_finds_what_redis_would_refuse,
);

fn a_rule_that_cannot_be_followed_is_refused_before_anything_changes(kind: Kind) {
    let binary = kind.pick("bytea", "binary(16)");
    let tables = format!(
        "CREATE TABLE t (id int PRIMARY KEY, day date, price decimal(5, 2), ok boolean, raw {binary});
         CREATE VIEW v AS SELECT id FROM t"
    );
    let mut scene = Scene::new(kind, &tables);
    scene.cache(&["k:1"]);
    for (rule, cause) in [
        ("nope=k:{id}", "there is no table nope"),
        ("t';--=k:{id}", "there is no table t';--"),
        ("v=k:{id}", "follow the tables that it reads"),
        ("t=k:{nope}", "t has no column nope; it has id, day"),
        ("t=k:{day}", "no one spelling"),
        ("t=k:{price}", "no one spelling"),
        ("t=k:{ok}", "no one spelling"),
        ("t=k:{raw}", "--verbatim"),
    ] {
        scene
            .spawn(&format!("--key t=k:{{id}} --key {rule}"))
            .wait()
            .exits(2)
            .says(cause);
    }
    assert_eq!(scene.server.run("KEYS *"), "k:1");
    assert!(scene.has("k:1"));
    if kind == Kind::Postgres {
        assert_eq!(scene.run("SELECT 1 FROM pg_publication"), 0);
    }
}

fn tls_is_verified_and_no_password_is_printed(kind: Kind) {
    let mut scene = Scene::new(kind, USERS);
    let (name, authority) = (
        scene.name.clone(),
        std::env::var("GUARD_DATABASE_CA").unwrap(),
    );
    scene
        .ctl(&format!("--setup --unbounded-slot --check {BY_ID}"))
        .run()
        .exits(0);
    scene.run(&kind.pick(
        format!("CREATE ROLE {name} LOGIN REPLICATION PASSWORD 's3c @/&+%'"),
        format!(
            "CREATE USER {name} IDENTIFIED BY 's3c @/&+%' REQUIRE SSL; GRANT SELECT ON {name}.* TO {name};
             GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {name}"
        ),
    ));
    let (scheme, rest) = scene.database.url.split_once("//").unwrap();
    let place = rest.split_once('@').unwrap().1;
    let follow = |password: &str, query: &str| {
        let url = format!("{scheme}//{name}:{password}@{place}?{query}");
        scene
            .ctl(&format!("--unbounded-slot {BY_ID}"))
            .env("GUARD_DATABASE_URL", &url)
            .spawn()
    };
    let (password, mode) = (
        "s3c%20%40%2F%26%2B%25",
        kind.pick("sslmode=verify-full", "ssl-mode=verify_identity"),
    );
    let verified = format!("{mode}&{}={authority}", kind.pick("sslrootcert", "ssl-ca"));
    follow(password, mode)
        .wait()
        .exits(4)
        .says("certificate")
        .hides("s3c");
    follow("s3c-wrong", &verified).wait().exits(4).hides("s3c");

    let follower = up_to_date(follow(password, &verified));
    scene.invalidates("INSERT INTO users (id) VALUES (1)", "user:1", "user:2");
    if kind == Kind::Postgres {
        let encrypted = format!(
            "SELECT 1 FROM pg_stat_replication JOIN pg_stat_ssl USING (pid) WHERE ssl AND usename = '{name}'"
        );
        assert_eq!(scene.run(&encrypted), 1);
    }
    follower.terminate().exits(0).hides("s3c");
}

fn a_restarted_follower_goes_on_where_it_stopped(kind: Kind) {
    let mut scene = Scene::new(kind, USERS);
    drop(scene.follow(BY_ID));
    scene.cache(&["sync:of-another-table"]);
    scene.cache(&["user:1", "user:2"]);
    scene.run("INSERT INTO users (id) VALUES (1)");
    let follower = scene.follow(BY_ID);
    assert_eq!(
        ["user:1", "user:2"].map(|key| scene.has(key)),
        [false, true]
    );

    drop(follower);
    scene.run("ALTER TABLE users ADD COLUMN is_admin int DEFAULT 1");
    let _follower = scene.follow(BY_ID);
    assert_eq!(
        ["user:2", "sync:of-another-table"].map(|key| scene.has(key)),
        [false, true]
    );
}

fn a_follower_that_cannot_go_back_purges(kind: Kind) {
    let mut scene = Scene::alone(kind, USERS);
    scene.cache(&["user:1", "other:1"]);
    let follower = scene.follow(BY_ID);
    assert_eq!(
        ["user:1", "other:1"].map(|key| scene.has(key)),
        [false, true]
    );

    drop(follower);
    scene.cache(&["user:1", "login:a"]);
    let rules = "--key users=user:{id} --key users=login:{email}";
    scene.follow(rules).terminate().says("the rules");
    assert!(!scene.has("login:a"));

    scene.cache(&["user:1"]);
    scene.run("INSERT INTO users (id) VALUES (1)");
    let slot = format!(
        "FROM pg_replication_slots WHERE slot_name = 'guard_{}' AND NOT active",
        scene.name
    );
    let forget = kind.pick(
        format!("SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn())::text {slot}"),
        "FLUSH BINARY LOGS; PURGE BINARY LOGS BEFORE now() + INTERVAL 1 DAY;
         SELECT 1 FROM dual WHERE @@gtid_purged = @@gtid_executed"
            .to_owned(),
    );
    guard_testkit::wait_until("the log to be dropped", || scene.run(&forget) == 1);
    scene
        .follow(rules)
        .terminate()
        .says("no longer has its log");
    assert!(!scene.has("user:1"));
}

fn a_second_follower_stands_by_and_takes_over(kind: Kind) {
    let mut scene = Scene::new(kind, USERS);
    let first = scene.follow(BY_ID);
    let second = scene.spawn(BY_ID);
    second.wait_for_line(1, "standing by");
    scene.ctl("--teardown").run().exits(6).says("stop it first");
    drop(first);
    scene.invalidates("INSERT INTO users (id) VALUES (1)", "user:1", "user:2");
    second.terminate().exits(0).hides("purged");
}

fn a_check_finds_what_redis_would_refuse(kind: Kind) {
    let scene = Scene::new(kind, USERS);
    let rights = "+@connection +guard.follow +guard.del +guard.purge +lastsave";
    scene
        .server
        .ok(format!("ACL SETUSER f on >p ~sync:* ~user:* {rights}"));
    let check = |rules| {
        scene
            .spawn(&format!("--check --user f --password p {rules}"))
            .wait()
    };
    check("--key users=login:{email}")
        .exits(3)
        .says("permissions");
    check("--tag users=user:{id}").exits(3).says("write access");
    check(BY_ID).exits(0);
}
