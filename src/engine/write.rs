//! Fills, the other ends of a lease, unconditional writes and invalidations.

use super::{
    Engine,
    answer::{Answer, NullReason, Token},
    entry::{Effect, Found, Header, Kind, State, Tag},
    flights::Presented,
    ids::{ClientId, Fingerprint, Key},
    markers::NewMarker,
    policies::{settings::Lifetime, stats::Counter},
    purges::Moment,
    time::{Ms, Now},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WriteOptions {
    pub lease: Option<Token>,
    /// Without a lease, it makes the write a put that may be late.
    pub lag: Option<Ms>,
    pub lifetime: Lifetime,
}

#[derive(Clone, Copy)]
pub struct Write<'a> {
    pub key: Key<'a>,
    /// `None` writes a NULL marker.
    pub value: Option<&'a [u8]>,
    pub tags: &'a [Tag],
    pub options: WriteOptions,
    pub memory_full: bool,
}

impl Write<'_> {
    fn answer(&self) -> Answer {
        self.value
            .map_or(Answer::Null(NullReason::Cached), |_| Answer::Hit)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    Stored,
    Fenced,
    /// Fenced, because the token names no lease on this key.
    UnknownToken,
    NoMemory,
    /// A put that came too late, or found no room. It has acted as `GUARD.DEL`.
    TooLate,
}

/// What a holder says of its lease, short of a fill.
#[derive(Clone, Copy)]
pub enum LeaseNews {
    Renew { hold: Option<Ms>, client: ClientId },
    Release,
    Fail { backoff: Option<Ms> },
}

impl Engine {
    /// `GUARD.SETJ` and `GUARD.SETNULL`.
    pub fn write(&mut self, write: &Write, found: &Found, now: Now) -> (Written, Effect) {
        let (key, id) = (write.key, self.fingerprinter.of(write.key));
        let (flights, cx) = &mut self.flights(now);
        let presented = (write.options.lease).map(|token| flights.present(cx, id, token, found));
        if write.value.is_some() {
            if matches!(&presented, Some(Some(by)) if by.lease.terms.audit) {
                self.gates.audit_found(key, id, now.steady);
            }
            self.gates.teach(key, id);
        }
        let (written, effect) = match presented {
            None => return self.overwrite(write, id, now),
            Some(None) => (Written::UnknownToken, Effect::None),
            Some(Some(by)) => self.fill(write, id, &by, now),
        };
        let policy = self.policies.of(key.name);
        let counts = &mut self.policies[policy].stats.counts;
        match written {
            Written::Stored => counts[Counter::Fills] += 1,
            Written::Fenced | Written::UnknownToken => counts[Counter::Fenced] += 1,
            Written::NoMemory | Written::TooLate => {}
        }
        (written, effect)
    }

    /// `GUARD.RENEW`, `RELEASE` and `FAIL`. `None` means that the lease is lost.
    pub fn tend_lease(
        &mut self,
        key: Key,
        found: &Found,
        token: Token,
        news: LeaseNews,
        now: Now,
    ) -> Option<Effect> {
        let id = self.fingerprinter.of(key);
        let (flights, cx) = &mut self.flights(now);
        let by = (flights.present(cx, id, token, found)).filter(|by| by.is_newest)?;
        match news {
            LeaseNews::Renew { hold, client } => flights.renew(cx, &by, hold, client),
            LeaseNews::Release => Some(flights.release(cx, &by)),
            LeaseNews::Fail { backoff } => Some(flights.fail(cx, &by, backoff)),
        }
    }

    /// `GUARD.DEL` has removed a key, or found it missing.
    pub fn deleted(&mut self, key: Key, now: Now) {
        let id = self.fingerprinter.of(key);
        self.gates.teach(key, id);
        self.invalidate(id, None, now);
    }

    /// `GUARD.SOFTDEL` of one key.
    pub fn soft_delete(&mut self, key: Key, found: &Found, now: Now) -> Effect {
        let id = self.fingerprinter.of(key);
        let (flights, cx) = &mut self.flights(now);
        let loading_until = flights.soften(cx, id, found, cx.serials.next());
        let effect = match (found, found.state(now.wall)) {
            (Found::Entry(_), State::Unusable) if loading_until.is_some() => Effect::None,
            (Found::Entry(header), State::Stale) if header.fresh_until == 0 => Effect::None,
            (Found::Entry(header), State::Fresh | State::Due | State::Stale) => {
                header.softened(now.wall).map_or(Effect::Delete, |soft| {
                    Effect::Restamp(soft, soft.usable_until.max(loading_until.unwrap_or(0)))
                })
            }
            _ => Effect::Delete,
        };
        self.gates.teach(key, id);
        match effect {
            Effect::Delete => self.invalidate(id, None, now),
            _ => (self.recent).note(id.of_name, self.limits.lag_bytes(), now.steady),
        }
        effect
    }

