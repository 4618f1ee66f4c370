//! Steps that many tests share.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use guard_testkit::{Cluster, Connection, Reply, Server, wait_until};

/// Takes a lease that outlasts the test, and is tied to no connection.
#[track_caller]
pub fn lease(server: &Server, key: &str) -> String {
    server.run(format!("GUARD.GET {key} HOLD 1h")).token()
}

#[track_caller]
pub fn fill(server: &Server, key: &str, token: &str) -> Reply {
    server.run(format!("GUARD.SETJ {key} loaded LEASE {token}"))
}

/// Blocks readers on a key that is loading. Their `WAIT` outlasts the test's patience, so an
/// answer is never a timeout.
#[track_caller]
pub fn waiters(server: &Server, key: &str, count: u64) -> Vec<Connection> {
    let before = server.count("guard_waiters");
    let block = |_| {
        let mut reader = server.connect();
        reader.send(format!("GUARD.GET {key} WAIT 1h"));
        reader
    };
    let readers = (0..count).map(block).collect();
    server.wait_for("guard_waiters", before + count);
    readers
}

#[track_caller]
pub fn waiter(server: &Server, key: &str) -> Connection {
    waiters(server, key, 1).remove(0)
}

#[track_caller]
pub fn assert_all_read(readers: Vec<Connection>, expected: &str) {
    for mut reader in readers {
        assert_eq!(reader.read(), expected);
        assert_eq!(reader.run("PING"), "PONG", "a waiter got a second reply");
    }
}

/// Each reader is told to ask again or elsewhere, or is disconnected as Sentinel does it.
#[track_caller]
pub fn assert_all_sent_away(readers: Vec<Connection>) {
    for mut reader in readers {
        match reader.try_read() {
            Ok(reply) => assert_status(&reply, &["retry", "UNBLOCKED", "MOVED", "ASK"]),
            Err(error) => assert!(!error.is_timeout(), "a waiter was left hanging"),
        }
    }
}

#[track_caller]
pub fn assert_status(reply: &Reply, expected: &[&str]) {
    assert!(
        expected.contains(&&*reply.status()),
        "expected one of {expected:?}, got {reply:?}"
    );
}

#[track_caller]
pub fn assert_nothing_blocked(server: &Server) {
    for gauge in ["guard_waiters", "guard_queued", "blocked_clients"] {
        server.wait_for(gauge, 0);
    }
}

/// Seals a gate on `user:` that knows the id `known`, and all but never errs.
#[track_caller]
pub fn seal_gate(server: &Server) {
    let build = server.run("GUARD.GATE BEGIN user: CAPACITY 1000 ERROR 0.000000001");
    assert_eq!(server.run(format!("GUARD.GATE ADD user: {build} known")), 1);
    server.ok(format!("GUARD.GATE SEAL user: {build}"));
}

/// Whether the gate would reject a key. Unlike a read, asking never turns into an audit.
#[track_caller]
pub fn rejects(server: &Server, key: &str) -> bool {
    server.run(["GUARD.EXPLAIN", key])["gate"] == "reject"
}

/// The start of a loader's transaction, well after any start or move that would fence it anyway.
pub fn later_snapshot() -> Instant {
    sleep(Duration::from_millis(100));
    Instant::now()
}

/// Loads a key as a transaction that began at `snapshot` would, and returns the fill's reply.
#[track_caller]
pub fn lagging_fill(mut run: impl FnMut(String) -> Reply, key: &str, snapshot: Instant) -> Reply {
    let token = run(format!("GUARD.GET {key}")).token();
    let lag = snapshot.elapsed().as_millis() + 1;
    run(format!("GUARD.SETJ {key} old LEASE {token} LAG {lag}ms"))
}

/// A load from `snapshot` is fenced, and one from a later snapshot is stored.
#[track_caller]
pub fn assert_lag_fences(server: &Server, key: &str, snapshot: Instant) {
    let load = |snapshot| lagging_fill(|command| server.run(command), key, snapshot);
    assert_eq!(load(snapshot), "FENCED");
    wait_until("a load from a new snapshot to be stored", || {
        load(Instant::now()) == "OK"
    });
}

pub const SAVES: &str = "save 3600 1";
pub const SYNCS: &str = "appendonly yes\nappendfsync always";

/// Waits out the child that served a replica.
#[track_caller]
pub fn save(server: &Server) {
    server.wait_for("rdb_bgsave_in_progress", 0);
    server.ok("SAVE");
}

pub fn rewrite_aof(server: &Server) {
    assert!(!server.run("BGREWRITEAOF").is_error());
    server.wait_for("aof_rewrites", 1);
    server.wait_for("aof_rewrite_in_progress", 0);
}

/// Waits until a server with `appendfsync always` has vouched for the files that its AOF has now.
#[track_caller]
pub fn wait_for_proof(server: &Server) {
    wait_until("a proof that names the AOF's files", || {
        let proof = fs::read_to_string(server.dir().join("dump.rdb.guard")).unwrap_or_default();
        let files = fs::read_dir(server.dir().join("appendonlydir")).unwrap();
        let mut names: Vec<_> = files.map(|file| file.unwrap().file_name()).collect();
        names.retain(|name| name != "appendonly.aof.manifest");
        proof.lines().count() == names.len()
            && names.iter().all(|it| proof.contains(it.to_str().unwrap()))
    });
}

