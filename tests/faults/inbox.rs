//! Inboxes against other users, floods, pauses, failovers and moving slots.

use guard_testkit::{Cluster, Connection, Reply, Server, wait_until};

use crate::support::*;

fn read(key: &str, ticket: impl std::fmt::Display) -> String {
    format!("GUARD.GET {key} WAIT 1h HOLD 1h INBOX box {ticket}")
}

/// Blocks a connection in `LISTEN`.
fn listen(server: &Server, mut client: Connection, key: &str) -> Connection {
    let before = server.count("guard_listeners");
    client.send(format!("GUARD.LISTEN {key} box WAIT 1h"));
    server.wait_for("guard_listeners", before + 1);
    client
}

fn user(server: &Server, name: &str, rules: &str) -> Connection {
    server.ok(format!("ACL SETUSER {name} on >secret {rules}"));
    let mut client = server.connect();
    client.ok(format!("AUTH {name} secret"));
    client
}

fn node(server: &Server) -> Reply {
    server.run("GUARD.LISTEN b probe WAIT 0")[0].clone()
}

/// Servers differ in whether they end the wait before the module does.
#[track_caller]
fn assert_told_of_new_term(mut listener: Connection, old: &Reply) {
    match listener.try_read() {
        Ok(reply) => assert!(reply.is_error() || reply[0] != *old, "{reply}"),
        Err(error) => assert!(!error.is_timeout(), "the listener was left hanging"),
    }
}

#[test]
fn another_users_inbox_of_the_same_name_is_another_inbox() {
    let server = Server::start();
    let (mut owner, mut other) = (
        user(&server, "a", "+@all ~*"),
        user(&server, "b", "+@all ~*"),
    );
    let token = lease(&server, "k");
    owner.run(read("k", "t"));
    other.run(read("k", "t"));
    other.run(read("k", "u"));
    fill(&server, "k", &token);
    assert_eq!(server.run("GUARD.LISTEN k box WAIT 0")[1], "");
    assert_eq!(
        other.run("GUARD.LISTEN k box WAIT 0")[1],
        "[k [hit loaded] [t u]]"
    );
    assert_eq!(
        owner.run("GUARD.LISTEN k box WAIT 0")[1],
        "[k [hit loaded] [t]]"
    );
}

#[test]
fn a_user_who_has_lost_a_key_gets_neither_its_value_nor_its_lease() {
    let server = Server::start();
    let mut client = user(&server, "app", "+@all ~*");
    let tokens = ["secret:a", "secret:b", "own"].map(|key| lease(&server, key));
    client.run("GUARD.MGET 3 secret:a secret:b own WAIT 1h INBOX box t");
    fill(&server, "secret:a", &tokens[0]);
    fill(&server, "own", &tokens[2]);
    server.ok("ACL SETUSER app resetkeys ~own");
    assert_eq!(
        client.run("GUARD.LISTEN secret:a box WAIT 0")[1],
        "[secret:a [retry 0 loading] [t]] [own [hit loaded] [t]]"
    );

    let mut client = listen(&server, client, "secret:b");
    server.ok(format!("GUARD.RELEASE secret:b {}", tokens[1]));
    assert_eq!(client.read()[1], "[secret:b [retry 0 loading] [t]]");
    assert_eq!(client.run(read("secret:b", "t")).status(), "NOPERM");
    assert_eq!(server.run("GUARD.GET secret:b").status(), "lease");
}

#[test]
fn listening_needs_no_key_and_tracks_none() {
    let server = Server::start();
    let mut client = user(&server, "app", "+guard.listen +hello +client");
    client.run("HELLO 3");
    client.ok("CLIENT TRACKING ON");
    assert_eq!(client.run("GUARD.LISTEN k box WAIT 1ms")[1], "");
    assert_eq!(server.count("tracking_total_keys"), 0);
}

#[test]
fn a_user_who_may_read_by_category_may_listen() {
    let server = Server::start();
    let mut client = user(&server, "app", "~user:* +@read +@write");
    let is_refused =
        ["GUARD.GET user:1", "GUARD.LISTEN k box WAIT 0"].map(|it| client.run(it).is_error());
    assert_eq!(is_refused, [server.version() < (7, 2); 2]);
}