    /// `GUARD.DISCARD`, once the key is known to hold the value. The origin has not changed, so
    /// `LAG` need not hear of it.
    pub fn discard(&mut self, key: Key, now: Now) -> Effect {
        let id = self.fingerprinter.of(key);
        let (flights, cx) = &mut self.flights(now);
        flights.invalidate(cx, id, None);
        Effect::Delete
    }

    fn invalidate(&mut self, id: Fingerprint, by: Option<&Write>, now: Now) {
        (self.recent).note(id.of_name, self.limits.lag_bytes(), now.steady);
        self.markers.forget(id);
        let (flights, cx) = &mut self.flights(now);
        flights.invalidate(cx, id, by.map(|write| (write.answer(), write.value)));
    }

    fn overwrite(&mut self, write: &Write, id: Fingerprint, now: Now) -> (Written, Effect) {
        if (write.options.lag)
            .is_some_and(|lag| write.memory_full || self.is_late(write, id, lag, now))
        {
            self.deleted(write.key, now);
            return (Written::TooLate, Effect::Delete);
        }
        if write.memory_full {
            return (Written::NoMemory, Effect::None);
        }
        self.invalidate(id, Some(write), now);
        let header = self.header_for(write, now);
        (Written::Stored, self.store(write, id, header, now))
    }

    /// Whether the key may have been written or purged in the last `lag`.
    fn is_late(&mut self, write: &Write, id: Fingerprint, lag: Ms, now: Now) -> bool {
        let (serial, at) = (self.serials.next(), now.steady);
        self.recent.remember_for(lag);
        let written_at = self.flights(now).1.last_write(write.key, id);
        let missed = (self.purges).missed(write.key, write.tags, Moment { at, serial }, lag, at);
        lag > 0 && written_at + lag >= at || missed.fence.is_some()
    }

    fn fill(
        &mut self,
        write: &Write,
        id: Fingerprint,
        by: &Presented,
        now: Now,
    ) -> (Written, Effect) {
        let lag = write.options.lag.unwrap_or(0);
        self.recent.remember_for(lag);
        let (at, serial) = (by.lease.granted_at, by.lease.serial);
        let leased = Moment { at, serial };
        let missed = (self.purges).missed(write.key, write.tags, leased, lag, now.steady);
        if missed.fence.is_some() || !by.lease.has_seen(by.lease.written_at, lag) {
            let (flights, cx) = &mut self.flights(now);
            let answer = (write.answer(), write.value);
            let effect = flights.fill_outdated(cx, write.key, by, (lag, missed.fence), answer);
            return (Written::Fenced, effect);
        }

        let mut header = (by.is_current && !write.memory_full).then(|| self.header_for(write, now));
        let softened_at = by.softened_at.into_iter().chain(missed.softened_at).min();
        if softened_at.is_some() {
            header = header.and_then(|header| header.softened(now.wall));
        }
        let answer = match softened_at.is_some() && header.is_some() {
            true => Answer::Stale,
            false => write.answer(),
        };
        let (flights, cx) = &mut self.flights(now);
        let clean_up = flights.fill(cx, by, (answer, write.value), softened_at);
        match header {
            Some(header) => (Written::Stored, self.store(write, id, header, now)),
            None if !by.is_current => (Written::Fenced, Effect::None),
            None if write.memory_full => (Written::NoMemory, clean_up),
            // Softened, with no stale window to live in. What the key holds is older still.
            None => (Written::Fenced, Effect::Delete),
        }
    }

    fn header_for(&mut self, write: &Write, now: Now) -> Header {
        let kind = write.value.map_or(Kind::Null, |_| Kind::Value);
        let policy = self.policies.of(write.key.name);
        let (generation, lifetime) = (self.serials.next_generation(), &write.options.lifetime);
        Header {
            is_tagged: !write.tags.is_empty(),
            ..self.policies[policy].header(kind, generation, lifetime, now.wall)
        }
    }

    /// A marker for which there is no room is as good as stored and evicted.
    fn store(
        &mut self,
        write: &Write,
        fingerprint: Fingerprint,
        header: Header,
        now: Now,
    ) -> Effect {
        let key = write.key;
        if header.kind == Kind::Null {
            let policy = self.policies.of(key.name);
            let marker = NewMarker {
                key,
                fingerprint,
                generation: header.generation,
                expires_at: now.steady + (header.usable_until - now.wall),
                policy,
                max_nulls: self.policies[policy].rules().max_nulls,
            };
            if !self.markers.admit(&marker, self.limits.marker_bytes()) {
                return Effect::Delete;
            }
        }
        self.index(key, write.tags);
        Effect::Store(header, header.usable_until)
    }
}
