//! Its loader throws.

use super::prelude::*;

scenarios! {
    a_failure_of_the_origin_fails_the_waiters_at_once on STANDALONE;
    an_exception_that_is_an_answer_lets_the_next_caller_load on STANDALONE;
    each_caller_gets_the_answer_that_its_own_loader_throws on STANDALONE;
    a_panic_strands_no_waiter on STANDALONE;
    a_batch_that_fails_ends_all_its_leases on STANDALONE;
}

/// Has a loader throw while callers in two processes wait to read `next`, and gives their calls.
#[track_caller]
fn throw_at_waiters(stage: &Stage, kind: &'static str, next: &Origin) -> Vec<Call> {
    stage.policy("BACKOFF 1h");
    let (client, origin) = (
        stage.open_with(json!({"hold_ms": HOUR_MS})),
        Origin::at(1).held(),
    );
    let holder = client.get("k", &origin);
    origin.wait_for_loads(1);
    let mut waiters = client.herd(10, "k", next);
    waiters.extend(stage.open().herd(10, "k", next));
    stage.wait_for_waiters(20);
    origin.throw(kind);
    holder.expect(Outcome::Thrown);
    waiters
}

fn a_failure_of_the_origin_fails_the_waiters_at_once(stage: &mut Stage) {
    let next = Origin::at(2);
    let waiters = throw_at_waiters(stage, "failure", &next);
    all_end_with(&waiters, &Outcome::unavailable("failed"));
    next.expect_loads(0);
    stage.expect("guard_failures", 1);
    stage.expect("guard_fills", 0);
}

fn an_exception_that_is_an_answer_lets_the_next_caller_load(stage: &mut Stage) {
    let next = Origin::at(2);
    all_give(&throw_at_waiters(stage, "answer", &next), 2);
    next.expect_loads(1);
    stage.expect("guard_failures", 0);
}

fn each_caller_gets_the_answer_that_its_own_loader_throws(stage: &mut Stage) {
    let next = Origin::at(2);
    next.throw("answer");
    all_end_with(&throw_at_waiters(stage, "answer", &next), &Outcome::Thrown);
    stage.expect("guard_failures", 0);
}

fn a_panic_strands_no_waiter(stage: &mut Stage) {
    // Whether a panic is a failure of the origin is for each language to say.
    let fair = [Outcome::Row(2), Outcome::unavailable("failed")];
    for waiter in throw_at_waiters(stage, "panic", &Origin::at(2)) {
        let outcome = waiter.outcome();
        assert!(fair.contains(&outcome), "{waiter} got {outcome:?}");
    }
}

fn a_batch_that_fails_ends_all_its_leases(stage: &mut Stage) {
    let (client, origin) = (stage.open_with(json!({"hold_ms": HOUR_MS})), Origin::at(1));
    origin.throw("failure");
    client.get_many(&keys(5), &origin).expect(Outcome::Thrown);
    stage.wait_for("guard_failures", 5);
    origin.throw("answer");
    (client.get_many(&["a", "b"], &origin)).expect(Outcome::Thrown);
    stage.wait_for("guard_releases", 2);
}
