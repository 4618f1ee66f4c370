//! The gate of one prefix, across every primary.

mod build;
mod feed;
mod keeper;

use std::ops::Range;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{Stream, StreamExt};

pub use build::GateBuild;
use feed::Feed;
pub use keeper::GateKeeper;

use crate::reply::GateInfo;
use crate::task::Finish;
use crate::{BoxError, Connection, Error, Node, Result, Target};

/// A gate begun within 30 s of a promotion expires 60 s after it. With this much time left, a
/// rebuild might gain nothing, and would be due again at once.
const PROBATION: Range<Duration> = Duration::from_secs(30)..Duration::from_secs(61);

/// The Bloom filter of the ids that exist under a prefix, on every primary of a target.
///
/// It holds no state: each call finds the primaries anew, so any number of processes can look
/// after the same gate.
#[derive(Clone, Debug)]
pub struct Gate {
    target: Target,
    prefix: Vec<u8>,
    literal: bool,
    capacity: u64,
    error_rate: Option<f64>,
    ttl: Option<Duration>,
}

/// Why a gate needs a new build.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rebuild {
    /// A primary has none: it is new, or has restarted.
    Missing,
    /// It is open, for this reason of `GATE INFO`: `audit`, `role`, `slots`, `expired`, …
    Open(String),
    /// A primary has gained slots that it does not judge.
    Resharded,
    /// It is about to expire.
    Expiring,
}

impl std::fmt::Display for Rebuild {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Missing => f.write_str("a primary has no gate"),
            Self::Open(reason) => write!(f, "the gate is open ({reason})"),
            Self::Resharded => f.write_str("a primary has gained slots"),
            Self::Expiring => f.write_str("the gate is about to expire"),
        }
    }
}

impl Gate {
    const DEFAULT_TTL: Duration = Duration::from_secs(24 * 3600);

    /// A gate for about `capacity` ids in all. It grows if there are more.
    pub fn new(target: Target, prefix: impl Into<Vec<u8>>, capacity: u64) -> Self {
        Self {
            target,
            prefix: prefix.into(),
            literal: false,
            capacity,
            error_rate: None,
            ttl: None,
        }
    }

    /// Allows a prefix that looks like a pattern, as `user:*` does. It is still plain text.
    #[must_use]
    pub fn literal(mut self) -> Self {
        self.literal = true;
        self
    }

    /// The share of absent ids that may pass. Default 0.001.
    #[must_use]
    pub fn error_rate(mut self, error_rate: f64) -> Self {
        self.error_rate = Some(error_rate);
        self
    }

    /// How long a build lasts once sealed. Default 24 h.
    #[must_use]
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = Some(ttl);
        self
    }

    /// Begins a build on every primary, or on none. Start to scan the origin only afterwards.
    ///
    /// While another build runs, the error's [`code`](Error::code) is `BUSY`.
    pub async fn begin(&self) -> Result<GateBuild> {
        Finish::new(GateBuild::begin(self.clone(), false)).await
    }

    /// Begins a build on the primaries whose gate needs one that nobody else is building.
    pub async fn begin_if_due(&self) -> Result<Option<GateBuild>> {
        let build = Finish::new(GateBuild::begin(self.clone(), true)).await?;
        Ok(Some(build).filter(GateBuild::has_begun))
    }

    /// Begins a build, then calls `scan`, adds its ids and seals. Returns how many it added.
    ///
    /// Any failure, or dropping the future, aborts the build and leaves the old filter.
    pub async fn rebuild<S, I, E>(&self, scan: impl FnOnce() -> S) -> Result<u64>
    where
        S: Stream<Item = Result<I, E>>,
        I: AsRef<[u8]>,
        E: Into<BoxError>,
    {
        self.begin().await?.complete(scan()).await
    }

    /// Adds recent ids to the sealed filters, whoever built them. Returns how many were new.
    ///
    /// If the gate is right only while these calls go on, follow each with `GUARD.GATE RENEW`.
    pub async fn top_up<I, E>(&self, ids: impl Stream<Item = Result<I, E>>) -> Result<u64>
    where
        I: AsRef<[u8]>,
        E: Into<BoxError>,
    {
        let mut feed = Feed::new(&self.prefix);
        for (node, connection, info) in self.survey().await? {
            let sealed = info.filter(|info| info.open_reason.is_none());
            if let Some(build) = sealed.and_then(|info| info.build) {
                feed.include(node, connection, build);
            }
        }
        feed.learn_slots().await?;
        let mut ids = pin!(ids.map(|id| id.map_err(Error::load)));
        while let Some(id) = ids.next().await {
            feed.add(id?.as_ref()).await?;
        }
        feed.flush().await?;
        Ok(feed.new_ids)
    }

    /// The gate on each primary.
    pub async fn info(&self) -> Result<Vec<(Node, Option<GateInfo>)>> {
        let survey = self.survey().await?.into_iter();
        Ok(survey.map(|(node, _, info)| (node, info)).collect())
    }

    /// Why the gate should be rebuilt now, if it should. It is near expiry in the last quarter
    /// of its TTL.
    pub async fn needs_rebuild(&self) -> Result<Option<Rebuild>> {
        let margin = self.ttl.unwrap_or(Self::DEFAULT_TTL) / 4;
        let verdict = |(node, info): (Node, Option<GateInfo>)| {
            let Some(info) = info else {
                return Some(Rebuild::Missing);
            };
            match info.open_reason {
                Some(reason) => Some(Rebuild::Open(reason)),
                None if info.slots < node.slot_count() => Some(Rebuild::Resharded),
                None if PROBATION.contains(&info.expires_in) => None,
                None => (info.expires_in <= margin).then_some(Rebuild::Expiring),
            }
        };
        Ok(self.info().await?.into_iter().find_map(verdict))
    }

    async fn survey(&self) -> Result<Vec<(Node, Connection, Option<GateInfo>)>> {
        let ask = |node: Node| async {
            let connection = node.connect().await?;
            let info = connection.query(&command("INFO", &self.prefix)).await?;
            Ok((node, connection, info))
        };
        try_join_all(self.target.primaries().await?.into_iter().map(ask)).await
    }
}

fn command(subcommand: &str, prefix: &[u8]) -> redis::Cmd {
    redis::cmd("GUARD.GATE").arg(subcommand).arg(prefix).take()
}
