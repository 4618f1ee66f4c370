//! `guard.max-gate-memory` and `maxmemory`.

use crate::support::*;

const MB: i64 = 1 << 20;

/// Begins a build of about this many megabytes.
fn begin(guard: &Guard, prefix: &str, megabytes: i64) -> Reply {
    guard.run(format!(
        "GUARD.GATE BEGIN {prefix} CAPACITY {} ERROR 0.01",
        megabytes * MB * 10 / 12
    ))
}

#[test]
fn a_filter_that_does_not_fit_is_refused_before_it_is_allocated() {
    let guard = Guard::start();
    guard.seal_gate("p:", [1]);
    let before = guard.snapshot();
    for capacity in [400_000_000_u64, 10_000_000_000] {
        let reply = guard.run(format!("GUARD.GATE BEGIN p: CAPACITY {capacity}"));
        assert_eq!(reply.status(), "OOM");
        assert!(reply.error().contains("guard.max-gate-memory"), "{reply}");
    }
    assert_eq!(guard.snapshot(), before);
    assert!(guard.info("used_memory_peak") < 50 * MB);
}

#[test]
fn the_cap_covers_all_gates_and_both_filters_of_a_rebuild() {
    let guard = Guard::with_config("guard.max-gate-memory 5mb");
    guard.seal("p:", &begin(&guard, "p:", 3).to_string());
    assert_eq!(begin(&guard, "p:", 3).status(), "OOM");
    guard.ok("SELECT 1");
    assert_eq!(begin(&guard, "q:", 3).status(), "OOM");
    assert!(!begin(&guard, "q:", 1).is_error());
}

#[test]
fn memory_is_shown_and_given_back() {
    let guard = Guard::start();
    let (module, server) = (guard.info("guard_memory_bytes"), guard.info("used_memory"));
    guard.seal("p:", &begin(&guard, "p:", 4).to_string());
    let one = guard.info("guard_gate_bytes");
    assert_eq!(guard.gate("p:", "bytes"), one);
    assert!(guard.info("guard_memory_bytes") >= module + one);
    assert!(guard.info("used_memory") > server + 3 * MB);

    for ending in ["SEAL", "ABORT"] {
        let build = begin(&guard, "p:", 4);
        assert_eq!(guard.info("guard_gate_bytes"), 2 * one);
        guard.ok(format!("GUARD.GATE {ending} p: {build}"));
        assert_eq!(guard.info("guard_gate_bytes"), one);
    }
    guard.run("GUARD.GATE DROP p:");
    assert_eq!(guard.info("guard_gate_bytes"), 0);
    wait_until("the memory is free", || {
        guard.info("guard_memory_bytes") < module + MB
    });
}

#[test]
fn a_large_filter_takes_and_frees_its_memory_between_commands_and_loses_no_id() {
    let guard = Guard::start();
    let held = |info: &Reply| -> i64 { info.info("guard_memory_bytes").unwrap().parse().unwrap() };
    let replies = guard.at_once([
        "GUARD.GATE BEGIN p: CAPACITY 100000000".to_owned(),
        format!("GUARD.DEL {}", numbered("p:", 0..20_000).join(" ")),
        "INFO guard".to_owned(),
    ]);
    assert!(held(&replies[2]) < 20 * MB);
    guard.seal("p:", &replies[0].to_string());
    assert_eq!(guard.rejected("p:", 0..20_100), 100);
    let whole = guard.info("guard_gate_bytes");
    wait_until("it has all its memory", || {
        guard.info("guard_memory_bytes") > whole
    });
    assert_eq!(guard.rejected("p:", 0..20_100), 100);

    let replies = guard.at_once(["GUARD.GATE DROP p:", "INFO guard"]);
    assert!(held(&replies[1]) > whole - 20 * MB);
    wait_until("the memory is free", || {
        guard.info("guard_memory_bytes") < 2 * MB
    });
}

#[test]
fn gates_take_at_most_half_of_maxmemory() {
    let guard = Guard::with_config("maxmemory 40mb\nmaxmemory-policy allkeys-lru");
    assert_eq!(begin(&guard, "p:", 22).status(), "OOM");
    assert!(!begin(&guard, "p:", 18).is_error());
    assert_eq!(begin(&guard, "q:", 4).status(), "OOM");
}

#[test]
fn a_gate_needs_free_memory_only_where_nothing_can_be_evicted() {
    let guard = Guard::with_config("maxmemory 40mb\nmaxmemory-policy noeviction");
    guard.pipeline((0..300).map(|index| format!("SETRANGE filler{index} 100000 x")));
    let refusal = begin(&guard, "p:", 15);
    assert!(
        refusal.status() == "OOM" && refusal.error().contains("maxmemory"),
        "{refusal}"
    );
    guard.ok("CONFIG SET maxmemory-policy allkeys-lru");
    assert!(!begin(&guard, "p:", 15).is_error());
}

#[test]
fn a_filter_that_may_not_grow_keeps_every_id_and_reports_its_error() {
    let guard = Guard::with_config("guard.max-gate-memory 16kb");
    let build = guard.begin_gate_with("p:", "CAPACITY 10000 ERROR 0.01");
    guard.add_ids("p:", &build, 0..20_000);
    guard.seal("p:", &build);
    guard.run(format!(
        "GUARD.DEL {}",
        numbered("p:", 20_000..30_000).join(" ")
    ));

    assert!(guard.info("guard_gate_bytes") <= 16 << 10);
    assert_eq!(guard.rejected("p:", 0..30_000), 0);
    let measured = 1.0 - guard.rejected("p:", 30_000..40_000) as f64 / 1e4;
    let reported: f64 = guard
        .gate("p:", "error")
        .to_string()
        .parse()
        .expect("a rate");
    assert!((0.05..0.9).contains(&measured), "{measured}");
    assert!(
        (reported / measured - 1.0).abs() < 0.3,
        "{reported} reported, {measured} measured"
    );
}
