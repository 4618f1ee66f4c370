//! `guardctl gate`.

mod arrivals;
mod ids;
mod info;
mod orphans;
mod sample;
mod sync;
mod top_up;
mod watch;

use std::ffi::OsString;

use anyhow::Result;

use redis::cmd;

use crate::exit::Exit;
use crate::fleet::Fleet;
use crate::output::{Changed, Output};
use crate::stop::Stop;
use crate::text::Name;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Build the gate from the ids that exist, and swap it in
    Sync(Box<sync::Args>),
    /// Show each primary's gates
    Info { prefix: Option<OsString> },
    /// Remove the gate, so that it rejects nothing
    Drop { prefix: OsString },
}

impl Command {
    pub async fn run(self, mut fleet: Fleet, output: Output, stop: Stop) -> Result<Exit> {
        match self {
            Command::Sync(args) => args.run(fleet, output, stop).await,
            Command::Info { prefix } => {
                stop.or_fail(info::show(fleet, prefix.map(Name::from), output))
                    .await
            }
            Command::Drop { prefix } => {
                let dropped = stop
                    .or_fail(drop_everywhere(&mut fleet, &prefix.into()))
                    .await?;
                output.print(&dropped);
                Ok(Exit::Success)
            }
        }
    }
}

async fn drop_everywhere(fleet: &mut Fleet, prefix: &Name) -> Result<Changed> {
    // Even with no way to find the nodes, those already known should stop rejecting.
    let discovered = fleet.discover().await;
    let drop = cmd("GUARD.GATE").arg("DROP").arg(&prefix.0).take();
    let answers = fleet
        .ask_primaries(async |_, to| to.query(&drop).await)
        .await;
    discovered?;
    Changed::new("dropped the gate", prefix, answers)
}
