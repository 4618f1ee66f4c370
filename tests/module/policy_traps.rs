//! Ways to write a policy that would silently do something else.

use std::fs;

use crate::support::*;

#[track_caller]
fn assert_stops(server: guard_testkit::Builder, cause: &str) {
    let log = server.try_start().err().expect("a server that stops");
    assert!(log.contains(cause) && !log.contains("BUG REPORT"), "{log}");
}

#[test]
fn a_backslash_that_double_quotes_drop_stops_start_up() {
    let with = |line: &str| {
        Server::builder()
            .config("include m*.conf")
            .file("more.conf", format!("\n{line}\n"))
    };
    assert_stops(with(r#"guard.policies "user: MATCH \d+""#), "double quotes");
    for line in [
        r#"guard.policies "user: MATCH \d\d\d""#,
        r#"  GUARD.POLICIES user: MATCH "[0-9]+\.json""#,
    ] {
        assert_stops(
            with(line),
            "more.conf': line 2: the server drops the backslash",
        );
    }
    for line in [
        r#"guard.policies "user: MATCH \\d+""#,
        r#"guard.policies "user:\tMATCH \x5cd+""#,
        r#"guard.policies 'user: MATCH "\d+"'"#,
        "# guard.policies \"user: MATCH \\d+\"\nguard.policies user: MATCH \\d+",
    ] {
        let server = with(line).start();
        assert_eq!(
            server.run("GUARD.EXPLAIN user:42")["match"],
            "pass",
            "{line}"
        );
        assert_eq!(server.count("guard_ignored_policy_lines"), 0);
    }
}

#[test]
fn a_pattern_that_would_reject_every_real_id_is_refused_and_can_still_be_written() {
    let guard = Guard::start();
    for (pattern, cause) in [
        ("^user:[0-9]+$", "only the id"),
        (r"app:user:\d+", "only the id"),
        (r"(?i)\A(?:user\:\d+)", "only the id"),
        (r"(order|user):\d+", "only the id"),
        ("user:*", "only the id"),
        ("d+", "drop a backslash"),
        ("[1-9]d{0,9}", "drop a backslash"),
        ("[w-]+", "drop a backslash"),
        ("[da-f]{32}", "drop a backslash"),
        (r"/^\d+$/", "slashes"),
    ] {
        let line = format!("app:user: MATCH {pattern}");
        for reply in [
            guard
                .server
                .run(["GUARD.POLICY", "SET", "app:user:", "MATCH", pattern]),
            guard.server.run(["CONFIG", "SET", "guard.policies", &line]),
        ] {
            assert!(reply.error().contains(cause), "{pattern}: {reply}");
        }
    }
    assert_eq!(guard.info("guard_policies"), 0);
    for (pattern, id) in [
        (r"[u]ser:\d+", "user:1"),
        (r"(user:)?\d+", "1"),
        (r"user\d+", "user1"),
        ("[d]+", "dd"),
        ("[[w]-]+", "w-"),
        ("[dwm]id?", "wi"),
        ("/.*/", "/a/"),
    ] {
        guard.ok(format!("GUARD.POLICY SET app:user: MATCH {pattern}"));
        assert_eq!(guard.explain(&format!("app:user:{id}"), "match"), "pass");
    }
    let whole_key = Server::builder().config("guard.policies user: MATCH ^user:[0-9]+$");
    assert_stops(whole_key, "only the id");
}

#[test]
fn a_pattern_for_whole_keys_is_not_inherited_by_their_prefix() {
    let policies = [r#""" MATCH user:\d+"#, "user: TTL 1m"];
    for [first, second] in [policies, [policies[1], policies[0]]] {
        let guard = Guard::with_policies(&[first]);
        let reply = guard.run(format!("GUARD.POLICY SET {second}"));
        assert!(reply.error().contains("only the id"), "{reply}");
        guard.lease("user:1");
    }
}

#[test]
fn a_prefix_that_is_a_pattern_is_refused_unless_it_is_called_literal() {
    let guard = Guard::start();
    for prefix in [
        "user:*",
        "*",
        "user:*:cart",
        "^user:",
        "user:%",
        "user:[0-9]+",
        "user:{id}",
    ] {
        let reply = guard.run(format!("GUARD.POLICY SET {prefix} TTL 1m"));
        assert!(reply.error().contains("LITERAL"), "{reply}");
        assert_eq!(guard.run(format!("GUARD.POLICY GET {prefix}")), Reply::Nil);
        guard.ok(format!("GUARD.POLICY SET {prefix} LITERAL TTL 1m"));
        assert_eq!(guard.explain(&format!("{prefix}1"), "policy"), prefix);
    }
    guard.ok("GUARD.POLICY SET {tenant}:search? TTL 1m");
}

#[test]
fn the_log_names_a_line_that_a_later_one_replaces() {
    let server = (Server::builder().file("first.conf", "guard.policies a: MAXLOADS 1\n"))
        .config("include first.conf\nguard.policies b: TTL 1m")
        .start();
    let warning = "first.conf': line 1, because a second guard.policies line replaces the first";
    assert!(server.log().contains(warning), "{}", server.log());
    assert_eq!(server.count("guard_ignored_policy_lines"), 1);
}

#[test]
fn without_a_policy_file_a_save_changes_only_the_line_that_counts() {
    let old = "# before\nguard.policies a: TTL 1m\n# after\n";
    let server = (Server::builder()
        .file("more.conf", old)
        .config("include more.conf"))
    .start();
    let read = |name| fs::read_to_string(server.dir().join(name)).unwrap();
    let main = read("redis.conf");
    server.ok(r"GUARD.POLICY SET b: MATCH \d+");
    server.ok("GUARD.POLICY SAVE");
    let new = "# before\nguard.policies \"a: TTL 1m ; b: MATCH \\\\d+\"\n# after\n";
    assert_eq!(
        (read("more.conf"), read("redis.conf")),
        (new.to_owned(), main)
    );
}

#[test]
fn a_save_that_the_command_line_would_override_is_refused() {
    let server = (Server::builder().argument("--guard.policies"))
        .argument(r"a: MATCH \d+")
        .start();
    assert_eq!(server.run("GUARD.EXPLAIN a:1")["match"], "pass");
    assert!(
        server
            .run("GUARD.POLICY SAVE")
            .error()
            .contains("command line")
    );
}
