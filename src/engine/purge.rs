//! `GUARD.PURGE`, what reads make of it, and its sweep.
//!
//! The caller owes a primary's pending purges two things: a [record](super::purges::record) of each
//! in the keyspace, and a [`Scan`] whenever `begin_scan` asks for one.

use std::rc::Rc;

use super::{
    Engine,
    entry::{Effect, Found, Header, Keyspace, Tag},
    ids::{Key, PurgeId},
    purges::{Moment, Purge, Scope, Stamp},
    time::{Ms, Now},
};

/// Entries and tags: about a millisecond's worth before the reply, and in each tick after it.
const SWEPT_AT_ONCE: usize = 1000;
const SWEPT_PER_TICK: usize = 700;
const ENDED_PER_STEP: usize = 200;

#[derive(Debug, PartialEq, Eq)]
pub struct TooManyPurges;

#[derive(Clone, Copy, Debug)]
pub struct Purged {
    pub stamp: Stamp,
    /// `None` if it was swept at once.
    pub pending: Option<PurgeId>,
}

/// A walk over every key of a database, each of which goes to `sweep_key`.
#[derive(Clone, Copy)]
pub struct Scan {
    pub db: u32,
    began: u64,
}

/// How far the sweep of a purge by tags has come.
#[derive(Default)]
pub(super) struct Drain {
    /// Its purge, and when that was armed.
    of: (PurgeId, u64),
    tag: usize,
    from: Vec<u8>,
}

impl Engine {
    pub fn purge(
        &mut self,
        purge: &Purge,
        keys: &mut dyn Keyspace,
        now: Now,
    ) -> Result<Purged, TooManyPurges> {
        let (serial, at, wall) = (self.serials.next(), now.steady, now.wall);
        let stamp = Stamp { serial, wall };
        let pending = &self.purges.pending;
        let has_room =
            pending.bytes() < self.limits.pending_bytes() || pending.id_of(purge).is_some();
        match &purge.scope {
            Scope::Prefix(_) | Scope::Tagged if !has_room => return Err(TooManyPurges),
            Scope::Prefix(name) => self.gates.exempt(Key { db: purge.db, name }),
            _ => {}
        }
        (self.purges).note(purge, Moment { at, serial }, self.limits.history_bytes());
        let (drain, mut work) = (&mut Drain::default(), SWEPT_AT_ONCE);
        if self.is_indexed && self.drain((purge, stamp), drain, &mut work, keys, now) {
            return Ok(Purged {
                stamp,
                pending: None,
            });
        }
        if !has_room && purge.scope != Scope::Restored {
            return Err(TooManyPurges);
        }
        let pending = Some(self.purges.arm(purge.clone(), stamp, &self.serials));
        Ok(Purged { stamp, pending })
    }

    /// Whether `see` could make a difference.
    #[inline(always)]
    pub fn has_purges(&self) -> bool {
        self.purges.pending.len() > 0
    }

    /// What a key holds, as far as commands are concerned. `now` is asked only if that differs.
    pub fn see(&mut self, key: Key, found: Found, tags: &[Tag], now: impl Fn() -> Ms) -> Found {
        let Found::Entry(header) = found else {
            return found;
        };
        let Some((cover, is_by_tag)) = self.purges.cover(key, &header, tags) else {
            return found;
        };
        if is_by_tag {
            // The command may replace the entry, and its tags would then be lost to `LAG`, and
            // to a refresh that has other tags.
            let id = self.fingerprinter.of(key);
            (self.recent).note(id.of_name, self.limits.lag_bytes(), now());
            if cover.is_soft {
                self.flights.soften_below(id, cover.stamp.serial);
            }
        }
        cover.stamp.applied_to(header, cover.is_soft)
    }

    /// Must hear of every entry that `write` did not store, and that is not in this primary's care.
    pub fn index(&mut self, key: Key, tags: &[Tag]) {
        self.purges.index.add(key, tags);
    }

    /// In place of `index`, for an entry that comes to a primary by migration, `RENAME` or the like.
    pub fn arrived(&mut self, key: Key, header: &Header, tags: &[Tag], now: Now) {
        self.index(key, tags);
        self.purges.arrived(key, header, tags, &self.serials, now);
    }

