//! Loads that a purge overtakes, and who is answered by them.

use crate::{purge::scopes, support::*};

fn fill(token: &str, options: &str) -> String {
    format!("GUARD.SETJ p:k loaded LEASE {token} STALE 1h {options}")
}

#[test]
fn a_fill_is_fenced_before_and_after_the_sweep() {
    let guard = Guard::start();
    for scope in scopes() {
        let early = fill(&guard.lease("p:k"), "TAGS 2 u t");
        let late = format!("GUARD.SETNULL p:2 LEASE {} TAGS 1 t", guard.lease("p:2"));
        assert_eq!(guard.purge_and(&scope, &[&early]), ["FENCED"]);
        guard.await_sweep();
        assert_eq!(guard.run(late), "FENCED");
        assert_eq!(guard.run("DBSIZE"), 0);
    }
}

#[test]
fn a_fill_that_the_purge_does_not_cover_is_stored() {
    let guard = Guard::start();
    for (scope, tags) in [
        ("TAGS 1 t", "TAGS 1 u"),
        ("TAGS 1 p:k", ""),
        ("TAGGED", "TAGS 0"),
        ("PREFIX p:kk", "TAGS 1 p:kk"),
    ] {
        let token = guard.lease("p:k");
        guard.purge(scope);
        guard.ok(fill(&token, tags));
        guard.run("DEL p:k");
    }
}

#[test]
fn a_refresh_of_a_purged_entry_is_fenced_whatever_its_new_tags() {
    let guard = Guard::start();
    for scope in scopes() {
        guard.ok("GUARD.SETJ p:k v STALE 1h TAGS 1 t");
        guard.run("GUARD.SOFTDEL p:k");
        let line = fill(&guard.refresh("p:k", "v"), "");
        let replies = guard.purge_and(&scope, &[&line, "GUARD.PEEK p:k"]);
        assert_eq!(replies, ["FENCED", "miss"]);
        guard.await_sweep();
    }
}

#[test]
fn a_refresh_of_a_softened_entry_is_stale_whatever_its_new_tags() {
    let guard = Guard::start();
    for scope in scopes() {
        guard.ok("GUARD.SETJ p:k v STALE 1h TAGS 1 t");
        guard.run("GUARD.SOFTDEL p:k");
        let line = fill(&guard.refresh("p:k", "v"), "");
        let replies = guard.purge_and(&format!("{scope} SOFT"), &[&line, "GUARD.PEEK p:k"]);
        assert_eq!(replies, ["OK", "stale loaded"], "{scope:.20}");
        guard.await_sweep();
    }
}

#[test]
fn a_soft_purge_before_a_lease_does_not_hide_one_after_it() {
    let guard = Guard::start();
    guard.ok("GUARD.SETJ p:k v STALE 1h TAGS 1 t");
    let lines = ["GUARD.GET p:k HOLD 1h", "GUARD.PURGE TAGGED SOFT"];
    let token = guard.purge_and("PREFIX p: SOFT", &lines)[0].token();
    guard.await_sweep();
    guard.ok(fill(&token, ""));
    assert_eq!(guard.run("GUARD.PEEK p:k"), "stale loaded");
}

#[test]
fn a_load_that_a_soft_purge_overtakes_is_stored_as_stale() {
    let guard = Guard::start();
    for scope in scopes() {
        let token = guard.lease("p:k");
        guard.purge(&format!("{scope} SOFT"));
        guard.ok(fill(&token, "TAGS 1 t"));
        guard.ok(fill(&guard.refresh("p:k", "loaded"), "TAGS 1 t"));
        assert_eq!(guard.run("GUARD.PEEK p:k"), "hit loaded");
        guard.run("DEL p:k");
    }
}

#[test]
fn a_fenced_fill_answers_only_those_who_asked_before_the_purge() {
    for scope in ["TAGS 1 t", "TAGGED"] {
        let guard = Guard::start();
        let (token, before) = (guard.lease("p:k"), guard.waiter("p:k"));
        guard.ticket("p:k", "early", 1);
        guard.purge(scope);
        let after = guard.waiter("p:k");
        guard.ticket("p:k", "late", 2);
        // A later purge must not take the place of the first.
        guard.purge(scope);
        assert_eq!(guard.run(fill(&token, "TAGS 1 t")), "FENCED");
        assert_eq!(before.read(), "hit loaded");
        assert!(guard.listen("early").to_string().contains("hit loaded"));
        assert_eq!(guard.fill("p:k", "new", &after.read().token()), "OK");
        assert!(guard.listen("late").to_string().contains("hit new"));
    }
}

#[test]
fn after_a_prefix_purge_a_reader_starts_a_new_flight() {
    let guard = Guard::start();
    let (old, before) = (guard.lease("p:k"), guard.waiter("p:k"));
    let new = guard.purge_and("PREFIX p:", &["GUARD.GET p:k HOLD 1h"])[0].token();
    let after = guard.waiter("p:k");
    assert_eq!(guard.fill("p:k", "old", &old), "FENCED");
    guard.await_sweep();
    assert_eq!(guard.fill("p:k", "new", &new), "OK");
    assert_eq!([before.read(), after.read()], ["hit old", "hit new"]);
}

#[test]
fn a_purge_fences_a_load_that_swapdb_had_taken_elsewhere() {
    let guard = Guard::start();
    let token = guard.lease("p:k");
    let away = ["SWAPDB 0 1", "SELECT 1", "GUARD.PURGE TAGS 1 t"];
    guard.pipeline([&away[..], &["SWAPDB 0 1", "SELECT 0"]].concat());
    assert_eq!(guard.run(fill(&token, "TAGS 1 t")), "FENCED");
}

#[test]
fn a_purge_that_a_flood_has_pushed_out_still_fences() {
    let guard = Guard::with_config("guard.max-bookkeeping 1mb");
    let token = guard.lease("p:k");
    guard.purge("TAGS 1 t");
    let after = guard.waiter("p:k");
    guard.pipeline((0..2000).map(|id| format!("GUARD.PURGE TAGS 1 other{id}")));
    assert_eq!(guard.run(fill(&token, "TAGS 1 t")), "FENCED");
    guard.ok(fill(&after.read().token(), "TAGS 1 t"));
}

#[test]
fn a_purge_in_the_stretch_before_the_lease_fences_a_lagging_fill() {
    let guard = Guard::start();
    guard.outlast_lag();
    let reads = ["GUARD.GET p:k HOLD 1h", "GUARD.GET other HOLD 1h"];
    let leases = guard.purge_and("TAGS 1 t", &reads);
    let line = fill(&leases[0].token(), "LAG 1s TAGS 1 t");
    assert_eq!(guard.run(line), "FENCED");
    assert_eq!(guard.fill("other", "v LAG 1s", &leases[1].token()), "OK");
}

#[test]
fn lag_counts_the_purge_of_an_entry_whatever_the_tags_of_its_fill() {
    for scope in scopes() {
        let guard = Guard::start();
        guard.ok("GUARD.SETJ p:k v TAGS 1 t");
        guard.outlast_lag();
        let reads = ["GUARD.GET p:k HOLD 1h", "GUARD.GET other HOLD 1h"];
        let leases = guard.purge_and(&scope, &reads);
        let line = fill(&leases[0].token(), "LAG 1s");
        assert_eq!(guard.run(line), "FENCED", "{scope:.20}");
        assert_eq!(guard.fill("other", "v LAG 1s", &leases[1].token()), "OK");
    }
}
