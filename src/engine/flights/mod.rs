//! Flights: the loads in progress, with their leases and waiters.
//!
//! A lease on a missing key writes a *placeholder* with a new *generation*. The flight is *current*
//! for as long as the key still has that generation. Whatever deletes or overwrites the key, Guard's
//! command or not, thereby ends that, and only a current flight's fill is stored.
//!
//! A flight is edited only inside [`Flights::change`], which then works out what it is waiting for,
//! files it there, and ends it if that is nothing.

mod by_key;
mod flight;
mod inboxes;
mod index;
mod leases;
mod room;
mod seek;
mod tickets;
mod timer;
mod visit;

use slab::Slab;

use self::{
    by_key::{ByKey, Ids},
    flight::{Aside, Flight, Standing},
    index::{Filing, Holding, Index, Stage, Usage},
    room::Litter,
    visit::{Visit, Waiting},
};
pub use self::{
    flight::Terms,
    leases::Presented,
    seek::{Purpose, Request, Sought},
};
use super::{
    answer::{Answer, Delivery},
    entry::{Effect, Found},
    ids::{Fingerprint, Fingerprinter, FlightId, Key, PolicyId, Serials},
    lag::RecentWrites,
    limits::Limits,
    policies::Policies,
    purges::Purges,
    scrap::Scrap,
    slots::Slots,
    time::{Ms, Now},
};

/// Flights of one key beside its current one.
const MAX_SUPERSEDED: usize = 16;

/// The rest of the engine, as flights need it.
pub struct Context<'a> {
    pub policies: &'a mut Policies,
    pub purges: &'a Purges,
    pub recent: &'a RecentWrites,
    pub slots: &'a Slots,
    pub limits: &'a Limits,
    pub serials: &'a Serials,
    pub fingerprinter: Fingerprinter,
    pub now: Now,
}

impl Context<'_> {
    /// When the key was last written, or later.
    pub fn last_write(&self, key: Key, id: Fingerprint) -> Ms {
        let settled_since = self.slots.settled_since(key.name);
        settled_since.map_or(self.now.steady, |since| {
            since.max(self.recent.last(id.of_name))
        })
    }
}

struct Filed {
    flight: Flight,
    filing: Option<Filing>,
}

/// What is known of a key's flights.
#[derive(Default)]
pub struct Progress {
    pub lease_left: Ms,
    pub backoff_left: Ms,
    pub waiters: usize,
}

#[derive(Default)]
pub struct Flights {
    /// Boxed, so that growing the slab moves little.
    all: Slab<Box<Filed>>,
    by_key: ByKey,
    index: Index,
    waiting: Waiting,
    litter: Litter,
    /// After a change of policies, the first flight that may still count against the wrong one.
    regrouping: Option<usize>,
}

impl Flights {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn bytes(&self) -> usize {
        self.index.bytes()
    }

    /// Of the placeholders that await their removal.
    pub fn litter_bytes(&self) -> usize {
        self.litter.bytes()
    }

    pub fn waiters(&self) -> usize {
        self.waiting.tickets.len()
    }

    pub fn waiters_of(&self, policy: PolicyId) -> usize {
        self.index.usage_of(policy).waiters
    }

    /// Keys that wait for a lease outside the budget's queue.
    pub fn aside_of(&self, policy: PolicyId) -> usize {
        self.index.usage_of(policy).aside
    }

    pub fn progress(&self, key: Fingerprint, found: &Found, now: Ms) -> Progress {
        let mut progress = Progress::default();
        for (_, flight) in self.of_key(key) {
            progress.waiters += flight.waiters.len();
            if flight.claims().is_some() && flight.claims() == found.generation() {
                let ends_at = flight.holder.map_or(0, |lease| lease.ends_at);
                progress.lease_left = ends_at.saturating_sub(now);
                progress.backoff_left = flight.backoff_until.saturating_sub(now);
            }
        }
        progress
    }

    pub fn next_delivery(&mut self) -> Option<Delivery> {
        self.waiting.outbox.pop_front()
    }

    /// The key is being deleted, or overwritten with something that `answers` all who wait.
    pub fn invalidate(
        &mut self,
        cx: &mut Context,
        key: Fingerprint,
        answers: Option<(Answer, Option<&[u8]>)>,
    ) {
        self.each_of_key(key, |flights, id| {
            flights.change(cx, id, |visit| {
                answers.inspect(|&(answer, value)| visit.answer_all(answer, value));
                visit.lose_key(Standing::Superseded);
            });
        });
    }

