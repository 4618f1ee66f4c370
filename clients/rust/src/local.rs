//! The local tier: copies of hits, dropped when the server says that their key changed.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use redis::aio::{AsyncPushSender, SendError};
use redis::{PushInfo, PushKind, Value};

use crate::lock;

const STRIPES: usize = 1024;
/// Roughly what a copy costs beside its key and value.
const OVERHEAD: usize = 256;

/// Settings of the local tier, which keeps copies of hits in this process.
///
/// A copy lags another process's invalidation by the time that the server's notice takes.
#[derive(Clone, Copy, Debug)]
pub struct LocalTier {
    max_bytes: u64,
    outage_age: Duration,
}

impl LocalTier {
    /// A tier of about this much memory.
    pub fn new(max_bytes: u64) -> Self {
        Self {
            max_bytes,
            outage_age: Duration::ZERO,
        }
    }

    /// While Redis is down, serves copies that were known to be current at most this long ago.
    /// By default it serves none.
    #[must_use]
    pub fn serve_in_outage(mut self, age: Duration) -> Self {
        self.outage_age = age;
        self
    }
}

/// Whether a session still brings notices for the copies that it read.
pub(crate) struct Tracking {
    lost: AtomicBool,
    /// Every notice from before this moment has arrived.
    confirmed: Mutex<Instant>,
}

impl Tracking {
    pub fn new() -> Self {
        Self {
            lost: AtomicBool::new(false),
            confirmed: Mutex::new(Instant::now()),
        }
    }

    pub fn confirm(&self, at: Instant) {
        *lock(&self.confirmed) = at;
    }

    pub fn lose(&self) {
        self.lost.store(true, SeqCst);
    }
}

/// Taken before a read. A notice that overtakes the reply makes it out of date.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    asked: Instant,
    changes: u64,
    flushes: u64,
}

struct Entry {
    value: Vec<u8>,
    mark: Mark,
    fresh_until: Instant,
    tracking: Arc<Tracking>,
}

pub(crate) struct Local {
    entries: moka::sync::Cache<Vec<u8>, Arc<Entry>>,
    /// Changes counted by key hash. The lock makes "check, then store" one step.
    stripes: Vec<Mutex<u64>>,
    hasher: RandomState,
    flushes: AtomicU64,
    outage_age: Duration,
}

impl Local {
    pub fn new(settings: LocalTier) -> Self {
        let weigh = |key: &Vec<u8>, entry: &Arc<Entry>| {
            u32::try_from(key.len() + entry.value.len() + OVERHEAD).unwrap_or(u32::MAX)
        };
        let entries = moka::sync::Cache::builder().max_capacity(settings.max_bytes);
        Self {
            entries: entries.weigher(weigh).build(),
            stripes: (0..STRIPES).map(|_| Mutex::new(0)).collect(),
            hasher: RandomState::new(),
            flushes: AtomicU64::new(0),
            outage_age: settings.outage_age,
        }
    }

    pub fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        let entry = self.entry(key)?;
        let current = !entry.tracking.lost.load(SeqCst) && Instant::now() < entry.fresh_until;
        current.then(|| entry.value.clone())
    }

    pub fn get_in_outage(&self, key: &[u8]) -> Option<Vec<u8>> {
        let entry = self.entry(key)?;
        let confirmed = *lock(&entry.tracking.confirmed);
        let last_current = confirmed.clamp(entry.mark.asked, entry.fresh_until);
        (last_current.elapsed() < self.outage_age).then(|| entry.value.clone())
    }

    fn entry(&self, key: &[u8]) -> Option<Arc<Entry>> {
        let entry = self.entries.get(key)?;
        (entry.mark.flushes == self.flushes.load(SeqCst)).then_some(entry)
    }

    pub fn mark(&self, key: &[u8]) -> Mark {
        Mark {
            asked: Instant::now(),
            changes: *self.stripe(key),
            flushes: self.flushes.load(SeqCst),
        }
    }

    /// Takes in the server's answer: a hit and its `WITHTTL`, or `None` for any other.
    pub fn record(
        &self,
        key: &[u8],
        mark: Mark,
        hit: Option<(&[u8], Duration)>,
        tracking: &Arc<Tracking>,
    ) {
        let changes = self.stripe(key);
        match hit {
            Some((value, ttl)) if *changes == mark.changes && !ttl.is_zero() => {
                let entry = Entry {
                    value: value.to_vec(),
                    mark,
                    fresh_until: mark.asked + ttl,
                    tracking: tracking.clone(),
                };
                self.entries.insert(key.to_vec(), Arc::new(entry));
            }
            // Or an outage could bring back a copy older than this answer.
            _ => self.entries.invalidate(key),
        }
    }

    pub fn forget(&self, key: &[u8]) {
        let mut changes = self.stripe(key);
        *changes += 1;
        self.entries.invalidate(key);
    }

    pub fn forget_all(&self) {
        self.flushes.fetch_add(1, SeqCst);
        self.entries.invalidate_all();
    }

    fn stripe(&self, key: &[u8]) -> MutexGuard<'_, u64> {
        lock(&self.stripes[self.hasher.hash_one(key) as usize % STRIPES])
    }

    /// Takes the notices of one session.
    pub fn listener(self: &Arc<Self>, tracking: &Arc<Tracking>) -> impl AsyncPushSender {
        let (local, tracking) = (self.clone(), tracking.clone());
        move |push: PushInfo| {
            match (push.kind, push.data.first()) {
                (PushKind::Invalidate, Some(Value::Array(keys))) => {
                    for key in keys {
                        if let Value::BulkString(key) = key {
                            local.forget(key);
                        }
                    }
                }
                (PushKind::Invalidate, _) => local.forget_all(),
                (PushKind::Disconnection, _) => tracking.lose(),
                _ => {}
            }
            Ok::<(), SendError>(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HIT: Option<(&[u8], Duration)> = Some((b"old", Duration::from_secs(3600)));

    #[test]
    fn a_reply_overtaken_by_a_notice_is_not_kept() {
        let local = Local::new(LocalTier::new(1 << 20));
        let tracking = Arc::new(Tracking::new());
        let notices: [fn(&Local); 2] = [|local| local.forget(b"k"), Local::forget_all];
        for notice in notices {
            let mark = local.mark(b"k");
            notice(&local);
            local.record(b"k", mark, HIT, &tracking);
            assert_eq!(local.get(b"k"), None);

            local.record(b"k", local.mark(b"k"), HIT, &tracking);
            assert_eq!(local.get(b"k").as_deref(), Some(&b"old"[..]));
        }
    }
}
