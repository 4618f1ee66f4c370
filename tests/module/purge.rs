//! `GUARD.PURGE`: what each scope does to entries, and what it leaves alone.

use crate::support::*;

/// Each covers the keys `p:…` with the tag `t`. The last has too many tags to be swept at once.
pub fn scopes() -> [String; 4] {
    let many = numbered("unused", 0..2500).join(" ");
    [
        "TAGS 1 t",
        "TAGGED",
        "PREFIX p:",
        &format!("TAGS 2501 {many} t"),
    ]
    .map(String::from)
}

impl Client {
    /// Purges, and runs the lines in the same packet, before the sweep has had a turn.
    #[track_caller]
    pub fn purge_and(&self, scope: &str, lines: &[&str]) -> Vec<Reply> {
        let mut replies = self.pipeline([&[&*format!("GUARD.PURGE {scope}")], lines].concat());
        assert_eq!(replies.remove(0), "OK");
        replies
    }

    #[track_caller]
    pub fn purge(&self, scope: &str) {
        self.purge_and(scope, &[]);
        self.await_sweep();
    }

    pub fn await_sweep(&self) {
        wait_until("the sweep ends and its records go", || {
            self.info("guard_purges_pending") == 0 && self.run("KEYS __guard:*").items().is_empty()
        });
    }

    /// Checks the replies to the lines, while the purge is pending and once it is swept.
    #[track_caller]
    pub fn assert_after_purge(&self, scope: &str, cases: &[(&str, &str)]) {
        let (lines, expected): (Vec<_>, Vec<_>) = cases.iter().copied().unzip();
        assert_eq!(self.purge_and(scope, &lines), expected, "{scope:.20}");
        self.await_sweep();
        assert_eq!(self.pipeline(lines), expected, "{scope:.20}, swept");
    }
}

fn write_one_of_each(guard: &Guard) {
    guard.ok("GUARD.SETJ p:fresh v STALE 1h TAGS 1 t");
    guard.ok("GUARD.SETJ p:strict v STALE 0 TAGS 2 u t");
    guard.ok("GUARD.SETJ p:stale v PX 1 JITTER 0 STALE 1h TAGS 1 t");
    guard.ok("GUARD.SETNULL p:null TTL 1h TAGS 1 t");
    guard.ok("GUARD.SETJ other v");
    wait_until("the entry is stale", || {
        guard.explain("p:stale", "state") == "stale"
    });
}

#[test]
fn a_purge_deletes_every_kind_of_entry() {
    let guard = Guard::start();
    for scope in scopes() {
        write_one_of_each(&guard);
        guard.assert_after_purge(
            &scope,
            &[
                ("GUARD.PEEK p:fresh", "miss"),
                ("GUARD.PEEK p:strict", "miss"),
                ("GUARD.PEEK p:stale", "miss"),
                ("GUARD.PEEK p:null", "miss"),
                ("GUARD.PEEK other", "hit v"),
            ],
        );
        assert_eq!(guard.run("KEYS *"), "other");
        assert_eq!(guard.info("guard_markers"), 0);
    }
}

#[test]
fn a_soft_purge_keeps_only_what_has_a_stale_window() {
    let guard = Guard::start();
    for scope in scopes() {
        write_one_of_each(&guard);
        guard.assert_after_purge(
            &format!("{scope} SOFT"),
            &[
                ("GUARD.PEEK p:fresh", "stale v"),
                ("GUARD.PEEK p:strict", "miss"),
                ("GUARD.PEEK p:stale", "stale v"),
                ("GUARD.PEEK p:null", "miss"),
                ("GUARD.PEEK other", "hit v"),
            ],
        );
        assert_about(guard.run("PTTL p:fresh").int(), HOUR);
        assert_eq!(guard.run("DBSIZE"), 3);
    }
}

#[test]
fn a_softened_entry_can_still_be_purged() {
    let guard = Guard::start();
    for soft in scopes() {
        for hard in scopes() {
            guard.ok("GUARD.SETJ p:k v STALE 1h TAGS 1 t");
            guard.purge(&format!("{soft} SOFT"));
            guard.assert_after_purge(&hard, &[("GUARD.PEEK p:k", "miss")]);
        }
    }
}

#[test]
fn a_soft_purge_does_not_undo_a_hard_one() {
    let guard = Guard::start();
    for scope in scopes() {
        guard.ok("GUARD.SETJ p:k v STALE 1h TAGS 1 t");
        let soft = ["GUARD.PURGE PREFIX p: SOFT", "GUARD.PURGE TAGGED SOFT"];
        let replies = guard.purge_and(&scope, &[soft[0], soft[1], "GUARD.PEEK p:k"]);
        assert_eq!(replies, ["OK", "OK", "miss"]);
        guard.await_sweep();
        assert_eq!(guard.run("EXISTS p:k"), 0);
    }
}

