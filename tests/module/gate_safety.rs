//! Guarantee 6: every way in which a gate could come to reject a real row.

use crate::support::*;

/// Commands that tell the gate that `KEY` may exist.
const TEACHERS: [&str; 3] = [
    "GUARD.DEL other KEY",
    "GUARD.SOFTDEL other KEY",
    "GUARD.SETJ KEY v",
];

#[track_caller]
fn assert_open(guard: &Guard, reason: &str) {
    assert_eq!(guard.rejected("p:", 0..100), 0);
    assert_eq!(guard.gate("p:", "state"), "open");
    assert_eq!(guard.gate("p:", "reason"), reason);
}

#[test]
fn an_unsealed_half_built_or_aborted_gate_rejects_nothing() {
    let guard = Guard::start();
    let build = guard.begin_gate("p:");
    assert_open(&guard, "unsealed");
    guard.add_ids("p:", &build, 0..50);
    assert_open(&guard, "unsealed");
    guard.ok(format!("GUARD.GATE ABORT p: {build}"));
    assert_eq!(guard.rejected("p:", 0..100), 0);
}

#[test]
fn a_half_built_or_aborted_rebuild_leaves_the_old_filter_in_force() {
    let guard = Guard::start();
    guard.seal_gate("p:", 0..100);
    let build = guard.begin_gate("p:");
    guard.add_ids("p:", &build, 0..50);
    assert_eq!(guard.rejected("p:", 0..200), 100);
    guard.ok(format!("GUARD.GATE ABORT p: {build}"));
    assert_eq!(guard.rejected("p:", 0..100), 0);
    assert_eq!(guard.rejected("p:", 100..200), 100);
}

#[test]
fn a_write_teaches_every_matching_filter_live_or_being_built() {
    let guard = Guard::start();
    for teacher in TEACHERS {
        guard.seal_gate("p:", ["none"]);
        guard.seal_gate("p:q:", ["none"]);
        let builds = ["p:", "p:q:"].map(|prefix| (prefix, guard.begin_gate(prefix)));
        guard.run(teacher.replace("KEY", "p:q:new"));
        guard.ok("FLUSHALL");

        assert_eq!(guard.explain("p:q:new", "gate"), "pass", "{teacher}");
        for (prefix, build) in builds {
            guard.seal(prefix, &build);
        }
        assert_eq!(guard.explain("p:q:new", "gate"), "pass", "{teacher}");
        guard.run("GUARD.GATE DROP p:q:");
        assert_eq!(guard.explain("p:q:new", "gate"), "pass", "{teacher}");
    }
}

#[test]
fn a_fill_teaches_even_when_it_is_fenced() {
    let guard = Guard::start();
    let tokens = [guard.lease("p:0"), guard.lease("p:1")];
    let build = guard.begin_gate("p:");
    assert_eq!(guard.fill("p:0", "row", &tokens[0]), "OK");
    guard.ok("FLUSHALL");
    assert_eq!(guard.fill("p:1", "row", &tokens[1]), "FENCED");
    guard.seal("p:", &build);
    assert_eq!(guard.rejected("p:", 0..2), 0);
    assert_eq!(guard.rejected("p:", 2..3), 1);
}

#[test]
fn an_id_topped_up_during_a_rebuild_survives_the_seal() {
    let guard = Guard::start();
    let old = guard.seal_gate("p:", [0]);
    let new = guard.begin_gate("p:");
    guard.add_ids("p:", &new, [0]);
    guard.add_ids("p:", &old, [1]);
    guard.seal("p:", &new);
    assert_eq!(guard.rejected("p:", 0..2), 0);
    assert_eq!(guard.rejected("p:", 2..3), 1);
}

#[test]
fn flushing_or_evicting_the_cache_loses_no_id() {
    for empty in [
        &["FLUSHALL"][..],
        &[
            "CONFIG SET maxmemory-policy allkeys-lru maxmemory 1",
            "PING",
            "CONFIG SET maxmemory 0",
        ],
    ] {
        let guard = Guard::start();
        guard.seal_gate("p:", 0..100);
        guard.ok("GUARD.SETJ p:0 v");
        guard.pipeline(empty);
        assert_eq!(guard.run("DBSIZE"), 0);
        guard.run("GUARD.DEL p:100");
        assert_eq!(guard.rejected("p:", 0..101), 0);
        assert_eq!(guard.rejected("p:", 101..102), 1);
    }
}

