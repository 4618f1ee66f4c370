//! Minutes of mixed load with disconnects: memory stays flat, and nothing is left behind.

use std::thread::sleep;
use std::time::{Duration, Instant};

use guard_testkit::{Connection, Server};

use crate::history::{Load, Topology};
use crate::support::*;

/// Room for buffers and hash tables that happen to be a size larger.
const SLACK_BYTES: u64 = 256 * 1024;

/// What the load's own clients never do, on keys that are never used again.
fn churn(server: &Server, client: &mut Connection, round: u64) {
    let key = |name: &str| format!("churn:{round}:{name}");
    let [held, batched, refreshed] = ["held", "batched", "refreshed"].map(key);
    let mut doomed = [server.connect(), server.connect(), server.connect()];
    doomed[0].run(format!("GUARD.MGET 2 {held} {batched} HOLD 50ms BIND"));
    doomed[1].send(format!("GUARD.GET {held} WAIT 1s BIND"));
    doomed[2].send(format!("GUARD.GET {batched} WAIT 1s HOLD 20ms"));
    client.pipeline([
        format!("GUARD.GET {held} WAIT 1ms HOLD 20ms"),
        format!("GUARD.SETJ {refreshed} v TTL 1s STALE 1s"),
        format!("GUARD.SOFTDEL {refreshed}"),
        format!("GUARD.GET {refreshed} HOLD 20ms"),
        format!("GUARD.SETNULL {} TTL 1s", key("absent")),
        format!("GUARD.POLICY SET churn:{round}: MATCH [a-z]+ RATE 100 BREAKER 50%"),
        format!("GUARD.POLICY DEL churn:{}:", round - 1),
        format!("GUARD.GATE BEGIN churn:{round}: CAPACITY 100"),
        format!("GUARD.GATE DROP churn:{}:", round - 1),
        format!("GUARD.EXPLAIN {held}"),
        "GUARD.STATS".to_owned(),
        "CONFIG GET guard.policies".to_owned(),
    ]);
}

/// The module's memory, and the server's apart from its keys, where leaked handles would show.
fn memory(server: &Server, client: &mut Connection) -> [u64; 2] {
    client.ok("FLUSHALL SYNC");
    [
        server.count("guard_memory_bytes"),
        server.count("used_memory") - server.count("mem_clients_normal"),
    ]
}

#[test]
#[ignore = "takes ten minutes, or GUARD_SOAK_SECONDS, and then one more to drain"]
fn memory_is_flat_and_nothing_is_left_blocked() {
    let seconds = std::env::var("GUARD_SOAK_SECONDS").map_or(600, |seconds| {
        seconds
            .parse()
            .expect("GUARD_SOAK_SECONDS is a whole number")
    });
    // Abandoned flights are kept for a minute. A low cap brings their number to its plateau early.
    let server = Server::with_config("guard.max-flights 500\nguard.policies MAXLOADS 32");
    let mut client = server.connect();
    let load = Load::start(Topology {
        nodes: vec![server.port()],
        sentinel: None,
    });

    let mut rounds = 1..;
    let mut run_a_tenth = |tenth| {
        let end = Instant::now() + Duration::from_secs(seconds) / 10;
        while Instant::now() < end {
            churn(&server, &mut client, rounds.next().unwrap());
            sleep(Duration::from_millis(2));
        }
        let bytes @ [module, all] = memory(&server, &mut client);
        println!("{tenth}/10: the module holds {module} bytes, the server {all}");
        bytes
    };
    let samples: Vec<_> = (1..=10).map(&mut run_a_tenth).collect();
    load.check(None);

    for (which, name) in ["the module's", "the server's"].into_iter().enumerate() {
        let early = samples[1..4]
            .iter()
            .map(|sample| sample[which])
            .max()
            .unwrap();
        let late = samples[7..]
            .iter()
            .map(|sample| sample[which])
            .min()
            .unwrap();
        assert!(
            late <= early + SLACK_BYTES,
            "{name} memory grew from {early} to {late} bytes"
        );
    }
    assert_nothing_blocked(&server);
    server.wait_for("guard_loading", 0);
    sleep(Duration::from_secs(60));
    server.wait_for("guard_flights", 0);
}
