//! Inboxes: where the answers go of waiters that have no connection.
//!
//! Such a waiter is in its flight like any other, and has an [`Address`]. Everything about an inbox
//! that can come due follows from its state, and is worked out in [`Inboxes::refile`].

mod inbox;
mod letters;
mod listeners;
mod shares;
mod sieve;

use std::{
    collections::{BTreeMap, VecDeque, hash_map::Entry},
    rc::Rc,
};

use slab::Slab;
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub use self::inbox::{LineId, Offer, Role, SlipState};
use self::{
    inbox::{Inbox, Slip, SlipId},
    listeners::Listener,
    shares::Shares,
    sieve::Sieve,
};
use super::seek::Request;
use crate::engine::{
    answer::{Ticket, Token},
    ids::{ClientId, Fingerprint, Key, LoadId},
    inbox::{Call, InboxName},
    limits::Limits,
    scrap::Scrap,
    time::{Deadlines, Ms},
};

/// Growing a larger table would stall the server.
const MAX_SLIPS: usize = 100_000;
/// A slip, its waiter, and their share of the indexes.
const SLIP_BYTES: usize = 440;
/// With its first line, and the smallest of its tables.
const INBOX_BYTES: usize = 1400;

type InboxId = usize;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Address {
    inbox: u32,
    slip: SlipId,
}

impl Address {
    /// Stands for a connection as the holder of a lease that no listener has collected yet.
    pub fn holder(self) -> ClientId {
        1 << 63 | ClientId::from(self.inbox)
    }
}

/// What an inbox needs done to a flight.
pub enum Chore {
    StepIn(Ticket),
    TakeBack(Offer),
}

#[derive(Default)]
pub struct Inboxes {
    all: Slab<Box<Inbox>>,
    by_name: BTreeMap<Rc<[u8]>, InboxId>,
    due: Deadlines<InboxId>,
    listeners: BTreeMap<ClientId, Listener>,
    listeners_due: Deadlines<ClientId>,
    woken: VecDeque<ClientId>,
    shares: Shares,
    sieve: Sieve,
    tickets: usize,
}

impl Inboxes {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    #[inline]
    pub fn may_have(&self, inbox: &[u8], ticket: &[u8]) -> bool {
        self.tickets > 0 && self.sieve.has(sieve::cell(inbox, ticket))
    }

    pub fn tickets(&self) -> usize {
        self.tickets
    }

    pub fn listeners(&self) -> usize {
        self.blocked_listeners().count()
    }

    pub fn bytes(&self) -> usize {
        self.shares.total()
    }

    /// About how many tickets came over this connection.
    pub fn tickets_of(&self, asker: ClientId) -> usize {
        self.shares.of_asker(asker) / SLIP_BYTES
    }

    pub fn find(&self, call: Call, key: Fingerprint) -> Option<(Address, SlipState)> {
        let address = Self::address(self.named(call.inbox)?, call, key);
        Some((address, self.slip(address)?.state))
    }

    pub fn is_attended(&self, at: Address) -> bool {
        self.all[at.inbox as usize].is_attended()
    }

    pub fn is_listener(&self, at: Address, client: ClientId) -> bool {
        self.listened_by(client) == Some(at.inbox as usize)
    }

    pub fn batch_of(&self, at: Address) -> Option<LoadId> {
        self.slip(at)?.batch
    }

    /// Whether earlier tickets of this line stand aside.
    pub fn has_aside(&self, name: InboxName, line: LineId) -> bool {
        let line = self
            .named(name)
            .and_then(|id| self.all[id].lines.get(&line));
        line.is_some_and(|line| !line.aside.is_empty())
    }

    /// Whether one more ticket fits, when `spare` bytes are not taken by flights either.
    pub fn has_room(&self, call: Call, request: &Request, spare: usize, limits: &Limits) -> bool {
        let inbox = self.named(call.inbox).map(|id| &self.all[id]);
        let cost = slip_bytes(call, request.key) + inbox.map_or(INBOX_BYTES, |_| 0);
        let own = inbox.map_or(0, |inbox| inbox.bytes);
        let own = own.max(self.shares.of_asker(request.terms.client));
        let free = self.free(limits).min(spare).saturating_sub(cost);
        // A nested read may go further: its parents cannot end without it.
        let reach = free.saturating_mul(1 << (2 * u32::from(request.terms.depth)));
        inbox.is_none_or(|inbox| inbox.slips.len() < MAX_SLIPS)
            && self.shares.allows(user_of(call.inbox), own, reach)
    }

