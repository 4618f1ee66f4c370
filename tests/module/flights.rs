//! `guard.max-flights`: flights and placeholders stay within one cap, and share it.

use crate::support::*;

const CAP: i64 = 1_000;
/// What one connection may take of it.
const SHARE: u32 = 750;

fn capped() -> Guard {
    Guard::with_config(&format!("guard.max-flights {CAP}"))
}

fn lease_batch(client: &Client, keys: &[String], options: &str) -> Vec<String> {
    let batch = client.run(format!(
        "GUARD.MGET {} {} {options}",
        keys.len(),
        keys.join(" ")
    ));
    batch.items().iter().map(Reply::token).collect()
}

#[test]
fn past_its_share_a_miss_is_refused_and_nothing_else_is() {
    let guard = capped();
    let tokens = lease_batch(&guard, &numbered("k", 0..SHARE), "HOLD 1h");
    guard.make_stale("old", "v");
    let before = guard.snapshot();
    assert_eq!(guard.run("GUARD.GET new").retry_reason(), "limit");
    assert_eq!(guard.run("GUARD.GET old"), "stale v");
    assert_eq!(guard.snapshot(), before);

    let waiter = guard.waiter("k0");
    assert_eq!(guard.fill("k0", "v", &tokens[0]), "OK");
    assert_eq!(waiter.read_last(), "hit v");
    guard.lease("new");
}

#[test]
fn leases_that_are_released_failed_or_abandoned_stay_within_the_cap() {
    let guard = capped();
    let mut settled_memory = 0;
    for round in 0..400 {
        let keys = numbered(&format!("{round}:"), 0..500);
        let loader = guard.connect();
        let options = if round % 4 == 2 {
            "HOLD 1ms"
        } else {
            "HOLD 1h BIND"
        };
        let leases = keys.iter().zip(lease_batch(&loader, &keys, options));
        match round % 4 {
            0 => loader.pipeline(leases.map(|(key, token)| format!("GUARD.RELEASE {key} {token}"))),
            1 => loader.pipeline(leases.map(|(key, token)| format!("GUARD.FAIL {key} {token}"))),
            _ => Vec::new(),
        };
        drop(loader);
        wait_until("no load is live", || guard.info("guard_loading") == 0);
        assert!(guard.info("guard_flights") <= CAP);
        assert!(guard.run("DBSIZE").int() <= CAP, "round {round}");
        if round == 39 {
            settled_memory = guard.info("guard_memory_bytes");
        }
    }
    assert!(guard.info("guard_memory_bytes") < 2 * settled_memory);
}

#[test]
fn placeholders_in_every_database_count_against_the_cap() {
    let guard = capped();
    for database in 0..4 {
        guard.ok(format!("SELECT {database}"));
        lease_batch(&guard, &numbered("k", 0..SHARE), "HOLD 1ms");
        wait_until("the leases lapse", || guard.info("guard_loading") == 0);
    }
    let sizes =
        guard.pipeline((0..4).flat_map(|database| [format!("SELECT {database}"), "DBSIZE".into()]));
    assert!(
        sizes.chunks(2).map(|pair| pair[1].int()).sum::<i64>() <= CAP,
        "{sizes:?}"
    );
}

#[test]
fn making_room_takes_no_live_lease_and_no_value() {
    let guard = capped();
    let live = guard.lease("live");
    guard.lapse("overwritten", &guard.lease("overwritten"));
    guard.ok("SET overwritten v");
    guard.make_stale("old", "v");
    guard.lapse("old", &guard.refresh("old", "v"));
    for round in 0..6 {
        lease_batch(&guard, &numbered(&format!("{round}:"), 0..500), "HOLD 1ms");
        wait_until("the leases lapse", || guard.info("guard_loading") == 1);
    }
    assert_eq!(guard.run("GET overwritten"), "v");
    assert_eq!(guard.run("GUARD.PEEK old"), "stale v");
    assert_eq!(guard.fill("live", "v", &live), "OK");
}

#[test]
fn lowering_the_cap_lets_open_loads_finish() {
    let guard = Guard::start();
    let keys = numbered("k", 0..2 * CAP as u32);
    let tokens = lease_batch(&guard, &keys, "HOLD 1h");
    guard.ok(format!("CONFIG SET guard.max-flights {CAP}"));
    assert_eq!(guard.run("GUARD.GET new").retry_reason(), "limit");
    for (key, token) in keys.iter().zip(tokens) {
        assert_eq!(guard.fill(key, "v", &token), "OK");
    }
    assert_eq!(guard.info("guard_flights"), 0);
}

#[test]
fn a_hoard_leaves_room_for_another_prefix_or_connection() {
    for (policy, departs, flushes) in [
        ("hoard:", false, false),
        ("unused:", false, false),
        ("hoard:", true, true),
        ("unused:", true, false),
    ] {
        let guard = capped();
        guard.ok(format!("GUARD.POLICY SET {policy}"));
        let hoarder = guard.connect();
        lease_batch(&hoarder, &numbered("hoard:", 0..SHARE), "HOLD 1h");
        if departs {
            hoarder.ok("QUIT");
        }
        if flushes {
            guard.ok("FLUSHALL");
        }
        let keys = numbered("other:", 0..100);
        for (key, token) in keys.iter().zip(lease_batch(&guard, &keys, "HOLD 1h")) {
            assert_eq!(guard.fill(key, "v", &token), "OK");
        }
    }
}

