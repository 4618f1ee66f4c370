//! `DEPTH`: reads by a loader.

use crate::support::*;

/// A server whose whole budget is held by pages, and their tokens.
fn full_of_pages(max_loads: u32) -> (Guard, Vec<String>) {
    let guard = Guard::with_policies(&[&format!("p: MAXLOADS {max_loads}")]);
    let pages = numbered("p:page", 0..max_loads);
    let tokens = pages
        .iter()
        .map(|page| guard.connect().lease(page))
        .collect();
    (guard, tokens)
}

#[test]
fn each_depth_has_a_quarter_of_the_budget_in_reserve_and_at_least_one() {
    for (max_loads, reserve) in [(1, 1), (7, 1), (16, 4)] {
        let (guard, _) = full_of_pages(max_loads);
        for (depth, expected) in [(0, 0), (1, reserve), (2, reserve), (16, reserve)] {
            let reads = (0..8).map(|id| format!("GUARD.GET p:{depth}:{id} DEPTH {depth} HOLD 1h"));
            assert_eq!(count(&guard.pipeline(reads), "lease"), expected);
        }
    }
}

#[test]
fn a_nested_read_uses_the_budget_itself_while_that_has_room() {
    let guard = Guard::with_policies(&["p: MAXLOADS 2"]);
    for key in ["p:a", "p:b"] {
        guard.lease(format!("{key} DEPTH 1"));
    }
    assert_eq!(guard.run("GUARD.GET p:page").retry_reason(), "limit");
    guard.lease("p:c DEPTH 1");
}

#[test]
fn a_nested_batch_takes_one_place_in_the_reserve() {
    let (guard, _) = full_of_pages(4);
    let batch = guard.run("GUARD.MGET 3 p:a p:b p:c DEPTH 1 HOLD 1h");
    assert_eq!(count(batch.items(), "lease"), 3);
    assert_eq!(guard.run("GUARD.GET p:d DEPTH 1").retry_reason(), "limit");
}

#[test]
fn the_reserve_goes_to_the_nested_reader_of_a_key_that_is_already_queued() {
    let (guard, _) = full_of_pages(4);
    let token = guard.lease("p:first DEPTH 1");
    let (_ahead, outer) = (guard.waiter("p:another-page"), guard.waiter("p:product"));
    let nested = guard.waiter("p:product DEPTH 1");
    guard.fill("p:first", "v", &token);
    guard.fill("p:product", "v", &nested.read().token());
    assert_eq!(outer.read_last(), "hit v");
    assert_eq!(guard.stat("p:", "queued"), 1);
}

#[test]
fn a_nested_waiter_also_takes_a_place_that_a_page_frees() {
    let (guard, pages) = full_of_pages(4);
    guard.lease("p:first DEPTH 1");
    let nested = guard.waiter("p:product DEPTH 1");
    guard.fill("p:page0", "v", &pages[0]);
    assert_eq!(nested.read_last()[0], "lease");
}

#[test]
fn rate_is_shared_by_all_depths() {
    let guard = Guard::with_policies(&["p: MAXLOADS 1 RATE 2"]);
    let reads = (0..4).map(|depth| format!("GUARD.GET p:{depth} DEPTH {depth}"));
    assert_eq!(count(&guard.at_once(reads), "lease"), 2);
}

#[test]
fn fifty_pages_that_each_read_products_all_finish() {
    let guard = Guard::with_policies(&["p: MAXLOADS 16"]);
    let server = &guard.server;
    let load = |key: &str, depth: u32, work: &dyn Fn()| {
        let client = Client::to(server);
        let reply = client.run(format!("GUARD.GET {key} DEPTH {depth} WAIT 1h HOLD 1h"));
        if reply != "hit v" {
            work();
            assert_eq!(client.fill(key, "v", &reply.token()), "OK");
        }
    };
    std::thread::scope(|scope| {
        for page in 0..50 {
            scope.spawn(move || {
                load(&format!("p:page{page}"), 0, &|| {
                    wait_until("the budget is spent", || server.count("guard_loads") >= 16);
                    (page..page + 3).for_each(|id| load(&format!("p:product{id}"), 1, &|| {}));
                });
            });
        }
    });
    assert_eq!(guard.info("guard_fills"), 50 + 52);
}

const SOFT_INVALIDATIONS: [&str; 3] = [
    "GUARD.SOFTDEL product",
    "GUARD.PURGE TAGS 1 row SOFT",
    "GUARD.PURGE PREFIX product SOFT",
];

#[test]
fn a_loader_never_builds_on_a_softly_invalidated_value() {
    for invalidation in SOFT_INVALIDATIONS {
        let guard = Guard::start();
        guard.ok("GUARD.SETJ product old STALE 1h TAGS 1 row");
        guard.run(invalidation);
        let token = guard.lease("product DEPTH 1");
        assert_eq!(guard.run("GUARD.GET product"), "stale old");
        let (first, second) = (
            guard.waiter("product DEPTH 1"),
            guard.waiter("product DEPTH 2"),
        );
        guard.ok(format!("GUARD.RELEASE product {token}"));
        assert_eq!(guard.fill("product", "new", &first.read().token()), "OK");
        assert_eq!(second.read_last(), "hit new", "{invalidation}");
    }
}

#[test]
fn a_softened_fill_answers_only_the_loaders_that_asked_before_it_was_outdated() {
    for invalidation in SOFT_INVALIDATIONS {
        let guard = Guard::start();
        let token = guard.lease("product");
        let early = guard.waiter("product DEPTH 1");
        guard.run(invalidation);
        let (late, reader) = (guard.waiter("product DEPTH 1"), guard.waiter("product"));
        guard.run(invalidation);
        guard.ok(format!(
            "GUARD.SETJ product old LEASE {token} STALE 1h TAGS 1 row"
        ));
        assert_eq!(early.read_last(), "stale old", "{invalidation}");
        assert_eq!(reader.read_last(), "stale old", "{invalidation}");
        assert_eq!(late.read_last(), "retry 0 loading", "{invalidation}");
    }
}
