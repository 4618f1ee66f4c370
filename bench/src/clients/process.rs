//! The driver's side of the protocol in [`crate::worker`]. `None` means that a worker died or ran out of time.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use guard_testkit::PATIENCE;

use crate::system::Owned;

pub struct Worker {
    process: Owned,
    lines: Receiver<String>,
}

#[derive(Clone, Copy)]
pub struct Spin<'a> {
    pub name: &'a str,
    pub ids: u64,
    pub bytes: usize,
    pub batch: usize,
    pub time: Duration,
}

pub struct Spun {
    pub reads: f64,
    pub loads: f64,
    pub seconds: f64,
}

pub enum Origin {
    Clock(Duration),
    Bulky(Duration),
    Sql(Duration),
}

#[derive(Clone, Copy, Default)]
pub struct Call {
    pub due: Duration,
    pub write: bool,
    pub id: u64,
}

/// Moments are in microseconds since the Unix epoch.
#[derive(Clone, Copy)]
pub struct Outcome {
    pub began: u64,
    pub ended: u64,
    pub value: Option<u64>,
}

pub struct Replayed {
    pub loads: f64,
    pub outcomes: Vec<Outcome>,
}

impl Worker {
    /// It takes orders once it has printed `ready`.
    pub fn spawn(mut command: Command) -> Self {
        let mut process = Owned::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let output = BufReader::new(process.0.stdout.take().expect("a pipe"));
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            output
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Self { process, lines }
    }

    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }

    /// Skips to the line that starts with this word, and gives the rest of it.
    pub fn hear(&self, word: &str, patience: Duration) -> Option<String> {
        let deadline = Instant::now() + patience;
        loop {
            let line = self
                .lines
                .recv_timeout(deadline.saturating_duration_since(Instant::now()))
                .ok()?;
            if let Some(rest) = line.strip_prefix(word) {
                return Some(rest.to_owned());
            }
        }
    }

    fn say(&mut self, line: String) -> Option<()> {
        self.process
            .0
            .stdin
            .as_mut()?
            .write_all((line + "\n").as_bytes())
            .ok()
    }

    pub fn spin(
        &mut self,
        Spin {
            name,
            ids,
            bytes,
            batch,
            time,
        }: Spin,
    ) -> Option<Spun> {
        const CALLERS: usize = 32;
        self.say(format!(
            "spin steady {name} {ids} {bytes} {batch} {CALLERS} {}",
            time.as_micros()
        ))?;
        let done = self.hear("done ", PATIENCE)?;
        let mut figures = done
            .split(' ')
            .map(|figure| figure.parse::<f64>().expect("a number"));
        Some(Spun {
            reads: figures.next()?,
            loads: figures.next()?,
            seconds: figures.next()? / 1e6,
        })
    }

    pub fn plan(&mut self, name: &str, origin: &Origin, calls: &[Call]) -> Option<()> {
        let (cache, origin, time, threads) = match origin {
            Origin::Clock(time) => ("steady", "clock", time, calls.len()),
            Origin::Bulky(time) => ("steady", "bulky", time, calls.len()),
            // As many as Tomcat has.
            Origin::Sql(time) => ("brief", "sql", time, 200),
        };
        let call = |call: &Call| {
            format!(
                " {}:{}:{}",
                call.due.as_micros(),
                if call.write { 'w' } else { 'r' },
                call.id
            )
        };
        let calls: String = calls.iter().map(call).collect();
        self.say(format!(
            "plan {cache} {name} {origin} {} {threads}{calls}",
            time.as_micros()
        ))?;
        self.hear("ready", PATIENCE).map(drop)
    }

    pub fn go(&mut self, moment: u64) -> Option<()> {
        self.say(format!("go {moment}"))
    }

    pub fn finish(&self, patience: Duration) -> Option<Replayed> {
        let done = self.hear("done ", patience)?;
        let (loads, outcomes) = done.split_once(' ')?;
        let outcome = |text: &str| {
            let mut fields = text.split(':').map(|field| field.parse().ok());
            Some(Outcome {
                began: fields.next()??,
                ended: fields.next()??,
                value: fields.next()?,
            })
        };
        Some(Replayed {
            loads: loads.parse().ok()?,
            outcomes: outcomes.split(' ').map(outcome).collect::<Option<_>>()?,
        })
    }
}
