//! One caller at a time.

use super::prelude::*;

scenarios! {
    a_row_is_loaded_once_until_it_is_invalidated on ALL;
    an_absent_row_is_looked_for_once_until_it_is_inserted on STANDALONE;
    awkward_keys_and_values_come_back_as_they_went_in on STANDALONE_AND_CLUSTER;
    options_beat_the_policy_which_holds_otherwise on STANDALONE;
    a_load_that_an_invalidation_overtakes_answers_but_is_not_stored on STANDALONE;
    a_lagging_loader_does_not_store_a_key_invalidated_within_its_lag on STANDALONE;
    an_undecodable_value_is_reloaded_once_for_all_readers on STANDALONE;
    a_key_of_another_type_is_left_alone on STANDALONE;
    an_open_breaker_keeps_callers_from_the_origin on STANDALONE;
    the_login_and_the_database_hold_on_every_connection on ALL;
    closing_a_client_closes_its_connections on STANDALONE;
}

fn a_row_is_loaded_once_until_it_is_invalidated(stage: &mut Stage) {
    let (one, other, origin, keys) = (stage.open(), stage.open(), Origin::at(1), keys(10));
    all_give(&one.get_each(&keys, &origin), 1);
    origin.write_all(2);
    all_give(&other.get_each(&keys, &origin), 1);
    other.invalidate(&keys).succeeds();
    all_give(&one.get_each(&keys, &origin), 2);
    origin.expect_loads(20);
}

fn an_absent_row_is_looked_for_once_until_it_is_inserted(stage: &mut Stage) {
    let (client, origin) = (stage.open(), Origin::at(1));
    for _ in 0..2 {
        client.get("absent", &origin).expect(Outcome::Nothing);
    }
    origin.expect_loads(1);
    stage.wait_for_entry("absent", "null");
    origin.write("absent", 2);
    client.invalidate(&["absent"]).succeeds();
    client.get("absent", &origin).gives(2);
}

fn awkward_keys_and_values_come_back_as_they_went_in(stage: &mut Stage) {
    let client = stage.open();
    let origin = Origin::at(1).padded(" \"Zoë\" \\ \r\n \0 \u{1f980} null");
    let long = "long".repeat(500);
    let keys = ["a b", "ключ", "{t}a", "{t}b", "{}x", "*", "WAIT", &long];
    for version in [1, 2] {
        all_give(&client.get_each(&keys, &origin), version);
        origin.write_all(version + 1);
        all_give(&client.get_each(&keys, &origin), version);
        (client.get_many(&keys, &origin)).expect(Outcome::all_at(&keys, version));
        client.invalidate(&keys).succeeds();
    }
}

fn options_beat_the_policy_which_holds_otherwise(stage: &mut Stage) {
    stage.policy("TTL 2h JITTER 0");
    let tuned = stage.open_with(json!({"ttl_ms": 5 * HOUR_MS, "stale_ms": HOUR_MS}));
    stage.cache(&tuned, &["tuned"], &Origin::at(1));
    stage.cache(&stage.open(), &["plain"], &Origin::at(1));
    for (key, field, hours) in [
        ("tuned", "fresh_ms", 5),
        ("tuned", "usable_ms", 6),
        ("plain", "usable_ms", 2),
    ] {
        let left = stage.run("GUARD.EXPLAIN", key, "")[field].int() as u64;
        assert!(
            left / HOUR_MS == hours - 1 || left == hours * HOUR_MS,
            "expected {field} of {key} to be {hours} hours, but it is {left}"
        );
    }
}

fn a_load_that_an_invalidation_overtakes_answers_but_is_not_stored(stage: &mut Stage) {
    let (client, old) = (stage.open(), Origin::at(1).held());
    let overtaken = client.get("k", &old);
    old.wait_for_loads(1);
    client.invalidate(&["k"]).succeeds();
    old.release();
    overtaken.gives(1);
    stage.wait_for("guard_fenced", 1);
    client.get("k", &Origin::at(2)).gives(2);
}

