//! Cache-aside on plain Redis commands, over one multiplexed connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue, Script, cmd};
use tokio::time::sleep;

use super::origin::{Load, Origin};
use super::{ABSENT, Cache, LOCK, POLL};
use crate::raw::scheme::UNLOCK;

const TOKEN_PREFIX: &str = "lease:";

pub struct Plain(pub MultiplexedConnection);

pub struct Lock(MultiplexedConnection, Script);

pub struct Ifeq(pub MultiplexedConnection);

async fn send<T: FromRedisValue>(connection: &MultiplexedConnection, command: &Cmd) -> Result<T> {
    Ok(command.query_async(&mut connection.clone()).await?)
}

pub fn row(cached: String) -> Option<String> {
    (cached != ABSENT).then_some(cached)
}

fn token() -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    static PROCESS: std::sync::LazyLock<u32> = std::sync::LazyLock::new(std::process::id);
    format!("{TOKEN_PREFIX}{}:{}", *PROCESS, NEXT.fetch_add(1, Relaxed))
}

fn take_lock(key: &str, token: &str) -> Cmd {
    cmd("SET")
        .arg(key)
        .arg(token)
        .arg("NX")
        .arg("PX")
        .arg(LOCK.as_millis() as u64)
        .take()
}

/// Loads the row, and stores it on this condition.
async fn fill(
    connection: &MultiplexedConnection,
    load: &Load,
    condition: &[&str],
) -> Result<Option<String>> {
    let value = load.fetch().await?;
    let mut set = cmd("SET");
    set.arg(&load.key)
        .arg(value.as_deref().unwrap_or(ABSENT))
        .arg(condition);
    send::<()>(connection, set.arg("EX").arg(load.ttl_seconds())).await?;
    Ok(value)
}

impl Cache for Plain {
    async fn read(&self, load: Load) -> Result<Option<String>> {
        match send(&self.0, cmd("GET").arg(&load.key)).await? {
            Some(cached) => Ok(row(cached)),
            None => fill(&self.0, &load, &[]).await,
        }
    }

    async fn invalidate(&self, key: &str) -> Result<()> {
        send(&self.0, cmd("DEL").arg(key)).await
    }

    async fn read_many(&self, origin: &Arc<Origin>, ids: Vec<u64>) -> Result<usize> {
        let keys: Vec<_> = ids.iter().map(|id| origin.key(*id)).collect();
        let values: Vec<Option<String>> = send(&self.0, cmd("MGET").arg(keys)).await?;
        Ok(values.iter().flatten().count())
    }
}

impl Lock {
    pub fn new(connection: MultiplexedConnection) -> Self {
        Self(connection, Script::new(UNLOCK))
    }
}

impl Cache for Lock {
    async fn read(&self, load: Load) -> Result<Option<String>> {
        loop {
            if let Some(cached) = send(&self.0, cmd("GET").arg(&load.key)).await? {
                return Ok(row(cached));
            }
            let (lock, token) = (format!("lock:{}", load.key), token());
            if send(&self.0, &take_lock(&lock, &token)).await? {
                let value = fill(&self.0, &load, &[]).await;
                self.1
                    .key(lock)
                    .arg(token)
                    .invoke_async::<()>(&mut self.0.clone())
                    .await?;
                return value;
            }
            sleep(POLL).await;
        }
    }

    async fn invalidate(&self, key: &str) -> Result<()> {
        send(&self.0, cmd("DEL").arg(key)).await
    }
}

impl Cache for Ifeq {
    async fn read(&self, load: Load) -> Result<Option<String>> {
        let token = token();
        loop {
            match send::<Option<String>>(&self.0, take_lock(&load.key, &token).arg("GET")).await? {
                None => return fill(&self.0, &load, &["IFEQ", &token]).await,
                Some(cached) if cached.starts_with(TOKEN_PREFIX) => sleep(POLL).await,
                Some(cached) => return Ok(row(cached)),
            }
        }
    }

    async fn invalidate(&self, key: &str) -> Result<()> {
        send(&self.0, cmd("DEL").arg(key)).await
    }
}
