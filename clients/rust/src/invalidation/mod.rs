//! Sends invalidations, and keeps those that fail until they are acknowledged.
//!
//! A read of such a key first sends its invalidation. If that fails too, the read leaves the
//! cache alone. Keys past the memory limit go to an [`Overflow`].

mod overflow;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::sync::Notify;

use crate::local::Local;
use crate::net::Router;
use crate::task::Finish;
use crate::{Error, Result, lock};
use overflow::Overflow;

const CONCURRENCY: usize = 256;
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// Roughly what a pending key costs beside its bytes.
const OVERHEAD: usize = 64;

pub(crate) struct Invalidations {
    router: Arc<Router>,
    local: Option<Arc<Local>>,
    max_bytes: usize,
    pending: Mutex<Pending>,
    /// Set, under that lock, while anything is pending and so a task is retrying.
    retrying: AtomicBool,
    drained: Notify,
}

#[derive(Default)]
struct Pending {
    /// Each key's latest failure, so that an earlier attempt's success does not clear it.
    keys: HashMap<Vec<u8>, u64>,
    failures: u64,
    bytes: usize,
    overflow: Option<Overflow>,
}

impl Invalidations {
    pub fn new(router: Arc<Router>, local: Option<Arc<Local>>, max_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            router,
            local,
            max_bytes,
            pending: Mutex::default(),
            retrying: AtomicBool::new(false),
            drained: Notify::new(),
        })
    }

    /// Tries every key, even if the caller gives up, and reports the first failure.
    pub fn invalidate(self: &Arc<Self>, keys: Vec<Vec<u8>>) -> Finish<Result<()>> {
        let this = self.clone();
        Finish::new(async move {
            let mut outcomes = stream::iter(keys)
                .map(|key| this.invalidate_one(key))
                .buffer_unordered(CONCURRENCY);
            let mut first = Ok(());
            while let Some(outcome) = outcomes.next().await {
                first = first.and(outcome);
            }
            first
        })
    }

    async fn invalidate_one(self: &Arc<Self>, key: Vec<u8>) -> Result<()> {
        self.send(&key).await.map_err(|cause| {
            if is_final(&cause) {
                return cause;
            }
            self.defer(key);
            Error::InvalidationPending(Box::new(cause))
        })
    }

    /// One command a key: in a Cluster they differ in slot, and one bad key would refuse them all.
    async fn send(&self, key: &[u8]) -> Result<()> {
        let delete = redis::cmd("GUARD.DEL").arg(key).take();
        let outcome = self.router.query(key, &delete).await;
        // The server's notice may come after its reply, or never.
        if let Some(local) = &self.local {
            local.forget(key);
        }
        outcome
    }

    fn defer(self: &Arc<Self>, key: Vec<u8>) {
        let mut pending = lock(&self.pending);
        pending.failures += 1;
        let failure = pending.failures;
        if let Some(latest) = pending.keys.get_mut(&key) {
            *latest = failure;
        } else if pending.bytes + key.len() + OVERHEAD <= self.max_bytes {
            pending.bytes += key.len() + OVERHEAD;
            pending.keys.insert(key, failure);
        } else {
            let overflow = pending.overflow.get_or_insert_with(|| Overflow::new(&key));
            overflow.insert(&key);
        }
        if !self.retrying.swap(true, SeqCst) {
            tokio::spawn(self.clone().retry());
        }
    }

    pub fn any_pending(&self) -> bool {
        self.retrying.load(SeqCst)
    }

    /// Whether the cache may be read for this key: it owes no invalidation, or no longer.
    pub async fn settle(&self, key: &[u8]) -> bool {
        let (failure, overflowed) = {
            let pending = lock(&self.pending);
            let overflowed = pending.overflow.as_ref().is_some_and(|o| o.contains(key));
            (pending.keys.get(key).copied(), overflowed)
        };
        if failure.is_none() && !overflowed {
            return true;
        }
        if self.send(key).await.is_err_and(|cause| !is_final(&cause)) {
            return false;
        }
        let mut pending = lock(&self.pending);
        if failure.is_some() && pending.keys.get(key).copied() == failure {
            pending.keys.remove(key);
            pending.bytes -= key.len() + OVERHEAD;
        }
        true
    }

    pub async fn drained(&self) {
        let drained = self.drained.notified();
        if self.any_pending() {
            drained.await;
        }
    }

    /// Holds the connections open, so it goes on after the last client is dropped.
    async fn retry(self: Arc<Self>) {
        loop {
            tokio::time::sleep(RETRY_PAUSE).await;
            let reachable = |key: &&Vec<u8>| self.router.session_for(key).is_some();
            let keys: Vec<_> =
                (lock(&self.pending).keys.keys().filter(reachable).cloned()).collect();
            let settle = async |key: Vec<u8>| {
                self.settle(&key).await;
            };
            stream::iter(keys)
                .for_each_concurrent(CONCURRENCY, settle)
                .await;
            self.sweep().await;

            let mut pending = lock(&self.pending);
            if pending.keys.is_empty() && pending.overflow.is_none() {
                pending.keys.shrink_to_fit();
                self.retrying.store(false, SeqCst);
                self.drained.notify_waiters();
                return;
            }
        }
    }

    async fn sweep(&self) {
        let Some(sessions) = self.router.sessions() else {
            return;
        };
        let Some(swept) = lock(&self.pending).overflow.clone() else {
            return;
        };
        if let Err(error) = swept.sweep(&self.router, &sessions).await {
            log::warn!("could not sweep for pending invalidations: {error}");
            tokio::time::sleep(RETRY_PAUSE * 20).await;
            return;
        }
        if let Some(local) = &self.local {
            local.forget_all();
        }
        (lock(&self.pending).overflow).take_if(|overflow| overflow.inserted == swept.inserted);
    }
}

/// The key itself is at fault, so no retry can succeed, and no read either.
fn is_final(error: &Error) -> bool {
    matches!(error.code(), Some("WRONGTYPE" | "ERR"))
}
