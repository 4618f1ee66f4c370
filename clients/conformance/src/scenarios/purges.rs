//! Tags and purges.

use super::prelude::*;
use super::slots::slot_to_move;
use crate::servers::calls;

scenarios! {
    a_tag_purges_the_entries_that_carry_it_and_no_others on ALL;
    each_row_of_a_batch_has_its_own_tags on STANDALONE;
    an_absent_row_keeps_its_tags on STANDALONE;
    a_refresh_stores_its_tags on STANDALONE;
    long_tags_stay_apart on STANDALONE;
    a_row_with_too_many_tags_is_never_left_stale on STANDALONE;
    a_purge_may_be_larger_than_one_command on STANDALONE;
    a_purge_fences_the_loads_in_flight on STANDALONE_AND_CLUSTER;
    clearing_takes_the_clients_entries_and_nothing_else on ALL;
    clearing_needs_access_to_the_prefix_alone on STANDALONE;
    a_failed_purge_is_reported_and_retried on STANDALONE_AND_CLUSTER;
    a_failed_clearing_is_reported_hides_the_old_values_and_is_retried on STANDALONE_AND_CLUSTER;
    a_purge_is_repeated_after_a_pending_key on STANDALONE_AND_CLUSTER;
    a_purge_is_sent_again_once_every_node_has_it on CLUSTER;
    a_purge_finds_entries_while_their_slot_moves on CLUSTER;
    clearing_finds_entries_while_their_slot_moves on CLUSTER;
}

/// An origin at version 1 where all these keys have the tag `t`.
pub fn all_tagged(keys: &[impl AsRef<str>]) -> Origin {
    let tag = |origin: Origin, key: &_| origin.tagged(AsRef::as_ref(key), &["t"]);
    keys.iter().fold(Origin::at(1), tag)
}

/// Both ways to purge what [`all_tagged`] gives.
pub const PURGES: [fn(&Client) -> Call; 2] = [|it| it.purge(&["t"]), Client::clear];

fn a_tag_purges_the_entries_that_carry_it_and_no_others(stage: &mut Stage) {
    let (client, keys) = (stage.open(), keys(12));
    let origin = (all_tagged(&keys).tagged("both", &["other", "u"])).tagged("other", &["other"]);
    stage.cache(&client, &keys, &origin);
    stage.cache(&client, &["both", "other", "plain"], &origin);
    origin.write_all(2);
    stage.open().purge(&["t", "u"]).succeeds();
    all_give(&client.get_each(&keys, &origin), 2);
    client.get("both", &origin).gives(2);
    all_give(&client.get_each(&["other", "plain"], &origin), 1);
}

fn each_row_of_a_batch_has_its_own_tags(stage: &mut Stage) {
    let (client, keys) = (stage.open(), ["a", "b", "c"]);
    let origin = Origin::at(1).tagged("a", &["t"]).tagged("b", &["u"]);
    (client.get_many(&keys, &origin)).expect(Outcome::all_at(&keys, 1));
    stage.wait_for("guard_fills", 3);
    origin.write_all(2);
    client.purge(&["t"]).succeeds();
    (client.get_many(&keys, &origin)).expect(Outcome::rows([("a", 2), ("b", 1), ("c", 1)]));
}

fn an_absent_row_keeps_its_tags(stage: &mut Stage) {
    let (client, origin) = (stage.open(), all_tagged(&["absent"]));
    stage.cache(&client, &["absent"], &origin);
    origin.write("absent", 2);
    client.purge(&["t"]).succeeds();
    client.get("absent", &origin).gives(2);
}

fn a_refresh_stores_its_tags(stage: &mut Stage) {
    let client = stage.open_with(json!({"stale_ms": HOUR_MS}));
    stage.cache(&client, &["k"], &Origin::at(0));
    stage.run("GUARD.SOFTDEL", "k", "");
    client.get("k", &all_tagged(&["k"])).gives(0);
    stage.wait_for_entry("k", "hit");
    client.purge(&["t"]).succeeds();
    client.get("k", &Origin::at(2)).gives(2);
}

