//! ACLs: categories, key patterns, admin commands, and key names in statistics.

use crate::support::*;

fn user(guard: &Guard, rules: &str) -> Client {
    guard.ok(format!("ACL SETUSER app reset on nopass {rules}"));
    let client = guard.connect();
    client.ok("AUTH app unused");
    client
}

#[track_caller]
fn assert_denied(client: &Client, line: &str) {
    assert_eq!(client.run(line).status(), "NOPERM", "{line}");
}

#[test]
fn commands_are_in_the_categories_of_their_native_kin() {
    let guard = Guard::start();
    if !guard.has_categories() {
        return;
    }
    for (category, inside, outside) in [
        (
            "read",
            "peek explain stats",
            "get mget renew release fail setj setnull del softdel discard",
        ),
        (
            "write",
            "get mget renew release fail setj setnull del softdel discard",
            "peek explain",
        ),
        (
            "admin",
            "policy|set policy|del gate|begin gate|add gate|seal gate|renew gate|abort gate|drop",
            "get setj del stats policy|get policy|list gate|info",
        ),
    ] {
        // ACL CAT lists no module command on Redis 7.
        let is_member = |name: &str| {
            let info = guard.run(format!("COMMAND INFO guard.{name}"));
            info[0][6]
                .items()
                .iter()
                .any(|item| *item == format!("@{category}"))
        };
        for name in inside.split(' ') {
            assert!(is_member(name), "{name} is not in @{category}");
        }
        for name in outside.split(' ') {
            assert!(!is_member(name), "{name} is in @{category}");
        }
    }
}

#[test]
fn an_application_user_can_run_a_whole_load() {
    let guard = Guard::start();
    let commands = if guard.has_categories() {
        "+@read +@write"
    } else {
        "+@all -@admin"
    };
    let app = user(&guard, &format!("~app:* {commands}"));
    let token = app.lease("app:1");
    app.ok(format!("GUARD.RENEW app:1 {token}"));
    assert_eq!(app.fill("app:1", "v", &token), "OK");
    assert_eq!(app.run("GUARD.DEL app:1"), 1);
    app.ok(format!("GUARD.RELEASE app:1 {}", app.lease("app:1")));
    app.fail("app:1", "");
}

#[test]
fn key_patterns_cover_every_key_of_every_command() {
    let guard = Guard::start();
    let app = user(&guard, "~app:* +@all");
    let before = guard.snapshot();
    for line in [
        "GET other",
        "MGET 2 app:1 other",
        "PEEK other",
        "EXPLAIN other",
        "SETJ other v",
        "SETNULL other",
        "RENEW other t",
        "RELEASE other t",
        "FAIL other t",
        "DEL app:1 other",
        "SOFTDEL app:1 other",
        "DISCARD other v",
    ] {
        assert_denied(&app, &format!("GUARD.{line}"));
    }
    assert_eq!(guard.snapshot(), before);
}

#[test]
fn a_write_only_user_can_invalidate_but_cannot_learn_a_value() {
    let guard = Guard::start();
    guard.ok("GUARD.SETJ k secret");
    let writer = user(&guard, "%W~* +@all");
    for line in [
        "GUARD.GET k",
        "GUARD.MGET 1 k",
        "GUARD.PEEK k",
        "GUARD.DISCARD k secret",
    ] {
        assert_denied(&writer, line);
    }
    assert_eq!(writer.run("GUARD.DEL k"), 1);
}

#[test]
fn only_an_admin_changes_policies_and_gates() {
    let guard = Guard::with_policy_file("p: TTL 1h");
    guard.seal_gate("p:", [1]);
    let build = guard.begin_gate("p:");
    let changes = [
        "GUARD.POLICY SET p: MATCH x".into(),
        "GUARD.POLICY DEL p:".into(),
        "GUARD.POLICY LOAD".into(),
        "GUARD.POLICY SAVE".into(),
        "GUARD.GATE BEGIN q: CAPACITY 1".into(),
        format!("GUARD.GATE ADD p: {build} 2"),
        format!("GUARD.GATE SEAL p: {build}"),
        format!("GUARD.GATE RENEW p: {build} 1ms"),
        format!("GUARD.GATE ABORT p: {build}"),
        "GUARD.GATE DROP p:".into(),
    ];
    let before = guard.snapshot();
    for rules in ["~* +@all -@admin", "~* +@all -@dangerous"] {
        let app = user(&guard, rules);
        for line in &changes {
            assert_denied(&app, line);
            let scripted = line.split(' ').collect::<Vec<_>>().join("','");
            assert!(
                app.run(format!(r"EVAL return\x20redis.call('{scripted}') 0"))
                    .is_error()
            );
        }
        for line in ["POLICY GET p:", "POLICY LIST", "GATE INFO", "STATS"] {
            assert!(!app.run(format!("GUARD.{line}")).is_error(), "{line}");
        }
    }
    assert_eq!(guard.snapshot(), before);
}

