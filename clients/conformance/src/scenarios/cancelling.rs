//! Its caller is cancelled, or runs out of time.

use super::prelude::*;

scenarios! {
    a_cancelled_holder_hands_its_lease_on on STANDALONE, if "cancel";
    a_holder_out_of_time_hands_its_lease_on on STANDALONE, if "cancel";
    a_cancelled_waiter_strands_neither_the_others_nor_the_lease on STANDALONE, if "cancel";
    a_lease_that_arrives_after_its_caller_has_gone_is_released on STANDALONE, if "cancel";
    a_cancelled_batch_releases_all_its_leases on STANDALONE, if "cancel";
}

/// A client whose leases end only when it ends them, on a server that remembers a failure.
fn open(stage: &Stage) -> Client {
    stage.policy("BACKOFF 1h");
    stage.open_with(json!({"hold_ms": HOUR_MS}))
}

fn a_cancelled_holder_hands_its_lease_on(stage: &mut Stage) {
    let (client, hung, origin) = (open(stage), Origin::at(1).held(), Origin::at(2));
    let holder = client.get("k", &hung);
    hung.wait_for_loads(1);
    let waiters = client.herd(20, "k", &origin);
    stage.wait_for_waiters(20);
    client.cancel(&holder);
    holder.expect(Outcome::Cancelled);
    all_give(&waiters, 2);
    origin.expect_loads(1);
    stage.expect("guard_failures", 0);
}

fn a_holder_out_of_time_hands_its_lease_on(stage: &mut Stage) {
    let (client, hung, origin) = (open(stage), Origin::at(1).held(), Origin::at(2));
    let holder = client.with(json!({"deadline_ms": 2000})).get("k", &hung);
    until("the holder to load", || {
        hung.count() == 1 || holder.has_ended()
    });
    let waiters = client.herd(20, "k", &origin);
    holder.expect(Outcome::Cancelled);
    all_give(&waiters, 2);
    origin.expect_loads(1);
    stage.expect("guard_failures", 0);
}

fn a_cancelled_waiter_strands_neither_the_others_nor_the_lease(stage: &mut Stage) {
    let (client, unused) = (open(stage), Origin::at(1));
    let token = stage.lease("k");
    let first = client.get("k", &unused);
    stage.wait_for_waiters(1);
    let rest = client.herd(5, "k", &Origin::at(2));
    stage.wait_for_waiters(6);
    client.cancel(&first);
    first.expect(Outcome::Cancelled);
    // The lease goes to the longest waiter, who has gone.
    stage.run("GUARD.RELEASE", "k", &token);
    all_give(&rest, 2);
    unused.expect_loads(0);
}

fn a_lease_that_arrives_after_its_caller_has_gone_is_released(stage: &mut Stage) {
    let client = open(stage);
    client.get("connected", &Origin::at(1)).gives(1);
    stage.wait_for_entry("connected", "hit");
    stage.servers.run("CLIENT PAUSE 60000 WRITE");
    let call = client.get("k", &Origin::at(1).held());
    until("the read to reach the server", || {
        !stage.servers.blocked_in("guard.get").is_empty()
    });
    client.cancel(&call);
    stage.servers.run("CLIENT UNPAUSE");
    call.expect(Outcome::Cancelled);
    stage.open().get("k", &Origin::at(2)).gives(2);
}

fn a_cancelled_batch_releases_all_its_leases(stage: &mut Stage) {
    let (client, hung, keys) = (open(stage), Origin::at(1).held(), keys(5));
    let batch = client.get_many(&keys, &hung);
    hung.wait_for_loads(1);
    client.cancel(&batch);
    batch.expect(Outcome::Cancelled);
    all_give(&client.get_each(&keys, &Origin::at(2)), 2);
    stage.expect("guard_failures", 0);
}
