//! Keeping a gate built.

use guard_testkit::Server;

use super::prelude::*;
use super::slots::slot_to_move;

scenarios! {
    a_gate_keeps_absent_ids_from_the_origin_and_passes_real_ones on ALL, if "gate";
    the_scan_starts_once_every_primary_has_begun on CLUSTER, if "gate";
    keepers_build_once_between_them on STANDALONE, if "gate";
    a_scan_that_fails_or_is_empty_seals_nothing_and_is_tried_again on STANDALONE, if "gate";
    a_gate_is_rebuilt_after_a_restart on STANDALONE, if "gate";
    a_gate_is_rebuilt_after_clearing on STANDALONE, if "gate";
    a_gate_is_rebuilt_after_a_failover on REPLICATED, if "gate";
    a_gate_is_rebuilt_after_a_slot_moves on CLUSTER, if "gate";
}

fn keep(stage: &Stage, ids: &Origin) -> Client {
    stage.open_listing(json!({"gate": true, "timeout_ms": SHORT_TIMEOUT_MS}), ids)
}

fn real_ids() -> Origin {
    Origin::at(1).listing(&keys(300))
}

/// A field of `GUARD.GATE INFO`, if the server has the gate and the field is not nil.
fn gate_field(stage: &Stage, server: &Server, field: &str) -> Option<String> {
    let info = server.run(["GUARD.GATE", "INFO", stage.prefix()]);
    (info != "(nil)" && info[field] != "(nil)").then(|| info[field].to_string())
}

#[track_caller]
fn expect_gate(stage: &Stage, client: &Client) {
    let junk: Vec<_> = (0..30).map(|n| format!("{{t}}junk{n}")).collect();
    let junk = [junk, (0..30).map(|n| format!("junk{n}")).collect()].concat();
    until("a sealed gate for every slot", || {
        (junk.iter()).all(|id| stage.run("GUARD.EXPLAIN", id, "")["gate"] == "reject")
    });
    let (origin, real) = (Origin::at(1), keys(300));
    until("the gate to keep junk from the origin", || {
        client.get(&junk[0], &origin).outcome() == Outcome::Nothing
    });
    (client.get_many(&real, &origin)).expect(Outcome::all_at(&real, 1));
}

fn a_gate_keeps_absent_ids_from_the_origin_and_passes_real_ones(stage: &mut Stage) {
    let client = keep(stage, &real_ids());
    expect_gate(stage, &client);
    client.invalidate(&["inserted"]).succeeds();
    client.get("inserted", &Origin::at(2)).gives(2);
}

fn the_scan_starts_once_every_primary_has_begun(stage: &mut Stage) {
    let ids = real_ids().held();
    let client = keep(stage, &ids);
    ids.wait_for_loads(1);
    for node in stage.servers.all() {
        let build = gate_field(stage, node, "building");
        assert!(build.is_some(), "a primary has not begun when the scan has");
    }
    // The scan misses this row.
    client.invalidate(&["inserted"]).succeeds();
    ids.release();
    expect_gate(stage, &client);
    client.get("inserted", &Origin::at(2)).gives(2);
    ids.expect_loads(1);
}

fn keepers_build_once_between_them(stage: &mut Stage) {
    let ids = real_ids().held();
    let [client, _] = [keep(stage, &ids), keep(stage, &ids)];
    ids.wait_for_loads(1);
    throughout(600, "one scan while it runs", || ids.count() == 1);
    ids.release();
    expect_gate(stage, &client);
    throughout(600, "no scan for a sealed gate", || ids.count() == 1);
}

fn a_scan_that_fails_or_is_empty_seals_nothing_and_is_tried_again(stage: &mut Stage) {
    let ids = Origin::at(1).held();
    let client = keep(stage, &ids);
    ids.wait_for_loads(1);
    ids.finish_held();
    ids.wait_for_loads(2);
    client.get("after-empty", &Origin::at(1)).gives(1);
    ids.throw("failure");
    ids.wait_for_loads(3);
    client.get("after-failure", &Origin::at(1)).gives(1);
    ids.listing(&keys(300)).release();
    expect_gate(stage, &client);
}

#[track_caller]
fn expect_rebuild(stage: &mut Stage, upset: impl FnOnce(&mut Stage, &Client)) {
    let ids = real_ids();
    let client = keep(stage, &ids);
    expect_gate(stage, &client);
    let scans = ids.count();
    upset(stage, &client);
    ids.wait_for_loads(scans + 1);
    expect_gate(stage, &client);
}

fn a_gate_is_rebuilt_after_a_restart(stage: &mut Stage) {
    expect_rebuild(stage, |stage, _| stage.servers.first().restart());
}

fn a_gate_is_rebuilt_after_clearing(stage: &mut Stage) {
    expect_rebuild(stage, |_, client| client.clear().succeeds());
}

fn a_gate_is_rebuilt_after_a_failover(stage: &mut Stage) {
    expect_rebuild(stage, |stage, _| stage.servers.hand_over());
}

fn a_gate_is_rebuilt_after_a_slot_moves(stage: &mut Stage) {
    expect_rebuild(stage, |stage, _| {
        let (slot, to) = slot_to_move(stage);
        stage.servers.cluster().move_slot(slot, to);
    });
}