    /// Before `arrived`, for an entry that had another name or database. The server does not say
    /// which, so it may have left the reach of any pending purge, and gets one of its own.
    pub fn renamed(&mut self, key: Key, header: &Header, now: Now) {
        let (serial, wall) = (self.purges.pending.newest_stamp(), now.wall);
        let stamp = Stamp { serial, wall };
        if self.has_purges() && stamp.covers(header) {
            let (db, scope, is_soft) = (key.db, Scope::Prefix(key.name.into()), false);
            self.purges
                .arm(Purge { db, scope, is_soft }, stamp, &self.serials);
        }
    }

    /// Until `index` has heard of every entry, purges by tags stay pending.
    pub fn set_indexed(&mut self, is_indexed: bool) {
        self.is_indexed = is_indexed;
    }

    pub fn pending_purge(&self, id: PurgeId) -> Option<(&Purge, Stamp)> {
        (self.purges.pending.get(id)).map(|(purge, stamp)| (&**purge, stamp))
    }

    pub fn pending_purges(&self) -> Vec<PurgeId> {
        self.purges.pending.ids()
    }

    pub fn has_changed_purges(&self) -> bool {
        self.purges.has_changes()
    }

    /// A purge whose record must be written or, if it is no longer pending, removed.
    pub fn next_changed_purge(&mut self) -> Option<PurgeId> {
        self.purges.next_change()
    }

    /// Its record is up to date, out of turn.
    pub fn recorded_purge(&mut self, id: PurgeId) {
        self.purges.forget_change(id);
    }

    /// Takes in a record that a primary, or an earlier run, has written or removed.
    pub fn follow_purge(&mut self, id: PurgeId, record: Option<(Purge, Stamp)>) {
        match record {
            Some((purge, stamp)) => self.purges.pending.put(id, purge.into(), stamp, 0),
            None => _ = self.purges.pending.remove(id),
        }
    }

    /// Makes another node's purge one of this primary's own.
    pub fn adopt_purge(&mut self, mut purge: Purge, now: Now) {
        if purge.scope == Scope::Restored {
            // That scope spares what arrives, and here those are the very entries in doubt.
            purge.scope = Scope::Prefix([].into());
        }
        let (serial, at, wall) = (self.serials.next(), now.steady, now.wall);
        (self.purges).note(&purge, Moment { at, serial }, self.limits.history_bytes());
        self.purges
            .arm(purge, Stamp { serial, wall }, &self.serials);
    }

    /// This node has become the primary of the purges that it followed.
    pub fn take_over_purges(&mut self) {
        self.purges.take_over(&self.serials);
    }

    /// The database, or all of them, is being emptied.
    pub fn flushed(&mut self, db: Option<u32>) {
        self.purges.index.forget(db, &mut self.scrap);
        for id in self.pending_purges() {
            if (self.pending_purge(id)).is_some_and(|(it, _)| db.is_none_or(|db| db == it.db)) {
                self.purges.end(id);
            }
        }
    }

    pub fn needs_drain(&self) -> bool {
        self.is_indexed && self.purges.pending.first_by_index().is_some()
    }

    /// Sweeps some of the entries of purges by tags. Not while keys are being imported.
    pub fn drain_some(&mut self, keys: &mut dyn Keyspace, now: Now) {
        let (mut drain, mut work) = (std::mem::take(&mut self.drain), SWEPT_PER_TICK);
        while let Some(of) = self
            .purges
            .pending
            .first_by_index()
            .filter(|_| self.is_indexed)
            && let Some((purge, stamp)) = self.purges.pending.get(of.0)
        {
            if drain.of != of {
                drain = Drain {
                    of,
                    ..Drain::default()
                };
            }
            if !self.drain((&Rc::clone(purge), stamp), &mut drain, &mut work, keys, now) {
                break;
            }
            self.purges.end(of.0);
        }
        self.drain = drain;
    }

    pub fn needs_scan(&self) -> bool {
        self.purges.pending.db_to_scan(0).is_some()
    }

