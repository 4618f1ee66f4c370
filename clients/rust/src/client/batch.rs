//! Reads of many keys, which lease first and then load in one call.
//!
//! A batch loads what it leased before it waits for anything, and waits by polling. So two
//! batches never wait for each other, and a thousand keys need no thousand connections.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::TryFutureExt;
use futures_util::future::try_join_all;

use super::claim::{Answer, Claim};
use super::lease::Lease;
use super::wait::{is_worth_waiting, poll_pause};
use super::{Client, Row, decode, encode};
use crate::reply::NullReason;
use crate::{BoxError, Codec, Error, Result, Tagged, Unavailable};

/// What [`Client::warm`] did for one id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Warmed {
    /// Its row was loaded and stored.
    Stored,
    /// It has no row, and a NULL marker was stored.
    Absent,
    /// Nothing was stored: it was written or invalidated during the load, or has too many tags.
    Fenced,
    /// It already had a usable value.
    Cached,
    /// The server already knew that it has no row.
    Null(NullReason),
    /// It got no lease.
    Retry {
        /// When to try again.
        after: Duration,
        /// `Loading`, `Failed`, `Limit` or `Breaker`.
        reason: Unavailable,
    },
}

struct Item<K> {
    id: K,
    key: Vec<u8>,
    discarded: bool,
}

/// What is left to do after one read of the open items.
struct Work<K> {
    leased: (Vec<K>, Vec<Lease>),
    refreshed: (Vec<K>, Vec<Lease>),
    undecodable: Vec<(Item<K>, Vec<u8>)>,
    deferred: Vec<(Item<K>, Duration, Unavailable)>,
}

impl<C> Client<C> {
    /// The values of many ids. An id with no row is left out, by `loader` and in the result.
    ///
    /// `loader` gets only the ids that are missing and that no one else is loading, in one call.
    /// It is called again only for a refresh, or for ids whose lease comes later.
    pub async fn get_or_load_many<K, T, E, F, Key>(
        &self,
        ids: impl IntoIterator<Item = K>,
        key_of: impl Fn(&K) -> Key,
        loader: impl Fn(Vec<K>) -> F + Send + Sync + 'static,
    ) -> Result<HashMap<K, T>>
    where
        C: Codec<T>,
        K: Clone + Eq + Hash + Send + Sync + 'static,
        Key: AsRef<[u8]>,
        F: Future<Output = Result<HashMap<K, T>, E>> + Send,
        E: Into<BoxError>,
    {
        self.get_or_load_many_tagged(ids, key_of, move |ids| loader(ids).map_ok(untagged))
            .await
    }

    /// As [`Self::get_or_load_many`], with a loader that says which tags each value has.
    pub async fn get_or_load_many_tagged<K, T, E, F, Key>(
        &self,
        ids: impl IntoIterator<Item = K>,
        key_of: impl Fn(&K) -> Key,
        loader: impl Fn(Vec<K>) -> F + Send + Sync + 'static,
    ) -> Result<HashMap<K, T>>
    where
        C: Codec<T>,
        K: Clone + Eq + Hash + Send + Sync + 'static,
        Key: AsRef<[u8]>,
        F: Future<Output = Result<HashMap<K, Tagged<T>>, E>> + Send,
        E: Into<BoxError>,
    {
        let (core, loader) = (&self.core, Arc::new(loader));
        let load = |ids: Vec<K>| {
            let (codec, loader) = (self.codec.clone(), loader.clone());
            async move { load_many(&codec, ids, |ids| loader(ids)).await }
        };
        let items = items(ids, key_of)?;
        let mut values = HashMap::with_capacity(items.len());
        let (mut open, mut unguarded) = (Vec::with_capacity(items.len()), Vec::new());
        for item in items {
            if !core.is_settled(&item.key).await {
                unguarded.push(item);
            } else if let Some(value) = core.local_copy(&item.key, &self.codec) {
                values.insert(item.id, value);
            } else {
                open.push(item);
            }
        }

        let mut progressed = Instant::now();
        while !open.is_empty() {
            let work = self.read_once(open, &mut values, &mut unguarded).await?;
            let (ids, leases) = work.refreshed;
            if !ids.is_empty() {
                core.refresh(leases, load(ids));
            }
            let (ids, leases) = work.leased;
            let idle = ids.is_empty() && work.undecodable.is_empty();
            if !ids.is_empty() {
                let rows = core.load(leases, None, load(ids.clone())).await?;
                self.collect(ids, rows, &mut values)?;
                progressed = Instant::now();
            }
            let discards =
                (work.undecodable.iter()).map(|(item, old)| core.discard(&item.key, old));
            try_join_all(discards.collect::<Vec<_>>()).await?;
            open = work.undecodable.into_iter().map(|(item, _)| item).collect();

            let waited = progressed.elapsed();
            let left = core.options.wait.saturating_sub(waited);
            let mut pause = left;
            for (item, hint, reason) in work.deferred {
                core.refuse_recursion(&item.key)?;
                if !is_worth_waiting(reason) || (idle && left.is_zero()) {
                    return Err(reason.into());
                }
                pause = pause.min(poll_pause(hint, waited));
                open.push(item);
            }
            if idle && !open.is_empty() {
                tokio::time::sleep(pause).await;
            }
        }

        if !unguarded.is_empty() {
            let ids: Vec<K> = unguarded.iter().map(|item| item.id.clone()).collect();
            let load_own = |own: &[usize]| load(own.iter().map(|&at| ids[at].clone()).collect());
            let rows = core.load_unguarded(&keys(&unguarded), load_own).await?;
            self.collect(ids, rows, &mut values)?;
        }
        Ok(values)
    }

