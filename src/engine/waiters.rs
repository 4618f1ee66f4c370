//! Blocked readers. Each leaves its flight exactly once, and its answer goes to the outbox.

use std::rc::Rc;

use super::{
    Engine, Ms, SECOND,
    answer::{Answer, Delivery, RetryReason, Ticket},
    flight::FlightId,
    lease::Terms,
    stats::Counter,
};

pub struct Waiter {
    terms: Terms,
    until: Ms,
}

impl Engine {
    pub(super) fn enqueue(&mut self, id: FlightId, terms: Terms, until: Ms, now: Ms) -> Ticket {
        let ticket = Ticket {
            serial: self.next_serial(),
            flight: id,
        };
        self.flights[id]
            .waiters
            .insert(ticket, Waiter { terms, until });
        self.flights.waits.insert((until, ticket));
        self.settle_unattended(id, now);
        ticket
    }

    /// The caller settles the flight.
    fn take_waiter(&mut self, ticket: Ticket) -> Option<Waiter> {
        self.flights.get(ticket.flight)?;
        let waiter = self.flights[ticket.flight].waiters.remove(&ticket)?;
        self.flights.waits.remove(&(waiter.until, ticket));
        Some(waiter)
    }

    pub(super) fn post(&mut self, ticket: Ticket, answer: Answer, value: Option<Rc<[u8]>>) {
        self.outbox.push_back(Delivery {
            ticket,
            answer,
            value,
        });
    }

    fn answer(&mut self, ticket: Ticket, answer: Answer, value: Option<Rc<[u8]>>) {
        let counts = &mut self.policies[self.flights[ticket.flight].policy]
            .stats
            .counts;
        counts.answered(answer);
        if matches!(answer, Answer::Hit | Answer::Stale | Answer::Null(_)) {
            counts[Counter::LoadsSaved] += 1;
        }
        self.post(ticket, answer, value);
    }

    /// Answers all of a flight's waiters. The caller settles the flight.
    pub(super) fn answer_waiters(&mut self, id: FlightId, answer: Answer, value: Option<&[u8]>) {
        if self.flights[id].waiters.is_empty() {
            return;
        }
        let value: Option<Rc<[u8]>> = value.map(Rc::from);
        for (ticket, waiter) in std::mem::take(&mut self.flights[id].waiters) {
            self.flights.waits.remove(&(waiter.until, ticket));
            self.answer(ticket, answer, value.clone());
        }
    }

    /// Gives the lease to a flight's longest waiter.
    pub(super) fn hand_over(&mut self, ticket: Ticket, now: Ms) {
        if let Some(waiter) = self.take_waiter(ticket) {
            let token = self.grant(ticket.flight, waiter.terms, None, now);
            self.answer(ticket, Answer::Lease(token), None);
        }
    }

    pub(super) fn time_out_waiter(&mut self, ticket: Ticket, now: Ms) {
        let flight = &self.flights[ticket.flight];
        let answer = match flight.holder {
            Some(_) => self.still_loading(ticket.flight, now),
            None => self.over_budget(flight.policy),
        };
        self.answer(ticket, answer, None);
        self.cancel(ticket, now);
    }

    /// Forgets a waiter whose connection was closed or unblocked.
    pub fn cancel(&mut self, ticket: Ticket, now: Ms) {
        if self.take_waiter(ticket).is_some() {
            self.settle_unattended(ticket.flight, now);
        }
    }

    /// Tells the waiters on the keys that `picked` accepts to ask again.
    pub(super) fn dismiss_waiters(&mut self, picked: impl Fn(&[u8]) -> bool, now: Ms) {
        let waiting = self.flights.waits.iter().map(|&(_, ticket)| ticket);
        let dismissed: Vec<Ticket> = waiting
            .filter(|ticket| picked(&self.flights[ticket.flight].name))
            .collect();
        for ticket in dismissed {
            self.answer(ticket, Answer::Retry(0, RetryReason::Loading), None);
            self.cancel(ticket, now);
        }
    }

    /// Suggests coming back when such loads usually end, and less often once this one is overdue.
    pub(super) fn still_loading(&self, id: FlightId, now: Ms) -> Answer {
        let flight = &self.flights[id];
        let typical = self.policies[flight.policy].stats.load_times.typical();
        let hint = flight.holder.map_or(typical, |lease| {
            let elapsed = now.saturating_sub(lease.granted_at);
            typical
                .saturating_sub(elapsed)
                .max(elapsed / 4)
                .min(lease.ends_at.saturating_sub(now))
        });
        Answer::Retry(hint.clamp(1, SECOND), RetryReason::Loading)
    }

    pub fn next_delivery(&mut self) -> Option<Delivery> {
        self.outbox.pop_front()
    }
}
