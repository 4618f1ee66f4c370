//! What the module costs commands that are not its own.

use guard_testkit::Server;

use super::key_count;
use super::scheme::{OK, Scheme, command, value};
use super::trial::{Ids, Trial, compare_in};
use super::wire::{ID, Pace, TOKEN, bulk};
use crate::Bench;
use crate::behaviour::gate;
use crate::output::Report;
use crate::stats::{highest, median, spread};

pub fn other(bench: &mut Bench, report: &mut Report) {
    let (value, keys) = (value(100), key_count(bench.size, 100) / 10);
    let any_integer = format!(":{TOKEN}\r\n");
    let commands = [
        ("GET", command(&format!("GET p:{ID}"), &bulk(&value))),
        ("SET EX", command(&format!("SET p:{ID} {value} EX 600"), OK)),
        (
            "HINCRBY",
            command(&format!("HINCRBY h:{ID} field 1"), &any_integer),
        ),
        ("DEL", command(&format!("DEL absent:{ID}"), ":0\r\n")),
    ];
    // Two processes of one binary can differ by more than the target, so take many, and a control.
    let mut samples = vec![Vec::new(); commands.len()];
    for _ in 0..bench.size.pick(1, 9) {
        let bare = Server::builder().without_module();
        let servers = [
            bare.start(),
            Server::with_config("guard.policies g: TTL 1h"),
            bare.start(),
        ];
        gate::build(&servers[1], "g:", 1_000, 0.001, 0..1_000);
        servers
            .iter()
            .for_each(|server| Scheme::plain(server, &value).fill(keys));
        for ((_, operation), samples) in commands.iter().zip(&mut samples) {
            let trial =
                |server| Trial::new(server, Pace::PIPELINED, operation.clone(), Ids::Among(keys));
            let costs = compare_in(5, servers.iter().map(|server| trial(server)));
            samples.push([
                costs[0].ns(),
                costs[1].ns(),
                costs[1].over(&costs[0]),
                costs[2].over(&costs[0]),
            ]);
        }
    }
    report.table([
        "Command",
        "Without the module, ns",
        "With it, ns",
        "With ÷ without",
        "Control: without ÷ without",
    ]);
    let mut ratios = Vec::new();
    for ((name, _), samples) in commands.iter().zip(&samples) {
        let figures =
            [0, 1, 2, 3].map(|column| median(samples.iter().map(|sample| sample[column])));
        report.row(*name, figures);
        ratios.push(spread(samples.iter().map(|sample| sample[2])));
    }
    report.at_most(
        "Other commands, with the module ÷ without, the worst",
        highest(ratios),
        1.02,
        "×",
    );
}
