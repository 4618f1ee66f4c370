//! The purges whose entries are not all deleted yet. Until then, each read compares with them.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use super::scope::{Lengths, Part, Purge, Scope, Stamp, Subject};
use crate::engine::{
    entry::{Header, Tag},
    ids::{Key, PurgeId, is_of_release_0_1},
    time::Ms,
};

/// A purge's place in the maps, and its record in the keyspace.
const BYTES_PER_PURGE: usize = 500;
const BYTES_PER_PART: usize = 70;

/// How the sweep finds a purge's entries.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Way {
    Index,
    Scan { db: u32 },
}

struct Item {
    purge: Rc<Purge>,
    stamp: Stamp,
    /// A serial. Only a sweep that began after it counts.
    armed: u64,
}

impl Item {
    fn way(&self) -> Way {
        match self.purge.scope {
            Scope::Tags(_) => Way::Index,
            _ => Way::Scan { db: self.purge.db },
        }
    }

    fn marks(&self, id: PurgeId) -> impl Iterator<Item = Mark> {
        let (purge, serial) = (&*self.purge, self.stamp.serial);
        (purge.scope.parts()).map(move |part| (part.subject(purge.db), !purge.is_soft, serial, id))
    }

    fn bytes(&self) -> usize {
        let scope = &self.purge.scope;
        BYTES_PER_PURGE
            + 2 * scope.prefix_len().unwrap_or(0)
            + BYTES_PER_PART * scope.parts().count()
    }
}

/// With whether the purge is hard, and its stamp. A subject's last mark covers the most.
type Mark = (Subject, bool, u64, PurgeId);

/// The pending purge that decides what becomes of an entry.
#[derive(Clone, Copy)]
pub struct Cover {
    pub id: PurgeId,
    pub stamp: Stamp,
    pub is_soft: bool,
}

impl Cover {
    /// A hard purge decides alone. Soft ones end freshness with the first, and outdate the loads
    /// before the last.
    pub fn and(self, other: Self) -> Self {
        let stamp = Stamp {
            serial: self.stamp.serial.max(other.stamp.serial),
            wall: self.stamp.wall.min(other.stamp.wall),
        };
        match (self.is_soft, other.is_soft) {
            (false, _) => self,
            (true, false) => other,
            (true, true) => Self { stamp, ..self },
        }
    }
}

#[derive(Default)]
pub struct Pending {
    items: BTreeMap<PurgeId, Item>,
    ids: BTreeMap<Rc<Purge>, PurgeId>,
    marks: BTreeMap<Mark, Ms>,
    queue: BTreeSet<(Way, u64, PurgeId)>,
    lengths: Lengths,
    newest_stamp: u64,
    by_tags: usize,
    restored: usize,
    bytes: usize,
}

impl Pending {
    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// On a primary, a serial that no pending purge's stamp is later than.
    pub fn newest_stamp(&self) -> u64 {
        self.newest_stamp
    }

    pub fn ids(&self) -> Vec<PurgeId> {
        self.items.keys().copied().collect()
    }

    pub fn get(&self, id: PurgeId) -> Option<(&Rc<Purge>, Stamp)> {
        self.items.get(&id).map(|item| (&item.purge, item.stamp))
    }

    pub fn id_of(&self, purge: &Purge) -> Option<PurgeId> {
        self.ids.get(purge).copied()
    }

    pub fn put(&mut self, id: PurgeId, purge: Rc<Purge>, stamp: Stamp, armed: u64) {
        self.remove(id);
        self.newest_stamp = armed;
        let item = Item {
            purge,
            stamp,
            armed,
        };
        (self.marks).extend(item.marks(id).map(|mark| (mark, stamp.wall)));
        self.ids.insert(item.purge.clone(), id);
        self.queue.insert((item.way(), armed, id));
        self.lengths.add(item.purge.scope.prefix_len());
        self.count(&item, 1);
        self.bytes += item.bytes();
        self.items.insert(id, item);
    }

