//! The breaker opens when the origin fails, and closes when it is back.

use rand::{Rng, SeedableRng, rngs::SmallRng};
use redis_guard::engine::{
    Ms, SECOND,
    answer::{Answer, Token},
    read::{Read, ReadOptions},
    write::WriteOptions,
};

use crate::crowd::Server;

const SHIPPED: &str = "MAXLOADS 64 BREAKER 50%";
const COOLDOWN: Ms = 5 * SECOND;

fn lease(server: &mut Server, name: &str, depth: u8) -> Option<Token> {
    let options = ReadOptions {
        depth,
        ..ReadOptions::default()
    };
    match server.get(depth.into(), name, &options) {
        Read::Answer(Answer::Lease(token)) => Some(token),
        _ => None,
    }
}

fn finish(server: &mut Server, name: &str, token: Token, succeeds: bool) {
    let options = WriteOptions {
        lease: Some(token),
        ..WriteOptions::default()
    };
    match succeeds {
        true => _ = server.write(name, Some(b"v"), options),
        false => server.fail(name, token),
    }
}

/// Says whether the load was allowed.
fn load(server: &mut Server, name: &str, succeeds: bool) -> bool {
    let token = lease(server, name, 0);
    token.is_some_and(|token| {
        finish(server, name, token, succeeds);
        true
    })
}

fn trip(server: &mut Server, prefix: &str) {
    assert!((0..20).all(|id| load(server, &format!("{prefix}down{id}"), false)));
    assert!(!load(server, &format!("{prefix}refused"), true));
}

#[test]
fn the_nested_reads_of_a_probe_get_through_and_close_the_breaker() {
    for (policies, prefixes) in [
        (SHIPPED.to_owned(), &["page:"][..]),
        (format!("{SHIPPED} ; item: TTL 1m"), &["page:", "item:"]),
    ] {
        let server = &mut Server::new(0, &policies);
        prefixes.iter().for_each(|prefix| trip(server, prefix));
        assert!(lease(server, "item:early", 1).is_none());
        server.pass(COOLDOWN);

        let chain = ["page:1", "item:1", "item:2", "item:3"];
        let leases: Vec<_> = (chain.iter().zip(0..))
            .map(|(name, depth)| (name, lease(server, name, depth).expect(name)))
            .collect();
        for (name, token) in leases.into_iter().rev() {
            finish(server, name, token, true);
        }
        assert!(load(server, "page:2", true) && load(server, "item:4", true));
    }
}

#[test]
fn an_open_breaker_lets_four_nested_loads_through_in_each_cooldown() {
    let server = &mut Server::new(0, SHIPPED);
    trip(server, "");
    let mut loads = 0;
    for elapsed in 0..4 * COOLDOWN {
        let name = format!("item:{elapsed}");
        if let Some(token) = lease(server, &name, 1) {
            finish(server, &name, token, false);
            loads += 1;
        }
        server.advance();
    }
    assert_eq!(loads, 3 * 4);
}

fn trips(server: &Server) -> u64 {
    let counts = server.engine.totals().counts;
    let trips = counts.named().find(|count| count.0 == "breaker_trips");
    trips.unwrap().1
}

/// Reads broken rows 100 times a second, and a new key every `gap`. Says for how long new keys
/// were refused after the outage.
fn beside_broken_rows(server: &mut Server, rows: u64, gap: Ms, outage: Ms, time: Ms) -> Ms {
    let (rng, mut refused_for) = (&mut SmallRng::seed_from_u64(rows), 0);
    for elapsed in 0..time {
        if elapsed % 10 == 0 {
            load(server, &format!("bad:{}", rng.random_range(0..rows)), false);
        }
        let name = format!("new:{}", server.now().steady);
        if elapsed % gap == 5 && !load(server, &name, elapsed >= outage) && elapsed >= outage {
            refused_for += gap;
        }
        server.advance();
    }
    refused_for
}

#[test]
fn broken_rows_neither_keep_it_open_nor_open_it_again() {
    for rows in [10, 25, 100] {
        for (gap, outage) in [(100, 0), (100, 3 * SECOND), (100, 42 * SECOND), (SECOND, 0)] {
            let server = &mut Server::new(0, SHIPPED);
            let refused_for = beside_broken_rows(server, rows, gap, outage, outage + 70 * SECOND);
            assert!(
                refused_for <= 2 * COOLDOWN,
                "{rows} rows, {gap} ms apart, an outage of {outage} ms: {refused_for}"
            );
        }
    }
}

#[test]
fn an_outage_opens_it_beside_broken_rows() {
    let server = &mut Server::new(0, SHIPPED);
    beside_broken_rows(server, 100, 100, 0, 15 * SECOND);
    assert!(load(server, "healthy", true));
    let before = trips(server);
    beside_broken_rows(server, 100, 100, Ms::MAX, 11 * SECOND);
    assert!(trips(server) > before);
}

#[test]
fn it_opens_again_when_nothing_but_the_probe_has_succeeded() {
    let server = &mut Server::new(0, SHIPPED);
    trip(server, "");
    server.pass(COOLDOWN);
    assert!(load(server, "fluke", true));
    for _ in 0..=10 {
        (0..20).for_each(|id| _ = load(server, &format!("down{id}"), false));
        server.pass(SECOND);
    }
    assert_eq!(trips(server), 2);
}
