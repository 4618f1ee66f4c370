//! Redis is down.

use std::time::Instant;

use guard_testkit::Server;

use super::prelude::*;

scenarios! {
    a_dead_server_is_answered_for_within_the_timeout_and_then_rejoined on STANDALONE;
    a_hung_server_is_answered_for_within_the_timeout_and_then_rejoined on STANDALONE;
    a_key_has_one_load_at_a_time_and_callers_share_only_a_later_one on STANDALONE;
    a_key_has_one_load_at_a_time_in_batches_too on STANDALONE;
    loads_over_the_cap_are_refused on STANDALONE;
    a_cap_of_zero_refuses_every_load on STANDALONE;
    a_cancelled_load_frees_its_key_and_its_place_under_the_cap on STANDALONE, if "cancel";
    a_load_from_before_the_outage_still_answers on STANDALONE;
    waiters_on_a_server_that_dies_move_on on STANDALONE;
    waiters_on_a_server_that_hangs_move_on on STANDALONE;
    a_client_starts_while_redis_is_down on STANDALONE;
    a_closed_connection_is_no_outage on ALL;
    a_pause_of_the_application_is_no_outage on STANDALONE;
    a_dead_node_affects_only_its_own_keys on CLUSTER;
    a_hung_node_affects_only_its_own_keys on CLUSTER;
    a_dead_sentinel_is_no_outage on SENTINEL;
}

fn open(stage: &Stage, cap: u64) -> Client {
    let settings = json!({"timeout_ms": SHORT_TIMEOUT_MS, "outage_loads": cap, "hold_ms": HOUR_MS});
    stage.open_with(settings)
}

/// A client that has had the time to find its server dead.
#[track_caller]
fn in_outage(stage: &mut Stage, cap: u64) -> Client {
    let client = open(stage, cap);
    stage.cache(&client, &["before"], &Origin::at(1));
    stage.servers.first().kill();
    for call in client.get_each(&keys(3), &Origin::at(1)) {
        call.outcome();
    }
    client
}

/// Waits until what the client loads is stored again.
#[track_caller]
pub fn wait_for_fills(stage: &Stage, client: &Client, key: &str) {
    stage.run("GUARD.DEL", key, "");
    until("the client to store what it loads again", || {
        client.get(key, &Origin::at(9)).outcome() == Outcome::Row(9) && stage.peek(key) == "hit"
    });
}

#[track_caller]
fn expect_answers_despite(stage: &mut Stage, fault: fn(&mut Server)) -> Client {
    let client = open(stage, 8);
    stage.cache(&client, &["before"], &Origin::at(1));
    fault(stage.servers.first());
    let (origin, keys) = (Origin::at(2), keys(20));
    let (read, write) = (client.get("k", &origin), client.invalidate(&["other"]));
    within(SHORT_TIMEOUT, "a read and an invalidation to end", || {
        read.has_ended() && write.has_ended()
    });
    read.gives(2);
    write.fails();
    let start = Instant::now();
    for key in &keys {
        client.get(key, &origin).gives(2);
        assert!(
            start.elapsed() < SHORT_TIMEOUT * 3 + SLACK,
            "each read sits out the timeout, though the server is known to be down"
        );
    }
    (client.get_many(&keys, &origin)).expect(Outcome::all_at(&keys, 2));
    client
}

fn a_dead_server_is_answered_for_within_the_timeout_and_then_rejoined(stage: &mut Stage) {
    let client = expect_answers_despite(stage, Server::kill);
    stage.servers.first().restart();
    wait_for_fills(stage, &client, "k");
}

fn a_hung_server_is_answered_for_within_the_timeout_and_then_rejoined(stage: &mut Stage) {
    let client = expect_answers_despite(stage, Server::pause);
    stage.servers.first().resume();
    wait_for_fills(stage, &client, "after");
    // The server has now answered the reads that timed out, with leases that nobody holds.
    stage.wait_for("guard_loading", 0);
}

