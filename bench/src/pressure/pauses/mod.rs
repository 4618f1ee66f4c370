//! The server's longest pause at each documented limit, and in each clean-up.
//!
//! A pause is the CPU time of one turn of the server's event loop, as `bench/probe` sees it. It
//! includes the server's own parsing and writing. Each figure is the longest from the start of the
//! step until the server is idle again.

mod clean_ups;
mod limits;

use guard_testkit::{Command, Reply, Server};

use crate::host::{take_pause, wait_until_idle};
use crate::output::Report;
use crate::stats::{highest, spread};
use crate::{Bench, Size};

/// Each starts its own servers, and records one pause or several.
const SCENES: [fn(&mut Pauses); 14] = [
    limits::reads,
    limits::patterns,
    limits::policies,
    limits::gates,
    limits::invalidations,
    limits::large_gate,
    limits::largest_value,
    clean_ups::closed_holder,
    clean_ups::lapses,
    clean_ups::changes_under_flights,
    clean_ups::demotion,
    clean_ups::lowered_cap,
    clean_ups::waiters,
    clean_ups::slots,
];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Command,
    ManyArguments,
    LargestValue,
    CleanUp,
}

/// Each kind's heading, and its target in ms.
const KINDS: [(Kind, &str, f64); 4] = [
    (Kind::Command, "Commands at their limits", 10.0),
    (Kind::ManyArguments, "Commands of 100,000 arguments", 50.0),
    (Kind::LargestValue, "A value of 512 MiB", 10.0),
    (Kind::CleanUp, "Clean-ups", 10.0),
];

struct Pauses {
    size: Size,
    /// In the order of their first run, with a sample from each.
    rows: Vec<(Kind, &'static str, Vec<f64>)>,
}

pub fn pauses(bench: &mut Bench, report: &mut Report) {
    let mut pauses = Pauses {
        size: bench.size,
        rows: Vec::new(),
    };
    for _ in bench.size.runs() {
        SCENES.iter().for_each(|scene| scene(&mut pauses));
    }
    for (kind, heading, target) in KINDS {
        report.table([heading, "Longest pause, ms", "Least", "Most"]);
        let mut spreads = Vec::new();
        for (_, label, samples) in pauses.rows.iter().filter(|row| row.0 == kind) {
            let pause = spread(samples.iter().copied());
            report.row(*label, pause);
            spreads.push(pause);
        }
        let what = format!("{heading}: the longest pause");
        report.at_most(&what, highest(spreads), target, " ms");
    }
}

impl Pauses {
    /// A count of keys, flights or the like, cut down for a smoke run.
    fn scaled(&self, count: u64) -> u64 {
        count / self.size.pick(50, 1)
    }

    /// Records the longest pause during `action`, and the work that it leaves for later.
    fn during<T>(
        &mut self,
        server: &Server,
        kind: Kind,
        label: &'static str,
        action: impl FnOnce() -> T,
    ) -> T {
        let mut probe = server.connect();
        take_pause(&mut probe);
        let outcome = action();
        wait_until_idle(server);
        let pause = take_pause(&mut probe);
        match self.rows.iter_mut().find(|row| row.1 == label) {
            Some((_, _, samples)) => samples.push(pause),
            None => self.rows.push((kind, label, vec![pause])),
        }
        outcome
    }

    /// Of a command that must be accepted.
    fn of(
        &mut self,
        server: &Server,
        kind: Kind,
        label: &'static str,
        command: impl Command,
    ) -> Reply {
        let reply = self.during(server, kind, label, || server.run(command));
        assert!(!reply.is_error(), "{label}: {reply}");
        reply
    }

    /// Of a command that is past real use, and may be refused.
    fn of_excess(&mut self, server: &Server, label: &'static str, command: impl Command) {
        self.during(server, Kind::Command, label, || server.run(command));
    }
}
