//! It refreshes in the background.

use super::prelude::*;

scenarios! {
    readers_get_the_old_value_while_one_refresh_runs on STANDALONE;
    a_batch_gets_old_values_while_they_are_refreshed on STANDALONE;
    a_refresh_runs_in_its_callers_context on STANDALONE, if "context";
    a_refresh_outlives_its_callers_deadline on STANDALONE, if "cancel";
    a_refresh_that_throws_or_panics_harms_nobody on STANDALONE;
}

/// A client, with these keys cached at version 1 and stale.
#[track_caller]
fn with_stale(stage: &Stage, keys: &[&str]) -> Client {
    let client = stage.open_with(json!({"stale_ms": HOUR_MS, "hold_ms": HOUR_MS}));
    stage.cache(&client, keys, &Origin::at(1));
    for key in keys {
        stage.run("GUARD.SOFTDEL", key, "");
    }
    client
}

fn readers_get_the_old_value_while_one_refresh_runs(stage: &mut Stage) {
    let (client, origin) = (with_stale(stage, &["k"]), Origin::at(2).held());
    all_give(&client.herd(50, "k", &origin), 1);
    origin.release();
    stage.wait_for_entry("k", "hit");
    client.get("k", &origin).gives(2);
    origin.expect_loads(1);
}

fn a_batch_gets_old_values_while_they_are_refreshed(stage: &mut Stage) {
    let keys = ["a", "b"];
    let (client, origin) = (with_stale(stage, &keys), Origin::at(2).held());
    (client.get_many(&keys, &origin)).expect(Outcome::all_at(&keys, 1));
    origin.release();
    keys.iter().for_each(|key| stage.wait_for_entry(key, "hit"));
    (client.get_many(&keys, &origin)).expect(Outcome::all_at(&keys, 2));
}

fn a_refresh_runs_in_its_callers_context(stage: &mut Stage) {
    let (client, origin) = (with_stale(stage, &["a", "b", "c"]), Origin::at(2));
    let tenant = |key| client.with(json!({"context": format!("tenant of {key}")}));
    tenant("a").get("a", &origin).gives(1);
    tenant("b").get("b", &origin).gives(1);
    (tenant("c").get_many(&["c"], &origin)).expect(Outcome::all_at(&["c"], 1));
    // Nor may a caller that waited for its lease load in another's context.
    let token = stage.lease("d");
    let waiter = tenant("d").get("d", &origin);
    stage.wait_for_waiters(1);
    stage.run("GUARD.RELEASE", "d", &token);
    waiter.gives(2);

    for load in origin.wait_for_loads(4) {
        let (key, context) = (&load.keys[0], load.context);
        assert!(
            context == format!("tenant of {key}"),
            "the loader of {key} ran in the context {context}"
        );
    }
}

fn a_refresh_outlives_its_callers_deadline(stage: &mut Stage) {
    let (client, origin) = (with_stale(stage, &["k"]), Origin::at(2).held());
    let hurried = client.with(json!({"deadline_ms": 2000}));
    hurried.get("k", &origin).gives(1);
    throughout(2200, "the refresh to keep its lease", || {
        stage.servers.total("guard_loading") == 1
    });
    origin.release();
    stage.wait_for_entry("k", "hit");
}

fn a_refresh_that_throws_or_panics_harms_nobody(stage: &mut Stage) {
    let kinds = ["failure", "answer", "panic"];
    let client = with_stale(stage, &kinds);
    stage.policy("BACKOFF 1ms");
    for kind in kinds {
        let broken = Origin::at(2);
        broken.throw(kind);
        client.get(kind, &broken).gives(1);
        broken.wait_for_loads(1);
        stage.wait_for("guard_loading", 0);
        until("a later refresh to succeed", || {
            client.get(kind, &Origin::at(2)).outcome() == Outcome::Row(2)
        });
    }
}
