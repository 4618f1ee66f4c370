//! Reading. A hit is answered at once. A miss meets, in order: `MATCH`, the gate, a load in
//! progress, the breaker and the budget; past them all, it gets the lease.

use super::{
    ClientId, Engine, Fingerprint, Key, Ms, SECOND,
    answer::{Answer, NullReason, RetryReason, Ticket},
    budget::{LoadId, Room},
    entry::{Effect, Found, State},
    flight::FlightId,
    gate::Verdict,
    lease::Terms,
    pattern::{Allowance, Match},
    policy::PolicyId,
    stats::Counter,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReadOptions {
    pub wait: Ms,
    pub hold: Option<Ms>,
    pub bind: bool,
    pub with_ttl: bool,
    /// The load that all leases of one `MGET` belong to.
    pub batch: Option<LoadId>,
}

#[derive(Clone, Copy, Debug)]
pub struct Reader {
    pub client: ClientId,
    pub on_primary: bool,
    pub may_block: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    Answer(Answer),
    /// Block the reader; its answer will come through the outbox.
    Wait(Ticket),
    /// Only a primary can answer.
    ReadOnly,
}

/// A read that may need a load.
struct Miss<'a> {
    key: Key<'a>,
    fingerprint: Fingerprint,
    policy: PolicyId,
    found: &'a Found,
    options: &'a ReadOptions,
    reader: Reader,
    /// What to say in place of `retry`: a usable value, or the rejection that an audit tests.
    fallback: Option<Answer>,
    now: Ms,
}

/// Why a reader gets no lease now.
struct Obstacle {
    answer: Answer,
    worth_waiting: bool,
}

impl Engine {
    /// Answers a read that needs nothing but the entry. Otherwise, call `miss`.
    #[inline(always)]
    pub fn hit(&mut self, key: &[u8], found: &Found, now: Ms) -> Option<Answer> {
        let answer = match found.state(now) {
            State::Fresh => Answer::Hit,
            State::Null => Answer::Null(NullReason::Cached),
            State::Due | State::Stale | State::Unusable => return None,
        };
        let policy = self.policy_of(key);
        self.policies[policy].stats.counts.answered(answer);
        Some(answer)
    }

    /// Answers a read that `hit` did not. `reader` is called only if the gate lets the key pass,
    /// which keeps a rejection cheap.
    #[inline]
    pub fn miss(
        &mut self,
        key: Key,
        found: &Found,
        options: &ReadOptions,
        reader: impl FnOnce() -> Reader,
        now: Ms,
    ) -> (Read, Effect) {
        let policy = self.policy_of(key.name);
        let fingerprint = self.fingerprint(key);
        let fallback = match found.state(now) {
            State::Due => Some(Answer::Hit),
            State::Stale => Some(Answer::Stale),
            _ => {
                if let Some(refusal) = self.match_refusal(policy, key.name, now) {
                    return match reader().on_primary {
                        true => self.say(policy, refusal),
                        false => (Read::ReadOnly, Effect::None),
                    };
                }
                let judge = self.gates.judge_of(key);
                let rejecting = judge
                    .filter(|gate| gate.judge(key.name, fingerprint.hash, now) == Verdict::Reject);
                match rejecting.map(|gate| gate.count_rejection(now)) {
                    None => None,
                    Some(false) => return self.say(policy, Answer::Null(NullReason::Gate)),
                    Some(true) => Some(Answer::Null(NullReason::Gate)),
                }
            }
        };
        self.seek_lease(&Miss {
            key,
            fingerprint,
            policy,
            found,
            options,
            reader: reader(),
            fallback,
            now,
        })
    }

    #[inline]
    fn match_refusal(&self, policy: PolicyId, key: &[u8], now: Ms) -> Option<Answer> {
        match self.id_matches(policy, key, now)? {
            Match::Pass => None,
            Match::Reject => Some(Answer::Null(NullReason::Invalid)),
            Match::Unjudged => Some(Answer::Retry(Allowance::RETRY_AFTER, RetryReason::Limit)),
        }
    }

    /// `GUARD.PEEK`. `None` is a miss.
    pub fn peek(&mut self, key: Key, found: &Found, now: Ms) -> Option<Answer> {
        match found.state(now) {
            State::Fresh | State::Due => Some(Answer::Hit),
            State::Stale => Some(Answer::Stale),
            State::Null => Some(Answer::Null(NullReason::Cached)),
            State::Unusable
                if self.id_matches(self.policy_of(key.name), key.name, now)
                    == Some(Match::Reject) =>
            {
                Some(Answer::Null(NullReason::Invalid))
            }
            State::Unusable => {
                let verdict = self.gates.verdict(key, self.fingerprint(key).hash, now);
                (verdict == Verdict::Reject).then_some(Answer::Null(NullReason::Gate))
            }
        }
    }

    /// How long a local copy of a hit may be used. It ends when the refresh is due, or local copies
    /// would hide the very reader that `AHEAD` waits for.
    pub fn local_ttl(
        &self,
        key: &[u8],
        found: &Found,
        expiry: impl FnOnce() -> Option<Ms>,
        now: Ms,
    ) -> Ms {
        let until = match found {
            Found::Entry(header) if now < header.refresh_at => header.refresh_at,
            Found::Entry(header) => header.fresh_until,
            _ => expiry().unwrap_or_else(|| now + self.policies[self.policy_of(key)].rules.ttl),
        };
        until.saturating_sub(now)
    }

