//! What a scenario works with: its own servers, and clients in an adapter that it shares.

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;

use guard_testkit::{Reply, Server};
use serde_json::{Value, json};

use crate::adapter::{Adapter, Wire};
use crate::client::{Client, Outcome, merged};
use crate::origin::Origin;
use crate::servers::{Layout, Servers};
use crate::time::{HOUR_MS, PATIENCE, holds_within, until};

pub struct Stage {
    pub servers: Servers,
    pub wire: Arc<Wire>,
    clients: RefCell<Vec<Client>>,
    prefix: OnceCell<String>,
}

impl Stage {
    pub fn new(layout: Layout, adapter: Arc<Adapter>) -> Self {
        Self {
            servers: Servers::start(layout),
            wire: Wire::to(adapter),
            clients: RefCell::default(),
            prefix: OnceCell::new(),
        }
    }

    /// A client that nothing sets free by running out: not its timeout, wait or load timeout.
    #[track_caller]
    pub fn open(&self) -> Client {
        self.open_with(json!({}))
    }

    #[track_caller]
    pub fn open_with(&self, settings: Value) -> Client {
        self.open_listing(settings, &Origin::default())
    }

    /// A client whose gate scans `ids`.
    #[track_caller]
    pub fn open_listing(&self, settings: Value, ids: &Origin) -> Client {
        let (client, prefix) = Client::open(&self.wire, self.settings(settings), ids);
        self.prefix.get_or_init(|| prefix);
        self.clients.borrow_mut().push(client.clone());
        client
    }

    /// A client in an adapter of its own, which the scenario may kill.
    #[track_caller]
    pub fn open_apart(&self, settings: Value) -> (Client, Arc<Adapter>) {
        let adapter = Adapter::start(&self.wire.adapter.command);
        let wire = Wire::to(adapter.clone());
        let (client, _) = Client::open(&wire, self.settings(settings), &Origin::default());
        (client, adapter)
    }

    #[track_caller]
    pub fn close(&self) {
        for client in self.clients.take() {
            client.close().succeeds();
        }
    }

    /// Ends what the scenario left running in the adapter.
    pub fn clean_up(&self) {
        self.wire.hang_up();
        let closing: Vec<_> = self.clients.take().iter().map(Client::close).collect();
        holds_within(PATIENCE, || {
            closing.iter().all(|call| call.has_ended()) || !self.wire.adapter.is_alive()
        });
        self.wire.hang_up();
    }

    pub fn prefix(&self) -> &str {
        self.prefix.get().expect("an open client")
    }

    /// A client's key, as Redis has it.
    pub fn full(&self, key: &str) -> String {
        format!("{}{key}", self.prefix())
    }

    pub fn primary_for(&self, key: &str) -> &Server {
        self.servers.primary_for(&self.full(key))
    }

    /// Runs a command on a client's key, as another process would.
    pub fn run(&self, command: &str, key: &str, rest: &str) -> Reply {
        (self.primary_for(key)).run(format!("{command} {} {rest}", self.full(key)))
    }

    /// Takes a lease that never lapses, and gives its token.
    pub fn lease(&self, key: &str) -> String {
        self.run("GUARD.GET", key, "HOLD 1h").token()
    }

    /// Sets the policy of all keys.
    pub fn policy(&self, options: &str) {
        (self.servers).run(&format!(r#"GUARD.POLICY SET "" {options}"#));
    }

    /// The first word of `GUARD.PEEK`: `hit`, `stale`, `null` or `miss`.
    pub fn peek(&self, key: &str) -> String {
        self.run("GUARD.PEEK", key, "").status()
    }

    /// A client may answer its caller before it fills, so this waits.
    #[track_caller]
    pub fn wait_for_entry(&self, key: &str, status: &str) {
        let expected = format!("GUARD.PEEK {} to say {status}", self.full(key));
        until(&expected, || self.peek(key) == status);
    }

    /// Has a client load and store the rows.
    #[track_caller]
    pub fn cache(&self, client: &Client, keys: &[impl AsRef<str>], origin: &Origin) {
        for call in client.get_each(keys, origin) {
            let outcome = call.outcome();
            let is_answer = matches!(outcome, Outcome::Row(_) | Outcome::Nothing);
            assert!(is_answer, "expected {call} to load, but got {outcome:?}");
        }
        for key in keys.iter().map(AsRef::as_ref) {
            let expected = format!("the client to store {key}");
            until(&expected, || self.peek(key) != "miss");
        }
    }

    /// Waits until a field of `INFO`, summed over the servers, has this value.
    #[track_caller]
    pub fn wait_for(&self, field: &str, expected: u64) {
        let reached = holds_within(PATIENCE, || self.servers.total(field) == expected);
        if !reached {
            self.expect(field, expected);
        }
    }

    #[track_caller]
    pub fn expect(&self, field: &str, expected: u64) {
        let total = self.servers.total(field);
        assert!(
            total == expected,
            "expected {field}:{expected} in INFO, but it is {total}"
        );
    }

    /// Waits until this many callers wait in the servers, each with a read of its own.
    #[track_caller]
    pub fn wait_for_waiters(&self, callers: u64) {
        let waiters = || self.servers.total("guard_waiters");
        assert!(
            holds_within(PATIENCE, || waiters() == callers),
            "expected {callers} callers to wait in the server, each with a read and a ticket of \
             its own, but INFO has guard_waiters:{}",
            waiters()
        );
    }

    /// Keys that the first server starts out with, or else keys that it does not.
    pub fn keys_on_first<const N: usize>(&self, on_first: bool) -> [String; N] {
        let first = self.servers.all()[0].port();
        let keys = (0..).map(|n| format!("k{n}"));
        let mut keys = keys.filter(|key| (self.primary_for(key).port() == first) == on_first);
        std::array::from_fn(|_| keys.next().expect("endless keys"))
    }

    fn settings(&self, settings: Value) -> Value {
        let defaults = json!({
            "timeout_ms": 20_000,
            "wait_ms": 600_000,
            "load_timeout_ms": HOUR_MS,
            "outage_loads": 8,
        });
        merged(merged(self.servers.address(), defaults), settings)
    }
}

pub fn keys(count: usize) -> Vec<String> {
    (0..count).map(|n| format!("k{n}")).collect()
}
