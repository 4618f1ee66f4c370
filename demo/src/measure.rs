//! Sends crowds of readers, checks what each is told, and records what it cost.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::MissedTickBehavior;

use crate::origin::{self, Traffic};
use crate::stage::Stage;

/// Readers at once.
pub const CROWD: u32 = 1_000;
const WAVE_INTERVAL: Duration = Duration::from_millis(200);

/// What a reader is told.
pub enum Answer {
    /// The row, or that there is none.
    Row(Option<String>),
    Failed,
}

/// A way to read through the cache. An `Err` is a fault of the demo, and stops it.
pub trait Reader {
    async fn read(&self, id: u32) -> Result<Answer>;
}

pub struct Read {
    latency: Duration,
    failed: bool,
}

/// One way of reading, put through one scene.
pub struct Run {
    pub reads: Vec<Read>,
    pub traffic: Traffic,
    pub length: Duration,
    started: Instant,
}

impl Run {
    pub async fn of(stage: &Stage, reads: impl Future<Output = Result<Vec<Read>>>) -> Result<Self> {
        stage.origin.take_traffic();
        let started = Instant::now();
        let mut reads = reads.await?;
        stage.finish_refreshes().await?;
        reads.sort_by_key(|read| read.latency);
        Ok(Self {
            reads,
            traffic: stage.origin.take_traffic(),
            length: started.elapsed(),
            started,
        })
    }

    pub fn latency(&self, percent: usize) -> Duration {
        self.reads[(self.reads.len() - 1) * percent / 100].latency
    }

    pub fn failures(&self) -> usize {
        self.reads.iter().filter(|read| read.failed).count()
    }

    pub fn query_times(&self) -> impl Iterator<Item = Duration> {
        self.traffic.sent_at.iter().map(|&at| at - self.started)
    }
}

/// Reads every id, up to [`CROWD`] at once.
pub async fn crowd(reader: &impl Reader, ids: impl IntoIterator<Item = u32>) -> Result<Vec<Read>> {
    stream::iter(ids)
        .map(|id| timed_read(reader, id))
        .buffer_unordered(CROWD as usize)
        .try_collect()
        .await
}

/// Sends a crowd five times a second, or as often as the last one has been answered.
pub async fn waves<I: IntoIterator<Item = u32>>(
    reader: &impl Reader,
    length: Duration,
    mut ids: impl FnMut() -> I,
) -> Result<Vec<Read>> {
    let mut ticks = tokio::time::interval(WAVE_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let end = Instant::now() + length;
    let mut reads = Vec::new();
    loop {
        ticks.tick().await;
        let is_last = Instant::now() >= end;
        reads.extend(crowd(reader, ids()).await?);
        if is_last {
            return Ok(reads);
        }
    }
}

async fn timed_read(reader: &impl Reader, id: u32) -> Result<Read> {
    let started = Instant::now();
    let answer = reader.read(id).await?;
    let latency = started.elapsed();
    if let Answer::Row(row) = &answer {
        ensure!(*row == origin::row(id), "id {id} was read as {row:?}");
    }
    Ok(Read {
        latency,
        failed: matches!(answer, Answer::Failed),
    })
}
