//! The read-through client.
//!
//! A read asks on the shared connection (`claim`), then waits for another's load (`inbox`), loads
//! under its own lease (`lease`, `load`), or goes without Redis (`outage`). `read` and `batch`
//! choose between these. All of it is [`Core`]; [`Client`] adds the codec.

mod batch;
mod builder;
mod claim;
mod inbox;
mod lease;
mod load;
mod loaded;
mod options;
mod outage;
mod read;
mod transaction;

use std::sync::{Arc, Mutex};

pub use batch::Warmed;
pub use builder::Builder;
use loaded::Loaded;
use options::Options;
pub use transaction::Transaction;

use crate::invalidation::Invalidations;
use crate::net::Router;
use crate::turns::Turns;
use crate::{Json, Purge, Result, Target, Unavailable};

/// An encoded value, or `None` for "no such row".
type Row = Option<Vec<u8>>;

/// A handle on a guarded cache. Clones are cheap, and share connections and limits.
#[derive(Clone)]
#[must_use]
pub struct Client<C = Json> {
    core: Core,
    codec: C,
}

#[derive(Clone)]
struct Core {
    shared: Arc<Shared>,
    options: Arc<Options>,
}

struct Shared {
    router: Arc<Router>,
    invalidations: Arc<Invalidations>,
    loads: outage::Loads,
    inbox: inbox::Inbox,
    leases: Mutex<foldhash::HashSet<Arc<lease::LeaseId>>>,
    unguarded: Turns<Result<Row, Unavailable>>,
}

impl Client {
    /// Connects with the default settings.
    pub async fn connect(target: Target) -> Result<Self> {
        Self::builder(target).connect().await
    }

    /// Chooses settings before connecting.
    pub fn builder(target: Target) -> Builder {
        Builder::new(target)
    }
}

impl<C> Client<C> {
    /// This handle, with values stored in another format.
    pub fn codec<D>(self, codec: D) -> Client<D> {
        Client {
            core: self.core,
            codec,
        }
    }

    /// Invalidates a key. Call it after every commit, inserts included.
    ///
    /// After [`Error::InvalidationPending`], or if the future is dropped once polled, the client
    /// keeps trying. Its own reads of the key never return the old value meanwhile.
    pub async fn invalidate(&self, key: impl AsRef<[u8]>) -> Result<()> {
        self.invalidate_many([key]).await
    }

    /// Invalidates each key, whether or not another fails, and reports the first failure.
    pub async fn invalidate_many(
        &self,
        keys: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<()> {
        let keys = keys.into_iter().map(|key| key.as_ref().to_vec()).collect();
        self.core.shared.invalidations.send(keys, Vec::new()).await
    }

    /// Invalidates entries by their tags or their prefix, on every primary. Call it after the
    /// commit, and after invalidating the keys that those entries are built from.
    ///
    /// It is retried as [`Self::invalidate`] is.
    pub async fn purge(&self, purge: Purge) -> Result<()> {
        self.core
            .shared
            .invalidations
            .send(Vec::new(), vec![purge])
            .await
    }

    /// Waits until no failed invalidation is pending. They do not outlive the process, so await
    /// this before it exits.
    pub async fn flush_invalidations(&self) {
        self.core.shared.invalidations.drained().await;
    }

    /// Whether every primary is up, as far as the client knows.
    pub fn is_connected(&self) -> bool {
        self.core.shared.router.is_connected()
    }
}

impl<C> std::fmt::Debug for Client<C> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (f.debug_struct("Client")
            .field("options", &self.core.options))
        .finish_non_exhaustive()
    }
}
