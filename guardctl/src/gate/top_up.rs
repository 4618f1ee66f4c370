//! Adds recent ids to the gate, for writers that do not call `GUARD.DEL`.
//!
//! Such a gate is right only while the rounds go on. So each round renews the filters that it has
//! fed, and the server throws away those that no watcher renews.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use futures_util::{TryStreamExt, stream};
use guard_client::{Gate, GateBuild, Node};
use redis::cmd;
use tokio::sync::{Mutex, Notify};

use super::arrivals::{Arrivals, Round};
use super::ids::Ids;
use crate::source::Batch;

const TIMEOUT: Duration = Duration::from_secs(30);

/// A build that both the scan and the top-up feed.
pub type SharedBuild<'a> = Mutex<&'a mut GateBuild>;

pub async fn add(build: &SharedBuild<'_>, batch: &Batch) -> Result<()> {
    let mut build = build.lock().await;
    for id in batch {
        build.add(id).await?;
    }
    Ok(())
}

pub struct TopUp<'a> {
    ids: &'a Ids<'a>,
    query: &'a str,
    every: Duration,
    /// Set by a failed round, whose ids may be too old for the next one to select.
    pub missed_ids: bool,
    pub arrivals: Arrivals,
}

impl<'a> TopUp<'a> {
    pub fn new(ids: &'a Ids<'a>, query: &'a str, every: Duration) -> Self {
        TopUp {
            ids,
            query,
            every,
            missed_ids: false,
            arrivals: Arrivals::default(),
        }
    }

    /// Adds the recent ids to the sealed filter and the one being built, and invalidates the new ones.
    pub async fn round(&mut self, gate: &Gate, build: Option<&SharedBuild<'_>>) -> Result<()> {
        let round = async {
            // Asked first, since a filter that comes later has missed part of the round.
            let gates = gate.info().await?;
            let primaries: Vec<_> = gates.iter().map(|(node, _)| node.clone()).collect();
            let mut round = Round::default();
            let mut batches = self.ids.read(Some(self.query));
            while let Some((_, batch)) = batches.try_next().await? {
                gate.top_up(stream::iter(batch.iter().map(Ok::<_, Infallible>)))
                    .await?;
                if let Some(build) = build {
                    add(build, &batch).await?;
                }
                self.arrivals
                    .invalidate(&mut round, &primaries, &self.ids.prefix, &batch)
                    .await?;
            }
            self.arrivals.end(round);
            let renewals = gates.into_iter().filter_map(|(node, info)| {
                let info = info?;
                let building = info.building.filter(|_| build.is_some());
                Some(self.renew(node, info.build.into_iter().chain(building)))
            });
            try_join_all(renewals).await.map(drop)
        };
        let outcome = tokio::time::timeout(TIMEOUT, round)
            .await
            .context("it took over 30s")
            .and_then(|ended| ended);
        self.missed_ids |= outcome.is_err();
        outcome.context("--top-up failed")
    }

    /// Keeps these builds until the next round has had all its time.
    async fn renew(&self, node: Node, builds: impl Iterator<Item = String>) -> Result<()> {
        let hold = format!("{}ms", (self.every + TIMEOUT).as_millis());
        let connection = node.connect().await?;
        for build in builds {
            let mut renew = cmd("GUARD.GATE");
            renew
                .arg("RENEW")
                .arg(&self.ids.prefix.0)
                .arg(build)
                .arg(&hold);
            match connection.query(&renew).await {
                // It has been replaced, or the gate has opened.
                Err(error) if error.code() == Some("NOBUILD") => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Goes on through a step of a build and once after it, since a scan sees no row inserted
    /// meanwhile.
    pub async fn alongside<T>(
        &mut self,
        step: impl Future<Output = Result<T>>,
        gate: &Gate,
        build: &SharedBuild<'_>,
    ) -> Result<T> {
        let ended = Notify::new();
        let step = async {
            let outcome = step.await?;
            ended.notify_one();
            anyhow::Ok(outcome)
        };
        let rounds = async {
            loop {
                let is_last = tokio::time::timeout(self.every, ended.notified())
                    .await
                    .is_ok();
                self.round(gate, Some(build)).await?;
                if is_last {
                    return Ok(());
                }
            }
        };
        Ok(tokio::try_join!(step, rounds)?.0)
    }
}
