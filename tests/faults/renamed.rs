//! Servers on which `rename-command` has taken commands away.

use guard_testkit::{Builder, Server};

use crate::support::*;

/// What the tests, replication and the AOF use themselves.
const INFRASTRUCTURE: &str = "ping hello info debug keys pexpiretime eval multi exec select \
    psync replconf lastsave";

/// A server that has, beside those, only these of its own commands.
fn with_only(commands: &str) -> Builder {
    let bare = Server::builder().without_module().start();
    let kept: Vec<_> = INFRASTRUCTURE
        .split_whitespace()
        .chain(commands.split(' '))
        .collect();
    let all = bare.run("COMMAND LIST");
    // The commands of built-in modules arrive too late to be renamed.
    let of_modules = bare.run("COMMAND LIST FILTERBY MODULE vectorset");
    let names = all.items().iter();
    names
        .filter(|name| !of_modules.items().contains(name))
        .map(ToString::to_string)
        .filter(|name| !name.contains('|') && !kept.contains(&name.as_str()))
        .fold(Server::builder(), |builder, name| {
            builder.config(format!(r#"rename-command {name} """#))
        })
}

#[test]
fn every_write_reaches_the_replica_and_the_aof_with_the_fewest_commands_that_load() {
    for delete in ["del", "unlink"] {
        let builder = with_only(&format!("set setrange pexpireat {delete}"));
        let mut primary = builder.clone().config("appendonly yes").start();
        let replica = builder.start_replica_of(&primary);
        write_everything(&primary);
        let written = contents(&primary);

        replica.catch_up_with(&primary);
        assert_eq!(contents(&replica), written, "{delete}");
        primary.stop();
        primary.restart_without_module();
        assert_eq!(contents(&primary), written, "{delete}");
    }
}

#[track_caller]
fn assert_refuses_to_load(config: &str, command: &str) {
    let outcome = Server::builder().config(config).try_start();
    let log = outcome.err().expect("a refusal to start");
    assert!(
        log.contains(&format!("it needs the command {command};")),
        "{log}"
    );
}

#[test]
fn the_module_refuses_to_load_if_it_could_not_replicate_a_write() {
    for command in ["SET", "SETRANGE", "PEXPIREAT"] {
        assert_refuses_to_load(&format!(r#"rename-command {command} """#), command);
        assert_refuses_to_load(&format!("rename-command {command} secret"), command);
    }
    assert_refuses_to_load("rename-command DEL a\nrename-command UNLINK b", "DEL");
}

#[test]
fn a_cluster_node_refuses_to_load_it_if_it_could_not_follow_slots() {
    assert_refuses_to_load("cluster-enabled yes\nrename-command CLUSTER c", "CLUSTER");
}

#[test]
fn lastsave_is_needed_only_where_it_stands_in_for_admin_rights() {
    let config = r#"rename-command LASTSAVE """#;
    if Server::start().version() < (7, 2) {
        assert_refuses_to_load(config, "LASTSAVE");
    } else {
        Server::with_config(config).ok("GUARD.POLICY SET p: TTL 1m");
    }
}
