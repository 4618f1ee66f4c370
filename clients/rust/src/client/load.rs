//! Runs a loader under its leases, and fills.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::lease::Lease;
use super::{Core, Row};
use crate::task::Finish;
use crate::{Error, Result, Tagged, Unavailable};

tokio::task_local! {
    /// The keys that the loaders on this task's stack are loading, each with its client.
    static LOADING: Vec<(usize, Vec<u8>)>;
}

/// One row for each key, in their order.
pub(super) trait Load: Future<Output = Result<Vec<Tagged<Vec<u8>>>>> {}
impl<F: Future<Output = Result<Vec<Tagged<Vec<u8>>>>>> Load for F {}

impl Core {
    /// The loaded rows. They are good even if Redis could not store them.
    ///
    /// `snapshot` is when the loader's view of the origin began, if before its lease.
    pub async fn load(
        &self,
        leases: Vec<Lease>,
        snapshot: Option<Instant>,
        load: impl Load,
    ) -> Result<Vec<Row>> {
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
    pub async fn load_and_fill(
        &self,
        leases: Vec<Lease>,
        snapshot: Option<Instant>,
        load: impl Load,
    ) -> Result<(Vec<Row>, Vec<Result<bool>>)> {
        let renewal = Lease::renew_all(&leases, self.options.hold);
        let permit = self.admit_guarded().await;
        let keys = leases.iter().map(|lease| lease.id.key.clone()).collect();
        let rows = self.run_loader(keys, load).await;
        drop((permit, renewal));

        let rows = match rows {
            Ok(rows) => rows,
            Err(error) => {
                Finish::new(join_all(leases.into_iter().map(Lease::fail))).await;
                return Err(error);
            }
        };
        let mut fills = Vec::with_capacity(rows.len());
        for (lease, row) in leases.into_iter().zip(&rows) {
            let age = snapshot.map_or(Duration::ZERO, |began| lease.granted - began);
            let lag = self.options.lag.saturating_add(age);
            let fill = (self.options).fill(&lease.id.key, &lease.id.token, row, lag);
            fills.push(async {
                match fill {
                    Some(fill) => lease.end(fill).await,
                    None => Ok(false),
                }
            });
        }
        let rows = rows.into_iter().map(|row| row.value).collect();
        Ok((rows, Finish::new(join_all(fills)).await))
    }

    pub fn refresh(&self, leases: Vec<Lease>, load: impl Load + Send + 'static) {
        let core = self.clone();
        tokio::spawn(async move {
            if let Err(error) = core.load(leases, None, load).await {
                log::warn!("a refresh failed: {error}");
            }
        });
    }

    /// Renewal would let a hung loader keep its key from every process, so it has a time limit.
    pub async fn run_loader(
        &self,
        keys: Vec<Vec<u8>>,
        load: impl Load,
    ) -> Result<Vec<Tagged<Vec<u8>>>> {
        let mut loading = LOADING.try_with(Vec::clone).unwrap_or_default();
        loading.extend(keys.into_iter().map(|key| (self.identity(), key)));
        let limit = self.options.load_timeout;
        let rows = tokio::time::timeout(limit, LOADING.scope(loading, load)).await;
        rows.map_err(|_| Unavailable::LoadTimeout(limit))?
    }

    /// Fails if waiting for this key's load would be waiting for the caller itself.
    pub fn refuse_recursion(&self, key: &[u8]) -> Result<()> {
        let is_own = |(client, own): &(usize, Vec<u8>)| *client == self.identity() && own == key;
        if LOADING.try_with(|keys| keys.iter().any(is_own)) == Ok(true) {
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
