//! Entries that an unfinished import left behind.
//!
//! The server keeps such keys while their invalidations go to the slot's owner. It serves them again
//! if the slot comes back, and `redis-cli --cluster fix` returns them to the owner. So they are deleted:
//!
//! - when this node is told to abort;
//! - when another node says that the slot has settled there, since it may have been told alone, or
//!   have lost the migration in a failover;
//! - when the source says that a `MIGRATE` has failed, which can leave a key on both nodes. That one
//!   may still be on its way, so what comes later in the import goes too;
//! - when a slot comes here and has keys already, since newer servers hide them until then, and a
//!   node that was down or a replica has heard nothing. An atomic import needs none of that: Redis
//!   empties the slot first, and Valkey hides nothing.

use std::collections::BTreeMap;

use super::{doubt::Named, layout::Layout};
use crate::{
    commands::keyspace::decode,
    engine::{
        entry::Found,
        slots::{SlotSet, slot_of},
    },
    host::{Owned, Scan, Server},
};

const KEYS_PER_TICK: usize = 1000;
/// Listing a slot costs about as much as this many keys, even when it is empty.
const KEYS_PER_LISTING: usize = 5;
/// The server lists a slot from its start each time. Past this many keys that are not Guard's that
/// would stall it, so the whole database is scanned instead.
const MAX_FOREIGN_KEYS: usize = 4_000;
/// When more slots than this come at once, the timer looks into them.
const MAX_LOOKS: usize = 64;

#[derive(Default)]
pub struct Stranded {
    purging: BTreeMap<usize, Progress>,
    /// Imports in which a `MIGRATE` has failed.
    botched: SlotSet,
}

/// How far the purge of a slot has come. Valkey 9 has several databases in a cluster.
#[derive(Default)]
struct Progress {
    db: u32,
    /// The keys passed in that database, which are not Guard's.
    foreign: usize,
    scan: Option<Scan>,
}

impl Stranded {
    /// `arrival` is the slot of a key that has just come, and so was not here before.
    pub fn update(
        &mut self,
        server: &Server,
        named: &Named,
        [before, after]: [&Layout; 2],
        arrival: Option<usize>,
    ) {
        self.purge(
            named
                .aborted
                .iter()
                .filter(|&slot| !before.owned.contains(slot)),
        );
        self.botched.retain(|slot| after.importing.contains(slot));
        let is_assigned = |&slot: &usize| after.owned.contains(slot) && !before.is_replica;
        let mut gained = (after.importing.iter())
            .chain(named.slots.iter().filter(is_assigned))
            .filter(|&slot| !before.serves(slot))
            .peekable();
        if gained.peek().is_none() {
            return;
        }
        let (selected, in_use) = (server.db(), server.databases_in_use());
        let had_keys = |&slot: &usize| {
            let counts = in_use.iter().filter(|&&db| server.select(db));
            let keys: usize = counts.map(|_| server.keys_in_slot(slot, 2).len()).sum();
            keys > usize::from(arrival == Some(slot))
        };
        self.purge(gained.by_ref().take(MAX_LOOKS).filter(had_keys));
        self.purge(gained.filter(|_| !in_use.is_empty()));
        server.select(selected);
    }

    pub fn settled_elsewhere(&mut self, slots: &SlotSet, layout: &Layout) {
        self.purge(layout.importing.iter().filter(|&slot| slots.contains(slot)));
    }

    pub fn migrate_failed(&mut self, slots: &SlotSet, layout: &Layout) {
        for slot in layout.importing.iter().filter(|&slot| slots.contains(slot)) {
            self.botched.insert(slot);
        }
        self.purge(self.botched.clone().iter());
    }

    /// Says whether the key that has come is to be purged.
    pub fn meet_arrival(&mut self, slot: usize) -> bool {
        let is_botched = self.botched.contains(slot);
        self.purge(is_botched.then_some(slot).into_iter());
        is_botched
    }

    fn purge(&mut self, slots: impl Iterator<Item = usize>) {
        (self.purging).extend(slots.map(|slot| (slot, Progress::default())));
    }

    #[inline]
    pub fn is_purging(&self) -> bool {
        !self.purging.is_empty()
    }

    /// Whether the key may be one that the purge has yet to reach.
    #[inline]
    pub fn may_include(&self, key: &[u8]) -> bool {
        self.is_purging() && self.purging.contains_key(&slot_of(key))
    }

    /// For the timer, outside a write pause.
    pub fn purge_some(&mut self, server: &mut Server) {
        if !server.flags().is_primary() {
            return self.purging.clear();
        }
        let mut done = 0;
        while done < KEYS_PER_TICK
            && let Some((slot, mut progress)) = self.purging.pop_first()
        {
            if server.select(progress.db) {
                done += KEYS_PER_LISTING + progress.advance(server, slot);
                self.purging.insert(slot, progress);
            }
        }
    }
}

impl Progress {
    /// Deletes some of the slot's entries in the selected database, and counts the keys that it saw.
    fn advance(&mut self, server: &mut Server, slot: usize) -> usize {
        let (keys, has_more) = self.next_keys(server, slot);
        self.foreign = 0;
        for key in keys.iter().filter(|key| slot_of(key.as_ref()) == slot) {
            match server.glance(key, |stored| decode(stored).0) {
                Found::Entry(_) => server.open(key).delete(),
                _ => self.foreign += 1,
            }
        }
        if !has_more {
            (self.db, self.foreign, self.scan) = (self.db + 1, 0, None);
        } else if self.foreign >= MAX_FOREIGN_KEYS {
            self.scan.get_or_insert_with(Scan::start);
        }
        keys.len()
    }

    fn next_keys(&mut self, server: &Server, slot: usize) -> (Vec<Owned>, bool) {
        let Some(scan) = &mut self.scan else {
            let most = self.foreign + KEYS_PER_TICK;
            let keys = server.keys_in_slot(slot, most);
            let has_more = keys.len() == most;
            return (keys, has_more);
        };
        let mut keys = Vec::new();
        let has_more = (0..KEYS_PER_LISTING).all(|_| scan.step(server, &mut keys));
        (keys, has_more)
    }
}
