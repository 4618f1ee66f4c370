//! Very many open flights and waiters.
//!
//! Each waiter waits on a flight of its own, so each takes over when the leases lapse.

use std::time::{Duration, Instant};

use guard_testkit::{Connection, Server};

use super::lease::ping;
use crate::Bench;
use crate::output::Report;
use crate::raw::scheme::{Scheme, value};
use crate::raw::trial::{Ids, Trial, compare_in};
use crate::raw::wire::Pace;
use crate::stats::{highest, median, most, spread};

/// A server with open flights, the first of which have a waiter each.
struct Crowd {
    server: Server,
    tokens: Vec<String>,
    waiters: Vec<Connection>,
}

impl Crowd {
    fn gather(flights: usize, waiters: usize) -> Self {
        let server = Server::with_config("maxclients 11000");
        let leases = server
            .connect()
            .pipeline((0..flights).map(|n| format!("GUARD.GET f:{n} HOLD 1h")));
        let wait = |n| {
            let mut waiter = server.connect();
            waiter.send(format!("GUARD.GET f:{n} WAIT 1h HOLD 1h"));
            waiter
        };
        let waiters: Vec<_> = (0..waiters).map(wait).collect();
        server.wait_for("guard_waiters", waiters.len());
        let tokens = leases.iter().map(|lease| lease.token()).collect();
        Self {
            server,
            tokens,
            waiters,
        }
    }

    /// The slowest PING, in ms, before all the leases lapse at one moment, and around that moment.
    fn lapse(mut self) -> (f64, f64) {
        let mut connection = self.server.connect();
        let watch = Duration::from_millis(700);
        let quiet = slowest_ping(&mut connection, Instant::now() + watch);
        let moment = Instant::now() + Duration::from_millis(1_200);
        let tokens: Vec<_> = self.tokens.iter().enumerate().collect();
        for tokens in tokens.chunks(200) {
            let hold = moment.saturating_duration_since(Instant::now()).as_millis();
            assert!(
                hold > 0,
                "the machine is too busy to renew every lease in time"
            );
            connection.pipeline(
                tokens
                    .iter()
                    .map(|(n, token)| format!("GUARD.RENEW f:{n} {token} HOLD {hold}ms")),
            );
        }
        std::thread::sleep(
            moment.saturating_duration_since(Instant::now() + Duration::from_millis(20)),
        );
        let mut lapsing = slowest_ping(&mut connection, moment + watch);
        while self.server.count("guard_lapses") < tokens.len() as u64 {
            assert!(
                moment.elapsed() < guard_testkit::PATIENCE,
                "the leases never lapsed"
            );
            lapsing = lapsing.max(slowest_ping(&mut connection, Instant::now() + watch));
        }
        self.waiters
            .iter_mut()
            .for_each(|waiter| assert_eq!(waiter.read().status(), "lease"));
        (quiet, lapsing)
    }
}

fn slowest_ping(connection: &mut Connection, until: Instant) -> f64 {
    most(std::iter::from_fn(|| {
        (Instant::now() < until).then(|| ping(connection))
    }))
}

pub fn flights(bench: &mut Bench, report: &mut Report) {
    let (flights, waiters) = bench.size.pick((2_000, 200), (100_000, 10_000));
    let crowds = [Crowd::gather(flights, waiters), Crowd::gather(10, 10)];
    // As many keys in both, so that only the flights differ.
    Scheme::plain(&crowds[1].server, "v").fill(flights as u64);
    let schemes = crowds
        .each_ref()
        .map(|crowd| Scheme::guard(&crowd.server, &value(100)));
    let keys = flights as u64 / 2;
    schemes.iter().for_each(|scheme| scheme.fill(keys));

    report.table([
        "Server CPU",
        "100,000 flights and 10,000 waiters, ns",
        "Ten of each, ns",
        "Ratio",
    ]);
    let hit = |scheme: &Scheme| {
        Trial::new(
            scheme.host,
            Pace::PIPELINED,
            scheme.hit.clone(),
            Ids::Among(keys),
        )
    };
    let fill = |scheme: &Scheme| {
        let ids = Ids::Fresh(keys, scheme.remove.clone());
        Trial::new(
            scheme.host,
            Pace::PIPELINED,
            scheme.miss_and_fill.clone(),
            ids,
        )
    };
    let mut ratios = Vec::new();
    let trials = [
        ("hit", &hit as &dyn Fn(&Scheme) -> Trial),
        ("miss and fill", &fill),
    ];
    for (name, trial) in trials {
        let runs: Vec<_> = (bench.size.runs())
            .map(|_| compare_in(bench.size.pick(3, 7), schemes.each_ref().map(trial)))
            .collect();
        let [many, few] = [0, 1].map(|side| median(runs.iter().map(|costs| costs[side].ns())));
        let ratio = spread(runs.iter().map(|costs| costs[0].over(&costs[1])));
        report.row(name, [many, few, ratio[0]]);
        ratios.push(ratio);
    }
    report.at_most(
        "Cost with 100,000 flights and 10,000 waiters ÷ with ten",
        highest(ratios),
        1.5,
        "×",
    );

    let [crowd, _] = crowds;
    let mut pauses = vec![crowd.lapse()];
    pauses.extend((0..bench.size.pick(0, 4)).map(|_| Crowd::gather(flights, waiters).lapse()));
    let (quiet, lapsing): (Vec<_>, Vec<_>) = pauses.into_iter().unzip();
    report.table(["Slowest PING", "Median of the runs, ms", "Worst run, ms"]);
    report.row(
        "while they all lapse",
        [median(lapsing.clone()), most(lapsing.clone())],
    );
    report.row("before", [median(quiet.clone()), most(quiet)]);
    report.at_most(
        "… longest pause when they lapse together",
        spread(lapsing),
        10.0,
        " ms",
    );
}
