//! A reader wants a load. It meets, in order: a load in progress, its key's share, the breaker, the
//! budget and the cap on memory. Past them all, it gets the lease.

use super::{
    Context, Flights, MAX_SUPERSEDED,
    flight::{Standing, Terms, Waiter},
    index::Stage,
    room::no_room,
};
use crate::engine::{
    answer::{Answer, RetryReason, Ticket, Token},
    entry::{Effect, Found},
    ids::{Depth, Fingerprint, FlightId, Key, LoadId, PolicyId},
    inbox::Call,
    policies::{
        budget::{Admission, Budget, Refusal},
        line::{Asker, Place},
        places::Claim,
    },
    time::{Ms, SECOND},
};

/// A miss lapses a few overdue leases itself, so that the budget is exact with no timer running.
const LAPSES_PER_MISS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Miss,
    /// The reader has a usable value either way.
    Refresh,
    /// The gate has rejected the key, and the load is only to check that.
    Audit,
}

pub struct Request<'a> {
    pub key: Key<'a>,
    pub fingerprint: Fingerprint,
    pub policy: PolicyId,
    pub found: &'a Found,
    pub purpose: Purpose,
    pub terms: Terms,
    pub batch: Option<LoadId>,
    /// 0 if the server will not let the reader block.
    pub wait: Ms,
    /// It waits through an inbox.
    pub call: Option<Call<'a>>,
}

impl Request<'_> {
    fn claim(&self) -> Claim {
        Claim {
            key: self.fingerprint.short,
            client: self.terms.client,
            depth: self.terms.depth,
            batch: self.batch,
        }
    }
}

pub enum Sought {
    Lease(Token),
    Wait(Ticket),
    Refused(Answer),
}

/// Why a reader gets no lease now.
struct Obstacle {
    hint: Ms,
    reason: RetryReason,
    /// What the reader lacks, if waiting can get it that.
    lacks: Option<Need>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    /// The end of a load of its key.
    Key,
    Budget,
}

impl Obstacle {
    fn loading(hint: Ms) -> Self {
        Self {
            hint,
            reason: RetryReason::Loading,
            lacks: Some(Need::Key),
        }
    }

    fn not_worth_waiting(hint: Ms, reason: RetryReason) -> Self {
        let lacks = None;
        Self {
            hint,
            reason,
            lacks,
        }
    }
}

/// A key may not begin another load.
pub(super) struct KeyObstacle {
    /// `Ms::MAX` if one of its loads must end first.
    pub until: Ms,
    pub hint: Ms,
    pub reason: RetryReason,
}

impl Flights {
    pub fn seek(&mut self, cx: &mut Context, request: &Request) -> (Sought, Effect) {
        self.lapse_overdue(cx, LAPSES_PER_MISS);
        let flight = self.catch_up_key(cx, request.fingerprint, request.found);
        let may_wait = self.may_wait(cx, flight, request);
        let lane = match self.admit(cx, flight, request, may_wait) {
            Ok(lane) => Some(lane),
            Err(obstacle) => {
                if let (Some(id), Purpose::Miss) = (flight, request.purpose) {
                    self.rank_as_awaited(cx, id);
                }
                if !may_wait || obstacle.lacks.is_none() {
                    self.keep_place(cx, request, &obstacle);
                    let answer = Answer::Retry(obstacle.hint, obstacle.reason);
                    return (Sought::Refused(answer), Effect::None);
                }
                None
            }
        };
        let id = match flight {
            Some(id) => id,
            None if self.make_room(cx, request) => {
                self.forget_superseded(cx, request.fingerprint);
                self.open(request.key, request.fingerprint, request.policy)
            }
            None => {
                let answer = no_room(&cx.policies[request.policy]);
                return (Sought::Refused(answer), Effect::None);
            }
        };
        let kept_turn = (cx.policies[request.policy].budget.places).leave(&request.claim());
        self.change_at_key(cx, id, request.found, |visit| {
            if let Some(lane) = lane {
                return Sought::Lease(visit.grant(
                    request.found,
                    request.terms,
                    lane,
                    request.batch,
                ));
            }
            let ticket = Ticket {
                deadline: visit.cx.now.steady + request.wait,
                serial: visit.cx.serials.next(),
            };
            // So that a takeover needs no write, which a pause would forbid.
            visit.keep_key(ticket.deadline + request.terms.hold);
            let mut waiter = Waiter {
                ticket,
                turn: kept_turn.unwrap_or(ticket.serial),
                terms: request.terms,
                written_at: visit.last_write(),
                address: None,
                aside: None,
            };
            if let Some(call) = request.call {
                visit.address(&mut waiter, call, request);
            }
            visit.join(waiter);
            Sought::Wait(ticket)
        })
    }

