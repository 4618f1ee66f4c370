//! `LAG`: a loader whose view is older than its lease.

use crate::support::*;

/// A server that has been up for longer than the `LAG` of these tests.
fn settled() -> Guard {
    let guard = Guard::start();
    guard.outlast_lag();
    guard
}

fn fill_lagging(guard: &Guard, token: &str) -> Reply {
    guard.run(format!("GUARD.SETJ k v LEASE {token} LAG 1s"))
}

/// Leases `k` in the same instant as these commands.
fn lease_just_after(guard: &Guard, lines: &[&str]) -> String {
    let replies = guard.at_once([lines, &["GUARD.GET k HOLD 1h"]].concat());
    replies[lines.len()].token()
}

#[test]
fn a_write_in_the_stretch_before_the_lease_fences_the_fill_of_its_own_key() {
    let guard = settled();
    let writes = [
        "GUARD.DEL a",
        "GUARD.SOFTDEL b",
        "GUARD.SETJ c newer",
        "GUARD.SETNULL d",
        "DEL c d",
    ];
    let read = "GUARD.MGET 5 a b c d quiet HOLD 1h";
    let leases = &guard.at_once([&writes[..], &[read]].concat())[writes.len()];
    let fills = [
        "SETJ a v",
        "SETNULL b",
        "SETJ c v",
        "SETJ d v",
        "SETJ quiet v",
    ];
    let fill = |(fill, lease): (_, &Reply)| format!("GUARD.{fill} LEASE {} LAG 1s", lease.token());
    assert_eq!(
        guard.pipeline(fills.iter().zip(leases.items()).map(fill)),
        ["FENCED", "FENCED", "FENCED", "FENCED", "OK"]
    );
    assert_eq!(guard.run("KEYS *"), "quiet");
}

#[test]
fn a_fenced_lagging_fill_hands_on_the_lease_and_not_its_value() {
    let guard = settled();
    let token = lease_just_after(&guard, &["GUARD.DEL k"]);
    let (first, second) = (guard.waiter("k"), guard.waiter("k"));
    assert_eq!(fill_lagging(&guard, &token), "FENCED");
    assert_eq!(guard.fill("k", "new", &first.read_last().token()), "OK");
    assert_eq!(second.read_last(), "hit new");
}

#[test]
fn a_lagging_value_reaches_no_waiter_even_if_its_load_was_invalidated_too() {
    let guard = settled();
    let token = lease_just_after(&guard, &["GUARD.DEL k"]);
    let waiter = guard.waiter("k");
    guard.run("GUARD.DEL k");
    assert_eq!(fill_lagging(&guard, &token), "FENCED");
    assert_eq!(waiter.read_last().retry_reason(), "loading");
}

#[test]
fn a_server_younger_than_the_lag_cannot_tell_and_fences() {
    let guard = Guard::start();
    let token = guard.lease("k");
    assert_eq!(
        guard.run(format!("GUARD.SETJ k v LEASE {token} LAG 1d")),
        "FENCED"
    );
}

#[test]
fn a_lag_of_zero_is_no_lag() {
    let guard = Guard::start();
    let token = lease_just_after(&guard, &["GUARD.DEL k"]);
    assert_eq!(
        guard.run(format!("GUARD.SETJ k v LEASE {token} LAG 0")),
        "OK"
    );
}

#[test]
fn half_a_million_other_invalidations_leave_quiet_keys_alone() {
    let guard = settled();
    let deletes = (0..50).map(|n| {
        format!(
            "GUARD.DEL {}",
            numbered(&format!("{n}:"), 0..10_000).join(" ")
        )
    });
    let reads = (0..1000).map(|id| format!("GUARD.GET quiet:{id} HOLD 1h"));
    let leases = guard.at_once(deletes.chain(reads));
    let fill = |(id, lease): (u32, &Reply)| {
        format!("GUARD.SETJ quiet:{id} v LEASE {} LAG 1s", lease.token())
    };
    let stored = count(&guard.pipeline((0..).zip(&leases[50..]).map(fill)), "OK");
    assert!(stored >= 990, "{stored}");
}

#[test]
fn a_crowd_shares_the_first_load_that_is_sure_to_have_seen_its_write() {
    let guard = settled();
    let loads = guard.info("guard_loads");
    let token = lease_just_after(&guard, &["GUARD.DEL k"]);
    let crowd: Vec<Client> = (0..40).map(|_| guard.waiter("k")).collect();
    guard.run("GUARD.DEL k");
    assert_eq!(fill_lagging(&guard, &token), "FENCED");

    let token = crowd[0].read().token();
    guard.run("GUARD.DEL k");
    guard.run(format!("GUARD.SETJ k new LEASE {token} LAG 1s"));
    for reader in &crowd[1..] {
        assert_eq!(reader.read_last(), "hit new");
    }
    assert_eq!(guard.info("guard_loads"), loads + 2);
}
