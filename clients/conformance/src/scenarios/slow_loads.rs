//! Its loader is slow.

use super::prelude::*;

scenarios! {
    a_slow_load_keeps_its_lease_past_the_clients_hold on STANDALONE_AND_CLUSTER;
    a_slow_load_keeps_its_lease_past_the_policys_hold on STANDALONE;
    a_slow_load_keeps_its_lease_past_the_servers_idle_timeout on STANDALONE;
    a_hung_load_loses_its_lease_after_the_load_timeout on STANDALONE;
    a_load_whose_connection_closes_still_answers_and_is_stored on STANDALONE;
}

/// Holds three loads for 4.5 s while another process waits for them: one whose lease came with its
/// read, one that waited for it, and a batch.
#[track_caller]
fn outlast(stage: &Stage, holder: &Client) {
    let (other, origin) = (stage.open(), Origin::at(1).held());
    let token = stage.lease("waited-for");
    let mut calls = holder.get_each(&["read", "waited-for"], &origin);
    stage.wait_for_waiters(1);
    stage.run("GUARD.RELEASE", "waited-for", &token);
    let batch = holder.get_many(&["batched"], &origin);
    origin.wait_for_loads(3);
    calls.extend(other.get_each(&["read", "waited-for", "batched"], &origin));

    throughout(4500, "no lease to lapse while its loader runs", || {
        origin.count() == 3
    });
    origin.release();
    all_give(&calls, 1);
    batch.expect(Outcome::all_at(&["batched"], 1));
    stage.expect("guard_lapses", 0);
}

fn a_slow_load_keeps_its_lease_past_the_clients_hold(stage: &mut Stage) {
    outlast(stage, &stage.open_with(json!({"hold_ms": 3000})));
}

fn a_slow_load_keeps_its_lease_past_the_policys_hold(stage: &mut Stage) {
    stage.policy("HOLD 3s");
    outlast(stage, &stage.open());
}

fn a_slow_load_keeps_its_lease_past_the_servers_idle_timeout(stage: &mut Stage) {
    stage.servers.run("CONFIG SET timeout 2");
    outlast(stage, &stage.open_with(json!({"hold_ms": HOUR_MS})));
}

fn a_hung_load_loses_its_lease_after_the_load_timeout(stage: &mut Stage) {
    let holder = stage.open_with(json!({"hold_ms": 1000, "load_timeout_ms": 1000}));
    let (other, hung) = (stage.open(), Origin::at(1).held());
    stage.policy("BACKOFF 1ms");
    let _ = holder.get("k", &hung);
    hung.wait_for_loads(1);
    // The holder may report a failure, which fails the first waiter.
    until("another caller to load", || {
        other.get("k", &Origin::at(2)).outcome() == Outcome::Row(2)
    });
}

fn a_load_whose_connection_closes_still_answers_and_is_stored(stage: &mut Stage) {
    let (client, origin) = (stage.open(), Origin::at(1).held());
    let call = client.get("k", &origin);
    origin.wait_for_loads(1);
    stage.servers.kill_connections();
    origin.release();
    call.gives(1);
    stage.wait_for_entry("k", "hit");
}
