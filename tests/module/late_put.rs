//! `LAG` without a lease: a put that may be late.

use crate::support::*;

const PUT: &str = "GUARD.SETJ p:k late LAG 1s TAGS 1 t";

/// A server that has held `p:k` for longer than the `LAG` of these tests.
fn settled() -> Guard {
    let guard = Guard::start();
    guard.ok("GUARD.SETJ p:k v STALE 1h");
    guard.outlast_lag();
    guard
}

#[test]
fn a_put_on_a_quiet_key_is_stored_with_its_tags() {
    let guard = settled();
    guard.run("GUARD.DEL other");
    guard.purge("TAGS 1 u");
    guard.purge("PREFIX q:");
    guard.ok(PUT);
    assert_eq!(guard.run("GUARD.GET p:k"), "hit late");
    assert_eq!(guard.explain("p:k", "tags"), 1);
}

#[test]
fn a_put_that_something_overtook_deletes_the_key() {
    for write in ["SOFTDEL p:k", "SETJ p:k newer LAG 1s", "PURGE TAGS 1 t"] {
        let replies = settled().pipeline([&format!("GUARD.{write}"), PUT, "EXISTS p:k"]);
        assert_eq!(replies[1..], ["FENCED", "0"], "{write}");
    }
}

#[test]
fn a_server_that_cannot_tell_deletes_the_key() {
    let guard = Guard::start();
    for put in ["GUARD.SETJ k v LAG 1h", "GUARD.SETNULL k LAG 1h"] {
        guard.ok("SET k plain");
        assert_eq!(guard.pipeline([put, "EXISTS k"]), ["FENCED", "0"]);
    }
}

#[test]
fn a_put_that_is_too_late_fences_a_load_and_answers_nobody() {
    let guard = Guard::start();
    let (token, waiter) = (guard.lease("k"), guard.waiter("k"));
    assert_eq!(guard.run("GUARD.SETJ k late LAG 1h"), "FENCED");
    assert_eq!(guard.fill("k", "loaded", &token), "FENCED");
    assert_eq!(waiter.read(), "hit loaded");
}

#[test]
fn a_put_that_is_too_late_still_teaches_the_gate() {
    let guard = Guard::start();
    guard.seal_gate("p:", [1]);
    assert_eq!(guard.run("GUARD.SETJ p:2 v LAG 1h"), "FENCED");
    assert_eq!(guard.rejected("p:", 2..3), 0);
    assert_eq!(guard.rejected("p:", 3..4), 1);
}

#[test]
fn with_memory_full_a_put_deletes_the_key() {
    let guard = settled();
    guard.ok("CONFIG SET maxmemory 1");
    assert_eq!(guard.pipeline([PUT, "EXISTS p:k"]), ["FENCED", "0"]);
}
