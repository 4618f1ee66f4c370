//! One inbox: a slip for each ticket and key, the answers that nobody has read, and its lines.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    rc::Rc,
};

use foldhash::fast::FixedState;

use super::sieve::Cell;
use crate::engine::{
    answer::{Answer, Ticket, Token},
    flights::flight::Waiter,
    ids::{ClientId, Depth, LoadId, PolicyId},
    inbox::TicketText,
    time::Ms,
};

/// Stands for a ticket and a key, within one inbox.
pub type SlipId = u64;
pub type LineId = (PolicyId, Depth);

pub struct Slip {
    pub text: TicketText,
    pub with_ttl: bool,
    pub batch: Option<LoadId>,
    /// The connection that asked, whose share the slip's bytes are.
    pub asker: ClientId,
    pub bytes: usize,
    pub cell: Cell,
    pub line: LineId,
    pub state: SlipState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SlipState {
    Waiting(Ticket, Role),
    /// Its answer is in a letter.
    Unread,
    /// A large value was sent to this connection a moment ago. A repeat that crossed it on the way
    /// needs no copy of its own.
    Sent(ClientId),
    /// Its lease is in an offer.
    Offered,
    /// Its lease was sent to this connection. The slip stays for as long as that is live, so that a
    /// repeat does not wait for its own load.
    Leased(Token, ClientId),
}

/// What a waiting ticket is to its line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Its key was loading or queued already.
    Joins,
    /// It put its key in the budget's queue.
    Queues,
    Aside,
}

/// An inbox's tickets under one policy and at one depth. Only so many of them put a key in the
/// budget's queue at once, or one process could put everyone else behind a million keys.
#[derive(Default)]
pub struct Line {
    /// `None` without a budget.
    room: Option<usize>,
    queued: usize,
    /// In the order asked.
    pub aside: BTreeMap<u64, Ticket>,
}

impl Line {
    pub fn admit(&mut self, room: Option<usize>) -> Role {
        self.room = room;
        match self.is_full() || !self.aside.is_empty() {
            true => Role::Aside,
            false => Role::Queues,
        }
    }

    fn is_full(&self) -> bool {
        self.room.is_some_and(|room| self.queued >= room)
    }
}

/// An answer other than a lease.
pub struct Letter {
    pub db: u32,
    pub key: Rc<[u8]>,
    pub answer: Answer,
    pub value: Option<Rc<[u8]>>,
    pub slips: Vec<SlipId>,
    pub expires_at: Ms,
}

impl Letter {
    pub fn bytes(&self) -> usize {
        2 * size_of::<Self>() + self.key.len() + self.value.as_ref().map_or(0, |value| value.len())
    }
}

/// A lease that no listener has collected yet, and what it takes to undo it.
pub struct Offer {
    pub db: u32,
    pub key: Rc<[u8]>,
    pub token: Token,
    pub waiter: Waiter,
    pub previous_lease: u64,
}

#[derive(Default)]
pub struct Inbox {
    pub name: Rc<[u8]>,
    pub user: u64,
    pub bytes: usize,
    /// Boxed, so that growing the table moves little.
    pub slips: HashMap<SlipId, Box<Slip>, FixedState>,
    pub letters: VecDeque<Letter>,
    pub letter_bytes: usize,
    pub offers: VecDeque<Offer>,
    /// Slips that were `Sent`, and when to forget them.
    pub sent: VecDeque<(Ms, SlipId)>,
    pub lines: BTreeMap<LineId, Line>,
    /// Newest last. Those between two calls count too.
    pub listeners: Vec<ClientId>,
    /// Those of them that are blocked.
    pub blocked: Vec<ClientId>,
    /// One of them is about to collect.
    pub is_woken: bool,
    /// As it is filed.
    pub due: Option<Ms>,
}

impl Inbox {
    pub fn is_attended(&self) -> bool {
        !self.listeners.is_empty()
    }

    pub fn has_answers(&self) -> bool {
        !self.letters.is_empty() || !self.offers.is_empty()
    }

    pub fn is_unused(&self) -> bool {
        self.slips.is_empty() && !self.has_answers() && !self.is_attended()
    }

    /// A ticket that stands aside, and may now step in.
    pub fn next_to_step_in(&self) -> Option<Ticket> {
        let lines = self.lines.values().filter(|line| !line.is_full());
        let mut firsts = lines.filter_map(|line| line.aside.values().next());
        self.is_attended().then(|| firsts.next().copied())?
    }

    /// When the timer has something to do here.
    pub fn next_due(&self) -> Option<Ms> {
        match self.next_to_step_in().is_some() || !self.is_attended() && !self.offers.is_empty() {
            true => Some(0),
            false => (self
                .letters
                .front()
                .map(|letter| letter.expires_at)
                .into_iter())
            .chain(self.sent.front().map(|&(until, _)| until))
            .min(),
        }
    }

    /// The only way to change a slip's state, since its line must follow.
    pub fn set_state(&mut self, id: SlipId, state: SlipState) {
        let Some(slip) = self.slips.get_mut(&id) else {
            return;
        };
        let old = std::mem::replace(&mut slip.state, state);
        let is_in_line =
            |state| matches!(state, SlipState::Waiting(_, role) if role != Role::Joins);
        if !is_in_line(old) && !is_in_line(state) {
            return;
        }
        let line = self.lines.entry(slip.line).or_default();
        match old {
            SlipState::Waiting(ticket, Role::Aside) => _ = line.aside.remove(&ticket.serial),
            SlipState::Waiting(_, Role::Queues) => line.queued -= 1,
            _ => {}
        }
        match state {
            SlipState::Waiting(ticket, Role::Aside) => _ = line.aside.insert(ticket.serial, ticket),
            SlipState::Waiting(_, Role::Queues) => line.queued += 1,
            _ => {}
        }
        if line.queued == 0 && line.aside.is_empty() {
            self.lines.remove(&slip.line);
        }
    }

    /// Gives back the room that a crowd took.
    pub fn shrink(&mut self) {
        if self.slips.capacity() > 16 + 8 * self.slips.len() {
            self.slips.shrink_to_fit();
        }
        if self.letters.capacity() > 4 + 4 * self.letters.len() {
            self.letters.shrink_to_fit();
        }
        if self.offers.is_empty() {
            self.offers.shrink_to_fit();
        }
        if self.sent.is_empty() {
            self.sent.shrink_to_fit();
        }
    }
}
