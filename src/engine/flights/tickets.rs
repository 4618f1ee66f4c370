//! Where waiters with an inbox differ from blocked ones.
//!
//! Nobody may be there to take a lease. So when its turn comes in an inbox with no listener, a
//! ticket *stands aside*: it still gets a fill or its timeout, but no lease. When a listener comes
//! it steps in again, with the turn that it had. Tickets past the room in their inbox's line stand
//! aside too, and step in at the back of the queue.

use super::{
    Context, Flights,
    flight::{Aside, Terms, Waiter},
    inboxes::{Address, Chore, Inboxes, Offer, Role, SlipState},
    index::Stage,
    seek::Request,
    visit::Visit,
};
use crate::engine::{
    answer::{Answer, Ticket, Token},
    entry::{Found, Keyspace},
    ids::{ClientId, Depth, FlightId, Key, LoadId},
    inbox::{Call, Notice},
    read::Read,
};

/// The least room in a line, under a budget. Another reader may have to wait for so many loads.
const LINE: u64 = 32;
/// Answering more at once would stall the server.
const MAX_WAITERS_OF_KEY: usize = 50_000;
const LEASES_PER_REPLY: usize = 3000;

impl Flights {
    #[inline]
    pub fn inboxes(&self) -> &Inboxes {
        &self.waiting.inboxes
    }

    pub fn inboxes_mut(&mut self) -> &mut Inboxes {
        &mut self.waiting.inboxes
    }

    /// `None` if the ticket is not known, or has ended here because the key `is_cached`.
    pub fn repeat(
        &mut self,
        cx: &mut Context,
        call: Call,
        client: ClientId,
        key: Key,
        is_cached: bool,
    ) -> Option<Read> {
        let (at, state) = self.inboxes().find(call, cx.fingerprinter.of(key))?;
        match state {
            SlipState::Waiting(ticket, _) if is_cached => self.cancel(cx, ticket),
            // With a listener, its answer is on the way, in one copy for all.
            SlipState::Unread if is_cached && !self.inboxes().is_attended(at) => {}
            SlipState::Sent(to) if !self.inboxes().is_listener(at, to) => {}
            SlipState::Leased(..) if is_cached => {}
            // The connection that it was sent to has closed or gone quiet, and may have lost it.
            SlipState::Leased(token, to) if !self.inboxes().is_listener(at, to) => {
                self.bind(cx, at, token, client);
                return Some(Read::Answer(Answer::Lease(token)));
            }
            _ => return Some(Read::Inbox),
        }
        self.inboxes_mut().remove(at);
        None
    }

    pub fn collect(
        &mut self,
        cx: &mut Context,
        listener: ClientId,
        may_read: impl Fn(&[u8]) -> bool,
    ) -> Vec<Notice> {
        let mut notices = Vec::new();
        while notices.len() < LEASES_PER_REPLY
            && let Some((offer, ticket)) = self.inboxes_mut().next_offer(listener)
            && let Some(at) = offer.waiter.address
        {
            let answer = if may_read(&offer.key) {
                self.bind(cx, at, offer.token, listener);
                Answer::Lease(offer.token)
            } else {
                self.inboxes_mut().remove(at);
                self.withdraw(cx, offer.token);
                Answer::ASK_AGAIN
            };
            notices.push(Notice {
                db: offer.db,
                key: offer.key,
                answer,
                value: None,
                with_ttl: false,
                tickets: vec![ticket],
            });
        }
        (self.inboxes_mut()).take_letters(listener, may_read, &mut notices, cx.now.steady);
        notices
    }

    pub(super) fn has_room_for_ticket(
        &self,
        cx: &Context,
        call: Call,
        request: &Request,
        flight: Option<FlightId>,
    ) -> bool {
        let flight = flight.and_then(|id| self.get(id));
        flight.is_none_or(|flight| flight.waiters.len() < MAX_WAITERS_OF_KEY)
            && (self.inboxes()).has_room(call, request, self.spare_bytes(cx.limits), cx.limits)
    }

    /// Whether a reader would overtake the tickets of its own inbox, were it to take a free slot.
    pub(super) fn is_behind_own_tickets(&self, cx: &Context, request: &Request) -> bool {
        let line = (request.policy, request.terms.depth);
        cx.policies[request.policy].rules().has_budget()
            && (request.call).is_some_and(|call| self.inboxes().has_aside(call.inbox, line))
    }

    pub(super) fn tend_inboxes(&mut self, cx: &mut Context, mut steps: usize) {
        while let Some(chore) = self.inboxes_mut().next_chore(&mut steps, cx.now.steady) {
            match chore {
                Chore::StepIn(ticket) => {
                    let id = self.waiting.tickets[&ticket].flight;
                    self.change(cx, id, |visit| visit.step_in(ticket));
                }
                Chore::TakeBack(offer) => self.take_back(cx, offer),
            }
        }
    }

