//! Redis refuses writes, and invalidations fail.

use super::outages::wait_for_fills;
use super::prelude::*;

scenarios! {
    a_server_that_refuses_writes_goes_on_serving_hits on STANDALONE_AND_CLUSTER;
    a_full_server_serves_hits_answers_misses_and_invalidates on STANDALONE;
    a_failed_invalidation_is_reported_hides_the_old_value_and_is_retried on ALL;
    a_failed_invalidation_outlives_an_outage on STANDALONE;
    failed_invalidations_past_the_bound_become_a_purge on STANDALONE;
    a_key_that_is_refused_for_good_holds_up_no_other on STANDALONE;
    an_invalidation_may_be_larger_than_one_command on STANDALONE;
}

fn a_server_that_refuses_writes_goes_on_serving_hits(stage: &mut Stage) {
    let (client, origin, keys) = (stage.open(), Origin::at(2), keys(20));
    stage.cache(&client, &keys, &Origin::at(1));
    stage.servers.refuse_writes(true);
    for n in 0..5 {
        client.invalidate(&[format!("written{n}")]).fails();
        client.get(&format!("missing{n}"), &origin).gives(2);
        all_give(&client.get_each(&keys, &origin), 1);
        (client.get_many(&keys, &origin)).expect(Outcome::all_at(&keys, 1));
    }
}

fn a_full_server_serves_hits_answers_misses_and_invalidates(stage: &mut Stage) {
    let (client, origin) = (stage.open_with(json!({"hold_ms": HOUR_MS})), Origin::at(2));
    stage.cache(&client, &["k"], &Origin::at(1));
    (stage.servers).run("CONFIG SET maxmemory 1 maxmemory-policy noeviction");
    client.get("missing", &origin).gives(2);
    client.get("missing", &origin).gives(2);
    client.get("k", &origin).gives(1);
    client.invalidate(&["k"]).succeeds();
    client.get("k", &origin).gives(2);
}

fn a_failed_invalidation_is_reported_hides_the_old_value_and_is_retried(stage: &mut Stage) {
    let (client, origin) = (stage.open(), Origin::at(2));
    stage.cache(&client, &["k", "other"], &Origin::at(1));
    stage.servers.refuse_writes(true);
    client.invalidate(&["k"]).fails();
    client.get("k", &origin).gives(2);
    let batch = client.get_many(&["k", "other"], &origin);
    batch.expect(Outcome::rows([("k", 2), ("other", 1)]));

    stage.servers.refuse_writes(false);
    stage.wait_for_entry("k", "miss");
    wait_for_fills(stage, &client, "k");
}

fn a_failed_invalidation_outlives_an_outage(stage: &mut Stage) {
    let client = stage.open_with(json!({"timeout_ms": SHORT_TIMEOUT_MS}));
    stage.cache(&client, &["k", "other"], &Origin::at(1));
    stage
        .servers
        .first()
        .ok(["CONFIG", "SET", "save", "3600 1"]);
    stage.servers.first().stop();
    client.invalidate(&["k"]).fails();
    stage.servers.first().restart();
    stage.wait_for_entry("k", "miss");
    stage.wait_for_entry("other", "hit");
}

fn failed_invalidations_past_the_bound_become_a_purge(stage: &mut Stage) {
    let (client, bound) = (stage.open(), stage.wire.adapter.pending_keys());
    let keys = keys(bound + bound / 2);
    let sample = [&keys[0], &keys[bound], &keys[keys.len() - 1]];
    stage.cache(&client, &sample, &Origin::at(1));
    stage.cache(&client, &["k-unnamed"], &Origin::at(1));
    stage.run("SET", "k-plain", "precious");
    stage.servers.first().ok("GUARD.SETJ elsewhere:k 1");

    stage.servers.refuse_writes(true);
    for keys in keys.chunks(5000) {
        client.invalidate(keys).fails();
    }
    all_give(&client.get_each(&sample, &Origin::at(2)), 2);
    stage.servers.refuse_writes(false);
    for key in sample {
        stage.wait_for_entry(key, "miss");
    }
    let purges = stage.servers.calls("guard.purge");
    assert!(purges > 0, "the client kept more keys than `pending_keys`");
    assert!(
        stage.run("GET", "k-plain", "") == "precious"
            && stage.servers.first().run("GUARD.PEEK elsewhere:k") == "hit 1",
        "the purge took keys that are not the client's entries"
    );
    wait_for_fills(stage, &client, &keys[0]);
}

fn a_key_that_is_refused_for_good_holds_up_no_other(stage: &mut Stage) {
    let (reader, sound) = (stage.open(), ["k-before", "k-after"]);
    let rules = format!("~{} &* +@all", stage.full("k*"));
    (stage.servers).run(&format!("ACL SETUSER app on >secret {rules}"));
    let writer = stage.open_with(json!({"username": "app", "password": "secret"}));
    stage.run("RPUSH", "k-list", "precious");
    for refused in ["k-list", "forbidden"] {
        for retried in [false, true] {
            stage.cache(&reader, &sound, &Origin::at(1));
            stage.servers.refuse_writes(retried);
            writer.invalidate(&[sound[0], refused, sound[1]]).fails();
            stage.servers.refuse_writes(false);
            sound
                .iter()
                .for_each(|key| stage.wait_for_entry(key, "miss"));
            // Until then a retry could still take what the next round stores.
            sound
                .iter()
                .for_each(|key| wait_for_fills(stage, &writer, key));
            writer.invalidate(&sound).succeeds();
        }
    }
}

fn an_invalidation_may_be_larger_than_one_command(stage: &mut Stage) {
    // One command takes 16 MiB of keys.
    let long = |key| format!("{key}{}", "-".repeat(30_000));
    let keys: Vec<_> = keys(600).into_iter().map(long).collect();
    let (client, sample) = (stage.open(), [&keys[0], &keys[599]]);
    all_give(&client.get_each(&sample, &Origin::at(1)), 1);
    client.invalidate(&keys).succeeds();
    all_give(&client.get_each(&sample, &Origin::at(2)), 2);
}
