//! The local tier: copies of hits, dropped when the server says that their key changed.
//!
//! The server remembers each key that it tracks until the key changes, and a rejected id never
//! does. So a key is tracked, and copied, only once an earlier read has shown that it is real.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{
    AtomicBool, AtomicU16, AtomicU64,
    Ordering::{Relaxed, SeqCst},
};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use redis::aio::{AsyncPushSender, SendError};
use redis::{PushInfo, PushKind, Value};

use crate::lock;
use crate::reply::Reply;

const STRIPES: usize = 1024;
/// Roughly what a copy costs beside its key and value.
const OVERHEAD: usize = 256;

/// Settings of the local tier, which keeps copies of hits in this process.
///
/// A copy lags another process's invalidation by the time that the server's notice takes. The
/// client finds out about `SWAPDB` within half a second, and about a hung server within that plus
/// its timeout. Its own purges drop all its copies, and reads inside a loader skip them.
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

    /// Has the keys of the next command tracked.
    pub fn opt_in() -> redis::Cmd {
        redis::cmd("CLIENT").arg(&["CACHING", "YES"]).take()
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
    notices: u64,
}

struct Entry {
    value: Vec<u8>,
    mark: Mark,
    fresh_until: Instant,
    tracking: Arc<Tracking>,
}

pub(crate) struct Local {
    entries: moka::sync::Cache<Vec<u8>, Arc<Entry>>,
    /// The number of the latest notice, by key hash. The lock makes "check, then store" one step.
    stripes: Vec<Mutex<u64>>,
    /// Fingerprints of the keys that are worth tracking, by key hash.
    real: Vec<AtomicU16>,
    hasher: RandomState,
    notices: AtomicU64,
    /// The number of the latest notice that was for all keys.
    flushed: AtomicU64,
    outage_age: Duration,
}

impl Local {
    pub fn new(settings: LocalTier) -> Self {
        let weigh = |key: &Vec<u8>, entry: &Arc<Entry>| {
            u32::try_from(key.len() + entry.value.len() + OVERHEAD).unwrap_or(u32::MAX)
        };
        let cells = (settings.max_bytes / OVERHEAD as u64).clamp(1 << 16, 1 << 24);
        let entries = moka::sync::Cache::builder().max_capacity(settings.max_bytes);
        Self {
            entries: entries.weigher(weigh).build(),
            stripes: (0..STRIPES).map(|_| Mutex::new(0)).collect(),
            real: (0..cells).map(|_| AtomicU16::new(0)).collect(),
            hasher: RandomState::new(),
            notices: AtomicU64::new(0),
            flushed: AtomicU64::new(0),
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
        (entry.mark.notices >= self.flushed.load(SeqCst)).then_some(entry)
    }

    pub fn is_real(&self, key: &[u8]) -> bool {
        let (cell, fingerprint) = self.cell(key);
        cell.load(Relaxed) == fingerprint
    }

    pub fn mark(&self) -> Mark {
        let (asked, notices) = (Instant::now(), self.notices.load(SeqCst));
        Mark { asked, notices }
    }

    /// Takes in the server's reply, with the mark of its read if that was tracked.
    pub fn record(&self, key: &[u8], mark: Option<Mark>, reply: &Reply, tracking: &Arc<Tracking>) {
        let (cell, fingerprint) = self.cell(key);
        if matches!(reply, Reply::Null(_) | Reply::Retry { .. }) {
            let _ = cell.compare_exchange(fingerprint, 0, Relaxed, Relaxed);
        } else {
            cell.store(fingerprint, Relaxed);
        }
        let notice = self.stripe(key);
        match (reply, mark) {
            (Reply::Hit { value, local_ttl }, Some(mark))
                if *notice <= mark.notices && !local_ttl.is_zero() =>
            {
                let entry = Entry {
                    value: value.clone(),
                    mark,
                    fresh_until: mark.asked + *local_ttl,
                    tracking: tracking.clone(),
                };
                self.entries.insert(key.to_vec(), Arc::new(entry));
            }
            // Or an outage could bring back a copy older than this answer.
            _ => self.entries.invalidate(key),
        }
    }

    pub fn forget(&self, key: &[u8]) {
        let mut notice = self.stripe(key);
        *notice = self.notices.fetch_add(1, SeqCst) + 1;
        self.entries.invalidate(key);
    }

    pub fn forget_all(&self) {
        let notice = self.notices.fetch_add(1, SeqCst) + 1;
        self.flushed.fetch_max(notice, SeqCst);
        self.entries.invalidate_all();
    }

    fn cell(&self, key: &[u8]) -> (&AtomicU16, u16) {
        let hash = self.hasher.hash_one(key);
        (
            &self.real[hash as usize % self.real.len()],
            (hash >> 48) as u16 | 1,
        )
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

    #[test]
    fn a_reply_overtaken_by_a_notice_is_not_kept() {
        let local = Local::new(LocalTier::new(1 << 20));
        let tracking = Arc::new(Tracking::new());
        let hit = Reply::Hit {
            value: b"old".into(),
            local_ttl: Duration::from_secs(3600),
        };
        let notices: [fn(&Local); 2] = [|local| local.forget(b"k"), Local::forget_all];
        for notice in notices {
            let mark = Some(local.mark());
            notice(&local);
            local.record(b"k", mark, &hit, &tracking);
            assert_eq!(local.get(b"k"), None);

            local.record(b"k", Some(local.mark()), &hit, &tracking);
            assert_eq!(local.get(b"k").as_deref(), Some(&b"old"[..]));
        }
    }
}
