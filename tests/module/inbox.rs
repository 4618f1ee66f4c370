//! Waiting through an inbox: answers, repeats and listeners. Leases are in `inbox_leases`.

use crate::support::*;

fn unread(client: &Client, inbox: &str) -> Reply {
    client.run(format!("GUARD.LISTEN k {inbox} WAIT 0"))[1].clone()
}

#[test]
fn one_listener_gets_one_copy_of_a_fill_for_all_its_tickets() {
    let guard = Guard::start();
    let token = guard.lease("k");
    let waits = guard.pipeline((0..10_000).map(|n| format!("GUARD.GET k WAIT 1h INBOX box {n}")));
    assert_eq!(count(&waits, "wait"), 10_000);
    assert_eq!(guard.explain("k", "waiters"), 10_000);
    let listener = guard.listener("box");
    guard.fill("k", "v", &token);

    let (reply, tickets) = (listener.read_last(), numbered("", 0..10_000).join(" "));
    assert_eq!(reply, format!("{} [[k [hit v] [{tickets}]]]", waits[0][1]));
    assert_eq!(guard.info("guard_loads_saved"), 10_000);
}

#[test]
fn a_fill_reaches_more_listeners_than_one_turn_answers() {
    let guard = Guard::start();
    let (token, inboxes) = (guard.lease("k"), numbered("box", 0..300));
    let listen = |inbox: &String| {
        guard.ticket("k", inbox, "t");
        guard.listener(inbox)
    };
    let listeners: Vec<_> = inboxes.iter().map(listen).collect();
    guard.fill("k", "v", &token);
    for listener in listeners {
        assert_eq!(listener.read_last()[1], "[k [hit v] [t]]");
    }
}

#[test]
fn a_read_that_need_not_wait_is_answered_at_once_and_leaves_nothing() {
    let guard = Guard::start();
    guard.ok("GUARD.SETJ cached v");
    let replies = guard.run("GUARD.MGET 2 cached missing WAIT 1h INBOX box t");
    assert_eq!(replies[0], "hit v");
    assert_eq!(replies[1][0], "lease");
    let impatient = guard.run("GUARD.GET missing WAIT 0 INBOX box u");
    assert_eq!(impatient.retry_reason(), "loading");
    assert_eq!(guard.info("guard_inbox_bytes"), 0);
}

#[test]
fn an_answer_waits_for_its_listener() {
    let guard = Guard::start();
    let (absent, broken) = (guard.lease("absent"), guard.lease("broken"));
    let waits = guard.run("GUARD.MGET 3 absent broken absent WAIT 1h INBOX box t");
    assert_eq!(count(waits.items(), "wait"), 3);
    guard.ok(format!("GUARD.SETNULL absent LEASE {absent}"));
    guard.ok(format!("GUARD.FAIL broken {broken} BACKOFF 1s"));
    assert_eq!(
        guard.listen("box"),
        "[absent [null cached] [t]] [broken [retry 1000 failed] [t]]"
    );
    assert_eq!(unread(&guard, "box"), "");
}

#[test]
fn each_ticket_keeps_its_own_deadline_and_options() {
    let guard = Guard::start();
    let token = guard.lease("k");
    guard.ticket("k", "box", "a");
    guard.ticket("k WITHTTL", "box", "b");
    guard.ticket("k", "box", "c");
    guard.run("GUARD.GET k WAIT 10ms INBOX box hasty");
    let answers = guard.listen("box");
    assert_eq!(answers[0][1].retry_reason(), "loading");
    assert_eq!(
        (answers.items().len(), answers[0][2].to_string()),
        (1, "hasty".into())
    );
    guard.fill("k", "v", &token);
    assert_eq!(guard.listen("box"), "[k [hit v] [a c]] [k [hit v 0] [b]]");
}

