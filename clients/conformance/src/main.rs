//! The conformance suite. Its README says how to run it, and how to write an adapter.

mod adapter;
mod client;
mod origin;
mod runner;
mod scenarios;
mod servers;
mod stage;
mod threads;
mod time;

use std::process::ExitCode;

use clap::Parser;

use crate::runner::Run;

/// Drives a Guard client through its adapter, against real servers.
#[derive(Parser)]
struct Options {
    /// Run only the scenarios whose names contain one of these
    names: Vec<String>,
    /// Leave out the scenarios whose names contain this
    #[arg(long, value_name = "NAME")]
    skip: Vec<String>,
    /// Run only on this topology
    #[arg(long, value_parser = ["standalone", "sentinel", "cluster"])]
    topology: Option<String>,
    /// Scenarios at once. They mostly wait, so this may exceed the cores.
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..))]
    jobs: u8,
    /// Print the scenarios' names, and run none
    #[arg(long)]
    list: bool,
    /// The adapter's command
    #[arg(last = true, required_unless_present = "list")]
    adapter: Vec<String>,
}

impl Options {
    fn picks(&self, run: &Run) -> bool {
        let name = run.to_string();
        let has_any = |words: &[String]| words.iter().any(|word| name.contains(word));
        (self.names.is_empty() || has_any(&self.names))
            && !has_any(&self.skip)
            && (self.topology.iter()).all(|topology| topology == run.layout.topology())
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    let runs: Vec<_> = Run::all().filter(|run| options.picks(run)).collect();
    if runs.is_empty() {
        eprintln!("no scenario matches; --list names them all");
        return ExitCode::FAILURE;
    }
    if options.list {
        runs.iter().for_each(|run| println!("{run}"));
        return ExitCode::SUCCESS;
    }
    runner::run(&runs, &options.adapter, options.jobs)
}