#[test]
fn past_its_capacity_a_filter_keeps_every_id_and_its_error_rate() {
    let guard = Guard::start();
    let build = guard.begin_gate_with("p:", "CAPACITY 2000 ERROR 0.01");
    guard.add_ids("p:", &build, 0..10_000);
    guard.seal("p:", &build);
    guard.run(format!(
        "GUARD.DEL {}",
        numbered("p:", 10_000..20_000).join(" ")
    ));
    assert_eq!(guard.rejected("p:", 0..20_000), 0);
    let passed = 30_000 - guard.rejected("p:", 20_000..50_000);
    assert!(passed < 700, "{passed} of 30,000");
}

#[test]
fn the_smallest_filter_grows_too() {
    let guard = Guard::start();
    let build = guard.begin_gate_with("p:", "CAPACITY 1");
    guard.add_ids("p:", &build, 0..10_000);
    guard.seal("p:", &build);
    assert_eq!(guard.rejected("p:", 0..10_000), 0);
    assert!(guard.rejected("p:", 10_000..20_000) > 9_900);
}

#[test]
fn a_gate_judges_only_its_own_database() {
    let guard = Guard::start();
    let build = guard.seal_gate("p:", [0]);
    guard.ok("SELECT 1");
    assert_eq!(guard.rejected("p:", 0..100), 0);
    assert_eq!(guard.run("GUARD.GATE INFO p:"), Reply::Nil);
    assert_eq!(
        guard.run(format!("GUARD.GATE ADD p: {build} 1")).status(),
        "NOBUILD"
    );
    guard.seal_gate("p:", [1]);
    guard.lease("p:1");
    guard.ok("SELECT 0");
    guard.lease("p:0");
}

#[test]
fn swapdb_opens_the_gates_of_both_databases_and_ends_their_builds() {
    let guard = Guard::start();
    let builds = [0, 1, 2].map(|database| {
        guard.ok(format!("SELECT {database}"));
        guard.seal_gate("p:", [database]);
        guard.begin_gate("p:")
    });
    guard.ok("SWAPDB 0 1");
    assert_eq!(guard.gate("p:", "state"), "sealed");
    for database in [0, 1] {
        guard.ok(format!("SELECT {database}"));
        for build in &builds {
            assert_eq!(
                guard.run(format!("GUARD.GATE SEAL p: {build}")).status(),
                "NOBUILD"
            );
        }
        assert_open(&guard, "swapdb");
    }
}

#[test]
fn an_expired_gate_is_open_until_it_is_rebuilt() {
    let guard = Guard::start();
    let build = guard.begin_gate_with("p:", "CAPACITY 10 TTL 20ms");
    guard.seal("p:", &build);
    guard.server.wait_for("guard_gates_sealed", 0);
    assert_open(&guard, "expired");
    guard.run(format!("GUARD.GATE SEAL p: {build}"));
    assert_open(&guard, "expired");
    guard.seal_gate("p:", [0]);
    assert_eq!(guard.rejected("p:", 0..100), 99);
}

#[test]
fn a_failed_add_ends_the_build_or_opens_the_gate() {
    let guard = Guard::start();
    for bad_ids in ["x".repeat(65_537), numbered("", 0..100_001).join(" ")] {
        let build = guard.begin_gate("p:");
        assert!(
            guard
                .run(format!("GUARD.GATE ADD p: {build} 1 {bad_ids}"))
                .error()
                .contains("id")
        );
        assert_eq!(
            guard.run(format!("GUARD.GATE SEAL p: {build}")).status(),
            "NOBUILD"
        );

        let build = guard.seal_gate("p:", [0]);
        assert!(
            guard
                .run(format!("GUARD.GATE ADD p: {build} 1 {bad_ids}"))
                .is_error()
        );
        assert_open(&guard, "add");
    }
}

#[test]
fn the_audit_catches_a_writer_that_forgot_guard_del() {
    let guard = Guard::start();
    let build = guard.seal_gate("p:", [0]);
    let (key, token) = guard.audit("p:");
    assert_eq!(guard.fill(&key, "row", &token), "OK");
    assert_open(&guard, "audit");
    assert_eq!(guard.gate("p:", "missed_key"), key);
    assert!(guard.server.log().contains(&key));

    guard.run(format!("GUARD.GATE ADD p: {build} 1"));
    guard.run(format!("GUARD.GATE SEAL p: {build}"));
    assert_open(&guard, "audit");
    guard.seal_gate("p:", [0]);
    assert_eq!(guard.gate("p:", "missed_key"), Reply::Nil);
}

