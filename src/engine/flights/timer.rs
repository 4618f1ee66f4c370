//! What happens to flights between commands: waits end, leases lapse, and waiters take over.
//!
//! Each step is bounded, so that a hundred thousand deadlines at once never stall the server.

use super::{Context, Filed, Flights, index::Stage};
use crate::engine::{
    answer::{Answer, RetryReason, Ticket},
    entry::{Found, Keyspace},
    ids::{Depth, FlightId, LoadId, OwnedKey, PolicyId},
    policies::line::{Asker, Place},
    time::Ms,
};

/// Of each kind, in one tick.
const STEPS: usize = 400;

/// What is to happen at the head of a policy's queue.
enum Next {
    Lease(FlightId, Depth),
    Refusal(FlightId, Answer),
    /// Nothing, until this time or until a load ends.
    Wait(Option<Ms>),
}

impl Flights {
    /// Ends up to `waits` of blocked readers that are due, and does some of the rest.
    pub fn tick(&mut self, cx: &mut Context, keys: &mut dyn Keyspace, waits: usize) {
        let now = cx.now.steady;
        let mut blocked = 0;
        for _ in 0..waits + 2 * STEPS {
            match self.waiting.tickets.first_key_value() {
                Some((&ticket, seat)) if ticket.deadline <= now && blocked < waits => {
                    blocked += usize::from(seat.is_blocked);
                    self.time_out(cx, ticket);
                }
                _ => break,
            }
        }
        self.regroup_some(cx);
        self.lapse_overdue(cx, STEPS);
        self.merge_departed(cx, STEPS);
        for _ in 0..STEPS {
            let Some(id) = self.index.overdue_rest(now) else {
                break;
            };
            self.change(cx, id, |_| {});
        }
        self.tend_inboxes(cx, 4 * STEPS);
        self.advance_queues(cx, keys);
        self.inboxes_mut().time_listeners_out(waits, now);
        if keys.may_write() {
            for _ in 0..STEPS {
                if !(self.has_surplus(cx.limits) && self.end_one_abandoned(cx)) {
                    break;
                }
            }
            self.sweep(cx, keys, 2 * STEPS);
        }
    }

    /// When `tick` must next run. With no reader waiting, nobody notices a deadline met late, so
    /// only work that is due already counts.
    pub fn next_tick(&self, cx: &mut Context, may_write: impl Fn() -> bool) -> Option<Ms> {
        let of_flights = self.next_tick_of_flights(cx, may_write);
        of_flights
            .into_iter()
            .chain(self.inboxes().next_due())
            .min()
    }

    fn next_tick_of_flights(&self, cx: &mut Context, may_write: impl Fn() -> bool) -> Option<Ms> {
        let now = cx.now.steady;
        if !self.waiting.outbox.is_empty()
            || self.regrouping.is_some()
            || self.index.is_merging()
            || (self.litter.bytes() > 0 || self.has_surplus(cx.limits)) && may_write()
        {
            return Some(now);
        }
        if self.all.is_empty() {
            return None;
        }
        let deadline = self.index.next_deadline(now);
        let Some(first) = self.waiting.tickets.keys().next() else {
            return deadline.filter(|&at| at <= now);
        };
        let turns = self.index.queueing().iter();
        let turns = turns.filter_map(|&policy| match self.next_in_queue(cx, policy) {
            Next::Wait(until) => until,
            Next::Lease(id, lane) if self.needs_write(cx, id, lane) && !may_write() => None,
            _ => Some(now),
        });
        turns.chain(deadline).chain([first.deadline]).min()
    }

    /// Gives back the tables that a flood has grown.
    pub fn tidy(&mut self) {
        if self.all.is_empty() && self.all.capacity() > 1024 {
            self.all = Default::default();
        }
        self.by_key.tidy();
        self.inboxes_mut().tidy();
        if self.waiting.outbox.is_empty() {
            self.waiting.outbox.shrink_to(256);
        }
    }

