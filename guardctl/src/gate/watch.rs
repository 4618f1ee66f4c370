//! `guardctl gate sync --watch`: keeps the gate built. Each primary says when its gate is due,
//! and gives the build to one watcher.

use std::fmt;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use serde::Serialize;

use super::drop_everywhere;
use super::ids::Ids;
use super::orphans::Orphans;
use super::sync::{Args, CANNOT_BEGIN, Gates, Sealed};
use super::top_up::TopUp;
use crate::exit::Exit;
use crate::fleet::Fleet;
use crate::output::Output;
use crate::stop::Stop;
use crate::text::{self, Name};
use crate::units;

const LONGEST_BACKOFF: Duration = Duration::from_secs(300);

pub struct Watch<'a> {
    args: &'a Args,
    ids: &'a Ids<'a>,
    fleet: Fleet,
    top_up: Option<TopUp<'a>>,
    output: Output,
    orphans: Orphans,
    has_built: bool,
    has_warned: bool,
    next_build: Instant,
    backoff: Duration,
    last_error: Option<String>,
}

impl<'a> Watch<'a> {
    pub fn new(
        args: &'a Args,
        ids: &'a Ids<'a>,
        fleet: Fleet,
        top_up: Option<TopUp<'a>>,
        output: Output,
    ) -> Self {
        Watch {
            args,
            ids,
            fleet,
            top_up,
            output,
            orphans: Orphans::default(),
            has_built: false,
            has_warned: false,
            next_build: Instant::now(),
            backoff: Duration::ZERO,
            last_error: None,
        }
    }

    pub async fn run(mut self, every: Duration, stop: &Stop) -> Result<Exit> {
        let mut ticker = units::ticker(every);
        loop {
            let round = async {
                stop.or_fail(async { Ok(ticker.tick().await) }).await?;
                self.round(every, stop).await
            };
            match round.await {
                Ok(()) => self.last_error = None,
                Err(error) => match Exit::of(&error) {
                    Exit::Interrupted => break,
                    // What has never worked is more likely a mistake than an outage.
                    exit if !self.has_built && exit != Exit::Busy => return Err(error),
                    _ => self.report(&error),
                },
            }
            self.warn_if_refused();
            if let Err(error) = self.drop_if_incomplete().await {
                self.report(&error);
            }
        }
        if self.top_up.is_some() && self.has_built {
            self.drop_gate("nothing will top it up any more").await?;
        }
        Ok(Exit::Success)
    }

    async fn round(&mut self, every: Duration, stop: &Stop) -> Result<()> {
        stop.or_fail(self.discover_and_top_up()).await?;
        if Instant::now() < self.next_build {
            return Ok(());
        }
        let target = self.fleet.target();
        let (gate, before) = stop.or_fail(self.args.survey(target)).await?;
        // The first build shows that the source works, and takes in what no top-up has covered.
        let build = match self.has_built {
            false => gate.begin().await.map(Some),
            true => gate.begin_if_due().await,
        };
        let Some(build) = build.context(CANNOT_BEGIN)? else {
            return Ok(());
        };
        // A gate may have opened since the survey. If this fails, so will the build.
        let mut gates = before;
        gates.extend(gate.info().await.unwrap_or_default());
        let reason = match self.has_built {
            false => format!("the watch of \"{}\" has no build yet", self.ids.prefix),
            true => why_due(&gates),
        };
        self.log(Event::Building { reason });
        let (started, top_up) = (Instant::now(), self.top_up.as_mut());
        let built = self
            .args
            .complete(build, self.ids, target, top_up, stop)
            .await;
        if let Err(error) = &built
            && let Some(unlisted) = error.downcast_ref().filter(|_| self.args.is_live())
        {
            let invalidated = stop
                .or_fail(self.orphans.invalidate(unlisted, self.ids, &gates))
                .await;
            match invalidated {
                Ok(Some(keys)) => {
                    self.log(Event::Invalidated { keys });
                    return Ok(());
                }
                Ok(None) => {}
                Err(error) => self.report(&error.context("cannot invalidate")),
            }
        }
        self.backoff = match built.as_ref().map_err(Exit::of) {
            Err(Exit::Source | Exit::Refused) => (self.backoff * 2).max(every).min(LONGEST_BACKOFF),
            _ => Duration::ZERO,
        };
        if built.is_err() {
            // The server spaces out the builds that succeed, but may forget one that failed.
            let pause = self.backoff.max(started.elapsed().min(LONGEST_BACKOFF));
            self.next_build = Instant::now() + pause;
        }
        let sealed = built?;
        self.has_built = true;
        self.orphans.note_seal();
        self.log(Event::Sealed(sealed));
        Ok(())
    }

