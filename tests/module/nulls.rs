//! `MAXNULLS`.

use crate::support::*;

fn flood(guard: &Guard, prefix: &str, markers: u32) {
    let writes = (0..markers).map(|id| format!("GUARD.SETNULL {prefix}{id}"));
    assert_eq!(count(&guard.pipeline(writes), "OK"), markers as usize);
}

fn live(guard: &Guard, prefix: &str) -> usize {
    guard.run(format!("KEYS {prefix}*")).items().len()
}

#[test]
fn a_flood_leaves_about_maxnulls_markers() {
    let guard = Guard::with_policies(&["p: MAXNULLS 1000 NULLTTL 1h"]);
    flood(&guard, "p:", 50_000);
    wait_until("the markers level off", || live(&guard, "p:") <= 1_500);
}

#[test]
fn markers_well_below_the_limit_get_their_whole_ttl() {
    let guard = Guard::with_policies(&["p: MAXNULLS 1000 NULLTTL 1h JITTER 0"]);
    flood(&guard, "p:", 250);
    assert_about(guard.run("PTTL p:249").int(), HOUR);
}

#[test]
fn a_flood_shortens_neither_values_nor_another_policys_markers() {
    let guard =
        Guard::with_policies(&[r#""" MAXNULLS 100 NULLTTL 1h TTL 1h JITTER 0"#, "p:", "q:"]);
    flood(&guard, "p:", 5_000);
    guard.ok("GUARD.SETJ p:value v");
    guard.ok("GUARD.SETNULL q:marker");
    assert_about(guard.run("PTTL p:value").int(), HOUR);
    assert_about(guard.run("PTTL q:marker").int(), HOUR);
}

#[test]
fn a_marker_cut_short_still_answers_its_waiters() {
    let guard = Guard::with_policies(&["p: MAXNULLS 1"]);
    let token = guard.lease("p:awaited");
    let waiter = guard.waiter("p:awaited");
    flood(&guard, "p:", 5_000);
    guard.ok(format!("GUARD.SETNULL p:awaited LEASE {token}"));
    assert_eq!(waiter.read_last(), "null cached");
}

#[test]
fn markers_live_their_whole_ttl_again_after_a_flood() {
    let guard = Guard::with_policies(&["p: MAXNULLS 1000 NULLTTL 1s JITTER 0"]);
    flood(&guard, "p:", 20_000);
    wait_until("a marker gets its whole TTL", || {
        guard.at_once(["GUARD.SETNULL p:later", "PTTL p:later"])[1].int() > 900
    });
}
