//! Entries that another run or node wrote: after a failover, a crash or a migration.

use std::{collections::BTreeMap, mem};

use rand::Rng;
use redis_guard::engine::{
    Engine, MINUTE,
    entry::{Effect, Found, Header, Kind},
    ids::PurgeId,
    purges::{Purge, Scope, Stamp, record},
};

use crate::{
    model::Stored,
    purges::{Fate, Purges},
    world::{Checked, Sabotage, World},
};

#[derive(Clone, Default)]
pub struct Snapshot {
    keys: Vec<Stored>,
    records: BTreeMap<PurgeId, Vec<u8>>,
}

impl World {
    /// A replica that has every write takes over, whatever the sweep was doing.
    pub fn fail_over(&mut self) -> Checked {
        if self.sabotage == Some(Sabotage::LostRecords) {
            self.purges.records.clear();
        }
        self.replace_engine();
        self.take_over();
        Ok(())
    }

    pub fn save(&mut self) {
        let now = self.clocks();
        // An old plain string is none of Guard's business.
        let saved = |stored: &Stored| match stored.read(now).0 {
            Found::Entry(_) => stored.clone(),
            _ => Stored::default(),
        };
        self.purges.snapshot = Snapshot {
            keys: self.rows.iter().map(|row| saved(&row.stored)).collect(),
            records: self.purges.records.clone(),
        };
    }

    pub fn crash(&mut self) -> Checked {
        let (Snapshot { keys, records }, wall) = (self.purges.snapshot.clone(), self.clocks().wall);
        let mut keys = keys.into_iter();
        for row in &mut self.rows {
            row.stored = keys.next().unwrap_or_default();
            row.stored.0.take_if(|(_, expiry)| *expiry < wall);
            row.fate = Fate::default();
        }
        self.purges.records = records;
        self.replace_engine();
        self.take_over();
        if self.sabotage == Some(Sabotage::TrustedSnapshot) {
            return Ok(());
        }
        let purge = Purge {
            db: 0,
            scope: Scope::Restored,
            is_soft: false,
        };
        (0..self.rows.len()).for_each(|row| self.condemn(row, &purge, wall));
        self.sweeping(|engine, keys, now| _ = engine.purge(&purge, keys, now).unwrap())
    }

    /// The new one knows only the keys and the records.
    fn replace_engine(&mut self) {
        let mut engine = Engine::new(self.rng.random(), || None, self.clocks());
        engine.limits = self.engine.limits;
        let policies = (self.engine.declared_policies())
            .map(|(prefix, settings)| (prefix.into(), settings.clone()));
        (engine.change_policies(policies.collect(), |_| false, self.clocks())).unwrap();
        let old = mem::replace(&mut self.engine, engine);
        self.earlier_counts.add(&old.totals().counts);

        self.purges = Purges {
            records: mem::take(&mut self.purges.records),
            snapshot: mem::take(&mut self.purges.snapshot),
            ..Purges::default()
        };
        for (&id, record) in &self.purges.records {
            self.engine.follow_purge(id, record::decode(0, record));
        }
        if self.rng.random() {
            self.begin_survey();
        } else {
            (self.rows.iter()).for_each(|row| self.engine.index(row.key(), row.stored.tags()));
        }
        for row in &mut self.rows {
            row.epoch += 1;
            row.fate.softened = 0;
        }
        self.waiters.clear();
        self.inboxes = Default::default();
        self.change_role();
    }

    /// The pending purges then cover all that was written before, even if that was after them.
    fn take_over(&mut self) {
        self.engine.take_over_purges();
        for (purge, stamp) in self.pending_purges() {
            (0..self.rows.len()).for_each(|row| self.condemn(row, &purge, stamp.wall));
        }
    }

    fn pending_purges(&self) -> Vec<(Purge, Stamp)> {
        let ids = self.engine.pending_purges().into_iter();
        let pending = ids.filter_map(|id| self.engine.pending_purge(id));
        pending.map(|(it, stamp)| (it.clone(), stamp)).collect()
    }

    /// An entry is on its way here while a purge and some of the sweep go by.
    pub fn migrate(&mut self) -> Checked {
        let (index, now) = (self.any_row(), self.clocks());
        // A crash here says nothing of it, and by a clock that was ahead it may have expired.
        let is_unclear =
            |(it, stamp): &(Purge, Stamp)| it.scope == Scope::Restored || stamp.wall > now.wall;
        let is_unclear = self.pending_purges().iter().any(is_unclear);
        let row = &mut self.rows[index];
        let Found::Entry(header) = row.stored.read(now).0 else {
            return Ok(());
        };
        if header.kind == Kind::Placeholder || row.doom().is_some() || is_unclear {
            return Ok(());
        }
        let mut entry = mem::take(&mut row.stored);
        let generation = self.rng.random::<u64>() | 1 << 63;
        let header = Header {
            generation,
            ..header
        };
        entry.apply(Effect::Restamp(header, header.usable_until), None);
        row.epoch += 1;

        self.purge()?;
        (0..self.pick(&[0, 3, 30])).try_for_each(|_| self.sweep())?;

        let row = &mut self.rows[index];
        row.stored = entry;
        row.stored.0.take_if(|(_, expiry)| *expiry < now.wall);
        if row.stored.0.is_none() {
            return Ok(());
        }
        let recent = (self.purges.log.iter()).filter(|(at, _)| self.now < at + MINUTE);
        let recent: Vec<_> = recent.map(|(_, purge)| (purge.clone(), now.wall)).collect();
        let pending = self.pending_purges().into_iter();
        for (purge, wall) in pending.map(|(it, stamp)| (it, stamp.wall)).chain(recent) {
            self.condemn(index, &purge, wall);
        }
        let (key, tags) = (self.rows[index].key(), self.rows[index].stored.tags());
        match self.sabotage {
            Some(Sabotage::SilentArrivals) => self.engine.index(key, tags),
            _ => self.engine.arrived(key, &header, tags, now),
        }
        Ok(())
    }
}
