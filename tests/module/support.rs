//! The steps that tests share, in the design's words.

use std::cell::RefCell;
use std::fmt::Display;
use std::ops::{Deref, Range};

use guard_testkit::Connection;
pub use guard_testkit::{Reply, Server, wait_for_some, wait_until};

pub const POLICY_FILE: &str = "policies.conf";
pub const MINUTE: i64 = 60_000;
pub const HOUR: i64 = 60 * MINUTE;

/// A connection that takes lines of words, where `""` is an empty word and `\xNN` is any byte.
pub struct Client(RefCell<Connection>);

impl Client {
    pub fn to(server: &Server) -> Self {
        Self(RefCell::new(server.connect()))
    }

    #[track_caller]
    pub fn run(&self, line: impl AsRef<str>) -> Reply {
        self.send(line);
        self.read()
    }

    #[track_caller]
    pub fn ok(&self, line: impl AsRef<str>) {
        assert_eq!(self.run(&line), "OK", "{:.200}", line.as_ref());
    }

    pub fn send(&self, line: impl AsRef<str>) {
        self.0.borrow_mut().send(words(line));
    }

    #[track_caller]
    pub fn read(&self) -> Reply {
        self.0.borrow_mut().read()
    }

    /// Reads a reply, and checks that no other follows it.
    #[track_caller]
    pub fn read_last(&self) -> Reply {
        let reply = self.read();
        assert_eq!(self.run("PING"), "PONG", "after {reply}");
        reply
    }

