use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use guard_client::{Builder, Client, Error, Result, Target, Unavailable};
use guard_testkit::{PATIENCE, Server, wait_until};
use tokio::sync::watch;
use tokio::task::JoinHandle;

pub const HOUR: Duration = Duration::from_secs(3600);
/// For the tests that freeze a server, and so must wait a timeout out.
pub const SHORT_TIMEOUT: Duration = Duration::from_secs(2);

pub type Read = JoinHandle<Result<Option<u32>>>;

pub fn target(server: &Server) -> Target {
    Target::new(server.url()).unwrap().timeout(PATIENCE)
}

/// A slow machine must not pass for an outage.
pub fn builder_of(target: Target) -> Builder {
    Client::builder(target).timeout(PATIENCE)
}

pub fn builder(server: &Server) -> Builder {
    builder_of(target(server))
}

pub async fn connect(builder: Builder) -> Client {
    let client = builder.connect().await.unwrap();
    client.wait(PATIENCE).load_timeout(HOUR)
}

pub async fn client(server: &Server) -> Client {
    connect(builder(server)).await
}

pub fn cached(server: &Server, key: &str) -> String {
    server.run(["GUARD.PEEK", key]).to_string()
}

/// Takes a lease as another process would, and returns its token.
pub fn lease(server: &Server, key: &str) -> String {
    server.run(["GUARD.GET", key, "HOLD", "1h"]).token()
}

pub fn wait_for_at_least(server: &Server, field: &str, count: u64) {
    wait_until(field, || server.count(field) >= count);
}

/// For a read inside `wait_until`.
pub fn block_on<F: Future>(future: F) -> F::Output {
    tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(future))
}

pub async fn outcome<T>(task: JoinHandle<T>) -> T {
    let outcome = tokio::time::timeout(PATIENCE, task).await;
    outcome.expect("the call ends").unwrap()
}

pub async fn value(read: Read) -> Option<u32> {
    outcome(read).await.unwrap()
}

pub async fn expect_all(reads: impl IntoIterator<Item = Read>, expected: u32) {
    for read in reads {
        assert_eq!(value(read).await, Some(expected));
    }
}

#[track_caller]
pub fn unavailable<T: std::fmt::Debug>(outcome: Result<T>) -> Unavailable {
    match outcome {
        Err(Error::Unavailable(reason)) => reason,
        other => panic!("expected unavailable, got {other:?}"),
    }
}

/// Polls a read once, so that it has begun before the test goes on.
pub async fn begin(read: impl Future<Output = Result<Option<u32>>> + Send + 'static) -> Read {
    let mut read = Box::pin(tokio::task::unconstrained(read));
    assert!(futures_util::FutureExt::now_or_never(&mut read).is_none());
    tokio::spawn(read)
}

/// A database whose loads take their snapshot at once, and can then be held back.
#[derive(Clone)]
pub struct Origin {
    state: Arc<Mutex<State>>,
    held: watch::Sender<bool>,
}

#[derive(Default)]
struct State {
    row: Option<u32>,
    broken: bool,
    loads: usize,
}

impl Origin {
    /// Every key has this row, except those that start with `absent`.
    pub fn new(row: u32) -> Self {
        let origin = Self {
            state: Arc::default(),
            held: watch::Sender::new(false),
        };
        origin.write(row);
        origin
    }

    pub fn held(row: u32) -> Self {
        let origin = Self::new(row);
        origin.held.send_replace(true);
        origin
    }

    pub fn release(&self) {
        self.held.send_replace(false);
    }

    pub fn write(&self, row: u32) {
        self.state.lock().unwrap().row = Some(row);
    }

    pub fn break_down(&self) {
        self.state.lock().unwrap().broken = true;
    }

    pub fn loads(&self) -> usize {
        self.state.lock().unwrap().loads
    }

    pub fn wait_for_loads(&self, count: usize) {
        wait_until("the loads to begin", || self.loads() >= count);
    }

    pub async fn load(self, mut keys: Vec<String>) -> Result<HashMap<String, u32>, &'static str> {
        let row = {
            let mut state = self.state.lock().unwrap();
            state.loads += 1;
            state.row
        };
        self.held.subscribe().wait_for(|held| !held).await.unwrap();
        if self.state.lock().unwrap().broken {
            return Err("the origin is broken");
        }
        keys.retain(|key| !key.starts_with("absent"));
        Ok(keys.into_iter().zip(row.into_iter().cycle()).collect())
    }

    pub fn get(
        &self,
        client: &Client,
        key: &str,
    ) -> impl Future<Output = Result<Option<u32>>> + Send + use<> {
        let (origin, client, key) = (self.clone(), client.clone(), key.to_owned());
        async move {
            let keys = vec![key.clone()];
            let loader = || async {
                origin
                    .load(keys)
                    .await
                    .map(|rows| rows.into_values().next())
            };
            client.get_or_load(key, loader).await
        }
    }

    pub async fn expect(&self, client: &Client, key: &str, expected: u32) {
        assert_eq!(
            value(self.spawn(client, key)).await,
            Some(expected),
            "{key}"
        );
    }

    pub fn spawn(&self, client: &Client, key: &str) -> Read {
        tokio::spawn(self.get(client, key))
    }

    pub fn spawn_herd(&self, client: &Client, key: &str, callers: usize) -> Vec<Read> {
        (0..callers).map(|_| self.spawn(client, key)).collect()
    }

    pub fn spawn_batch(
        &self,
        client: &Client,
        keys: &[impl ToString],
    ) -> JoinHandle<Result<HashMap<String, u32>>> {
        let (origin, client) = (self.clone(), client.clone());
        let keys: Vec<_> = keys.iter().map(ToString::to_string).collect();
        tokio::spawn(async move {
            let loader = move |keys| origin.clone().load(keys);
            client.get_or_load_many(keys, String::clone, loader).await
        })
    }

    pub async fn batch(&self, client: &Client, keys: &[impl ToString]) -> HashMap<String, u32> {
        outcome(self.spawn_batch(client, keys)).await.unwrap()
    }
}

pub fn keys(count: usize) -> Vec<String> {
    (0..count).map(|n| format!("k:{n}")).collect()
}

pub fn rows(rows: &[(&str, u32)]) -> HashMap<String, u32> {
    rows.iter().map(|&(key, row)| (key.into(), row)).collect()
}
