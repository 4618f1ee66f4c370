//! Another caller loads.

use std::time::Instant;

use super::prelude::*;

scenarios! {
    two_processes_load_their_keys_in_parallel_and_each_once on ALL;
    one_blocked_connection_to_each_primary_serves_all_callers on ALL;
    waiters_do_not_poll on STANDALONE;
    a_value_crosses_the_network_once_for_all_waiters on STANDALONE;
    a_wait_may_outlast_the_drivers_timeout on STANDALONE_AND_CLUSTER;
    hung_keys_hold_up_no_other_key on STANDALONE;
    a_caller_after_an_invalidation_does_not_share_the_older_load on STANDALONE;
    a_caller_after_an_invalidation_is_not_held_up_by_the_older_load on STANDALONE;
    a_lease_won_by_waiting_stays_with_its_loader on STANDALONE_AND_CLUSTER;
    a_waiter_learns_that_there_is_no_such_row on STANDALONE;
    running_out_of_time_never_sends_a_caller_to_the_origin on STANDALONE;
    keys_over_the_budget_load_in_the_order_asked on STANDALONE;
    an_answer_lost_with_its_connection_is_asked_for_again on STANDALONE_AND_CLUSTER;
    a_waiter_takes_over_from_a_process_that_is_killed on STANDALONE;
}

fn two_processes_load_their_keys_in_parallel_and_each_once(stage: &mut Stage) {
    let (clients, origin) = ([stage.open(), stage.open()], Origin::at(1).held());
    let calls = clients.map(|client| client.get_each(&keys(100), &origin));
    origin.wait_for_loads(100);
    origin.release();
    calls.iter().for_each(|calls| all_give(calls, 1));
    origin.expect_loads(100);
}

fn one_blocked_connection_to_each_primary_serves_all_callers(stage: &mut Stage) {
    let (holder, client, origin) = (stage.open(), stage.open(), Origin::at(1).held());
    let (keys, primaries) = (keys(100), stage.servers.primaries().len());
    let mut calls = vec![holder.get_many(&keys, &origin)];
    origin.wait_for_loads(1);
    let connections = stage.servers.total("connected_clients");
    let blocked = stage.servers.total("blocked_clients");
    calls.extend((0..3).flat_map(|_| client.get_each(&keys, &origin)));
    stage.wait_for_waiters(300);

    expect_listeners(stage);
    let blocked = (stage.servers.total("blocked_clients")).saturating_sub(blocked);
    assert!(
        blocked <= 2 * primaries as u64,
        "two clients block {blocked} connections to {primaries} primaries"
    );
    // A pooled driver may have grown its pool.
    let added = (stage.servers.total("connected_clients")).saturating_sub(connections);
    assert!(added < 100, "300 waiters took {added} more connections");
    origin.release();
    all_give(&calls[1..], 1);
}

#[track_caller]
pub fn expect_listeners(stage: &Stage) {
    for primary in stage.servers.primaries() {
        let address = format!("laddr={} ", primary.address());
        until(
            "a connection blocked in GUARD.LISTEN on each primary",
            || {
                let listeners = stage.servers.blocked_in("guard.listen");
                listeners.iter().any(|line| line.contains(&address))
            },
        );
    }
}

/// Has a caller wait for each of 50 keys whose loads never end.
#[track_caller]
fn stuck_callers(stage: &Stage, client: &Client) -> Vec<Call> {
    let keys = keys(50);
    for key in &keys {
        stage.lease(key);
    }
    let calls = client.get_each(&keys, &Origin::at(0));
    stage.wait_for_waiters(50);
    calls
}

fn waiters_do_not_poll(stage: &mut Stage) {
    let calls = stuck_callers(stage, &stage.open());
    let reads = || stage.servers.calls("guard.get") + stage.servers.calls("guard.mget");
    let (start, before) = (Instant::now(), reads());
    throughout(2000, "each waiter to repeat its read once a second", || {
        reads() - before <= 50 * (start.elapsed().as_secs() + 2)
    });
    assert!(!calls.iter().any(|call| call.has_ended()), "a wait ended");
    stage.expect("guard_waiters", 50);
}

fn a_value_crosses_the_network_once_for_all_waiters(stage: &mut Stage) {
    const SIZE: u64 = 100_000;
    let client = stage.open();
    let copies_sent = |key: &String| {
        let origin = Origin::at(1).bulky(SIZE).held();
        let calls = client.herd(21, key, &origin);
        stage.wait_for_waiters(20);
        let before = stage.servers.total("total_net_output_bytes");
        origin.release();
        all_give(&calls, 1);
        (stage.servers.total("total_net_output_bytes") - before) / SIZE
    };
    // A read that is being repeated just as the fill comes gets a copy of its own.
    let copies = keys(5).iter().map(copies_sent).min().unwrap_or_default();
    assert!(copies <= 1, "20 waiters were sent {copies} copies at best");
}

fn a_wait_may_outlast_the_drivers_timeout(stage: &mut Stage) {
    let client = stage.open_with(json!({"timeout_ms": SHORT_TIMEOUT_MS}));
    let (origin, token) = (Origin::at(1), stage.lease("k"));
    let call = client.get("k", &origin);
    stage.wait_for_waiters(1);
    let mut listener = None;
    until("a connection in GUARD.LISTEN", || {
        let line = stage.servers.blocked_in("guard.listen").pop();
        listener = line.and_then(|line| Some(line.split(' ').nth(1)?.to_owned()));
        listener.is_some()
    });
    let listener = format!(" {} ", listener.unwrap_or_default());
    let expected = "the caller to go on waiting on one connection, with a WAIT below the timeout";
    throughout(SHORT_TIMEOUT_MS * 2, expected, || {
        !call.has_ended() && !stage.servers.connections_with(&listener).is_empty()
    });
    stage.run("GUARD.RELEASE", "k", &token);
    call.gives(1);
}

