//! Purges under faults. Each test fills a server with groups of entries, purges each group in
//! another way, and looks at every entry.
//!
//! `home` starts every key and tag, and puts them in one slot of a cluster.

mod migrations;
mod records;
mod replicas;

use guard_testkit::{Cluster, Connection, Server, wait_until};

/// More than a purge by tags sweeps before its reply.
const MANY: usize = 1100;

struct Group {
    /// The prefix of its keys, and their tag.
    name: &'static str,
    size: usize,
    /// `$` stands for the name.
    purge: &'static str,
    afterwards: &'static str,
}

#[rustfmt::skip]
const GROUPS: [Group; 6] = [
    Group { name: "prefix:", size: 300, purge: "PREFIX $", afterwards: "miss" },
    Group { name: "soft-prefix:", size: 20, purge: "PREFIX $ SOFT", afterwards: "stale old" },
    Group { name: "large-tag:", size: MANY, purge: "TAGS 1 $", afterwards: "miss" },
    Group { name: "tag:", size: 20, purge: "TAGS 1 $", afterwards: "miss" },
    Group { name: "soft-tag:", size: 20, purge: "TAGS 1 $ SOFT", afterwards: "stale old" },
    Group { name: "kept:", size: 20, purge: "TAGS 1 $other", afterwards: "hit old" },
];
/// How many of those purges are pending at first.
const PENDING: u64 = 3;
/// The keys that outlast them.
const SURVIVORS: i64 = 61;

impl Group {
    fn keys(&self, home: &str) -> impl Iterator<Item = String> {
        (0..self.size).map(move |id| format!("{home}{}{id}", self.name))
    }
}

#[track_caller]
fn stock(server: &Server, home: &str) {
    let writes = GROUPS.iter().flat_map(|group| {
        let write = |key| format!("GUARD.SETJ {key} old STALE 1h TAGS 1 {home}{}", group.name);
        group.keys(home).map(write)
    });
    let plain = format!("SET {home}prefix:plain native");
    all_ok(server, writes.chain([plain]));
}

fn purges(home: &str) -> Vec<String> {
    let purge = |group: &Group| {
        let scope = group.purge.replace('$', &format!("{home}{}", group.name));
        format!("GUARD.PURGE {scope}")
    };
    GROUPS.iter().map(purge).collect()
}

#[track_caller]
fn purge(server: &Server, home: &str) {
    purge_then(server, home, &[]);
}

/// The commands share the purges' pipeline, so they run before the sweep begins.
#[track_caller]
fn purge_then(server: &Server, home: &str, commands: &[&str]) -> Connection {
    let more = commands.iter().map(ToString::to_string);
    all_ok(server, purges(home).into_iter().chain(more))
}

/// Keeps a sweep from going on, until `CLIENT UNPAUSE`.
pub const HOLD: &str = "CLIENT PAUSE 3600000 WRITE";

#[track_caller]
fn all_ok(server: &Server, commands: impl Iterator<Item = String>) -> Connection {
    let mut client = server.connect();
    for reply in client.pipeline(commands) {
        assert!(!reply.is_error(), "{reply}");
    }
    client
}

#[track_caller]
fn assert_purged(server: &Server, home: &str) {
    assert_groups(server, home, |group| group.afterwards);
}

#[track_caller]
fn assert_every_entry(server: &Server, home: &str, expected: &'static str) {
    assert_groups(server, home, |_| expected);
}

#[track_caller]
fn assert_groups(server: &Server, home: &str, expected: impl Fn(&Group) -> &'static str) {
    let mut client = server.connect();
    // A cluster's replica would redirect us.
    client.run("READONLY");
    for group in &GROUPS {
        let replies = client.pipeline(group.keys(home).map(|key| format!("GUARD.PEEK {key}")));
        for (key, reply) in group.keys(home).zip(replies) {
            assert_eq!(reply, expected(group), "{key} on {}", server.address());
        }
    }
    assert_eq!(client.run(format!("GET {home}prefix:plain")), "native");
}

/// With replicas, which do not take over from a node that is merely busy.
fn patient_cluster() -> Cluster {
    Cluster::start_with(&Server::builder(), true)
}

fn records(server: &Server) -> Vec<String> {
    let names = server.run("KEYS __guard:*");
    names.items().iter().map(ToString::to_string).collect()
}

#[track_caller]
pub fn wait_for_sweep(server: &Server) {
    wait_until("the purges and their records to go", || {
        server.count("guard_purges_pending") == 0 && records(server).is_empty()
    });
}

/// The purges hold now, and still do once nothing is left of them or of their entries.
#[track_caller]
fn assert_purged_for_good(server: &Server, home: &str) {
    assert_purged(server, home);
    wait_for_sweep(server);
    assert_purged(server, home);
    let left = server.run(format!("KEYS {home}*:*"));
    assert_eq!(left.items().len() as i64, SURVIVORS);
}

#[track_caller]
pub fn assert_follows(replica: &Server, primary: &Server) {
    replica.catch_up_with(primary);
    assert_eq!(replica.run("DEBUG DIGEST"), primary.run("DEBUG DIGEST"));
}