#[test]
fn a_fenced_fill_answers_only_the_tickets_from_before_the_invalidation() {
    let guard = Guard::start();
    let old = guard.lease("k");
    guard.ticket("k", "box", "early");
    guard.run("GUARD.DEL k");
    let new = guard.lease("k");
    guard.ticket("k", "box", "late");
    guard.ticket("k", "box", "early");
    assert_eq!(guard.fill("k", "old", &old), "FENCED");
    guard.fill("k", "new", &new);
    assert_eq!(
        guard.listen("box"),
        "[k [hit old] [early]] [k [hit new] [late]]"
    );
}

#[test]
fn a_fill_whose_tag_was_purged_answers_only_the_tickets_from_before_the_purge() {
    let guard = Guard::start();
    let token = guard.lease("k");
    guard.ticket("k", "box", "early");
    guard.ok("GUARD.PURGE TAGS 1 tag");
    guard.ticket("k", "box", "late");
    guard.ticket("k", "box", "early");
    assert_eq!(
        guard.run(format!("GUARD.SETJ k old LEASE {token} TAGS 1 tag")),
        "FENCED"
    );
    assert_eq!(guard.listen("box"), "[k [hit old] [early]]");
    assert_eq!(guard.listen("box")[0][1][0], "lease");
}

#[test]
fn a_repeat_is_the_same_wait_with_its_first_deadline() {
    let guard = Guard::start();
    let token = guard.lease("k");
    guard.ticket("k", "box", "t");
    let other = guard.connect();
    for wait in ["1ms", "0"] {
        assert_eq!(
            other.run(format!("GUARD.GET k WAIT {wait} INBOX box t"))[0],
            "wait"
        );
    }
    assert_eq!(guard.run("GUARD.LISTEN k box WAIT 20ms")[1], "");
    assert_eq!(guard.info("guard_waiters"), 1);
    guard.fill("k", "v", &token);
    assert_eq!(guard.listen("box"), "[k [hit v] [t]]");
}

#[test]
fn a_repeat_that_gets_the_value_ends_the_wait() {
    let guard = Guard::start();
    let (filled, overwritten) = (guard.lease("filled"), guard.lease("overwritten"));
    let read = "GUARD.MGET 2 filled overwritten WAIT 1h INBOX box t";
    guard.run(read);
    guard.fill("filled", "v", &filled);
    guard.ok("SET overwritten w");
    assert_eq!(guard.run(read), "[hit v] [hit w]");
    guard.fill("overwritten", "old", &overwritten);
    assert_eq!(unread(&guard, "box"), "");
    assert_eq!(guard.info("guard_tickets"), 0);
}

#[test]
fn a_repeat_heals_an_answer_that_was_lost_with_its_connection() {
    let guard = Guard::start();
    for (key, value) in [("small", "v".to_owned()), ("large", "v".repeat(100_000))] {
        let token = guard.lease(key);
        guard.ticket(key, "box", "t");
        let listener = guard.listener("box");
        guard.fill(key, &value, &token);
        drop(listener);
        guard.server.wait_for("connected_clients", 2);
        let reply = guard.run(format!("GUARD.GET {key} WAIT 1h INBOX box t"));
        assert_eq!(reply[1], value);
    }
}

#[test]
fn repeats_that_cross_a_large_value_get_no_copies() {
    let guard = Guard::start();
    let (token, value) = (guard.lease("k"), "v".repeat(100_000));
    let (read, listen) = (
        "GUARD.GET k WAIT 1h INBOX box t",
        "GUARD.LISTEN k box WAIT 0",
    );
    let fill = format!("GUARD.SETJ k {value} LEASE {token}");
    let replies = guard.at_once([read, listen, &fill, read, listen, read]);
    assert_eq!(replies[4][1][0][1][1], value);
    assert_eq!([&replies[3], &replies[5]], [&replies[0]; 2]);
    wait_until("a later repeat gets it", || guard.run(read)[0] == "hit");
}

#[test]
fn each_answer_goes_to_the_later_of_two_listeners() {
    let guard = Guard::start();
    let tokens = ["a", "b"].map(|key| (key, guard.lease(key)));
    guard.run("GUARD.MGET 2 a b WAIT 1h INBOX box t");
    let listeners = [guard.listener("box"), guard.listener("box")];
    for ((key, token), listener) in tokens.iter().zip(listeners.iter().rev()) {
        guard.fill(key, "v", token);
        assert_eq!(listener.read_last()[1], format!("[{key} [hit v] [t]]"));
    }
}

