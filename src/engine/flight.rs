//! Flights, and the indexes that find them by key and by deadline.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::{Index, IndexMut},
};

use foldhash::HashMap;
use slab::Slab;

use super::{
    ClientId, Engine, Fingerprint, Key, MINUTE, Ms, SECOND,
    answer::{Answer, RetryReason, Ticket},
    entry::{Effect, Found, Header, State},
    lease::Lease,
    policy::PolicyId,
    waiters::Waiter,
};

pub type FlightId = u32;

/// How long a lapsed lease may still fill.
pub const LATE_FILL: Ms = MINUTE;
/// Added whenever a key's expiry is extended, so that a herd extends it once.
const EXPIRY_SLACK: Ms = 5 * SECOND;
/// Placeholders that may await their removal. It exceeds the largest batch.
const MAX_LITTER: usize = 20_000;

/// Where a flight is filed. `settle` derives it from the rest of the flight.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Nowhere,
    /// Its lease lapses at this time.
    Held(Ms),
    /// This reader is next in line for its lease.
    Queued(Ticket),
    /// Kept until this time for a backoff or a late fill.
    Idle(Ms),
}

pub struct Flight {
    pub db: u32,
    pub name: Box<[u8]>,
    pub fingerprint: Fingerprint,
    pub policy: PolicyId,
    pub generation: u64,
    /// False once the key is known to have lost `generation`.
    pub current: bool,
    pub key_expires_at: Ms,
    pub holder: Option<Lease>,
    /// Leases that may still fill, oldest first.
    pub lapsed: VecDeque<Lease>,
    pub newest_lease: u64,
    /// Leases with a lower serial were given before a `SOFTDEL`.
    pub softened_below: u64,
    pub backoff_until: Ms,
    pub waiters: BTreeMap<Ticket, Waiter>,
    /// Readers that had to wait or retry, and are not yet in the policy's ranking.
    pub awaited: u64,
    place: Place,
}

impl Flight {
    pub fn key(&self) -> Key<'_> {
        Key {
            db: self.db,
            name: &self.name,
        }
    }

    /// Keeps the key alive for a lease that ends at `until`, and for its late fill.
    pub fn outlive(&mut self, until: Ms) -> Effect {
        if self.current && self.key_expires_at < until + LATE_FILL {
            self.key_expires_at = until + LATE_FILL + EXPIRY_SLACK;
            Effect::Extend(self.key_expires_at)
        } else {
            Effect::None
        }
    }

    /// What a command on this flight's key does to it, now that the flight has ended.
    pub fn clean_up(&self, found: &Found, now: Ms) -> Effect {
        if self.current && found.state(now) == State::Unusable {
            Effect::Delete
        } else {
            Effect::None
        }
    }
}

/// A placeholder whose flight ended while no command was on its key.
pub struct Litter {
    db: u32,
    name: Box<[u8]>,
    generation: u64,
}

impl Litter {
    pub fn key(&self) -> Key<'_> {
        Key {
            db: self.db,
            name: &self.name,
        }
    }
}

#[derive(Default)]
pub struct Flights {
    /// Boxed, so that growing the slab moves little.
    all: Slab<Box<Flight>>,
    current: HashMap<Fingerprint, FlightId>,
    /// Flights that had waiters when they stopped being current.
    superseded: BTreeSet<(Fingerprint, FlightId)>,
    pub held: BTreeSet<(Ms, FlightId)>,
    pub idle: BTreeSet<(Ms, FlightId)>,
    /// Policies whose queue is not empty.
    pub queueing: BTreeSet<PolicyId>,
    pub holders: BTreeSet<(ClientId, FlightId)>,
    pub waits: BTreeSet<(Ms, Ticket)>,
    /// Flights whose `awaited` is not 0.
    pub unranked: BTreeSet<FlightId>,
    pub lapsed_leases: usize,
    pub litter: VecDeque<Litter>,
}

impl Flights {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn get(&self, id: FlightId) -> Option<&Flight> {
        self.all.get(id as usize).map(|flight| &**flight)
    }

    /// The key's flight, which may have stopped being current unseen.
    pub fn last_current(&self, fingerprint: Fingerprint) -> Option<FlightId> {
        self.current.get(&fingerprint).copied()
    }

    pub fn superseded(&self, fingerprint: Fingerprint) -> impl Iterator<Item = FlightId> {
        let of_key = (fingerprint, 0)..=(fingerprint, FlightId::MAX);
        self.superseded.range(of_key).map(|&(_, id)| id)
    }

