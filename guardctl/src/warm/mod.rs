//! `guardctl warm`: leases a batch of keys, and only then reads their rows.
//!
//! So the server fences any row that was written or invalidated after it was read.

mod spool;

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use guard_client::reply::NullReason;
use guard_client::{Client, Raw, Unavailable, Warmed};
use serde::Serialize;

use crate::exit::Exit;
use crate::fleet::Fleet;
use crate::output::Output;
use crate::source::{Batch, Source};
use crate::sql::{Database, IDS};
use crate::text::{self, Name};
use crate::units;
use spool::Spool;

#[derive(clap::Args)]
pub struct Args {
    /// The part of each key before its id, such as user:
    prefix: OsString,

    /// A query of (id, value) rows, as in: SELECT id, doc FROM users WHERE id IN (:ids)
    #[arg(long, value_name = "SQL", requires = "database", value_parser = rows_query)]
    rows: String,

    /// The most ids a second
    #[arg(long, value_name = "N", default_value_t = 1_000, value_parser = clap::value_parser!(u64).range(1..=10_000_000))]
    rate: u64,

    /// The most ids in one query
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..=10_000))]
    batch: u64,

    /// How long entries are fresh [default: the policy's]
    #[arg(long, value_name = "D", value_parser = units::period)]
    ttl: Option<Duration>,

    /// The window over which their expiries spread [default: the policy's, or else 10%]
    #[arg(long, value_name = "D|N%", value_parser = jitter)]
    jitter: Option<Jitter>,

    /// How long they stay usable after that [default: the policy's]
    #[arg(long, value_name = "D", value_parser = units::duration)]
    stale: Option<Duration>,

    /// How far the database may trail the latest commit, as a replica does
    #[arg(long, value_name = "D", value_parser = units::duration)]
    lag: Option<Duration>,

    /// How long to wait for room in the origin budget, or for the breaker to close
    #[arg(long, value_name = "D", default_value = "1m", value_parser = units::duration)]
    patience: Duration,

    #[command(flatten)]
    source: Source,
}

#[derive(Clone, Copy)]
enum Jitter {
    Window(Duration),
    Percent(u32),
}

fn jitter(text: &str) -> Result<Jitter, &'static str> {
    match text.strip_suffix('%') {
        Some(percent) => percent
            .parse()
            .ok()
            .filter(|n| *n <= 1_000)
            .map(Jitter::Percent)
            .ok_or("expected 0% to 1000%"),
        None => units::duration(text).map(Jitter::Window),
    }
}

fn rows_query(text: &str) -> Result<String, &'static str> {
    let is_valid = text.matches(IDS).count() == 1;
    is_valid
        .then(|| text.to_owned())
        .ok_or("expected :ids once, as in WHERE id IN (:ids)")
}

/// What became of the ids.
#[derive(Default, Serialize)]
struct Report {
    stored: u64,
    absent: u64,
    cached: u64,
    fenced: u64,
    loading: u64,
    rejected: u64,
}

struct Warmer<'a> {
    args: &'a Args,
    prefix: Name,
    client: Client<Raw>,
    database: Database,
    report: Report,
}

impl Args {
    pub async fn run(self, fleet: Fleet, output: Output) -> Result<Exit> {
        let prefix = Name::from(self.prefix.clone());
        let client = self.client(&fleet).await?;
        let mut spool = Spool::fill(self.source.rows(None, &[], &prefix)).await?;
        // A server that is younger than the lag would fence every fill.
        tokio::time::sleep(self.lag.unwrap_or_default()).await;
        let database = self.source.database().await?;
        let mut warmer = Warmer {
            args: &self,
            prefix,
            client,
            database,
            report: Report::default(),
        };
        let size = self.batch.min(self.rate);
        let mut pace = units::ticker(Duration::from_secs_f64(size as f64 / self.rate as f64));
        let progress = Output::progress("ids", Some(spool.left));
        while spool.left > 0 {
            pace.tick().await;
            let batch = spool.take(size)?;
            let count = batch.len() as u64;
            let warmed = warmer.warm(batch).await;
            warmed.with_context(|| {
                format!(
                    "stopped after {}",
                    text::counted(progress.position(), "id", "ids")
                )
            })?;
            progress.inc(count);
        }
        drop(progress);
        warmer.database.close().await;
        output.print(&warmer.report);
        Ok(Exit::Success)
    }