#[test]
fn answers_that_nobody_reads_stay_within_the_cap_and_expire() {
    let server = Server::with_config("guard.max-bookkeeping 20mb");
    let (mut client, value) = (server.connect(), "v".repeat(200_000));
    let (cap, before) = (
        server.count("guard_max_inbox_bytes"),
        server.count("guard_memory_bytes"),
    );
    for id in 0..200 {
        let key = format!("k{id}");
        let token = lease(&server, &key);
        assert_eq!(client.run(read(&key, id)).status(), "wait");
        server.ok(["GUARD.SETJ", &key, &value, "LEASE", &token]);
        assert!(server.count("guard_memory_bytes") < before + cap);
    }
    assert!(server.count("guard_inbox_bytes") > cap / 2);
    server.wait_for("guard_inbox_bytes", 0);
    assert!(server.count("guard_memory_bytes") < before + cap / 10);
}

#[test]
fn a_value_larger_than_the_cap_reaches_a_listener_and_is_not_kept_for_an_absent_one() {
    let server = Server::with_config("guard.max-bookkeeping 1mb");
    let (token, value) = (lease(&server, "k"), "v".repeat(1 << 20));
    server.run(read("k", "t"));
    server.run("GUARD.GET k WAIT 1h INBOX absent t");
    let mut listener = listen(&server, server.connect(), "k");
    server.ok(["GUARD.SETJ", "k", &value, "LEASE", &token]);
    assert_eq!(listener.read()[1][0][1][1], value);
    assert_eq!(
        server.run("GUARD.LISTEN k absent WAIT 0")[1],
        "[k [retry 0 loading] [t]]"
    );
}

#[test]
fn a_million_tickets_stay_within_the_cap_and_leave_room_for_others() {
    for inboxes in [1, 1000, 1_000_000] {
        let server = Server::with_config("guard.max-bookkeeping 50mb\nguard.policies MAXLOADS 1");
        let token = lease(&server, "k");
        let (mut flood, before) = (server.connect(), server.count("guard_memory_bytes"));
        let keys = format!(
            "1000 {}",
            (0..1000).map(|id| format!("k{id} ")).collect::<String>()
        );
        match inboxes {
            1_000_000 => drop(
                flood.pipeline((0..20_000).map(|n| format!("GUARD.GET k WAIT 1h INBOX {n} t"))),
            ),
            _ => (0..1000).for_each(|n| {
                flood.send(format!(
                    "GUARD.MGET {keys}WAIT 1h INBOX {} {n}",
                    n % inboxes
                ));
                flood.read_value().expect("a reply");
            }),
        }
        let (bytes, cap) = (
            server.count("guard_inbox_bytes"),
            server.count("guard_max_inbox_bytes"),
        );
        assert!((cap / 2..cap).contains(&bytes), "{bytes} of {cap}");
        let counted = server.count("guard_bookkeeping_bytes");
        let held = server.count("guard_memory_bytes") - before;
        assert!(
            held < counted + counted / 10,
            "{held} held, and {counted} counted"
        );

        let mut other = server.connect();
        assert_eq!(other.run(read("mine", "t")).status(), "wait");
        fill(&server, "k", &token);
        assert_eq!(
            other.run("GUARD.LISTEN k box WAIT 1h")[1][0][1].status(),
            "lease"
        );
    }
}

#[test]
fn a_user_who_floods_over_many_connections_leaves_room_for_another() {
    let server = Server::with_config("guard.max-bookkeeping 10mb");
    lease(&server, "k");
    for inbox in 0..100 {
        let reads = (0..500).map(|n| format!("GUARD.GET k WAIT 1h INBOX {inbox} {n}"));
        user(&server, "flood", "+@all ~*").pipeline(reads);
    }
    let late = user(&server, "flood", "+@all ~*").run(read("k", "t"));
    assert_eq!(late.status(), "retry");
    let replies = server.connect().pipeline((0..50).map(|n| read("k", n)));
    assert!(replies.iter().all(|reply| reply.status() == "wait"));
}

#[test]
fn listening_goes_on_in_a_write_pause_and_a_lease_that_needs_a_write_follows_it() {
    let server = Server::with_config("guard.policies MAXLOADS 1");
    let _replica = server.replica();
    let mut holder = server.connect();
    holder.run("GUARD.GET held HOLD 1h BIND");
    server.run(read("k", "t"));
    server.ok("CLIENT PAUSE 3600000 WRITE");
    drop(holder);
    server.wait_for("guard_loading", 0);
    assert_eq!(server.run("GUARD.LISTEN k box WAIT 20ms")[1], "");
    let mut listener = listen(&server, server.connect(), "k");
    server.ok("CLIENT UNPAUSE");
    assert_eq!(listener.read()[1][0][1].status(), "lease");
}

