//! `guardctl`, the operator's tool for Guard.
//!
//! Each subcommand is a module with an `Args::run`. They find the nodes through [`fleet`], read
//! ids through [`source`] and [`sql`], and pass all untrusted bytes through [`text`].
#![forbid(unsafe_code)]

mod doctor;
mod exit;
mod exporter;
mod fleet;
mod follow;
mod gate;
mod output;
mod policy;
mod purge;
mod scan;
mod snapshot;
mod source;
mod spelling;
mod sql;
mod stop;
mod text;
mod top;
mod units;
mod warm;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use exit::Exit;
use fleet::Fleet;
use output::Output;
use stop::Stop;

/// Operate Guard on a server, a Sentinel set or a Cluster
#[derive(Parser)]
#[command(version, after_long_help = exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Print JSON, one object a line
    #[arg(long, global = true, help_heading = "Output")]
    json: bool,

    #[command(flatten)]
    redis: fleet::Args,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Build, inspect or drop the Bloom gate of a prefix
    #[command(subcommand)]
    Gate(gate::Command),
    /// Load rows into the cache, at a steady pace
    Warm(Box<warm::Args>),
    /// Invalidate entries by tag or by prefix, on every primary
    Purge(purge::Args),
    /// Invalidate entries as their rows change, by reading the database's log
    Follow(Box<follow::Args>),
    /// Set or show policies, on every node
    #[command(subcommand)]
    Policy(policy::Command),
    /// Watch hit rate, loads, waiters and hot keys live
    Top(top::Args),
    /// Find what invites a stampede, on any Redis
    Doctor(doctor::Args),
    /// Serve Prometheus metrics
    Exporter(exporter::Args),
}

impl Cli {
    async fn run(self, output: Output) -> Result<Exit> {
        let (fleet, stop) = (Fleet::new(self.redis)?, Stop::on_signals()?);
        match self.command {
            Command::Gate(command) => command.run(fleet, output, stop).await,
            Command::Warm(args) => stop.or_fail(args.run(fleet, output)).await,
            Command::Purge(args) => stop.or_fail(args.run(fleet, output)).await,
            Command::Follow(args) => args.run(fleet, output, stop).await,
            Command::Policy(command) => stop.or_fail(command.run(fleet, output)).await,
            Command::Top(args) => stop.or_succeed(args.run(fleet, output)).await,
            Command::Doctor(args) => stop.or_fail(args.run(fleet, output)).await,
            Command::Exporter(args) => stop.or_succeed(args.run(fleet, output)).await,
        }
    }
}

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // A usage error quotes the misplaced argument, which may be a URL.
        Err(error) if error.use_stderr() => {
            eprint!("{}", text::redact(&error.to_string()));
            return Exit::Usage.into();
        }
        Err(help) => help.exit(),
    };
    let output = Output { json: cli.json };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .expect("start the runtime");
    let outcome = runtime.block_on(cli.run(output));
    // A thread may still be waiting for standard input.
    runtime.shutdown_background();
    outcome.unwrap_or_else(|error| output.fail(&error)).into()
}
