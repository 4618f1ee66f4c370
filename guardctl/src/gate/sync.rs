//! `guardctl gate sync`: one build, from `BEGIN` to `SEAL`.

use std::ffi::OsString;
use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use guard_client::reply::GateInfo;
use guard_client::{Gate, GateBuild, Node, Target};
use serde::Serialize;

use super::ids::Ids;
use super::top_up::{SharedBuild, TopUp, add};
use super::{sample, watch};
use crate::exit::Exit;
use crate::fleet::Fleet;
use crate::output::Output;
use crate::source::Source;
use crate::spelling::Spellings;
use crate::stop::Stop;
use crate::text::{self, Name};
use crate::units;

/// The capacity of a first build, when nothing tells how many ids will come: a million integers.
const FIRST_CAPACITY: u64 = 3_000_000;
const LEAST_CAPACITY: u64 = 100_000;

pub const CANNOT_BEGIN: &str = "cannot begin the build";

pub type Gates = Vec<(Node, Option<GateInfo>)>;

#[derive(clap::Args)]
pub struct Args {
    /// The part of each key before its id, such as user:
    prefix: OsString,

    /// Accept a prefix that looks like a pattern
    #[arg(long)]
    literal: bool,

    /// What follows the prefix, if not one id: '{tenant}:{id}' joins these columns of the query
    #[arg(long, value_name = "TEMPLATE")]
    id: Option<String>,

    #[command(flatten)]
    spellings: Spellings,

    /// Promise that no row was inserted since --file was exported
    #[arg(long = "static", conflicts_with_all = ["query", "command"])]
    is_static: bool,

    /// The ids to size the filter for, each spelling counted; it grows past them [default: from the last build]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=10_000_000_000))]
    capacity: Option<u64>,

    /// The share of absent ids that may pass [default: 0.001]
    #[arg(long, value_name = "P")]
    error: Option<f64>,

    /// How long the gate lasts [default: 24h]
    #[arg(long, value_name = "D", value_parser = units::period)]
    ttl: Option<Duration>,

    /// How far the source may trail the latest commit, as a database replica does
    #[arg(long, value_name = "D", default_value = "0s", value_parser = lag)]
    lag: Duration,

    /// Refuse a source with fewer ids
    #[arg(long, value_name = "N", default_value_t = 1)]
    min_ids: u64,

    /// How many cached values of each primary to check against the new filter
    #[arg(long, value_name = "N", default_value_t = 1_000)]
    sample: u64,

    /// Keep running, and rebuild after a restart, failover, reshard or failed audit, and before expiry
    #[arg(long)]
    watch: bool,

    /// With --watch, a query of recent ids to add on each round
    #[arg(long, value_name = "SQL", requires_all = ["watch", "database"])]
    top_up: Option<String>,

    /// With --watch, the time between rounds
    #[arg(long, value_name = "D", default_value = "2s", value_parser = units::period, requires = "watch")]
    every: Duration,

    #[command(flatten)]
    source: Source,
}

fn lag(text: &str) -> Result<Duration, &'static str> {
    let lag = units::duration(text)?;
    (lag <= Duration::from_secs(240))
        .then_some(lag)
        .ok_or("expected at most 4m, since an idle build times out")
}

#[derive(Serialize)]
pub struct Sealed {
    prefix: Name,
    ids: u64,
    sampled: u64,
    seconds: f64,
    /// Of the first primary to lose it. After a failover this is far less than the TTL.
    pub expires_in_ms: u64,
}

impl Args {
    pub async fn run(self, fleet: Fleet, output: Output, stop: Stop) -> Result<Exit> {
        self.check_file()?;
        let ids = Ids::new(
            &self.source,
            self.prefix(),
            self.id.as_deref(),
            self.spellings,
        )
        .map_err(|error| Exit::Usage.error(format!("--id: {error:#}")))?;
        if !self.watch {
            let (gate, _) = stop.or_fail(self.survey(fleet.target())).await?;
            let build = gate.begin().await.context(CANNOT_BEGIN)?;
            output.print(
                &self
                    .complete(build, &ids, fleet.target(), None, &stop)
                    .await?,
            );
            return Ok(Exit::Success);
        }
        let top_up = self
            .top_up
            .as_deref()
            .map(|query| TopUp::new(&ids, query, self.every));
        watch::Watch::new(&self, &ids, fleet, top_up, output)
            .run(self.every, &stop)
            .await
    }

    fn check_file(&self) -> Result<()> {
        let problem = match &self.source.file {
            Some(_) if !self.is_static => {
                "a file is older than the build, so the gate would reject rows inserted since the \
                 export: use --query or --command, or pass --static if there are none"
            }
            Some(path) if self.watch && path == Path::new("-") => {
                "--watch cannot read standard input twice: use --command"
            }
            _ => return Ok(()),
        };
        Err(Exit::Usage.error(problem))
    }