    async fn discover_and_top_up(&mut self) -> Result<()> {
        let discovered = self.fleet.discover().await;
        let gate = self.args.gate(self.fleet.target());
        if let Some(top_up) = &mut self.top_up {
            top_up.round(&gate, None).await?;
        }
        discovered
    }

    fn warn_if_refused(&mut self) {
        let top_up = self.top_up.as_ref().filter(|_| !self.has_warned);
        if let Some(refusal) = top_up.and_then(|top_up| top_up.arrivals.refusal.as_ref()) {
            let warning = format!(
                "a row that was read before its insert stays hidden until its NULL marker \
                 expires: allow GUARD.EXPLAIN and GUARD.DEL on the prefix's keys ({:.300})",
                Name::from(refusal.as_bytes())
            );
            self.log(Event::Warning { warning });
            self.has_warned = true;
        }
    }

    /// Only a drop mends this: a build covers just the primaries on which it is due.
    async fn drop_if_incomplete(&mut self) -> Result<()> {
        if self.top_up.as_ref().is_some_and(|top_up| top_up.missed_ids) {
            self.drop_gate("a failed top-up may have missed ids")
                .await?;
            if let Some(top_up) = &mut self.top_up {
                top_up.missed_ids = false;
            }
        }
        Ok(())
    }

    async fn drop_gate(&mut self, reason: &'static str) -> Result<()> {
        if !drop_everywhere(&mut self.fleet, &self.args.prefix())
            .await?
            .nodes
            .is_empty()
        {
            self.log(Event::Dropped { reason });
        }
        Ok(())
    }

    fn report(&mut self, error: &anyhow::Error) {
        let error = text::describe(error);
        if self.last_error.replace(error.clone()).as_ref() != Some(&error) {
            self.log(Event::Failed { error });
        }
    }

    fn log(&self, event: Event) {
        let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        self.output.print(&Line { time, event });
    }
}

/// Only for the log.
fn why_due(gates: &Gates) -> String {
    let mut gates = gates.iter().map(|(_, gate)| gate);
    let plain_cause = gates.find_map(|gate| match gate {
        None => Some("a primary has no gate".to_owned()),
        Some(gate) => Some(format!("the gate is open ({})", gate.open_reason.as_ref()?)),
    });
    plain_cause.unwrap_or_else(|| "the gate is about to expire, or lacks new slots".to_owned())
}

#[derive(Serialize)]
struct Line {
    time: String,
    #[serde(flatten)]
    event: Event,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "lowercase")]
enum Event {
    Building { reason: String },
    Sealed(Sealed),
    Invalidated { keys: Vec<Name> },
    Dropped { reason: &'static str },
    Warning { warning: String },
    Failed { error: String },
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.time)?;
        match &self.event {
            Event::Building { reason } => write!(f, "building: {reason}"),
            Event::Sealed(sealed) => sealed.fmt(f),
            Event::Invalidated { keys } => {
                f.write_str("invalidated what is cached but has no row in the source:")?;
                keys.iter().try_for_each(|key| write!(f, " \"{key:.200}\""))
            }
            Event::Dropped { reason } => write!(f, "dropped the gate: {reason}"),
            Event::Warning { warning } => write!(f, "warning: {warning}"),
            Event::Failed { error } => write!(f, "will try again: {error}"),
        }
    }
}