fn a_key_has_one_load_at_a_time_and_callers_share_only_a_later_one(stage: &mut Stage) {
    let (client, origin) = (in_outage(stage, 8), Origin::at(1).held());
    let first = client.get("k", &origin);
    origin.wait_for_loads(1);
    origin.write_all(2);
    let later = client.herd(50, "k", &origin);
    for loads in [1, 2] {
        origin.wait_for_loads(loads);
        throughout(700, "one load of a key at a time", || {
            origin.count() == loads
        });
        origin.finish_held();
    }
    origin.release();
    first.gives(1);
    all_give(&later, 2);
    let loads = origin.count();
    assert!(loads < 25, "51 callers of one key took {loads} loads");
}

fn a_key_has_one_load_at_a_time_in_batches_too(stage: &mut Stage) {
    let (client, origin) = (in_outage(stage, 50), Origin::at(1).held());
    let first = client.get_many(&["a", "b"], &origin);
    origin.wait_for_loads(1);
    origin.write_all(2);
    let orders = [["a", "b", "absent"], ["absent", "b", "a"]];
    let batches: Vec<_> = (0..20)
        .map(|n| client.get_many(&orders[n % 2], &origin))
        .collect();
    let single = client.get("a", &origin);
    throughout(700, "one load of a key at a time", || {
        (origin.loads()[1..].iter()).all(|load| load.keys == ["absent"])
    });
    origin.release();
    first.expect(Outcome::all_at(&["a", "b"], 1));
    all_end_with(&batches, &Outcome::all_at(&["a", "b"], 2));
    single.gives(2);
}

fn loads_over_the_cap_are_refused(stage: &mut Stage) {
    let (client, origin) = (in_outage(stage, 3), Origin::at(1).held());
    let admitted = client.get_each(&keys(3), &origin);
    origin.wait_for_loads(3);
    let mut excess = client.herd(20, "excess", &origin);
    excess.push(client.get_many(&["x", "y"], &origin));
    all_end_with(&excess, &Outcome::unavailable("outage"));
    origin.release();
    all_give(&admitted, 1);
    origin.expect_loads(3);
    client.get("excess", &origin).gives(1);
}

fn a_cap_of_zero_refuses_every_load(stage: &mut Stage) {
    let (client, origin) = (in_outage(stage, 0), Origin::at(1));
    let calls = [client.get("k", &origin), client.get_many(&["a"], &origin)];
    all_end_with(&calls, &Outcome::unavailable("outage"));
    origin.expect_loads(0);
}

fn a_cancelled_load_frees_its_key_and_its_place_under_the_cap(stage: &mut Stage) {
    let (client, hung) = (in_outage(stage, 1), Origin::at(1).held());
    let first = client.get("k", &hung);
    hung.wait_for_loads(1);
    let next = client.get("k", &Origin::at(2));
    client.cancel(&first);
    first.expect(Outcome::Cancelled);
    next.gives(2);
}

fn a_load_from_before_the_outage_still_answers(stage: &mut Stage) {
    let (client, origin) = (open(stage, 0), Origin::at(1).held());
    let (single, batch) = (client.get("k", &origin), client.get_many(&["a"], &origin));
    origin.wait_for_loads(2);
    stage.servers.first().kill();
    origin.release();
    single.gives(1);
    batch.expect(Outcome::all_at(&["a"], 1));
}

#[track_caller]
fn expect_waiters_to_move_on(stage: &mut Stage, fault: fn(&mut Server)) {
    let client = open(stage, 8);
    stage.lease("k");
    let calls = client.herd(10, "k", &Origin::at(1));
    stage.wait_for_waiters(10);
    fault(stage.servers.first());
    within(SHORT_TIMEOUT + NOTICE, "the waiters to be answered", || {
        calls.iter().all(|call| call.has_ended())
    });
    all_give(&calls, 1);
}

fn waiters_on_a_server_that_dies_move_on(stage: &mut Stage) {
    expect_waiters_to_move_on(stage, Server::kill);
}

