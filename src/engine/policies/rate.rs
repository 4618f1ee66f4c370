//! `RATE`: the loads begun in the last second, and each key's and connection's share of them.

use std::collections::VecDeque;

use super::greed::{Contest, Greed};
use crate::engine::{
    ids::ClientId,
    time::{Ms, SECOND},
};

/// While other keys want loads, one key gets at most this part of the rate.
const KEY_SHARE: u64 = 4;
/// Loads that a key may begin at once before that applies.
const KEY_BURST: u64 = 3;
/// A key is remembered until another takes its cell. At its share, that is every few loads.
const KEY_CELLS: usize = 64;

#[derive(Default)]
pub struct Rate {
    /// Loads begun in each recent millisecond. A token bucket would let twice `RATE` through in
    /// the first second.
    begun: VecDeque<(Ms, ClientId, u64)>,
    total: u64,
    greed: Greed,
    /// Each recent key, and the microsecond until which it has used its share.
    keys: Vec<(u64, u64)>,
    contest: Contest,
}

impl Rate {
    pub fn room(&mut self, rate: u64, now: Ms) -> u64 {
        while let Some(&(_, client, loads)) =
            self.begun.front().filter(|(at, ..)| at + SECOND <= now)
        {
            self.total -= loads;
            self.greed.remove_loads(client, loads);
            self.begun.pop_front();
        }
        rate.saturating_sub(self.total)
    }

    /// When the room next grows.
    pub fn frees_at(&self) -> Option<Ms> {
        self.begun.front().map(|(at, ..)| at + SECOND)
    }

    /// A key has come to the budget.
    pub fn see(&mut self, key: u64, now: Ms) {
        self.contest.enter(key, now);
    }

    /// Takes note of a connection that wants a load, and says whether it must leave the rest.
    pub fn has_enough(&mut self, rate: u64, client: ClientId, now: Ms) -> bool {
        let free = self.room(rate, now);
        self.greed.has_enough(client, free, rate, now)
    }

    pub fn begin(&mut self, rate: u64, key: u64, client: ClientId, now: Ms) {
        self.total += 1;
        self.greed.add_load(client);
        match self.begun.back_mut() {
            Some((at, by, loads)) if (*at, *by) == (now, client) => *loads += 1,
            _ => self.begun.push_back((now, client, 1)),
        }
        let (now, step) = (now * 1000, micros_per_load(rate));
        let used_until = (self.used_until(key).max(now) + step).min(now + KEY_BURST * step);
        self.keys.resize(KEY_CELLS, (0, 0));
        self.keys[key as usize % KEY_CELLS] = (key, used_until);
    }

    /// When a key that has used its share may load again.
    pub fn key_rests_until(&self, rate: u64, key: u64, now: Ms) -> Option<Ms> {
        let credit = (KEY_BURST - 1) * micros_per_load(rate);
        let until = self.used_until(key).saturating_sub(credit).div_ceil(1000);
        (now < until && self.contest.is_on(now)).then_some(until)
    }

    fn used_until(&self, key: u64) -> u64 {
        let cell = self.keys.get(key as usize % KEY_CELLS);
        cell.filter(|cell| cell.0 == key).map_or(0, |cell| cell.1)
    }
}

fn micros_per_load(rate: u64) -> u64 {
    KEY_SHARE * 1_000_000 / rate.max(KEY_SHARE)
}