#[test]
fn no_command_sees_a_purged_entry() {
    let guard = Guard::start();
    for scope in scopes() {
        for (line, part) in [
            ("GUARD.GET p:k", "lease"),
            ("GUARD.GET p:k BARE", "lease"),
            ("GUARD.GET p:k WITHTTL WAIT 1h INBOX in 1", "lease"),
            ("GUARD.MGET 1 p:k", "[lease"),
            ("GUARD.EXPLAIN p:k", "usable_ms 0 "),
            ("GUARD.DISCARD p:k v", "0"),
        ] {
            guard.ok("GUARD.SETJ p:k v STALE 1h TAGS 1 t");
            let reply = guard.purge_and(&scope, &[line])[0].to_string();
            assert!(reply.contains(part), "{scope:.20}, {line}: {reply}");
            guard.await_sweep();
            assert_eq!(guard.run("GUARD.PEEK p:k"), "miss");
        }
    }
}

#[test]
fn what_is_written_after_a_purge_outlives_its_sweep() {
    let guard = Guard::start();
    for scope in scopes() {
        guard.ok("GUARD.SETJ p:k old TAGS 1 t");
        let lines = ["GUARD.SETJ p:k new TAGS 1 t", "GUARD.GET p:loading HOLD 1h"];
        let token = guard.purge_and(&scope, &lines)[1].token();
        guard.await_sweep();
        assert_eq!(guard.run("GUARD.PEEK p:k"), "hit new");
        guard.ok(format!("GUARD.SETJ p:loading v LEASE {token} TAGS 1 t"));
    }
}

#[test]
fn a_second_purge_covers_what_was_written_since_the_first() {
    let guard = Guard::start();
    for scope in &scopes()[..3] {
        let again = format!("GUARD.PURGE {scope}");
        let lines = ["GUARD.SETJ p:k v TAGS 1 t", &again, "GUARD.PEEK p:k"];
        assert_eq!(guard.purge_and(scope, &lines), ["OK", "OK", "miss"]);
        guard.await_sweep();
        assert_eq!(guard.run("DBSIZE"), 0);
    }
}

