//! Memory per entry.

use guard_testkit::Server;

use super::bytes_label;
use super::scheme::{Scheme, value};
use crate::Bench;
use crate::host::Memcached;
use crate::output::Report;
use crate::system::memory;

pub fn entry(bench: &mut Bench, report: &mut Report) {
    report.table([
        "Value",
        "Guard, bytes",
        "SET EX, bytes",
        "rockscache†, bytes",
        "memcached, bytes",
    ]);
    for bytes in [16, 100, 1_000] {
        let (value, keys) = (value(bytes), bench.size.pick(5_000, 200_000));
        let growth = |scheme: Scheme| {
            let resident = || memory(scheme.host.pid(), "RssAnon").expect("a running server");
            let before = resident();
            scheme.fill(keys);
            ((resident() - before) / keys as f64).round()
        };
        let guard = growth(Scheme::guard(&Server::start(), &value));
        let plain = growth(Scheme::plain(&Server::start(), &value));
        let rockscache = growth(Scheme::rockscache(&Server::start(), &value));
        let memcached = growth(Scheme::memcached(&Memcached::start(), &value));
        report.row(bytes_label(bytes), [guard, plain, rockscache, memcached]);
    }
    let server = Server::start();
    server.ok("GUARD.SETJ k v STALE 1m AHEAD 10%");
    report.at_most(
        "An entry's header",
        (server.run("STRLEN k").int() - 1) as f64,
        32.0,
        " B",
    );
}
