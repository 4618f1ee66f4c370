//! Writers, who commit and some time later invalidate, and the server's own evictions.

use rand::Rng;
use redis_guard::engine::{
    DAY, MINUTE, Ms,
    entry::Effect,
    write::{Write, WriteOptions, Written},
};

use crate::{
    ensure,
    model::Style,
    world::{Checked, Sabotage, World},
};

impl World {
    pub fn commit(&mut self) {
        let index = self.any_row();
        let row = &mut self.rows[index];
        row.history.push((self.now, self.rng.random_bool(0.6)));
        self.commits.push((index, row.latest()));
    }

    pub fn invalidate(&mut self) -> Checked {
        if self.commits.is_empty() {
            return Ok(());
        }
        let (index, version) = self
            .commits
            .swap_remove(self.rng.random_range(0..self.commits.len()));
        let (now, choice, lifetime) = (self.now, self.rng.random_range(0..4), self.any_lifetime());
        let (clocks, found) = (self.clocks(), self.see(index)?);
        let row = &mut self.rows[index];
        let (tags, value) = (row.tags(row.latest()), row.value(row.latest()));
        row.acknowledged = row.acknowledged.max(version);
        let effect = match (row.style, choice) {
            (Style::Mixed, 0 | 1) => {
                // Plain DEL or SET, of which the engine hears nothing.
                row.stored.0 = value.filter(|_| choice == 1).map(|value| (value, Ms::MAX));
                row.epoch += 1;
                return Ok(());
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
                    tags: &tags,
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
        row.stored.apply_tagged(effect, &tags, value.as_deref());
        row.last_guard_write = now;
        row.epoch += u64::from(matches!(effect, Effect::Store(..) | Effect::Delete));
        Ok(())
    }

    /// A put of the oldest value that its `LAG` allows.
    pub fn put_late(&mut self) -> Checked {
        let (index, lag) = (self.any_row(), self.pick(&[1, 20, 300, 2000]));
        if self.rows[index].style != Style::Guarded {
            return Ok(());
        }
        let (found, lifetime, clocks) = (self.see(index)?, self.any_lifetime(), self.clocks());
        let version = self.rows[index].version_at(self.now - lag);
        let (tags, value) = (
            self.rows[index].tags(version),
            self.rows[index].value(version),
        );
        let lag = lag * u64::from(self.sabotage != Some(Sabotage::AgelessPuts));
        let overtaken = self.overtaken(index, &tags, self.outset(index), lag);
        let row = &mut self.rows[index];
        let write = Write {
            key: row.key(),
            value: value.as_deref(),
            options: WriteOptions {
                lease: None,
                lag: Some(lag),
                lifetime,
            },
            tags: &tags,
            memory_full: self.memory_full,
        };
        let (written, effect) = self.engine.write(&write, &found, clocks);
        let is_overwritten = lag > 0 && row.last_guard_write.max(self.reset_at) + lag >= self.now;
        let is_late = is_overwritten || overtaken.is_fenced || self.memory_full;
        ensure!(
            match written {
                Written::Stored => !is_late,
                _ => (is_late || overtaken.is_in_doubt) && effect == Effect::Delete,
            },
            "a put of row {index} was {written:?}"
        );
        row.stored.apply_tagged(effect, &tags, value.as_deref());
        row.last_guard_write = self.now;
        row.epoch += 1;
        Ok(())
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
