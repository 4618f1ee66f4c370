//! What well-behaved readers wait beside a key, a client or a prefix that misbehaves.
//!
//! Half of the readers use `WAIT` and half poll, and all ask for cold keys. A read is timed from
//! when it was due until it has its value, or the run ends. A misbehaving key or client shares
//! their policy, and a prefix has its own.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use guard_testkit::{Connection, Server};

use self::Manner::{Block, Poll};
use super::floods::{INTRICATE, LONGEST_KEY, hoard, leases, mget, read_absent, scrambled};
use crate::output::Report;
use crate::stats::{highest, interleave, median, millis, paired_spread, percentile};
use crate::{Bench, Size};

/// They agree to a few percent.
const RUNS: usize = 3;
const LOAD: Duration = Duration::from_millis(50);
/// At this pace they use about six of their policy's sixteen loads.
const READERS: u32 = 16;
const READ_EVERY: Duration = Duration::from_millis(125);
/// The neighbour has this long to itself first.
const HEAD_START: Duration = Duration::from_millis(200);

/// The well-behaved readers' prefix is `good:`.
struct Neighbour {
    label: &'static str,
    /// Happens once, before the run.
    before: fn(&Server, Size),
    /// How many clients repeat `step`.
    clients: u64,
    step: fn(&mut Step),
}

struct Step {
    connection: Connection,
    client: u64,
    /// No two steps of a run have the same.
    serial: u64,
    ends: Instant,
}

const NOBODY: Neighbour = Neighbour {
    label: "Nobody",
    before: |_, _| {},
    clients: 0,
    step: |_| {},
};

const NEIGHBOURS: [Neighbour; 11] = [
    NOBODY,
    Neighbour {
        label: "A key with 100 readers, invalidated every 2 ms",
        clients: 101,
        step: |step| {
            match step.client {
                0 => _ = step.connection.run("GUARD.DEL good:hot"),
                _ => read(&mut step.connection, "good:hot", Block, step.ends),
            }
            sleep(Duration::from_millis((step.client / 2).max(2)));
        },
        ..NOBODY
    },
    Neighbour {
        label: "A key whose loads hang, invalidated every 10 ms",
        clients: 1,
        step: |step| {
            step.connection
                .pipeline(["GUARD.GET good:hung", "GUARD.DEL good:hung"]);
            sleep(Duration::from_millis(10));
        },
        ..NOBODY
    },
    Neighbour {
        label: "A key that fails 1,000 times a second",
        clients: 1,
        step: |step| fail(&mut step.connection, "good:broken"),
        ..NOBODY
    },
    Neighbour {
        label: "A client that abandons a batch of 500 twice a second",
        clients: 1,
        step: |step| {
            let ids = 500 * step.serial..500 * (step.serial + 1);
            step.connection
                .run(format!("{} HOLD 100ms", mget("good:batch:", ids)));
            sleep(Duration::from_millis(500));
        },
        ..NOBODY
    },
    Neighbour {
        label: "A client that loads all that it can get, 100 keys at a time",
        clients: 1,
        step: |step| {
            let ids = 100 * step.serial..100 * (step.serial + 1);
            let reads = ids.clone().map(|id| format!("GUARD.GET good:greedy:{id}"));
            let leases = leases(ids, &step.connection.pipeline(reads));
            sleep(LOAD);
            let fill = |(id, token)| format!("GUARD.SETJ good:greedy:{id} v LEASE {token}");
            step.connection.pipeline(leases.into_iter().map(fill));
        },
        ..NOBODY
    },
    Neighbour {
        label: "A prefix with 250,000 leases of a departed client",
        before: |server, size| {
            let count = size.pick(2_000, 250_000);
            hoard(&mut server.connect(), "open:", count, "HOLD 1h");
        },
        ..NOBODY
    },
    Neighbour {
        label: "A prefix with 100 readers queued for its budget",
        clients: 100,
        step: |step| {
            let key = format!("busy:{}", step.serial);
            read(&mut step.connection, &key, Block, step.ends);
        },
        ..NOBODY
    },
    Neighbour {
        label: "A prefix whose origin is down",
        clients: 4,
        step: |step| fail(&mut step.connection, &format!("busy:{}", step.serial)),
        ..NOBODY
    },
    Neighbour {
        label: "A prefix under a flood of absent ids",
        clients: 1,
        step: |step| {
            let ids = 100 * step.serial..100 * (step.serial + 1);
            read_absent(&mut step.connection, "open:", ids);
        },
        ..NOBODY
    },
    Neighbour {
        label: "A prefix with 64 KiB keys under an intricate MATCH",
        clients: 1,
        step: |step| {
            let id = scrambled(step.serial, LONGEST_KEY - "odd:".len());
            step.connection.run(format!("GUARD.GET odd:{id}"));
        },
        ..NOBODY
    },
];

