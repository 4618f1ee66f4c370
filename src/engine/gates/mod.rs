//! All the gates of a server: building them, teaching them, opening them, and their memory.

pub mod audit;
pub mod filter;
pub mod gate;

use std::collections::BTreeMap;

use self::{
    audit::{Audit, Rejected},
    filter::{Chunk, Filter, Shape},
    gate::{BUILD_TIMEOUT, Build, Gate, OpenReason, Verdict},
};
use super::{
    followers::Followers,
    ids::{Fingerprint, Fingerprinter, Key},
    prefix::PrefixMap,
    slots::SlotSet,
    time::{MINUTE, Ms},
};

pub const MAX_GATES: usize = 1024;
pub const DEFAULT_MAX_GATE_BYTES: u64 = 512 << 20;
/// Each rejection goes through them.
const MAX_EXEMPT_PREFIXES: usize = 32;
/// About a millisecond's worth of each.
const CHUNKS_MADE_PER_TICK: usize = 8;
const CHUNKS_FREED_PER_TICK: usize = 32;

/// The server's `maxmemory`, where it has one.
#[derive(Clone, Copy, Debug)]
pub struct MemoryLimit {
    pub max: u64,
    pub used: u64,
    pub evicts: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum GateError {
    Busy { times_out_in: Ms },
    NoBuild,
    TooManyGates,
    NoMemory { needed: u64, room: u64 },
}

/// A gate has opened, and the operator should hear of it.
#[derive(Debug)]
pub struct Opened {
    pub db: u32,
    pub prefix: Box<[u8]>,
    pub reason: OpenReason,
}

pub struct Gates {
    by_db: BTreeMap<u32, PrefixMap<Gate>>,
    pub max_bytes: u64,
    /// Slow to ask, so it is asked only before allocating.
    memory_limit: fn() -> Option<MemoryLimit>,
    fingerprinter: Fingerprinter,
    rejected: Rejected,
    opened: Vec<Opened>,
    promoted_at: Option<Ms>,
    /// Some filter may lack chunks.
    is_allocating: bool,
    /// Of filters that were thrown away.
    discarded: Vec<Chunk>,
}

impl Gates {
    pub(super) fn new(
        memory_limit: fn() -> Option<MemoryLimit>,
        fingerprinter: Fingerprinter,
    ) -> Self {
        Self {
            by_db: BTreeMap::new(),
            max_bytes: DEFAULT_MAX_GATE_BYTES,
            memory_limit,
            fingerprinter,
            rejected: Rejected::default(),
            opened: Vec::new(),
            promoted_at: None,
            is_allocating: false,
            discarded: Vec::new(),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Gate> {
        self.by_db
            .values()
            .flat_map(|gates| gates.iter().map(|(_, gate)| gate))
    }

    pub fn in_db(&self, db: u32) -> impl Iterator<Item = (&[u8], &Gate)> {
        self.by_db.get(&db).into_iter().flat_map(PrefixMap::iter)
    }

    pub fn bytes(&self) -> u64 {
        self.all().map(Gate::bytes).sum()
    }

    pub fn next_opened(&mut self) -> Option<Opened> {
        self.opened.pop()
    }

    fn named(&mut self, prefix: Key) -> Option<&mut Gate> {
        self.by_db.get_mut(&prefix.db)?.get_mut(prefix.name)
    }

    /// The gate with the longest prefix. An open one counts too: a shorter prefix never scanned
    /// its ids.
    #[inline]
    fn judge_of<'a>(
        by_db: &'a mut BTreeMap<u32, PrefixMap<Gate>>,
        key: Key,
    ) -> Option<&'a mut Gate> {
        let gates = by_db.get_mut(&key.db)?;
        gates.longest(key.name).map(|position| &mut gates[position])
    }

