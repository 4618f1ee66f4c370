//! Runs a loader under its leases, and fills.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::TryFutureExt;
use futures_util::future::join_all;
use tracing::Instrument;

use super::lease::{Lease, renew};
use super::{Core, Loaded};
use crate::task::Finish;
use crate::{Error, Result, Unavailable};

pub(super) const MAX_DEPTH: u8 = 16;

tokio::task_local! {
    static LOADERS: Loaders;
}

/// The loaders on a task's stack.
#[derive(Clone, Default)]
struct Loaders {
    depth: u8,
    /// What they are loading, each key with its client.
    keys: Vec<(usize, Vec<u8>)>,
}

/// How many loaders the caller is inside.
pub(super) fn depth() -> u8 {
    LOADERS.try_with(|loaders| loaders.depth).unwrap_or(0)
}

/// One row for each key, in their order.
pub(super) trait Load: Future<Output = Result<Vec<Loaded<<Self as Load>::Value>>>> {
    type Value;
}

impl<T, F: Future<Output = Result<Vec<Loaded<T>>>>> Load for F {
    type Value = T;
}

/// With this in place of `FnOnce`, the compiler sees that a `'static` loader's future is too.
pub(super) trait Loader: 'static {
    type Load: Load + Send;
    fn begin(self) -> Self::Load;
}

impl<L: Load + Send, F: FnOnce() -> L + 'static> Loader for F {
    type Load = L;

    fn begin(self) -> L {
        self()
    }
}

impl Core {
    /// The loaded rows. They are good even if Redis could not store them.
    ///
    /// `snapshot` is when the loader's view of the origin began, if before its lease.
    pub async fn load<T>(
        &self,
        leases: Vec<Lease>,
        snapshot: Option<Instant>,
        load: impl Load<Value = T>,
    ) -> Result<Vec<Option<T>>> {
        let (rows, fills) = self.load_and_fill(leases, snapshot, load).await?;
        for error in fills.into_iter().filter_map(Result::err) {
            // A bad option or a missing permission would otherwise disable the cache unseen.
            if matches!(error.code(), Some("ERR" | "NOPERM")) {
                return Err(error);
            }
            log::debug!("could not store a loaded value: {error}");
        }
        Ok(rows)
    }

    /// The loaded rows, and whether each was stored.
    pub async fn load_and_fill<T>(
        &self,
        leases: Vec<Lease>,
        snapshot: Option<Instant>,
        load: impl Load<Value = T>,
    ) -> Result<(Vec<Option<T>>, Vec<Result<bool>>)> {
        let renewal = renew(self.shared.clone(), &leases, self.options.hold);
        let permit = self.admit_guarded().await;
        let keys = leases.iter().map(|lease| lease.id.key.clone()).collect();
        let rows = self.run_loader(keys, load).await;
        drop((permit, renewal));

        let rows = match rows {
            Err(error) if self.options.is_failure(&error) => {
                Finish::new(join_all(leases.into_iter().map(Lease::fail))).await;
                return Err(error);
            }
            rows => rows?,
        };
        let mut fills = Vec::with_capacity(leases.len());
        for (lease, row) in leases.into_iter().zip(&rows) {
            let age = snapshot.map_or(Duration::ZERO, |began| lease.granted - began);
            let lag = self.options.lag.saturating_add(age);
            let fill = (row.entry.as_ref())
                .and_then(|entry| (self.options).fill(&lease.id.key, &lease.id.token, entry, lag));
            fills.push(lease.fill(fill));
        }
        let rows = rows.into_iter().map(|row| row.value).collect();
        Ok((rows, Finish::new(join_all(fills)).await))
    }

    /// For a caller that was dismissed. It shares and stores nothing.
    pub async fn load_uncached<T>(
        &self,
        keys: Vec<Vec<u8>>,
        load: impl Load<Value = T>,
    ) -> Result<Vec<Option<T>>> {
        let _permit = self.admit_guarded().await;
        let rows = self.run_loader(keys, load).await?;
        Ok(rows.into_iter().map(|row| row.value).collect())
    }

    /// The loader is called here, where it can read the caller's context. Only its future moves.
    pub fn refresh(&self, leases: Vec<Lease>, loader: impl Loader) {
        let Ok(load) = catch_unwind(AssertUnwindSafe(|| loader.begin())) else {
            return;
        };
        let (core, depth) = (self.clone(), depth());
        let refresh = LOADERS.scope(
            Loaders {
                depth,
                keys: Vec::new(),
            },
            async move {
                let load = load.map_ok(Loaded::without_values);
                if let Err(error) = core.load(leases, None, load).await {
                    log::warn!("a refresh failed: {error}");
                }
            },
        );
        tokio::spawn(refresh.in_current_span());
    }

    /// Renewal would let a hung loader keep its key from every process, so it has a time limit.
    pub async fn run_loader<T>(
        &self,
        keys: Vec<Vec<u8>>,
        load: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let mut loaders = LOADERS.try_with(Loaders::clone).unwrap_or_default();
        loaders.depth = MAX_DEPTH.min(loaders.depth + 1);
        loaders
            .keys
            .extend(keys.into_iter().map(|key| (self.identity(), key)));
        let limit = self.options.load_timeout;
        let rows = tokio::time::timeout(limit, LOADERS.scope(loaders, load)).await;
        rows.map_err(|_| Unavailable::LoadTimeout(limit))?
    }

    /// Fails if waiting for this key's load would be waiting for the caller itself.
    pub fn refuse_recursion(&self, key: &[u8]) -> Result<()> {
        let is_own = |(client, own): &(usize, Vec<u8>)| *client == self.identity() && own == key;
        if LOADERS.try_with(|loaders| loaders.keys.iter().any(is_own)) == Ok(true) {
            let key = key.escape_ascii();
            return Err(Error::Invalid(format!(
                "the loader of {key} reads that same key"
            )));
        }
        Ok(())
    }

    fn identity(&self) -> usize {
        Arc::as_ptr(&self.shared).addr()
    }
}