    pub fn evict(&mut self, cx: &mut Context, key: Fingerprint) {
        if let Some(id) = self.current(key) {
            self.change(cx, id, |visit| visit.lose_key(Standing::Evicted));
        }
    }

    /// Marks the leases before a serial as older than a `SOFTDEL`. If the key has any, says when it
    /// expires.
    pub fn soften(
        &mut self,
        cx: &mut Context,
        key: Fingerprint,
        found: &Found,
        serial: u64,
    ) -> Option<Ms> {
        let id = self.catch_up_key(cx, key, found)?;
        self.soften_below(key, serial);
        let flight = self.get(id)?;
        flight.claims().map(|_| flight.key_expires_at)
    }

    /// Only the marking, which has no bearing on where a flight is filed.
    pub fn soften_below(&mut self, key: Fingerprint, serial: u64) {
        if let Some(id) = self.current(key) {
            let flight = &mut self.all[id as usize].flight;
            flight.softened_below = serial.max(flight.softened_below);
            if flight.softened_since < flight.newest_lease {
                flight.softened_since = serial;
            }
        }
    }

    /// Forgets all flights, trusting no index but the list of waiters: it also runs after a panic.
    pub fn forget_all(&mut self, scrap: &mut Scrap) {
        let old = std::mem::take(self);
        self.waiting.outbox = old.waiting.outbox;
        self.waiting.inboxes = old.waiting.inboxes.forget_all(scrap);
        let blocked = (old.waiting.tickets.iter()).filter(|(_, seat)| seat.is_blocked);
        let dismissed = blocked.map(|(&ticket, _)| Delivery {
            ticket,
            answer: Answer::ASK_AGAIN,
            value: None,
        });
        self.waiting.outbox.extend(dismissed);
        scrap.add(old.waiting.tickets);
        scrap.add(old.all);
        old.by_key.scrap(scrap);
        old.index.scrap(scrap);
        old.litter.scrap(scrap);
    }

    fn get(&self, id: FlightId) -> Option<&Flight> {
        self.all.get(id as usize).map(|filed| &filed.flight)
    }

    fn stage(&self, id: FlightId) -> Option<Stage> {
        Some(self.all.get(id as usize)?.filing?.stage)
    }

    /// At most one is current.
    fn of_key(&self, key: Fingerprint) -> impl Iterator<Item = (FlightId, &Flight)> {
        (self.by_key.get(key).iter()).map(|&id| (id, &self.all[id as usize].flight))
    }

    /// `act` may end the flight.
    fn each_of_key(&mut self, key: Fingerprint, mut act: impl FnMut(&mut Self, FlightId)) {
        for id in Ids::from_slice(self.by_key.get(key)) {
            act(self, id);
        }
    }

    /// The key's flight, which may have stopped being current unseen.
    fn current(&self, key: Fingerprint) -> Option<FlightId> {
        (self.of_key(key)).find_map(|(id, flight)| flight.is_current().then_some(id))
    }

    /// The next `change` must give it a holder or a waiter.
    fn open(&mut self, key: Key, fingerprint: Fingerprint, policy: PolicyId) -> FlightId {
        let id = self.all.insert(Box::new(Filed {
            flight: Flight::new(key, fingerprint, policy),
            filing: None,
        })) as FlightId;
        self.by_key.insert(fingerprint, id);
        id
    }

    /// Brings the key's flights up to date, and returns the current one.
    fn catch_up_key(
        &mut self,
        cx: &mut Context,
        key: Fingerprint,
        found: &Found,
    ) -> Option<FlightId> {
        let mut current = None;
        self.each_of_key(key, |flights, id| {
            flights.catch_up(cx, id, found);
            current = current.or(flights.get(id).filter(|f| f.is_current()).map(|_| id));
        });
        current
    }

    /// Applies what has happened to a flight unseen: a write to its key, or the end of its lease.
    /// The flight may end.
    fn catch_up(&mut self, cx: &mut Context, id: FlightId, found: &Found) {
        let flight = &self.all[id as usize].flight;
        if flight.claims().is_some() && flight.claims() != found.generation() {
            // Only a step of the wall clock makes a key expire under its holder.
            let standing = match *found == Found::Missing && cx.now.wall > flight.key_expires_at {
                true => Standing::Evicted,
                false => Standing::Superseded,
            };
            self.change(cx, id, |visit| visit.lose_key(standing));
        } else if self.regrouping.is_some() {
            self.change(cx, id, |_| {});
        }
        self.lapse_if_overdue(cx, id);
    }

