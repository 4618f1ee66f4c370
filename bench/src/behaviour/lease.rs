//! One load for a herd, and how soon a waiter takes over.
//!
//! Ten readers wait, on an idle server. The time runs from the loss of the lease until a waiter has
//! read its own.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use guard_testkit::{Connection, Server};

use crate::Bench;
use crate::output::Report;
use crate::stats::{median, millis, most};

const HOLD: Duration = Duration::from_millis(100);
const WAITERS: usize = 10;

#[derive(Clone, Copy)]
enum Loss {
    Lapse,
    Release,
    Disconnect,
}

pub fn lease(bench: &mut Bench, report: &mut Report) {
    let server = Server::start();
    cold_key(&server, report);

    report.table([
        "Takeover after",
        "Median, ms",
        "Slowest, ms",
        "Most waiters given the lease",
    ]);
    let rounds = bench.size.pick(2, 15);
    for (label, loss) in [
        ("a lapse", Loss::Lapse),
        ("a release", Loss::Release),
        ("a closed connection", Loss::Disconnect),
    ] {
        let (delays, heirs): (Vec<_>, Vec<_>) =
            (0..rounds).map(|_| takeover(&server, loss)).unzip();
        let (slowest, heirs) = (most(delays.clone()), most(heirs));
        report.row(label, [median(delays), slowest, heirs]);
        report.at_most(
            &format!("Takeover after {label}, the slowest"),
            slowest,
            10.0,
            " ms",
        );
        report.at_most("… waiters given the lease", heirs, 1.0, "");
    }
    let mut connection = server.connect();
    let pings: Vec<_> = (0..rounds).map(|_| ping(&mut connection)).collect();
    report.row(
        "baseline: a PING",
        [median(pings.clone()), most(pings), f64::NAN],
    );
}

/// In milliseconds.
pub fn ping(connection: &mut Connection) -> f64 {
    let start = Instant::now();
    connection.run("PING");
    millis(start.elapsed())
}

fn cold_key(server: &Server, report: &mut Report) {
    let mut readers: Vec<_> = (0..1_000).map(|_| server.connect()).collect();
    let token = readers[0].run("GUARD.GET cold WAIT 1m HOLD 1m").token();
    readers[1..]
        .iter_mut()
        .for_each(|reader| reader.send("GUARD.GET cold WAIT 1m"));
    server.wait_for("guard_waiters", readers.len() - 1);
    readers[0].ok(format!("GUARD.SETJ cold v LEASE {token}"));
    readers[1..]
        .iter_mut()
        .for_each(|reader| assert_eq!(reader.read(), "hit v"));

    let stats = server.info("cmdstat_guard.get");
    let calls = stats
        .split(['=', ','])
        .nth(1)
        .and_then(|calls| calls.parse::<f64>().ok());
    let loads = server.count("guard_loads") as f64;
    report.at_most(
        "1,000 readers of a cold key, with `WAIT`: loads",
        loads,
        1.0,
        "",
    );
    report.at_most(
        "… commands per reader",
        calls.expect("a count") / readers.len() as f64,
        1.0,
        "",
    );
}

/// The milliseconds from the loss to a waiter's lease, and how many waiters got one.
fn takeover(server: &Server, loss: Loss) -> (f64, f64) {
    server.run("DEL k");
    let mut holder = server.connect();
    let token = holder.run("GUARD.GET k BIND HOLD 1m").token();
    let (answers, answered) = mpsc::channel();
    thread::scope(|scope| {
        for _ in 0..WAITERS {
            scope.spawn(|| {
                let reply = server.run("GUARD.GET k WAIT 30s");
                answers.send((Instant::now(), reply)).expect("a receiver");
            });
        }
        server.wait_for("guard_waiters", WAITERS);
        let mut lost = Instant::now();
        match loss {
            Loss::Lapse => {
                holder.ok(format!("GUARD.RENEW k {token} HOLD {}ms", HOLD.as_millis()));
                lost += HOLD;
            }
            Loss::Release => holder.ok(format!("GUARD.RELEASE k {token}")),
            Loss::Disconnect => drop(holder),
        }
        let (at, lease) = answered.recv().expect("an answer");
        server.run(format!("GUARD.SETJ k v LEASE {}", lease.token()));
        let others = answered
            .iter()
            .take(WAITERS - 1)
            .filter(|(_, reply)| reply.status() == "lease");
        (
            millis(at.saturating_duration_since(lost)),
            1.0 + others.count() as f64,
        )
    })
}
