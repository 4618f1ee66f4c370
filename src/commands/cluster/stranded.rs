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
/// The server lists a slot from its start each time, so going past this many keys would stall it.
const MAX_FOREIGN_KEYS: usize = 50_000;

#[derive(Default)]
pub struct Stranded {
    awaiting_return: SlotSet,
    /// Each slot being purged, and how many keys in it are not Guard's.
    purging: BTreeMap<usize, usize>,
}

impl Stranded {
    pub fn update(&mut self, aborted: &SlotSet, before: &Layout, after: &Layout) {
        for slot in aborted.iter().filter(|&slot| !before.owned.contains(slot)) {
            self.awaiting_return.insert(slot);
            self.purging.insert(slot, 0);
        }
        for slot in self
            .awaiting_return
            .clone()
            .iter()
            .filter(|&slot| after.serves(slot))
        {
            self.awaiting_return.remove(slot);
            self.purging.insert(slot, 0);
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
        let Some((slot, passed)) = self
            .purging
            .pop_first()
            .filter(|_| server.flags().is_primary())
        else {
            return;
        };
        let keys = server.keys_in_slot(slot, passed + KEYS_PER_TICK);
        let mut foreign = 0;
        server.select(0);
        for key in &keys {
            match server.glance(key, |stored| decode(stored).0) {
                Found::Entry(_) => server.open(key).delete(),
                _ => foreign += 1,
            }
        }
        if keys.len() == passed + KEYS_PER_TICK && foreign < MAX_FOREIGN_KEYS {
            self.purging.insert(slot, foreign);
        }
    }
}
