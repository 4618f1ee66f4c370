//! Runs scenarios side by side, and says what went wrong in each that fails.

use std::cell::RefCell;
use std::fmt::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::Instant;
use std::{fs, thread};

use guard_testkit::Server;

use crate::adapter::{Adapter, log_file};
use crate::scenarios::{GROUPS, Scenario};
use crate::servers::Layout;
use crate::stage::Stage;

/// A scenario on one layout.
pub struct Run {
    group: &'static str,
    scenario: &'static Scenario,
    pub layout: Layout,
}

impl Run {
    pub fn all() -> impl Iterator<Item = Self> {
        GROUPS.iter().flat_map(|&(group, scenarios)| {
            scenarios.iter().flat_map(move |scenario| {
                scenario.layouts.iter().map(move |&layout| Self {
                    group,
                    scenario,
                    layout,
                })
            })
        })
    }

    fn play(&self, adapter: Arc<Adapter>) -> Result<(), String> {
        let mut stage = caught(|| Stage::new(self.layout, adapter))?;
        let verdict = caught(|| (self.scenario.play)(&mut stage));
        let verdict = verdict.map_err(|failure| failure + &evidence(&stage));
        stage.clean_up();
        // Dropping a server fails if it crashed.
        caught(|| drop(stage)).and(verdict)
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let topology = self.layout.topology();
        write!(f, "{}::{} ({topology})", self.group, self.scenario.name)
    }
}

enum Verdict {
    Passed,
    Skipped,
    Failed(String),
}

pub fn run(runs: &[Run], command: &[String], jobs: u8) -> ExitCode {
    let start = Instant::now();
    panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string);
        PLACE.set(place.unwrap_or_default());
    }));
    let adapter = match caught(|| Adapter::start(command)) {
        Ok(adapter) => Mutex::new(adapter),
        Err(failure) => {
            eprintln!("{failure}\nThe adapter's log is {}", log_file().display());
            return ExitCode::FAILURE;
        }
    };
    let living_adapter = || {
        let mut adapter = adapter.lock().unwrap();
        if !adapter.is_alive() {
            *adapter = caught(|| Adapter::start(command))?;
        }
        Ok(adapter.clone())
    };
    let (queue, verdicts) = (Mutex::new(runs.iter()), Mutex::new(Vec::new()));
    let next = || queue.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..jobs {
            scope.spawn(|| {
                while let Some(run) = next() {
                    let verdict = judge(run, living_adapter());
                    verdicts.lock().unwrap().push((run, verdict));
                }
            });
        }
    });
    adapter.lock().unwrap().kill();
    summarize(&verdicts.lock().unwrap(), start)
}

fn judge(run: &Run, adapter: Result<Arc<Adapter>, String>) -> Verdict {
    if let (Ok(adapter), Some(feature)) = (&adapter, run.scenario.needs)
        && !adapter.has(feature)
    {
        println!("skipped        {run}, which needs `{feature}`");
        return Verdict::Skipped;
    }
    let start = Instant::now();
    let (word, verdict) = match adapter.and_then(|adapter| run.play(adapter)) {
        Ok(()) => ("ok", Verdict::Passed),
        Err(failure) => ("FAILED", Verdict::Failed(failure)),
    };
    println!("{word:7} {:5.1}s {run}", start.elapsed().as_secs_f32());
    verdict
}

fn summarize(verdicts: &[(&Run, Verdict)], start: Instant) -> ExitCode {
    let (mut passed, mut skipped, mut failed) = (0, 0, 0);
    for (run, verdict) in verdicts {
        match verdict {
            Verdict::Passed => passed += 1,
            Verdict::Skipped => skipped += 1,
            Verdict::Failed(failure) => {
                failed += 1;
                println!("\n--- {run}\n{failure}");
            }
        }
    }
    let seconds = start.elapsed().as_secs();
    println!("\n{passed} passed, {failed} failed and {skipped} skipped, in {seconds} s");
    if failed > 0 {
        println!("The adapter's log is {}", log_file().display());
        return ExitCode::FAILURE;
    }
    let _ = fs::remove_file(log_file());
    ExitCode::SUCCESS
}

thread_local! {
    /// Where this thread last panicked.
    static PLACE: RefCell<String> = RefCell::default();
}

/// Turns a failed assertion into its message and place.
fn caught<T>(action: impl FnOnce() -> T) -> Result<T, String> {
    panic::catch_unwind(AssertUnwindSafe(action)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied());
        format!("{}\n    at {}", text.unwrap_or("a panic"), PLACE.take())
    })
}

fn evidence(stage: &Stage) -> String {
    let mut text = String::new();
    if !stage.wire.adapter.is_alive() {
        text += "\nThe adapter has exited. With --jobs 1, only the scenario that ends it fails.";
    }
    text += "\nThe last lines to (>) and from (<) the adapter:";
    for line in stage.wire.transcript() {
        let _ = write!(text, "\n  {line}");
    }
    for server in stage.servers.running() {
        let counters = caught(|| counters(server)).unwrap_or_default();
        let _ = write!(text, "\n{}: {counters}", server.address());
    }
    text
}

/// What a server has been asked and has refused, without the zeros.
fn counters(server: &Server) -> String {
    let info = server.run("INFO replication guard errorstats").to_string();
    let is_telling = |line: &&str| {
        let is_size = ["bytes", "max_", "version", "allocations"].map(|word| line.contains(word));
        let is_wanted = ["role", "guard_", "errorstat_"].map(|start| line.starts_with(start));
        is_wanted.contains(&true) && !is_size.contains(&true) && !line.ends_with(":0")
    };
    let lines: Vec<_> = info.lines().filter(is_telling).collect();
    lines.join(" ").replace("guard_", "")
}
