//! What a follower prints: one line for each thing that an operator should know.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fmt::{self, Display};
use std::time::{Duration, Instant, SystemTime};

use serde::Serialize;

use super::origin::Problem;
use crate::output::Output;
use crate::text;

/// A lasting fault is told again this often.
const QUIET: Duration = Duration::from_secs(60);
/// The same purge after such a pause has a cause of its own.
const PURGES_APART: Duration = Duration::from_secs(3);
/// Rows decide what some lines say, so their number has a bound.
const MAX_LINES_PER_QUIET: usize = 200;

pub struct Journal {
    output: Output,
    /// When each line was printed, and when it last came up.
    told: RefCell<HashMap<String, (Instant, Instant)>>,
    is_standing_by: Cell<bool>,
}

#[derive(Serialize)]
struct Line {
    time: String,
    event: &'static str,
    message: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    sql: Vec<String>,
}

impl Journal {
    pub fn new(output: Output) -> Self {
        Self {
            output,
            told: RefCell::default(),
            is_standing_by: Cell::new(false),
        }
    }

    pub fn say(&self, event: &'static str, message: impl Display) {
        self.print(event, message.to_string(), &[]);
    }

    /// For what can happen again and again.
    pub fn say_once(&self, event: &'static str, message: impl Display) {
        self.print_once(event, message.to_string(), &[]);
    }

    pub fn problem(&self, problem: &Problem) {
        self.print_once("problem", problem.text.clone(), &problem.sql);
    }

    pub fn following(&self, name: &str) {
        self.is_standing_by.set(false);
        self.say("following", format!("following as {name}, and up to date"));
    }

    pub fn standing_by(&self, cause: &anyhow::Error) {
        if !self.is_standing_by.replace(true) {
            self.say("standby", format!("standing by: {}", text::describe(cause)));
        }
    }

    pub fn interrupted(&self, cause: &anyhow::Error) {
        self.say_once("retrying", format!("retrying: {}", text::describe(cause)));
    }

    fn print_once(&self, event: &'static str, message: String, sql: &[String]) {
        let mut told = self.told.borrow_mut();
        told.retain(|_, (at, _)| at.elapsed() < QUIET);
        let is_in_flood = event == "refused" && told.len() >= MAX_LINES_PER_QUIET;
        let message = match is_in_flood {
            true => "more keys were refused than are shown here".to_owned(),
            false => message,
        };
        let now = Instant::now();
        match told.get_mut(&message) {
            Some((_, last)) if event != "purged" || now - *last < PURGES_APART => *last = now,
            _ => {
                told.insert(message.clone(), (now, now));
                self.print(event, message, sql);
            }
        }
    }

    fn print(&self, event: &'static str, message: String, sql: &[String]) {
        self.output.print(&Line {
            time: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            event,
            message: text::printable(&message),
            sql: sql
                .iter()
                .map(|it| text::printable(&format!("{it};")))
                .collect(),
        });
    }
}

impl Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}  {}", self.time, self.message)?;
        self.sql.iter().try_for_each(|sql| writeln!(f, "    {sql}"))
    }
}
