//! One unbroken run from the log to the cache.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::StreamExt;
use tokio::sync::mpsc;

use super::batch::{Batch, Position};
use super::cache::{Cache, Survey};
use super::origin::{Hides, Job, Origin, Unreadable};
use crate::exit::Exit;
use crate::fleet::Fleet;
use crate::units;

const MARK_EVERY: Duration = Duration::from_millis(250);
const SURVEY_EVERY: Duration = Duration::from_millis(500);
/// How far a failover of Redis can set the position back without a purge.
const SETTLES_AFTER: Duration = Duration::from_secs(60);

pub async fn run(job: &Job, fleet: &mut Fleet, has_worked: &mut bool) -> Result<Infallible> {
    let (mut cache, from) = Cache::claim(job, fleet).await?;
    let mut origin = Origin::connect(job).await?;
    let problems = origin.prepare().await?;
    problems.iter().for_each(|it| job.journal.problem(it));
    if problems.iter().any(|it| it.hides == Hides::Everything) {
        purge_blindly(job, &mut cache).await?;
        return Err(Exit::Source.error("the database has the problems above"));
    }
    let settled = Cell::new(0);
    let mut log = origin.read(from, &settled).await?;

    // Each has a loop of its own, so that a slow database or node holds up nothing else.
    let (to_send, mut batches) = mpsc::channel::<Result<Batch>>(2);
    let reading = async {
        while let Some(batch) = log.next().await {
            _ = to_send.send(batch).await;
        }
        std::future::pending().await
    };
    let held = RefCell::new(cache.addresses());
    let (to_review, mut surveys) = mpsc::channel(1);
    let surveying = async {
        loop {
            tokio::time::sleep(SURVEY_EVERY).await;
            let held = held.borrow().clone();
            if let Ok(survey) = Survey::take(fleet, &held).await {
                _ = to_review.send(survey).await;
            }
        }
    };
    let sending = async {
        let (mut progress, mut marks) = (Progress::default(), units::ticker(MARK_EVERY));
        loop {
            tokio::select! {
                biased;
                _ = marks.tick() => progress.mark(&mut cache, &settled).await?,
                Some(survey) = surveys.recv() => {
                    cache.review(survey).await?;
                    held.replace(cache.addresses());
                }
                Some(batch) = batches.recv() => {
                    if batch.as_ref().is_err_and(anyhow::Error::is::<Unreadable>) {
                        purge_blindly(job, &mut cache).await?;
                    }
                    let batch = batch.context("cannot read the database's log")?;
                    cache.apply(&batch).await?;
                    if progress.catches_up_with(batch) {
                        progress.mark(&mut cache, &settled).await?;
                        job.journal.following(&job.name);
                    }
                    *has_worked = true;
                }
            }
        }
    };
    tokio::select! {
        ended = sending => ended,
        ended = reading => ended,
        ended = surveying => ended,
    }
}

/// The database takes writes that no session will see until someone mends it.
async fn purge_blindly(job: &Job, cache: &mut Cache<'_>) -> Result<()> {
    let mut batch = Batch::default();
    batch.purge_all(&job.rules, "the database's log cannot be read");
    cache.apply(&batch).await
}

#[derive(Default)]
struct Progress {
    position: Option<Position>,
    complete_at: Option<Instant>,
    /// The orders that were stored, and when.
    stored: VecDeque<(Instant, u64)>,
}

impl Progress {
    /// Takes in a batch that was sent, and says whether it is the first to reach the log's end.
    fn catches_up_with(&mut self, batch: Batch) -> bool {
        let is_first = self.complete_at.is_none() && batch.complete_at.is_some();
        self.position = batch.position.or(self.position.take());
        self.complete_at = batch.complete_at.or(self.complete_at);
        is_first
    }

    async fn mark(&mut self, cache: &mut Cache<'_>, settled: &Cell<u64>) -> Result<()> {
        let is_stored = cache.mark(self.position.as_ref(), self.complete_at).await?;
        // A node that is out of reach may come back with an older position.
        let Some(position) = self.position.as_ref().filter(|_| is_stored) else {
            return Ok(());
        };
        self.stored.push_back((Instant::now(), position.order));
        while let Some(&(at, order)) = self.stored.front()
            && at.elapsed() >= SETTLES_AFTER
        {
            settled.set(order);
            self.stored.pop_front();
        }
        Ok(())
    }
}
