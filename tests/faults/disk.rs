//! A primary that refuses writes: its disk has failed, or it has too few replicas.

use std::fs;
use std::os::unix::fs::symlink;

use guard_testkit::Server;

use crate::support::*;

fn assert_degrades(
    server: &Server,
    refusal: &str,
    fail: impl Fn(&Server),
    repair: impl Fn(&Server),
) {
    server.ok("GUARD.SETJ cached v");
    let token = lease(server, "k");
    let mut reader = waiter(server, "k");
    fail(server);

    assert_eq!(server.run("GUARD.GET cached"), "hit v");
    assert_eq!(server.run("GUARD.DEL cached").status(), refusal);
    assert_eq!(fill(server, "k", &token).status(), refusal);
    server.ok(format!("GUARD.RELEASE k {token}"));
    let token = reader.read().token();
    // Misses still get one loader each, and a wait still ends.
    lease(server, "other");
    assert_eq!(server.run("GUARD.GET other WAIT 20ms")[2], "loading");

    repair(server);
    assert_eq!(fill(server, "k", &token), "OK");
    assert_eq!(server.run("GUARD.DEL cached"), 1);
}

#[test]
fn a_failed_disk_refuses_writes_and_leaves_reads_and_leases_working() {
    let save = |server: &Server, status| {
        assert!(!server.run("BGSAVE").is_error());
        server.wait_for("rdb_last_bgsave_status", status);
    };
    // Not even root can rename a file over a directory.
    let fail = |server: &Server| {
        fs::create_dir(server.dir().join("dump.rdb")).unwrap();
        save(server, "err");
    };
    let repair = |server: &Server| {
        fs::remove_dir(server.dir().join("dump.rdb")).unwrap();
        save(server, "ok");
    };
    let server = Server::with_config("save 3600 1000000");
    assert_degrades(&server, "MISCONF", fail, repair);
}

#[test]
fn a_write_error_on_the_aof_refuses_writes_and_leaves_reads_and_leases_working() {
    // Each rewrite goes on in a new file.
    let rewrite = |server: &Server, count: u64| {
        assert!(!server.run("BGREWRITEAOF").is_error());
        server.wait_for("aof_rewrites", count);
        server.wait_for("aof_rewrite_in_progress", 0);
    };
    let fail = |server: &Server| {
        let next = server.dir().join("appendonlydir/appendonly.aof.2.incr.aof");
        symlink("/dev/full", next).unwrap();
        rewrite(server, 1);
        server.ok("SET first-to-fail v");
        server.wait_for("aof_last_write_status", "err");
    };
    let repair = |server: &Server| {
        rewrite(server, 2);
        server.wait_for("aof_last_write_status", "ok");
    };
    let mut server = Server::with_config("appendonly yes");
    assert_degrades(&server, "MISCONF", fail, repair);

    // With the placeholders that were written meanwhile.
    let before = contents(&server);
    server.stop();
    server.restart();
    assert_eq!(contents(&server), before);
}

#[test]
fn too_few_replicas_refuse_writes_and_leave_reads_and_leases_working() {
    assert_degrades(
        &Server::start(),
        "NOREPLICAS",
        |server| server.ok("CONFIG SET min-replicas-to-write 1"),
        |server| server.ok("CONFIG SET min-replicas-to-write 0"),
    );
}
