//! How soon a killed loader is replaced.

use std::thread;
use std::time::Duration;

use guard_testkit::PATIENCE;

use super::contender::Kind;
use super::process::{Call, Origin, Worker};
use super::team::{Team, fresh_name};
use crate::Bench;
use crate::output::{Report, Scale};
use crate::stats::{least, median};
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
    let patience = Duration::from_secs(bench.size.pick(5, 35));
    let (rounds, fleet) = (bench.size.pick(1, 3), &mut bench.fleet);
    let mut ours = Vec::new();
    for team in
        fleet.teams(|contender| matches!(contender.kind, Kind::GuardCommands | Kind::GuardClient))
    {
        let mut once = || {
            let holder = team.recruit();
            team.attempt(|team| replace_holder(team, holder, patience))
        };
        let delays: Option<Vec<_>> = (0..rounds).map(|_| once()).collect();
        ours.push((team.contender, delays.map_or(f64::NAN, median)));
    }
    // The peers only wait for a timeout, so they can do that together.
    let mut teams = fleet.teams(|contender| matches!(contender.kind, Kind::Polls | Kind::Notified));
    let holders: Vec<_> = teams.iter_mut().map(|team| team.recruit()).collect();
    let peers: Vec<_> = thread::scope(|scope| {
        let wait = |team: &mut Team, holder| {
            let delay = team.attempt(|team| replace_holder(team, holder, patience));
            (team.contender, delay.unwrap_or(f64::NAN))
        };
        let threads: Vec<_> = teams
            .into_iter()
            .zip(holders)
            .map(|(team, holder)| scope.spawn(move || wait(team, holder)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("a peer's run"))
            .collect()
    });

    let all = || {
        ours.iter()
            .chain(&peers)
            .map(|(contender, delay)| (contender.name, *delay))
    };
    report.table(["Contender", "Replaced after, ms"]);
    all().for_each(|(name, delay)| report.row(name, [delay]));
    report.chart("A killed holder is replaced after, ms", Scale::Log, all());
    for (contender, delay) in ours.iter().filter(|ours| ours.0.kind == Kind::GuardClient) {
        let rivals = peers.iter().filter(|peer| peer.0.rivals(contender));
        let best = least(rivals.map(|peer| peer.1));
        let what = format!("Killed holder replaced, quickest peer ÷ {}", contender.name);
        report.at_least(&what, best / delay, 100.0, "×");
    }
}
