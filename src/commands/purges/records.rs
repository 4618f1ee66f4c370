//! Keeps a native key for each pending purge, so that it reaches replicas and outlives a restart.
//!
//! A record that is evicted, deleted or migrated is written again. So its removal tells a replica
//! nothing, and a purge that has ended first writes [`ENDED`] in its record.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    engine::{
        DAY, Engine, Key,
        ids::{PurgeId, swapped},
        purges::{Stamp, record},
        slots::{SlotSet, slot_of},
    },
    host::{self, Owned, Server},
};

const NAME_PREFIX: &str = "__guard:purge:";
/// Not empty: the server would make no key of that, and so none to delete.
const ENDED: &[u8] = b"ended";
const LIFE: u64 = 3650 * DAY;

/// A record's name. `home` is a hash tag, which puts it in one of this node's slots.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    db: u32,
    home: u32,
    pub id: PurgeId,
}

impl Place {
    #[inline]
    pub fn is_named_like(name: &[u8]) -> bool {
        name.starts_with(NAME_PREFIX.as_bytes())
    }

    pub fn of(key: Key) -> Option<Self> {
        let name = str::from_utf8(key.name).ok()?.strip_prefix(NAME_PREFIX)?;
        let (home, id) = name.strip_prefix('{')?.split_once("}:")?;
        let (home, id) = (home.parse().ok()?, PurgeId::from_str_radix(id, 16).ok()?);
        let db = key.db;
        Some(Self { db, home, id }).filter(|place| place.name().as_bytes() == key.name)
    }

    fn name(&self) -> String {
        format!("{NAME_PREFIX}{{{}}}:{:016x}", self.home, self.id)
    }

    /// Selects its database.
    pub fn open(&self, server: &Server) -> (u32, Owned) {
        server.select(self.db);
        (self.db, Owned::new(self.name().as_bytes()))
    }

    fn store(&self, server: &mut Server, record: &[u8]) {
        let (_, name) = self.open(server);
        let key = server.open(&name);
        if key.exists().is_ok() {
            key.store(record, &[], host::command_time() + LIFE, Some(u8::MAX));
        }
    }

    fn delete(&self, server: &mut Server) {
        let (_, name) = self.open(server);
        let key = server.open(&name);
        if key.exists().is_ok() {
            key.delete();
        }
    }
}

pub struct Records {
    /// Each with the stamp that it holds, unless it was lost.
    written: BTreeMap<PurgeId, (Place, Option<Stamp>)>,
    to_update: BTreeSet<PurgeId>,
    /// Those of purges that have ended, or have another.
    to_remove: BTreeSet<Place>,
    /// `None` on a cluster node with no slots, which has no entries either.
    home: Option<u32>,
}

impl Default for Records {
    fn default() -> Self {
        Self {
            written: BTreeMap::new(),
            to_update: BTreeSet::new(),
            to_remove: BTreeSet::new(),
            home: Some(0),
        }
    }
}

impl Records {
    pub fn home(&self) -> Option<u32> {
        self.home
    }

    pub fn has(&self, id: PurgeId) -> bool {
        self.written.contains_key(&id)
    }

    pub fn is_own(&self, place: Place) -> bool {
        self.written
            .get(&place.id)
            .is_some_and(|own| own.0 == place)
    }

    /// Whether every pending purge has its record, and nothing else has one.
    pub fn are_current(&self, engine: &Engine) -> bool {
        !engine.has_changed_purges() && self.to_update.is_empty()
    }

    pub fn has_litter(&self) -> bool {
        !self.to_remove.is_empty()
    }

    /// Another node, or an earlier run, has written it.
    pub fn follow(&mut self, place: Place, stamp: Option<Stamp>) {
        match stamp {
            Some(_) => self.written.insert(place.id, (place, stamp)),
            None => self.written.remove(&place.id),
        };
    }

    pub fn disown(&mut self, place: Place) {
        self.to_remove.insert(place);
    }

    /// It must be one of our own.
    pub fn lose(&mut self, place: Place) {
        self.written.insert(place.id, (place, None));
        self.to_update.insert(place.id);
    }

    pub fn settle_in(&mut self, slots: Option<&SlotSet>) {
        let is_good =
            |home: &u32| slots.is_some_and(|it| it.contains(slot_of(home.to_string().as_bytes())));
        if !self.home.as_ref().is_some_and(is_good) {
            self.home = slots.and_then(|_| (0..).find(is_good));
            if self.home.is_some() {
                self.to_update.extend(self.written.keys());
            }
        }
    }

    pub fn swap_databases(&mut self, first: u32, second: u32) {
        let moved = |place: Place| Place {
            db: swapped(place.db, first, second),
            ..place
        };
        (self.written.values_mut()).for_each(|(place, _)| *place = moved(*place));
        self.to_remove = self.to_remove.iter().copied().map(moved).collect();
    }

    /// On a replica, which writes nothing.
    pub fn forget_changes(&mut self, engine: &mut Engine) {
        while let Some(id) = engine.next_changed_purge() {
            if engine.pending_purge(id).is_none() {
                self.written.remove(&id);
            }
        }
        self.to_update.clear();
        self.to_remove.clear();
    }

    pub fn update_some(&mut self, most: usize, engine: &mut Engine, server: &mut Server) {
        for _ in 0..most {
            let Some(id) = engine
                .next_changed_purge()
                .or_else(|| self.to_update.pop_first())
            else {
                break;
            };
            self.update(id, engine, server);
        }
    }

    /// It selects the purge's database.
    pub fn update(&mut self, id: PurgeId, engine: &mut Engine, server: &mut Server) {
        engine.recorded_purge(id);
        let old = self.written.remove(&id);
        let new = engine.pending_purge(id).map(|(purge, stamp)| {
            let (db, home) = (purge.db, self.home.unwrap_or_default());
            let new = (Place { db, home, id }, self.home.map(|_| stamp));
            if self.home.is_some() && old != Some(new) {
                new.0.store(server, &record::encode(purge, stamp));
            }
            self.to_remove.remove(&new.0);
            self.written.insert(id, new);
            new.0
        });
        (self.to_remove).extend(old.map(|(place, _)| place).filter(|&old| Some(old) != new));
    }

    pub fn remove_some(
        &mut self,
        most: usize,
        serves: impl Fn(&[u8]) -> bool,
        server: &mut Server,
    ) {
        for _ in 0..most {
            let Some(place) = self.to_remove.pop_first() else {
                break;
            };
            if let Some(home) = self.home.filter(|_| !self.has(place.id)) {
                let last_word = Place { home, ..place };
                last_word.store(server, ENDED);
                last_word.delete(server);
            }
            if serves(place.name().as_bytes()) {
                place.delete(server);
            }
        }
    }

    /// So that `WAIT` covers a purge that found nothing to delete.
    pub fn replicate_no_change(&self, server: &Server) {
        if let Some(home) = self.home {
            let db = server.db();
            server.replicate_no_change(&Place { db, home, id: 0 }.open(server).1);
        }
    }
}
