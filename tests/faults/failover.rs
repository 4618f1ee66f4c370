//! Changes of role: by hand, with `FAILOVER`, and by Sentinel.

use guard_testkit::{Sentinels, Server};

use crate::support::*;

/// A planned failover, which pauses writes until the replica has caught up.
fn swap_roles(primary: &Server, replica: &Server) {
    replica.catch_up_with(primary);
    primary.ok("FAILOVER");
    primary.catch_up_with(replica);
    primary.wait_for("master_failover_state", "no-failover");
}

#[test]
fn a_failover_answers_waiters_and_they_succeed_on_retry() {
    let old = Server::start();
    let new = old.replica();
    let token = lease(&old, "k");
    let readers = waiters(&old, "k", 10);
    swap_roles(&old, &new);

    assert_all_sent_away(readers);
    assert_nothing_blocked(&old);
    assert_eq!(fill(&old, "k", &token).status(), "READONLY");
    assert_eq!(fill(&new, "k", &token), "FENCED");
    assert_eq!(fill(&new, "k", &lease(&new, "k")), "OK");
}

#[test]
fn tokens_and_budget_do_not_return_with_the_role() {
    let first = Server::with_config("guard.policies MAXLOADS 1");
    let second = first.replica();
    let token = lease(&first, "k");
    let queued = waiters(&first, "over-budget", 2);
    swap_roles(&first, &second);
    assert_all_sent_away(queued);
    swap_roles(&second, &first);

    assert_eq!(fill(&first, "k", &token), "FENCED");
    assert_eq!(first.run("GUARD.GET over-budget").status(), "lease");
}

#[test]
fn a_gate_stays_open_after_its_primary_was_a_replica() {
    let first = Server::start();
    let second = first.replica();
    seal_gate(&first);
    let unfinished = first.run("GUARD.GATE BEGIN user: CAPACITY 10");
    assert!(rejects(&first, "user:new"));

    swap_roles(&first, &second);
    assert!(!rejects(&second, "user:new"));
    second.run("GUARD.DEL user:new");
    swap_roles(&second, &first);

    assert_eq!(
        first
            .run(format!("GUARD.GATE SEAL user: {unfinished}"))
            .status(),
        "NOBUILD"
    );
    assert_eq!(first.run("GUARD.GATE INFO user:")["reason"], "role");
    assert_eq!(first.run("GUARD.GET user:new").status(), "lease");
    seal_gate(&first);
    assert!(rejects(&first, "user:absent"));
}

/// The old primary may still be taking inserts that the new gate will never hear of.
#[test]
fn a_gate_built_just_after_a_promotion_expires_within_a_minute() {
    let old = Server::start();
    let new = old.replica();
    new.ok("REPLICAOF NO ONE");
    for (server, is_short_lived) in [(&new, true), (&old, false)] {
        seal_gate(server);
        let expires_in_ms = server.run("GUARD.GATE INFO user:")["expires_in_ms"].int();
        assert_eq!(expires_in_ms <= 60_000, is_short_lived, "{expires_in_ms}");
    }
}

#[test]
fn lag_fences_an_invalidation_that_only_the_old_primary_saw() {
    let old = Server::start();
    let new = old.replica();
    let snapshot = later_snapshot();
    old.run("GUARD.DEL k");
    swap_roles(&old, &new);
    assert_lag_fences(&new, "k", snapshot);
}

#[test]
fn a_sentinel_failover_answers_waiters_and_keeps_entries() {
    let set = Sentinels::start();
    let (old, new) = (&set.servers[0], &set.servers[1]);
    old.ok("GUARD.SETJ cached v");
    seal_gate(old);
    let token = lease(old, "k");
    let readers = waiters(old, "k", 10);
    new.catch_up_with(old);
    set.fail_over();

    assert_all_sent_away(readers);
    assert_nothing_blocked(old);
    assert_eq!(old.count("guard_gates_sealed"), 0);
    assert_eq!(new.run("GUARD.GET cached"), "hit v");
    assert_eq!(fill(new, "k", &token), "FENCED");
    assert_eq!(fill(new, "k", &lease(new, "k")), "OK");
}
