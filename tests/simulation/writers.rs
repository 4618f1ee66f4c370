//! Writers, who commit and some time later invalidate, and the server's own evictions.

use rand::Rng;
use redis_guard::engine::{
    DAY, MINUTE, Ms,
    entry::Effect,
    write::{Write, WriteOptions, Written},
};

use crate::{model::Style, world::World};

impl World {
    pub fn commit(&mut self) {
        let index = self.any_row();
        let row = &mut self.rows[index];
        row.history.push((self.now, self.rng.random_bool(0.6)));
        self.commits.push((index, row.latest()));
    }

    pub fn invalidate(&mut self) {
        if self.commits.is_empty() {
            return;
        }
        let (index, version) = self
            .commits
            .swap_remove(self.rng.random_range(0..self.commits.len()));
        let (now, choice, lifetime) = (self.now, self.rng.random_range(0..4), self.any_lifetime());
        let clocks = self.clocks();
        let row = &mut self.rows[index];
        let (found, value) = (row.stored.read(clocks).0, row.value(row.latest()));
        row.acknowledged = row.acknowledged.max(version);
        let effect = match (row.style, choice) {
            (Style::Mixed, 0 | 1) => {
                // Plain DEL or SET, of which the engine hears nothing.
                row.stored.0 = value.filter(|_| choice == 1).map(|value| (value, Ms::MAX));
                row.epoch += 1;
                return;
            }
            (Style::Soft, 0..3) => self.engine.soft_delete(row.key(), &found, clocks),
            (_, 3) if !self.memory_full => {
                let options = WriteOptions {
                    lifetime,
                    ..WriteOptions::default()
                };
                let write = Write {
                    key: row.key(),
                    value: value.as_deref(),
                    options,
                    tags: &[],
                    memory_full: false,
                };
                let (written, effect) = self.engine.write(&write, &found, clocks);
                assert_eq!(written, Written::Stored);
                effect
            }
            _ => {
                self.engine.deleted(row.key(), clocks);
                Effect::Delete
            }
        };
        row.stored.apply(effect, value.as_deref());
        row.last_guard_write = now;
        row.epoch += u64::from(matches!(effect, Effect::Store(..) | Effect::Delete));
    }

    /// Evicts one key, or flushes all.
    pub fn evict(&mut self) {
        if self.rng.random_bool(0.1) {
            return self.drop_keys(|_| true);
        }
        let (index, clocks) = (self.any_row(), self.clocks());
        let row = &mut self.rows[index];
        if row.stored.0.take().is_some() {
            row.epoch += 1;
            self.engine.evicted(row.key(), clocks);
        }
    }

    /// Far enough to expire every entry, whatever earlier steps back have added to its life.
    pub fn step_the_clock_forward(&mut self) {
        self.wall_ahead += 10 * DAY;
        self.drop_keys(|expiry| expiry < Ms::MAX);
    }

    fn drop_keys(&mut self, picked: impl Fn(Ms) -> bool) {
        for row in &mut self.rows {
            row.stored.0.take_if(|(_, expiry)| picked(*expiry));
            row.epoch += u64::from(row.stored.0.is_none());
        }
    }

    /// A key that has expired stays gone.
    pub fn step_the_clock_back(&mut self) {
        let wall = self.clocks().wall;
        for row in &mut self.rows {
            row.stored.0.take_if(|(_, expiry)| *expiry < wall);
        }
        self.wall_ahead -= 10 * MINUTE;
    }
}
