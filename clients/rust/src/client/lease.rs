//! A lease that is renewed while its load runs, and released unless it ends another way.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use redis::{Cmd, cmd};
use tokio::time::sleep;

use super::Shared;
use crate::reply::Fields;
use crate::task::{Task, spawn_cleanup};
use crate::{Result, lock};

/// When a load is slow enough to look up its policy's `HOLD`.
const SLOW_LOAD: Duration = Duration::from_millis(50);
/// For a user who may not look it up.
const ASSUMED_HOLD: Duration = Duration::from_secs(1);
/// A batch's keys nearly always share a policy, so a few speak for all.
const HOLD_SAMPLE: usize = 4;

/// The value that tells waiters to load for themselves. No loader's value is stored as this.
pub(super) const DISMISSAL: &[u8] = b"\xc1guard: load it yourself";

pub(super) struct Lease {
    shared: Arc<Shared>,
    pub id: Arc<LeaseId>,
    pub granted: Instant,
    ended: bool,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct LeaseId {
    pub key: Vec<u8>,
    pub token: Vec<u8>,
}

impl LeaseId {
    /// Whether the reply is `OK`.
    async fn send(&self, shared: &Shared, name: &str) -> Result<bool> {
        let command = cmd(name).arg(&self.key).arg(&self.token).take();
        Ok(shared.router.query::<String>(&self.key, &command).await? == "OK")
    }

    async fn time_left(&self, shared: &Shared) -> Option<Duration> {
        let explain = cmd("GUARD.EXPLAIN").arg(&self.key).take();
        let explained: Fields = shared.router.query(&self.key, &explain).await.ok()?;
        let left = explained.get("lease_ms").ok().filter(|&ms| ms > 0)?;
        Some(Duration::from_millis(left))
    }
}

impl Lease {
    /// `None` if the client has it already: it can come both through the inbox and with a repeat.
    pub fn new(shared: &Arc<Shared>, key: &[u8], token: Vec<u8>) -> Option<Box<Self>> {
        let id = Arc::new(LeaseId {
            key: key.to_vec(),
            token,
        });
        let is_new = lock(&shared.leases).insert(id.clone());
        is_new.then(|| {
            Box::new(Self {
                shared: shared.clone(),
                id,
                granted: Instant::now(),
                ended: false,
            })
        })
    }

    pub async fn fail(mut self) {
        self.ended = self.id.send(&self.shared, "GUARD.FAIL").await.is_ok();
    }

    /// Whether the value was stored. With nothing to store, the waiters are dismissed.
    pub async fn fill(mut self, fill: Option<Cmd>) -> Result<bool> {
        let Some(fill) = fill else {
            if let Err(error) = self.dismiss().await {
                log::debug!("could not dismiss the waiters: {error}");
            }
            return Ok(false);
        };
        let reply: String = self.shared.router.query(&self.id.key, &fill).await?;
        self.ended = true;
        Ok(reply == "OK")
    }

    /// A release would pass the lease to one waiter at a time. Only a fill answers them all, and
    /// this one is taken back at once, or else expires.
    async fn dismiss(&mut self) -> Result<()> {
        let (router, LeaseId { key, token }) = (&self.shared.router, &*self.id);
        let mut fill = cmd("GUARD.SETJ").arg(key).arg(DISMISSAL).take();
        fill.arg("LEASE").arg(token);
        fill.arg(&["PX", "1", "JITTER", "0", "STALE", "0", "AHEAD", "0"]);
        router.query::<()>(key, &fill).await?;
        self.ended = true;
        let discard = cmd("GUARD.DISCARD").arg(key).arg(DISMISSAL).take();
        router.query(key, &discard).await
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.shared.leases).remove(&self.id);
        if !self.ended {
            let (shared, id) = (self.shared.clone(), self.id.clone());
            // If this fails, the connection has closed or will, and `BIND` does the same.
            spawn_cleanup(async move { id.send(&shared, "GUARD.RELEASE").await });
        }
    }
}

/// Renews until the task is dropped. It is a task so that a busy loader cannot hold it up.
pub(super) fn renew(shared: Arc<Shared>, leases: &[Lease], hold: Option<Duration>) -> Task {
    let mut ids: Vec<_> = leases.iter().map(|lease| lease.id.clone()).collect();
    Task::spawn(async move {
        let hold = match hold {
            Some(hold) => hold,
            None => {
                sleep(SLOW_LOAD).await;
                let sample = ids.iter().take(HOLD_SAMPLE).map(|id| id.time_left(&shared));
                let shortest = join_all(sample).await.into_iter().flatten().min();
                shortest.unwrap_or(ASSUMED_HOLD)
            }
        };
        while !ids.is_empty() {
            sleep(hold / 3).await;
            let renewals = ids.into_iter().map(|id| async {
                let renewed = id.send(&shared, "GUARD.RENEW").await;
                (!matches!(renewed, Ok(false))).then_some(id)
            });
            ids = join_all(renewals).await.into_iter().flatten().collect();
        }
    })
}

#[cfg(test)]
mod tests {
    use super::Lease;
    use crate::{Client, Target};

    #[tokio::test]
    async fn a_lease_that_comes_twice_has_one_owner() {
        let server = guard_testkit::Server::start();
        let client = Client::builder(Target::new(server.url()).unwrap()).connect_lazily();
        let shared = client.unwrap().core.shared;
        let lease = || Lease::new(&shared, b"k", b"token".into());
        let first = lease();
        assert!(first.is_some() && lease().is_none());
        drop(first);
        assert!(crate::lock(&shared.leases).is_empty());
    }
}