    async fn read_once<K: Eq + Hash + Clone, T>(
        &self,
        open: Vec<Item<K>>,
        values: &mut HashMap<K, T>,
        unguarded: &mut Vec<Item<K>>,
    ) -> Result<Work<K>>
    where
        C: Codec<T>,
    {
        let claims = self.core.claim_many(&keys(&open)).await?;
        let mut work = Work {
            leased: Default::default(),
            refreshed: Default::default(),
            undecodable: Vec::new(),
            deferred: Vec::new(),
        };
        for (mut item, claim) in open.into_iter().zip(claims) {
            let (mut bytes, refresh) = match claim {
                Some(Claim::Answer(Answer::Value(bytes))) => (bytes, None),
                Some(Claim::Refresh(bytes, lease)) => (bytes, Some(lease)),
                Some(Claim::Answer(Answer::Null(_))) => continue,
                Some(Claim::Answer(Answer::Retry(hint, reason))) => {
                    work.deferred.push((item, hint, reason));
                    continue;
                }
                Some(Claim::Lease(lease)) => {
                    work.leased.extend([(item.id, *lease)]);
                    continue;
                }
                None => {
                    match self.core.outage_copy(&item.key, &self.codec) {
                        Some(value) => values.extend([(item.id, value)]),
                        None => unguarded.push(item),
                    }
                    continue;
                }
            };
            match self.codec.decode(&mut bytes) {
                Ok(value) => {
                    work.refreshed
                        .extend(refresh.map(|lease| (item.id.clone(), *lease)));
                    values.insert(item.id, value);
                }
                Err(cause) if item.discarded => return Err(Error::Codec(cause)),
                Err(_) => {
                    item.discarded = true;
                    work.undecodable.push((item, bytes));
                }
            }
        }
        Ok(work)
    }

    fn collect<K: Eq + Hash, T>(
        &self,
        ids: Vec<K>,
        rows: Vec<Row>,
        values: &mut HashMap<K, T>,
    ) -> Result<()>
    where
        C: Codec<T>,
    {
        for (id, row) in ids.into_iter().zip(rows) {
            values.extend(decode(&self.codec, row)?.map(|value| (id, value)));
        }
        Ok(())
    }

    /// Fills the cache for these ids in one pass, and says what became of each distinct one.
    ///
    /// It leases first and only then calls `loader`, so it never stores over a newer write. It
    /// waits for no one, and fails if Redis is down or refuses a fill.
    pub async fn warm<K, T, E, F, Key>(
        &self,
        ids: impl IntoIterator<Item = K>,
        key_of: impl Fn(&K) -> Key,
        loader: impl FnOnce(Vec<K>) -> F,
    ) -> Result<Vec<(K, Warmed)>>
    where
        C: Codec<T>,
        K: Clone + Eq + Hash,
        Key: AsRef<[u8]>,
        F: Future<Output = Result<HashMap<K, T>, E>>,
        E: Into<BoxError>,
    {
        self.warm_tagged(ids, key_of, |ids| loader(ids).map_ok(untagged))
            .await
    }