pub fn has_cluster_databases() -> bool {
    let probe = Server::start();
    probe.is_valkey() && probe.version() >= (9, 0)
}

/// Moves a slot to a node, and says whether this server has that way of doing it.
pub type Move = fn(&Cluster, u16, usize) -> bool;

pub fn move_key_by_key(cluster: &Cluster, slot: u16, to: usize) -> bool {
    cluster.move_slot(slot, to);
    true
}

/// Moves a slot with the server's atomic migration. False if it has none.
pub fn move_atomically(cluster: &Cluster, slot: u16, to: usize) -> bool {
    let has_begun = begin_atomic_move(cluster, slot, to);
    if has_begun {
        cluster.wait_for_owner(slot, to);
    }
    has_begun
}

pub fn begin_atomic_move(cluster: &Cluster, slot: u16, to: usize) -> bool {
    let source = &cluster.nodes[cluster.owner(slot)];
    let started = match (source.is_valkey(), source.version()) {
        (true, (9.., _)) => source.run(format!(
            "CLUSTER MIGRATESLOTS SLOTSRANGE {slot} {slot} NODE {}",
            cluster.id(to)
        )),
        (false, version) if version >= (8, 4) => {
            cluster.nodes[to].run(format!("CLUSTER MIGRATION IMPORT {slot} {slot}"))
        }
        _ => return false,
    };
    assert!(!started.is_error(), "{started}");
    true
}

/// Calls off a migration that `Cluster::begin_move` began.
pub fn abort_move(cluster: &Cluster, slot: u16, to: usize) {
    for node in [cluster.owner(slot), to] {
        cluster.nodes[node].ok(format!("CLUSTER SETSLOT {slot} STABLE"));
    }
}

/// Runs a command as a client does after an `ASK` redirect.
#[track_caller]
pub fn asking(server: &Server, command: &str) -> Reply {
    server.connect().pipeline(["ASKING", command]).remove(1)
}

pub const BINARY_KEY: &[u8] = b"key\xff\0\r\n";
pub const BINARY_VALUE: &[u8] = b"\xfe\0value\r\n\x80";

/// Uses every command that writes, and leaves one key of every kind.
pub fn write_everything(server: &Server) {
    let mut client = server.connect();
    client.ok([b"GUARD.SETJ", BINARY_KEY, BINARY_VALUE]);
    client.ok("GUARD.SETJ jittered v TTL 1h JITTER 100%");
    client.ok("GUARD.SETNULL absent TTL 1h");
    client.ok("SET plain v");
    assert_eq!(fill(server, "filled", &lease(server, "filled")), "OK");
    client.ok(format!(
        "GUARD.RENEW renewed {} HOLD 2h",
        lease(server, "renewed")
    ));
    client.ok(format!(
        "GUARD.RELEASE released {}",
        lease(server, "released")
    ));
    client.ok(format!(
        "GUARD.FAIL failed {} BACKOFF 1h",
        lease(server, "failed")
    ));
    client.run("GUARD.MGET 2 batch:1 batch:2 HOLD 1h");
    for (key, invalidation) in [
        ("deleted", "GUARD.DEL deleted"),
        ("soft", "GUARD.SOFTDEL soft"),
        ("bad", "GUARD.DISCARD bad v"),
    ] {
        client.ok(format!("GUARD.SETJ {key} v STALE 1h"));
        assert_eq!(client.run(invalidation), 1);
    }
    client.pipeline([
        "MULTI",
        "GUARD.SETJ multi v",
        "GUARD.GET multi:leased HOLD 1h",
        "EXEC",
    ]);
    client.ok([
        "EVAL",
        "return redis.call('GUARD.SETJ', KEYS[1], 'v')",
        "1",
        "scripted",
    ]);
}

/// What [`write_everything`] stored reads back, byte for byte.
#[track_caller]
pub fn assert_everything_reads(server: &Server) {
    assert_eq!(
        server.run([b"GUARD.GET", BINARY_KEY])[1].bytes(),
        BINARY_VALUE
    );
    for (key, reply) in [
        ("jittered", "hit v"),
        ("absent", "null cached"),
        ("plain", "hit v"),
        ("filled", "hit loaded"),
        ("renewed", "miss"),
        ("deleted", "miss"),
        ("soft", "stale v"),
        ("bad", "miss"),
        ("multi", "hit v"),
        ("scripted", "hit v"),
    ] {
        assert_eq!(server.run(["GUARD.PEEK", key]), reply, "{key}");
    }
}

/// The digest of the data, and every key's deadline, which the digest leaves out.
pub fn contents(server: &Server) -> (Reply, Vec<String>) {
    let mut client = server.connect();
    let keys = client.run("KEYS *");
    let deadline = |key: &Reply| format!("{key} {}", client.run([b"PEXPIRETIME", key.bytes()]));
    let mut deadlines: Vec<_> = keys.items().iter().map(deadline).collect();
    deadlines.sort();
    (client.run("DEBUG DIGEST"), deadlines)
}
