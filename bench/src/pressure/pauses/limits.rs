//! Commands at the limits that `docs/commands.md` states.

use std::ops::Range;

use guard_testkit::Server;

use super::Kind::{CleanUp, Command, LargestValue, ManyArguments};
use super::Pauses;
use crate::host::with_probe;
use crate::pressure::floods::{
    INTRICATE, LONGEST_KEY, batches, hoard, keys, longest_key, mget, scrambled,
};
use crate::raw::scheme::{OK, command, value};
use crate::raw::wire::{Generator, ID, Pace, status};

fn cache(server: &Server, ids: Range<u64>) {
    let (mut client, value) = (server.connect(), value(100));
    for ids in batches(ids) {
        client.pipeline(ids.map(|id| format!("GUARD.SETJ k:{id} {value} STALE 1m")));
    }
}

fn batch_of(count: u64, key: impl Fn(u64) -> String) -> Vec<String> {
    let start = ["GUARD.MGET".to_owned(), count.to_string()];
    start.into_iter().chain((0..count).map(key)).collect()
}

fn set_policies(count: u64, options: impl Fn(u64) -> String) -> [String; 4] {
    let line = (0..count).map(|n| format!("app:{n}: {} ; ", options(n)));
    ["CONFIG", "SET", "guard.policies", &line.collect::<String>()].map(String::from)
}

pub fn reads(pauses: &mut Pauses) {
    let (server, ids) = (&with_probe().start(), 0..pauses.scaled(10_000));
    cache(server, ids.clone());
    pauses.of(
        server,
        Command,
        "MGET of 10,000 hits",
        mget("k:", ids.clone()),
    );
    pauses.of(server, Command, "MGET of 10,000 misses", mget("cold:", ids));
    let long_keys = batch_of(pauses.scaled(1_000), longest_key);
    pauses.of_excess(server, "MGET of 1,000 keys of 64 KiB", long_keys);
}

pub fn patterns(pauses: &mut Pauses) {
    let server = &with_probe().start();
    server.ok(format!("GUARD.POLICY SET p: MATCH {INTRICATE}"));
    let read = format!("GUARD.GET p:{}", scrambled(0, LONGEST_KEY - "p:".len()));
    pauses.of(
        server,
        Command,
        "A 64 KiB key under an intricate MATCH",
        read,
    );
    let batch = batch_of(pauses.scaled(10_000), |n| {
        format!("p:{}", scrambled(n, 256))
    });
    pauses.of(server, Command, "MGET of 10,000 keys under it", batch);

    for (label, pattern) in [
        (
            "POLICY SET of a large Unicode pattern",
            r"(?u)\w{12}".to_owned(),
        ),
        (
            "POLICY SET of a pattern that folds all cases",
            r"(?iu)\p{Any}".repeat(80),
        ),
    ] {
        pauses.of_excess(
            server,
            label,
            ["GUARD.POLICY", "SET", "p:", "MATCH", &pattern],
        );
    }
    let unicode = set_policies(pauses.scaled(1_024), |n| format!(r"MATCH (?u)\w+-{n}"));
    pauses.of_excess(server, "CONFIG SET of 1,024 Unicode patterns", unicode);
}

pub fn policies(pauses: &mut Pauses) {
    let (server, count) = (&with_probe().start(), pauses.scaled(4_096));
    for (label, ttl) in [
        ("CONFIG SET of 4,096 policies", "1m"),
        ("CONFIG SET that changes them all", "2m"),
    ] {
        let options = |_| format!(r"TTL {ttl} STALE 1m MATCH \d+ MAXLOADS 16");
        pauses.of(server, Command, label, set_policies(count, options));
    }
    for (label, command) in [
        ("POLICY LIST of them", "GUARD.POLICY LIST"),
        ("STATS of them", "GUARD.STATS"),
        ("POLICY DEL of one of them", "GUARD.POLICY DEL app:0:"),
    ] {
        pauses.of(server, Command, label, command);
    }
}

pub fn gates(pauses: &mut Pauses) {
    let server = &with_probe().start();
    let begin = |n| format!("GUARD.GATE BEGIN app:{n}: CAPACITY 100000");
    server
        .connect()
        .pipeline((0..pauses.scaled(1_024)).map(begin));
    pauses.of(
        server,
        Command,
        "GATE INFO of 1,024 gates",
        "GUARD.GATE INFO",
    );
}

pub fn invalidations(pauses: &mut Pauses) {
    let (server, count) = (&with_probe().start(), pauses.scaled(100_000));
    cache(server, 0..count);
    for (label, command) in [("SOFTDEL of values", "SOFTDEL"), ("DEL of values", "DEL")] {
        let command = format!("GUARD.{command} {}", keys("k:", 0..count));
        pauses.of(server, ManyArguments, label, command);
    }
    hoard(&mut server.connect(), "k:", count, "HOLD 1h");
    let delete = format!("GUARD.DEL {}", keys("k:", 0..count));
    pauses.of(server, ManyArguments, "DEL of leased keys", delete);
}

pub fn large_gate(pauses: &mut Pauses) {
    let (server, count) = (&with_probe().start(), pauses.scaled(100_000));
    let add =
        |prefix: &str, build| format!("GUARD.GATE ADD {prefix} {build} {}", keys("", 0..count));

    let begin = format!(
        "GUARD.GATE BEGIN k: CAPACITY {}",
        pauses.scaled(267_000_000)
    );
    let build = pauses.of(server, Command, "GATE BEGIN of a 480 MB filter", begin);
    pauses.of(
        server,
        ManyArguments,
        "GATE ADD to a new 480 MB filter",
        add("k:", &build),
    );
    pauses.of(
        server,
        Command,
        "GATE SEAL of it",
        format!("GUARD.GATE SEAL k: {build}"),
    );
    let delete = format!("GUARD.DEL {}", keys("k:", count..2 * count));
    pauses.of(
        server,
        ManyArguments,
        "DEL of new ids under that gate",
        delete,
    );
    pauses.of(
        server,
        CleanUp,
        "GATE DROP of a 480 MB filter",
        "GUARD.GATE DROP k:",
    );

    let small = server.run("GUARD.GATE BEGIN small: CAPACITY 1 ERROR 0.000000001");
    let label = "GATE ADD to the smallest, strictest filter";
    pauses.of(server, ManyArguments, label, add("small:", &small));
}

pub fn largest_value(pauses: &mut Pauses) {
    let server = &with_probe().start();
    let value = value(pauses.scaled(512 << 20) as usize - 32);
    let key = format!("k:{ID}");
    let pace = Pace {
        connections: 1,
        depth: 1,
    };
    let mut generator = Generator::connect(server.port(), pace);
    for (label, request, reply) in [
        ("SETJ", format!("GUARD.SETJ {key} {value}"), OK.to_owned()),
        ("GET", format!("GUARD.GET {key}"), status("hit", &value)),
        ("DEL", format!("GUARD.DEL {key}"), ":1\r\n".to_owned()),
    ] {
        let operation = command(&request, &reply);
        pauses.during(server, LargestValue, label, || {
            generator.sweep(&operation, 0..1)
        });
    }
}
