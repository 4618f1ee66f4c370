//! A lease that is renewed while its load runs, and released unless it ends another way.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use redis::{Cmd, cmd};
use tokio::time::sleep;

use crate::Result;
use crate::net::{Router, WaitingConnection};
use crate::reply::Fields;
use crate::task::{Task, spawn_cleanup};

/// When a load is slow enough to look up its policy's `HOLD`.
const SLOW_LOAD: Duration = Duration::from_millis(50);
/// For a user who may not look it up.
const ASSUMED_HOLD: Duration = Duration::from_secs(1);
/// A batch's keys nearly always share a policy, so a few speak for all.
const HOLD_SAMPLE: usize = 4;

pub(super) struct Lease {
    pub id: LeaseId,
    pub granted: Instant,
    /// The connection that it is bound to, unless that is the shared one.
    pub bound_to: Option<WaitingConnection>,
    ended: bool,
}

#[derive(Clone)]
pub(super) struct LeaseId {
    router: Arc<Router>,
    pub key: Vec<u8>,
    pub token: Vec<u8>,
}

impl LeaseId {
    fn command(&self, name: &str) -> Cmd {
        cmd(name).arg(&self.key).arg(&self.token).take()
    }

    /// Whether the reply is `OK`. It goes on the shared connection, where nothing blocks.
    async fn send(&self, command: &Cmd) -> Result<bool> {
        Ok(self.router.query::<String>(&self.key, command).await? == "OK")
    }

    async fn time_left(&self) -> Option<Duration> {
        let explain = cmd("GUARD.EXPLAIN").arg(&self.key).take();
        let explained: Fields = self.router.query(&self.key, &explain).await.ok()?;
        let left = explained.get("lease_ms").ok().filter(|&ms| ms > 0)?;
        Some(Duration::from_millis(left))
    }
}

impl Lease {
    pub fn new(router: &Arc<Router>, key: &[u8], token: Vec<u8>) -> Self {
        Self {
            id: LeaseId {
                router: router.clone(),
                key: key.to_vec(),
                token,
            },
            granted: Instant::now(),
            bound_to: None,
            ended: false,
        }
    }

    /// Renews until the task is dropped. It is a task so that a busy loader cannot hold it up.
    pub fn renew_all(leases: &[Self], hold: Option<Duration>) -> Task {
        let leases = leases.iter().map(|lease| lease.id.clone()).collect();
        Task::spawn(renew(leases, hold))
    }

    pub async fn fail(self) {
        let fail = self.id.command("GUARD.FAIL");
        if let Err(error) = self.end(fail).await {
            log::debug!("could not report a failed load: {error}");
        }
    }

    /// Sends the command that ends the lease, and tells whether its reply was `OK`.
    pub async fn end(mut self, command: Cmd) -> Result<bool> {
        let accepted = self.id.send(&command).await?;
        self.ended = true;
        if let Some(connection) = self.bound_to.take() {
            connection.recycle();
        }
        Ok(accepted)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.ended {
            return;
        }
        let (id, bound_to) = (self.id.clone(), self.bound_to.take());
        spawn_cleanup(async move {
            // If this fails, the connection has closed or will, and `BIND` does the same.
            let released = id.send(&id.command("GUARD.RELEASE")).await;
            if let (Ok(_), Some(connection)) = (released, bound_to) {
                connection.recycle();
            }
        });
    }
}

async fn renew(mut leases: Vec<LeaseId>, hold: Option<Duration>) {
    let hold = match hold {
        Some(hold) => hold,
        None => {
            sleep(SLOW_LOAD).await;
            let sample = leases.iter().take(HOLD_SAMPLE).map(LeaseId::time_left);
            let shortest = join_all(sample).await.into_iter().flatten().min();
            shortest.unwrap_or(ASSUMED_HOLD)
        }
    };
    while !leases.is_empty() {
        sleep(hold / 3).await;
        let renewals = leases.into_iter().map(|lease| async {
            let renewed = lease.send(&lease.command("GUARD.RENEW")).await;
            (!matches!(renewed, Ok(false))).then_some(lease)
        });
        leases = join_all(renewals).await.into_iter().flatten().collect();
    }
}
