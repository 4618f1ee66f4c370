//! `GUARD.GATE`: builds, rejections and what they cost.

use crate::support::*;

#[test]
fn a_sealed_gate_rejects_unknown_ids_and_writes_nothing() {
    let guard = Guard::start();
    guard.seal_gate("p:", [1, 2]);
    let before = guard.snapshot();
    assert_eq!(guard.run("GUARD.GET p:3 WAIT 1h"), "null gate");
    assert_eq!(guard.run("GUARD.MGET 2 p:3 p:"), "[null gate] [null gate]");
    assert_eq!(guard.run("GUARD.PEEK p:3"), "null gate");
    assert_eq!(guard.snapshot(), before);
    guard.lease("p:1");
    guard.lease("q:3");
}

#[test]
fn info_follows_a_gate_through_its_life() {
    let guard = Guard::start();
    let info = |fields: &str| {
        let gate = guard.run("GUARD.GATE INFO p:");
        fields
            .split(' ')
            .map(|field| gate[field].to_string())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(guard.run("GUARD.GATE INFO p:"), Reply::Nil);
    assert!(guard.run("GUARD.GATE INFO").items().is_empty());

    let build = guard.begin_gate_with("p:", "CAPACITY 1000");
    assert_eq!(guard.add_ids("p:", &build, [1, 2, 2]), 2);
    assert_eq!(
        info("state reason build building"),
        format!("open unsealed (nil) {build}")
    );
    assert_eq!(info("ids capacity expires_in_ms slots"), "0 0 0 0");
    assert_eq!(guard.info("guard_gates_open"), 1);

    guard.seal("p:", &build);
    guard.run("GUARD.GET p:3");
    assert_eq!(
        info("state reason build building"),
        format!("sealed (nil) {build} (nil)")
    );
    assert_eq!(
        info("prefix missed_key ids capacity slots rejections audits"),
        "p: (nil) 2 1000 16384 1 0"
    );
    assert_about(guard.gate("p:", "expires_in_ms").int(), 24 * HOUR);
    assert_eq!(guard.run("GUARD.GATE INFO")[0]["prefix"], "p:");
    assert_eq!(guard.info("guard_gates_sealed"), 1);

    assert_eq!(guard.run("GUARD.GATE DROP p:"), 1);
    assert_eq!(guard.run("GUARD.GATE DROP p:"), 0);
    assert_eq!(guard.run("GUARD.GATE INFO p:"), Reply::Nil);
    guard.lease("p:3");
}

#[test]
fn a_second_build_is_busy_until_the_first_ends() {
    let guard = Guard::start();
    let mut builds = Vec::new();
    for ending in ["SEAL p: BUILD", "ABORT p: BUILD", "DROP p:"] {
        let build = guard.begin_gate("p:");
        assert_eq!(guard.run("GUARD.GATE BEGIN p: CAPACITY 1").status(), "BUSY");
        assert!(
            !guard
                .run(format!("GUARD.GATE {}", ending.replace("BUILD", &build)))
                .is_error()
        );
        assert!(!builds.contains(&build));
        builds.push(build);
    }
    let current = guard.begin_gate("p:");
    for old in builds {
        for line in [
            format!("ADD p: {old} 1"),
            format!("SEAL p: {old}"),
            format!("ABORT p: {old}"),
        ] {
            assert_eq!(
                guard.run(format!("GUARD.GATE {line}")).status(),
                "NOBUILD",
                "{line}"
            );
        }
    }
    guard.seal("p:", &current);
}

#[test]
fn add_tops_up_a_sealed_gate() {
    let guard = Guard::start();
    let build = guard.seal_gate("p:", [1]);
    assert_eq!(guard.add_ids("p:", &build, [1, 2]), 1);
    guard.lease("p:2");
}

#[test]
fn a_rebuild_forgets_deleted_ids_only_when_it_is_sealed() {
    let guard = Guard::start();
    guard.seal_gate("p:", ["deleted", "kept"]);
    let build = guard.begin_gate("p:");
    guard.add_ids("p:", &build, ["kept"]);
    assert_eq!(guard.explain("p:deleted", "gate"), "pass");
    assert_eq!(guard.explain("p:absent", "gate"), "reject");
    guard.seal("p:", &build);
    assert_eq!(guard.explain("p:deleted", "gate"), "reject");
    assert_eq!(guard.explain("p:kept", "gate"), "pass");
}

#[test]
fn the_longest_prefix_judges_even_while_it_is_open() {
    let guard = Guard::start();
    guard.seal_gate("p:", ["1", "q:known-outside"]);
    let build = guard.begin_gate("p:q:");
    assert_eq!(guard.explain("p:q:2", "gate"), "open");
    guard.add_ids("p:q:", &build, [2]);
    guard.seal("p:q:", &build);
    assert_eq!(guard.explain("p:q:2", "gate"), "pass");
    assert_eq!(guard.explain("p:q:known-outside", "gate"), "reject");
    assert_eq!(guard.explain("p:2", "gate"), "reject");
}

#[test]
fn an_aborted_first_build_leaves_no_gate_to_shadow_a_shorter_prefix() {
    let guard = Guard::start();
    guard.seal_gate("p:", [1]);
    guard.ok(format!(
        "GUARD.GATE ABORT p:q: {}",
        guard.begin_gate("p:q:")
    ));
    assert_eq!(guard.run("GUARD.GATE INFO p:q:"), Reply::Nil);
    assert_eq!(guard.explain("p:q:1", "gate"), "reject");
}

#[test]
fn ids_and_prefixes_are_any_bytes() {
    let guard = Guard::start();
    for prefix in [r"\xff\x00", r#""""#] {
        guard.seal_gate(prefix, [r#""""#, r"a\x00b", r"\xfe\x20"]);
    }
    for key in [
        r"\xff\x00",
        r"\xff\x00a\x00b",
        r"\xff\x00\xfe\x20",
        r#""""#,
        r"a\x00b",
    ] {
        guard.lease(key);
    }
    assert_eq!(guard.run(r"GUARD.GET \xff\x00a"), "null gate");
    assert_eq!(guard.run("GUARD.GET a"), "null gate");
}

#[test]
fn a_gate_takes_its_id_from_its_own_prefix_and_not_the_policys() {
    let guard = Guard::with_policies(&["p:q: TTL 1h"]);
    guard.seal_gate("p:", ["q:1"]);
    guard.lease("p:q:1");
}

#[test]
fn plain_commands_and_markers_teach_nothing() {
    let guard = Guard::start();
    guard.seal_gate("p:", [1]);
    guard.pipeline(["SET p:2 v", "DEL p:2 p:3", "GUARD.SETNULL p:4", "DEL p:4"]);
    assert_eq!(guard.rejected("p:", 2..5), 3);
}

#[test]
fn at_capacity_the_filter_has_its_size_and_its_error_rate() {
    let guard = Guard::start();
    let build = guard.begin_gate_with("p:", "CAPACITY 10000 ERROR 0.01");
    guard.add_ids("p:", &build, 0..10_000);
    guard.seal("p:", &build);
    let bytes = guard.gate("p:", "bytes").int();
    assert!((11_000..14_000).contains(&bytes), "{bytes}");
    let passed = 50_000 - guard.rejected("p:", 10_000..60_000);
    assert!((250..750).contains(&passed), "{passed} of 50,000");
    let estimate: f64 = guard
        .gate("p:", "error")
        .to_string()
        .parse()
        .expect("a rate");
    assert!((0.005..0.015).contains(&estimate), "{estimate}");
}

#[test]
fn gates_beyond_the_limit_are_refused() {
    let guard = Guard::start();
    let replies =
        guard.pipeline((0..1_025).map(|index| format!("GUARD.GATE BEGIN p{index}: CAPACITY 1")));
    assert_eq!(replies.iter().position(Reply::is_error), Some(1_024));
    assert!(
        replies[1_024].error().replace(',', "").contains("1024"),
        "{}",
        replies[1_024]
    );
    guard.run("GUARD.GATE DROP p0:");
    guard.begin_gate("another:");
}
