//! The keys that may carry each tag.
//!
//! It holds every tagged entry, and for a while also those that have gone: learning of that at once
//! would take a second index, and more memory than Redis's own sets. Instead it checks samples
//! against the keyspace, and goes on for as long as many of them are dead.

use std::collections::BTreeMap;

use super::packed::PackedSet;
use crate::engine::{
    entry::{Keyspace, TAG_LEN, Tag},
    ids::Key,
    scrap::Scrap,
};

/// Members checked in each of the server's periods, and in a tick while many are dead.
const SAMPLE: usize = 256;
const CHECKS_PER_TICK: usize = 1000;
/// One dead member in this many is left alone.
const TOLERATED: usize = 8;
/// A prime, so that steps of this length reach every block, and neighbours far apart in time.
const STRIDE: usize = 2_654_435_761;

#[derive(Default)]
pub struct TagIndex {
    /// A member is a tag followed by a key.
    by_db: BTreeMap<u32, PackedSet>,
    samples_taken: usize,
    /// Checks to make at the next tick.
    owed: usize,
    added_since_check: usize,
}

impl TagIndex {
    pub fn len(&self) -> usize {
        self.by_db.values().map(PackedSet::len).sum()
    }

    pub fn bytes(&self) -> usize {
        self.by_db.values().map(PackedSet::bytes).sum()
    }

    pub fn add(&mut self, key: Key, tags: &[Tag]) {
        let Some(first) = tags.first() else { return };
        let set = self.by_db.entry(key.db).or_default();
        let mut member = [first, key.name].concat();
        for tag in tags {
            member[..TAG_LEN].copy_from_slice(tag);
            set.insert(&member);
        }
        self.added_since_check += tags.len();
    }

    /// Takes out some of the tag's keys, in order and none below `from`. True if there may be more.
    pub fn take(&mut self, tag: &Tag, from: Key) -> (Vec<Vec<u8>>, bool) {
        let Some(set) = self.by_db.get_mut(&from.db) else {
            return (Vec::new(), false);
        };
        let (mut members, has_more) = set.take(tag, &[tag, from.name].concat());
        members.iter_mut().for_each(|it| _ = it.drain(..TAG_LEN));
        (members, has_more)
    }

    pub fn forget(&mut self, db: Option<u32>, scrap: &mut Scrap) {
        for (number, set) in std::mem::take(&mut self.by_db) {
            match db.is_none_or(|db| db == number) {
                true => set.scrap(scrap),
                false => _ = self.by_db.insert(number, set),
            }
        }
    }

    pub fn swap_databases(&mut self, swapped: impl Fn(u32) -> u32) {
        let sets = std::mem::take(&mut self.by_db).into_iter();
        self.by_db = sets.map(|(db, set)| (swapped(db), set)).collect();
    }

    pub fn ask_for_sample(&mut self) {
        self.by_db.retain(|_, set| set.len() > 0);
        self.owed = self.owed.max(SAMPLE.min(self.len()));
    }

    pub fn needs_check(&self) -> bool {
        self.owed > 0
    }

    pub fn check(&mut self, keys: &mut dyn Keyspace) {
        if !self.needs_check() {
            return;
        }
        // While many are dead, checks outrun additions, however long the commands between ticks.
        let added = std::mem::take(&mut self.added_since_check);
        let owed = match std::mem::take(&mut self.owed) {
            CHECKS_PER_TICK => CHECKS_PER_TICK + 2 * added,
            sample => sample,
        };
        let (mut checked, mut dead) = (0, 0);
        // Most numbers may be those of blocks that have gone.
        for _ in 0..64 * owed {
            let Some((db, set, block)) = self.next_block().filter(|_| checked < owed) else {
                break;
            };
            let is_dead = |member: &[u8]| {
                let (tag, name) = member.split_at(TAG_LEN);
                let key = Key { db, name };
                let mut is_carried = keys.is_importing(key);
                keys.read(key, &mut |_, tags| {
                    is_carried |= tags.iter().any(|it| it == tag)
                });
                checked += 1;
                Some(!is_carried)
            };
            dead += set.take_from(block, &[], is_dead).len();
        }
        if dead * TOLERATED > checked {
            self.owed = CHECKS_PER_TICK;
        }
    }

    /// Goes through the blocks of all databases, scattered.
    fn next_block(&mut self) -> Option<(u32, &mut PackedSet, usize)> {
        let numbers = self.by_db.values().map(PackedSet::block_numbers).sum();
        self.samples_taken += 1;
        let mut block = self.samples_taken.checked_rem(numbers)? * (STRIDE % numbers) % numbers;
        self.by_db.iter_mut().find_map(|(&db, set)| {
            let Some(beyond) = block.checked_sub(set.block_numbers()) else {
                return Some((db, set, block));
            };
            block = beyond;
            None
        })
    }
}
