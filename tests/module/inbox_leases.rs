//! Leases that go through an inbox, and tickets under a budget.

use crate::support::*;

/// The key, token and ticket of a listener's only answer.
#[track_caller]
fn only_lease(answers: &Reply) -> (String, String, String) {
    let [answer] = answers.items() else {
        panic!("not one answer: {answers}");
    };
    assert_eq!(answer[1][0], "lease", "{answers}");
    (
        answer[0].to_string(),
        answer[1].token(),
        answer[2].to_string(),
    )
}

fn release(guard: &Guard, key: &str, token: &str) {
    guard.ok(format!("GUARD.RELEASE {key} {token}"));
}

#[test]
fn tickets_and_blocked_readers_take_over_in_the_order_asked() {
    let guard = Guard::start();
    let token = guard.lease("k");
    guard.ticket("k HOLD 2h", "box", "first");
    let second = guard.waiter("k");
    guard.ticket("k", "box", "third");
    guard.ticket("k", "box", "first");

    let listener = guard.listener("box");
    release(&guard, "k", &token);
    let (_, token, ticket) = only_lease(&listener.read()[1]);
    assert_eq!(ticket, "first");
    assert_about(guard.explain("k", "lease_ms").int(), 2 * HOUR);
    release(&guard, "k", &token);
    release(&guard, "k", &second.read().token());
    assert_eq!(only_lease(&listener.listen("box")).2, "third");
}

#[test]
fn a_ticket_that_nobody_listens_for_holds_up_no_one_and_keeps_its_turn() {
    let guard = Guard::start();
    let token = guard.lease("k");
    guard.ticket("k", "box", "t");
    let (second, _third) = (guard.waiter("k"), guard.waiter("k"));
    release(&guard, "k", &token);
    let token = second.read().token();
    assert_eq!(guard.info("guard_loads"), 2);

    let listener = guard.listener("box");
    release(&guard, "k", &token);
    assert_eq!(only_lease(&listener.read()[1]).2, "t");
}

#[test]
fn a_listener_that_does_not_wait_still_gets_a_lease_that_is_due() {
    let guard = Guard::start();
    let token = guard.lease("k");
    guard.ticket("k", "box", "t");
    release(&guard, "k", &token);
    assert_eq!(guard.explain("k", "lease_ms"), 0);
    assert_eq!(
        only_lease(&guard.run("GUARD.LISTEN k box WAIT 0")[1]).2,
        "t"
    );
}

#[test]
fn bind_ties_the_lease_to_the_listener_which_can_still_block() {
    let guard = Guard::start();
    let (token, asker) = (guard.lease("k"), guard.connect());
    asker.run("GUARD.GET k WAIT 1h HOLD 1h BIND INBOX box t");
    let (next, listener) = (guard.waiter("k"), guard.listener("box"));
    release(&guard, "k", &token);
    only_lease(&listener.read()[1]);
    listener.send("GUARD.LISTEN k box WAIT 1h");
    guard.server.wait_for("guard_listeners", 1);

    let connections = guard.server.count("connected_clients");
    drop(asker);
    guard.server.wait_for("connected_clients", connections - 1);
    assert_eq!(guard.info("guard_lapses"), 0);
    drop(listener);
    assert_eq!(next.read()[0], "lease");
}

#[test]
fn a_repeat_that_crosses_its_lease_does_not_wait_for_its_own_load() {
    let guard = Guard::start();
    let token = guard.lease("k");
    guard.ticket("k", "box", "t");
    let listener = guard.listener("box");
    release(&guard, "k", &token);
    let (_, token, _) = only_lease(&listener.read()[1]);
    listener.send("GUARD.LISTEN k box WAIT 1h");
    guard.server.wait_for("guard_listeners", 1);

    guard.ticket("k", "box", "t");
    assert_eq!(guard.info("guard_waiters"), 0);
    assert_eq!(guard.fill("k", "v", &token), "OK");
    assert_eq!(guard.info("guard_tickets"), 0);
}

#[test]
fn a_repeat_recovers_a_lease_that_was_lost_with_its_connection() {
    let guard = Guard::start();
    for (key, bind) in [("bound", "BIND"), ("unbound", "")] {
        let (token, read) = (guard.lease(key), format!("{key} {bind}"));
        guard.ticket(&read, "box", "t");
        let listener = guard.listener("box");
        release(&guard, key, &token);
        let (_, lost, _) = only_lease(&listener.read()[1]);
        let connections = guard.server.count("connected_clients");
        drop(listener);
        guard.server.wait_for("connected_clients", connections - 1);

        let token = guard.lease(format!("{read} WAIT 1h INBOX box t"));
        assert_eq!(token == lost, bind.is_empty());
        assert_eq!(guard.fill(key, "v", &token), "OK");
    }
}

