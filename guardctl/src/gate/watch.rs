//! `guardctl gate sync --watch`: keeps the gate built.

use std::fmt;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use serde::Serialize;

use super::drop_everywhere;
use super::sync::{Args, Sealed};
use super::top_up::TopUp;
use crate::exit::Exit;
use crate::fleet::Fleet;
use crate::output::Output;
use crate::stop::Stop;
use crate::{text, units};

const LONGEST_BACKOFF: Duration = Duration::from_secs(300);

pub struct Watch<'a> {
    args: &'a Args,
    fleet: Fleet,
    top_up: Option<TopUp<'a>>,
    output: Output,
    has_built: bool,
    next_build: Instant,
    backoff: Duration,
    last_error: Option<String>,
}

impl<'a> Watch<'a> {
    pub fn new(args: &'a Args, fleet: Fleet, top_up: Option<TopUp<'a>>, output: Output) -> Self {
        Watch {
            args,
            fleet,
            top_up,
            output,
            has_built: false,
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
        let Some(reason) = stop.or_fail(self.inspect()).await? else {
            return Ok(());
        };
        if Instant::now() < self.next_build {
            return Ok(());
        }
        self.log(Event::Building { reason });
        let started = Instant::now();
        let built = self
            .args
            .build(self.fleet.target(), self.top_up.as_mut(), stop)
            .await;
        self.backoff = match built.as_ref().map_err(Exit::of) {
            Err(Exit::Source | Exit::Refused) => (self.backoff * 2).max(every).min(LONGEST_BACKOFF),
            _ => Duration::ZERO,
        };
        // A gate that keeps opening must not keep the origin scanning all the time.
        self.next_build = Instant::now() + self.backoff.max(started.elapsed().min(LONGEST_BACKOFF));
        let sealed = built?;
        self.has_built = true;
        self.log(Event::Sealed(sealed));
        self.forget_missed_ids();
        Ok(())
    }

    /// Tops the gate up, and says why it needs a build, if it does.
    async fn inspect(&mut self) -> Result<Option<String>> {
        let discovered = self.fleet.discover().await;
        let gate = self.args.gate(self.fleet.target());
        if let Some(top_up) = &mut self.top_up {
            top_up.round(&gate, None).await?;
        }
        discovered?;
        if !self.has_built {
            return Ok(Some("the watch has started".to_owned()));
        }
        Ok(gate.needs_rebuild().await?.map(|reason| reason.to_string()))
    }

    async fn drop_if_incomplete(&mut self) -> Result<()> {
        if self.top_up.as_ref().is_some_and(|top_up| top_up.missed_ids) {
            self.drop_gate("a failed top-up may have missed ids")
                .await?;
            self.forget_missed_ids();
        }
        Ok(())
    }

    fn forget_missed_ids(&mut self) {
        if let Some(top_up) = &mut self.top_up {
            top_up.missed_ids = false;
        }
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
    Dropped { reason: &'static str },
    Failed { error: String },
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.time)?;
        match &self.event {
            Event::Building { reason } => write!(f, "building: {reason}"),
            Event::Sealed(sealed) => sealed.fmt(f),
            Event::Dropped { reason } => write!(f, "dropped the gate: {reason}"),
            Event::Failed { error } => write!(f, "will try again: {error}"),
        }
    }
}
