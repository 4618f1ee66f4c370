//! All the gates of a server: building them, teaching them, opening them, and their memory.

use std::collections::BTreeMap;

use super::{
    Engine, Key, MINUTE, Ms,
    filter::{Filter, Shape},
    gate::{BUILD_TIMEOUT, Build, Gate, OpenReason, Verdict},
    prefix::PrefixMap,
    slots::SlotSet,
};

pub const MAX_GATES: usize = 1024;
pub const DEFAULT_MAX_GATE_BYTES: u64 = 512 << 20;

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
    pub opened: Vec<Opened>,
    promoted_at: Option<Ms>,
}

impl Gates {
    pub(super) fn new(memory_limit: fn() -> Option<MemoryLimit>) -> Self {
        Self {
            by_db: BTreeMap::new(),
            max_bytes: DEFAULT_MAX_GATE_BYTES,
            memory_limit,
            opened: Vec::new(),
            promoted_at: None,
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

    fn named(&mut self, prefix: Key) -> Option<&mut Gate> {
        self.by_db.get_mut(&prefix.db)?.get_mut(prefix.name)
    }

    /// The gate with the longest prefix. An open one counts too: a shorter prefix never scanned
    /// its ids.
    #[inline]
    pub(super) fn judge_of(&mut self, key: Key) -> Option<&mut Gate> {
        let gates = self.by_db.get_mut(&key.db)?;
        gates.longest(key.name).map(|position| &mut gates[position])
    }

    pub(super) fn verdict(&mut self, key: Key, hash: u64, now: Ms) -> Verdict {
        self.judge_of(key)
            .map_or(Verdict::NoGate, |gate| gate.judge(key.name, hash, now))
    }

    pub(super) fn teach(&mut self, key: Key, hash: u64) {
        let mut full = false;
        if let Some(gates) = self.by_db.get_mut(&key.db) {
            gates.each_match(key.name, |gate| full |= gate.teach(hash));
        }
        if full {
            self.grow();
        }
    }

    pub fn seal(&mut self, prefix: Key, build: u64, now: Ms) -> Result<(), GateError> {
        let (gate, mut build) = self.take_build(prefix, build)?;
        build.ends_at = build.trusted_until.min(now + build.ttl);
        gate.sealed = Some(build);
        Ok(())
    }

    pub fn abort(&mut self, prefix: Key, build: u64) -> Result<(), GateError> {
        self.take_build(prefix, build)?;
        self.prune();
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
        let existed = self.named(prefix).map(std::mem::take).is_some();
        self.prune();
        existed
    }

    fn prune(&mut self) {
        self.by_db.retain(|_, gates| {
            if gates.iter().any(|(_, gate)| gate.was_never_built()) {
                gates.retain(|_, gate| !gate.was_never_built());
            }
            gates.len() > 0
        });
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
    }

    pub fn swap_databases(&mut self, first: u32, second: u32) {
        if first != second {
            self.open(OpenReason::SwapDb, |db, _| db == first || db == second);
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
    pub(super) fn audit_found(&mut self, key: Key, hash: u64, now: Ms) {
        if self.verdict(key, hash, now) == Verdict::Reject {
            let judge = self
                .judge_of(key)
                .and_then(|gate| gate.sealed.as_ref())
                .map(|build| build.id);
            self.open(OpenReason::Audit(key.name.into()), |_, build| {
                Some(build.id) == judge
            });
        }
    }

    /// Throws away the filters, sealed or being built, that `unfit` picks.
    pub(super) fn open(&mut self, reason: OpenReason, unfit: impl Fn(u32, &Build) -> bool) {
        for (&db, gates) in &mut self.by_db {
            for position in 0..gates.len() {
                let gate = &mut gates[position];
                gate.building.take_if(|build| unfit(db, build));
                if gate.sealed.take_if(|build| unfit(db, build)).is_some() {
                    gate.reason = reason.clone();
                    self.opened.push(Opened {
                        db,
                        prefix: gates.prefix(position).into(),
                        reason: reason.clone(),
                    });
                }
            }
        }
        self.prune();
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
            limit.max.saturating_sub(limit.used)
        };
        room.min(free).min((limit.max / 2).saturating_sub(held))
    }

    #[cold]
    fn grow(&mut self) {
        let mut room = self.room();
        for filter in self
            .by_db
            .values_mut()
            .flat_map(PrefixMap::values_mut)
            .flat_map(Gate::filters)
        {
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

impl Engine {
    /// Starts a build, and returns its id.
    pub fn begin_gate(
        &mut self,
        prefix: Key,
        shape: Shape,
        ttl: Ms,
        now: Ms,
    ) -> Result<u64, GateError> {
        let gates = &mut self.gates;
        gates.expire(now);
        let gate_count = gates.all().count();
        let is_new = match gates.named(prefix) {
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
        let (needed, room) = (shape.bytes(), gates.room());
        if needed > room {
            return Err(GateError::NoMemory { needed, room });
        }
        if is_new {
            let in_db = gates.by_db.entry(prefix.db).or_default();
            in_db.extend([(prefix.name.into(), Gate::default())]);
        }
        let id = self.next_serial();
        let build = Build {
            id,
            filter: Filter::new(shape, rand::Rng::random(&mut self.rng)),
            slots: self
                .cluster
                .as_ref()
                .map(|cluster| Box::new(cluster.settled.clone())),
            ttl,
            trusted_until: self.gates.trusted_until(now),
            ends_at: now + BUILD_TIMEOUT,
        };
        self.gates.named(prefix).ok_or(GateError::NoBuild)?.building = Some(build);
        Ok(id)
    }

    /// Adds ids to a build, sealed or not, and returns how many were new to it. The gate's other
    /// filter learns them too, since an id that was acknowledged is never rejected.
    pub fn add_to_gate<'a>(
        &mut self,
        prefix: Key,
        build: u64,
        ids: impl Iterator<Item = &'a [u8]>,
        now: Ms,
    ) -> Result<u64, GateError> {
        let ids_known = |gates: &mut Gates| {
            let gate = gates.named(prefix).ok_or(GateError::NoBuild)?;
            if let Some(building) = gate
                .building
                .as_mut()
                .filter(|building| building.id == build)
            {
                building.ends_at = now + BUILD_TIMEOUT;
            }
            let ours = gate
                .sealed
                .iter()
                .chain(&gate.building)
                .find(|other| other.id == build);
            ours.map(|ours| ours.filter.ids()).ok_or(GateError::NoBuild)
        };
        let before = ids_known(&mut self.gates)?;
        let mut key = prefix.name.to_vec();
        for id in ids {
            key.truncate(prefix.name.len());
            key.extend_from_slice(id);
            let hash = self
                .fingerprint(Key {
                    name: &key,
                    ..prefix
                })
                .hash;
            if self
                .gates
                .named(prefix)
                .is_some_and(|gate| gate.teach(hash))
            {
                self.gates.grow();
            }
        }
        Ok(ids_known(&mut self.gates)? - before)
    }
}
