//! Writers, who commit and some time later invalidate, and the server's own evictions.

use rand::Rng;
use redis_guard::engine::{
    Ms,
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
        let row = &mut self.rows[index];
        let (found, value) = (row.read(now).0, row.value(row.latest()));
        row.acknowledged = row.acknowledged.max(version);
        let effect = match (row.style, choice) {
            (Style::Mixed, 0 | 1) => {
                // Plain DEL or SET, of which the engine hears nothing.
                row.stored = value.filter(|_| choice == 1).map(|value| (value, Ms::MAX));
                row.epoch += 1;
                return;
            }
            (Style::Soft, 0..3) => self.engine.soft_delete(row.key(), &found, now),
            (_, 3) if !self.memory_full => {
                let options = WriteOptions {
                    lifetime,
                    ..WriteOptions::default()
                };
                let write = Write {
                    key: row.key(),
                    value: value.as_deref(),
                    options,
                    memory_full: false,
                };
                let (written, effect) = self.engine.write(&write, &found, now);
                assert_eq!(written, Written::Stored);
                effect
            }
            _ => self.engine.delete(row.key(), now),
        };
        row.apply(effect, value.as_deref());
        row.last_guard_write = now;
        row.epoch += u64::from(matches!(effect, Effect::Store(..) | Effect::Delete));
    }

    /// Evicts one key, or flushes all.
    pub fn evict(&mut self) {
        let first = self.any_row();
        let evicted = if self.rng.random_bool(0.1) {
            0..self.rows.len()
        } else {
            first..first + 1
        };
        for row in &mut self.rows[evicted] {
            row.stored = None;
            row.epoch += 1;
        }
    }
}
