//! Which keys and tags each kind of change invalidates.

use guard_testkit::wait_until;

use crate::scene::*;
use crate::support::verdict;

crate::on_both!(
    a_change_invalidates_the_keys_of_the_old_and_the_new_row,
    a_change_purges_the_tags_of_the_old_and_the_new_row,
    a_composite_key_takes_its_columns_by_name,
    keys_that_are_as_stored_have_no_other_spelling,
    only_what_is_committed_invalidates,
    each_type_is_spelt_as_an_application_writes_it,
    a_transaction_of_a_million_rows_invalidates_each_and_no_other,
    partitions_are_followed_as_their_table,
    a_cascade_invalidates_the_rows_that_it_reaches,
    truncating_purges_that_table_alone,
    an_altered_table_is_purged_and_then_read_by_its_new_columns,
    a_table_that_is_swapped_for_another_is_still_followed,
    a_key_that_is_refused_is_shown_safely_and_passed_over,
    a_gate_never_rejects_a_row_that_was_inserted_by_hand,
);

fn a_change_invalidates_the_keys_of_the_old_and_the_new_row(kind: Kind) {
    let mut scene = Scene::new(kind, USERS);
    let _follower = scene.follow("--key users=user:{id} --key users=login:{email}");
    for (sql, gone, kept) in [
        (
            "INSERT INTO users VALUES (1, 'a', 1), (2, NULL, 1)",
            "user:1 user:2 login:a",
            "user:3 login: login:NULL",
        ),
        (
            "UPDATE users SET team = 2 WHERE id = 1",
            "user:1 login:a",
            "user:2",
        ),
        (
            "UPDATE users SET email = 'b' WHERE id = 1",
            "user:1 login:a login:b",
            "user:2",
        ),
        (
            "UPDATE users SET id = 3 WHERE id = 1",
            "user:1 user:3 login:b",
            "login:a",
        ),
        (
            "UPDATE users SET email = NULL WHERE id = 3",
            "user:3 login:b",
            "login:",
        ),
        (
            "UPDATE users SET email = '' WHERE id = 2",
            "user:2 login:",
            "user:3",
        ),
        ("DELETE FROM users WHERE id = 2", "user:2 login:", "user:3"),
        (
            "UPDATE users SET email = 'Än:n'",
            r#"login:Än:n login:än:n login:än%3An login:"Än:n""#,
            "login:an",
        ),
        (
            "UPDATE users SET email = '42'",
            r#"login:42 login:"42" user:"3" user:3n"#,
            "login:4",
        ),
    ] {
        scene.invalidates(sql, gone, kept);
    }
}

fn a_change_purges_the_tags_of_the_old_and_the_new_row(kind: Kind) {
    let tables = "CREATE TABLE posts (id int PRIMARY KEY, topic varchar(400)); INSERT INTO posts VALUES (1, 'a')";
    let mut scene = Scene::new(kind, tables);
    let _follower = scene.follow("--tag posts=topic:{topic} --tag posts=all-posts");
    let long = "x".repeat(300);
    // The start of the tag, and the SHA-256 of it all.
    let hashed = format!(
        "topic:{}#52ecd841327caadada3c6e49fb463a51b77e5c74153819e96219d12d46f69560",
        &long[..184]
    );
    for (key, tag) in [
        ("old", "topic:a"),
        ("new", &hashed),
        ("all", "all-posts"),
        ("other", "topic:c"),
    ] {
        scene
            .server
            .ok(["GUARD.SETJ", key, "list", "TAGS", "1", tag]);
    }
    scene.run(&format!("UPDATE posts SET topic = '{long}'"));
    scene.sync();
    assert_eq!(
        ["old", "new", "all", "other"].map(|key| scene.has(key)),
        [false, false, false, true]
    );
}

fn a_composite_key_takes_its_columns_by_name(kind: Kind) {
    let tables = "CREATE TABLE items (note text, n int, cart bigint, PRIMARY KEY (cart, n))";
    let mut scene = Scene::new(kind, tables);
    let _follower = scene.follow("--key items=item:{{{Cart}}}:{n}");
    scene.invalidates(
        "INSERT INTO items VALUES ('', 1, 7)",
        r#"item:{7}:1 item:{"7"}:1n"#,
        "item:{1}:7",
    );
    scene.invalidates("UPDATE items SET note = 'x'", "item:{7}:1", "item:{7}:2");
    scene.invalidates(
        "UPDATE items SET n = 2",
        "item:{7}:1 item:{7}:2",
        "item:{7}:3",
    );
}

