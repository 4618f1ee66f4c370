//! What every scene plays on: a Redis with the module, connections to it, and the origin.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use guard_testkit::Server;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, FromRedisValue, Value, cmd};
use tokio::sync::{Mutex, MutexGuard};
use tokio::task::JoinSet;

use crate::measure::Answer;
use crate::origin::{self, Origin};

pub const PREFIX: &str = "product:";
/// A reader that waits needs a connection to itself. This many fit in a limit of 1,024 files.
const SPARE_CONNECTIONS: usize = 800;

pub fn key(id: u32) -> String {
    format!("{PREFIX}{id}")
}

pub struct Stage {
    pub origin: Arc<Origin>,
    shared: MultiplexedConnection,
    spare: Vec<Mutex<MultiplexedConnection>>,
    next_spare: Cell<usize>,
    refreshes: RefCell<JoinSet<Result<Answer>>>,
    pub server: Server,
}

impl Stage {
    pub async fn set_up(origin: Arc<Origin>) -> Result<Self> {
        let server = Server::start();
        let mut spare = Vec::new();
        for _ in 0..SPARE_CONNECTIONS {
            spare.push(Mutex::new(connect(&server).await?));
        }
        Ok(Self {
            origin,
            shared: connect(&server).await?,
            spare,
            next_spare: Cell::new(0),
            refreshes: RefCell::default(),
            server,
        })
    }

    /// The connection for commands that never block.
    pub fn redis(&self) -> MultiplexedConnection {
        self.shared.clone()
    }

    /// Lends the spare connections in turn.
    pub async fn spare_connection(&self) -> MutexGuard<'_, MultiplexedConnection> {
        let next = self
            .next_spare
            .replace((self.next_spare.get() + 1) % SPARE_CONNECTIONS);
        self.spare[next].lock().await
    }

    /// Runs a command as typed at redis-cli, without quotes.
    pub async fn call<T: FromRedisValue>(&self, line: &str) -> Result<T> {
        let words: Vec<&str> = line.split_whitespace().collect();
        let reply = cmd(words[0])
            .arg(&words[1..])
            .query_async(&mut self.redis())
            .await;
        reply.with_context(|| format!("{} failed", words[0]))
    }

    /// Empties the cache, and starts afresh under a policy with these options.
    pub async fn reset(&self, policy: &str) -> Result<()> {
        for line in [
            "FLUSHALL".into(),
            format!("GUARD.GATE DROP {PREFIX}"),
            format!("GUARD.POLICY DEL {PREFIX}"),
            format!("GUARD.POLICY SET {PREFIX} {policy}"),
        ] {
            self.call::<()>(&line).await?;
        }
        Ok(())
    }

    /// Caches these rows in one go, with `SET` or `GUARD.SETJ` and its options.
    pub async fn warm(
        &self,
        ids: RangeInclusive<u32>,
        command: &str,
        options: &[&str],
    ) -> Result<()> {
        let mut writes = redis::pipe();
        for id in ids {
            writes
                .cmd(command)
                .arg(key(id))
                .arg(origin::row(id))
                .arg(options);
        }
        Ok(writes.exec_async(&mut self.redis()).await?)
    }

    /// One field of the map that a command replies with.
    pub async fn field<T: FromRedisValue>(&self, line: &str, name: &str) -> Result<T> {
        let mut map: HashMap<String, Value> = self.call(line).await?;
        let value = map
            .remove(name)
            .with_context(|| format!("{line} has no field {name}"))?;
        Ok(redis::from_redis_value(value)?)
    }

    pub fn refresh(&self, load: impl Future<Output = Result<Answer>> + Send + 'static) {
        self.refreshes.borrow_mut().spawn(load);
    }

    pub async fn finish_refreshes(&self) -> Result<()> {
        let outcomes = self.refreshes.take().join_all().await;
        outcomes
            .into_iter()
            .try_for_each(|outcome| outcome.map(drop))
    }
}

pub async fn connect(server: &Server) -> Result<MultiplexedConnection> {
    let timeout = Some(Duration::from_secs(30));
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(timeout)
        .set_response_timeout(timeout);
    Client::open(server.url())?
        .get_multiplexed_async_connection_with_config(&config)
        .await
        .context("cannot connect to Redis; the demo needs `ulimit -n` of at least 1024")
}
