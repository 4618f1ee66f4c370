//! A wall clock that steps, as when it is corrected or a virtual machine resumes.

use guard_testkit::{Server, wait_until};

use crate::support::*;

/// Far longer than any test waits.
const TEN_MINUTES: i64 = 600;

fn start(policies: &str) -> Server {
    let builder = Server::builder().with_own_clock();
    builder.config(format!("guard.policies {policies}")).start()
}

fn step(server: &Server, seconds: i64) {
    let time = || server.run("TIME")[0].int();
    let before = time();
    server.set_clock(seconds);
    wait_until("the step", || (time() - before).abs() > seconds.abs() / 2);
}

#[test]
fn waits_leases_backoffs_and_the_rate_end_on_time_after_a_step_back() {
    let server = start("rated: RATE 1");
    lease(&server, "rated:first");
    lease(&server, "slow");
    server.run("GUARD.GET lapsing HOLD 1s").token();
    let token = lease(&server, "failed");
    server.ok(format!("GUARD.FAIL failed {token} BACKOFF 1s"));
    let mut early = server.connect();
    early.send("GUARD.GET slow WAIT 1s");

    step(&server, -TEN_MINUTES);
    assert_eq!(early.read().status(), "retry");
    assert_eq!(server.run("GUARD.GET slow WAIT 500ms").status(), "retry");
    for key in ["rated:next", "lapsing", "failed"] {
        wait_until(key, || {
            server.run(format!("GUARD.GET {key}")).status() == "lease"
        });
    }
}

#[test]
fn a_cooldown_a_gate_and_a_marker_end_on_time_after_a_step_back() {
    let server = start("p: BREAKER 50% COOLDOWN 1s");
    for key in (0..20).map(|id| format!("p:{id}")) {
        server.ok(format!("GUARD.FAIL {key} {}", lease(&server, &key)));
    }
    let build = server.run("GUARD.GATE BEGIN user: CAPACITY 10 TTL 1s");
    server.ok(format!("GUARD.GATE SEAL user: {build}"));
    server.ok("GUARD.SETNULL absent TTL 1s");

    step(&server, -TEN_MINUTES);
    for key in ["p:probe", "user:1", "absent"] {
        wait_until(key, || {
            server.run(format!("GUARD.GET {key}")).status() == "lease"
        });
    }
    server.wait_for("guard_gates_sealed", 0);
}

#[test]
fn a_step_back_does_not_undo_softdel() {
    let server = start("TTL 1h STALE 1h");
    server.ok("GUARD.SETJ fresh old");
    server.ok("GUARD.SETJ stale old PX 1");
    wait_until("it is stale", || {
        server.run("GUARD.PEEK stale") == "stale old"
    });
    server.run("GUARD.SOFTDEL fresh stale");
    step(&server, -TEN_MINUTES);
    for key in ["fresh", "stale"] {
        assert_eq!(server.run(format!("GUARD.PEEK {key}")), "stale old");
    }
}

#[test]
fn a_step_forward_ends_no_wait_or_lease_and_hides_no_write_from_lag() {
    let server = start("TTL 1h");
    let token = lease(&server, "k");
    let readers = waiters(&server, "k", 2);
    server.run("GUARD.DEL written");

    step(&server, 100 * TEN_MINUTES);
    assert_eq!(server.run("GUARD.GET k")[2], "loading");
    assert_eq!(server.count("guard_waiters"), 2);
    fill(&server, "k", &token);
    assert_all_read(readers, "hit loaded");
    let token = lease(&server, "written");
    assert_eq!(
        server.run(format!("GUARD.SETJ written old LEASE {token} LAG 1h")),
        "FENCED"
    );
}
