//! Reads of many keys, which lease first and then load in one call.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMapExt;
use futures_util::TryFutureExt;
use futures_util::future::try_join_all;

use super::claim::Claim;
use super::lease::Lease;
use super::read::Found;
use super::{Client, Loaded};
use crate::reply::NullReason;
use crate::{BoxError, Codec, Error, Result, Tagged, Unavailable};

/// What [`Client::warm`] did for one id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Warmed {
    /// Its row was loaded and stored.
    Stored,
    /// It has no row, and a NULL marker was stored.
    Absent,
    /// Nothing was stored: it was written or invalidated during the load, has too many tags, or
    /// would not come back from its codec as it is.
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
    /// Where it is among the batch's keys, which share one buffer.
    key: Range<usize>,
    discarded: bool,
}

impl<C> Client<C> {
    /// The values of many ids. An id with no row is left out, by `loader` and in the result.
    ///
    /// `loader` gets only the ids that are missing and that no one else is loading, in one call.
    /// It is called again only for a refresh, for ids whose lease comes later, or for those that
    /// another caller could not store.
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
            move || load_many(codec, ids.clone(), loader(ids))
        };
        let (buffer, items) = items(ids, key_of)?;
        let key = |item: &Item<K>| &buffer[item.key.clone()];
        let mut values = HashMap::with_capacity(items.len());
        let (mut open, mut unguarded) = (Vec::with_capacity(items.len()), Vec::new());
        for item in items {
            if !core.is_settled(key(&item)).await {
                unguarded.push(item);
            } else if let Some(value) = core.local_copy(key(&item), &self.codec) {
                values.insert(item.id, value);
            } else {
                open.push(item);
            }
        }

        let mut dismissed = Vec::new();
        while !open.is_empty() {
            let keys: Vec<_> = open.iter().map(key).collect();
            let mut claims = core.claim_many(&keys, None).await?;
            if claims.iter().any(Claim::is_open) {
                core.wait(&keys, &mut claims).await?;
            }
            let is_cut_short = claims.iter().any(Claim::ends_wait);
            let [mut leased, mut refreshed]: [(Vec<K>, Vec<Lease>); 2] = Default::default();
            let (mut discards, mut refusal) = (Vec::new(), Ok(()));
            for (mut item, claim) in std::mem::take(&mut open).into_iter().zip(claims) {
                if is_cut_short && claim.is_open() {
                    open.push(item);
                    continue;
                }
                match core.interpret(key(&item), claim, &self.codec, item.discarded) {
                    Ok(Ok(Found::Row(value))) => values.extend(value.map(|value| (item.id, value))),
                    Ok(Ok(Found::Refresh(value, lease))) => {
                        refreshed.extend([(item.id.clone(), *lease)]);
                        values.insert(item.id, value);
                    }
                    Ok(Ok(Found::Lease(lease))) => leased.extend([(item.id, *lease)]),
                    Ok(Ok(Found::Dismissed)) => dismissed.push(item),
                    Ok(Ok(Found::Outage)) => unguarded.push(item),
                    Ok(Err(undecodable)) => {
                        discards.push(core.discard(key(&item), undecodable));
                        item.discarded = true;
                        open.push(item);
                    }
                    // The leases are used all the same: one may be a breaker's only probe.
                    Err(error) => refusal = refusal.and(Err(error)),
                }
            }
            if let (ids @ [_, ..], leases) = (&refreshed.0[..], refreshed.1) {
                core.refresh(leases, load(ids.to_vec()));
            }
            if let (ids @ [_, ..], leases) = (&leased.0[..], leased.1) {
                let rows = core
                    .load(leases, None, async { load(ids.to_vec())().await })
                    .await?;
                values.extend(present(leased.0, rows));
            }
            refusal?;
            try_join_all(discards).await?;
        }

        if !dismissed.is_empty() {
            let keys = dismissed.iter().map(|item| key(item).to_vec()).collect();
            let ids: Vec<K> = dismissed.into_iter().map(|item| item.id).collect();
            let load = async { load(ids.clone())().await };
            let rows = core.load_uncached(keys, load).await?;
            values.extend(present(ids, rows));
        }
        if !unguarded.is_empty() {
            let keys: Vec<_> = unguarded.iter().map(key).collect();
            let ids: Vec<K> = unguarded.into_iter().map(|item| item.id).collect();
            let load_own = |own: &[usize]| {
                let load = load(own.iter().map(|&at| ids[at].clone()).collect());
                async { load().await }
            };
            let rows = core.load_unguarded(&keys, &self.codec, load_own).await?;
            values.extend(present(ids, rows));
        }
        Ok(values)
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
        let (buffer, items) = items(ids, key_of)?;
        let keys: Vec<_> = items.iter().map(|item| &buffer[item.key.clone()]).collect();
        let claims = self.core.claim_many(&keys, None).await?;
        let (mut report, mut leased, mut leases) = (Vec::new(), Vec::new(), Vec::new());
        for (Item { id, key, .. }, claim) in items.into_iter().zip(claims) {
            let outcome = match claim {
                Claim::Value(_, None) => Warmed::Cached,
                Claim::Dismissed => Warmed::Fenced,
                Claim::Null(reason) => Warmed::Null(reason),
                Claim::Retry(after, reason) => Warmed::Retry { after, reason },
                Claim::Lease(lease) | Claim::Value(_, Some(lease)) => {
                    leased.push(report.len());
                    leases.push(*lease);
                    Warmed::Fenced
                }
                Claim::Down | Claim::Waiting => {
                    let key = buffer[key].escape_ascii();
                    return Err(Error::NoPrimary(format!("that of {key} is down")));
                }
            };
            report.push((id, outcome));
        }
        if leases.is_empty() {
            return Ok(report);
        }
        let ids: Vec<K> = leased.iter().map(|&at| report[at].0.clone()).collect();
        let load = async { load_many(self.codec.clone(), ids.clone(), loader(ids)).await };
        let load = load.map_ok(Loaded::without_values);
        let (rows, fills) = self.core.load_and_fill(leases, None, load).await?;
        for ((at, row), stored) in leased.into_iter().zip(rows).zip(fills) {
            if stored? {
                report[at].1 = row.map_or(Warmed::Absent, |_| Warmed::Stored);
            }
        }
        Ok(report)
    }
}