#[test]
fn a_change_of_role_ends_listeners_and_tickets_and_changes_the_node() {
    let mut old = Server::start();
    let new = old.replica();
    let first = node(&old);
    lease(&old, "k");
    assert_eq!(old.run(read("k", "t"))[1], first);
    let listener = listen(&old, old.connect(), "k");
    new.catch_up_with(&old);
    old.ok("FAILOVER");

    assert_told_of_new_term(listener, &first);
    old.wait_for("master_failover_state", "no-failover");
    assert_eq!(old.run("GUARD.LISTEN k box WAIT 0").status(), "READONLY");
    assert_eq!(old.count("guard_inbox_bytes"), 0);
    assert_nothing_blocked(&old);
    assert_eq!(new.run(read("k", "t")).status(), "lease");

    old.ok("REPLICAOF NO ONE");
    let second = node(&old);
    old.restart();
    let nodes = [first, second, node(&old), node(&new)].map(|node| node.to_string());
    assert_eq!(std::collections::BTreeSet::from(nodes).len(), 4);
}

#[test]
fn a_key_routes_listen_to_a_primary_where_it_hears_of_every_slot() {
    let cluster = Cluster::start();
    let (home, elsewhere) = (&cluster.nodes[0], &cluster.nodes[1]);
    assert_eq!(
        elsewhere.run("GUARD.LISTEN b box WAIT 0"),
        elsewhere.run("GET b")
    );
    // Drivers find a command's key by these: the first, the last and the step.
    let info = home.run("COMMAND INFO guard.listen");
    assert_eq!(info[0].items()[3..6], [1, 1, 1].map(Reply::Int));

    let token = lease(home, "f");
    home.run(read("f", "t"));
    let mut listener = listen(home, home.connect(), "b");
    home.ok(format!("GUARD.RELEASE f {token}"));
    assert_eq!(fill(home, "f", &listener.read()[1][0][1].token()), "OK");
    assert_eq!(home.run("GUARD.GET f"), "hit loaded");
}

#[test]
fn a_moving_slot_ends_its_tickets_and_the_listen_that_it_routed_and_no_others() {
    let cluster = Cluster::start();
    let home = &cluster.nodes[0];
    let (_, staying) = (lease(home, "b"), lease(home, "f"));
    home.run("GUARD.GET b WAIT 1h INBOX other t");
    home.run(read("f", "t"));
    let mut listener = listen(home, home.connect(), "b");
    cluster.move_slot(cluster.slot("b"), 1);

    assert_eq!(listener.read()[1], "");
    assert_eq!(listener.run("GUARD.LISTEN b box WAIT 0").status(), "MOVED");
    assert_eq!(
        home.run("GUARD.LISTEN f other WAIT 1h")[1],
        "[b [retry 0 loading] [t]]"
    );
    fill(home, "f", &staying);
    assert_eq!(
        listener.run("GUARD.LISTEN f box WAIT 1h")[1],
        "[f [hit loaded] [t]]"
    );
}

#[test]
fn a_cluster_failover_sends_a_listener_to_the_new_primary() {
    let cluster = Cluster::with_replicas();
    let (old, new) = (&cluster.nodes[0], &cluster.nodes[3]);
    let listener = listen(old, old.connect(), "b");
    let first = node(old);
    cluster.fail_over(3);
    assert_told_of_new_term(listener, &first);
    let reply = old.run("GUARD.LISTEN b box WAIT 0");
    assert_eq!(
        reply,
        format!("MOVED {} {}", cluster.slot("b"), new.address())
    );
    assert_eq!(new.run("GUARD.LISTEN b box WAIT 0")[1], "");
}

#[test]
fn a_gate_is_due_on_a_primary_that_has_gained_a_slot() {
    let cluster = Cluster::start();
    cluster.nodes.iter().for_each(seal_gate);
    let is_due = |node: usize| {
        cluster.nodes[node].run("GUARD.GATE BEGIN user: CAPACITY 9 IFDUE") != Reply::Nil
    };
    assert_eq!([0, 1, 2].map(is_due), [false; 3]);
    cluster.move_slot(cluster.slot("b"), 1);
    for node in [0, 1] {
        wait_until("the gate is due", || is_due(node));
    }
    assert!(!is_due(2));
}
