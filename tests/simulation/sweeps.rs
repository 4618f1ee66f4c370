//! The sweep, a few keys at a time among all other work, and the records of pending purges.

use rand::{Rng, seq::SliceRandom};
use redis_guard::engine::{
    Engine, Key, Now,
    entry::{Effect, Found, Keyspace, Tag},
    purge::Scan,
    purges::record,
};

use crate::{
    ensure,
    model::Rows,
    purges::has_met,
    world::{Checked, Sabotage, World},
};

/// Each walk has the rows that it is yet to visit.
#[derive(Default)]
pub struct Sweep {
    scan: Option<(Scan, Vec<usize>)>,
    /// Until it ends, the index lacks entries, and every purge by tags is pending.
    survey: Option<Vec<usize>>,
}

impl Sweep {
    pub fn is_surveying(&self) -> bool {
        self.survey.is_some()
    }
}

/// The rows' keys, for a sweep, which must write to no entry that was not purged.
struct Swept<'a> {
    rows: Rows<'a>,
    has_strayed: bool,
}

impl Keyspace for Swept<'_> {
    fn read(&mut self, key: Key, view: &mut dyn FnMut(Found, &[Tag])) {
        self.rows.read(key, view);
    }

    fn may_write(&self) -> bool {
        true
    }

    fn apply(&mut self, key: Key, effect: Effect) {
        let now = self.rows.now.steady;
        let row = self.rows.row(key);
        self.has_strayed |= row.doom().is_none();
        row.fate.stirred_at = now;
        self.rows.apply(key, effect);
    }
}

impl World {
    pub fn sweeping(&mut self, work: impl FnOnce(&mut Engine, &mut dyn Keyspace, Now)) -> Checked {
        let (now, rows, paused) = (self.clocks(), &mut self.rows[..], false);
        let mut keys = Swept {
            rows: Rows { rows, now, paused },
            has_strayed: false,
        };
        work(&mut self.engine, &mut keys, now);
        ensure!(!keys.has_strayed, "an unpurged entry was swept");
        Ok(())
    }

    pub fn sweep(&mut self) -> Checked {
        match self.rng.random_range(0..20) {
            0 if !self.purges.sweep.is_surveying() => self.begin_survey(),
            0..5 => self.survey_some(),
            5..10 => self.sweeping(|engine, keys, now| engine.drain_some(keys, now))?,
            _ => self.scan_some()?,
        }
        Ok(())
    }

    fn begin_walk(&mut self) -> Vec<usize> {
        let mut rows = Vec::from_iter(0..self.rows.len());
        rows.shuffle(&mut self.rng);
        rows
    }

    fn next_stretch(&self, walk: &mut Vec<usize>) -> Vec<usize> {
        walk.split_off(walk.len().saturating_sub(self.rows.len().div_ceil(2)))
    }

    pub fn begin_survey(&mut self) {
        self.engine.set_indexed(false);
        self.purges.sweep.survey = Some(self.begin_walk());
    }

    fn survey_some(&mut self) {
        let Some(mut walk) = self.purges.sweep.survey.take() else {
            return;
        };
        for index in self.next_stretch(&mut walk) {
            let row = &self.rows[index];
            self.engine.index(row.key(), row.stored.tags());
        }
        self.engine.set_indexed(walk.is_empty());
        self.purges.sweep.survey = Some(walk).filter(|walk| !walk.is_empty());
    }

    fn scan_some(&mut self) -> Checked {
        let Some((scan, mut walk)) = self.purges.sweep.scan.take() else {
            let scan = self.engine.begin_scan(0);
            self.purges.sweep.scan = scan.map(|scan| (scan, self.begin_walk()));
            return Ok(());
        };
        for index in self.next_stretch(&mut walk) {
            let name = &self.rows[index].name.clone();
            let key = Key { db: 0, name };
            if self.engine.may_sweep(key) && self.sabotage != Some(Sabotage::IdleScans) {
                self.sweeping(|engine, keys, now| engine.sweep_key(key, keys, now))?;
            }
        }
        if !(walk.is_empty() && self.engine.end_scan(scan)) {
            self.purges.sweep.scan = Some((scan, walk));
        }
        Ok(())
    }

    pub fn keep_records(&mut self) {
        while let Some(id) = self.engine.next_changed_purge() {
            match self.engine.pending_purge(id) {
                Some((purge, stamp)) => {
                    (self.purges.records).insert(id, record::encode(purge, stamp))
                }
                None => self.purges.records.remove(&id),
            };
        }
    }

    /// With no purge pending, the keys themselves show all that purges have done.
    pub fn check_sweeps(&self) -> Checked {
        let now = self.clocks();
        for row in self.rows.iter().filter(|_| !self.engine.has_purges()) {
            ensure!(
                (row.doom()).is_none_or(|doom| has_met(doom, row.stored.read(now).0, now.wall)),
                "a purged entry outlived its sweep"
            );
        }
        Ok(())
    }

    pub fn finish_sweeps(&mut self) -> Checked {
        for _ in 0..100 {
            self.survey_some();
            self.sweeping(|engine, keys, now| engine.drain_some(keys, now))?;
            self.scan_some()?;
        }
        self.keep_records();
        ensure!(
            !self.engine.has_purges() && self.purges.records.is_empty(),
            "a purge or its record is left over"
        );
        self.check_sweeps()
    }
}
