//! The cache as seen from inside a database transaction.

use std::time::Instant;

use futures_util::TryFutureExt;

use super::read::Found;
use super::{Client, Loaded};
use crate::invalidation::Backlog;
use crate::task::Finish;
use crate::{BoxError, Codec, Error, Json, Purge, Result, Tagged};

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
    written: Backlog,
}

impl<C: Clone> Client<C> {
    /// Call this before the database transaction begins.
    pub fn transaction(&self) -> Transaction<C> {
        Transaction {
            client: self.clone(),
            began: Instant::now(),
            read_only: false,
            written: Backlog::default(),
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
        self.written.add_key(key.as_ref(), usize::MAX);
    }

    /// Notes a purge, to be sent at the end, after the keys. Until then this transaction's reads
    /// go to the loader: those under the prefix or, since any entry may have a tag, all of them.
    pub fn purge(&mut self, purge: Purge) {
        self.read_only = false;
        self.written.add_purge(&purge, usize::MAX);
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
        self.get_or_load_tagged(key, || loader().map_ok(Tagged::untagged))
            .await
    }

    /// As [`Self::get_or_load`], with a loader that says which tags its value has.
    pub async fn get_or_load_tagged<T, E, F>(
        &self,
        key: impl AsRef<[u8]>,
        loader: impl FnOnce() -> F,
    ) -> Result<Option<T>>
    where
        C: Codec<T>,
        F: Future<Output = Result<Tagged<T>, E>>,
        E: Into<BoxError>,
    {
        let (Client { core, codec }, key) = (&self.client, key.as_ref());
        let load = async { loader().await.map_err(Error::load) };
        let written = &self.written;
        if written.keys.contains(key) || written.has_prefix_of(key) || written.has_tags() {
            return Ok(load.await?.value);
        }
        match core.find(key, codec).await? {
            Found::Row(value) => Ok(value),
            // The loader cannot outlive this call, so the refresh passes to the next reader.
            Found::Refresh(value, _) => Ok(Some(value)),
            Found::Lease(lease) if self.read_only => {
                let load = async { Loaded::new(codec, load.await?).map(|row| vec![row]) };
                let mut rows = core.load(vec![*lease], Some(self.began), load).await?;
                Ok(rows.pop().flatten())
            }
            Found::Lease(lease) => {
                drop(lease);
                Ok(load.await?.value)
            }
            Found::Dismissed => Ok(load.await?.value),
            Found::Outage => {
                let _permit = core.admit_unshared().await?;
                Ok(core.run_loader(Vec::new(), load).await?.value)
            }
        }
    }

    /// Sends the invalidations. Call it after the commit, even one that failed: it may have been
    /// applied all the same.
    pub async fn finish(mut self) -> Result<()> {
        match self.send() {
            Some(sending) => sending.await,
            None => Ok(()),
        }
    }

    fn send(&mut self) -> Option<Finish<Result<()>>> {
        let written = std::mem::take(&mut self.written);
        let (purges, keys) = (written.purges(), Vec::from_iter(written.keys));
        let invalidations = &self.client.core.shared.invalidations;
        (keys.len() + purges.len() > 0).then(|| invalidations.send(keys, purges))
    }
}

impl<C> Drop for Transaction<C> {
    fn drop(&mut self) {
        // Dropping this future moves it to a task of its own.
        drop(self.send());
    }
}
