//! `MULTI`, `WATCH` and scripts.

use guard_testkit::{Connection, Reply, Server};

use crate::support::*;

const CALL: &str = "return redis.call(unpack(ARGV))";

fn in_multi(client: &mut Connection, command: &str) -> Reply {
    client.pipeline(["MULTI", command, "EXEC"])[2][0].clone()
}

fn in_script(client: &mut Connection, command: &str) -> Reply {
    client.run(
        ["EVAL", CALL, "0"]
            .into_iter()
            .chain(command.split(' '))
            .collect::<Vec<_>>(),
    )
}

#[test]
fn transactions_and_scripts_lease_and_fill_but_never_block() {
    for run in [in_multi, in_script] {
        let server = Server::start();
        let token = run(&mut server.connect(), "GUARD.GET k HOLD 1h").token();
        assert_eq!(
            run(&mut server.connect(), "GUARD.GET k WAIT 1h")[2],
            "loading"
        );
        let readers = waiters(&server, "k", 3);
        assert_eq!(
            run(
                &mut server.connect(),
                &format!("GUARD.SETJ k v LEASE {token}")
            ),
            "OK"
        );
        assert_all_read(readers, "hit v");
    }
}

#[test]
fn a_lease_and_a_fill_around_an_invalidation_in_one_script_is_fenced() {
    let script = "local token = redis.call('GUARD.GET', KEYS[1])[2]
                  redis.call('DEL', KEYS[1])
                  redis.call('GUARD.GET', KEYS[1])
                  return redis.call('GUARD.SETJ', KEYS[1], 'old', 'LEASE', token)";
    assert_eq!(Server::start().run(["EVAL", script, "1", "k"]), "FENCED");
}

#[test]
fn a_read_only_script_can_peek_but_cannot_take_a_lease() {
    let server = Server::start();
    assert_eq!(
        server.run(["EVAL_RO", CALL, "0", "GUARD.PEEK", "k"]),
        "miss"
    );
    assert!(
        server
            .run(["EVAL_RO", CALL, "0", "GUARD.GET", "k"])
            .is_error()
    );
    assert_eq!(server.run("DBSIZE"), 0);
}

#[test]
fn watch_sees_writes_and_ignores_reads_and_fenced_fills() {
    let server = Server::start();
    let mut watcher = server.connect();
    for (command, aborts) in [
        ("GUARD.GET k WITHTTL", false),
        ("GUARD.MGET 1 k", false),
        ("GUARD.PEEK k", false),
        ("GUARD.EXPLAIN k", false),
        ("GUARD.SETJ k late LEASE unknown", false),
        ("GUARD.DISCARD k other", false),
        ("GUARD.SETJ k new", true),
        ("GUARD.SETNULL k", true),
        ("GUARD.DEL k", true),
        ("GUARD.SOFTDEL k", true),
        ("GUARD.DISCARD k v", true),
    ] {
        server.ok("GUARD.SETJ k v STALE 1h");
        watcher.ok("WATCH k");
        assert!(!server.run(command).is_error(), "{command}");
        let outcome = watcher.pipeline(["MULTI", "PING", "EXEC"]).remove(2);
        assert_eq!(outcome == Reply::Nil, aborts, "{command}");
    }
}
