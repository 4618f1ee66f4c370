//! `GATE BEGIN … IFDUE`: the server says when a gate needs a build, and who does it.

use crate::support::*;

fn if_due(guard: &Guard) -> Reply {
    guard.run("GUARD.GATE BEGIN p: CAPACITY 1000 IFDUE")
}

#[test]
fn one_keeper_builds_a_missing_gate_and_none_a_sealed_one() {
    let guard = Guard::start();
    let build = if_due(&guard).to_string();
    assert_eq!(guard.gate("p:", "building"), build);
    assert_eq!(if_due(&guard), Reply::Nil);
    guard.seal("p:", &build);
    assert_eq!(if_due(&guard), Reply::Nil);
    assert_eq!(guard.gate("p:", "building"), Reply::Nil);
}

#[test]
fn a_gate_is_due_when_it_is_open_or_its_build_was_aborted() {
    let guard = Guard::start();
    guard.seal_gate("p:", [1]);
    guard.ok("SWAPDB 0 1");
    let build = wait_for_some("a build", || {
        Some(if_due(&guard)).filter(|it| *it != Reply::Nil)
    });
    guard.ok(format!("GUARD.GATE ABORT p: {build}"));
    assert_ne!(if_due(&guard), Reply::Nil);
}

#[test]
fn a_prefix_that_looks_like_a_pattern_needs_literal() {
    let guard = Guard::start();
    let refusal = guard.run("GUARD.GATE BEGIN user:* CAPACITY 10");
    assert!(refusal.error().contains("LITERAL"), "{refusal}");
    assert_eq!(guard.run("GUARD.GATE INFO").items().len(), 0);
    let build = guard.begin_gate_with("user:*", "LITERAL CAPACITY 10 IFDUE");
    guard.seal("user:*", &build);
    assert_eq!(guard.explain("user:*1", "gate"), "reject");
}

#[test]
fn a_gate_lapses_once_it_was_renewed_and_then_is_not() {
    let guard = Guard::start();
    guard.seal_gate("p:", [1]);
    let build = guard.gate("p:", "build");
    let renew = |hold| guard.run(format!("GUARD.GATE RENEW p: {build} {hold}"));
    for bad in ["0", "soon", "-1s"] {
        assert!(renew(bad).error().contains("duration"), "{bad}");
    }
    assert_eq!(guard.gate("p:", "lapses_in_ms"), Reply::Nil);

    assert_eq!(renew("1h"), "OK");
    assert_about(guard.gate("p:", "lapses_in_ms").int(), HOUR);
    assert_about(guard.gate("p:", "expires_in_ms").int(), 24 * HOUR);
    assert_eq!(guard.explain("p:2", "gate"), "reject");

    assert_eq!(renew("1ms"), "OK");
    wait_until("it to lapse", || guard.explain("p:2", "gate") == "open");
    assert_eq!(guard.gate("p:", "reason"), "lapsed");
    assert!(renew("1h").error().starts_with("NOBUILD"));
    guard.lease("p:2");
}
