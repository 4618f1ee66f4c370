//! Keeps one connection from taking every slot of `MAXLOADS`, or of `RATE`, the moment that it is
//! free. A load holds its slot of `RATE` for a second.
//!
//! Turns alone would serve the others, but only after a load has ended. So a connection that holds
//! many slots and was refused more is *greedy* for a while, and leaves some free if others are about.

use std::collections::BTreeMap;

use crate::engine::{
    ids::ClientId,
    time::{Ms, SECOND},
};

const MEMORY: Ms = 2 * SECOND;
/// A greedy connection may hold this many slots for each that is free.
const HELD_PER_FREE: u64 = 2;

/// Notices when more than one key, or connection, wants loads.
#[derive(Default)]
pub struct Contest {
    last: Option<u64>,
    until: Ms,
}

impl Contest {
    pub fn enter(&mut self, contender: u64, now: Ms) {
        if self
            .last
            .replace(contender)
            .is_some_and(|last| last != contender)
        {
            self.until = now + MEMORY;
        }
    }

    pub fn is_on(&self, now: Ms) -> bool {
        now < self.until
    }
}

#[derive(Default)]
pub struct Greed {
    loads: BTreeMap<ClientId, u64>,
    /// Few, since each held a quarter of the slots.
    greedy_until: BTreeMap<ClientId, Ms>,
    contest: Contest,
}

impl Greed {
    pub fn add_load(&mut self, client: ClientId) {
        *self.loads.entry(client).or_default() += 1;
    }

    pub fn remove_loads(&mut self, client: ClientId, count: u64) {
        match self.loads.get_mut(&client) {
            Some(loads) if *loads > count => *loads -= count,
            _ => _ = self.loads.remove(&client),
        }
    }

    /// Takes note of a connection that wants one of the `free` slots, and says whether it has enough.
    pub fn has_enough(&mut self, client: ClientId, free: u64, max_loads: u64, now: Ms) -> bool {
        self.contest.enter(client, now);
        let held = self.loads.get(&client).copied().unwrap_or(0);
        if held < (max_loads / 4).max(4) || held < HELD_PER_FREE * free {
            return false;
        }
        self.greedy_until.retain(|_, until| now < *until);
        let is_greedy = free == 0 || self.greedy_until.contains_key(&client);
        let has_enough = is_greedy && self.contest.is_on(now);
        if free == 0 || has_enough {
            self.greedy_until.insert(client, now + MEMORY);
        }
        has_enough
    }
}
