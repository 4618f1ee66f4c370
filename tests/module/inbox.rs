//! Waiting through an inbox: tickets, repeats and listeners.

use crate::support::*;

#[test]
fn one_listener_gets_one_copy_of_a_fill_for_all_its_tickets() {
    let guard = Guard::start();
    let token = guard.lease("k");
    let node = guard.run("GUARD.LISTEN k box WAIT 0")[0].clone();
    for ticket in ["a", "b"] {
        assert_eq!(
            guard.run(format!("GUARD.GET k WAIT 1h INBOX box {ticket}")),
            format!("wait {node}")
        );
    }
    let listener = guard.connect();
    listener.send("GUARD.LISTEN k box WAIT 1h");
    wait_until("it blocks", || guard.info("guard_listeners") == 1);
    guard.fill("k", "v", &token);
    assert_eq!(listener.read_last()[1].to_string(), "[k [hit v] [a b]]");
    let token = guard.lease("l");
    guard.run("GUARD.MGET 1 l WAIT 1h INBOX box c");
    guard.ok(format!("GUARD.RELEASE l {token}"));
    assert_eq!(
        listener.run("GUARD.LISTEN k box WAIT 1h")[1][0][1][0],
        "lease"
    );
}
