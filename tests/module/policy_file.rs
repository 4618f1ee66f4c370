//! `guard.policy-file`, and `GUARD.POLICY LOAD` and `SAVE`.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::PathBuf,
};

use crate::support::*;

const CLEAN: &str = "# Policies\n\"\" TTL 5m\nuser: MATCH \\d+ MAXLOADS 16\ncafé: TTL 30s\n";

fn path(guard: &Guard) -> PathBuf {
    guard.server.dir().join(POLICY_FILE)
}

fn text(guard: &Guard) -> String {
    fs::read_to_string(path(guard)).expect("read the file")
}

fn edit(guard: &Guard, text: impl AsRef<[u8]>) {
    fs::write(path(guard), text).expect("write the file");
}

fn policies(guard: &Guard) -> Reply {
    guard.server.run("GUARD.POLICY LIST")
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn a_file_gives_the_same_policies_however_it_was_saved_or_typed() {
    let guard = Guard::with_policy_file(CLEAN);
    let by_command = [
        r#""" TTL 5m"#,
        r"user: MATCH \d+ MAXLOADS 16",
        "café: TTL 30s",
    ];
    let expected = policies(&Guard::with_policies(&by_command));
    assert_eq!(policies(&guard), expected);
    let (marked, policies_only) = (format!("\u{feff}{CLEAN}"), &CLEAN["# Policies\n".len()..]);
    for variant in [
        format!("\u{feff}{policies_only}").into_bytes(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked.replace('\n', "\r\n"), u16::to_be_bytes),
        CLEAN.replace('\n', "\r\n").into(),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.replace(' ', "\t").into(),
        CLEAN.replace('\n', "  \t\n\n  ").into(),
        CLEAN.replace('\n', " # it's \"TTL 1s\"; or so\n").into(),
        CLEAN.replace('\n', ";\n").into(),
        CLEAN.replace(r"\d+", r#""\d+""#).into(),
        CLEAN.replace("TTL", "ttl").into(),
        CLEAN.trim_end().into(),
        [b"# Latin-1: caf\xe9\n", CLEAN.as_bytes()].concat(),
    ] {
        guard.ok("GUARD.POLICY SET user: TTL 1s");
        edit(&guard, &variant);
        guard.ok("GUARD.POLICY LOAD");
        assert_eq!(policies(&guard), expected, "{}", variant.escape_ascii());
    }
}

#[test]
fn a_bad_file_changes_nothing_and_the_message_gives_the_line_and_the_cause() {
    let guard = Guard::with_policy_file(CLEAN);
    let before = policies(&guard);
    for (bad, cause) in [
        (&b"b: TTL 30"[..], "with a unit"),
        (b"a: TTL 2s", "repeated"),
        (b"  MAXLOADS 16", "on one line"),
        (b"b: TTL 1s ; c: TTL 1s", "a line of its own"),
        (b"; b: TTL 1s", "start a comment with '#'"),
        (b"guard.policies MAXLOADS 64", "redis.conf only"),
        (b"b:* TTL 1s", "no pattern"),
        (br"b: MATCH ^b:\d+$", "only the id"),
        (br#""" MATCH a:\d+"#, "only the id"),
        (br"b: MATCH \\d+", "one backslash"),
        (br"b: MATCH '\d+'", "a quote"),
        (br"b: MATCH \d+, TTL 1s", "ends with ','"),
        (b"caf\xe9: TTL 1s", "not UTF-8"),
        ("\u{feff}b: TTL 1s".as_bytes(), "invisible"),
        ("b:\u{a0}TTL 1s".as_bytes(), "odd space"),
        (&utf16("b: TTL 1s", u16::to_le_bytes), "UTF-8"),
    ] {
        edit(&guard, [b"# one\r\na: TTL 1s\r\n", bad, b"\r\n"].concat());
        let reply = guard.run("GUARD.POLICY LOAD");
        let error = reply.error();
        assert!(
            error.contains("policies.conf': line 3: ") && error.contains(cause),
            "{error}"
        );
        assert_eq!(policies(&guard), before);
    }
}

#[test]
fn a_bad_or_missing_file_or_a_second_home_stops_start_up() {
    for (config, cause) in [
        ("guard.policy-file bad", "bad': line 2: policy 'a:': TTL"),
        ("guard.policy-file missing", "missing': No such file"),
        ("guard.policy-file /dev/zero", "not a regular file"),
        ("guard.policy-file long", "limit of 1048576 bytes"),
        ("guard.policy-file good\nguard.policies TTL 1m", "both set"),
    ] {
        let builder = Server::builder()
            .file("good", CLEAN)
            .file("bad", "\na: TTL 1");
        let builder = builder.file("long", "\n".repeat(1 << 20) + "#");
        let log = builder.config(config).try_start().err().expect(config);
        assert!(log.contains(cause) && !log.contains("BUG REPORT"), "{log}");
    }
}

#[test]
fn a_load_replaces_all_policies_and_keeps_the_budget_of_those_that_stay() {
    let guard = Guard::with_policy_file("a: MAXLOADS 1\nb: TTL 1m\n");
    guard.lease("a:1");
    let waiter = guard.waiter("a:2");
    edit(&guard, "a: MAXLOADS 2\n");
    guard.ok("GUARD.POLICY LOAD");
    assert_eq!(waiter.read().status(), "lease");
    assert_eq!(guard.run("GUARD.GET a:3").retry_reason(), "limit");
    assert_eq!(guard.run("GUARD.POLICY GET b:"), Reply::Nil);
}

#[test]
fn a_file_that_has_become_blank_does_not_take_the_budget_away() {
    let guard = Guard::with_policy_file(CLEAN);
    edit(&guard, "");
    assert!(guard.run("GUARD.POLICY LOAD").error().contains("blank"));
    assert_eq!(guard.info("guard_policies"), 3);
    edit(&guard, "# none");
    guard.ok("GUARD.POLICY LOAD");
    assert_eq!(guard.info("guard_policies"), 0);
}

#[test]
fn a_load_compiles_only_so_many_new_patterns() {
    let many = |from| (from..from + 200).map(|n| format!("p{n}: MATCH (?u)\\w+-{n}\n"));
    let guard = Guard::with_policy_file(&String::from_iter(many(0)));
    guard.ok("GUARD.POLICY LOAD");
    guard.ok("GUARD.POLICY SAVE");
    edit(&guard, String::from_iter(many(200)));
    assert!(
        guard
            .run("GUARD.POLICY LOAD")
            .error()
            .contains("fewer new patterns")
    );
    assert_eq!(guard.explain("p0:é-0", "match"), "pass");
}

#[test]
fn a_save_touches_only_the_policies_that_changed() {
    for end in ["\n", "\r\n"] {
        let old = "# top\n\nz:\tttl 60s  # stays\nb: TTL 1m  # changes\nc: TTL 1m # goes\nd: TTL 1m\n# end";
        let new = "# top\n\nz:\tttl 60s  # stays\nb: TTL 2m  # changes\n# goes\n# late\n# end\na: MATCH \\d+\n";
        let guard = Guard::with_policy_file(&old.replace('\n', end));
        edit(
            &guard,
            old.replace("# end", "# late\n# end").replace('\n', end),
        );
        guard.pipeline(
            ["SET b: TTL 2m", "DEL c:", "DEL d:", r"SET a: MATCH \d+"]
                .map(|change| format!("GUARD.POLICY {change}")),
        );
        guard.ok("GUARD.POLICY SAVE");
        assert_eq!(text(&guard), new.replace('\n', end));
    }
}

#[test]
fn saved_policies_outlast_a_restart_whatever_bytes_they_hold() {
    for mut guard in [Guard::with_policy_file(CLEAN), Guard::start()] {
        for prefix in [
            &escaped(&Vec::from_iter(0..=255)),
            r#""""#,
            "TTL",
            "#",
            "a,",
            "guard.policies",
        ] {
            guard.ok(format!(
                r"GUARD.POLICY SET {prefix} LITERAL MATCH #\x20;'é\x0a\\"
            ));
        }
        guard.ok(r"GUARD.POLICY SET ~ MATCH #\\");
        guard.ok("GUARD.POLICY SAVE");
        let before = policies(&guard);
        guard.server.restart();
        assert_eq!(policies(&guard), before);
    }
}

#[test]
fn a_save_never_overwrites_an_edit_that_was_not_loaded() {
    let guard = Guard::with_policy_file(CLEAN);
    guard.ok("GUARD.POLICY SET a: TTL 1m");
    for (edited, cause) in [("b: TTL 1m\n", "GUARD.POLICY LOAD"), ("b: TTL", "line 1")] {
        edit(&guard, edited);
        assert!(guard.run("GUARD.POLICY SAVE").error().contains(cause));
        assert_eq!(text(&guard), edited);
    }
}

#[test]
fn a_save_swaps_in_a_whole_file_and_keeps_its_link_and_permissions() {
    let guard = Guard::with_policy_file("a: TTL 1m\n");
    let real = guard.server.dir().join("real");
    fs::rename(path(&guard), &real).unwrap();
    symlink(&real, path(&guard)).unwrap();
    guard.ok("GUARD.POLICY SET b: TTL 2m");
    fs::set_permissions(&real, Permissions::from_mode(0o440)).unwrap();
    assert!(guard.run("GUARD.POLICY SAVE").error().contains("read-only"));

    fs::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();
    let opened_before = fs::File::open(&real).unwrap();
    guard.ok("GUARD.POLICY SAVE");
    assert_eq!(
        std::io::read_to_string(opened_before).unwrap(),
        "a: TTL 1m\n"
    );
    assert_eq!(text(&guard), "a: TTL 1m\nb: TTL 2m\n");
    assert!(path(&guard).is_symlink());
    assert_eq!(fs::metadata(&real).unwrap().mode() & 0o777, 0o640);
}

#[test]
fn a_save_brings_back_a_file_that_was_deleted() {
    let guard = Guard::with_policy_file("a: TTL 1m\n");
    fs::remove_file(path(&guard)).unwrap();
    guard.ok("GUARD.POLICY SAVE");
    assert_eq!(text(&guard), "a: TTL 1m\n");
}

#[test]
fn no_client_can_point_the_server_at_another_file() {
    let server = (Server::builder().file(POLICY_FILE, "a: TTL 1m\n"))
        .config(format!(
            "guard.policy-file {POLICY_FILE}\nenable-protected-configs yes"
        ))
        .start();
    assert!(
        server
            .run("CONFIG SET guard.policy-file other")
            .error()
            .contains("immutable")
    );
    fs::create_dir(server.dir().join("sub")).unwrap();
    fs::write(server.dir().join("sub").join(POLICY_FILE), "").unwrap();
    server.ok("CONFIG SET dir sub");
    server.ok("GUARD.POLICY LOAD");
    assert_eq!(server.count("guard_policies"), 1);
}

#[test]
fn config_set_and_rewrite_make_no_second_home() {
    let mut guard = Guard::with_policy_file(CLEAN);
    let before = policies(&guard);
    let refusal = guard
        .server
        .run(["CONFIG", "SET", "guard.policies", "TTL 1m"]);
    assert!(refusal.error().contains("GUARD.POLICY LOAD"), "{refusal}");
    guard.ok("CONFIG REWRITE");
    guard.server.restart();
    assert_eq!(policies(&guard), before);
}

#[test]
fn without_a_file_a_load_says_how_to_name_one() {
    let guard = Guard::with_config("guard.policies a: TTL 1m");
    assert!(
        guard
            .run("GUARD.POLICY LOAD")
            .error()
            .contains("guard.policy-file")
    );
    assert_eq!(guard.info("guard_policies"), 1);
}
