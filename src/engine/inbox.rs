//! Waiting without a connection. A read leaves a ticket, and its answer goes to an inbox, where
//! one listener collects the answers of any number of callers.

use std::rc::Rc;

use smallvec::SmallVec;

use super::{
    Engine,
    answer::Answer,
    entry::{Found, State},
    ids::{ClientId, Key},
    read::Read,
    time::{Ms, Now},
};

/// Of an inbox's name, and of a ticket.
pub const MAX_NAME_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InboxName<'a> {
    pub user: &'a [u8],
    pub name: &'a [u8],
}

/// One call of a client, which may wait for several keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call<'a> {
    pub inbox: InboxName<'a>,
    pub ticket: &'a [u8],
    pub with_ttl: bool,
}

pub type TicketText = SmallVec<[u8; 24]>;

/// One answer, and the tickets that it is for.
#[derive(Debug)]
pub struct Notice {
    pub db: u32,
    pub key: Rc<[u8]>,
    pub answer: Answer,
    pub value: Option<Rc<[u8]>>,
    pub with_ttl: bool,
    pub tickets: Vec<TicketText>,
}

/// What a `LISTEN` asks for.
#[derive(Clone, Copy)]
pub struct Listen<'a> {
    pub inbox: InboxName<'a>,
    pub client: ClientId,
    /// Of the key that routed it here.
    pub slot: usize,
    /// `None` if the server will not let it block.
    pub wait: Option<Ms>,
}

impl Engine {
    /// Names this primary's term. Tickets may be lost, and local copies wrong, when it changes.
    pub fn node(&self) -> u64 {
        self.node
    }

    /// False for nearly every read that is no repeat, and quick to ask.
    #[inline]
    pub fn may_be_repeat(&self, inbox: &[u8], ticket: &[u8]) -> bool {
        self.flights.inboxes().may_have(inbox, ticket)
    }

    /// Answers a read that has been sent before with this ticket. `None` leaves it to be answered
    /// as any other.
    pub fn repeat(
        &mut self,
        call: Call,
        client: ClientId,
        key: Key,
        found: &Found,
        now: Now,
    ) -> Option<Read> {
        let is_cached = found.state(now.wall) != State::Unusable && !found.is_softened();
        let (flights, cx) = &mut self.flights(now);
        flights.repeat(cx, call, client, key, is_cached)
    }

    /// Says whether the listener must block until `next_woken` names it. Either way, `collect`
    /// then gives its reply.
    pub fn listen(&mut self, listen: Listen, now: Now) -> bool {
        self.flights.inboxes_mut().listen(listen, now.steady)
    }

    /// A listener that is due its reply, and about how many bytes that has.
    pub fn next_woken(&mut self) -> Option<(ClientId, usize)> {
        self.flights.inboxes_mut().next_woken()
    }

    /// Ends a listener's wait, and takes the answers. Keys that it may no longer read get `retry`.
    pub fn collect(
        &mut self,
        listener: ClientId,
        may_read: impl Fn(&[u8]) -> bool,
        now: Now,
    ) -> Vec<Notice> {
        let (flights, cx) = &mut self.flights(now);
        flights.collect(cx, listener, may_read)
    }

    /// Forgets a listener that the server has sent an error.
    pub fn stop_listening(&mut self, listener: ClientId) {
        self.flights.inboxes_mut().drop_listener(listener);
    }

    pub fn swap_databases(&mut self, first: u32, second: u32) {
        self.gates.swap_databases(first, second);
        self.followers.swap_databases(first, second);
        if first != second {
            let swapped = |db| super::ids::swapped(db, first, second);
            self.purges.swap_databases(swapped, &self.serials);
            self.node = self.serials.next();
            self.flights.inboxes_mut().alert(|_| true);
        }
    }
}
