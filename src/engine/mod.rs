//! The rules. What a key holds, a request and the time go in; an answer and an effect on the key
//! come out. Nothing here touches the server or a clock, so it all runs in a simulator.
//!
//! [`Engine`] only composes these parts. Each keeps its state to itself, and uses only those below.
//!
//! | Part | Keeps |
//! |---|---|
//! | `flights` | the loads in progress, with their leases, waiters, inboxes and deadlines |
//! | [`policies`] | each prefix's rules, budget, breaker and counters |
//! | `markers` | the NULL markers, oldest first |
//! | [`purges`] | the purges that are recent or not yet swept, and the keys of each tag |
//! | [`gates`] | the Bloom filters of ids that exist |
//! | [`followers`] | how far each follower of a database's log has come |
//! | `lag`, [`slots`] | when keys were last written, and for which keys that can be known |
//!
//! The caller also owes it a timer: after any call that takes a [`Now`], ask [`Engine::next_tick`].

pub mod answer;
pub mod entry;
mod flights;
mod follow;
pub mod followers;
pub mod gates;
pub mod ids;
pub mod inbox;
pub mod inspect;
mod lag;
pub mod limits;
mod markers;
pub mod pattern;
pub mod policies;
mod prefix;
pub mod purge;
pub mod purges;
pub mod read;
mod scrap;
pub mod slots;
pub mod time;
pub mod write;

use rand::{Rng, SeedableRng, rngs::SmallRng};

use self::{
    answer::{Delivery, Ticket, Token},
    entry::Keyspace,
    flights::{Context, Flights},
    followers::Followers,
    gates::{GateError, Gates, MemoryLimit, filter::Shape, gate::OpenReason},
    ids::{Fingerprinter, Serials},
    lag::RecentWrites,
    limits::Limits,
    markers::Markers,
    policies::{Declared, Policies, TooManyPolicies, settings::Settings},
    purge::Drain,
    purges::Purges,
    scrap::Scrap,
    slots::{SlotSet, Slots, slot_of},
};
pub use self::{
    ids::{ClientId, Key, LoadId},
    time::{DAY, HOUR, MINUTE, Ms, Now, SECOND},
};

/// About a millisecond's worth of each.
const MARKERS_PER_TICK: usize = 800;
const SCRAP_PER_TICK: usize = 8000;

pub struct Engine {
    pub followers: Followers,
    pub gates: Gates,
    pub limits: Limits,
    flights: Flights,
    policies: Policies,
    markers: Markers,
    purges: Purges,
    drain: Drain,
    is_indexed: bool,
    recent: RecentWrites,
    slots: Slots,
    scrap: Scrap,
    serials: Serials,
    fingerprinter: Fingerprinter,
    node: u64,
}

