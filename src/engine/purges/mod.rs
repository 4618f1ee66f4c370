//! Purges: invalidations of all entries with a tag, or under a prefix.
//!
//! A purge is in force once it is *pending*, because reads compare each entry with its stamp. A
//! *sweep* then deletes what it covers, through the tag index or by a scan, and that ends it. A small
//! purge by tags is swept at once, and is never pending.

mod history;
mod index;
mod packed;
mod pending;
pub mod record;
mod scope;

use std::{collections::BTreeSet, rc::Rc};

pub use self::scope::{Purge, Scope, Stamp};
use self::{history::History, index::TagIndex, pending::Pending, scope::Part};
pub(super) use self::{history::Moment, pending::Cover};
use super::{
    entry::{Found, Header, Tag},
    ids::{Key, PurgeId, Serials},
    time::{MINUTE, Ms, Now},
};

/// For this long after a purge, it also covers the entries that arrive from another node.
const ARRIVALS_WINDOW: Ms = MINUTE;

/// The purges that a loader may not have seen.
#[derive(Default)]
pub(super) struct Missed {
    /// The first that fences its fill.
    pub fence: Option<Moment>,
    /// The serial of the first soft one after its lease.
    pub softened_at: Option<u64>,
}

#[derive(Default)]
pub(super) struct Purges {
    pub index: TagIndex,
    pub pending: Pending,
    /// Apart, so that a flood of one kind does not make the other forget.
    prefixes: History,
    tags: History,
    /// Purges whose record must be written again or removed.
    changed: BTreeSet<PurgeId>,
}

impl Purges {
    pub fn bytes(&self) -> usize {
        self.pending.bytes() + self.prefixes.bytes() + self.tags.bytes()
    }

    pub fn tidy(&mut self, max_history_bytes: usize, now: Ms) {
        self.prefixes.tidy(max_history_bytes, now);
        self.tags.tidy(max_history_bytes, now);
        self.index.ask_for_sample();
    }

    pub fn note(&mut self, purge: &Purge, moment: Moment, max_history_bytes: usize) {
        match purge.scope {
            Scope::Prefix(_) => self.prefixes.note(purge, moment, max_history_bytes),
            Scope::Tags(_) | Scope::Tagged => self.tags.note(purge, moment, max_history_bytes),
            Scope::Restored => {}
        }
    }

    /// Makes the purge pending, or an equal one that is pending cover as much.
    pub fn arm(&mut self, purge: Purge, stamp: Stamp, serials: &Serials) -> PurgeId {
        let id = self.pending.id_of(&purge).unwrap_or_else(|| serials.next());
        match self.pending.get(id) {
            Some((_, old)) if old.serial >= stamp.serial => {
                self.pending.arm_again(id, serials.next());
            }
            _ => {
                (self.pending).put(id, Rc::new(purge), stamp, serials.next());
                self.changed.insert(id);
            }
        }
        id
    }

    /// Stamps the pending purges anew, since this node's writes lie above no other node's stamp.
    pub fn take_over(&mut self, serials: &Serials) {
        for id in self.pending.ids() {
            if let Some((purge, Stamp { wall, .. })) = self.pending.remove(id) {
                let serial = serials.next();
                self.pending.put(id, purge, Stamp { serial, wall }, serial);
                self.changed.insert(id);
            }
        }
    }