    /// As [`Self::warm`], with a loader that says which tags each value has.
    pub async fn warm_tagged<K, T, E, F, Key>(
        &self,
        ids: impl IntoIterator<Item = K>,
        key_of: impl Fn(&K) -> Key,
        loader: impl FnOnce(Vec<K>) -> F,
    ) -> Result<Vec<(K, Warmed)>>
    where
        C: Codec<T>,
        K: Clone + Eq + Hash,
        Key: AsRef<[u8]>,
        F: Future<Output = Result<HashMap<K, Tagged<T>>, E>>,
        E: Into<BoxError>,
    {
        let items = items(ids, key_of)?;
        let claims = self.core.claim_many(&keys(&items)).await?;
        let (mut report, mut leased, mut leases) = (Vec::new(), Vec::new(), Vec::new());
        for (Item { id, key, .. }, claim) in items.into_iter().zip(claims) {
            let down = || Error::NoPrimary(format!("that of {} is down", key.escape_ascii()));
            let outcome = match claim.ok_or_else(down)? {
                Claim::Answer(Answer::Value(_)) => Warmed::Cached,
                Claim::Answer(Answer::Null(reason)) => Warmed::Null(reason),
                Claim::Answer(Answer::Retry(after, reason)) => Warmed::Retry { after, reason },
                Claim::Lease(lease) | Claim::Refresh(_, lease) => {
                    leased.push(report.len());
                    leases.push(*lease);
                    Warmed::Fenced
                }
            };
            report.push((id, outcome));
        }
        if leases.is_empty() {
            return Ok(report);
        }
        let ids = leased.iter().map(|&at| report[at].0.clone()).collect();
        let load = load_many(&self.codec, ids, loader);
        let (rows, fills) = self.core.load_and_fill(leases, None, load).await?;
        for ((at, row), stored) in leased.into_iter().zip(rows).zip(fills) {
            if stored? {
                report[at].1 = row.map_or(Warmed::Absent, |_| Warmed::Stored);
            }
        }
        Ok(report)
    }
}

/// The distinct ids, in their order.
fn items<K: Eq, Key: AsRef<[u8]>>(
    ids: impl IntoIterator<Item = K>,
    key_of: impl Fn(&K) -> Key,
) -> Result<Vec<Item<K>>> {
    let item = |id| Item {
        key: key_of(&id).as_ref().to_vec(),
        id,
        discarded: false,
    };
    let mut items: Vec<Item<K>> = ids.into_iter().map(item).collect();
    let mut seen = HashMap::with_capacity(items.len());
    let mut is_first = Vec::with_capacity(items.len());
    for item in &items {
        let earlier = seen.insert(&item.key[..], &item.id);
        if earlier.is_some_and(|id| *id != item.id) {
            let key = item.key.escape_ascii();
            return Err(Error::Invalid(format!(
                "key_of gives {key} for two different ids"
            )));
        }
        is_first.push(earlier.is_none());
    }
    let mut is_first = is_first.into_iter();
    items.retain(|_| is_first.next() == Some(true));
    Ok(items)
}

fn keys<K>(items: &[Item<K>]) -> Vec<&[u8]> {
    items.iter().map(|item| &item.key[..]).collect()
}

fn untagged<K: Eq + Hash, T>(values: HashMap<K, T>) -> HashMap<K, Tagged<T>> {
    values
        .into_iter()
        .map(|(id, value)| (id, Tagged::untagged(Some(value))))
        .collect()
}

async fn load_many<K, T, E, F>(
    codec: &impl Codec<T>,
    ids: Vec<K>,
    loader: impl FnOnce(Vec<K>) -> F,
) -> Result<Vec<Tagged<Vec<u8>>>>
where
    K: Clone + Eq + Hash,
    F: Future<Output = Result<HashMap<K, Tagged<T>>, E>>,
    E: Into<BoxError>,
{
    let mut values = loader(ids.clone()).await.map_err(Error::load)?;
    ids.iter()
        .map(|id| encode(codec, values.remove(id).unwrap_or(Tagged::untagged(None))))
        .collect()
}
