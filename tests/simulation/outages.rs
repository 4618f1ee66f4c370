//! The breaker opens when the origin fails, and closes when it is back.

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

fn let_pass(server: &mut Server, time: Ms) {
    (0..time).for_each(|_| server.advance());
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
        let_pass(server, COOLDOWN);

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