    pub fn held_by(&self, client: ClientId) -> impl Iterator<Item = FlightId> {
        self.holders
            .range((client, 0)..=(client, FlightId::MAX))
            .map(|&(_, id)| id)
    }

    pub fn drop_litter(&mut self, ended: Option<Box<Flight>>) {
        if let Some(flight) =
            ended.filter(|flight| flight.current && self.litter.len() < MAX_LITTER)
        {
            self.litter.push_back(Litter {
                db: flight.db,
                name: flight.name,
                generation: flight.generation,
            });
        }
    }
}

impl Index<FlightId> for Flights {
    type Output = Flight;

    fn index(&self, id: FlightId) -> &Flight {
        &self.all[id as usize]
    }
}

impl IndexMut<FlightId> for Flights {
    fn index_mut(&mut self, id: FlightId) -> &mut Flight {
        &mut self.all[id as usize]
    }
}

impl Engine {
    /// Opens a flight for a key that has no current one, unless the cap forbids it. A usable entry
    /// keeps its generation; any other key needs the placeholder that is returned.
    pub(super) fn open_flight(
        &mut self,
        key: Key,
        fingerprint: Fingerprint,
        policy: PolicyId,
        found: &Found,
        now: Ms,
    ) -> Option<(FlightId, Option<Header>)> {
        if self.flights.len() >= self.max_flights {
            let &(_, abandoned) = self
                .flights
                .idle
                .first()
                .filter(|_| self.flights.litter.len() < MAX_LITTER)?;
            let ended = self.end_flight(abandoned, now);
            self.flights.drop_litter(Some(ended));
        }
        let (header, placeholder) = match found {
            Found::Entry(header) if found.state(now) != State::Unusable => (*header, None),
            _ => {
                let header = Header::placeholder(self.next_serial());
                (header, Some(header))
            }
        };
        let id = self.flights.all.insert(Box::new(Flight {
            db: key.db,
            name: key.name.into(),
            fingerprint,
            policy,
            generation: header.generation,
            current: true,
            key_expires_at: header.usable_until,
            holder: None,
            lapsed: VecDeque::new(),
            newest_lease: 0,
            softened_below: 0,
            backoff_until: 0,
            waiters: BTreeMap::new(),
            awaited: 0,
            place: Place::Nowhere,
        })) as FlightId;
        self.flights.current.insert(fingerprint, id);
        Some((id, placeholder))
    }

    /// The key's current flight, brought up to date.
    pub(super) fn current_flight(
        &mut self,
        fingerprint: Fingerprint,
        found: &Found,
        now: Ms,
    ) -> Option<FlightId> {
        let id = self.flights.last_current(fingerprint)?;
        self.catch_up(id, found, now);
        self.flights.last_current(fingerprint)
    }

    /// Applies what has happened to a flight unseen: a write to its key, or its lease running out.
    /// The flight may end.
    pub(super) fn catch_up(&mut self, id: FlightId, found: &Found, now: Ms) {
        let flight = &self.flights[id];
        if flight.current && found.generation() != Some(flight.generation) {
            self.supersede(id, now);
        }
        if self
            .flights
            .get(id)
            .is_some_and(|flight| matches!(flight.place, Place::Held(until) if until <= now))
        {
            self.time_out_lease(id, now);
        }
    }

    /// The key was invalidated. The flight stays only for its holder to answer its waiters.
    pub(super) fn supersede(&mut self, id: FlightId, now: Ms) {
        let flight = &mut self.flights[id];
        flight.current = false;
        let (fingerprint, awaited) = (flight.fingerprint, !flight.waiters.is_empty());
        self.flights.current.remove(&fingerprint);
        if awaited {
            self.flights.superseded.insert((fingerprint, id));
        }
        self.settle_unattended(id, now);
    }

    /// Files a flight after a change. If nothing is left to wait for, ends it and returns it.
    #[must_use]
    pub(super) fn settle(&mut self, id: FlightId, now: Ms) -> Option<Box<Flight>> {
        let flight = &self.flights[id];
        let wanted_until = flight
            .backoff_until
            .max(flight.lapsed.back().map_or(0, |lease| lease.ends_at));
        let place = match (&flight.holder, flight.waiters.first_key_value()) {
            (Some(lease), _) => Place::Held(lease.ends_at),
            (None, Some((&first, _))) if flight.current => Place::Queued(first),
            (None, None) if flight.current && now < wanted_until => Place::Idle(wanted_until),
            _ => return Some(self.end_flight(id, now)),
        };
        self.file(id, place);
        None
    }