    /// Takes in a ticket. One that `queues` its key needs `room` in its line.
    pub fn add(
        &mut self,
        call: Call,
        request: &Request,
        ticket: Ticket,
        (queues, room): (bool, Option<usize>),
    ) -> (Address, Role) {
        let id = self.open(call.inbox);
        let address = Self::address(id, call, request.fingerprint);
        let slip = Slip {
            text: call.ticket.into(),
            with_ttl: call.with_ttl,
            batch: request.batch,
            asker: request.terms.client,
            bytes: slip_bytes(call, request.key),
            cell: sieve::cell(call.inbox.name, call.ticket),
            line: (request.policy, request.terms.depth),
            state: SlipState::Unread,
        };
        self.charge(id, Some(slip.asker), slip.bytes as isize);
        self.sieve.add(slip.cell);
        self.tickets += 1;
        let inbox = &mut self.all[id];
        let role = match queues.then(|| inbox.lines.entry(slip.line).or_default()) {
            Some(line) => line.admit(room),
            None => Role::Joins,
        };
        inbox.slips.insert(address.slip, Box::new(slip));
        self.set_state(address, SlipState::Waiting(ticket, role));
        (address, role)
    }

    pub fn set_state(&mut self, at: Address, state: SlipState) {
        self.all[at.inbox as usize].set_state(at.slip, state);
        self.refile(at.inbox as usize);
    }

    pub fn remove(&mut self, at: Address) {
        self.all[at.inbox as usize].set_state(at.slip, SlipState::Unread);
        self.take_slip_if(at.inbox as usize, at.slip, |_| true);
        self.refile(at.inbox as usize);
    }

    pub fn lease_ended(&mut self, at: Address, token: Token) {
        let state = self.slip(at).map(|slip| slip.state);
        if matches!(state, Some(SlipState::Leased(leased, _)) if leased == token) {
            self.remove(at);
        }
    }

    pub fn offer(&mut self, at: Address, offer: Offer) {
        self.all[at.inbox as usize].offers.push_back(offer);
        self.set_state(at, SlipState::Offered);
    }

    /// Throws away what has expired, until it meets a chore or has used its `steps`.
    pub fn next_chore(&mut self, steps: &mut usize, now: Ms) -> Option<Chore> {
        while *steps > 0 {
            *steps -= 1;
            let id = self.due.due(now)?;
            let inbox = &mut self.all[id];
            if let Some(ticket) = inbox.next_to_step_in() {
                return Some(Chore::StepIn(ticket));
            }
            if !inbox.is_attended()
                && let Some(offer) = inbox.offers.pop_front()
            {
                return Some(Chore::TakeBack(offer));
            }
            if let Some(&(_, slip)) = inbox.sent.front().filter(|(until, _)| *until <= now) {
                inbox.sent.pop_front();
                self.take_slip_if(id, slip, |state| matches!(state, SlipState::Sent(_)));
                self.all[id].shrink();
            } else if let Some(slip) = inbox.letters.front_mut().and_then(|old| old.slips.pop()) {
                self.take_slip_if(id, slip, |state| state == SlipState::Unread);
            } else {
                self.take_letter(id);
            }
            self.refile(id);
        }
        None
    }

    pub fn next_due(&self) -> Option<Ms> {
        if !self.woken.is_empty() {
            return Some(0);
        }
        let listeners = self.listeners_due.first().map(|(at, _)| at);
        listeners
            .into_iter()
            .chain(self.due.first().map(|(at, _)| at))
            .min()
    }

    pub fn tidy(&mut self) {
        if self.all.capacity() > 1024 + 4 * self.all.len() {
            self.all.shrink_to_fit();
        }
    }