#[test]
fn an_admin_can_be_granted_just_these_commands() {
    let guard = Guard::start();
    let proof = if guard.has_categories() {
        ""
    } else {
        "+lastsave"
    };
    let operator = user(&guard, &format!("+guard.policy +guard.gate {proof}"));
    operator.ok("GUARD.POLICY SET p: TTL 1h");
    operator.seal_gate("p:", [1]);
}

#[test]
fn statistics_name_only_keys_that_the_user_may_read() {
    let guard = Guard::start();
    for key in ["app:mine", "secret:theirs"] {
        let token = guard.lease(key);
        let waiter = guard.waiter(key);
        guard.await_lease_age(key, 1);
        guard.fill(key, "v", &token);
        waiter.read();
    }
    for rules in ["~app:* +@all", "%R~app:* %W~secret:* +@all"] {
        let app = user(&guard, rules);
        for list in ["slowest", "most_awaited"] {
            assert_eq!(guard.stat("x", list).items().len(), 2);
            assert_eq!(app.stat("x", list)[0][0], "app:mine");
        }
        for line in ["GUARD.STATS", "GUARD.STATS secret:", "INFO guard"] {
            assert!(!app.run(line).to_string().contains("theirs"), "{line}");
        }
        let scripted = app.run(r"EVAL return\x20redis.call('GUARD.STATS') 0");
        assert!(!scripted.to_string().contains("theirs"));
        assert!(
            !app.at_once(["GUARD.STATS"])[0]
                .to_string()
                .contains("theirs")
        );
    }
}

#[test]
fn gate_info_names_the_missed_key_only_to_those_who_may_read_it() {
    let guard = Guard::start();
    guard.seal_gate("secret:", [1]);
    let (key, token) = guard.audit("secret:");
    guard.fill(&key, "row", &token);
    assert_eq!(guard.gate("secret:", "missed_key"), key);

    let app = user(&guard, "~app:* +@all");
    assert_eq!(app.gate("secret:", "reason"), "audit");
    assert_eq!(app.gate("secret:", "missed_key"), Reply::Nil);
    assert!(!app.run("GUARD.GATE INFO").to_string().contains(&key));
}

#[test]
fn a_purge_needs_write_access_to_all_that_it_could_cover() {
    let guard = Guard::start();
    guard.ok("GUARD.SETJ b:k v TAGS 2 a:t b:t");
    guard.seal_gate("b:", [1]);
    let before = guard.snapshot();
    for (keys, scope) in [
        ("~a:*", "TAGS 1 b:t"),
        ("~a:*", "TAGS 2 a:t b:t SOFT"),
        ("~a:*", "TAGGED"),
        ("~a:*", "PREFIX b:"),
        ("~a:*", "PREFIX a"),
        ("~a:*", r#"PREFIX """#),
        ("%R~*", "TAGS 1 b:t"),
        ("%R~*", "PREFIX b:"),
        ("%R~*", "TAGGED"),
        ("~b:", "PREFIX b:"),
        ("~b: ~b:?", "PREFIX b:"),
        ("~b: ~b:[^k]*", "PREFIX b:"),
        ("~b: ~b:? ~b:*x", "PREFIX b:"),
        (r"~b:\*", "PREFIX b:*"),
        ("~?", "TAGGED"),
    ] {
        let client = user(&guard, &format!("+@all {keys}"));
        assert_denied(&client, &format!("GUARD.PURGE {scope}"));
        assert_eq!(guard.snapshot(), before, "{keys}, {scope}");
    }
}

#[test]
fn a_user_can_purge_its_own_keys() {
    let guard = Guard::start();
    for (keys, scope) in [
        ("~a:*", "TAGS 2 a:t a:u"),
        ("~a:*", "PREFIX a:"),
        ("~a:*", "PREFIX a:b SOFT"),
        ("%W~a:*", "PREFIX a:"),
        ("~[ab]:*", "PREFIX b:"),
        ("~a:* ~b:*", "TAGS 2 a:t b:t"),
        ("~x (+@all ~a:*)", "PREFIX a:"),
        ("~*", "TAGGED"),
        ("allkeys", r#"PREFIX """#),
    ] {
        let reply = user(&guard, &format!("+@all {keys}")).run(format!("GUARD.PURGE {scope}"));
        assert_eq!(reply, "OK", "{keys}, {scope}");
    }
}