    /// The scan that is needed next, going round the databases from `db`.
    pub fn begin_scan(&self, db: u32) -> Option<Scan> {
        let (db, began) = (self.purges.pending.db_to_scan(db)?, self.serials.next());
        Some(Scan { db, began })
    }

    /// False if `sweep_key` would do nothing, whatever the key holds.
    #[inline]
    pub fn may_sweep(&self, key: Key) -> bool {
        self.purges.pending.may_cover(key)
    }

    pub fn sweep_key(&mut self, key: Key, keys: &mut dyn Keyspace, now: Now) {
        keys.update(key, &mut |found, tags| {
            if let Found::Entry(header) = found
                && let Some((cover, is_by_tag)) = self.purges.cover(key, &header, tags)
            {
                return self.enforce(key, header, (cover.stamp, cover.is_soft), is_by_tag, now);
            }
            Effect::None
        });
    }

    /// Ends some of the purges that a finished scan has swept. False if there are more.
    pub fn end_scan(&mut self, scan: Scan) -> bool {
        (0..ENDED_PER_STEP).any(|_| {
            let first = self.purges.pending.first_by_scan(scan.db);
            let swept = first.filter(|&(_, armed)| armed < scan.began);
            swept.inspect(|&(id, _)| self.purges.end(id)).is_none()
        })
    }

    /// Sweeps a purge by tags for as long as there is `work` left. False if it is not done.
    fn drain(
        &mut self,
        (purge, stamp): (&Purge, Stamp),
        drain: &mut Drain,
        work: &mut usize,
        keys: &mut dyn Keyspace,
        now: Now,
    ) -> bool {
        let Scope::Tags(tags) = &purge.scope else {
            return false;
        };
        let (db, mut has_met_import) = (purge.db, false);
        while let Some(tag) = tags.get(drain.tag) {
            if *work == 0 {
                return false;
            }
            let name = &drain.from;
            let (mut names, has_more) = self.purges.index.take(tag, Key { db, name });
            *work = work.saturating_sub(1 + names.len());
            for name in &names {
                let key = Key { db, name };
                has_met_import |= keys.is_importing(key);
                if keys.is_importing(key) || self.sweep_member(key, tag, purge, stamp, keys, now) {
                    self.index(key, &[*tag]);
                }
            }
            let last = names.pop().filter(|_| has_more);
            drain.tag += usize::from(last.is_none());
            drain.from = last.map_or(Vec::new(), |last| [last, vec![0]].concat());
        }
        !has_met_import
    }

    /// Says whether the key still carries the tag afterwards.
    fn sweep_member(
        &mut self,
        key: Key,
        tag: &Tag,
        purge: &Purge,
        stamp: Stamp,
        keys: &mut dyn Keyspace,
        now: Now,
    ) -> bool {
        let mut is_carried = false;
        if keys.serves(key) {
            keys.update(key, &mut |found, tags| {
                let effect = match found {
                    Found::Entry(header) if tags.contains(tag) && stamp.covers(&header) => {
                        self.enforce(key, header, (stamp, purge.is_soft), true, now)
                    }
                    _ => Effect::None,
                };
                is_carried = tags.contains(tag) && effect != Effect::Delete;
                effect
            });
        }
        is_carried
    }

    /// Makes a covered entry what readers have been seeing it as.
    fn enforce(
        &mut self,
        key: Key,
        header: Header,
        (stamp, is_soft): (Stamp, bool),
        is_by_tag: bool,
        now: Now,
    ) -> Effect {
        let id = self.fingerprinter.of(key);
        if is_by_tag {
            (self.recent).note(id.of_name, self.limits.lag_bytes(), now.steady);
        }
        let Found::Entry(soft) = stamp.applied_to(header, is_soft) else {
            self.markers.forget(id);
            let (flights, cx) = &mut self.flights(now);
            flights.invalidate(cx, id, None);
            return Effect::Delete;
        };
        let (flights, cx) = &mut self.flights(now);
        let loading_until = flights.soften(cx, id, &Found::Entry(header), stamp.serial);
        match soft == header {
            true => Effect::None,
            false => Effect::Restamp(soft, soft.usable_until.max(loading_until.unwrap_or(0))),
        }
    }
}