    pub fn remove(&mut self, id: PurgeId) -> Option<(Rc<Purge>, Stamp)> {
        let item = self.items.remove(&id)?;
        item.marks(id).for_each(|mark| _ = self.marks.remove(&mark));
        self.ids.remove(&item.purge);
        self.queue.remove(&(item.way(), item.armed, id));
        self.lengths.remove(item.purge.scope.prefix_len());
        self.count(&item, -1);
        self.bytes -= item.bytes();
        Some((item.purge, item.stamp))
    }

    /// A sweep that has begun may have passed an entry that the purge covers.
    pub fn arm_again(&mut self, id: PurgeId, armed: u64) {
        if let Some(item) = self.items.get_mut(&id) {
            self.queue.remove(&(item.way(), item.armed, id));
            self.queue.insert((item.way(), armed, id));
            item.armed = armed;
        }
    }

    /// The purge by tags that has waited longest, and when it was armed.
    pub fn first_by_index(&self) -> Option<(PurgeId, u64)> {
        let &(way, armed, id) = self.queue.first()?;
        (way == Way::Index).then_some((id, armed))
    }

    /// The same of the purges that a scan of the database would serve.
    pub fn first_by_scan(&self, db: u32) -> Option<(PurgeId, u64)> {
        let &(way, armed, id) = self.queue.range((Way::Scan { db }, 0, 0)..).next()?;
        (way == Way::Scan { db }).then_some((id, armed))
    }

    /// The first database to scan, from this one on and then round again.
    pub fn db_to_scan(&self, from: u32) -> Option<u32> {
        let first = |db| self.queue.range((Way::Scan { db }, 0, 0)..).next();
        match first(from).or_else(|| first(0))?.0 {
            Way::Scan { db } => Some(db),
            Way::Index => None,
        }
    }

    /// False if no purge covers the key, whatever it holds.
    #[inline]
    pub fn may_cover(&self, key: Key) -> bool {
        let is_marked = |part: Part| self.last_mark(part.subject(key.db), true).is_some();
        self.by_tags + self.restored > 0 || self.lengths.prefixes_of(key).any(is_marked)
    }

    /// The covers by the entry's name and by its tags.
    #[inline]
    pub fn covers(&self, key: Key, header: &Header, tags: &[Tag]) -> [Option<Cover>; 2] {
        let is_restored = self.restored > 0 && !is_of_release_0_1(header.generation);
        let by_name = (self.lengths.prefixes_of(key)).chain(is_restored.then_some(Part::Restored));
        let tags = if self.by_tags > 0 { tags } else { &[] };
        [
            self.cover(by_name, key.db, header),
            self.cover(Part::of_tags(tags), key.db, header),
        ]
    }

    /// A hard purge, or else the soft ones.
    #[inline]
    fn cover<'a>(
        &self,
        parts: impl Iterator<Item = Part<'a>>,
        db: u32,
        header: &Header,
    ) -> Option<Cover> {
        let (covers, mut soft) = (|cover: &Cover| cover.stamp.covers(header), None);
        for subject in parts.map(|part| part.subject(db)) {
            match self.last_mark(subject, true) {
                Some(cover) if !cover.is_soft && covers(&cover) => return Some(cover),
                Some(_) => {
                    let more = self.last_mark(subject, false).filter(covers);
                    soft = soft.into_iter().chain(more).reduce(Cover::and);
                }
                None => {}
            }
        }
        soft
    }

    #[inline]
    fn last_mark(&self, subject: Subject, may_be_hard: bool) -> Option<Cover> {
        let mut marks = (self.marks).range(..=(subject, may_be_hard, u64::MAX, PurgeId::MAX));
        let (&(found, is_hard, serial, id), &wall) = marks.next_back()?;
        (found == subject).then_some(Cover {
            id,
            stamp: Stamp { serial, wall },
            is_soft: !is_hard,
        })
    }

    fn count(&mut self, item: &Item, change: isize) {
        let count = match item.purge.scope {
            Scope::Prefix(_) => return,
            Scope::Tags(_) | Scope::Tagged => &mut self.by_tags,
            Scope::Restored => &mut self.restored,
        };
        *count = count.wrapping_add_signed(change);
    }
}