#[test]
fn an_audit_counts_even_if_its_fill_is_late_or_fenced() {
    for meanwhile in ["GUARD.RENEW KEY TOKEN HOLD 1ms", "DEL KEY"] {
        let guard = Guard::start();
        guard.seal_gate("p:", [0]);
        let (key, token) = guard.audit("p:");
        guard.run(meanwhile.replace("KEY", &key).replace("TOKEN", &token));
        wait_until("the lease ends", || guard.explain(&key, "lease_ms") == 0);
        guard.fill(&key, "row", &token);
        assert_open(&guard, "audit");
    }
}

#[test]
fn an_audit_that_finds_no_unknown_row_leaves_the_gate_sealed() {
    for ending in [
        &["GUARD.SETNULL KEY LEASE TOKEN"][..],
        &["GUARD.FAIL KEY TOKEN"],
        &["GUARD.DEL KEY", "GUARD.SETJ KEY inserted LEASE TOKEN"],
    ] {
        let guard = Guard::start();
        guard.seal_gate("p:", [0]);
        let (key, token) = guard.audit("p:");
        guard.pipeline(
            ending
                .iter()
                .map(|line| line.replace("KEY", &key).replace("TOKEN", &token)),
        );
        assert_eq!(guard.gate("p:", "state"), "sealed", "{ending:?}");
    }
}

#[test]
fn the_hundredth_rejection_is_audited() {
    let guard = Guard::start();
    guard.seal_gate("p:", ["real"]);
    let replies = guard.pipeline((0..100).map(|id| format!("GUARD.GET p:{id}")));
    assert_eq!(replies[..99], ["null gate"; 99]);
    assert_eq!(replies[99][0], "lease");
    assert_eq!(guard.gate("p:", "audits"), 1);
}

#[test]
fn an_audit_never_exceeds_the_budget() {
    let guard = Guard::with_policies(&["p: MAXLOADS 1"]);
    guard.seal_gate("p:", ["real"]);
    guard.lease("p:real");
    let replies = guard
        .connect()
        .pipeline((0..500).map(|id| format!("GUARD.GET p:{id} WAIT 1h")));
    assert!(replies.iter().all(|reply| *reply == "null gate"));
}

#[test]
fn a_missed_key_is_escaped_in_the_log_and_absent_from_info() {
    let guard = Guard::start();
    let prefix = r"p\x0d\x0aforged:1\x1b[2J\x00%n\xff:";
    guard.seal_gate(prefix, [0]);
    let (key, token) = guard.audit(prefix);
    guard.fill(&key, "row", &token);

    let log = guard.server.log();
    let line = log
        .lines()
        .find(|line| line.contains("audited-"))
        .expect("a log line");
    assert!(line.contains("gate") && line.contains("forged"), "{line}");
    assert!(
        line.chars().all(|symbol| (' '..='~').contains(&symbol)),
        "{line:?}"
    );
    assert!(!guard.run("INFO everything").to_string().contains("forged"));
}

#[test]
fn an_added_id_passes_every_gate_over_its_key() {
    let guard = Guard::start();
    let (outer, inner) = (
        guard.seal_gate("user:", [0]),
        guard.seal_gate("user:p:", [0]),
    );
    let rebuild = guard.begin_gate("user:p:");
    guard.add_ids("user:", &outer, ["p:5"]);
    guard.add_ids("user:p:", &inner, [6]);
    assert_eq!(guard.rejected("user:p:", 5..8), 1);
    guard.seal("user:p:", &rebuild);
    assert_eq!(guard.rejected("user:p:", 5..8), 1);
    guard.run("GUARD.GATE DROP user:p:");
    assert_eq!(guard.rejected("user:p:", 5..8), 1);
}

#[test]
fn the_audit_finds_a_row_that_keeps_being_read_among_junk() {
    let guard = Guard::start();
    guard.seal_gate("p:", ["known"]);
    let token = (0..10).find_map(|round| {
        guard.pipeline((0..235).map(|id| format!("GUARD.GET p:junk-{round}-{id}")));
        let reply = guard.run("GUARD.GET p:inserted HOLD 1h");
        (reply[0] == "lease").then(|| reply.token())
    });
    guard.fill("p:inserted", "row", &token.expect("an audit in ten reads"));
    assert_open(&guard, "audit");
}
