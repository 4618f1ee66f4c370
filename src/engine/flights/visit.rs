//! What can be done to one flight. A [`Visit`] comes only from `Flights::change`, which files the
//! flight again afterwards.

use std::{
    collections::{BTreeMap, VecDeque},
    rc::Rc,
};

use super::{
    Context,
    flight::{Flight, LATE_FILL, Lease, Standing, Terms, Waiter},
    inboxes::Inboxes,
};
use crate::engine::{
    answer::{Answer, Delivery, Ticket, Token},
    entry::{Effect, Found, Header, State},
    ids::{Depth, FlightId, LoadId, Turn},
    limits::Eviction,
    policies::{places::Claim, policy::Policy, stats::Counter},
    time::{DAY, Ms, SECOND},
};

/// Added whenever a key's expiry is extended, so that a run of renewals extends it once.
const EXPIRY_SLACK: Ms = 5 * SECOND;
/// How long a placeholder lasts where the server evicts the keys that expire soonest.
const LONGER_THAN_MOST_ENTRIES: Ms = 30 * DAY;

/// Each waiter gets exactly one answer, which then lies in `outbox` or in its inbox.
#[derive(Default)]
pub struct Waiting {
    pub tickets: BTreeMap<Ticket, Seat>,
    pub outbox: VecDeque<Delivery>,
    pub inboxes: Inboxes,
}

/// Where a waiter is.
#[derive(Clone, Copy)]
pub struct Seat {
    pub flight: FlightId,
    pub turn: Turn,
    pub is_blocked: bool,
}

pub struct Visit<'a, 'c> {
    pub id: FlightId,
    pub flight: &'a mut Flight,
    pub cx: &'a mut Context<'c>,
    pub waiting: &'a mut Waiting,
    /// What must now be done to the key.
    pub effect: Effect,
}

impl Visit<'_, '_> {
    pub fn policy(&mut self) -> &mut Policy {
        &mut self.cx.policies[self.flight.policy]
    }

    pub fn count(&mut self, counter: Counter) {
        self.policy().stats.counts[counter] += 1;
    }

    /// Makes a reader the holder. The caller has asked the breaker and the budget.
    pub fn grant(
        &mut self,
        found: &Found,
        terms: Terms,
        lane: Depth,
        batch: Option<LoadId>,
    ) -> Token {
        let (serial, now) = (self.cx.serials.next(), self.cx.now.steady);
        let (load, key) = (batch.unwrap_or(serial), self.flight.fingerprint.short);
        let claim = Claim {
            key,
            client: terms.client,
            depth: terms.depth,
            batch,
        };
        self.policy().grant(load, lane, &claim, now);
        if self.flight.generation.is_none() {
            self.claim_key(found);
        }
        self.hold(Lease {
            serial,
            terms,
            load,
            lane,
            granted_at: now,
            written_at: self.last_write(),
            ends_at: now + terms.hold,
        });
        Token {
            serial,
            flight: self.id,
        }
    }

    /// A usable entry keeps its generation. Any other key gets a placeholder.
    fn claim_key(&mut self, found: &Found) {
        let wall = self.cx.now.wall;
        let (header, expires_at) = match found {
            Found::Entry(header) if found.state(wall) != State::Unusable => {
                (*header, header.usable_until)
            }
            _ => {
                let header = Header::placeholder(self.cx.serials.next_generation());
                let by_expiry = self.cx.limits.eviction == Eviction::SoonestToExpire;
                let expires_at = wall + u64::from(by_expiry) * LONGER_THAN_MOST_ENTRIES;
                self.effect = Effect::Store(header, expires_at);
                (header, expires_at)
            }
        };
        self.flight.generation = Some(header.generation);
        self.flight.key_expires_at = expires_at;
    }

    pub fn hold(&mut self, lease: Lease) {
        self.flight.holder = Some(lease);
        self.flight.newest_lease = lease.serial;
        self.keep_key(lease.ends_at);
    }

    /// Keeps the key alive until then, and for a late fill after it.
    pub fn keep_key(&mut self, until: Ms) {
        if self.flight.claims().is_some() && !self.flight.key_outlives(until, self.cx.now) {
            let expires_at = self.cx.now.wall_at(until) + LATE_FILL + EXPIRY_SLACK;
            self.flight.key_expires_at = expires_at;
            self.effect = match self.effect {
                Effect::Store(placeholder, _) => Effect::Store(placeholder, expires_at),
                _ => Effect::Extend(expires_at),
            };
        }
    }