#[test]
fn ten_thousand_callers_load_their_keys_in_the_order_asked() {
    let guard = Guard::with_policies(&["k MAXLOADS 8"]);
    // Over two connections that hold leases, as with a pool.
    let pool = [guard.connect(), guard.connect()];
    let mut loading = Vec::new();
    for (round, client) in pool.iter().cycle().take(20).enumerate() {
        let calls = 500 * round..500 * (round + 1);
        let read = |call| {
            format!(
                "GUARD.GET k{} WAIT 1h HOLD 1h INBOX box {call}",
                call % 1000
            )
        };
        for (call, reply) in calls.clone().zip(client.pipeline(calls.map(read))) {
            assert_eq!(reply[0], if call < 8 { "lease" } else { "wait" });
            loading.extend((call < 8).then(|| (format!("k{call}"), reply.token())));
        }
    }
    assert_eq!(guard.info("guard_queued"), 992);

    let (mut loaded, mut answered) = (Vec::new(), 8);
    while answered < 10_000 {
        for (key, token) in loading.drain(..) {
            assert_eq!(guard.fill(&key, "v", &token), "OK");
            loaded.push(key);
        }
        for answer in guard.listen("box").items() {
            answered += answer[2].items().len();
            loading
                .extend((answer[1] != "hit v").then(|| (answer[0].to_string(), answer[1].token())));
        }
        assert!(loading.len() <= 8);
    }
    assert_eq!(loaded, numbered("k", 0..1000));
}

#[test]
fn a_new_read_does_not_overtake_its_inboxs_tickets_before_the_first_listen() {
    let guard = Guard::with_policies(&["k MAXLOADS 1"]);
    let token = guard.lease("k0");
    guard.ticket("k1", "box", "a");
    guard.fill("k0", "v", &token);
    guard.ticket("k2", "box", "b");
    assert_eq!(only_lease(&guard.listen("box")).0, "k1");
}

#[test]
fn a_long_queue_of_one_inbox_holds_up_neither_other_readers_nor_its_other_prefixes() {
    let guard = Guard::with_policies(&["k MAXLOADS 1", "other MAXLOADS 1"]);
    let (mut key, mut token) = ("k".to_owned(), guard.lease("k"));
    guard.pipeline((0..2000).map(|n| format!("GUARD.GET k{n} WAIT 1h HOLD 1h INBOX box t{n}")));
    guard.lease("other WAIT 1h INBOX box t");
    guard.lease("k:nested DEPTH 1 WAIT 1h INBOX box t");
    let newcomer = guard.waiter("k:new");
    let mut listener = guard.listener("box");
    for _ in 0..32 {
        guard.fill(&key, "v", &token);
        (key, token, _) = only_lease(&listener.read()[1]);
        listener = guard.listener("box");
    }
    guard.fill(&key, "v", &token);
    assert_eq!(newcomer.read()[0], "lease");
}

#[test]
fn a_queued_ticket_uses_the_reserve_of_its_depth() {
    let guard = Guard::with_policies(&["k MAXLOADS 1"]);
    guard.lease("k:page");
    let token = guard.lease("k:first DEPTH 1");
    guard.ticket("k:other-page", "box", "outer");
    guard.ticket("k:second DEPTH 1", "box", "inner");
    guard.fill("k:first", "v", &token);
    assert_eq!(only_lease(&guard.listen("box")).2, "inner");
}

#[test]
fn the_queued_keys_of_a_batch_get_their_leases_together_as_one_load() {
    let guard = Guard::with_policies(&["k MAXLOADS 1"]);
    let (token, keys) = (guard.lease("k"), numbered("k", 0..500));
    guard.run(format!(
        "GUARD.MGET 500 {} WAIT 1h HOLD 1h INBOX box batch",
        keys.join(" ")
    ));
    guard.ticket("k:single", "box", "single");
    guard.fill("k", "v", &token);

    let leases = guard.listen("box");
    let leased: Vec<_> = leases.items().iter().map(|it| it[0].to_string()).collect();
    assert_eq!(leased, keys);
    assert_eq!(guard.info("guard_loading"), 1);
    for lease in leases.items() {
        assert_eq!(
            guard.fill(&lease[0].to_string(), "v", &lease[1].token()),
            "OK"
        );
    }
    assert_eq!(only_lease(&guard.listen("box")).2, "single");
}

#[test]
fn a_queued_ticket_runs_out_of_time_with_the_reason_limit() {
    let guard = Guard::with_policies(&["k MAXLOADS 1"]);
    guard.lease("k");
    guard.pipeline((0..200).map(|n| format!("GUARD.GET k{n} WAIT 100ms INBOX box t")));
    guard.server.wait_for("guard_waiters", 0);
    let answers = guard.listen("box");
    let reasons: Vec<_> = answers
        .items()
        .iter()
        .map(|it| it[1].retry_reason())
        .collect();
    assert_eq!(reasons, ["limit"; 200]);
    assert_eq!(guard.info("guard_flights"), 1);
}
