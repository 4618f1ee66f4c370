//! Fills a server with entries, each with its tags.

use std::ops::Range;

use guard_testkit::Server;

use crate::raw::scheme::{OK, value};
use crate::raw::wire::{Generator, ID, Operation, Pace, array};

const FILLING: Pace = Pace {
    connections: 2,
    depth: 250,
};
const LONGER_THAN_A_RUN: u64 = 3_600;

/// What remembers an entry's tags.
#[derive(Clone, Copy, PartialEq)]
pub enum Keeper {
    Guard,
    /// A set of keys for each tag, which expires with its newest member.
    Sets,
}

#[derive(Clone, Copy)]
pub struct Stock<'a> {
    pub keeper: Keeper,
    pub prefix: &'a str,
    pub value_bytes: usize,
    pub tags: u64,
}

/// As long as `product:1234`.
pub fn tag(number: u64) -> String {
    format!("t:{number:010}")
}

impl<'a> Stock<'a> {
    pub fn under(prefix: &'a str) -> Self {
        Self {
            keeper: Keeper::Guard,
            prefix,
            value_bytes: 100,
            tags: 0,
        }
    }

    pub fn fill(&self, server: &Server, ids: Range<u64>) {
        self.fill_tagged(server, ids, |_| unreachable!("these entries have no tags"));
    }

    /// All the entries' tags are counted through, and `tag_at` gives the number of the nth.
    pub fn fill_tagged(&self, server: &Server, ids: Range<u64>, tag_at: impl Fn(u64) -> u64) {
        let of_entry = |id: u64| {
            let tags = (id * self.tags..(id + 1) * self.tags).map(&tag_at);
            let uses = if self.keeper == Keeper::Guard { 1 } else { 3 };
            let filled_in = tags.flat_map(move |tag| [tag, id, tag].into_iter().take(uses));
            [id].into_iter().chain(filled_in)
        };
        let (write, mut ids) = (self.write(), ids.flat_map(of_entry));
        let mut generator = Generator::connect(server.port(), FILLING);
        while generator.wave(&write, &mut ids) > 0 {}
    }

    fn write(&self) -> Operation {
        let (key, tags) = (format!("{}{ID}", self.prefix), self.tags as usize);
        let entry = format!("{key} {} EX {LONGER_THAN_A_RUN}", value(self.value_bytes));
        match self.keeper {
            Keeper::Guard if tags == 0 => {
                Operation::new(&array(&format!("GUARD.SETJ {entry}")), OK)
            }
            Keeper::Guard => {
                let names = format!(" t:{ID}").repeat(tags);
                Operation::new(
                    &array(&format!("GUARD.SETJ {entry} TAGS {tags}{names}")),
                    OK,
                )
            }
            Keeper::Sets => {
                let join = array(&format!("SADD t:{ID} {key}"))
                    + &array(&format!("EXPIRE t:{ID} {LONGER_THAN_A_RUN}"));
                Operation::new(
                    &(array(&format!("SET {entry}")) + &join.repeat(tags)),
                    &(OK.to_owned() + &":1\r\n:1\r\n".repeat(tags)),
                )
            }
        }
    }
}
