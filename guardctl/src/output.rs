//! Results go to standard output, as text or JSON. Errors and progress go to standard error.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::time::Duration;

use anyhow::Context;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use serde::Serialize;
use serde_json::json;

use crate::exit::Exit;
use crate::fleet::Answers;
use crate::text::{self, Name};

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints a result. A reader that has gone away does not stop the work.
    pub fn print(self, result: &(impl Serialize + Display)) {
        let _ = self.try_print(result);
    }

    pub fn try_print(self, result: &(impl Serialize + Display)) -> io::Result<()> {
        let text = if self.json {
            serde_json::to_string(result)?
        } else {
            result.to_string()
        };
        writeln!(io::stdout(), "{}", text.trim_end())
    }

    /// Prints an error, and gives its exit code.
    pub fn fail(self, error: &anyhow::Error) -> Exit {
        let (message, exit) = (text::describe(error), Exit::of(error));
        let _ = writeln!(io::stderr(), "error: {message}");
        if self.json {
            self.print(&json!({ "error": message, "code": exit as u8 }));
        }
        exit
    }

    /// A bar if the total is known, and else a counter. It shows only on a terminal.
    pub fn progress(unit: &'static str, total: Option<u64>) -> ProgressBar {
        let template = match total {
            Some(_) => "{bar:30.cyan/dim} {human_pos}/{human_len} {prefix}, {eta} left {msg}",
            None => "{spinner:.cyan} {human_pos} {prefix} in {elapsed} {msg}",
        };
        Self::bar(template, unit, total)
    }

    /// For work that cannot be counted.
    pub fn spinner(doing: &'static str) -> ProgressBar {
        Self::bar("{spinner:.cyan} {prefix} for {elapsed}", doing, None)
    }

    fn bar(template: &str, prefix: &'static str, total: Option<u64>) -> ProgressBar {
        let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::stderr())
            .with_style(ProgressStyle::with_template(template).expect("a valid template"))
            .with_prefix(prefix)
            .with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(100));
        bar
    }
}

/// Rows as aligned columns.
pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = std::iter::once(header.map(str::to_owned))
        .chain(rows)
        .collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// The result of a command that was sent to every node.
#[derive(Serialize)]
pub struct Changed {
    action: &'static str,
    prefix: Name,
    pub nodes: Vec<String>,
}

impl Changed {
    /// Each answer says whether that node changed.
    pub fn new(
        action: &'static str,
        prefix: &Name,
        answers: Answers<bool>,
    ) -> anyhow::Result<Self> {
        let answers = answers.some()?;
        answers
            .all()
            .with_context(|| format!("{action} of \"{prefix}\" only in part"))?;
        let changed = answers.given.iter().filter(|(_, changed)| *changed);
        let nodes = changed.map(|(node, _)| node.address().to_owned()).collect();
        Ok(Changed {
            action,
            prefix: prefix.clone(),
            nodes,
        })
    }
}

impl Display for Changed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Changed {
            action,
            prefix,
            nodes,
        } = self;
        write!(
            f,
            "{action} of \"{prefix}\" on {}",
            text::counted(nodes.len() as u64, "node", "nodes")
        )
    }
}
