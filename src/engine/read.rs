//! Reading. A hit is answered at once. A miss meets `MATCH` and the gate, and then seeks a lease.

use super::{
    Engine,
    answer::{Answer, NullReason, RetryReason, Ticket},
    entry::{Effect, Found, State},
    flights::{Purpose, Request, Sought, Terms},
    gates::gate::Verdict,
    ids::{ClientId, Depth, Key, LoadId, PolicyId},
    inbox::Call,
    pattern::{Allowance, Match},
    policies::stats::Counter,
    time::{Ms, Now},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReadOptions {
    pub wait: Ms,
    pub hold: Option<Ms>,
    pub depth: Depth,
    pub bind: bool,
    pub with_ttl: bool,
    /// A hit is the value alone.
    pub bare: bool,
    /// The load that all leases of one `MGET` belong to.
    pub batch: Option<LoadId>,
}

#[derive(Clone, Copy, Debug)]
pub struct Reader<'a> {
    pub client: ClientId,
    pub on_primary: bool,
    pub may_block: bool,
    /// It waits through an inbox. The caller has seen that it is no `repeat`.
    pub call: Option<Call<'a>>,
    /// False for the rest of a batch that has all the leases that one command may take.
    pub may_lease: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    Answer(Answer),
    /// Block the reader; its answer will come through `next_delivery`.
    Wait(Ticket),
    /// Its answer will come through its inbox.
    Inbox,
    /// Only a primary can answer.
    ReadOnly,
}

const PUT_OFF: Answer = Answer::Retry(1, RetryReason::Limit);

impl Engine {
    /// Answers a read that needs nothing but the entry. Otherwise, call `miss`.
    #[inline(always)]
    pub fn hit(&mut self, key: &[u8], found: &Found, wall: Ms) -> Option<Answer> {
        let answer = match found.state(wall) {
            State::Fresh => Answer::Hit,
            State::Null => Answer::Null(NullReason::Cached),
            State::Due | State::Stale | State::Unusable => return None,
        };
        let policy = self.policies.of(key);
        self.policies[policy].stats.counts.answered(answer);
        Some(answer)
    }

    /// Answers a read that `hit` did not. `reader` is called only if the gate lets the key pass,
    /// which keeps a rejection cheap. Unless it is, no deadline has moved.
    #[inline]
    pub fn miss<'a>(
        &mut self,
        key: Key,
        found: &Found,
        options: &ReadOptions,
        reader: impl FnOnce() -> Reader<'a>,
        now: Now,
    ) -> (Read, Effect) {
        const REJECTED: Answer = Answer::Null(NullReason::Gate);
        let (policy, fingerprint) = (self.policies.of(key.name), self.fingerprinter.of(key));
        let mut audit = None;
        // What to say in place of `retry`: a usable value, or the rejection that an audit tests.
        let (purpose, fallback) = match found.state(now.wall) {
            State::Due => (Purpose::Refresh, Some(Answer::Hit)),
            State::Stale => (Purpose::Refresh, Some(Answer::Stale)),
            _ => {
                if let Some(refusal) = self.match_refusal(policy, key, now) {
                    return self.say(policy, reader().on_primary.then_some(refusal));
                }
                match (self.gates).screen(key, fingerprint, &self.followers, now.steady) {
                    Ok(()) => (Purpose::Miss, None),
                    Err(None) => return self.say(policy, Some(REJECTED)),
                    Err(picked) => {
                        audit = picked;
                        (Purpose::Audit, Some(REJECTED))
                    }
                }
            }
        };
        let reader = reader();
        if !reader.on_primary {
            return self.say(policy, fallback);
        }
        // What a loader builds on it would be stored as fresh, and outlast the invalidation.
        let (purpose, fallback) = match purpose {
            Purpose::Refresh if options.depth > 0 && found.is_softened() => (Purpose::Miss, None),
            _ => (purpose, fallback),
        };
        if !reader.may_lease {
            return self.say(policy, fallback.or(Some(PUT_OFF)));
        }

        let may_wait = reader.may_block || reader.call.is_some();
        let request = Request {
            key,
            fingerprint,
            policy,
            found,
            purpose,
            terms: Terms {
                client: reader.client,
                hold: (options.hold).unwrap_or(self.policies[policy].rules().hold),
                depth: options.depth,
                bind: options.bind,
                audit: audit.is_some(),
            },
            batch: options.batch,
            wait: if may_wait { options.wait } else { 0 },
            call: reader.call,
        };
        let (flights, cx) = &mut self.flights(now);
        let (sought, effect) = flights.seek(cx, &request);
        let answer = match sought {
            Sought::Wait(_) if reader.call.is_some() => return (Read::Inbox, effect),
            Sought::Wait(ticket) => return (Read::Wait(ticket), effect),
            Sought::Refused(retry) => fallback.unwrap_or(retry),
            Sought::Lease(token) if purpose == Purpose::Refresh => Answer::Refresh(token),
            Sought::Lease(token) => {
                audit.inspect(|&audit| self.gates.begin_audit(key, fingerprint, audit, now.steady));
                Answer::Lease(token)
            }
        };
        (self.say(policy, Some(answer)).0, effect)
    }

    /// Answers a key that its batch had no time to look up.
    pub fn put_off(&mut self, key: &[u8]) -> Answer {
        _ = self.say(self.policies.of(key), Some(PUT_OFF));
        PUT_OFF
    }

    /// For the options of one `MGET`.
    pub fn new_batch(&self) -> LoadId {
        self.serials.next()
    }

    /// `GUARD.PEEK`. `None` is a miss.
    pub fn peek(&mut self, key: Key, found: &Found, now: Now) -> Option<Answer> {
        match found.state(now.wall) {
            State::Fresh | State::Due => Some(Answer::Hit),
            State::Stale => Some(Answer::Stale),
            State::Null => Some(Answer::Null(NullReason::Cached)),
            State::Unusable => {
                let policy = self.policies.of(key.name);
                if self.policies.judge(policy, key.name, now.steady) == Some(Match::Reject) {
                    return Some(Answer::Null(NullReason::Invalid));
                }
                let fingerprint = self.fingerprinter.of(key);
                let verdict = (self.gates).verdict(key, fingerprint, &self.followers, now.steady);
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
        wall: Ms,
    ) -> Ms {
        let until = match found {
            Found::Entry(header) if wall < header.refresh_at => header.refresh_at,
            Found::Entry(header) => header.fresh_until,
            _ => {
                expiry().unwrap_or_else(|| wall + self.policies[self.policies.of(key)].rules().ttl)
            }
        };
        until.saturating_sub(wall)
    }

    #[inline]
    fn match_refusal(&self, policy: PolicyId, key: Key, now: Now) -> Option<Answer> {
        match self.policies.judge(policy, key.name, now.steady)? {
            Match::Pass => None,
            Match::Reject => Some(Answer::Null(NullReason::Invalid)),
            Match::Unjudged => Some(Answer::Retry(Allowance::RETRY_AFTER, RetryReason::Limit)),
        }
    }

    /// Counts an answer. `None` is what only a primary could have answered.
    #[inline]
    fn say(&mut self, policy: PolicyId, answer: Option<Answer>) -> (Read, Effect) {
        let read = answer.map_or(Read::ReadOnly, |answer| {
            let counts = &mut self.policies[policy].stats.counts;
            counts.answered(answer);
            counts[Counter::LoadsSaved] += u64::from(answer == Answer::Stale);
            Read::Answer(answer)
        });
        (read, Effect::None)
    }
}
