//! A section's results as data, and the tables and charts drawn from them.

mod chart;
mod markdown;
mod report;

use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

pub use markdown::{section as to_markdown, targets};
pub use report::{Report, Scale, show};

use crate::in_repository;

const PAGE: &str = "docs/benchmarks.md";

/// Where results go: the repository, or a scratch directory laid out like it.
pub struct Output {
    root: PathBuf,
}

impl Output {
    pub fn new(scratch: bool) -> io::Result<Self> {
        let root = in_repository(if scratch { "target/bench" } else { "" });
        fs::create_dir_all(root.join("bench/results"))?;
        fs::create_dir_all(root.join("docs/img"))?;
        Ok(Self { root })
    }

    pub fn page(&self) -> PathBuf {
        self.root.join(PAGE)
    }

    pub fn save(&self, report: &Report) -> io::Result<()> {
        let json = serde_json::to_string_pretty(report)?;
        fs::write(self.results(&report.section), json + "\n")
    }

    /// The saved results of these sections.
    pub fn load<'a>(&self, sections: impl Iterator<Item = &'a str>) -> io::Result<Vec<Report>> {
        let mut reports = Vec::<Report>::new();
        for section in sections {
            match fs::read(self.results(section)) {
                Ok(json) => reports.push(serde_json::from_slice(&json)?),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(reports)
    }

    /// Draws the page, and the charts that it shows.
    pub fn render(&self, reports: &[Report]) -> io::Result<()> {
        let page = markdown::page(&fs::read_to_string(in_repository(PAGE))?, reports)?;
        let charts = reports.iter().flat_map(|report| &report.charts);
        for chart in charts.filter(|chart| page.contains(&chart.path())) {
            fs::write(self.root.join("docs").join(chart.path()), chart::svg(chart))?;
        }
        fs::write(self.page(), page)
    }

    fn results(&self, section: &str) -> PathBuf {
        self.root.join(format!("bench/results/{section}.json"))
    }
}
