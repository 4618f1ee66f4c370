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
fn a_flood_leaves_maxnulls_markers_and_takes_neither_values_nor_another_policys_markers() {
    let guard =
        Guard::with_policies(&[r#""" MAXNULLS 1000 NULLTTL 1h TTL 1h JITTER 0"#, "p:", "q:"]);
    guard.ok("GUARD.SETJ p:value v");
    guard.ok("GUARD.SETNULL q:marker");
    flood(&guard, "p:absent", 50_000);
    wait_until("the markers level off", || live(&guard, "p:absent") == 1000);
    for key in ["p:value", "q:marker", "p:absent49999"] {
        assert_about(guard.run(format!("PTTL {key}")).int(), HOUR);
    }
}

#[test]
fn a_marker_in_a_flood_still_answers_its_waiters() {
    let guard = Guard::with_policies(&["p: MAXNULLS 1"]);
    let token = guard.lease("p:awaited");
    let waiter = guard.waiter("p:awaited");
    flood(&guard, "p:", 5_000);
    guard.ok(format!("GUARD.SETNULL p:awaited LEASE {token}"));
    assert_eq!(waiter.read_last(), "null cached");
}

#[test]
fn markers_that_were_deleted_cost_the_next_nothing() {
    for (delete, keys) in [
        ("GUARD.DEL", 1),
        ("DEL", 1),
        ("GUARD.DEL", 12_000),
        ("DEL", 12_000),
    ] {
        let guard = Guard::with_policies(&["p: MAXNULLS 10000 NULLTTL 1h JITTER 0"]);
        guard.ok("GUARD.SETNULL p:before");
        let round =
            |n| ["GUARD.SETNULL", delete].map(|command| format!("{command} p:{}", n % keys));
        guard.pipeline((0..12_000).flat_map(round));
        guard.ok("GUARD.SETNULL p:next");
        wait_until("the list is trimmed", || {
            guard.info("guard_markers") <= 10_000
        });
        assert_about(guard.run("PTTL p:next").int(), HOUR);
        // Guard cannot see a plain `DEL`, so that many different keys look like a flood.
        let is_seen = delete == "GUARD.DEL" || keys == 1;
        assert_eq!(guard.run("EXISTS p:before"), i64::from(is_seen));
    }
}

#[test]
fn the_oldest_markers_go_first_and_a_value_in_their_place_stays() {
    let guard = Guard::with_policies(&["p: MAXNULLS 100 NULLTTL 1h"]);
    flood(&guard, "p:old", 100);
    guard.ok("SET p:old0 v");
    flood(&guard, "p:new", 100);
    wait_until("the old markers go", || live(&guard, "p:old") == 1);
    assert_eq!(guard.run("GET p:old0"), "v");
    assert_eq!(live(&guard, "p:new"), 100);
}

#[test]
fn lowering_maxnulls_trims_the_markers_at_the_next_write() {
    let guard = Guard::with_policies(&["p: NULLTTL 1h"]);
    flood(&guard, "p:", 10_000);
    guard.ok("GUARD.POLICY SET p: NULLTTL 1h MAXNULLS 10");
    guard.ok("GUARD.SETNULL p:next");
    wait_until("the markers go", || live(&guard, "p:") == 10);
}
