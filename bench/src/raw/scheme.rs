//! What Guard and each peer send for a hit, and for a miss and its fill. Their keys are equally long.

use guard_testkit::Server;

use super::wire::{Generator, ID, Operation, Pace, TOKEN, array, bulk, status};
use crate::host::Host;

pub const OK: &str = "+OK\r\n";
pub const NIL: &str = "$-1\r\n";
pub const UNLOCK: &str =
    "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0";
const OWNER: &str = "0123456789abcdefghijkl";

pub struct Scheme<'a> {
    pub name: &'static str,
    pub host: &'a dyn Host,
    pub hit: Operation,
    pub miss_and_fill: Operation,
    pub remove: Operation,
}

pub fn command(words: &str, reply: &str) -> Operation {
    Operation::new(&array(words), reply)
}

/// A command for this many keys, which replies with an item for each.
pub fn batch(start: &str, prefix: &str, width: usize, item: &str) -> Operation {
    let request = format!("{start}{}", format!(" {prefix}{ID}").repeat(width));
    command(&request, &format!("*{width}\r\n{}", item.repeat(width)))
}

pub fn value(bytes: usize) -> String {
    "v".repeat(bytes)
}

fn script(server: &Server, source: &str) -> String {
    format!("EVALSHA {} 1", server.run(["SCRIPT", "LOAD", source]))
}

impl<'a> Scheme<'a> {
    pub fn guard(server: &'a Server, value: &str) -> Self {
        Self::guard_under(server, "g:", value)
    }

    pub fn guard_under(server: &'a Server, prefix: &str, value: &str) -> Self {
        let key = format!("{prefix}{ID}");
        let read = format!("GUARD.GET {key}");
        let fill = format!("GUARD.SETJ {key} {value} LEASE {TOKEN}");
        let cycle =
            command(&format!("{read} BIND"), &status("lease", TOKEN)).then(&array(&fill), OK);
        Self::on_redis(
            "Guard",
            server,
            &key,
            command(&read, &status("hit", value)),
            cycle,
        )
    }

    /// As Guard's clients read.
    pub fn guard_bare(server: &'a Server, value: &str) -> Self {
        Self {
            name: "Guard, with BARE",
            hit: command(&format!("GUARD.GET b:{ID} BARE"), &bulk(value)),
            ..Self::guard_under(server, "b:", value)
        }
    }

    pub fn plain(server: &'a Server, value: &str) -> Self {
        Self::plain_under(server, "p:", value)
    }

    pub fn plain_under(server: &'a Server, prefix: &str, value: &str) -> Self {
        let key = format!("{prefix}{ID}");
        let read = format!("GET {key}");
        let cycle = command(&read, NIL).then(&array(&format!("SET {key} {value} EX 600")), OK);
        Self::on_redis(
            "plain GET and SET",
            server,
            &key,
            command(&read, &bulk(value)),
            cycle,
        )
    }

    pub fn lock(server: &'a Server, value: &str) -> Self {
        let key = format!("l:{ID}");
        let read = format!("GET {key}");
        let cycle = command(&read, NIL)
            .then(&array(&format!("SET lock:{key} {OWNER} NX PX 10000")), OK)
            .then(&array(&format!("SET {key} {value} EX 600")), OK)
            .then(
                &array(&format!("{} lock:{key} {OWNER}", script(server, UNLOCK))),
                ":1\r\n",
            );
        Self::on_redis(
            "SET NX lock",
            server,
            &key,
            command(&read, &bulk(value)),
            cycle,
        )
    }

    pub fn ifeq(server: &'a Server, value: &str) -> Self {
        let key = format!("i:{ID}");
        let read = format!("SET {key} {OWNER} NX GET PX 10000");
        let cycle = command(&read, NIL).then(
            &array(&format!("SET {key} {value} IFEQ {OWNER} EX 600")),
            OK,
        );
        Self::on_redis(
            "SET IFEQ lease",
            server,
            &key,
            command(&read, &bulk(value)),
            cycle,
        )
    }

    pub fn rockscache(server: &'a Server, value: &str) -> Self {
        let key = format!("r:{ID}");
        let read = script(server, include_str!("../../go/read.lua"));
        let read = format!("{read} {key} 1800000000 1800000003 {OWNER}");
        let fill = script(server, include_str!("../../go/fill.lua"));
        let cycle = command(&read, &format!("*2\r\n{NIL}{}", bulk("LOCKED")))
            .then(&array(&format!("{fill} {key} {value} {OWNER} 600")), NIL);
        let hit = command(&read, &format!("*2\r\n{}{NIL}", bulk(value)));
        Self::on_redis("rockscache†", server, &key, hit, cycle)
    }

    pub fn memcached(host: &'a dyn Host, value: &str) -> Self {
        let (read, bytes) = (format!("mg m:{ID} v c N10\r\n"), value.len());
        Self {
            name: "memcached meta",
            host,
            hit: Operation::new(&read, &format!("VA {bytes} c{TOKEN}\r\n{value}\r\n")),
            miss_and_fill: Operation::new(&read, &format!("VA 0 c{TOKEN} W\r\n\r\n")).then(
                &format!("ms m:{ID} {bytes} C{TOKEN} T600\r\n{value}\r\n"),
                "HD\r\n",
            ),
            remove: Operation::new(&format!("md m:{ID}\r\n"), "HD\r\n"),
        }
    }

    fn on_redis(
        name: &'static str,
        host: &'a Server,
        key: &str,
        hit: Operation,
        miss_and_fill: Operation,
    ) -> Self {
        let remove = command(&format!("DEL {key}"), ":1\r\n");
        Self {
            name,
            host,
            hit,
            miss_and_fill,
            remove,
        }
    }

    /// Caches the ids below `keys`.
    pub fn fill(&self, keys: u64) {
        let pace = Pace {
            connections: 2,
            depth: 32,
        };
        Generator::connect(self.host.port(), pace).sweep(&self.miss_and_fill, 0..keys);
    }
}
