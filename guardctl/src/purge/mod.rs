//! `guardctl purge`. The client library knows where a purge must go, and how often.

mod slips;

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use guard_client::{Node, Purge};
use redis::cmd;
use serde::Serialize;

use crate::exit::Exit;
use crate::fleet::{Answers, Fleet};
use crate::output::Output;
use crate::snapshot::purges_pending;
use crate::text::{self, Name};
use crate::units;
use slips::Kind;

const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    scope: Scope,

    /// Only end the entries' freshness, so that they are served while they are refreshed
    #[arg(long, global = true)]
    soft: bool,

    /// Return only once every primary has swept the entries away
    #[arg(long, global = true)]
    wait: bool,

    /// Accept a tag or prefix that looks like a slip
    #[arg(long, global = true)]
    literal: bool,
}

#[derive(Clone, clap::Subcommand, Serialize)]
#[serde(tag = "purged", rename_all = "lowercase")]
enum Scope {
    /// The entries that have any of these tags
    Tags {
        #[arg(required = true, value_name = "TAG")]
        tags: Vec<Name>,
    },
    /// The entries that have any tag
    Tagged,
    /// The entries whose keys start with this text, which is no pattern
    Prefix { prefix: Name },
    /// Every entry. Keys that Guard did not write stay
    All,
}

#[derive(Serialize)]
struct Purged {
    #[serde(flatten)]
    scope: Scope,
    soft: bool,
    nodes: Vec<String>,
    swept_in_seconds: Option<f64>,
}

impl Args {
    pub async fn run(self, mut fleet: Fleet, output: Output) -> Result<Exit> {
        let purge = self.scope.purge(self.literal)?;
        let purge = if self.soft { purge.soft() } else { purge };
        fleet.discover().await.context("nothing was purged")?;
        let started = Instant::now();
        let outcomes = purge
            .send(fleet.target())
            .await
            .context("nothing was purged")?;
        let nodes = acknowledged_by_all(outcomes.into_iter().collect())?;
        if self.wait {
            let swept = wait_for_sweeps(&mut fleet).await;
            swept.context("purged, but cannot tell when the sweep ends")?;
        }
        output.print(&Purged {
            scope: self.scope,
            soft: self.soft,
            nodes,
            swept_in_seconds: self.wait.then(|| started.elapsed().as_secs_f64()),
        });
        Ok(Exit::Success)
    }
}

impl Scope {
    fn purge(&self, is_literal: bool) -> Result<Purge> {
        Ok(match self {
            Scope::Tags { tags } => {
                (tags.iter()).try_for_each(|tag| slips::check(Kind::Tag, tag, is_literal))?;
                Purge::tags(tags.iter().map(|tag| &tag.0))
            }
            Scope::Tagged => Purge::tagged(),
            Scope::Prefix { prefix } => {
                slips::check(Kind::Prefix, prefix, is_literal)?;
                Purge::prefix(&prefix.0)
            }
            Scope::All => Purge::prefix(""),
        })
    }
}

fn acknowledged_by_all(answers: Answers<()>) -> Result<Vec<String>> {
    let answers = answers
        .some()
        .context("no primary acknowledged the purge")?;
    answers.all().with_context(|| {
        let (given, failed) = (answers.given.len(), answers.failed.len());
        format!(
            "only {given} of {} primaries acknowledged the purge, so it must be run again",
            given + failed
        )
    })?;
    let address = |(node, ()): &(Node, ())| node.address().to_owned();
    Ok(answers.given.iter().map(address).collect())
}

async fn wait_for_sweeps(fleet: &mut Fleet) -> Result<()> {
    let (mut ticker, info) = (units::ticker(POLL), cmd("INFO").arg("guard").take());
    let _progress = Output::spinner("sweeping");
    loop {
        ticker.tick().await;
        let answers = fleet.ask_primaries(async |_, to| to.query(&info).await);
        let answers = answers.await;
        answers.all()?;
        if answers
            .given
            .iter()
            .all(|(_, info)| purges_pending(info) == 0)
        {
            return Ok(());
        }
    }
}

impl fmt::Display for Purged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.soft {
            "softly purged "
        } else {
            "purged "
        })?;
        match &self.scope {
            Scope::Tags { tags } if tags.len() == 1 => write!(f, "the tag \"{}\"", tags[0]),
            Scope::Tags { tags } => write!(f, "{} tags", text::count(tags.len() as u64)),
            Scope::Tagged => f.write_str("every tagged entry"),
            Scope::Prefix { prefix } => write!(f, "the prefix \"{prefix}\""),
            Scope::All => f.write_str("every entry"),
        }?;
        let nodes = text::counted(self.nodes.len() as u64, "primary", "primaries");
        write!(f, " on {nodes}")?;
        match self.swept_in_seconds.map(Duration::from_secs_f64) {
            Some(time) => write!(f, "; swept in {}", text::span(time)),
            None => Ok(()),
        }
    }
}
