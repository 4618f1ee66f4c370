//! The two ways to read that the scenes compare.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use redis::aio::MultiplexedConnection;
use redis::{AsyncCommands, cmd};
use tokio::sync::MutexGuard;

use crate::measure::{Answer, Reader};
use crate::origin::Origin;
use crate::stage::{Stage, key};

/// How long a guarded reader keeps asking.
const PATIENCE: Duration = Duration::from_secs(20);

/// Cache-aside as it is usually written: `GET`, and on a miss query and `SET`.
pub struct Plain<'a> {
    pub redis: RefCell<MultiplexedConnection>,
    pub origin: &'a Origin,
    pub ttl: Duration,
}

impl<'a> Plain<'a> {
    pub fn on(stage: &'a Stage) -> Self {
        Self {
            redis: stage.redis().into(),
            origin: &stage.origin,
            ttl: Duration::from_secs(600),
        }
    }
}

impl Reader for Plain<'_> {
    async fn read(&self, id: u32) -> Result<Answer> {
        let mut redis = self.redis.borrow().clone();
        // As in most applications, a cache that fails counts as a miss.
        if let Ok(Some(value)) = redis.get(key(id)).await {
            return Ok(Answer::Row(Some(value)));
        }
        let Ok(row) = self.origin.load(id).await else {
            return Ok(Answer::Failed);
        };
        if let Some(value) = &row {
            let _: Result<(), _> = redis
                .pset_ex(key(id), value, self.ttl.as_millis() as u64)
                .await;
        }
        Ok(Answer::Row(row))
    }
}

/// `GUARD.GET`, doing what each reply asks. Every setting comes from the scene's policy.
pub struct Guarded<'a>(pub &'a Stage);

impl Reader for Guarded<'_> {
    async fn read(&self, id: u32) -> Result<Answer> {
        let Self(stage) = self;
        let deadline = Instant::now() + PATIENCE;
        // A reader takes a connection of its own only once it has to wait.
        let mut own: Option<MutexGuard<MultiplexedConnection>> = None;
        while Instant::now() < deadline {
            let (mut redis, wait) = match &own {
                Some(own) => (MultiplexedConnection::clone(own), "5s"),
                None => (stage.redis(), "0"),
            };
            let mut get = cmd("GUARD.GET");
            get.arg(key(id)).arg(&["WAIT", wait, "BIND"]);
            let reply: Vec<String> = get.query_async(&mut redis).await?;
            match reply.iter().map(String::as_str).collect::<Vec<_>>()[..] {
                ["hit" | "stale", value] => return Ok(Answer::Row(Some(value.into()))),
                ["null", _] => return Ok(Answer::Row(None)),
                ["lease", token] => {
                    return load(stage.origin.clone(), redis, id, token.into()).await;
                }
                ["refresh", value, token] => {
                    stage.refresh(load(stage.origin.clone(), redis, id, token.into()));
                    return Ok(Answer::Row(Some(value.into())));
                }
                ["retry", _, "failed" | "breaker"] => break,
                ["retry", ..] if own.is_none() => own = Some(stage.spare_connection().await),
                ["retry", ms, _] => tokio::time::sleep(Duration::from_millis(ms.parse()?)).await,
                _ => bail!("GUARD.GET replied {reply:?}"),
            }
        }
        Ok(Answer::Failed)
    }
}

/// Queries the origin and ends the lease with the outcome.
async fn load(
    origin: Arc<Origin>,
    mut redis: MultiplexedConnection,
    id: u32,
    token: String,
) -> Result<Answer> {
    let row = origin.load(id).await;
    let key = key(id);
    let outcome = match &row {
        Ok(Some(value)) => cmd("GUARD.SETJ")
            .arg(key)
            .arg(value)
            .arg("LEASE")
            .arg(token)
            .take(),
        Ok(None) => cmd("GUARD.SETNULL").arg(key).arg("LEASE").arg(token).take(),
        Err(_) => cmd("GUARD.FAIL").arg(key).arg(token).take(),
    };
    outcome.exec_async(&mut redis).await?;
    Ok(row.map_or(Answer::Failed, Answer::Row))
}
