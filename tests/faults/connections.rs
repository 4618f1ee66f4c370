//! `CLIENT PAUSE`, `KILL` and `UNBLOCK`, and a server that freezes.

use guard_testkit::{Connection, Server};

use crate::support::*;

fn identified_waiter(server: &Server, key: &str) -> (i64, Connection) {
    let mut reader = server.connect();
    let id = reader.run("CLIENT ID").int();
    reader.send(format!("GUARD.GET {key} WAIT 1h"));
    server.wait_for("guard_waiters", 1);
    (id, reader)
}

/// The server aborts if anything replicates during a pause, and timers and disconnects go on.
#[test]
fn leases_change_hands_during_a_write_pause_without_a_write() {
    let server = Server::with_config("appendonly yes");
    let replica = server.replica();
    let mut holder = server.connect();
    holder.run("GUARD.GET bound HOLD 1h BIND").token();
    let mut heirs = [waiter(&server, "bound"), server.connect()];
    let token = lease(&server, "lapsing");
    heirs[1].send("GUARD.GET lapsing WAIT 1h");
    server.wait_for("guard_waiters", 2);

    let renew = format!("GUARD.RENEW lapsing {token} HOLD 100ms");
    server
        .connect()
        .pipeline([&renew, "CLIENT PAUSE 600000 WRITE"]);
    let changes = server.count("rdb_changes_since_last_save");
    drop(holder);
    let tokens = heirs.each_mut().map(|heir| heir.read().token());
    assert_eq!(server.count("rdb_changes_since_last_save"), changes);
    server.ok("CLIENT UNPAUSE");

    assert_eq!(fill(&server, "bound", &tokens[0]), "OK");
    assert_eq!(fill(&server, "lapsing", &tokens[1]), "OK");
    replica.catch_up_with(&server);
    assert_eq!(contents(&replica), contents(&server));
}

#[test]
fn a_write_pause_holds_every_command_that_may_write() {
    let server = Server::with_config("appendonly yes");
    server.ok("GUARD.SETJ cached v");
    let [renewed, released, failed] = ["a", "b", "c"].map(|key| lease(&server, key));
    server.ok("CLIENT PAUSE 600000 WRITE");

    let held = [
        "GUARD.GET missing".to_owned(),
        "GUARD.MGET 1 other".to_owned(),
        "GUARD.SETJ new v".to_owned(),
        "GUARD.SOFTDEL gone".to_owned(),
        format!("GUARD.RENEW a {renewed} HOLD 1d"),
        format!("GUARD.RELEASE b {released}"),
        format!("GUARD.FAIL c {failed} BACKOFF 1h"),
    ]
    .map(|command| {
        let mut client = server.connect();
        client.send(command);
        client
    });
    server.wait_for("blocked_clients", held.len());
    assert_eq!(server.run("GUARD.PEEK cached"), "hit v");
    assert_eq!(server.run("GUARD.EXPLAIN a")["state"], "placeholder");

    server.ok("CLIENT UNPAUSE");
    for mut client in held {
        assert!(!client.read().is_error());
    }
}

#[test]
fn killing_a_bound_holder_passes_its_lease_on() {
    let server = Server::start();
    let mut holder = server.connect();
    let id = holder.run("CLIENT ID");
    holder.run("GUARD.GET k HOLD 1h BIND").token();
    let mut heir = waiter(&server, "k");
    let others = waiters(&server, "k", 3);

    assert_eq!(server.run(format!("CLIENT KILL ID {id}")), 1);
    assert_eq!(fill(&server, "k", &heir.read().token()), "OK");
    assert_all_read(others, "hit loaded");
}

#[test]
fn a_killed_waiter_is_not_given_the_lease() {
    let server = Server::start();
    let token = lease(&server, "k");
    let (id, _killed) = identified_waiter(&server, "k");
    let mut next = waiter(&server, "k");

    server.connect().pipeline([
        format!("CLIENT KILL ID {id}"),
        format!("GUARD.RELEASE k {token}"),
    ]);
    assert_eq!(next.read().status(), "lease");
    assert_nothing_blocked(&server);
}

#[test]
fn killing_every_client_at_once_leaves_nothing_behind() {
    let server = Server::start();
    let mut holder = server.connect();
    holder.run("GUARD.GET k HOLD 1h BIND").token();
    let bound_waiter = |_| {
        let mut reader = server.connect();
        reader.send("GUARD.GET k WAIT 1h HOLD 1h BIND");
        reader
    };
    let _readers: Vec<_> = (0..20).map(bound_waiter).collect();
    server.wait_for("guard_waiters", 20);

    assert!(server.run("CLIENT KILL TYPE normal").int() >= 21);
    assert_nothing_blocked(&server);
    server.wait_for("guard_loading", 0);
    assert_eq!(server.run("GUARD.GET k").status(), "lease");
}

#[test]
fn an_unblocked_waiter_gets_exactly_one_reply() {
    let server = Server::start();
    for (mode, status) in [("TIMEOUT", "retry"), ("ERROR", "UNBLOCKED")] {
        let token = lease(&server, mode);
        let (id, mut reader) = identified_waiter(&server, mode);
        assert_eq!(
            server.run(format!("CLIENT UNBLOCK {id} {mode}")),
            1,
            "{mode}"
        );
        assert_eq!(reader.read().status(), status);
        assert_nothing_blocked(&server);
        assert_eq!(fill(&server, mode, &token), "OK");
        assert_eq!(reader.run("PING"), "PONG");
    }
}

#[test]
fn a_freeze_past_every_deadline_gives_each_waiter_one_reply_and_at_most_one_lease() {
    let mut server = Server::start();
    server.run("GUARD.GET k HOLD 1s").token();
    let mut readers: Vec<_> = (0..10).map(|_| server.connect()).collect();
    for reader in &mut readers {
        reader.send("GUARD.GET k WAIT 1s HOLD 1h");
    }
    server.run("PING");
    server.pause();
    std::thread::sleep(std::time::Duration::from_millis(1100));
    server.resume();

    let replies: Vec<_> = readers.iter_mut().map(Connection::read).collect();
    let count = |status| {
        replies
            .iter()
            .filter(|reply| reply.status() == status)
            .count()
    };
    assert!(
        count("lease") <= 1 && count("lease") + count("retry") == 10,
        "{replies:?}"
    );
    for reader in &mut readers {
        assert_eq!(reader.run("PING"), "PONG");
    }
}

#[test]
fn a_shutdown_with_readers_waiting_is_clean() {
    let mut server = Server::start();
    lease(&server, "k");
    let readers = waiters(&server, "k", 5);
    server.stop();
    assert_all_sent_away(readers);
}