#[test]
fn keys_that_guard_did_not_write_are_never_touched() {
    let guard = Guard::start();
    // The index still names them.
    for key in ["plain", "long", "list", "hash", "newer"] {
        guard.ok(format!("GUARD.SETJ p:{key} v TAGS 1 t"));
    }
    guard.pipeline([
        "DEL p:list p:hash",
        "SET p:plain v",
        &format!("SET p:long {} EX 3600", "v".repeat(100)),
        "RPUSH p:list item",
        "HSET p:hash field v",
        r"SETRANGE p:newer 4 \x03",
        "SET p:number 12345",
        "SADD t member",
    ]);
    let before = guard.run("DEBUG DIGEST");
    for scope in scopes().iter().map(|it| &it[..]).chain([r#"PREFIX """#]) {
        guard.assert_after_purge(&format!("{scope} SOFT"), &[("GUARD.PEEK p:plain", "hit v")]);
        guard.assert_after_purge(scope, &[("GUARD.PEEK p:plain", "hit v")]);
        assert_eq!(guard.run("DEBUG DIGEST"), before, "{scope:.20}");
    }
    assert_eq!(guard.run("OBJECT ENCODING p:number"), "int");
}

#[test]
fn a_prefix_is_literal_bytes() {
    let guard = Guard::start();
    for key in ["p*", r"p*\x00", "p", "pq", "P*"] {
        guard.ok(format!("GUARD.SETJ {key} v"));
    }
    guard.purge("PREFIX p*");
    assert_eq!(guard.run("EXISTS p pq P*"), 3);
    assert_eq!(guard.run("DBSIZE"), 3);
    guard.purge(r#"PREFIX """#);
    assert_eq!(guard.run("DBSIZE"), 0);
}

#[test]
fn a_purge_stays_in_its_database() {
    let (guard, read) = (Guard::start(), "GUARD.PEEK p:k");
    for scope in scopes() {
        for db in [0, 1] {
            guard.ok(format!("SELECT {db}"));
            guard.ok("GUARD.SETJ p:k v TAGS 1 t");
        }
        let (first, second) = (("SELECT 0", "OK"), ("SELECT 1", "OK"));
        guard.assert_after_purge(&scope, &[(read, "miss"), first, (read, "hit v"), second]);
    }
}

#[test]
fn an_unswept_entry_does_not_escape_under_another_name() {
    for (journey, db, key) in [
        ("RENAME p:k q:k", 0, "q:k"),
        ("COPY p:k q:k", 0, "q:k"),
        ("MOVE p:k 1", 1, "p:k"),
    ] {
        let guard = Guard::start();
        guard.ok("GUARD.SETJ p:k v");
        let (select, read) = (format!("SELECT {db}"), format!("GUARD.PEEK {key}"));
        let replies = guard.purge_and("PREFIX p:", &[journey, &select, &read]);
        assert_eq!(replies[replies.len() - 1], "miss", "{journey}");
        guard.await_sweep();
        assert_eq!(guard.run(&read), "miss", "{journey}");
    }
}

#[test]
fn a_pending_purge_follows_its_entries_through_swapdb() {
    let (guard, read) = (Guard::start(), "GUARD.PEEK p:k");
    for scope in scopes() {
        for db in [1, 0] {
            guard.ok(format!("SELECT {db}"));
            guard.ok(format!("GUARD.SETJ p:k {db} TAGS 1 t"));
        }
        let replies = guard.purge_and(&scope, &["SWAPDB 0 1", read, "SELECT 1", read]);
        assert_eq!(replies, ["OK", "hit 1", "OK", "miss"]);
        guard.await_sweep();
        assert_eq!(guard.run("DBSIZE"), 0);
        guard.ok("SELECT 0");
        assert_eq!(guard.run("KEYS *"), "p:k");
    }
}

#[test]
fn a_flush_ends_the_purges_of_its_own_database_only() {
    let guard = Guard::start();
    for scope in scopes() {
        guard.ok("GUARD.SETJ p:k v TAGS 1 t");
        let lines = ["SELECT 1", "FLUSHDB", "SELECT 0", "GUARD.PEEK p:k"];
        assert_eq!(guard.purge_and(&scope, &lines)[3], "miss");
        let replies = guard.purge_and(&scope, &["FLUSHDB", "INFO guard"]);
        assert_eq!(replies[1].info("guard_purges_pending").unwrap(), "0");
        guard.await_sweep();
    }
}

#[test]
fn a_pending_purge_outlives_the_deletion_of_its_record() {
    let guard = Guard::start();
    guard.ok("DEBUG POPULATE 20000");
    guard.ok("GUARD.SETJ p:k v");
    let delete = r"EVAL return\x20redis.call('DEL',redis.call('KEYS','__guard:*')[1]) 0";
    let replies = guard.purge_and("PREFIX p:", &[delete, "GUARD.PEEK p:k"]);
    assert_eq!(replies, ["1", "miss"]);
    guard.await_sweep();
    assert_eq!(guard.run("DBSIZE"), 20_000);
}

#[test]
fn a_large_purge_misses_nothing_and_takes_nothing_else() {
    let guard = Guard::start();
    for scope in &scopes()[..3] {
        let write = |key: &String| format!("GUARD.SETJ {key} v TAGS 1 t");
        guard.pipeline(numbered("p:", 0..6000).iter().map(write));
        let replies = guard.purge_and(scope, &["INFO guard"]);
        assert_eq!(replies[0].info("guard_purges_pending").unwrap(), "1");
        guard.pipeline(numbered("p:", 2000..3000).iter().map(write));
        let reads = guard.pipeline((0..6000).map(|id| format!("GUARD.PEEK p:{id}")));
        assert_eq!(count(&reads[2000..3000], "hit"), 1000);
        assert_eq!(count(&reads, "miss"), 5000);
        guard.await_sweep();
        assert_eq!(guard.run("DBSIZE"), 1000);
    }
}

#[test]
fn a_purge_works_with_memory_full() {
    let guard = Guard::start();
    for scope in scopes() {
        guard.ok("GUARD.SETJ p:k v TAGS 1 t");
        guard.ok("CONFIG SET maxmemory 1");
        guard.assert_after_purge(&scope, &[("GUARD.PEEK p:k", "miss")]);
        assert_eq!(guard.run("DBSIZE"), 0);
        guard.ok("CONFIG SET maxmemory 0");
    }
}

#[test]
fn too_many_pending_purges_are_refused_until_the_sweep_catches_up() {
    let guard = Guard::with_config("guard.max-bookkeeping 1mb");
    guard.ok("DEBUG POPULATE 20000");
    let keys = Vec::from_iter((0..300).map(|id| format!("p:{id}:")));
    guard.pipeline(keys.iter().map(|key| format!("GUARD.SETJ {key} v")));
    let replies = guard.pipeline(keys.iter().map(|key| format!("GUARD.PURGE PREFIX {key}")));
    assert!(count(&replies, "BUSY") > 0);
    guard.await_sweep();
    for (key, reply) in keys.iter().zip(replies) {
        let is_refused = reply.status() == "BUSY";
        assert_eq!(guard.run(format!("EXISTS {key}")), i64::from(is_refused));
    }
    guard.purge("PREFIX p:");
    assert_eq!(guard.run("DBSIZE"), 20_000);
}

#[test]
fn a_purge_is_refused_in_a_transaction_or_a_script() {
    let guard = Guard::start();
    guard.ok("GUARD.SETJ p:k v TAGS 1 t");
    let before = guard.snapshot();
    for scope in &scopes()[..3] {
        let reply = &guard.at_once([format!("GUARD.PURGE {scope}")])[0];
        assert!(reply.error().contains("MULTI"), "{reply}");
        let script = r"EVAL return\x20redis.call('GUARD.PURGE',unpack(ARGV)) 0";
        let reply = guard.run(format!("{script} {scope}"));
        assert!(reply.error().contains("script"), "{reply}");
    }
    assert_eq!(guard.snapshot(), before);
}

#[test]
fn a_local_copy_is_dropped_when_its_entry_is_swept() {
    let guard = Guard::start();
    for scope in scopes() {
        for soft in ["", "SOFT"] {
            guard.ok("GUARD.SETJ p:k v STALE 1h TAGS 1 t");
            let tracker = guard.connect();
            tracker.pipeline(["HELLO 3", "CLIENT TRACKING ON", "GUARD.GET p:k"]);
            guard.purge(&format!("{scope} {soft}"));
            assert_eq!(tracker.read(), "invalidate [p:k]", "{scope:.20} {soft}");
        }
    }
}

#[test]
fn a_prefix_purge_opens_the_gates_under_it() {
    let guard = Guard::start();
    for scope in ["PREFIX p:", "PREFIX p", "PREFIX p: SOFT"] {
        guard.seal_gate("p:", [1]);
        guard.seal_gate("q:", [1]);
        guard.purge(scope);
        assert_eq!(guard.rejected("p:", 10..20), 0);
        assert_eq!(guard.gate("p:", "reason"), "purge");
        assert_eq!(guard.rejected("q:", 10..20), 10);
    }
}

#[test]
fn a_wider_gate_spares_a_purged_prefix_until_it_is_rebuilt() {
    let guard = Guard::start();
    guard.seal_gate("p:", [1]);
    guard.purge("PREFIX p:1");
    assert_eq!(guard.rejected("p:", 10..20), 0);
    assert_eq!(guard.rejected("p:", 20..30), 10);
    let build = wait_for_some("the gate is due", || {
        let reply = guard.run("GUARD.GATE BEGIN p: CAPACITY 1000 ERROR 0.000000001 IFDUE");
        (reply != Reply::Nil).then(|| reply.to_string())
    });
    guard.add_ids("p:", &build, [1]);
    guard.seal("p:", &build);
    assert_eq!(guard.rejected("p:", 10..30), 20);
}

#[test]
fn a_build_that_began_before_a_purge_rejects_nothing_under_its_prefix() {
    let guard = Guard::start();
    for prefix in ["p:", "p:1"] {
        let build = guard.begin_gate("p:");
        guard.add_ids("p:", &build, [1]);
        guard.purge(&format!("PREFIX {prefix}"));
        guard.run(format!("GUARD.GATE SEAL p: {build}"));
        assert_eq!(guard.rejected("p:", 10..20), 0);
    }
}

#[test]
fn a_gate_spares_any_number_of_purged_prefixes() {
    let guard = Guard::start();
    guard.seal_gate("p:", [1]);
    for id in 100..200 {
        guard.ok(format!("GUARD.PURGE PREFIX p:{id}"));
        assert_eq!(guard.rejected("p:", 100..id + 1), 0);
    }
}

#[test]
fn a_purge_by_tags_or_in_another_database_leaves_gates_alone() {
    let guard = Guard::start();
    guard.seal_gate("p:", [1]);
    guard.purge("TAGS 1 p:");
    guard.purge("TAGGED");
    guard.pipeline(["SELECT 1", "GUARD.PURGE PREFIX p:", "SELECT 0"]);
    assert_eq!(guard.rejected("p:", 10..20), 10);
}