    /// With no `MAXLOADS`, a key may have any number of loads. The fill of an invalidated one that
    /// nobody waits for is fenced whether or not its token is known.
    fn forget_superseded(&mut self, cx: &mut Context, key: Fingerprint) {
        if self.of_key(key).count() >= MAX_SUPERSEDED
            && let Some((id, _)) = (self.of_key(key))
                .filter(|(_, flight)| flight.waiters.len() == 0)
                .min_by_key(|(_, flight)| flight.newest_lease)
        {
            self.change(cx, id, |visit| visit.end_all());
        }
    }

    /// A holder never blocks, or its own fill could queue behind the wait.
    fn may_wait(&self, cx: &Context, flight: Option<FlightId>, request: &Request) -> bool {
        request.wait > 0
            && request.purpose == Purpose::Miss
            && match request.call {
                Some(call) => self.has_room_for_ticket(cx, call, request, flight),
                None => self.index.bytes_held_by(request.terms.client) == 0,
            }
            && cx.slots.settled_since(request.key.name).is_some()
    }

    /// The lane of the budget in which the reader may load now.
    fn admit(
        &self,
        cx: &mut Context,
        id: Option<FlightId>,
        request: &Request,
        may_wait: bool,
    ) -> Result<Depth, Obstacle> {
        let (now, claim) = (cx.now.steady, request.claim());
        let times = &cx.policies[request.policy].stats.load_times;
        if let Some(flight) = id.and_then(|id| self.get(id)) {
            if let Some(lease) = flight.holder {
                let hint = times.hint(now - lease.granted_at);
                return Err(Obstacle::loading(hint.min(lease.ends_at - now)));
            }
            if now < flight.backoff_until {
                let hint = flight.backoff_until - now;
                return Err(Obstacle::not_worth_waiting(hint, RetryReason::Failed));
            }
            let shared_load_ends = flight.held_back_until + times.typical();
            if now < flight.held_back_until && may_wait && shared_load_ends < now + request.wait {
                return Err(Obstacle::loading(shared_load_ends - now));
            }
        }
        let asker = Some(claim.connection());
        if let Some(busy) = self.key_obstacle(cx, request.fingerprint, request.policy, asker) {
            return Err(Obstacle {
                reason: busy.reason,
                ..Obstacle::loading(busy.hint)
            });
        }

        let is_queued = matches!(id.and_then(|id| self.stage(id)), Some(Stage::Queued { .. }));
        let has_ticket = may_wait && request.call.is_some();
        let admission = Self::pass_policy(cx, request.policy, &claim, is_queued, has_ticket)?;
        if has_ticket && self.is_behind_own_tickets(cx, request) {
            return Err(Obstacle::loading(0));
        }
        if is_queued && admission.lane == 0 && !admission.was_called {
            // The longest waiter is next.
            let times = &cx.policies[request.policy].stats.load_times;
            return Err(Obstacle::loading(times.hint(0)));
        }
        Ok(admission.lane)
    }

