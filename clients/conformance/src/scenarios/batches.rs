//! Many keys in one call.

use std::time::Duration;

use super::prelude::*;

scenarios! {
    a_batch_loads_only_its_missing_keys_in_one_call on ALL;
    a_batch_may_be_larger_than_one_command on STANDALONE;
    a_batch_sends_its_fills_without_waiting_for_each on STANDALONE;
    a_batch_fills_its_own_keys_before_it_waits_for_others on STANDALONE_AND_CLUSTER;
    overlapping_batches_load_each_key_once on STANDALONE_AND_CLUSTER;
    a_batch_reloads_what_it_cannot_decode on STANDALONE;
}

fn a_batch_loads_only_its_missing_keys_in_one_call(stage: &mut Stage) {
    let (client, origin) = (stage.open(), Origin::at(2));
    stage.cache(&client, &["cached"], &Origin::at(1));
    for _ in 0..2 {
        let batch = client.get_many(&["a", "cached", "absent", "b", "a"], &origin);
        batch.expect(Outcome::rows([("a", 2), ("b", 2), ("cached", 1)]));
    }
    (client.get_many(&keys(0), &origin)).expect(Outcome::all_at(&keys(0), 0));
    origin.expect_loads(1);
    let loaded = &origin.loads()[0].keys;
    assert!(*loaded == ["a", "absent", "b"], "the loader got {loaded:?}");
}

fn a_batch_may_be_larger_than_one_command(stage: &mut Stage) {
    let (client, origin, keys) = (stage.open(), Origin::at(1), keys(10_001));
    (client.get_many(&keys, &origin)).expect(Outcome::all_at(&keys, 1));
    stage.wait_for("guard_fills", 10_001);
    // The server gives 3,000 leases at a time.
    let loads = origin.count();
    assert!(loads <= 20, "10,001 keys took {loads} calls of the loader");
}

fn a_batch_sends_its_fills_without_waiting_for_each(stage: &mut Stage) {
    const SIZE: u64 = 4000;
    let (origin, keys) = (Origin::at(1).bulky(SIZE).held(), keys(100));
    let batch = stage.open().get_many(&keys, &origin);
    origin.wait_for_loads(1);
    stage.servers.run("CLIENT PAUSE 60000 WRITE");
    origin.release();
    let unread = |line: &String| {
        let bytes = line.split(' ').find_map(|word| word.strip_prefix("qbuf="));
        bytes.and_then(|bytes| bytes.parse().ok()).unwrap_or(0)
    };
    within(
        Duration::from_secs(1),
        "the fills to be sent while the first has no reply",
        || {
            let connections = stage.servers.connections_with("");
            connections.iter().map(unread).sum::<u64>() > 20 * SIZE
        },
    );
    stage.servers.run("CLIENT UNPAUSE");
    batch.expect(Outcome::all_at(&keys, 1));
}

fn a_batch_fills_its_own_keys_before_it_waits_for_others(stage: &mut Stage) {
    let (client, origin, slow) = (stage.open(), Origin::at(1), Origin::at(2).held());
    let (token, _) = (stage.lease("released"), stage.open().get("filled", &slow));
    slow.wait_for_loads(1);
    let batch = client.get_many(&["filled", "own", "released"], &origin);
    stage.wait_for_entry("own", "hit");
    // A lease that it wins by waiting must not sit idle either.
    stage.run("GUARD.RELEASE", "released", &token);
    stage.wait_for_entry("released", "hit");
    slow.release();
    batch.expect(Outcome::rows([("filled", 2), ("own", 1), ("released", 1)]));
    origin.expect_loads(2);
}

fn overlapping_batches_load_each_key_once(stage: &mut Stage) {
    let (clients, origin, mut keys) = ([stage.open(), stage.open()], Origin::at(1), keys(40));
    let mut batches = Vec::new();
    for n in 0..20 {
        keys.rotate_left(7);
        let wanted = &keys[..25];
        let batch = clients[n % 2].get_many(wanted, &origin);
        batches.push((batch, Outcome::all_at(wanted, 1)));
    }
    for (batch, rows) in batches {
        batch.expect(rows);
    }
    let loaded: usize = origin.loads().iter().map(|load| load.keys.len()).sum();
    assert!(loaded == 40, "40 keys were loaded {loaded} times");
}

fn a_batch_reloads_what_it_cannot_decode(stage: &mut Stage) {
    let client = stage.open();
    stage.cache(&client, &["sound"], &Origin::at(1));
    super::reading::store_garbage(stage, "garbled");
    let batch = client.get_many(&["garbled", "sound"], &Origin::at(2));
    batch.expect(Outcome::rows([("garbled", 2), ("sound", 1)]));
}