    /// Ends a lease, live or lapsed.
    pub fn end_lease(&mut self, serial: u64) {
        self.flight.holder.take_if(|lease| lease.serial == serial);
        if let Some(position) = self.flight.lapsed_position(serial) {
            self.flight.lapsed.remove(position);
        }
    }

    /// Ends every lease and the backoff. Unless readers wait, that is the end of the flight.
    pub fn end_all(&mut self) {
        let flight = &mut *self.flight;
        (flight.holder, flight.lapsed, flight.backoff_until) = (None, VecDeque::new(), 0);
    }

    /// The holder is no longer exclusive. Without `has_room`, it takes an older lease's memory.
    pub fn lapse(&mut self, has_room: impl FnOnce(usize) -> bool) {
        let (now, lapsed) = (self.cx.now.steady, &mut self.flight.lapsed);
        let Some(lease) = self.flight.holder.take() else {
            return;
        };
        lapsed.drain(..lapsed.partition_point(|lease| lease.ends_at <= now));
        if lapsed.len() == lapsed.capacity() {
            match lapsed.len() {
                0 => lapsed.reserve_exact(1),
                more if has_room(more * size_of::<Lease>()) => lapsed.reserve_exact(more),
                _ => _ = lapsed.pop_front(),
            }
        }
        lapsed.push_back(Lease {
            ends_at: now + LATE_FILL,
            ..lease
        });
        self.count(Counter::Lapses);
    }

    /// Tells the breaker how a lease went. `blame` is a subject that stands for many loads.
    pub fn report(&mut self, lease: &Lease, failed: bool, blame: Option<u64>) {
        let (key, now) = (self.flight.fingerprint.short, self.cx.now.steady);
        self.policy().report(lease.load, key, failed, blame, now);
    }

    /// The key no longer has the flight's generation, so no fill so far may be stored.
    pub fn lose_key(&mut self, standing: Standing) {
        if self.flight.holder.is_some() {
            self.flight.standing = standing;
        } else {
            self.end_all();
            self.flight.generation = None;
        }
    }

    pub fn last_write(&self) -> Ms {
        (self.cx).last_write(self.flight.key.get(), self.flight.fingerprint)
    }

    pub fn join(&mut self, waiter: Waiter) {
        let seat = Seat {
            flight: self.id,
            turn: waiter.turn,
            is_blocked: waiter.address.is_none(),
        };
        self.waiting.tickets.insert(waiter.ticket, seat);
        self.flight.waiters.insert(waiter);
    }

    pub fn leave(&mut self, ticket: Ticket) -> Option<Waiter> {
        let Seat { turn, .. } = self.waiting.tickets.remove(&ticket)?;
        self.flight.waiters.remove(turn, ticket)
    }

    pub fn answer(&mut self, waiter: &Waiter, answer: Answer, value: Option<&Rc<[u8]>>) {
        let ticket = waiter.ticket;
        self.leave(ticket);
        self.policy().stats.counts.answered(answer);
        if matches!(answer, Answer::Hit | Answer::Stale | Answer::Null(_)) {
            self.count(Counter::LoadsSaved);
        }
        if let Some(at) = waiter.address {
            let (key, now) = (self.flight.key.get(), self.cx.now.steady);
            return (self.waiting.inboxes).post(at, key, (answer, value), self.cx.limits, now);
        }
        self.waiting.outbox.push_back(Delivery {
            ticket,
            answer,
            value: value.cloned(),
        });
    }

    pub fn answer_all(&mut self, answer: Answer, value: Option<&[u8]>) {
        self.answer_those(|_| true, answer, value);
    }

    pub fn answer_those(
        &mut self,
        picked: impl Fn(&Waiter) -> bool,
        answer: Answer,
        value: Option<&[u8]>,
    ) {
        let mut shared: Option<Rc<[u8]>> = None;
        for waiter in self.flight.waiters.take_all() {
            if picked(&waiter) {
                shared = shared.or_else(|| value.map(Rc::from));
                self.answer(&waiter, answer, shared.as_ref());
            } else {
                self.flight.waiters.insert(waiter);
            }
        }
    }
}
