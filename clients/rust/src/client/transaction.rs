//! The cache as seen from inside a database transaction.

use std::collections::HashSet;
use std::time::Instant;

use super::read::{Found, load_one};
use super::{Client, decode};
use crate::{BoxError, Codec, Json, Result};

/// Reads and invalidations that belong to one database transaction.
///
/// A transaction sees an old snapshot, and its own uncommitted writes. So what it loads is not
/// shared, and what it invalidates is put off until it ends. Dropping this invalidates too, in
/// the background: keep it until after the commit.
#[derive(Debug)]
#[must_use]
pub struct Transaction<C = Json> {
    client: Client<C>,
    began: Instant,
    read_only: bool,
    written: HashSet<Vec<u8>>,
}

impl<C: Clone> Client<C> {
    /// Call this before the database transaction begins.
    pub fn transaction(&self) -> Transaction<C> {
        Transaction {
            client: self.clone(),
            began: Instant::now(),
            read_only: false,
            written: HashSet::new(),
        }
    }
}

impl<C> Transaction<C> {
    /// Promises that the transaction writes nothing, so that what it loads can be cached. Fills
    /// declare its age as `LAG`, and are refused for keys invalidated since it began.
    pub fn read_only(mut self) -> Self {
        self.read_only = true;
        self
    }

    /// Notes that the transaction changes this key's row. It is invalidated at the end, and until
    /// then this transaction's reads of it go to the loader.
    pub fn invalidate(&mut self, key: impl AsRef<[u8]>) {
        self.read_only = false;
        self.written.insert(key.as_ref().to_vec());
    }

    /// As [`Client::get_or_load`], with a loader that may borrow the database transaction.
    pub async fn get_or_load<T, E, F>(
        &self,
        key: impl AsRef<[u8]>,
        loader: impl FnOnce() -> F,
    ) -> Result<Option<T>>
    where
        C: Codec<T>,
        F: Future<Output = Result<Option<T>, E>>,
        E: Into<BoxError>,
    {
        let (Client { core, codec }, key) = (&self.client, key.as_ref());
        let load = async { load_one(codec, loader()).await };
        if self.written.contains(key) {
            return decode(codec, load.await?.pop().flatten());
        }
        let lease = match core.find(key, codec).await? {
            Found::Row(value) => return Ok(value),
            // The loader cannot outlive this call, so the refresh passes to the next reader.
            Found::Refresh(value, _) => return Ok(Some(value)),
            Found::Lease(lease) => Some(lease),
            Found::Outage => None,
        };
        let mut rows = match lease {
            Some(lease) if self.read_only => {
                core.load(vec![*lease], Some(self.began), load).await?
            }
            Some(lease) => {
                drop(lease);
                load.await?
            }
            None => {
                let _permit = core.shared.loads.admit_unguarded().await?;
                core.run_loader(Vec::new(), load).await?
            }
        };
        decode(codec, rows.pop().flatten())
    }

    /// Sends the invalidations. Call it after the commit, even one that failed: it may have been
    /// applied all the same.
    pub async fn finish(mut self) -> Result<()> {
        let written = std::mem::take(&mut self.written);
        self.client.invalidate_many(written).await
    }
}

impl<C> Drop for Transaction<C> {
    fn drop(&mut self) {
        if !self.written.is_empty() {
            let invalidations = &self.client.core.shared.invalidations;
            // Dropping this future moves it to a task of its own.
            drop(invalidations.invalidate(self.written.drain().collect()));
        }
    }
}
