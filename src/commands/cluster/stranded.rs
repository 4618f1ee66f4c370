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
    host::{Owned, Scan, Server},
};

const KEYS_PER_TICK: usize = 1000;
/// Listing a slot costs about as much as this many keys, even when it is empty.
const KEYS_PER_LISTING: usize = 5;
/// The server lists a slot from its start each time. Past this many keys that are not Guard's that
/// would stall it, so the whole database is scanned instead.
const MAX_FOREIGN_KEYS: usize = 4_000;

#[derive(Default)]
pub struct Stranded {
    awaiting_return: SlotSet,
    purging: BTreeMap<usize, Progress>,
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