    /// Settles a flight whose key the running command may not write.
    pub(super) fn settle_unattended(&mut self, id: FlightId, now: Ms) {
        let ended = self.settle(id, now);
        self.flights.drop_litter(ended);
    }

    /// Forgets a flight and its tokens. Readers that still wait are told to ask again.
    pub(super) fn end_flight(&mut self, id: FlightId, now: Ms) -> Box<Flight> {
        self.take_holder(id);
        self.answer_waiters(id, Answer::Retry(0, RetryReason::Loading), None);
        self.file(id, Place::Nowhere);
        self.rank_awaited(id, now);
        let flight = self.flights.all.remove(id as usize);
        self.flights.lapsed_leases -= flight.lapsed.len();
        if flight.current {
            self.flights.current.remove(&flight.fingerprint);
        } else {
            self.flights.superseded.remove(&(flight.fingerprint, id));
        }
        flight
    }

    /// Moves a flight's count of readers into its policy's ranking.
    pub(super) fn rank_awaited(&mut self, id: FlightId, now: Ms) {
        self.flights.unranked.remove(&id);
        let flight = &mut self.flights[id];
        let readers = std::mem::take(&mut flight.awaited);
        let most_awaited = &mut self.policies[flight.policy].stats.most_awaited;
        most_awaited.offer(flight.key(), readers, u64::saturating_add, now);
    }

    fn file(&mut self, id: FlightId, place: Place) {
        let flights = &mut self.flights;
        let previous = std::mem::replace(&mut flights[id].place, place);
        if previous == place {
            return;
        }
        let policy = flights[id].policy;
        let queue = &mut self.policies[policy].budget.queue;
        match previous {
            Place::Nowhere => false,
            Place::Held(until) => flights.held.remove(&(until, id)),
            Place::Queued(first) => {
                queue.remove(&first) && queue.is_empty() && flights.queueing.remove(&policy)
            }
            Place::Idle(until) => flights.idle.remove(&(until, id)),
        };
        match place {
            Place::Nowhere => false,
            Place::Held(until) => flights.held.insert((until, id)),
            Place::Queued(first) => queue.insert(first) && flights.queueing.insert(policy),
            Place::Idle(until) => flights.idle.insert((until, id)),
        };
    }

    /// Counts every load and queued reader again, under the policy that now governs its key.
    pub(super) fn regroup_flights(&mut self) {
        self.policies
            .values_mut()
            .for_each(|policy| policy.budget.clear());
        self.flights.queueing.clear();
        for (_, flight) in &mut self.flights.all {
            flight.policy = self.policies.longest(&flight.name).unwrap_or_default();
            let budget = &mut self.policies[flight.policy].budget;
            if let Some(lease) = &flight.holder {
                budget.add_lease(lease.load);
            } else if let Place::Queued(first) = flight.place {
                budget.queue.insert(first);
                self.flights.queueing.insert(flight.policy);
            }
        }
        for policy in self.policies.values_mut() {
            policy.breaker.abandon(|probe| !policy.budget.has(probe));
        }
    }

    /// Forgets all flights, trusting no index but the list of waiters: it also runs after a panic.
    pub(super) fn drop_flights(&mut self) {
        for (_, ticket) in std::mem::take(&mut self.flights).waits {
            self.post(ticket, Answer::Retry(0, RetryReason::Loading), None);
        }
        self.regroup_flights();
    }

    /// Gives back the tables that a flood of flights has grown.
    pub(super) fn shrink_when_idle(&mut self) {
        if self.flights.all.is_empty()
            && self.flights.litter.is_empty()
            && self.flights.all.capacity() > 1024
        {
            self.drop_flights();
            self.outbox.shrink_to_fit();
        }
    }

    pub fn next_litter(&mut self) -> Option<Litter> {
        self.flights.litter.pop_front()
    }

    /// Whether the key still holds that placeholder, and nobody needs it.
    pub fn should_sweep(&self, litter: &Litter, found: &Found, now: Ms) -> bool {
        let key = litter.key();
        found.generation() == Some(litter.generation)
            && found.state(now) == State::Unusable
            && self.flights.last_current(self.fingerprint(key)).is_none()
            && self.settled_since(key.name).is_some()
    }
}