    #[inline]
    fn say(&mut self, policy: PolicyId, answer: Answer) -> (Read, Effect) {
        let counts = &mut self.policies[policy].stats.counts;
        counts.answered(answer);
        counts[Counter::LoadsSaved] += u64::from(answer == Answer::Stale);
        (Read::Answer(answer), Effect::None)
    }

    fn seek_lease(&mut self, miss: &Miss) -> (Read, Effect) {
        let &Miss {
            policy,
            fallback,
            options,
            now,
            ..
        } = miss;
        if !miss.reader.on_primary {
            return fallback.map_or((Read::ReadOnly, Effect::None), |answer| {
                self.say(policy, answer)
            });
        }
        self.lapse_some(now);
        let flight = self.current_flight(miss.fingerprint, miss.found, now);
        let obstacle = self.obstacle(flight, miss);
        if let Some(obstacle) = &obstacle {
            if let (Some(id), None) = (flight, fallback) {
                self.flights[id].awaited += 1;
                self.flights.unranked.insert(id);
            }
            if !(obstacle.worth_waiting && self.may_wait(miss)) {
                return self.say(policy, fallback.unwrap_or(obstacle.answer));
            }
        }

        let opened = match flight {
            Some(id) => Some((id, None)),
            None => self.open_flight(miss.key, miss.fingerprint, policy, miss.found, now),
        };
        let Some((id, placeholder)) = opened else {
            return self.say(policy, fallback.unwrap_or(self.over_budget(policy)));
        };
        let terms = Terms {
            client: miss.reader.client,
            hold: options.hold.unwrap_or(self.policies[policy].rules.hold),
            bind: options.bind,
            audit: matches!(fallback, Some(Answer::Null(_))),
        };
        let (read, starts_by) = match obstacle {
            Some(_) => (
                Read::Wait(self.enqueue(id, terms, now + options.wait, now)),
                now + options.wait,
            ),
            None => (self.lease_to(id, terms, miss), now),
        };
        let flight = &mut self.flights[id];
        let extension = flight.outlive(starts_by + terms.hold);
        (
            read,
            placeholder.map_or(extension, |header| {
                Effect::Store(header, flight.key_expires_at)
            }),
        )
    }

    fn lease_to(&mut self, id: FlightId, terms: Terms, miss: &Miss) -> Read {
        let token = self.grant(id, terms, miss.options.batch, miss.now);
        if terms.audit
            && let Some(gate) = self.gates.judge_of(miss.key)
        {
            gate.count_audit(miss.now);
        }
        let answer = match miss.fallback {
            Some(Answer::Hit | Answer::Stale) => Answer::Refresh(token),
            _ => Answer::Lease(token),
        };
        self.say(miss.policy, answer).0
    }

    fn obstacle(&mut self, flight: Option<FlightId>, miss: &Miss) -> Option<Obstacle> {
        let now = miss.now;
        let wait_for = |answer| {
            Some(Obstacle {
                answer,
                worth_waiting: true,
            })
        };
        let refuse = |answer| {
            Some(Obstacle {
                answer,
                worth_waiting: false,
            })
        };
        let mut has_waiters = false;
        if let Some(id) = flight {
            let flight = &self.flights[id];
            if flight.holder.is_some() {
                return wait_for(self.still_loading(id, now));
            }
            if now < flight.backoff_until {
                return refuse(Answer::Retry(
                    flight.backoff_until - now,
                    RetryReason::Failed,
                ));
            }
            has_waiters = !flight.waiters.is_empty();
        }

        let policy = &mut self.policies[miss.policy];
        if miss
            .options
            .batch
            .is_none_or(|batch| !policy.budget.has(batch))
        {
            if let Some(hint) = policy.breaker.refusal(&policy.rules, now) {
                return refuse(Answer::Retry(hint, RetryReason::Breaker));
            }
            let ahead = policy.budget.queue.len() - usize::from(has_waiters);
            match policy.budget.room(&policy.rules, ahead, now) {
                Room::Now => {}
                Room::At(at) => {
                    return wait_for(Answer::Retry(
                        at.saturating_sub(now).max(1),
                        RetryReason::Limit,
                    ));
                }
                Room::WhenALoadEnds => return wait_for(self.over_budget(miss.policy)),
            }
        }
        // The longest waiter is about to take over.
        flight
            .filter(|_| has_waiters)
            .and_then(|id| wait_for(self.still_loading(id, now)))
    }

    pub(super) fn over_budget(&self, policy: PolicyId) -> Answer {
        let typical = self.policies[policy].stats.load_times.typical();
        Answer::Retry(typical.min(SECOND), RetryReason::Limit)
    }

    /// A holder never blocks, or its own fill could queue behind the wait.
    fn may_wait(&self, miss: &Miss) -> bool {
        miss.options.wait > 0
            && miss.fallback.is_none()
            && miss.reader.may_block
            && self.flights.held_by(miss.reader.client).next().is_none()
            && self.settled_since(miss.key.name).is_some()
    }
}