/// The keys' buffer, and the distinct ids in their order.
fn items<K: Eq, Key: AsRef<[u8]>>(
    ids: impl IntoIterator<Item = K>,
    key_of: impl Fn(&K) -> Key,
) -> Result<(Vec<u8>, Vec<Item<K>>)> {
    let mut buffer = Vec::with_capacity(1024);
    let item = |id| {
        let start = buffer.len();
        buffer.extend_from_slice(key_of(&id).as_ref());
        Item {
            id,
            key: start..buffer.len(),
            discarded: false,
        }
    };
    let mut items: Vec<Item<K>> = ids.into_iter().map(item).collect();
    let mut firsts = foldhash::HashMap::with_capacity(items.len());
    let mut is_first = Vec::with_capacity(items.len());
    for item in &items {
        let key = &buffer[item.key.clone()];
        let earlier = firsts.insert(key, &item.id);
        if earlier.is_some_and(|id| *id != item.id) {
            let key = key.escape_ascii();
            return Err(Error::Invalid(format!(
                "key_of gives {key} for two different ids"
            )));
        }
        is_first.push(earlier.is_none());
    }
    let mut is_first = is_first.into_iter();
    items.retain(|_| is_first.next() == Some(true));
    Ok((buffer, items))
}

fn present<K, T>(ids: Vec<K>, rows: Vec<Option<T>>) -> impl Iterator<Item = (K, T)> {
    (ids.into_iter().zip(rows)).filter_map(|(id, row)| Some((id, row?)))
}

fn untagged<K: Eq + Hash, T>(values: HashMap<K, T>) -> HashMap<K, Tagged<T>> {
    values
        .into_iter()
        .map(|(id, value)| (id, Tagged::untagged(Some(value))))
        .collect()
}

async fn load_many<K: Eq + Hash, T, E: Into<BoxError>>(
    codec: impl Codec<T>,
    ids: Vec<K>,
    values: impl Future<Output = Result<HashMap<K, Tagged<T>>, E>>,
) -> Result<Vec<Loaded<T>>> {
    let mut values = values.await.map_err(Error::load)?;
    let row = |id| Loaded::new(&codec, values.remove(id).unwrap_or(Tagged::untagged(None)));
    ids.iter().map(row).collect()
}
