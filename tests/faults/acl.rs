//! Users who may only read, or only use some keys. These are the rules of docs/operations.md.

use guard_testkit::{Connection, Server};

use crate::support::*;

const APPLICATION: &str = "+guard.get +guard.mget +guard.listen +guard.peek +guard.setj +guard.setnull +guard.renew \
                           +guard.release +guard.fail +guard.del +guard.softdel +guard.discard";

fn log_in(server: &Server, rules: &str) -> Connection {
    server.ok(format!("ACL SETUSER limited reset on nopass {rules}"));
    let mut client = server.connect();
    client.ok("AUTH limited any");
    client
}

/// Every command that may change `key`.
fn writes(key: &str) -> Vec<String> {
    [
        "GET $",
        "MGET 2 user:1 $",
        "SETJ $ v",
        "SETNULL $",
        "RENEW $ t",
        "RELEASE $ t",
        "FAIL $ t",
        "DEL user:1 $",
        "SOFTDEL user:1 $",
        "DISCARD $ v",
    ]
    .map(|command| format!("GUARD.{}", command.replace('$', key)))
    .into()
}

#[track_caller]
fn assert_refused(client: &mut Connection, commands: impl IntoIterator<Item = impl AsRef<str>>) {
    for command in commands {
        assert_eq!(
            client.run(command.as_ref()).status(),
            "NOPERM",
            "{}",
            command.as_ref()
        );
    }
}

#[test]
fn a_user_with_read_only_keys_can_peek_and_change_nothing() {
    let server = Server::start();
    server.ok("GUARD.SETJ user:1 v");
    let before = contents(&server);
    let mut reader = log_in(&server, "%R~* +@all");

    assert_eq!(reader.run("GUARD.PEEK user:1"), "hit v");
    assert_eq!(reader.run("GUARD.EXPLAIN user:1")["state"], "fresh");
    assert_refused(&mut reader, writes("user:2"));
    assert_eq!(contents(&server), before);
}

#[test]
fn an_application_user_needs_no_native_commands_and_stays_within_its_keys() {
    let server = Server::start();
    let mut application = log_in(&server, &format!("~user:* {APPLICATION}"));
    for command in writes("user:2") {
        assert!(!application.run(&command).is_error(), "{command}");
    }
    assert_refused(&mut application, writes("order:1"));
    assert_refused(
        &mut application,
        [
            "GUARD.PEEK order:1",
            "GUARD.POLICY LIST",
            "GUARD.GATE DROP user:",
        ],
    );
}

#[test]
fn a_token_works_only_for_its_own_key() {
    let server = Server::start();
    let token = lease(&server, "order:1");
    let readers = waiters(&server, "order:1", 2);
    let mut other = log_in(&server, "~user:* +@all");

    assert_eq!(other.run(format!("GUARD.FAIL user:1 {token}")), "LOST");
    assert_eq!(
        other.run(format!("GUARD.SETJ user:1 wrong LEASE {token}")),
        "FENCED"
    );
    assert_eq!(fill(&server, "order:1", &token), "OK");
    assert_all_read(readers, "hit loaded");
}