impl Engine {
    pub fn new(seed: u64, memory_limit: fn() -> Option<MemoryLimit>, now: Now) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let fingerprinter = Fingerprinter { seed: rng.random() };
        Self {
            followers: Followers::default(),
            gates: Gates::new(memory_limit, fingerprinter),
            limits: Limits::default(),
            flights: Flights::default(),
            policies: Policies::new(rng.random()),
            markers: Markers::default(),
            purges: Purges::default(),
            drain: Drain::default(),
            is_indexed: true,
            recent: RecentWrites::new(now.steady),
            slots: Slots::default(),
            scrap: Scrap::default(),
            serials: Serials::new(rng.random()),
            fingerprinter,
            node: rng.random(),
        }
    }

    #[inline]
    fn flights(&mut self, now: Now) -> (&mut Flights, Context<'_>) {
        let context = Context {
            policies: &mut self.policies,
            purges: &self.purges,
            recent: &self.recent,
            slots: &self.slots,
            limits: &self.limits,
            serials: &self.serials,
            fingerprinter: self.fingerprinter,
            now,
        };
        (&mut self.flights, context)
    }

    /// Does some of the work that is due, and ends up to `waits` that have run out.
    pub fn tick(&mut self, keys: &mut dyn Keyspace, waits: usize, now: Now) {
        let (flights, cx) = &mut self.flights(now);
        flights.tick(cx, keys, waits);
        if keys.may_write() {
            let max_bytes = self.limits.marker_bytes();
            (self.markers).sweep(keys, &self.slots, max_bytes, MARKERS_PER_TICK, now.steady);
        }
        self.purges.index.check(keys);
        self.gates.tick();
        self.scrap.free(SCRAP_PER_TICK);
    }

    /// The steady time at which `tick` must next run. `may_write` is asked only if it matters.
    pub fn next_tick(&mut self, may_write: impl Fn() -> bool, now: Now) -> Option<Ms> {
        if self.gates.needs_tick()
            || self.purges.index.needs_check()
            || !self.scrap.is_empty()
            || self.markers.needs_sweep(self.limits.marker_bytes()) && may_write()
        {
            return Some(now.steady);
        }
        let (flights, cx) = &mut self.flights(now);
        flights.next_tick(cx, may_write)
    }

    /// Chores with no deadline, for the server's own periodic timer.
    pub fn tidy(&mut self, now: Now) {
        self.flights.tidy();
        self.policies.tidy(now.steady);
        self.markers.tidy(now.steady);
        self.purges.tidy(self.limits.history_bytes(), now.steady);
        self.gates.expire(now.steady);
        self.recent.tidy(self.limits.lag_bytes(), now.steady);
    }

    pub fn next_delivery(&mut self) -> Option<Delivery> {
        self.flights.next_delivery()
    }

    /// Forgets a waiter whose connection was closed or unblocked.
    pub fn cancel(&mut self, ticket: Ticket, now: Now) {
        let (flights, cx) = &mut self.flights(now);
        flights.cancel(cx, ticket);
    }

    /// Takes back a lease that never reached its reader.
    pub fn withdraw(&mut self, token: Token, now: Now) {
        let (flights, cx) = &mut self.flights(now);
        flights.withdraw(cx, token);
    }

    /// A connection has closed: the leases bound to it lapse, and its others count as abandoned.
    pub fn disconnect(&mut self, client: ClientId, now: Now) {
        let (flights, cx) = &mut self.flights(now);
        flights.disconnect(cx, client);
        self.followers.disconnect(client);
    }

    /// The server has dropped a key for want of memory.
    pub fn evicted(&mut self, key: Key, now: Now) {
        let key = self.fingerprinter.of(key);
        self.markers.forget(key);
        let (flights, cx) = &mut self.flights(now);
        flights.evict(cx, key);
    }

    /// Forgets what held only while this node saw every write.
    pub fn reset(&mut self, reason: OpenReason, now: Now) {
        self.node = self.serials.next();
        self.flights.forget_all(&mut self.scrap);
        self.policies.forget_loads(&mut self.scrap);
        self.markers.forget_all(&mut self.scrap);
        self.gates.open(reason, |_, _| true);
        self.followers = Followers::default();
        self.recent.forget(now.steady);
    }

    /// Takes in the slots that are `settled` here now, and those that may have been `disturbed`
    /// since the last call, whatever they look like now.
    pub fn update_slots(&mut self, settled: SlotSet, disturbed: &SlotSet, now: Now) {
        if let Some(changed) = self.slots.update(settled, disturbed, now.steady) {
            self.gates.open_slots(&changed);
            // The server does not redirect blocked readers, and their fill may now go elsewhere.
            let (flights, cx) = &mut self.flights(now);
            flights.dismiss(cx, |key| changed.contains(slot_of(key)));
            flights.inboxes_mut().alert(|slot| changed.contains(slot));
        }
    }

    /// Whether the gate needs a build that nobody has begun.
    pub fn gate_is_due(&mut self, prefix: Key, now: Now) -> bool {
        self.gates.is_due(prefix, self.slots.settled(), now.steady)
    }

    /// Starts a build, and returns its id.
    pub fn begin_gate(
        &mut self,
        prefix: Key,
        plan: (Shape, Ms),
        now: Now,
    ) -> Result<u64, GateError> {
        let id = self.serials.next();
        (self.gates).begin(prefix, id, plan, self.slots.settled(), now.steady)?;
        Ok(id)
    }

    pub fn declared_policies(&self) -> impl Iterator<Item = (&[u8], &Settings)> {
        self.policies.declared()
    }

    pub fn declared_policy(&self, prefix: &[u8]) -> Option<&Settings> {
        self.policies.get(prefix)
    }

    /// Declares the `changed` policies, and keeps those of the others that `keep` accepts.
    pub fn change_policies(
        &mut self,
        changed: Declared,
        keep: impl Fn(&[u8]) -> bool,
        now: Now,
    ) -> Result<(), TooManyPolicies> {
        self.policies.change(changed, keep)?;
        let (flights, cx) = &mut self.flights(now);
        flights.regroup(cx);
        Ok(())
    }
}