fn waiters_on_a_server_that_hangs_move_on(stage: &mut Stage) {
    expect_waiters_to_move_on(stage, Server::pause);
}

fn a_client_starts_while_redis_is_down(stage: &mut Stage) {
    stage.servers.first().kill();
    let client = open(stage, 8);
    client.get("k", &Origin::at(1)).gives(1);
    stage.servers.first().restart();
    wait_for_fills(stage, &client, "k");
}

fn a_closed_connection_is_no_outage(stage: &mut Stage) {
    let (client, origin) = (stage.open_with(json!({"outage_loads": 0})), Origin::at(1));
    // Keys of every node, so that no connection is killed while it is being made.
    let keys = keys(12);
    for _ in 0..2 {
        stage.cache(&client, &keys, &origin);
        stage.servers.kill_connections();
        all_give(&client.get_each(&keys, &Origin::at(2)), 1);
        stage.servers.kill_connections();
        client.invalidate(&keys).succeeds();
    }
}

fn a_pause_of_the_application_is_no_outage(stage: &mut Stage) {
    let settings = json!({"timeout_ms": SHORT_TIMEOUT_MS, "outage_loads": 0});
    let (client, process) = stage.open_apart(settings);
    let (keys, origin) = (keys(20), Origin::at(2));
    stage.cache(&stage.open(), &keys, &Origin::at(1));
    all_give(&client.get_each(&keys, &origin), 1);
    // Holds the replies back until the application has stopped.
    stage.servers.run("CLIENT PAUSE 60000 WRITE");
    let reads = client.get_each(&keys, &origin);
    until("a read to reach the server", || {
        (["guard.get", "guard.mget"].iter()).any(|read| !stage.servers.blocked_in(read).is_empty())
    });
    process.freeze(|| {
        stage.servers.run("CLIENT UNPAUSE");
        throughout(
            2 * SHORT_TIMEOUT_MS,
            "the application to stand still",
            || !reads.iter().any(Call::has_ended),
        );
    });
    all_give(&reads, 1);
    all_give(&client.get_each(&keys, &origin), 1);
}

#[track_caller]
fn expect_other_nodes_to_carry_on(stage: &mut Stage, fault: fn(&mut Server)) {
    let (client, origin) = (open(stage, 8), Origin::at(1));
    let (lost, spared) = (
        stage.keys_on_first::<4>(true),
        stage.keys_on_first::<4>(false),
    );
    let both = [lost.clone(), spared.clone()].concat();
    stage.cache(&client, &both, &origin);
    fault(stage.servers.first());
    origin.write_all(2);

    all_give(&client.get_each(&lost, &origin), 2);
    all_give(&client.get_each(&spared, &origin), 1);
    let version = |key| if lost.contains(key) { 2 } else { 1 };
    let rows = Outcome::rows(both.iter().map(|key| (key, version(key))));
    client.get_many(&both, &origin).expect(rows);

    client.invalidate(&both).fails();
    for key in &spared {
        stage.wait_for_entry(key, "miss");
    }
    stage.cache(&client, &spared, &origin);
    client.invalidate(&spared).succeeds();
}

fn a_dead_node_affects_only_its_own_keys(stage: &mut Stage) {
    expect_other_nodes_to_carry_on(stage, Server::kill);
}

fn a_hung_node_affects_only_its_own_keys(stage: &mut Stage) {
    expect_other_nodes_to_carry_on(stage, Server::pause);
}

fn a_dead_sentinel_is_no_outage(stage: &mut Stage) {
    let (earlier, origin) = (open(stage, 0), Origin::at(1));
    stage.cache(&earlier, &["k"], &origin);
    stage.servers.sentinels().sentinels[0].kill();
    let later = open(stage, 0);
    throughout(1500, "hits", || {
        [&earlier, &later].map(|it| it.get("k", &origin).outcome()) == [1, 1].map(Outcome::Row)
    });
}