pub fn fairness(bench: &mut Bench, report: &mut Report) {
    let mut neighbours = NEIGHBOURS;
    let p99s = interleave(&mut neighbours, bench.size.pick(1, RUNS), |neighbour, _| {
        p99_beside(neighbour, bench.size)
    });
    report.table(["Beside", "p99, ms", "÷ beside nobody", "Least", "Most"]);
    let mut ratios = Vec::new();
    for (neighbour, beside) in neighbours.iter().zip(&p99s) {
        let ratio = paired_spread(beside, &p99s[0]);
        let p99 = median(beside.iter().copied());
        report.row(neighbour.label, [p99].into_iter().chain(ratio));
        ratios.push(ratio);
    }
    let what = "Well-behaved readers' p99, beside the worst neighbour ÷ alone";
    report.at_most(what, highest(ratios), 2.0, "×");
}

fn p99_beside(neighbour: &Neighbour, size: Size) -> f64 {
    let limits = "MAXLOADS 16 BREAKER 50%";
    let server = &Server::with_config(format!(
        "guard.policies good: {limits} ; busy: {limits} ; open: TTL 10m ; odd: MATCH {INTRICATE}"
    ));
    (neighbour.before)(server, size);
    let reads = size.pick(3, 16);
    let begins = Instant::now() + HEAD_START;
    let ends = begins + READ_EVERY * (reads + 2);
    thread::scope(|scope| {
        for client in 0..neighbour.clients {
            let mut step = Step {
                connection: server.connect(),
                client,
                serial: client,
                ends,
            };
            scope.spawn(move || {
                while Instant::now() < ends {
                    (neighbour.step)(&mut step);
                    step.serial += neighbour.clients;
                }
            });
        }
        let reader = |reader| {
            let (mut connection, first) =
                (server.connect(), begins + READ_EVERY * reader / READERS);
            let manner = [Block, Poll][reader as usize % 2];
            // A read is timed from when it was due, so a stall also counts against those behind it.
            let timed_read = move |turn| {
                let due = first + READ_EVERY * turn;
                sleep(due.saturating_duration_since(Instant::now()));
                read(
                    &mut connection,
                    &format!("good:{reader}:{turn}"),
                    manner,
                    ends,
                );
                millis(due.elapsed())
            };
            scope.spawn(move || (0..reads).map(timed_read).collect::<Vec<_>>())
        };
        let readers: Vec<_> = (0..READERS).map(reader).collect();
        let waits = readers
            .into_iter()
            .flat_map(|reader| reader.join().expect("a reader"));
        percentile(waits, 99.0)
    })
}

/// How a reader waits for its turn.
#[derive(Clone, Copy)]
enum Manner {
    Block,
    Poll,
}

/// Reads as a client should, until it has the value or the run ends.
fn read(connection: &mut Connection, key: &str, manner: Manner, ends: Instant) {
    while let Some(left) = ends.checked_duration_since(Instant::now()) {
        let wait = match manner {
            Block => left.as_millis() + 1,
            Poll => 0,
        };
        let reply = connection.run(format!("GUARD.GET {key} WAIT {wait}ms BIND"));
        match &*reply.status() {
            "hit" => return,
            "lease" => {
                sleep(LOAD);
                connection.run(format!("GUARD.SETJ {key} v LEASE {}", reply.token()));
                return;
            }
            "retry" => {
                let hint = Duration::from_millis(reply[1].int() as u64);
                sleep(hint.min(ends.saturating_duration_since(Instant::now())));
            }
            _ => panic!("{key}: {reply}"),
        }
    }
}

fn fail(connection: &mut Connection, key: &str) {
    let reply = connection.run(["GUARD.GET", key]);
    if reply.status() == "lease" {
        connection.run(format!("GUARD.FAIL {key} {} BACKOFF 0", reply.token()));
    }
    sleep(Duration::from_millis(1));
}