    async fn values(
        &self,
        database: &mut Database,
        ids: &Batch,
    ) -> Result<HashMap<Vec<u8>, Vec<u8>>> {
        if !database.is_open().await {
            *database = self.source.database().await?;
        }
        database.values(&self.rows, ids, self.source.verbatim).await
    }

    async fn client(&self, fleet: &Fleet) -> Result<Client<Raw>> {
        let builder = Client::builder(fleet.target().clone()).timeout(fleet.timeout());
        // A typing mistake in the query must not trip the application's breaker.
        let mut client = builder.connect().await?.codec(Raw).failure_if(|_| false);
        if let Some(ttl) = self.ttl {
            client = client.ttl(ttl);
        }
        if let Some(stale) = self.stale {
            client = client.stale(stale);
        }
        if let Some(lag) = self.lag {
            client = client.lag(lag);
        }
        Ok(match self.jitter {
            Some(Jitter::Window(window)) => client.jitter(window),
            Some(Jitter::Percent(percent)) => client.jitter_percent(percent),
            None => client,
        })
    }
}

impl Warmer<'_> {
    /// Warms a batch, in as many passes as the origin budget takes.
    async fn warm(&mut self, mut ids: Batch) -> Result<()> {
        ids.sort_unstable();
        ids.dedup();
        let mut last_progress = Instant::now();
        loop {
            let (asked, mut refusal) = (ids.len(), None);
            for (id, outcome) in self.pass(std::mem::take(&mut ids)).await? {
                match outcome {
                    Warmed::Stored => self.report.stored += 1,
                    Warmed::Absent => self.report.absent += 1,
                    Warmed::Fenced => self.report.fenced += 1,
                    Warmed::Cached | Warmed::Null(NullReason::Cached) => self.report.cached += 1,
                    Warmed::Null(_) => self.report.rejected += 1,
                    Warmed::Retry {
                        reason: Unavailable::Loading,
                        ..
                    } => self.report.loading += 1,
                    Warmed::Retry { after, reason } => {
                        refusal = Some((after, reason));
                        ids.push(id);
                    }
                }
            }
            let Some((after, reason)) = refusal else {
                return Ok(());
            };
            if ids.len() < asked {
                last_progress = Instant::now();
            } else if last_progress.elapsed() >= self.args.patience {
                return Err(Exit::Busy.error(format!("no lease within --patience: {reason}")));
            } else {
                tokio::time::sleep(after.clamp(Duration::from_millis(10), Duration::from_secs(1)))
                    .await;
            }
        }
    }

    async fn pass(&mut self, ids: Batch) -> Result<Vec<(Vec<u8>, Warmed)>> {
        // Kept whole, since it decides the exit code.
        let mut failure = None;
        let load = async |leased: Batch| {
            let values = self.args.values(&mut self.database, &leased).await;
            values.map_err(|error| failure.insert(error).to_string())
        };
        let warmed = self
            .client
            .warm(ids, |id| self.prefix.key(id).0, load)
            .await;
        match failure {
            Some(error) => Err(error.context("the query of --rows failed")),
            None => Ok(warmed?),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "stored {}",
            text::counted(self.stored, "value", "values")
        )?;
        let others = [
            (self.cached, "already cached"),
            (self.absent, "with no row"),
            (self.fenced, "written or invalidated meanwhile"),
            (self.loading, "being loaded by others"),
            (self.rejected, "rejected by the gate or MATCH"),
        ];
        for (n, outcome) in others.into_iter().filter(|(n, _)| *n > 0) {
            write!(f, "; {} {outcome}", text::count(n))?;
        }
        Ok(())
    }
}
