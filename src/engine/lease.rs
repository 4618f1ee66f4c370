//! Leases: giving them, renewing them, and each way they end short of a fill.

use super::{
    ClientId, Engine, Fingerprint, Key, Ms,
    answer::{Answer, RetryReason, Token},
    budget::{LoadId, Room},
    entry::{Effect, Found},
    flight::{FlightId, LATE_FILL},
    stats::Counter,
};

/// What a reader asks of a lease, should it get one.
#[derive(Clone, Copy)]
pub struct Terms {
    pub client: ClientId,
    pub hold: Ms,
    pub bind: bool,
    pub audit: bool,
}

#[derive(Clone, Copy)]
pub struct Lease {
    pub serial: u64,
    pub terms: Terms,
    pub load: LoadId,
    pub granted_at: Ms,
    /// How long the key had gone unwritten by then, at least. Taken now and not at the fill, so
    /// that a later invalidation cannot keep the fill from answering its waiters.
    pub quiet_for: Ms,
    /// When it lapses or, once lapsed, is forgotten.
    pub ends_at: Ms,
}

impl Engine {
    /// Makes a reader the holder. The caller has asked the breaker and the budget.
    pub(super) fn grant(
        &mut self,
        id: FlightId,
        terms: Terms,
        batch: Option<LoadId>,
        now: Ms,
    ) -> Token {
        let serial = self.next_serial();
        let load = batch.unwrap_or(serial);
        let flight = &self.flights[id];
        let last_write = self.recent_writes.last(flight.fingerprint.hash);
        let quiet_since = self
            .settled_since(&flight.name)
            .map_or(now, |since| since.max(last_write));
        let policy = &mut self.policies[flight.policy];
        if batch.is_none_or(|batch| !policy.budget.has(batch)) {
            policy.budget.begin(&policy.rules, now);
            policy.breaker.begin(load);
        }
        policy.stats.counts[Counter::Loads] += 1;
        let lease = Lease {
            serial,
            terms,
            load,
            granted_at: now,
            quiet_for: now.saturating_sub(quiet_since),
            ends_at: now + terms.hold,
        };
        self.install_holder(id, lease, now);
        Token { serial, flight: id }
    }

    fn install_holder(&mut self, id: FlightId, lease: Lease, now: Ms) {
        let flight = &mut self.flights[id];
        flight.holder = Some(lease);
        flight.newest_lease = lease.serial;
        self.policies[flight.policy].budget.add_lease(lease.load);
        self.flights.holders.insert((lease.terms.client, id));
        self.settle_unattended(id, now);
    }

    /// Ends the live lease, if any. The caller settles the flight.
    pub(super) fn take_holder(&mut self, id: FlightId) -> Option<Lease> {
        let flight = &mut self.flights[id];
        let lease = flight.holder.take()?;
        let policy = &mut self.policies[flight.policy];
        if policy.budget.remove_lease(lease.load) {
            policy.breaker.abandon(|probe| probe == lease.load);
        }
        self.flights.holders.remove(&(lease.terms.client, id));
        Some(lease)
    }

    /// Ends a lease, live or lapsed. The caller settles the flight.
    pub(super) fn take_lease(&mut self, token: Token) {
        let lapsed = &mut self.flights[token.flight].lapsed;
        if let Ok(position) = lapsed.binary_search_by_key(&token.serial, |lease| lease.serial) {
            lapsed.remove(position);
            self.flights.lapsed_leases -= 1;
        } else {
            self.take_holder(token.flight);
        }
    }

    fn lease(&self, token: Token) -> Option<Lease> {
        let flight = self.flights.get(token.flight)?;
        flight
            .holder
            .filter(|lease| lease.serial == token.serial)
            .or_else(|| {
                let position = flight
                    .lapsed
                    .binary_search_by_key(&token.serial, |lease| lease.serial);
                position.ok().map(|position| flight.lapsed[position])
            })
    }

    /// The lease that a token names, if it is one on this key and may still fill.
    pub(super) fn find_lease(
        &mut self,
        key: Fingerprint,
        token: Token,
        found: &Found,
        now: Ms,
    ) -> Option<Lease> {
        self.flights
            .get(token.flight)
            .filter(|flight| flight.fingerprint == key)?;
        self.catch_up(token.flight, found, now);
        self.lease(token)
    }

    /// As `find_lease`, unless the lease has passed to another.
    fn own_lease(&mut self, key: Key, token: Token, found: &Found, now: Ms) -> Option<Lease> {
        self.find_lease(self.fingerprint(key), token, found, now)
            .filter(|_| self.flights[token.flight].newest_lease == token.serial)
    }

