//! One inbox: a slip for each ticket and key, the answers that nobody has read, and its lines.

use std::{
    collections::{BTreeMap, HashMap, VecDeque, hash_map::Entry},
    rc::Rc,
};

use foldhash::fast::FixedState;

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
    pub line: LineId,
    pub state: SlipState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SlipState {
    Waiting(Ticket, Role),
    /// Its answer is in a letter.
    Unread,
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
    pub room: usize,
    pub queued: usize,
    /// In the order asked.
    pub aside: BTreeMap<u64, Ticket>,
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
        let lines = self.lines.values().filter(|line| line.queued < line.room);
        let mut firsts = lines.filter_map(|line| line.aside.values().next());
        self.is_attended().then(|| firsts.next().copied())?
    }

    /// When the timer has something to do here.
    pub fn next_due(&self) -> Option<Ms> {
        match self.next_to_step_in().is_some() || !self.is_attended() && !self.offers.is_empty() {
            true => Some(0),
            false => self.letters.front().map(|letter| letter.expires_at),
        }
    }

    /// The only way to change a slip's state, since its line must follow.
    pub fn set_state(&mut self, id: SlipId, state: SlipState) {
        let Some(slip) = self.slips.get_mut(&id) else {
            return;
        };
        let old = std::mem::replace(&mut slip.state, state);
        for (state, enters) in [(state, true), (old, false)] {
            let SlipState::Waiting(ticket, role @ (Role::Queues | Role::Aside)) = state else {
                continue;
            };
            let line = self.lines.entry(slip.line).or_insert_with(|| Line {
                room: usize::MAX,
                ..Line::default()
            });
            match (role, enters) {
                (Role::Aside, true) => _ = line.aside.insert(ticket.serial, ticket),
                (Role::Aside, false) => _ = line.aside.remove(&ticket.serial),
                (_, true) => line.queued += 1,
                (_, false) => line.queued -= 1,
            }
            if line.queued == 0 && line.aside.is_empty() {
                self.lines.remove(&slip.line);
            }
        }
    }

    /// `None` if a repeat of the read has been answered meanwhile.
    pub fn take_unread(&mut self, id: SlipId) -> Option<Box<Slip>> {
        match self.slips.entry(id) {
            Entry::Occupied(slip) if slip.get().state == SlipState::Unread => Some(slip.remove()),
            _ => None,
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
    }
}