fn hung_keys_hold_up_no_other_key(stage: &mut Stage) {
    let (client, origin) = (stage.open(), Origin::at(1));
    let stuck = stuck_callers(stage, &client);
    client.get("other", &origin).gives(1);
    client.invalidate(&["other"]).succeeds();
    let slow = Origin::at(2).held();
    let calls = client.herd(10, "other", &slow);
    stage.wait_for_waiters(59);
    slow.release();
    all_give(&calls, 2);
    assert!(!stuck.iter().any(|call| call.has_ended()), "a wait ended");
}

/// A load of `k` at version 1 and one at version 2, with an invalidation between them. Each has a
/// waiter, and both waiters are in one process.
fn two_flights(stage: &Stage) -> [(Origin, Call); 2] {
    let (holder, client) = (stage.open(), stage.open());
    [1, 2].map(|version| {
        let origin = Origin::at(version).held();
        stage.run("GUARD.DEL", "k", "");
        let _ = holder.get("k", &origin);
        origin.wait_for_loads(1);
        let waiter = client.get("k", &origin);
        stage.wait_for_waiters(version);
        (origin, waiter)
    })
}

fn a_caller_after_an_invalidation_does_not_share_the_older_load(stage: &mut Stage) {
    let [(older, early), (newer, late)] = two_flights(stage);
    older.release();
    early.gives(1);
    newer.release();
    late.gives(2);
}

fn a_caller_after_an_invalidation_is_not_held_up_by_the_older_load(stage: &mut Stage) {
    let [_, (newer, late)] = two_flights(stage);
    newer.release();
    late.gives(2);
}

fn a_lease_won_by_waiting_stays_with_its_loader(stage: &mut Stage) {
    let (client, origin) = (stage.open(), Origin::at(1).held());
    let token = stage.lease("k");
    let calls = client.herd(20, "k", &origin);
    stage.wait_for_waiters(20);
    stage.run("GUARD.RELEASE", "k", &token);
    origin.wait_for_loads(1);
    stage.wait_for_waiters(19);
    // Long enough for the reads to be repeated.
    throughout(1500, "one load", || origin.count() == 1);
    origin.release();
    all_give(&calls, 1);
    stage.expect("guard_lapses", 0);
}

fn a_waiter_learns_that_there_is_no_such_row(stage: &mut Stage) {
    let origin = Origin::at(1).held();
    let calls = stage.open().herd(5, "absent", &origin);
    stage.wait_for_waiters(4);
    origin.release();
    all_end_with(&calls, &Outcome::Nothing);
    origin.expect_loads(1);
}

fn running_out_of_time_never_sends_a_caller_to_the_origin(stage: &mut Stage) {
    let clients = [0, 100].map(|wait| stage.open_with(json!({"wait_ms": wait})));
    let origin = Origin::at(1);
    stage.policy("MAXLOADS 1");
    stage.lease("leased");
    for client in clients {
        for (key, reason) in [("leased", "loading"), ("other", "limit")] {
            let mut calls = client.herd(5, key, &origin);
            calls.push(client.get_many(&[key], &origin));
            all_end_with(&calls, &Outcome::unavailable(reason));
        }
    }
    origin.expect_loads(0);
}

fn keys_over_the_budget_load_in_the_order_asked(stage: &mut Stage) {
    let (client, origin, keys) = (stage.open(), Origin::at(1), keys(50));
    stage.policy("MAXLOADS 1");
    let token = stage.lease("first");
    let mut calls = Vec::new();
    for key in &keys {
        calls.push(client.get(key, &origin));
        stage.wait_for("guard_queued", calls.len() as u64);
    }
    stage.run("GUARD.RELEASE", "first", &token);
    all_give(&calls, 1);
    let order: Vec<_> = (origin.loads().into_iter().flat_map(|load| load.keys)).collect();
    assert!(order == keys, "the keys loaded in the order {order:?}");
}

fn an_answer_lost_with_its_connection_is_asked_for_again(stage: &mut Stage) {
    let (client, origin) = (stage.open(), Origin::at(1));
    let token = stage.lease("absent");
    let calls = client.herd(10, "absent", &origin);
    stage.wait_for_waiters(10);
    let fill = format!("GUARD.SETNULL {} LEASE {token}", stage.full("absent"));
    let mut other = stage.primary_for("absent").connect();
    other.pipeline([&fill, "CLIENT KILL TYPE normal"]);
    all_end_with(&calls, &Outcome::Nothing);
    origin.expect_loads(0);
}

fn a_waiter_takes_over_from_a_process_that_is_killed(stage: &mut Stage) {
    let (client, hung) = (stage.open(), Origin::at(1).held());
    let (holder, process) = stage.open_apart(json!({"hold_ms": HOUR_MS}));
    // One lease comes with the reply to a read, and one through the inbox.
    let token = stage.lease("waited-for");
    let _ = holder.get_each(&["read", "waited-for"], &hung);
    stage.wait_for_waiters(1);
    stage.run("GUARD.RELEASE", "waited-for", &token);
    hung.wait_for_loads(2);

    let calls = client.get_each(&["read", "waited-for"], &Origin::at(2));
    stage.wait_for_waiters(2);
    process.kill();
    all_give(&calls, 2);
}