    /// The gate that rejects the key, or else why none does. A gate stands aside while a follower
    /// may owe it the key.
    #[inline]
    fn rejecter_of<'a>(
        by_db: &'a mut BTreeMap<u32, PrefixMap<Gate>>,
        key: Key,
        id: Fingerprint,
        followers: &Followers,
        now: Ms,
    ) -> Result<&'a mut Gate, Verdict> {
        let gate = Self::judge_of(by_db, key).ok_or(Verdict::NoGate)?;
        match gate.judge(key.name, id.of_name, now) {
            Verdict::Reject if followers.may_have_missed(key, now) => Err(Verdict::Open),
            Verdict::Reject => Ok(gate),
            verdict => Err(verdict),
        }
    }

    pub(super) fn verdict(
        &mut self,
        key: Key,
        id: Fingerprint,
        followers: &Followers,
        now: Ms,
    ) -> Verdict {
        let rejecter = Self::rejecter_of(&mut self.by_db, key, id, followers, now);
        rejecter.err().unwrap_or(Verdict::Reject)
    }

    /// Judges a read. A rejection is counted, and may come with an audit that could take its place.
    #[inline]
    pub(super) fn screen(
        &mut self,
        key: Key,
        id: Fingerprint,
        followers: &Followers,
        now: Ms,
    ) -> Result<(), Option<Audit>> {
        match Self::rejecter_of(&mut self.by_db, key, id, followers, now) {
            Ok(gate) => Err(gate.audits.pick(self.rejected.count(id.short, now), now)),
            Err(_) => Ok(()),
        }
    }

    /// The audit has its lease.
    pub(super) fn begin_audit(&mut self, key: Key, id: Fingerprint, audit: Audit, now: Ms) {
        self.rejected.audited(id.short);
        if let Some(gate) = Self::judge_of(&mut self.by_db, key) {
            gate.audits.begin(audit, now);
        }
    }

    /// The key's row may exist. Every gate that could ever judge it must know.
    pub(super) fn teach(&mut self, key: Key, id: Fingerprint) {
        let mut full = false;
        if let Some(gates) = self.by_db.get_mut(&key.db) {
            gates.each_match(key.name, |gate| full |= gate.teach(id.of_name));
        }
        if full {
            self.grow();
        }
    }

    pub(super) fn is_due(&mut self, prefix: Key, slots: Option<&SlotSet>, now: Ms) -> bool {
        self.expire(now);
        let trusted_until = self.trusted_until(now);
        let has_slots = slots.is_none_or(|slots| *slots != SlotSet::NONE);
        has_slots && (self.named(prefix)).is_none_or(|gate| gate.is_due(slots, trusted_until, now))
    }

    /// Starts the build `id`, of the `slots` that are settled now.
    pub(super) fn begin(
        &mut self,
        prefix: Key,
        id: u64,
        (shape, ttl): (Shape, Ms),
        slots: Option<&SlotSet>,
        now: Ms,
    ) -> Result<(), GateError> {
        self.expire(now);
        let gate_count = self.all().count();
        let is_new = match self.named(prefix) {
            Some(Gate {
                building: Some(build),
                ..
            }) => {
                return Err(GateError::Busy {
                    times_out_in: build.ends_at - now,
                });
            }
            None if gate_count >= MAX_GATES => return Err(GateError::TooManyGates),
            gate => gate.is_none(),
        };
        let (needed, room) = (shape.bytes(), self.room());
        if needed > room {
            return Err(GateError::NoMemory { needed, room });
        }
        if is_new {
            let in_db = self.by_db.entry(prefix.db).or_default();
            in_db.extend([(prefix.name.into(), Gate::default())]);
        }
        let build = Build {
            id,
            filter: Filter::new(shape, id),
            slots: slots.cloned().map(Box::new),
            exempt: Vec::new(),
            ttl,
            trusted_until: self.trusted_until(now),
            begun_at: now,
            ends_at: now + BUILD_TIMEOUT,
            lapses_at: None,
        };
        self.is_allocating |= build.filter.bytes_to_come() > 0;
        self.named(prefix).ok_or(GateError::NoBuild)?.building = Some(build);
        Ok(())
    }

    /// Adds ids to a build, sealed or not, and returns how many were new to it. Every other filter
    /// over their keys learns them too, since an id that was acknowledged is never rejected.
    pub fn add<'a>(
        &mut self,
        prefix: Key,
        build: u64,
        ids: impl Iterator<Item = &'a [u8]>,
        now: Ms,
    ) -> Result<u64, GateError> {
        let ids_known = |gates: &mut Self| {
            let gate = gates.named(prefix).ok_or(GateError::NoBuild)?;
            gate.heard_from(build, now);
            let ours = gate.builds().find(|other| other.id == build);
            ours.map(|ours| ours.filter.ids()).ok_or(GateError::NoBuild)
        };
        let before = ids_known(self)?;
        let mut name = prefix.name.to_vec();
        for id in ids {
            name.truncate(prefix.name.len());
            name.extend_from_slice(id);
            let key = Key {
                name: &name,
                ..prefix
            };
            self.teach(key, self.fingerprinter.of(key));
        }
        Ok(ids_known(self)? - before)
    }

    pub fn seal(&mut self, prefix: Key, build: u64, now: Ms) -> Result<(), GateError> {
        (self.named(prefix).ok_or(GateError::NoBuild)?).heard_from(build, now);
        let (gate, mut build) = self.take_build(prefix, build)?;
        build.ends_at = build.trusted_until.min(now + build.ttl);
        let previous = gate.sealed.replace(build);
        self.discard(previous);
        Ok(())
    }

    /// Where writers do not invalidate, a filter is right only while something adds their rows. That
    /// renews it each time, sealed or not, and so need not be alive to have it thrown away.
    pub fn renew(&mut self, prefix: Key, build: u64, hold: Ms, now: Ms) -> Result<(), GateError> {
        self.expire(now);
        let gate = self.named(prefix).ok_or(GateError::NoBuild)?;
        let ours = gate.builds_mut().find(|other| other.id == build);
        ours.ok_or(GateError::NoBuild)?.lapses_at = Some(now + hold);
        Ok(())
    }

    pub fn abort(&mut self, prefix: Key, build: u64) -> Result<(), GateError> {
        let (_, build) = self.take_build(prefix, build)?;
        self.discard([build]);
        Ok(())
    }

    fn take_build(&mut self, prefix: Key, id: u64) -> Result<(&mut Gate, Build), GateError> {
        let gate = self.named(prefix).ok_or(GateError::NoBuild)?;
        let build = gate
            .building
            .take_if(|build| build.id == id)
            .ok_or(GateError::NoBuild)?;
        Ok((gate, build))
    }

    pub fn remove(&mut self, prefix: Key) -> bool {
        let Some(gate) = self.named(prefix).map(std::mem::take) else {
            return false;
        };
        self.discard(gate.sealed.into_iter().chain(gate.building));
        true
    }

    /// Starts freeing these filters, and removes the gates that this leaves with no history.
    fn discard(&mut self, builds: impl IntoIterator<Item = Build>) {
        let filters = builds.into_iter().map(|build| build.filter);
        self.discarded.extend(filters.flat_map(Filter::into_chunks));
        self.free_some();
        self.by_db.retain(|_, gates| {
            if gates.iter().any(|(_, gate)| gate.was_never_built()) {
                gates.retain(|_, gate| !gate.was_never_built());
            }
            gates.len() > 0
        });
    }

    pub(super) fn needs_tick(&self) -> bool {
        self.is_allocating || !self.discarded.is_empty()
    }

    /// Takes some of the memory of new filters, and gives back some of that of old ones.
    pub(super) fn tick(&mut self) {
        self.free_some();
        self.is_allocating = self.is_allocating
            && (0..CHUNKS_MADE_PER_TICK).all(|_| self.filters().any(Filter::add_chunk));
    }

    fn free_some(&mut self) {
        let kept = self.discarded.len().saturating_sub(CHUNKS_FREED_PER_TICK);
        self.discarded.truncate(kept);
    }

    fn filters(&mut self) -> impl Iterator<Item = &mut Filter> {
        let gates = self.by_db.values_mut().flat_map(PrefixMap::values_mut);
        gates.flat_map(Gate::filters)
    }

    /// A deposed primary can go on acknowledging invalidations for a while, and a gate built here
    /// meanwhile lacks those ids. Such a gate expires as soon as a lost NULL marker would.
    pub fn promoted(&mut self, now: Ms) {
        self.promoted_at = Some(now);
    }

    fn trusted_until(&self, now: Ms) -> Ms {
        let recent = self.promoted_at.filter(|at| now < at + MINUTE / 2);
        recent.map_or(Ms::MAX, |at| at + MINUTE)
    }

    /// Throws away a filter that was offered ids and did not take them.
    pub fn fail_add(&mut self, build: u64) {
        self.open(OpenReason::Add, |_, other| other.id == build);
    }

    pub fn expire(&mut self, now: Ms) {
        self.open(OpenReason::Expired, |_, build| build.ends_at <= now);
        self.open(OpenReason::Lapsed, |_, build| build.has_lapsed(now));
    }

    pub(super) fn swap_databases(&mut self, first: u32, second: u32) {
        if first != second {
            self.open(OpenReason::SwapDb, |db, _| db == first || db == second);
        }
    }

    /// Rows may have been inserted under the prefix, so no filter so far may reject a key there.
    pub(super) fn exempt(&mut self, purged: Key) {
        let Some(gates) = self.by_db.get_mut(&purged.db) else {
            return;
        };
        let mut unfit = Vec::new();
        for position in 0..gates.len() {
            let is_whole = gates.prefix(position).starts_with(purged.name);
            let is_part = purged.name.starts_with(gates.prefix(position));
            let gate = &mut gates[position];
            for build in gate.builds_mut() {
                let is_new_part = is_part && !build.exempts(purged.name);
                if is_whole || is_new_part && build.exempt.len() == MAX_EXEMPT_PREFIXES {
                    unfit.push(build.id);
                } else if is_new_part {
                    build.exempt.push(purged.name.into());
                }
            }
        }
        if !unfit.is_empty() {
            self.open(OpenReason::Purge, |_, build| unfit.contains(&build.id));
        }
    }

    pub(super) fn open_slots(&mut self, moved: &SlotSet) {
        self.open(OpenReason::Slots, |_, build| {
            build
                .slots
                .as_ref()
                .is_some_and(|slots| slots.overlaps(moved))
        });
    }

    /// An audit's load found a row: if its gate still rejects the key, a writer has bypassed it.
    pub(super) fn audit_found(&mut self, key: Key, id: Fingerprint, now: Ms) {
        if let Some(gate) = Self::judge_of(&mut self.by_db, key)
            && gate.judge(key.name, id.of_name, now) == Verdict::Reject
        {
            let judge = gate.sealed.as_ref().map(|build| build.id);
            self.open(OpenReason::Audit(key.name.into()), |_, build| {
                Some(build.id) == judge
            });
        }
    }

    /// Throws away the filters, sealed or being built, that `unfit` picks.
    pub(super) fn open(&mut self, reason: OpenReason, unfit: impl Fn(u32, &Build) -> bool) {
        let mut discarded = Vec::new();
        for (&db, gates) in &mut self.by_db {
            for position in 0..gates.len() {
                let gate = &mut gates[position];
                discarded.extend(gate.building.take_if(|build| unfit(db, build)));
                if let Some(sealed) = gate.sealed.take_if(|build| unfit(db, build)) {
                    discarded.push(sealed);
                    gate.reason = reason.clone();
                    self.opened.push(Opened {
                        db,
                        prefix: gates.prefix(position).into(),
                        reason: reason.clone(),
                    });
                }
            }
        }
        self.discard(discarded);
    }

    /// How many more bytes the gates may take.
    fn room(&self) -> u64 {
        let held = self.bytes();
        let room = self.max_bytes.saturating_sub(held);
        let Some(limit) = (self.memory_limit)() else {
            return room;
        };
        // A cache that evicts is always full, so there a gate may push entries out.
        let free = if limit.evicts {
            u64::MAX
        } else {
            let builds = self.all().flat_map(Gate::builds);
            let to_come: u64 = builds.map(|build| build.filter.bytes_to_come()).sum();
            let to_go: usize = self
                .discarded
                .iter()
                .map(|chunk| size_of_val(&**chunk))
                .sum();
            (limit.max + to_go as u64).saturating_sub(limit.used + to_come)
        };
        room.min(free).min((limit.max / 2).saturating_sub(held))
    }

    #[cold]
    fn grow(&mut self) {
        let mut room = self.room();
        self.is_allocating = true;
        for filter in self.filters() {
            match filter.wanted_layer() {
                Some(layer) if layer.bytes() <= room => {
                    room -= layer.bytes();
                    filter.grow(layer);
                }
                Some(_) => filter.put_off_growing(),
                None => {}
            }
        }
    }
}
