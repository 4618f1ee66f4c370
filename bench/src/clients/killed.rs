//! How soon a killed loader is replaced.
//!
//! A newly started process gets `SIGKILL` during its load, while another waits. The time runs from
//! the signal to the start of the next load, so it includes the kernel's teardown of the process.

use std::thread;
use std::time::Duration;

use guard_testkit::PATIENCE;

use super::contender::Kind;
use super::process::{Call, Origin, Worker};
use super::rounds::{Rounds, ranked};
use super::team::{Team, fresh_name};
use crate::Bench;
use crate::output::Report;
use crate::stats::{side_by_side, spread};
use crate::system::now_micros;

/// In milliseconds.
fn replace_holder(team: &mut Team, mut holder: Worker, patience: Duration) -> Option<f64> {
    let (name, call) = (fresh_name(), [Call::default()]);
    let waiter = &mut team.workers(1)[0];
    holder.plan(&name, &Origin::Clock(Duration::from_secs(600)), &call)?;
    waiter.plan(&name, &Origin::Clock(Duration::ZERO), &call)?;
    holder.go(0)?;
    holder.hear("loading", PATIENCE)?;
    waiter.go(0)?;
    // Peers give no sign that a reader has begun to wait.
    thread::sleep(Duration::from_millis(300));
    let killed = now_micros();
    drop(holder);
    waiter.hear("loading", patience)?;
    let loaded = waiter.finish(PATIENCE)?.outcomes[0].value?;
    Some(loaded.checked_sub(killed)? as f64 / 1e3)
}

pub fn killed(bench: &mut Bench, report: &mut Report) {
    let (size, fleet) = (bench.size, &mut bench.fleet);
    let patience = Duration::from_secs(size.pick(5, 35));
    let mut all = Vec::new();
    for team in fleet.teams(|who| matches!(who.kind, Kind::GuardCommands | Kind::GuardClient)) {
        let once = |_| {
            let holder = team.recruit();
            team.attempt(|team| replace_holder(team, holder, patience))
        };
        let delays: Option<Vec<_>> = size.runs().map(once).collect();
        all.push(Rounds {
            who: team.contender,
            figures: delays.unwrap_or_default(),
        });
    }
    // The peers only wait for a timeout, so they can do that together, and once.
    let mut teams = fleet.teams(|who| matches!(who.kind, Kind::Polls | Kind::Notified));
    let holders: Vec<_> = teams.iter_mut().map(|team| team.recruit()).collect();
    all.extend(side_by_side(
        teams.into_iter().zip(holders),
        |(team, holder)| {
            let delay = team.attempt(|team| replace_holder(team, holder, patience));
            Rounds {
                who: team.contender,
                figures: delay.into_iter().collect(),
            }
        },
    ));

    report.table(["Contender", "Replaced after, ms", "Least", "Most"]);
    for rounds in &all {
        report.row(rounds.who.name, rounds.spread());
    }
    for ours in all.iter().filter(|ours| ours.who.kind == Kind::GuardClient) {
        let peers = ranked(&all, |peer| peer.rivals(ours.who));
        let best = peers.first().map_or(f64::NAN, |best| best.figures[0]);
        let what = format!("Killed holder replaced, quickest peer ÷ {}", ours.who.name);
        let ratio = spread(ours.figures.iter().map(|delay| best / delay));
        report.at_least(&what, ratio, 100.0, "×");
        if let ("guard-client", Some(best)) = (ours.who.id, peers.first()) {
            let what = "A killed loader is replaced after, ms: Rust";
            report.headline(what, ours.spread(), best.who.name, best.spread());
        }
    }
}
