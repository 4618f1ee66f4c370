//! Work that one event leaves for very many flights, waiters or keys.

use std::thread::sleep;
use std::time::Duration;

use guard_testkit::{Cluster, Connection, Port, Server, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::Kind::{CleanUp, Command};
use super::Pauses;
use crate::host::{wait_until_idle, with_probe};
use crate::pressure::floods::{batches, hoard};

/// The default of `guard.max-flights`.
const FLIGHTS: u64 = 250_000;

/// A client that has asked for as many leases as the server remembers.
fn holder(server: &Server, count: u64, options: &str) -> Connection {
    let mut holder = server.connect();
    let held = hoard(&mut holder, "{b}:", count, options) as u64;
    assert!(
        held >= count / 2,
        "only {held} of {count} leases were given"
    );
    holder
}

pub fn closed_holder(pauses: &mut Pauses) {
    let (server, count) = (&with_probe().start(), pauses.scaled(FLIGHTS));
    let take = || holder(server, count, "BIND HOLD 1h");
    let holder = pauses.during(
        server,
        Command,
        "Taking 250,000 leases, 100 at a time",
        take,
    );
    pauses.during(
        server,
        CleanUp,
        "The holder of 250,000 leases disconnects",
        || drop(holder),
    );
    pauses.during(server, CleanUp, "As many new leases displace those", || {
        hoard(&mut server.connect(), "new:", count, "HOLD 1h")
    });
}

pub fn lapses(pauses: &mut Pauses) {
    let (server, hold) = (&with_probe().start(), pauses.size.pick(300, 3_000));
    let count = pauses.scaled(FLIGHTS);
    holder(server, count, &format!("HOLD {hold}ms"));
    pauses.during(server, CleanUp, "250,000 leases lapse together", || {
        // The server is frozen while they run out, so that it finds them all due at once.
        let pid = Pid::from_raw(server.pid() as i32);
        kill(pid, Signal::SIGSTOP).expect("freeze the server");
        sleep(Duration::from_millis(hold));
        kill(pid, Signal::SIGCONT).expect("thaw the server");
    });
}

pub fn changes_under_flights(pauses: &mut Pauses) {
    let server = &with_probe().start();
    holder(server, pauses.scaled(FLIGHTS), "HOLD 1h");
    for (kind, label, command) in [
        (
            Command,
            "POLICY SET over 250,000 flights",
            "GUARD.POLICY SET {b}: MAXLOADS 16",
        ),
        (Command, "STATS over them", "GUARD.STATS"),
        (Command, "POLICY DEL over them", "GUARD.POLICY DEL {b}:"),
        (
            CleanUp,
            "FLUSHALL ASYNC with 250,000 flights",
            "FLUSHALL ASYNC",
        ),
    ] {
        pauses.of(server, kind, label, command);
    }
}

pub fn demotion(pauses: &mut Pauses) {
    let (server, nowhere) = (&with_probe().start(), Port::reserve());
    holder(server, pauses.scaled(FLIGHTS), "HOLD 1h");
    let demote = format!("REPLICAOF 127.0.0.1 {}", nowhere.number());
    pauses.of(server, CleanUp, "A demotion with 250,000 flights", demote);
}

pub fn lowered_cap(pauses: &mut Pauses) {
    let server = &with_probe().start();
    drop(holder(server, pauses.scaled(FLIGHTS), "BIND"));
    wait_until_idle(server);
    pauses.during(
        server,
        CleanUp,
        "guard.max-flights falls from 250,000 to 1",
        || {
            server.ok("CONFIG SET guard.max-flights 1");
            server.run("GUARD.GET new");
        },
    );
}

pub fn waiters(pauses: &mut Pauses) {
    let server = &with_probe().config("maxclients 11000").start();
    let token = server.run("GUARD.GET k HOLD 1h").token();
    let wait = |_| {
        let mut waiter = server.connect();
        waiter.send("GUARD.GET k WAIT 1h");
        waiter
    };
    let waiters: Vec<_> = (0..pauses.scaled(10_000)).map(wait).collect();
    server.wait_for("guard_waiters", waiters.len());
    let fill = format!("GUARD.SETJ k v LEASE {token}");
    pauses.of(server, CleanUp, "A fill answers 10,000 waiters", fill);
    for mut waiter in waiters {
        assert_eq!(waiter.read(), "hit v");
    }
}

pub fn slots(pauses: &mut Pauses) {
    let cluster = Cluster::start_with(&with_probe(), false);
    let (source, target, slot) = (&cluster.nodes[0], &cluster.nodes[1], cluster.slot("{b}"));
    holder(source, pauses.scaled(FLIGHTS), "HOLD 1h");
    pauses.during(
        source,
        CleanUp,
        "A slot with 250,000 flights starts to move",
        || cluster.begin_move(slot, 1),
    );

    let (mut client, count) = (target.connect(), pauses.scaled(100_000));
    for ids in batches(0..count) {
        let write = |id| match id % 2 {
            0 => format!("GUARD.SETJ {{b}}{id} v"),
            _ => format!("SET {{b}}{id} v"),
        };
        client.pipeline(ids.flat_map(|id| ["ASKING".to_owned(), write(id)]));
    }
    let label = "An abort strands 50,000 entries among as many plain keys";
    pauses.during(target, CleanUp, label, || {
        target.ok(format!("CLUSTER SETSLOT {slot} STABLE"));
        // Newer servers hide the keys until the slot comes back.
        target.ok(format!(
            "CLUSTER SETSLOT {slot} IMPORTING {}",
            cluster.id(0)
        ));
        wait_until("the entries to go", || {
            target.run("DBSIZE").int() as u64 == count / 2
        });
    });
}