fn long_tags_stay_apart(stage: &mut Stage) {
    let [first, second] = ["1", "2"].map(|end| "é".repeat(500) + end);
    // Short enough by itself, but not with the client's prefix.
    let (client, edge) = (stage.open(), "x".repeat(256));
    let origin =
        (Origin::at(1).tagged("a", &[&first]).tagged("b", &[&second])).tagged("c", &[&edge]);
    stage.cache(&client, &["a", "b", "c"], &origin);
    origin.write_all(2);
    stage.open().purge(&[first, edge]).succeeds();
    let batch = client.get_many(&["a", "b", "c"], &origin);
    batch.expect(Outcome::rows([("a", 2), ("b", 1), ("c", 2)]));
}

fn a_row_with_too_many_tags_is_never_left_stale(stage: &mut Stage) {
    let (client, tags) = (stage.open_with(json!({"hold_ms": HOUR_MS})), keys(1001));
    let origin = Origin::at(1).tagged("k", &tags);
    for (version, tag) in [(1, &tags[0]), (2, &tags[1000]), (3, &tags[500])] {
        origin.write_all(version);
        client.get("k", &origin).gives(version);
        client.purge(&[tag]).succeeds();
    }
}

fn a_purge_may_be_larger_than_one_command(stage: &mut Stage) {
    let (client, tags) = (stage.open(), keys(10_001));
    let origin = (Origin::at(1).tagged("first", &tags[..1])).tagged("last", &tags[10_000..]);
    stage.cache(&client, &["first", "last"], &origin);
    client.purge(&tags).succeeds();
    all_give(&client.get_each(&["first", "last"], &Origin::at(2)), 2);
    client.purge(&keys(0)).succeeds();
}

fn a_purge_fences_the_loads_in_flight(stage: &mut Stage) {
    let (client, keys) = (stage.open(), keys(6));
    for purge in PURGES {
        client.invalidate(&keys).succeeds();
        let old = all_tagged(&keys).held();
        let overtaken = client.get_each(&keys, &old);
        old.wait_for_loads(6);
        purge(&client).succeeds();
        let later = client.get_each(&keys, &Origin::at(2));
        old.release();
        all_give(&overtaken, 1);
        all_give(&later, 2);
        all_give(&client.get_each(&keys, &Origin::at(3)), 2);
    }
}

fn clearing_takes_the_clients_entries_and_nothing_else(stage: &mut Stage) {
    let (client, keys, origin) = (stage.open(), keys(12), Origin::at(1));
    stage.cache(&client, &keys, &origin);
    stage.cache(&client, &["absent"], &origin);
    stage.run("SET", "plain", "precious");
    let elsewhere = stage.servers.primary_for("elsewhere:k");
    elsewhere.ok("GUARD.SETJ elsewhere:k 1");
    origin.write_all(2);
    origin.write("absent", 2);

    stage.open().clear().succeeds();
    all_give(&client.get_each(&keys, &origin), 2);
    client.get("absent", &origin).gives(2);
    assert!(
        stage.run("GET", "plain", "") == "precious"
            && elsewhere.run("GUARD.PEEK elsewhere:k") == "hit 1",
        "clearing took keys that are not the client's entries"
    );
}

fn clearing_needs_access_to_the_prefix_alone(stage: &mut Stage) {
    stage.cache(&stage.open(), &["k"], &Origin::at(1));
    let rules = format!("~{}* +@all -scan -keys -@scripting", stage.prefix());
    (stage.servers).run(&format!("ACL SETUSER app on >secret {rules}"));
    let client = stage.open_with(json!({"username": "app", "password": "secret"}));
    client.clear().succeeds();
    client.get("k", &Origin::at(2)).gives(2);
}