    /// Tells the breaker how the holder's load went.
    pub(super) fn report(&mut self, id: FlightId, load: LoadId, failed: bool, now: Ms) {
        let flight = &self.flights[id];
        let policy = &mut self.policies[flight.policy];
        if policy
            .breaker
            .record(&policy.rules, load, flight.fingerprint.hash, failed, now)
        {
            policy.stats.counts[Counter::BreakerTrips] += 1;
        }
    }

    pub(super) fn count(&mut self, id: FlightId, counter: Counter) {
        self.policies[self.flights[id].policy].stats.counts[counter] += 1;
    }

    /// The holder has outlasted its `HOLD`.
    pub(super) fn time_out_lease(&mut self, id: FlightId, now: Ms) {
        if let Some(lease) = self.flights[id].holder {
            self.report(id, lease.load, true, now);
        }
        self.lapse(id, now);
    }

    fn lapse(&mut self, id: FlightId, now: Ms) {
        if let Some(lease) = self.take_holder(id) {
            self.count(id, Counter::Lapses);
            let crowded = self.flights.lapsed_leases >= self.max_flights;
            let lapsed = &mut self.flights[id].lapsed;
            let expired = lapsed.partition_point(|lease| lease.ends_at <= now);
            let forgotten = expired.max(usize::from(crowded)).min(lapsed.len());
            lapsed.drain(..forgotten);
            // Most flights lapse once, and a deque would make room for four.
            if lapsed.is_empty() {
                lapsed.reserve_exact(1);
            }
            lapsed.push_back(Lease {
                ends_at: now + LATE_FILL,
                ..lease
            });
            self.flights.lapsed_leases = self.flights.lapsed_leases + 1 - forgotten;
        }
        self.settle_unattended(id, now);
    }

    /// A connection has closed: the leases bound to it lapse.
    pub fn disconnect(&mut self, client: ClientId, now: Ms) {
        let is_bound = |id: &FlightId| {
            self.flights[*id]
                .holder
                .is_some_and(|lease| lease.terms.bind)
        };
        let bound: Vec<FlightId> = self.flights.held_by(client).filter(is_bound).collect();
        for id in bound {
            self.lapse(id, now);
        }
    }

    /// Takes back a lease that never reached its reader.
    pub fn withdraw(&mut self, token: Token, now: Ms) {
        if self.lease(token).is_some() {
            self.take_lease(token);
            self.settle_unattended(token.flight, now);
        }
    }

    /// `GUARD.RENEW`. `None` means that the lease is lost.
    pub fn renew(
        &mut self,
        key: Key,
        found: &Found,
        token: Token,
        hold: Option<Ms>,
        client: ClientId,
        now: Ms,
    ) -> Option<Effect> {
        let mut lease = self.own_lease(key, token, found, now)?;
        lease.ends_at = now + hold.unwrap_or(lease.terms.hold);
        let flight = &mut self.flights[token.flight];
        if flight.holder.is_some() {
            flight.holder = Some(lease);
            self.settle_unattended(token.flight, now);
        } else {
            // It lapsed, and nobody took over. It comes back if that keeps within `MAXLOADS`.
            let policy = &mut self.policies[flight.policy];
            if !policy.budget.has(lease.load)
                && policy.budget.room(&policy.rules, 0, now) == Room::WhenALoadEnds
            {
                return None;
            }
            self.take_lease(token);
            lease.terms.client = client;
            self.install_holder(token.flight, lease, now);
        }
        Some(self.flights[token.flight].outlive(lease.ends_at))
    }

    /// `GUARD.RELEASE`. `None` means that the lease is lost.
    pub fn release(&mut self, key: Key, found: &Found, token: Token, now: Ms) -> Option<Effect> {
        self.own_lease(key, token, found, now)?;
        self.count(token.flight, Counter::Releases);
        Some(self.give_up(token, found, now))
    }

    /// `GUARD.FAIL`. `None` means that the lease is lost.
    pub fn fail(
        &mut self,
        key: Key,
        found: &Found,
        token: Token,
        backoff: Option<Ms>,
        now: Ms,
    ) -> Option<Effect> {
        let lease = self.own_lease(key, token, found, now)?;
        let id = token.flight;
        self.count(id, Counter::Failures);
        self.report(id, lease.load, true, now);
        let backoff = backoff.unwrap_or(self.policies[self.flights[id].policy].rules.backoff);
        self.answer_waiters(id, Answer::Retry(backoff, RetryReason::Failed), None);
        self.flights[id].backoff_until = now + backoff;
        let effect = self.give_up(token, found, now);
        Some(match self.flights.get(id) {
            Some(_) => self.flights[id].outlive(now + backoff),
            None => effect,
        })
    }

    /// Ends a lease with no fill. The longest waiter is next, and with none the placeholder goes.
    pub(super) fn give_up(&mut self, token: Token, found: &Found, now: Ms) -> Effect {
        self.take_lease(token);
        self.settle(token.flight, now)
            .map_or(Effect::None, |ended| ended.clean_up(found, now))
    }
}