#[test]
fn one_inbox_serves_all_databases_and_keeps_their_keys_apart() {
    let guard = Guard::start();
    for db in [0, 1] {
        guard.ok(format!("SELECT {db}"));
        guard.lease("k");
        guard.ticket("k", "box", db);
    }
    guard.ok("GUARD.SETJ k one");
    guard.ok("SELECT 2");
    assert_eq!(guard.listen("box"), "[k [hit one] [1]]");
    assert_eq!(guard.info("guard_waiters"), 1);
}

#[test]
fn swapping_databases_tells_listeners_another_node() {
    let guard = Guard::start();
    let before = guard.run("GUARD.LISTEN k box WAIT 0")[0].clone();
    let listener = guard.listener("box");
    guard.ok("SWAPDB 0 1");
    let reply = listener.read_last();
    assert_ne!(reply[0], before);
    assert_eq!(reply, guard.run("GUARD.LISTEN k box WAIT 0"));
}

#[test]
fn an_unblocked_listener_gets_one_reply_and_loses_no_answer() {
    let guard = Guard::start();
    let token = guard.lease("k");
    guard.ticket("k", "box", "t");
    let listener = guard.connect();
    let id = listener.run("CLIENT ID");
    for how in ["TIMEOUT", "ERROR"] {
        listener.send("GUARD.LISTEN k box WAIT 1h");
        guard.server.wait_for("guard_listeners", 1);
        assert_eq!(guard.run(format!("CLIENT UNBLOCK {id} {how}")), 1);
        match listener.read_last() {
            reply if how == "ERROR" => assert_eq!(reply.status(), "UNBLOCKED"),
            reply => assert_eq!(reply[1], ""),
        }
    }
    guard.fill("k", "v", &token);
    assert_eq!(listener.listen("box"), "[k [hit v] [t]]");
}

#[test]
fn a_listener_that_is_killed_as_its_answer_comes_leaves_it_in_the_inbox() {
    let guard = Guard::start();
    let token = guard.lease("k");
    guard.ticket("k", "box", "t");
    let listener = guard.connect();
    let id = listener.run("CLIENT ID");
    listener.send("GUARD.LISTEN k box WAIT 1h");
    guard.server.wait_for("guard_listeners", 1);
    guard.at_once([
        format!("GUARD.SETJ k v LEASE {token}"),
        format!("CLIENT KILL ID {id}"),
    ]);
    assert_eq!(guard.listen("box"), "[k [hit v] [t]]");
}

#[test]
fn a_transaction_can_leave_a_ticket_and_a_script_cannot() {
    let guard = Guard::start();
    guard.lease("k");
    let replies = guard.at_once([
        "GUARD.GET k WAIT 1h INBOX box t",
        "GUARD.LISTEN k box WAIT 1h",
    ]);
    assert_eq!(replies[0][0], "wait");
    assert_eq!(replies[1][1], "");
    let script = |call: &str| guard.run(format!(r"EVAL return\x20redis.call({call}) 1 k"));
    let read = script("'GUARD.GET',KEYS[1],'WAIT','1h','INBOX','box','u'");
    assert_eq!(read.retry_reason(), "loading");
    assert!(script("'GUARD.LISTEN',KEYS[1],'box','WAIT','0'").is_error());
    assert_eq!(guard.info("guard_tickets"), 1);
}

#[test]
fn an_inbox_goes_once_it_is_empty_and_nobody_listens() {
    let guard = Guard::start();
    let token = guard.lease("k");
    guard.ticket("k", "box", "t");
    guard.fill("k", "v", &token);
    guard.listen("box");
    for gauge in ["guard_inboxes", "guard_inbox_bytes", "guard_tickets"] {
        guard.server.wait_for(gauge, 0);
    }
}