    /// Edits a flight whose key the running command may not write.
    fn change<T>(
        &mut self,
        cx: &mut Context,
        id: FlightId,
        edit: impl FnOnce(&mut Visit) -> T,
    ) -> T {
        let (outcome, _, ended) = self.edit_and_settle(cx, id, edit);
        if let Some(flight) = ended {
            self.litter.add(flight);
        }
        outcome
    }

    /// Edits a flight whose key holds `found`, and says what to do to the key.
    fn change_at_key<T>(
        &mut self,
        cx: &mut Context,
        id: FlightId,
        found: &Found,
        edit: impl FnOnce(&mut Visit) -> T,
    ) -> (T, Effect) {
        match self.edit_and_settle(cx, id, edit) {
            (outcome, effect, None) => (outcome, effect),
            (outcome, _, Some(ended)) => (outcome, room::clean_up(ended.claims(), found, cx.now)),
        }
    }

    /// Also returns the flight, if it has ended.
    fn edit_and_settle<T>(
        &mut self,
        cx: &mut Context,
        id: FlightId,
        edit: impl FnOnce(&mut Visit) -> T,
    ) -> (T, Effect, Option<Flight>) {
        let flight = &mut self.all[id as usize].flight;
        if self.regrouping.is_some() {
            flight.policy = cx.policies.of(flight.key.get().name);
        }
        let mut visit = Visit {
            id,
            flight,
            cx,
            waiting: &mut self.waiting,
            effect: Effect::None,
        };
        let outcome = edit(&mut visit);
        if visit.flight.holder.is_none() && !visit.flight.is_current() {
            visit.answer_all(Answer::ASK_AGAIN, None);
        }
        let holder = visit.flight.holder.map(|lease| lease.serial);
        if let Some((at, token)) =
            (visit.flight.leased_to).take_if(|to| Some(to.1.serial) != holder)
        {
            visit.waiting.inboxes.lease_ended(at, token);
        }
        let effect = visit.effect;
        (outcome, effect, self.settle(cx, id))
    }

    fn settle(&mut self, cx: &mut Context, id: FlightId) -> Option<Flight> {
        let flight = &self.all[id as usize].flight;
        let (key, is_current) = (flight.fingerprint, flight.is_current());
        let filing = self.stage_for(cx, flight).map(|stage| Filing {
            policy: flight.policy,
            stage,
            holding: flight.holder.map(|lease| Holding {
                client: lease.terms.client,
                bind: lease.terms.bind,
                load: lease.load,
                lane: lease.lane,
            }),
            usage: Usage {
                bytes: flight.bytes(),
                waiters: flight.waiters.len(),
                aside: usize::from(
                    flight.holder.is_none()
                        && flight.waiters.len() > 0
                        && flight.waiters.first(0).is_none(),
                ),
            },
        });
        let filings = [
            std::mem::replace(&mut self.all[id as usize].filing, filing),
            filing,
        ];
        (self.index).refile(id, key.short, filings, cx.policies, cx.now.steady);
        let ended = filing.is_none().then(|| {
            self.by_key.remove(key, id);
            self.all.remove(id as usize).flight
        });
        // The key's next load may have been waiting for this one.
        if !is_current
            && let Some(next) = self.current(key)
            && let Some(Stage::Parked(_)) = self.stage(next)
        {
            self.change(cx, next, |_| {});
        }
        ended
    }

    /// Until when a flight with no holder may not load, whatever the budget says.
    fn rests_until(&self, cx: &mut Context, flight: &Flight) -> Ms {
        let busy = self.key_obstacle(cx, flight.fingerprint, flight.policy, None);
        (busy.map_or(0, |busy| busy.until))
            .max(flight.held_back_until)
            .max(flight.backoff_until)
    }

    /// `None` if the flight has nothing left to wait for.
    fn stage_for(&self, cx: &mut Context, flight: &Flight) -> Option<Stage> {
        let now = cx.now.steady;
        if let Some(lease) = &flight.holder {
            return Some(Stage::Held(lease.ends_at));
        }
        let Some(first) = flight.waiters.first(0) else {
            let until = flight.wanted_until();
            return match flight.waiters.iter().next().and_then(|waiter| waiter.aside) {
                Some(Aside::NobodyListens) => Some(Stage::Idle(Ms::MAX)),
                Some(Aside::LineIsFull) => Some(Stage::Parked(Ms::MAX)),
                None => (flight.is_current() && now < until).then_some(Stage::Idle(until)),
            };
        };
        let until = self.rests_until(cx, flight);
        Some(match now < until {
            true => Stage::Parked(until),
            // After a load of its own, it goes behind those that were queued before that.
            false => Stage::Queued {
                turn: first.turn.max(flight.newest_lease),
                lanes: flight.waiters.lanes(),
            },
        })
    }
}