    pub fn end(&mut self, id: PurgeId) {
        self.pending.remove(id);
        self.changed.insert(id);
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    pub fn next_change(&mut self) -> Option<PurgeId> {
        self.changed.pop_first()
    }

    pub fn forget_change(&mut self, id: PurgeId) {
        self.changed.remove(&id);
    }

    pub fn swap_databases(&mut self, swapped: impl Fn(u32) -> u32, serials: &Serials) {
        let ids = self.pending.ids().into_iter();
        let all: Vec<_> = ids
            .filter_map(|id| Some((id, self.pending.remove(id)?)))
            .collect();
        for (id, (purge, stamp)) in all {
            let mut purge = Rc::unwrap_or_clone(purge);
            purge.db = swapped(purge.db);
            self.pending.put(id, purge.into(), stamp, serials.next());
        }
        self.index.swap_databases(swapped);
        self.prefixes.blur();
        self.tags.blur();
    }

    /// The pending purge that covers an entry, and whether one covers it by a tag.
    #[inline]
    pub fn cover(&self, key: Key, header: &Header, tags: &[Tag]) -> Option<(Cover, bool)> {
        let covers = self.pending.covers(key, header, tags);
        let cover = covers.into_iter().flatten().reduce(Cover::and)?;
        Some((cover, covers[1].is_some()))
    }

    /// What a key holds, as far as readers are concerned.
    pub fn see(&self, key: Key, found: Found, tags: &[Tag]) -> Found {
        let Found::Entry(header) = found else {
            return found;
        };
        (self.cover(key, &header, tags)).map_or(found, |(cover, _)| {
            cover.stamp.applied_to(header, cover.is_soft)
        })
    }

    /// For a value with these tags, whose loader's view is `lag` older than `began`.
    pub fn missed(&mut self, key: Key, tags: &[Tag], began: Moment, lag: Ms, now: Ms) -> Missed {
        let mut missed = Missed::default();
        self.prefixes.remember_for(now - began.at + lag);
        let prefixes = self.prefixes.prefixes_of(key);
        missed.add(&self.prefixes, prefixes, key.db, began, lag);
        if !tags.is_empty() {
            self.tags.remember_for(now - began.at + lag);
            missed.add(&self.tags, Part::of_tags(tags), key.db, began, lag);
        }
        missed
    }

    /// An entry has come by some other way than a write of Guard's, as by migration.
    pub fn arrived(
        &mut self,
        key: Key,
        header: &Header,
        tags: &[Tag],
        serials: &Serials,
        now: Now,
    ) {
        for cover in self.pending.covers(key, header, tags).into_iter().flatten() {
            // Another node's entries are none the worse for this one's crash.
            if (self.pending.get(cover.id)).is_some_and(|(it, _)| it.scope != Scope::Restored) {
                self.pending.arm_again(cover.id, serials.next());
            }
        }
        let mut recent = Vec::new();
        let mut note = |part: Part, is_soft, moment: Option<Moment>| {
            let age = moment.map(|moment| (moment.serial, now.steady - moment.at));
            if let Some((serial, age)) = age.filter(|&(_, age)| age < ARRIVALS_WINDOW) {
                let (db, scope, wall) = (key.db, part.scope(), now.wall - age);
                recent.push((Purge { db, scope, is_soft }, Stamp { serial, wall }));
            }
        };
        let by_name = (self.prefixes.prefixes_of(key)).map(|part| (&self.prefixes, part));
        for (history, part) in by_name.chain(Part::of_tags(tags).map(|part| (&self.tags, part))) {
            for is_soft in [false, true] {
                let last = history.since(part.subject(key.db), is_soft, 0).next_back();
                note(part, is_soft, last);
            }
        }
        note(Part::Prefix(key.name), false, self.prefixes.horizon());
        if let Some(tag) = tags.first() {
            note(Part::Tag(tag), false, self.tags.horizon());
        }
        let covering = recent.into_iter().filter(|(_, stamp)| stamp.covers(header));
        if let Some((purge, stamp)) = covering.min_by_key(|(purge, _)| purge.is_soft) {
            self.arm(purge, stamp, serials);
        }
    }
}

impl Missed {
    fn add<'a>(
        &mut self,
        history: &History,
        parts: impl Iterator<Item = Part<'a>>,
        db: u32,
        began: Moment,
        lag: Ms,
    ) {
        let is_unseen =
            |it: &Moment| it.serial > began.serial || lag > 0 && it.at + lag >= began.at;
        if !history.newest().as_ref().is_some_and(is_unseen) {
            return;
        }
        let mut fence = |moment: Option<Moment>| {
            self.fence = (self.fence.into_iter().chain(moment)).min_by_key(|it| it.serial);
        };
        let horizon = history.horizon().filter(is_unseen);
        fence(horizon.map(|horizon| Moment {
            serial: if lag == 0 { began.serial } else { 0 },
            ..horizon
        }));
        let lagging = history
            .serial_at(began.at.saturating_sub(lag))
            .filter(|_| lag > 0);
        let unseen_from = lagging.unwrap_or(u64::MAX).min(began.serial);
        for subject in parts.map(|part| part.subject(db)) {
            let first = |is_soft| history.since(subject, is_soft, unseen_from).next();
            fence(first(false));
            // As with `SOFTDEL`, one that a lagging loader missed fences it.
            let soft = first(true);
            fence(soft.filter(|soft| soft.serial < began.serial));
            self.softened_at = (self.softened_at.into_iter().chain(soft.map(|it| it.serial))).min();
        }
    }
}