    /// Counts each flight under the policy that now governs its key: some at once, the rest soon.
    pub fn regroup(&mut self, cx: &mut Context) {
        self.regrouping = Some(0);
        self.regroup_some(cx);
    }

    fn regroup_some(&mut self, cx: &mut Context) {
        let Some(from) = self.regrouping else {
            return;
        };
        let to = self.all.capacity().min(from + 4 * STEPS);
        for id in from..to {
            if self.all.contains(id) {
                self.change(cx, id as FlightId, |_| {});
            }
        }
        self.regrouping = (to < self.all.capacity()).then_some(to);
        if self.regrouping.is_none() {
            cx.policies.retire_deleted();
        }
    }

    /// Forgets a waiter whose connection was closed or unblocked.
    pub fn cancel(&mut self, cx: &mut Context, ticket: Ticket) {
        if let Some(&seat) = self.waiting.tickets.get(&ticket) {
            self.change(cx, seat.flight, |visit| visit.leave(ticket));
        }
    }

    /// Tells the waiters on the keys that `picked` accepts to ask again.
    pub fn dismiss(&mut self, cx: &mut Context, picked: impl Fn(&[u8]) -> bool) {
        let mut awaited: Vec<FlightId> =
            self.waiting.tickets.values().map(|of| of.flight).collect();
        awaited.dedup();
        awaited.sort_unstable();
        awaited.dedup();
        for id in awaited {
            if (self.get(id)).is_some_and(|flight| picked(flight.key.get().name)) {
                self.change(cx, id, |visit| visit.answer_all(Answer::ASK_AGAIN, None));
            }
        }
    }

    fn time_out(&mut self, cx: &mut Context, ticket: Ticket) {
        let (id, now) = (self.waiting.tickets[&ticket].flight, cx.now.steady);
        let flight = &self.all[id as usize].flight;
        let (key, policy) = (flight.fingerprint, flight.policy);
        let times = &cx.policies[policy].stats.load_times;
        let is_loading = match flight.waiters.first(0) {
            Some(_) => matches!(self.stage(id), Some(Stage::Parked(_))),
            None => !cx.policies[policy].rules().has_budget(),
        };
        let answer = match flight.holder {
            Some(lease) => {
                let left = lease.ends_at.saturating_sub(now).max(1);
                let hint = times.hint(now - lease.granted_at).min(left);
                Answer::Retry(hint, RetryReason::Loading)
            }
            None if is_loading => {
                let hint = times.hint(0);
                let busy = self.key_obstacle(cx, key, policy, None);
                busy.map_or(Answer::Retry(hint, RetryReason::Loading), |busy| {
                    Answer::Retry(busy.hint, busy.reason)
                })
            }
            None => {
                let hint = cx.policies[policy].budget_hint(key.short, now);
                Answer::Retry(hint, RetryReason::Limit)
            }
        };
        let max_places = cx.policies.max_places(cx.limits);
        self.change(cx, id, |visit| {
            let Some(waiter) = visit.leave(ticket) else {
                return;
            };
            if visit.flight.holder.is_none() && waiter.aside.is_none() {
                let place = Place::new(waiter.turn, Asker::Connection(waiter.terms.client), 0, now);
                (visit.policy().budget.places).keep_turn(key.short, place, max_places);
            }
            visit.answer(&waiter, answer, None);
        });
    }

    /// Serves the policies in rounds, so that a long queue does not hold up the others.
    fn advance_queues(&mut self, cx: &mut Context, keys: &mut dyn Keyspace) {
        let mut policies: Vec<PolicyId> = self.index.queueing().iter().copied().collect();
        let mut steps = 0;
        while !policies.is_empty() {
            policies.retain(|&policy| {
                match self.next_in_queue(cx, policy) {
                    _ if steps >= STEPS => return false,
                    Next::Wait(_) => return false,
                    Next::Lease(id, lane)
                        if self.needs_write(cx, id, lane) && !keys.may_write() =>
                    {
                        return false;
                    }
                    Next::Lease(id, lane) => steps += self.hand_over(cx, keys, id, lane),
                    Next::Refusal(id, answer) => {
                        self.change(cx, id, |visit| visit.answer_all(answer, None));
                    }
                }
                steps += 1;
                true
            });
        }
    }