    pub fn pipeline(&self, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Reply> {
        self.0.borrow_mut().pipeline(lines.into_iter().map(words))
    }

    /// Runs the lines in one transaction, so that next to no time passes between them.
    #[track_caller]
    pub fn at_once(&self, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Reply> {
        self.ok("MULTI");
        self.pipeline(lines);
        self.run("EXEC").items().to_vec()
    }

    #[track_caller]
    pub fn info(&self, field: &str) -> i64 {
        let value = self.0.borrow_mut().info(field);
        value.and_then(|value| value.parse().ok()).expect(field)
    }

    #[track_caller]
    pub fn explain(&self, key: &str, field: &str) -> Reply {
        self.run(format!("GUARD.EXPLAIN {key}"))[field].clone()
    }

    #[track_caller]
    pub fn stat(&self, prefix: &str, field: &str) -> Reply {
        self.run(format!("GUARD.STATS {prefix}"))[field].clone()
    }

    /// Takes the lease of a missing key, which options may follow.
    #[track_caller]
    pub fn lease(&self, key: impl AsRef<str>) -> String {
        let reply = self.run(long_read(key.as_ref()));
        assert_eq!(reply[0], "lease", "{reply}");
        reply.token()
    }

    /// Listens until there are answers.
    #[track_caller]
    pub fn listen(&self, inbox: &str) -> Reply {
        self.run(format!("GUARD.LISTEN k {inbox} WAIT 1h"))[1].clone()
    }

    /// Asks until a lease is given.
    pub fn next_lease(&self, key: &str) -> String {
        wait_for_some("a lease", || {
            let reply = self.run(long_read(key));
            (reply[0] == "lease").then(|| reply.token())
        })
    }

    /// Takes the lease of a key that still serves `value`.
    #[track_caller]
    pub fn refresh(&self, key: &str, value: &str) -> String {
        let reply = self.run(long_read(key));
        assert_eq!(reply, format!("refresh {value} {}", reply.token()));
        reply.token()
    }

    pub fn fill(&self, key: &str, value: &str, token: &str) -> Reply {
        self.run(format!("GUARD.SETJ {key} {value} LEASE {token}"))
    }

    /// Takes a lease and reports that the origin failed.
    #[track_caller]
    pub fn fail(&self, key: &str, options: &str) {
        self.ok(format!("GUARD.FAIL {key} {} {options}", self.lease(key)));
    }

    /// Lets a lease outlast its `HOLD`.
    #[track_caller]
    pub fn lapse(&self, key: &str, token: &str) {
        let lapses = self.info("guard_lapses");
        self.ok(format!("GUARD.RENEW {key} {token} HOLD 1ms"));
        wait_until("the lease lapses", || self.info("guard_lapses") > lapses);
    }

    /// Waits until the key's lease, which is held for an hour, is at least this old.
    pub fn await_lease_age(&self, key: &str, ms: i64) {
        wait_until("the lease ages", || {
            self.explain(key, "lease_ms").int() <= HOUR - ms
        });
    }

    /// Waits until all that has happened so far, the start included, is outside a `LAG` of 1s.
    pub fn outlast_lag(&self) {
        self.run("GUARD.DEL lag-probe");
        wait_until("a lagging fill is stored", || {
            self.fill("lag-probe", "v LAG 1s", &self.next_lease("lag-probe")) == "OK"
        });
        self.run("DEL lag-probe");
    }

    /// Writes an entry that is past its TTL, and usable for an hour.
    #[track_caller]
    pub fn make_stale(&self, key: &str, value: &str) {
        self.ok(format!("GUARD.SETJ {key} {value} PX 1 JITTER 0 STALE 1h"));
        wait_until("the entry is stale", || {
            self.explain(key, "state") == "stale"
        });
    }

    /// Begins a build whose filter, in effect, passes only the ids that it is given.
    #[track_caller]
    pub fn begin_gate(&self, prefix: &str) -> String {
        self.begin_gate_with(prefix, "CAPACITY 1000 ERROR 0.000000001")
    }

    #[track_caller]
    pub fn begin_gate_with(&self, prefix: &str, options: &str) -> String {
        let build = self.run(format!("GUARD.GATE BEGIN {prefix} {options}"));
        assert!(!build.is_error(), "{build}");
        build.to_string()
    }

    /// Returns how many of the ids were new to the filter.
    #[track_caller]
    pub fn add_ids(
        &self,
        prefix: &str,
        build: &str,
        ids: impl IntoIterator<Item = impl Display>,
    ) -> i64 {
        let ids: Vec<String> = ids.into_iter().map(|id| id.to_string()).collect();
        let add =
            |ids: &[String]| self.run(format!("GUARD.GATE ADD {prefix} {build} {}", ids.join(" ")));
        ids.chunks(100_000).map(|ids| add(ids).int()).sum()
    }

    #[track_caller]
    pub fn seal(&self, prefix: &str, build: &str) {
        self.ok(format!("GUARD.GATE SEAL {prefix} {build}"));
    }

    /// Builds and seals a gate, and returns its build id.
    #[track_caller]
    pub fn seal_gate(&self, prefix: &str, ids: impl IntoIterator<Item = impl Display>) -> String {
        let build = self.begin_gate(prefix);
        self.add_ids(prefix, &build, ids);
        self.seal(prefix, &build);
        build
    }

    #[track_caller]
    pub fn gate(&self, prefix: &str, field: &str) -> Reply {
        self.run(format!("GUARD.GATE INFO {prefix}"))[field].clone()
    }

    /// How many of these missing keys the gate rejects. Takes no lease, so starts no audit.
    pub fn rejected(&self, prefix: &str, ids: Range<u32>) -> usize {
        let replies = self.pipeline(ids.map(|id| format!("GUARD.PEEK {prefix}{id}")));
        replies
            .iter()
            .filter(|reply| **reply == "null gate")
            .count()
    }

    /// Reads absent ids until one goes through as an audit, and returns its key and token.
    pub fn audit(&self, prefix: &str) -> (String, String) {
        let mut ids = 0..;
        wait_for_some("an audit", || {
            ids.by_ref().take(100).find_map(|id| {
                let key = format!("{prefix}audited-{id}");
                let reply = self.run(long_read(&key));
                (reply[0] == "lease").then(|| (key, reply.token()))
            })
        })
    }

    /// All that a refused command must leave as it was.
    pub fn snapshot(&self) -> Vec<String> {
        let counts = [
            "rdb_changes_since_last_save",
            "guard_flights",
            "guard_loads",
            "guard_loading",
        ];
        let mut state = Vec::from(counts.map(|field| format!("{field} {}", self.info(field))));
        state.push(self.run("DEBUG DIGEST").to_string());
        state.push(self.run("GUARD.POLICY LIST").to_string());
        for gate in self.run("GUARD.GATE INFO").items() {
            let fields = ["prefix", "state", "build", "building", "ids", "bytes"];
            state.extend(fields.map(|field| gate[field].to_string()));
        }
        state
    }
}

/// A server with the module, which is also a connection to it.
pub struct Guard {
    client: Client,
    pub server: Server,
}

impl Guard {
    pub fn start() -> Self {
        Self::with_config("")
    }

    #[track_caller]
    pub fn with_config(lines: &str) -> Self {
        Self::on(Server::with_config(lines))
    }

    #[track_caller]
    pub fn with_policy_file(text: &str) -> Self {
        let builder = Server::builder().file(POLICY_FILE, text);
        Self::on(
            builder
                .config(format!("guard.policy-file {POLICY_FILE}"))
                .start(),
        )
    }

    fn on(server: Server) -> Self {
        Self {
            client: Client::to(&server),
            server,
        }
    }

    /// Each policy is a prefix and its options.
    #[track_caller]
    pub fn with_policies(policies: &[&str]) -> Self {
        let guard = Self::start();
        for policy in policies {
            guard.ok(format!("GUARD.POLICY SET {policy}"));
        }
        guard
    }

    pub fn connect(&self) -> Client {
        Client::to(&self.server)
    }

    /// A new connection, blocked in a read of this key, which options may follow.
    #[track_caller]
    pub fn waiter(&self, key: &str) -> Client {
        let client = self.connect();
        self.block(&client, key);
        client
    }

    #[track_caller]
    pub fn block(&self, client: &Client, key: &str) {
        let waiters = self.info("guard_waiters");
        client.send(long_read(key) + " WAIT 1h");
        wait_until("the reader blocks", || self.info("guard_waiters") > waiters);
    }

    /// Leaves a ticket in an inbox, for a key which options may follow.
    #[track_caller]
    pub fn ticket(&self, key: &str, inbox: &str, ticket: impl Display) {
        let reply = self.run(long_read(key) + &format!(" WAIT 1h INBOX {inbox} {ticket}"));
        assert_eq!(reply[0], "wait", "{reply}");
    }

    /// A new connection, blocked in `LISTEN`.
    #[track_caller]
    pub fn listener(&self, inbox: &str) -> Client {
        let (client, listeners) = (self.connect(), self.info("guard_listeners"));
        client.send(format!("GUARD.LISTEN k {inbox} WAIT 1h"));
        wait_until("the listener blocks", || {
            self.info("guard_listeners") > listeners
        });
        client
    }

    /// Redis has ACL categories for module commands from 7.2 on.
    pub fn has_categories(&self) -> bool {
        self.server.version() >= (7, 2)
    }
}

impl Deref for Guard {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

pub trait Retry {
    fn retry_reason(&self) -> String;
}

impl Retry for Reply {
    #[track_caller]
    fn retry_reason(&self) -> String {
        assert!(
            self.status() == "retry" && self.items().len() == 3,
            "not a retry: {self}"
        );
        assert!(matches!(self[1], Reply::Int(0..)), "not a hint: {self}");
        self[2].to_string()
    }
}

/// Checks the time left of a deadline that was set `expected` ms ahead a moment ago.
#[track_caller]
pub fn assert_about(left: i64, expected: i64) {
    assert!(
        (expected - MINUTE..=expected + 1).contains(&left),
        "{left} ms, not {expected}"
    );
}

pub fn count<'a>(replies: impl IntoIterator<Item = &'a Reply>, status: &str) -> usize {
    replies
        .into_iter()
        .filter(|reply| reply.status() == status)
        .count()
}

pub fn numbered(prefix: &str, ids: Range<u32>) -> Vec<String> {
    ids.map(|id| format!("{prefix}{id}")).collect()
}

/// The word that stands for these bytes.
pub fn escaped(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!(r"\x{byte:02x}")).collect()
}

fn long_read(key: &str) -> String {
    let hold = if key.contains(" HOLD ") {
        ""
    } else {
        "HOLD 1h"
    };
    format!("GUARD.GET {key} {hold}")
}

fn words(line: impl AsRef<str>) -> Vec<Vec<u8>> {
    line.as_ref()
        .split_ascii_whitespace()
        .map(unescape)
        .collect()
}

fn unescape(word: &str) -> Vec<u8> {
    let mut parts = word.split(r"\x");
    let mut bytes = Vec::from(parts.next().filter(|_| word != r#""""#).unwrap_or_default());
    for part in parts {
        bytes.push(u8::from_str_radix(&part[..2], 16).expect("two hex digits"));
        bytes.extend(part[2..].bytes());
    }
    bytes
}