/// Refuses writes for the length of `meanwhile`, and expects the entries to go afterwards.
#[track_caller]
fn expect_retry(stage: &Stage, meanwhile: impl FnOnce(&Client, &[String])) {
    let (client, keys) = (stage.open(), keys(6));
    stage.cache(&client, &keys, &all_tagged(&keys));
    stage.servers.refuse_writes(true);
    meanwhile(&client, &keys);
    stage.servers.refuse_writes(false);
    for key in &keys {
        stage.wait_for_entry(key, "miss");
    }
    super::outages::wait_for_fills(stage, &client, "after");
}

fn a_failed_purge_is_reported_and_retried(stage: &mut Stage) {
    expect_retry(stage, |client, _| client.purge(&["t"]).fails());
}

fn a_failed_clearing_is_reported_hides_the_old_values_and_is_retried(stage: &mut Stage) {
    expect_retry(stage, |client, keys| {
        client.clear().fails();
        all_give(&client.get_each(keys, &Origin::at(2)), 2);
    });
}

/// Until the key is deleted, another process may rebuild a page from its old row.
fn a_purge_is_repeated_after_a_pending_key(stage: &mut Stage) {
    let (writer, reader) = (stage.open(), stage.open());
    // The writer's retry may come before the page, and then that round shows nothing.
    for row in keys(5) {
        let page = format!("page-of-{row}");
        stage.cache(&reader, &[&row], &Origin::at(1));
        stage.servers.refuse_writes(true);
        writer.invalidate(&[&row]).fails();
        stage.servers.refuse_writes(false);
        writer.purge(&["t"]).outcome();
        reader.get(&page, &all_tagged(&[&page])).outcome();
        until("the page or the retry", || {
            stage.peek(&page) == "hit" || stage.peek(&row) == "miss"
        });
        if stage.peek(&row) == "hit" {
            return stage.wait_for_entry(&page, "miss");
        }
    }
}

/// A page on one node may meanwhile have been built from an old list on another.
fn a_purge_is_sent_again_once_every_node_has_it(stage: &mut Stage) {
    let (purger, reader) = (stage.open(), stage.open());
    let (pages, late) = (stage.keys_on_first::<6>(false), &stage.servers.all()[0]);
    for purge in PURGES {
        late.ok("CLIENT PAUSE 60000 WRITE");
        let others = &stage.servers.all()[1..];
        stage.servers.run("CONFIG RESETSTAT");
        let purging = purge(&purger);
        // It may go to the nodes in turn, or queue behind another command on the paused one.
        until("the purge to go as far as it can", || {
            !stage.servers.blocked_in("guard.purge").is_empty()
                || others.iter().all(|node| calls(node, "guard.purge") > 0)
        });
        let origin = all_tagged(&pages);
        until("the pages to be stored", || {
            all_give(&reader.get_each(&pages, &origin), 1);
            pages.iter().all(|page| stage.peek(page) == "hit")
        });
        late.ok("CLIENT UNPAUSE");
        purging.succeeds();
        all_give(&reader.get_each(&pages, &Origin::at(2)), 2);
        reader.invalidate(&pages).succeeds();
    }
}

/// Once for each Cluster: the slot's old node passes the purge on to its new one a moment later,
/// which could take the entries of a second round.
#[track_caller]
fn expect_purge_on_both_sides_of_a_move(stage: &Stage, purge: fn(&Client) -> Call) {
    let (client, keys) = (stage.open(), ["{t}old", "{t}new"]);
    let origin = all_tagged(&keys);
    stage.cache(&client, &keys[..1], &origin);
    let (slot, to) = slot_to_move(stage);
    stage.servers.cluster().begin_move(slot, to);
    all_give(&client.get_each(&keys, &origin), 1);
    purge(&client).succeeds();
    stage.servers.cluster().finish_move(slot, to);
    all_give(&client.get_each(&keys, &Origin::at(2)), 2);
}

fn a_purge_finds_entries_while_their_slot_moves(stage: &mut Stage) {
    expect_purge_on_both_sides_of_a_move(stage, |client| client.purge(&["t"]));
}

fn clearing_finds_entries_while_their_slot_moves(stage: &mut Stage) {
    expect_purge_on_both_sides_of_a_move(stage, Client::clear);
}