    /// A ticket from an `MGET` has got a lease, as part of `load`. The other keys that it
    /// could load now come with it, as they would have had the budget been free. Returns how many
    /// keys it has looked at.
    pub(super) fn hand_over_batch(
        &mut self,
        cx: &mut Context,
        keys: &mut dyn Keyspace,
        (first, batch): (Ticket, LoadId),
        (load, lane): (LoadId, Depth),
    ) -> usize {
        // The tickets of one command have one deadline, and their serials follow the batch's.
        let from = Ticket {
            serial: batch,
            ..first
        };
        let waiters = (self.waiting.tickets.range(from..)).map_while(|(&ticket, seat)| {
            let waiter = self.get(seat.flight)?.waiters.get(seat.turn, ticket)?;
            (self.inboxes().batch_of(waiter.address?) == Some(batch)).then_some(ticket)
        });
        let tickets: Vec<Ticket> = waiters.collect();
        for &ticket in &tickets {
            if let Some(id) = self.flight_to_join(cx, ticket, load)
                && keys.may_write()
            {
                self.change(cx, id, |visit| visit.step_in(ticket));
                self.lease_to(cx, keys, id, ticket, lane, Some(load));
            }
        }
        tickets.len()
    }

    /// The flight of a ticket that lacks only a turn in the budget, which `load` has.
    fn flight_to_join(&self, cx: &mut Context, ticket: Ticket, load: LoadId) -> Option<FlightId> {
        let id = self.waiting.tickets.get(&ticket)?.flight;
        let flight = self.get(id)?;
        let is_next = match flight.waiters.first(0) {
            Some(first) => {
                first.ticket == ticket && matches!(self.stage(id), Some(Stage::Queued { .. }))
            }
            None => flight.holder.is_none() && self.rests_until(cx, flight) <= cx.now.steady,
        };
        (is_next && cx.policies[flight.policy].lane_of(load).is_some()).then_some(id)
    }

    /// Makes a connection the holder of a ticket's lease.
    fn bind(&mut self, cx: &mut Context, at: Address, token: Token, client: ClientId) {
        if !self.is_live(token) {
            return self.inboxes_mut().remove(at);
        }
        self.inboxes_mut()
            .set_state(at, SlipState::Leased(token, client));
        self.change(cx, token.flight, |visit| {
            visit.flight.leased_to = Some((at, token));
            if let Some(lease) = &mut visit.flight.holder {
                lease.terms.client = client;
            }
        });
    }

    /// Undoes a lease that no listener came for. Its ticket has its turn back.
    fn take_back(&mut self, cx: &mut Context, offer: Offer) {
        let Some(at) = offer.waiter.address else {
            return;
        };
        if self.is_live(offer.token) {
            return self.change(cx, offer.token.flight, |visit| {
                visit.end_lease(offer.token.serial);
                visit.flight.newest_lease = offer.previous_lease;
                visit.join(offer.waiter);
                visit.stand_aside(offer.waiter.ticket);
            });
        }
        self.withdraw(cx, offer.token);
        let (db, name) = (offer.db, &*offer.key);
        let answer = (Answer::ASK_AGAIN, None);
        (self.inboxes_mut()).post(at, Key { db, name }, answer, cx.limits, cx.now.steady);
    }
}

impl Visit<'_, '_> {
    /// Files a new waiter in its inbox.
    pub fn address(&mut self, waiter: &mut Waiter, call: Call, request: &Request) {
        let rules = self.policy().rules();
        let budget = [
            rules.max_loads.map(|loads| 2 * loads),
            rules.rate.map(|rate| rate / 4),
        ];
        let budget = budget.into_iter().flatten().min();
        let queues = (self.lacks_loader(), budget.map(|it| it.max(LINE) as usize));
        let (address, role) = (self.waiting.inboxes).add(call, request, waiter.ticket, queues);
        waiter.address = Some(address);
        waiter.aside = (role == Role::Aside).then_some(Aside::LineIsFull);
    }

    pub fn stand_aside(&mut self, ticket: Ticket) {
        if let Some(waiter) = self.leave(ticket) {
            let aside = Some(Aside::NobodyListens);
            self.rejoin(Waiter { aside, ..waiter }, Role::Aside);
        }
    }

    fn step_in(&mut self, ticket: Ticket) {
        let Some(mut waiter) = self.leave(ticket) else {
            return;
        };
        if waiter.aside.take() == Some(Aside::LineIsFull) {
            waiter.turn = self.cx.serials.next();
        }
        let role = if self.lacks_loader() {
            Role::Queues
        } else {
            Role::Joins
        };
        self.rejoin(waiter, role);
    }

    fn rejoin(&mut self, waiter: Waiter, role: Role) {
        if let Some(at) = waiter.address {
            (self.waiting.inboxes).set_state(at, SlipState::Waiting(waiter.ticket, role));
        }
        self.join(waiter);
    }

    fn lacks_loader(&self) -> bool {
        self.flight.holder.is_none() && self.flight.waiters.first(0).is_none()
    }

    /// Makes a waiter the holder. One with an inbox has no connection until a listener collects.
    pub fn lease_to(&mut self, waiter: &Waiter, found: &Found, lane: Depth, load: Option<LoadId>) {
        let client = waiter.address.map_or(waiter.terms.client, Address::holder);
        let previous_lease = self.flight.newest_lease;
        let token = self.grant(
            found,
            Terms {
                client,
                ..waiter.terms
            },
            lane,
            load,
        );
        let Some(at) = waiter.address else {
            return self.answer(waiter, Answer::Lease(token), None);
        };
        self.leave(waiter.ticket);
        self.policy().stats.counts.answered(Answer::Lease(token));
        let key = self.flight.key.get();
        let offer = Offer {
            db: key.db,
            key: key.name.into(),
            token,
            waiter: *waiter,
            previous_lease,
        };
        self.waiting.inboxes.offer(at, offer);
    }
}
