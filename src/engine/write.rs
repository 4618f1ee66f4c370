//! Fills, unconditional writes and invalidations.

use super::{
    Engine, Fingerprint, Key, Ms,
    answer::{Answer, NullReason, Token},
    entry::{Effect, Found, Header, State},
    flight::FlightId,
    lease::Lease,
    policy::PolicyId,
    settings::Lifetime,
    stats::Counter,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WriteOptions {
    pub lease: Option<Token>,
    pub lag: Ms,
    pub lifetime: Lifetime,
}

#[derive(Clone, Copy)]
pub struct Write<'a> {
    pub key: Key<'a>,
    /// `None` writes a NULL marker.
    pub value: Option<&'a [u8]>,
    pub options: WriteOptions,
    pub memory_full: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    Stored,
    Fenced,
    /// Fenced, because the token names no lease on this key.
    UnknownToken,
    NoMemory,
}

impl Write<'_> {
    fn answer(&self) -> Answer {
        self.value
            .map_or(Answer::Null(NullReason::Cached), |_| Answer::Hit)
    }
}

impl Engine {
    /// `GUARD.SETJ` and `GUARD.SETNULL`.
    pub fn write(&mut self, write: &Write, found: &Found, now: Ms) -> (Written, Effect) {
        let fingerprint = self.fingerprint(write.key);
        let policy = self.policy_of(write.key.name);
        let token = write.options.lease;
        let lease = token.and_then(|token| self.find_lease(fingerprint, token, found, now));
        if write.value.is_some() {
            if lease.is_some_and(|lease| lease.terms.audit) {
                self.gates.audit_found(write.key, fingerprint.hash, now);
            }
            self.gates.teach(write.key, fingerprint.hash);
        }
        let Some(token) = token else {
            return self.overwrite(write, fingerprint, policy, now);
        };
        let (written, effect) = match lease {
            Some(lease) => self.fill(write, found, token, &lease, now),
            None => (Written::UnknownToken, Effect::None),
        };
        let counts = &mut self.policies[policy].stats.counts;
        match written {
            Written::Stored => counts[Counter::Fills] += 1,
            Written::Fenced | Written::UnknownToken => counts[Counter::Fenced] += 1,
            Written::NoMemory => {}
        }
        (written, effect)
    }

    fn overwrite(
        &mut self,
        write: &Write,
        fingerprint: Fingerprint,
        policy: PolicyId,
        now: Ms,
    ) -> (Written, Effect) {
        if write.memory_full {
            return (Written::NoMemory, Effect::None);
        }
        if self.flights.len() > 0 {
            let current = self.flights.last_current(fingerprint);
            let of_key: Vec<FlightId> = self
                .flights
                .superseded(fingerprint)
                .chain(current)
                .collect();
            for id in of_key {
                self.answer_waiters(id, write.answer(), write.value);
            }
        }
        self.invalidate(fingerprint, now);
        let header = self.header_for(write, policy, now);
        (Written::Stored, Effect::Store(header, header.usable_until))
    }

    fn fill(
        &mut self,
        write: &Write,
        found: &Found,
        token: Token,
        lease: &Lease,
        now: Ms,
    ) -> (Written, Effect) {
        let lag = write.options.lag;
        if lag > 0 && lease.quiet_for <= lag {
            // The loader may have missed a write that its waiters have seen acknowledged.
            return (Written::Fenced, self.give_up(token, found, now));
        }
        let id = token.flight;
        let flight = &self.flights[id];
        let (policy, current) = (flight.policy, flight.current);
        let softened = lease.serial < flight.softened_below;
        if flight
            .holder
            .is_some_and(|holder| holder.serial == lease.serial)
        {
            self.report(id, lease.load, false, now);
        }
        let took = now.saturating_sub(lease.granted_at);
        let stats = &mut self.policies[policy].stats;
        stats.load_times.record(took);
        stats.slowest.offer(write.key, took, u64::max, now);

        let mut header =
            (current && !write.memory_full).then(|| self.header_for(write, policy, now));
        if softened {
            header = header.and_then(|header| soften(&header, now));
        }
        let answer = if softened && header.is_some() {
            Answer::Stale
        } else {
            write.answer()
        };
        self.answer_waiters(id, answer, write.value);
        let ended = self.end_flight(id, now);
        match header {
            Some(header) => (Written::Stored, Effect::Store(header, header.usable_until)),
            None if !current => (Written::Fenced, Effect::None),
            None if write.memory_full => (Written::NoMemory, ended.clean_up(found, now)),
            // Softened, with no stale window to live in. What the key holds is older still.
            None => (Written::Fenced, Effect::Delete),
        }
    }

    fn header_for(&mut self, write: &Write, policy: PolicyId, now: Ms) -> Header {
        let generation = self.next_serial();
        let policy = &mut self.policies[policy];
        match write.value {
            Some(_) => policy.value_header(generation, &write.options.lifetime, now),
            None => policy.null_header(generation, &write.options.lifetime, now),
        }
    }

    fn invalidate(&mut self, fingerprint: Fingerprint, now: Ms) {
        self.recent_writes.note(fingerprint.hash, now);
        if let Some(id) = self.flights.last_current(fingerprint) {
            self.supersede(id, now);
        }
    }

    /// `GUARD.DEL` of one key.
    pub fn delete(&mut self, key: Key, now: Ms) -> Effect {
        let fingerprint = self.fingerprint(key);
        self.gates.teach(key, fingerprint.hash);
        self.invalidate(fingerprint, now);
        Effect::Delete
    }

    /// `GUARD.SOFTDEL` of one key.
    pub fn soft_delete(&mut self, key: Key, found: &Found, now: Ms) -> Effect {
        let fingerprint = self.fingerprint(key);
        let flight = self.current_flight(fingerprint, found, now);
        let effect = match (found, found.state(now)) {
            (Found::Entry(_), State::Unusable) if flight.is_some() => Effect::None,
            (Found::Entry(_), State::Stale) => Effect::None,
            (Found::Entry(header), State::Fresh | State::Due) => match soften(header, now) {
                Some(soft) => {
                    let loading_until = flight.map_or(0, |id| self.flights[id].key_expires_at);
                    Effect::Restamp(soft, soft.usable_until.max(loading_until))
                }
                None => return self.delete(key, now),
            },
            _ => return self.delete(key, now),
        };
        self.gates.teach(key, fingerprint.hash);
        self.recent_writes.note(fingerprint.hash, now);
        if let Some(id) = flight {
            self.flights[id].softened_below = self.next_serial();
        }
        effect
    }

    /// `GUARD.DISCARD`, once the key is known to hold the value. The origin has not changed, so
    /// `LAG` need not hear of it.
    pub fn discard(&mut self, key: Key, now: Ms) -> Effect {
        if let Some(id) = self.flights.last_current(self.fingerprint(key)) {
            self.supersede(id, now);
        }
        Effect::Delete
    }
}

/// The header of a fresh entry as it turns stale now, unless it has no stale window.
fn soften(header: &Header, now: Ms) -> Option<Header> {
    let window = header
        .usable_until
        .checked_sub(header.fresh_until)
        .filter(|&window| window > 0)?;
    Some(Header {
        refresh_at: now,
        fresh_until: now,
        usable_until: now + window,
        ..*header
    })
}