fn a_lagging_loader_does_not_store_a_key_invalidated_within_its_lag(stage: &mut Stage) {
    let client = stage.open_with(json!({"lag_ms": SLACK.as_millis() as u64}));
    // A server that is younger than the lag fences every such fill.
    until("a lagging load of a quiet key to be stored", || {
        client.get("quiet", &Origin::at(1)).gives(1);
        stage.peek("quiet") == "hit"
    });
    let fenced = stage.servers.total("guard_fenced");
    client.invalidate(&["k"]).succeeds();
    client.get("k", &Origin::at(1)).gives(1);
    stage.wait_for("guard_fenced", fenced + 1);
    stage.open().get("k", &Origin::at(2)).gives(2);
}

fn an_undecodable_value_is_reloaded_once_for_all_readers(stage: &mut Stage) {
    let (clients, origin) = ([stage.open(), stage.open()], Origin::at(1));
    store_garbage(stage, "k");
    for herd in clients.map(|client| client.herd(25, "k", &origin)) {
        all_give(&herd, 1);
    }
    origin.expect_loads(1);
}

/// Stores a value that is neither UTF-8 nor any codec's.
pub fn store_garbage(stage: &Stage, key: &str) {
    let full_key = stage.full(key);
    let set: [&[u8]; 3] = [b"GUARD.SETJ", full_key.as_bytes(), b"\xc1\xff\xfe\0"];
    stage.primary_for(key).ok(set);
}

fn a_key_of_another_type_is_left_alone(stage: &mut Stage) {
    let client = stage.open();
    stage.run("RPUSH", "list", "precious");
    client.get("list", &Origin::at(1)).fails();
    client.invalidate(&["list"]).fails();
    let list = stage.run("LRANGE", "list", "0 -1");
    assert!(list == "precious", "the list has become {list:?}");
}

fn an_open_breaker_keeps_callers_from_the_origin(stage: &mut Stage) {
    let (client, origin) = (stage.open_with(json!({"wait_ms": 200})), Origin::at(1));
    stage.policy("BREAKER 50% COOLDOWN 1h");
    for key in keys(20) {
        stage.run("GUARD.FAIL", &key, &stage.lease(&key));
    }
    let calls = [client.get("a", &origin), client.get_many(&["b"], &origin)];
    all_end_with(&calls, &Outcome::unavailable("breaker"));
    origin.expect_loads(0);
}

fn the_login_and_the_database_hold_on_every_connection(stage: &mut Stage) {
    stage.servers.run("ACL SETUSER app on >secret ~* &* +@all");
    let is_cluster = stage.servers.address()["topology"] == "cluster";
    let database = if is_cluster { 0 } else { 3 };
    let login = json!({"username": "app", "password": "secret", "database": database});
    let (client, origin, keys) = (stage.open_with(login), Origin::at(1).held(), keys(12));
    let mut calls = client.get_each(&keys, &origin);
    origin.wait_for_loads(12);
    calls.extend(client.get_each(&keys, &origin));
    stage.wait_for_waiters(12);
    let connections = stage.servers.connections_with("cmd=guard.");
    assert!(!connections.is_empty(), "the suite found no connection");
    for line in connections {
        assert!(
            line.contains("user=app") && line.contains(&format!("db={database}")),
            "expected the user app and database {database} on this connection: {line}"
        );
    }
    origin.release();
    all_give(&calls, 1);
}

fn closing_a_client_closes_its_connections(stage: &mut Stage) {
    let (client, origin) = (stage.open(), Origin::at(1).held());
    let calls = client.herd(2, "k", &origin);
    stage.wait_for_waiters(1);
    origin.release();
    all_give(&calls, 1);
    stage.close();
    // The one that asks.
    stage.wait_for("connected_clients", 1);
}
