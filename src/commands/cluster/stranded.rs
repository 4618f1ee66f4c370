//! Entries that an aborted import left behind.
//!
//! The server keeps such keys while their invalidations go to the slot's owner, and serves them
//! again if the slot comes back. So they are deleted: at the abort, and again when the slot
//! returns, because newer servers hide the keys of a slot that they do not serve.

use std::collections::BTreeMap;

use super::layout::Layout;
use crate::{
    commands::keyspace::decode,
    engine::{
        entry::Found,
        slots::{SlotSet, slot_of},
    },
    host::Server,
};

const KEYS_PER_TICK: usize = 1000;
/// Listing a slot costs about as much as this many keys, even when it is empty.
const KEYS_PER_LISTING: usize = 5;
/// The server lists a slot from its start each time, so going past this many keys would stall it.
const MAX_FOREIGN_KEYS: usize = 50_000;

#[derive(Default)]
pub struct Stranded {
    awaiting_return: SlotSet,
    purging: BTreeMap<usize, Progress>,
}

/// How far the purge of a slot has come. Valkey 9 has several databases in a cluster.
#[derive(Clone, Copy, Default)]
struct Progress {
    db: u32,
    /// The keys passed in that database, which are not Guard's.
    foreign: usize,
}

impl Stranded {
    pub fn update(&mut self, aborted: &SlotSet, before: &Layout, after: &Layout) {
        for slot in aborted.iter().filter(|&slot| !before.owned.contains(slot)) {
            self.awaiting_return.insert(slot);
            self.purging.insert(slot, Progress::default());
        }
        for slot in self
            .awaiting_return
            .clone()
            .iter()
            .filter(|&slot| after.serves(slot))
        {
            self.awaiting_return.remove(slot);
            self.purging.insert(slot, Progress::default());
        }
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
        let most = self.foreign + KEYS_PER_TICK;
        let keys = server.keys_in_slot(slot, most);
        self.foreign = 0;
        for key in &keys {
            match server.glance(key, |stored| decode(stored).0) {
                Found::Entry(_) => server.open(key).delete(),
                _ => self.foreign += 1,
            }
        }
        if keys.len() < most || self.foreign >= MAX_FOREIGN_KEYS {
            (self.db, self.foreign) = (self.db + 1, 0);
        }
        keys.len()
    }
}