#[test]
fn a_prefix_gets_room_from_another_on_the_same_connection() {
    let guard = capped();
    guard.ok("GUARD.POLICY SET hoard:");
    lease_batch(&guard, &numbered("hoard:", 0..SHARE), "HOLD 1h");
    guard.lease("other");
    assert_eq!(guard.run("GUARD.GET hoard:more").retry_reason(), "limit");
}

#[test]
fn very_many_leases_end_or_regroup_between_commands() {
    let guard = Guard::start();
    let holder = guard.connect();
    for part in 0..10 {
        lease_batch(
            &holder,
            &numbered(&format!("p:{part}:"), 0..3000),
            "HOLD 1h BIND",
        );
    }
    let replies = guard.at_once(["GUARD.POLICY SET p: MAXLOADS 10", "GUARD.STATS p:"]);
    assert!(replies[1]["loading"].int() < 10);
    wait_until("the loads are regrouped", || {
        guard.stat("other", "loading") == 0
    });
    assert_eq!(guard.stat("p:", "loading"), 10);

    let kill = format!("CLIENT KILL ID {}", holder.run("CLIENT ID"));
    let replies = guard.at_once([&kill, "GUARD.STATS p:", "GUARD.GET p:9:2999"]);
    assert!(replies[1]["lapses"].int() < 1000);
    assert_ne!(replies[2].items().last().unwrap().to_string(), "loading");
    wait_until("they all lapse", || guard.info("guard_lapses") == 30_000);
}

#[test]
fn a_long_queue_leaves_room_for_another_prefix() {
    let guard = Guard::with_config("guard.max-flights 40\nguard.policies p: MAXLOADS 1");
    guard.lease("p:first");
    let _queue: Vec<Client> = (1..39).map(|id| guard.waiter(&format!("p:{id}"))).collect();
    let refused = guard.connect().run("GUARD.GET p:last WAIT 1h");
    assert_eq!(refused.retry_reason(), "limit");
    guard.lease("other");
}

#[test]
fn busy_connections_keep_every_lease_and_leave_room_for_a_quiet_one() {
    let guard = capped();
    let workers = [(); 4].map(|()| guard.connect());
    let mut leases = Vec::new();
    for (number, worker) in workers.iter().enumerate() {
        let keys = numbered(&format!("{number}:"), 0..CAP as u32);
        let batch = worker.run(format!("GUARD.MGET {CAP} {} HOLD 1h BIND", keys.join(" ")));
        let answers = keys.into_iter().zip(batch.items());
        let leased = answers.filter(|(_, answer)| answer.items()[0] == "lease");
        leases.extend(leased.map(|(key, answer)| (key, answer.token())));
    }
    guard.lease("quiet");
    assert!(leases.len() > SHARE as usize);
    for (key, token) in leases {
        assert_eq!(guard.fill(&key, "v", &token), "OK");
    }
}

#[test]
fn a_nested_read_has_room_though_its_parents_have_taken_theirs() {
    let guard = capped();
    lease_batch(&guard, &numbered("page:", 0..SHARE), "HOLD 1h");
    let more = guard.pipeline((0..20).map(|id| format!("GUARD.GET more:{id}")));
    assert_eq!(more[19].retry_reason(), "limit");
    lease_batch(&guard, &numbered("product:", 0..100), "DEPTH 1");
    lease_batch(&guard, &numbered("price:", 0..100), "DEPTH 2");
}

#[test]
fn lowering_the_cap_ends_abandoned_flights_with_no_reader_to_ask() {
    let guard = Guard::start();
    let job = guard.connect();
    lease_batch(&job, &numbered("k", 0..3 * CAP as u32), "HOLD 1h");
    job.ok("QUIT");
    guard.ok(format!("CONFIG SET guard.max-flights {CAP}"));
    wait_until("the surplus has gone", || guard.run("DBSIZE").int() == CAP);
    guard.lease("new");
}

#[test]
fn the_leases_of_a_closed_connection_stay_exclusive_but_count_as_one_load() {
    let guard = Guard::with_config("guard.policies MAXLOADS 8");
    let job = guard.connect();
    let leases = job.pipeline((0..8).map(|id| format!("GUARD.GET job:{id} HOLD 1h")));
    let waiter = guard.waiter("other");
    job.ok("QUIT");
    waiter.read_last().token();
    assert_eq!(guard.run("GUARD.GET job:7").retry_reason(), "loading");
    assert_eq!(guard.fill("job:7", "v", &leases[7].token()), "OK");
}

#[test]
fn fenced_loads_of_closed_connections_do_not_hold_up_their_key() {
    let guard = Guard::with_config("guard.policies MAXLOADS 16");
    let holders = [(); 2].map(|()| {
        let holder = guard.connect();
        holder.run("GUARD.GET k HOLD 1h").token();
        guard.run("GUARD.DEL k");
        holder
    });
    let waiter = guard.waiter("k");
    holders.iter().for_each(|holder| holder.ok("QUIT"));
    waiter.read_last().token();
}