fn keys_that_are_as_stored_have_no_other_spelling(kind: Kind) {
    let mut scene = Scene::new(kind, USERS);
    let _follower = scene.follow("--as-stored --key users=user:{id}:{email}");
    scene.invalidates(
        "INSERT INTO users VALUES (1, 'A:', 1)",
        "user:1:A:",
        "user:1:a: user:1:A%3A user:1n:A:",
    );
}

fn only_what_is_committed_invalidates(kind: Kind) {
    let mut scene = Scene::new(kind, USERS);
    let _follower = scene.follow(BY_ID);
    scene.invalidates(
        "BEGIN; INSERT INTO users (id) VALUES (1); ROLLBACK",
        "",
        "user:1",
    );
    let partly = "BEGIN; INSERT INTO users (id) VALUES (2); SAVEPOINT s;
        INSERT INTO users (id) VALUES (3); ROLLBACK TO SAVEPOINT s; COMMIT";
    scene.invalidates(partly, "user:2", "user:3");
}

fn each_type_is_spelt_as_an_application_writes_it(kind: Kind) {
    let uuid = "0198c0de-7a3b-7c4d-8e5f-a1b2c3d4e5f6";
    let postgres: &[(&str, &str, &[u8])] = &[
        (
            "uuid",
            &format!("'{}'", uuid.to_uppercase()),
            uuid.as_bytes(),
        ),
        (
            "uuid",
            &format!("'{uuid}'"),
            br#""0198c0de-7a3b-7c4d-8e5f-a1b2c3d4e5f6""#,
        ),
        ("mood", "'it''s'", b"it's"),
        ("positive", "7", b"7"),
        ("bytea", r"'\x00ff5c'", b"\0\xff\\"),
    ];
    let mysql: &[(&str, &str, &[u8])] = &[
        ("tinyint unsigned", "255", b"255"),
        ("mediumint", "-2", b"-2"),
        ("mediumint unsigned", "16777215", b"16777215"),
        ("int(5) zerofill", "42", b"42"),
        (
            "bigint unsigned",
            "18446744073709551615",
            b"18446744073709551615",
        ),
        ("char(200)", "'ab'", b"ab"),
        ("varchar(9) CHARACTER SET latin1", "'é€'", "é€".as_bytes()),
        (r"enum('a,b', 'it''s\\')", "2", br"it's\"),
        ("binary(4)", "x'00ff'", b"\0\xff\0\0"),
    ];
    let both: &[(&str, &str, &[u8])] = &[
        ("smallint", "-32768", b"-32768"),
        ("bigint", "-9223372036854775807", b"-9223372036854775807"),
        (
            "decimal(30, 0)",
            "-100000000000000000000000",
            b"-100000000000000000000000",
        ),
        ("decimal(12, 0)", "0", b"0"),
        ("text", "'é 用户\n😀 '", "é 用户\n😀 ".as_bytes()),
    ];
    let cases = [both, kind.pick(postgres, mysql)].concat();
    let each = |part: &dyn Fn(usize, &str, &str) -> String, separator| {
        let parts = cases
            .iter()
            .enumerate()
            .map(|(n, case)| part(n, case.0, case.1));
        parts.collect::<Vec<_>>().join(separator)
    };
    let types =
        "CREATE TYPE mood AS ENUM ('it''s'); CREATE DOMAIN positive AS int CHECK (VALUE > 0);";
    let (others, columns) = (
        kind.pick("", "y year, "),
        each(&|n, kind, _| format!("c{n} {kind}"), ", "),
    );
    let table = format!("CREATE TABLE t (doc json, at timestamp NULL, {others}{columns})");
    let mut scene = Scene::new(kind, &format!("{}{table}", kind.pick(types, "")));
    let rules = each(&|n, _, _| format!("--key t=k{n}:{{c{n}}}"), " ");
    let _follower = scene.follow(&format!("--verbatim {rules}"));

    let keys = cases
        .iter()
        .enumerate()
        .map(|(n, case)| [format!("k{n}:").as_bytes(), case.2].concat());
    let keys: Vec<_> = keys.collect();
    let bystanders = each(&|n, _, _| format!("k{n}:other"), " ");
    let values = each(&|_, _, value| value.to_owned(), ", ");
    let insert = format!(
        "INSERT INTO t VALUES ('{{\"a\": [1]}}', now(), {}{values})",
        kind.pick("", "2020, ")
    );
    for sql in [&insert, "DELETE FROM t"] {
        scene.cache(&keys);
        scene.invalidates(sql, "", &bystanders);
        for (key, case) in keys.iter().zip(&cases) {
            assert!(!scene.has(key), "{} after {sql}", case.0);
        }
    }
}

fn a_transaction_of_a_million_rows_invalidates_each_and_no_other(kind: Kind) {
    let digits = "CREATE TABLE d (n int); INSERT INTO d VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9)";
    let mut scene = Scene::alone(
        kind,
        &format!("CREATE TABLE users (id int PRIMARY KEY); {digits}"),
    );
    let _follower = scene.follow(BY_ID);
    let sample: Vec<_> = (0..1_000_000)
        .step_by(999)
        .map(|id| format!("user:{id}"))
        .collect();
    let insert = "INSERT INTO users SELECT a.n + 10 * b.n + 100 * c.n + 1000 * e.n + 10000 * f.n + 100000 * g.n AS id
        FROM d a, d b, d c, d e, d f, d g ORDER BY id";
    scene.cache(&sample);
    scene.cache(&["user:1000000"]);
    scene.run(insert);
    sample.iter().for_each(|key| scene.wait_until_gone(key));
    scene.sync();
    assert!(scene.has("user:1000000"));
}

fn partitions_are_followed_as_their_table(kind: Kind) {
    let table = "CREATE TABLE users (id int PRIMARY KEY, email varchar(9)) PARTITION BY RANGE (id)";
    let partitions = kind.pick(
        "; CREATE TABLE low PARTITION OF users FOR VALUES FROM (0) TO (10);
         CREATE TABLE high (email varchar(9), id int PRIMARY KEY);
         ALTER TABLE users ATTACH PARTITION high FOR VALUES FROM (10) TO (20)",
        " (PARTITION low VALUES LESS THAN (10), PARTITION high VALUES LESS THAN (20))",
    );
    let mut scene = Scene::new(kind, &format!("{table}{partitions}"));
    let _follower = scene.follow("--key users=user:{id} --key users=login:{email}");
    scene.invalidates(
        "INSERT INTO users VALUES (1, 'a'), (11, 'b')",
        "user:1 user:11 login:b",
        "user:2",
    );
    scene.invalidates(
        "UPDATE users SET id = 12 WHERE id = 1",
        "user:1 user:12 login:a",
        "user:11",
    );

    let add = kind.pick(
        "CREATE TABLE top PARTITION OF users FOR VALUES FROM (20) TO (30)",
        "ALTER TABLE users ADD PARTITION (PARTITION top VALUES LESS THAN (30))",
    );
    scene.purges(
        &format!("{add}; INSERT INTO users VALUES (21, 'c')"),
        "user:other",
    );
    scene.invalidates(
        "UPDATE users SET email = 'd' WHERE id = 21",
        "login:c login:d",
        "login:b",
    );
    scene.purges(
        kind.pick(
            "ALTER TABLE users DETACH PARTITION high",
            "ALTER TABLE users DROP PARTITION high",
        ),
        "user:11",
    );
    scene.purges(
        kind.pick("TRUNCATE top", "ALTER TABLE users TRUNCATE PARTITION top"),
        "user:21",
    );
}

pub const FAMILY: &str = "CREATE TABLE firms (id int PRIMARY KEY, name text);
    CREATE TABLE teams (id int PRIMARY KEY, firm int, FOREIGN KEY (firm) REFERENCES firms (id) ON DELETE CASCADE);
    CREATE TABLE users (id int PRIMARY KEY, team int,
        FOREIGN KEY (team) REFERENCES teams (id) ON DELETE SET NULL ON UPDATE CASCADE);
    INSERT INTO firms VALUES (1, ''); INSERT INTO teams VALUES (1, 1); INSERT INTO users VALUES (7, 1)";

fn a_cascade_invalidates_the_rows_that_it_reaches(kind: Kind) {
    let mut scene = Scene::new(kind, FAMILY);
    let _follower = scene.follow(BY_ID);
    scene.invalidates("UPDATE teams SET id = 2", "user:7", "");
    scene.invalidates("DELETE FROM firms", "user:7", "");
}

fn truncating_purges_that_table_alone(kind: Kind) {
    let mut scene = Scene::new(
        kind,
        &format!("{USERS}; CREATE TABLE orders (id int PRIMARY KEY)"),
    );
    let follower =
        scene.follow("--key users=user:{id} --tag users=team:{team} --key orders=order:{id}");
    scene.server.ok("GUARD.SETJ list old TAGS 1 team:1");
    scene.invalidates(
        "/* by hand */ truncate TABLE users",
        "user:1 user:2",
        "order:1 session:1",
    );
    assert!(!scene.has("list"));
    follower.wait_for_line(1, "truncated");
}

fn an_altered_table_is_purged_and_then_read_by_its_new_columns(kind: Kind) {
    let tables = "CREATE TABLE users (age int, id int PRIMARY KEY, team int); INSERT INTO users VALUES (5, 1, 9)";
    let mut scene = Scene::new(kind, tables);
    let follower = scene.follow(BY_ID);
    scene.invalidates(
        "CREATE INDEX by_age ON users (age); CREATE TABLE other (id int)",
        "",
        "user:1",
    );
    scene.purges("ALTER TABLE users DROP COLUMN age", "user:1");
    scene.invalidates("UPDATE users SET team = 8", "user:1", "user:8 user:9");
    let retype = kind.pick(
        "ALTER TABLE users ALTER team TYPE int USING team + 1",
        "ALTER TABLE users MODIFY team text",
    );
    scene.purges(retype, "user:1");

    scene.purges("ALTER TABLE users RENAME COLUMN id TO number", "user:1");
    follower.wait_for_line(1, "users has no column id");
    scene.invalidates("UPDATE users SET team = 7", "user:1", "");
    scene.purges("ALTER TABLE users RENAME COLUMN number TO id", "user:1");
    scene.invalidates("UPDATE users SET team = 6", "user:1", "user:2");
}

fn a_table_that_is_swapped_for_another_is_still_followed(kind: Kind) {
    let mut scene = Scene::new(
        kind,
        &format!("{USERS}; CREATE TABLE next (team int, id int PRIMARY KEY)"),
    );
    let _follower = scene.follow(BY_ID);
    let swap = kind.pick(
        "ALTER TABLE users RENAME TO last; ALTER TABLE next RENAME TO users",
        "RENAME TABLE users TO last, next TO users",
    );
    scene.purges(swap, "user:1");
    scene.invalidates(
        "INSERT INTO users VALUES (2, 1); INSERT INTO last (id) VALUES (3)",
        "user:1",
        "user:2 user:3",
    );
}

fn a_key_that_is_refused_is_shown_safely_and_passed_over(kind: Kind) {
    let mut scene = Scene::new(kind, USERS);
    let follower = scene.follow("--key users=login:{email}");
    scene.server.run(["HSET", "login:\x1b[2J\nx", "a", "b"]);
    let insert = "INSERT INTO users VALUES (1, 'a', 1), (2, '\x1b[2J\nx', 1), (3, 'c', 1)";
    scene.invalidates(insert, "login:a login:c", "login:d");
    follower
        .terminate()
        .exits(0)
        .says(r#"passed over the key "login:\x1b[2J\x0ax""#)
        .hides("\x1b");
}

fn a_gate_never_rejects_a_row_that_was_inserted_by_hand(kind: Kind) {
    let mut scene = Scene::new(kind, USERS);
    let follower = scene.follow(BY_ID);
    let build = scene
        .server
        .run("GUARD.GATE BEGIN user: CAPACITY 100 ERROR 0.000000001");
    scene.server.ok(format!("GUARD.GATE SEAL user: {build}"));
    scene.invalidates("INSERT INTO users (id) VALUES (1)", "", "");
    assert_eq!(verdict(&scene.server, "user:1"), "pass");

    drop(follower);
    scene.run("INSERT INTO users (id) VALUES (2)");
    wait_until("the gate to stand aside", || {
        verdict(&scene.server, "user:2") == "open"
    });
    let _follower = scene.follow(BY_ID);
    assert_eq!(verdict(&scene.server, "user:2"), "pass");
    wait_until("the gate to judge again", || {
        verdict(&scene.server, "user:3") == "reject"
    });
}