    /// Forgets everything but who is owed a reply.
    pub fn forget_all(mut self, scrap: &mut Scrap) -> Self {
        let mut woken = std::mem::take(&mut self.woken);
        woken.extend(self.blocked_listeners());
        scrap.add(self.all.into_iter().flat_map(|(_, inbox)| inbox.slips));
        scrap.add(self.by_name);
        scrap.add(self.due.into_scrap());
        Self {
            woken,
            ..Self::default()
        }
    }

    fn named(&self, name: InboxName) -> Option<InboxId> {
        self.by_name.get(&*full_name(name)).copied()
    }

    /// The caller must give it a slip or a listener.
    fn open(&mut self, name: InboxName) -> InboxId {
        self.named(name).unwrap_or_else(|| {
            let full_name: Rc<[u8]> = (*full_name(name)).into();
            let bytes = INBOX_BYTES + full_name.len();
            let id = self.all.insert(Box::new(Inbox {
                name: full_name.clone(),
                user: user_of(name),
                ..Inbox::default()
            }));
            self.by_name.insert(full_name, id);
            self.charge(id, None, bytes as isize);
            id
        })
    }

    /// Follows any change to an inbox: wakes a listener, notes what is due, or removes it.
    fn refile(&mut self, id: InboxId) {
        let Some(inbox) = self.all.get_mut(id) else {
            return;
        };
        let due = inbox.next_due().filter(|_| !inbox.is_unused());
        if due != inbox.due {
            inbox.due.inspect(|&at| self.due.set(at, id, false));
            due.inspect(|&at| self.due.set(at, id, true));
            inbox.due = due;
        }
        if inbox.is_unused() {
            let inbox = self.all.remove(id);
            self.by_name.remove(&inbox.name);
            self.shares.add(inbox.user, None, -(inbox.bytes as isize));
        } else if inbox.has_answers() && !inbox.is_woken {
            // The newest, since an older one may be a connection that its client has given up.
            if let Some(&listener) = inbox.blocked.last() {
                self.wake(listener);
            }
        }
    }

    fn address(inbox: InboxId, call: Call, key: Fingerprint) -> Address {
        Address {
            inbox: inbox as u32,
            slip: xxh3_64_with_seed(call.ticket, key.short) ^ key.of_name,
        }
    }

    fn slip(&self, at: Address) -> Option<&Slip> {
        Some(self.all.get(at.inbox as usize)?.slips.get(&at.slip)?)
    }

    /// A repeat of the read may have ended the slip meanwhile, and even begun another.
    fn take_slip_if(
        &mut self,
        id: InboxId,
        slip: SlipId,
        is_expected: impl FnOnce(SlipState) -> bool,
    ) -> Option<Box<Slip>> {
        let slip = match self.all[id].slips.entry(slip) {
            Entry::Occupied(slip) if is_expected(slip.get().state) => slip.remove(),
            _ => return None,
        };
        self.charge(id, Some(slip.asker), -(slip.bytes as isize));
        self.sieve.remove(slip.cell);
        self.tickets -= 1;
        Some(slip)
    }

    fn charge(&mut self, id: InboxId, asker: Option<ClientId>, bytes: isize) {
        let inbox = &mut self.all[id];
        inbox.bytes = inbox.bytes.saturating_add_signed(bytes);
        self.shares.add(inbox.user, asker, bytes);
    }

    fn free(&self, limits: &Limits) -> usize {
        limits.inbox_bytes().saturating_sub(self.bytes())
    }
}

fn slip_bytes(call: Call, key: Key) -> usize {
    SLIP_BYTES + call.ticket.len() + key.name.len()
}

/// The length comes first, so that no name can pass for another user's.
fn full_name(InboxName { user, name }: InboxName) -> SmallVec<[u8; 128]> {
    let mut full = SmallVec::from_slice(&(user.len() as u32).to_le_bytes());
    full.extend_from_slice(user);
    full.extend_from_slice(name);
    full
}

/// Only for shares, and only an operator chooses users' names.
fn user_of(name: InboxName) -> u64 {
    xxh3_64_with_seed(name.user, 0)
}
