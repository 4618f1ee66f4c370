//! One build, from `BEGIN` to `SEAL` or `ABORT`.

use std::pin::pin;

use futures_util::future::join_all;
use futures_util::{Stream, StreamExt};

use super::feed::{Feed, Filter};
use super::{Gate, command};
use crate::node::SLOTS;
use crate::reply::duration_arg;
use crate::task::spawn_cleanup;
use crate::{BoxError, Error, Node, Result};

/// A build that has begun. Its memory does not grow with the number of ids.
///
/// Dropping it aborts in the background. A program about to exit awaits [`Self::abort`].
#[derive(Debug)]
#[must_use = "a build that is not sealed is aborted"]
pub struct GateBuild {
    feed: Feed,
    added: u64,
}

impl GateBuild {
    pub(super) async fn begin(gate: Gate, if_due: bool) -> Result<Self> {
        let mut build = Self {
            feed: Feed::new(&gate.prefix),
            added: 0,
        };
        match build.begin_everywhere(&gate, if_due).await {
            Ok(()) => Ok(build),
            Err(error) => {
                build.abort().await;
                Err(error)
            }
        }
    }

    async fn begin_everywhere(&mut self, gate: &Gate, if_due: bool) -> Result<()> {
        // One at a time and in a fixed order, so that one of two rival builders gets them all.
        for node in gate.target.primaries().await? {
            let mut begin = command("BEGIN", &gate.prefix);
            begin.arg(gate.literal.then_some("LITERAL"));
            begin.arg("CAPACITY").arg(share(gate.capacity, &node));
            if let Some(error_rate) = gate.error_rate {
                begin.arg("ERROR").arg(error_rate.to_string());
            }
            if let Some(ttl) = gate.ttl {
                begin.arg("TTL").arg(duration_arg(ttl));
            }
            let connection = node.connect().await?;
            if let Some(id) = connection
                .query(begin.arg(if_due.then_some("IFDUE")))
                .await?
            {
                self.feed.include(node, connection, id);
            }
        }
        self.feed.learn_slots().await
    }

    pub(super) fn has_begun(&self) -> bool {
        !self.feed.filters.is_empty()
    }

    /// Adds these ids and seals, or else aborts.
    pub(super) async fn complete<I, E>(
        mut self,
        ids: impl Stream<Item = Result<I, E>>,
    ) -> Result<u64>
    where
        I: AsRef<[u8]>,
        E: Into<BoxError>,
    {
        if let Err(error) = self.add_all(ids).await {
            self.abort().await;
            return Err(error);
        }
        self.seal().await
    }

    /// Adds an id: the key without the prefix. Ids are sent in batches.
    pub async fn add(&mut self, id: impl AsRef<[u8]>) -> Result<()> {
        self.added += 1;
        self.feed.add(id.as_ref()).await
    }

    /// Adds every id of a stream.
    pub async fn add_all<I, E>(&mut self, ids: impl Stream<Item = Result<I, E>>) -> Result<()>
    where
        I: AsRef<[u8]>,
        E: Into<BoxError>,
    {
        let mut ids = pin!(ids.map(|id| id.map_err(Error::load)));
        while let Some(id) = ids.next().await {
            self.add(id?).await?;
        }
        Ok(())
    }

    /// How many ids were added so far.
    pub fn added(&self) -> u64 {
        self.added
    }

    /// Whether the new filter would reject this id, for a check before [`Self::seal`].
    ///
    /// Asking adds the id, so only the first answer counts.
    pub async fn lacks(&mut self, id: impl AsRef<[u8]>) -> Result<bool> {
        self.feed.flush().await?;
        let before = self.feed.new_ids;
        self.feed.add(id.as_ref()).await?;
        self.feed.flush().await?;
        Ok(self.feed.new_ids > before)
    }

    /// Swaps the new filter in on every primary, and returns how many ids were added.
    ///
    /// A build with no ids is refused. On failure, the primaries not yet sealed abort.
    pub async fn seal(mut self) -> Result<u64> {
        let sealed = self.seal_everywhere().await.map(|()| self.added);
        self.abort().await;
        sealed
    }

    async fn seal_everywhere(&mut self) -> Result<()> {
        if self.added == 0 {
            return Err(Error::EmptyGate);
        }
        self.feed.flush().await?;
        while let Some(filter) = self.feed.filters.last_mut() {
            filter.seal(&self.feed.prefix).await?;
            self.feed.filters.pop();
        }
        Ok(())
    }

    /// Ends the build and keeps the old filter. On a primary out of reach, it times out.
    pub async fn abort(mut self) {
        abort(std::mem::take(&mut self.feed)).await;
    }
}

impl Drop for GateBuild {
    fn drop(&mut self) {
        if !self.feed.filters.is_empty() {
            spawn_cleanup(abort(std::mem::take(&mut self.feed)));
        }
    }
}

async fn abort(feed: Feed) {
    let abort_one = async |filter: &Filter| {
        // The build's own connection may be what failed.
        let connection = filter.node.connect().await?;
        let abort = filter.command("ABORT", &feed.prefix);
        connection.query::<()>(&abort).await
    };
    let outcomes = join_all(feed.filters.iter().map(abort_one)).await;
    for error in outcomes.into_iter().filter_map(Result::err) {
        log::debug!("could not abort a gate's build: {error}");
    }
}

/// A node's part of the capacity, with a tenth to spare for an uneven spread.
fn share(capacity: u64, node: &Node) -> u64 {
    let tenths = (node.slot_count() as u64 * 11).min(u64::from(SLOTS) * 10);
    let share = (u128::from(capacity) * u128::from(tenths)).div_ceil(u128::from(SLOTS) * 10);
    u64::try_from(share).unwrap_or(capacity)
}