    fn next_in_queue(&self, cx: &mut Context, policy: PolicyId) -> Next {
        let (policy, now) = (&mut cx.policies[policy], cx.now.steady);
        let (budget, rules) = policy.budget();
        let turn = budget.next_turn(rules, now);
        let Some(id) = turn.map(|(id, _)| id).ok().or(budget.first_queued()) else {
            return Next::Wait(None);
        };
        let flight = &self.all[id as usize].flight;
        let next = flight.waiters.first(turn.map_or(0, |(_, lane)| lane));
        let (key, depth) = (
            flight.fingerprint.short,
            next.map_or(0, |next| next.terms.depth),
        );
        match (policy.breaker_refusal(key, depth, now), turn) {
            (Some(hint), _) => Next::Refusal(id, Answer::Retry(hint, RetryReason::Breaker)),
            (None, Ok((id, lane))) => Next::Lease(id, lane),
            (None, Err(until)) => Next::Wait(until),
        }
    }

    /// Whether a hand-over would have to write a placeholder, or extend its life.
    fn needs_write(&self, cx: &Context, id: FlightId, lane: Depth) -> bool {
        let flight = &self.all[id as usize].flight;
        let hold = flight.waiters.first(lane).map_or(0, |next| next.terms.hold);
        flight.claims().is_none() || !flight.key_outlives(cx.now.steady + hold, cx.now)
    }

    /// Gives the lease to the longest waiter of a lane. Returns how many more steps that took.
    fn hand_over(
        &mut self,
        cx: &mut Context,
        keys: &mut dyn Keyspace,
        id: FlightId,
        lane: Depth,
    ) -> usize {
        let Some(&first) = self.all[id as usize].flight.waiters.first(lane) else {
            return 0;
        };
        if (first.address).is_some_and(|at| !self.inboxes().is_attended(at)) {
            self.change(cx, id, |visit| visit.stand_aside(first.ticket));
            return 0;
        }
        let batch = first.address.and_then(|at| self.inboxes().batch_of(at));
        let load = batch.map(|_| cx.serials.next());
        self.lease_to(cx, keys, id, first.ticket, lane, load);
        batch.zip(load).map_or(0, |(batch, load)| {
            self.hand_over_batch(cx, keys, (first.ticket, batch), (load, lane))
        })
    }

    /// Gives a waiter the lease, unless a fresh look puts its flight elsewhere.
    pub(super) fn lease_to(
        &mut self,
        cx: &mut Context,
        keys: &mut dyn Keyspace,
        id: FlightId,
        ticket: Ticket,
        lane: Depth,
        load: Option<LoadId>,
    ) {
        let state = |filed: &Filed| (filed.filing, filed.flight.generation);
        let before = state(&self.all[id as usize]);
        let key = OwnedKey::new(self.all[id as usize].flight.key.get());
        let mut found = Found::Missing;
        keys.read(key.get(), &mut |held, tags| {
            found = cx.purges.see(key.get(), held, tags)
        });
        self.catch_up(cx, id, &found);
        self.change(cx, id, |_| {});
        let filed = &self.all[id as usize];
        let seat = self.waiting.tickets.get(&ticket);
        let waiter = seat.and_then(|seat| filed.flight.waiters.get(seat.turn, ticket));
        let Some(&waiter) = waiter.filter(|_| state(filed) == before) else {
            return;
        };
        if ticket.deadline <= cx.now.steady {
            return self.time_out(cx, ticket);
        }
        let ((), effect) = self.change_at_key(cx, id, &found, |visit| {
            if found.is_vacant(visit.cx.now.wall) || found.is_softened() {
                visit.lease_to(&waiter, &found, lane, load);
            } else {
                visit.answer_all(Answer::ASK_AGAIN, None);
            }
        });
        keys.apply(key.get(), effect);
    }
}