    /// Whether the source tells what exists now. A file may only be too old to have a row.
    pub fn is_live(&self) -> bool {
        self.source.file.is_none()
    }

    pub fn prefix(&self) -> Name {
        self.prefix.clone().into()
    }

    pub fn gate(&self, target: &Target) -> Gate {
        self.gate_for(target, self.capacity.unwrap_or(FIRST_CAPACITY))
    }

    fn gate_for(&self, target: &Target, capacity: u64) -> Gate {
        let mut gate = Gate::new(target.clone(), self.prefix().0, capacity);
        if self.literal {
            gate = gate.literal();
        }
        if let Some(error) = self.error {
            gate = gate.error_rate(error);
        }
        if let Some(ttl) = self.ttl {
            gate = gate.ttl(ttl);
        }
        gate
    }

    fn capacity(&self, gates: &Gates) -> u64 {
        let sealed = gates.iter().flat_map(|(_, info)| info);
        let last: u64 = sealed.map(|info| info.ids).sum();
        self.capacity.unwrap_or(match last {
            0 => FIRST_CAPACITY,
            _ => (last + last / 4).max(LEAST_CAPACITY),
        })
    }

    /// The gate as the next build should size it, and as each primary has it now.
    pub async fn survey(&self, target: &Target) -> Result<(Gate, Gates)> {
        let gates = self.gate(target).info().await?;
        Ok((self.gate_for(target, self.capacity(&gates)), gates))
    }

    /// Seals a new filter only if its source ended well and it passed every check.
    pub async fn complete(
        &self,
        mut build: GateBuild,
        ids: &Ids<'_>,
        target: &Target,
        mut top_up: Option<&mut TopUp<'_>>,
        stop: &Stop,
    ) -> Result<Sealed> {
        let (started, gate) = (Instant::now(), self.gate(target));
        let shared = SharedBuild::new(&mut build);
        let fill_and_check = async {
            let ids = topped_up(self.fill(ids, &shared), &mut top_up, &gate, &shared).await?;
            self.check_count(ids)?;
            let prefix = self.prefix();
            let check = sample::check(target, &prefix, &shared, self.sample);
            let sampled = topped_up(check, &mut top_up, &gate, &shared).await?;
            Ok((ids, sampled))
        };
        match stop.or_fail(fill_and_check).await {
            Ok((ids, sampled)) => {
                build.seal().await.context("cannot seal the gate")?;
                let gates = gate
                    .info()
                    .await
                    .context("sealed the gate, but cannot read it back")?;
                let lives = gates
                    .iter()
                    .map(|(_, info)| info.as_ref().map(|info| info.expires_in));
                Ok(Sealed {
                    prefix: self.prefix(),
                    ids,
                    sampled,
                    seconds: started.elapsed().as_secs_f64(),
                    expires_in_ms: lives.min().flatten().unwrap_or_default().as_millis() as u64,
                })
            }
            Err(error) => {
                build.abort().await;
                Err(error.context("the new gate was not sealed"))
            }
        }
    }

    /// Adds the source's ids, and returns how many there were, however many spellings they have.
    async fn fill(&self, ids: &Ids<'_>, build: &SharedBuild<'_>) -> Result<u64> {
        let progress = Output::progress("ids", None);
        // Commits before BEGIN taught the new filter nothing, so the source must have them all.
        tokio::time::sleep(self.lag).await;
        let mut batches = ids.read(None);
        while let Some((rows, batch)) = batches.try_next().await? {
            progress.inc(rows as u64);
            add(build, &batch).await?;
        }
        Ok(progress.position())
    }

    fn check_count(&self, ids: u64) -> Result<()> {
        let problem = match ids {
            0 => "the source is empty, and a gate with no ids would reject every key".to_owned(),
            _ if ids < self.min_ids => format!(
                "the source gave {ids} ids, and --min-ids is {}",
                self.min_ids
            ),
            _ => return Ok(()),
        };
        Err(Exit::Refused.error(problem))
    }
}

async fn topped_up(
    step: impl Future<Output = Result<u64>>,
    top_up: &mut Option<&mut TopUp<'_>>,
    gate: &Gate,
    build: &SharedBuild<'_>,
) -> Result<u64> {
    match top_up {
        Some(top_up) => top_up.alongside(step, gate, build).await,
        None => step.await,
    }
}

impl fmt::Display for Sealed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "sealed the gate of \"{}\" with {} in {}; checked {}; expires in {}",
            self.prefix,
            text::counted(self.ids, "id", "ids"),
            text::span(Duration::from_secs_f64(self.seconds)),
            text::counted(self.sampled, "cached value", "cached values"),
            text::span(Duration::from_millis(self.expires_in_ms)),
        )
    }
}
