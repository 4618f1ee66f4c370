//! `guardctl doctor`: samples any Redis, changes nothing, and says what to fix.

mod checks;
mod expiries;
mod followers;
mod reads;
mod survey;

use std::fmt;
use std::time::Instant;

use anyhow::Result;
use serde::Serialize;

use crate::exit::Exit;
use crate::fleet::Fleet;
use crate::output::Output;
use crate::text;
use checks::Finding;
use expiries::Expiries;
use survey::Survey;

#[derive(clap::Args)]
pub struct Args {
    /// About how many keys of each primary to look at
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u64).range(1..=10_000_000))]
    sample: u64,

    /// The size from which a key counts as big
    #[arg(long, value_name = "BYTES", default_value_t = 1 << 20)]
    big: u64,
}

#[derive(Serialize)]
struct Report<'a> {
    nodes: u64,
    keys: u64,
    sampled: u64,
    module: bool,
    expiries: Expiries<'a>,
    findings: Vec<Finding>,
    /// What could not be checked.
    notes: Vec<String>,
}

impl Args {
    pub async fn run(self, mut fleet: Fleet, output: Output) -> Result<Exit> {
        fleet.discover().await?;
        let (start, progress) = (Instant::now(), Output::progress("keys", None));
        // Replicas repeat their primary's keys, but one that was named alone is all there is.
        let alone = fleet.size() == 1;
        let answers = fleet.ask(async |node, connection| {
            let sample = if node.is_primary() || alone {
                self.sample
            } else {
                0
            };
            Survey::take(node, connection, sample, start, &progress).await
        });
        let answers = answers.await.some()?;
        drop(progress);
        let surveys = || answers.given.iter().map(|(_, survey)| survey);
        let keys: Vec<_> = surveys().flat_map(|survey| &survey.sample).collect();
        let expiries = Expiries::of(&keys);
        let report = Report {
            nodes: answers.given.len() as u64,
            keys: surveys().map(|survey| survey.keys).sum(),
            sampled: keys.len() as u64,
            module: surveys().any(|survey| survey.guard.is_some()),
            findings: checks::all(&answers, &keys, &expiries, self.big),
            notes: checks::notes(&answers, &keys),
            expiries,
        };
        output.print(&report);
        Ok(Exit::findings_if(!report.findings.is_empty()))
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "Sampled {} of {} on {}. Guard is {}.\n",
            text::count(self.sampled),
            text::counted(self.keys, "key", "keys"),
            text::counted(self.nodes, "node", "nodes"),
            if self.module { "loaded" } else { "not loaded" },
        )?;
        self.expiries.fmt(f)?;
        for finding in &self.findings {
            writeln!(f, "✗ {}", finding.problem)?;
            for detail in &finding.details {
                writeln!(f, "    {detail}")?;
            }
            writeln!(f, "  Fix: {}\n", finding.fix)?;
        }
        for note in &self.notes {
            writeln!(f, "Note: {note}")?;
        }
        match self.findings.len() as u64 {
            0 => f.write_str("No problems found."),
            n => write!(f, "{} found.", text::counted(n, "problem", "problems")),
        }
    }
}