    fn pass_policy(
        cx: &mut Context,
        policy: PolicyId,
        claim: &Claim,
        is_queued: bool,
        has_ticket: bool,
    ) -> Result<Admission, Obstacle> {
        let (policy, now) = (&mut cx.policies[policy], cx.now.steady);
        if let Some(lane) = claim.batch.and_then(|batch| policy.lane_of(batch)) {
            let was_called = false;
            return Ok(Admission { lane, was_called });
        }
        if let Some(hint) = policy.breaker_refusal(claim.key, claim.depth, now) {
            return Err(Obstacle::not_worth_waiting(hint, RetryReason::Breaker));
        }
        let (budget, rules) = policy.budget();
        let admission = budget.admit(rules, claim, is_queued, now);
        admission.map_err(|refusal| Obstacle {
            hint: match refusal {
                Refusal::Greedy(Some(hint)) => hint,
                _ => policy.budget_hint(claim.key, now),
            },
            reason: RetryReason::Limit,
            lacks: match refusal {
                Refusal::Full => Some(Need::Budget),
                // A connection with tickets stands for many readers, and its line keeps it fair.
                Refusal::Greedy(_) => has_ticket.then_some(Need::Budget),
            },
        })
    }

    /// What keeps a key with no current holder from loading, for this connection or for a waiter.
    pub(super) fn key_obstacle(
        &self,
        cx: &mut Context,
        key: Fingerprint,
        policy: PolicyId,
        asker: Option<Asker>,
    ) -> Option<KeyObstacle> {
        let (policy, now) = (&mut cx.policies[policy], cx.now.steady);
        let (mut loads, mut awaited, mut oldest, mut is_exclusive) = (0, 0, now, false);
        for (_, flight) in self.of_key(key) {
            // A fenced load whose connection has closed may never end, and must not hold its key up.
            let is_orphan =
                (flight.holder).is_some_and(|lease| self.index.has_departed(lease.terms.client));
            loads += usize::from(!flight.is_current() && !is_orphan);
            awaited += usize::from(!flight.is_current() && flight.waiters.len() > 0);
            oldest = oldest.min(flight.holder.map_or(now, |lease| lease.granted_at));
            is_exclusive |= flight.standing == Standing::Evicted;
        }
        let loading = |until, hint| KeyObstacle {
            until,
            hint,
            reason: RetryReason::Loading,
        };
        let hint = policy.stats.load_times.hint(now - oldest);
        let (budget, rules) = policy.budget();
        let has_its_share = Budget::loads_of_key(rules).is_some_and(|share| loads >= share);
        if is_exclusive || has_its_share || awaited >= MAX_SUPERSEDED {
            return Some(loading(Ms::MAX, hint));
        }
        if let Some(until) = budget.key_rests_until(rules, key.short, now) {
            return Some(KeyObstacle {
                reason: RetryReason::Limit,
                ..loading(until, until - now)
            });
        }
        let (kept_for, until) = budget.places.key_kept_for(key.short, now)?;
        (Some(kept_for) != asker).then(|| loading(until, hint))
    }

    /// Remembers a reader that was refused, so that it gets its turn if it keeps asking.
    fn keep_place(&self, cx: &mut Context, request: &Request, obstacle: &Obstacle) {
        let key = request.fingerprint;
        let is_outpaced = match (request.purpose, obstacle.lacks) {
            _ if !cx.policies[request.policy].rules().has_budget() => return,
            (Purpose::Audit, _) | (_, None) | (Purpose::Refresh, Some(Need::Key)) => return,
            (Purpose::Refresh, _) => false,
            (Purpose::Miss, _) => {
                self.of_key(key).any(|(_, flight)| !flight.is_current())
                    || (cx.recent.known(key.of_name)).is_some_and(|at| cx.now.steady < at + SECOND)
            }
        };
        let (claim, now, hint) = (request.claim(), cx.now.steady, obstacle.hint);
        let place = Place::new(cx.serials.next(), claim.connection(), hint, now);
        let max_places = cx.policies.max_places(cx.limits);
        let places = &mut cx.policies[request.policy].budget.places;
        places.keep_at_key(&claim, place, is_outpaced, max_places);
        if obstacle.lacks == Some(Need::Budget) {
            places.keep(&claim, place, max_places);
        }
    }

    fn rank_as_awaited(&mut self, cx: &mut Context, id: FlightId) {
        let flight = &mut self.all[id as usize].flight;
        let ranking = &mut cx.policies[flight.policy].stats.most_awaited;
        let (key, now) = (flight.key.get(), cx.now.steady);
        flight.awaited += 1;
        if ranking.offer(key, flight.awaited, u64::saturating_add, now) {
            flight.awaited = 0;
        }
    }
}
