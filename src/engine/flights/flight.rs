//! The memory of one load: its key, its leases and its waiters.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::inboxes::Address;
use crate::engine::{
    answer::{Ticket, Token},
    ids::{ClientId, Depth, Fingerprint, Key, LoadId, MAX_DEPTH, OwnedKey, PolicyId, Turn},
    limits::key_bytes,
    time::{MINUTE, Ms, Now},
};

/// How long a lapsed lease may still fill.
pub const LATE_FILL: Ms = MINUTE;
/// A flight's share of the indexes.
const INDEX_BYTES: usize = 280;

/// What a reader asks of a lease, should it get one.
#[derive(Clone, Copy)]
pub struct Terms {
    pub client: ClientId,
    pub hold: Ms,
    pub depth: Depth,
    pub bind: bool,
    pub audit: bool,
}

#[derive(Clone, Copy)]
pub struct Lease {
    pub serial: u64,
    pub terms: Terms,
    pub load: LoadId,
    pub lane: Depth,
    pub granted_at: Ms,
    /// The key's last write before then, or later. Taken at the lease and not at the fill, so that
    /// a later invalidation cannot keep the fill from answering its waiters.
    pub written_at: Ms,
    /// When it lapses or, once lapsed, is forgotten.
    pub ends_at: Ms,
}

impl Lease {
    /// Whether its loader, whose view is `lag` older than the lease, saw a write of that time.
    pub fn has_seen(&self, written_at: Ms, lag: Ms) -> bool {
        lag == 0 || written_at + lag < self.granted_at
    }
}

#[derive(Clone, Copy)]
pub struct Waiter {
    pub ticket: Ticket,
    pub turn: Turn,
    pub terms: Terms,
    /// The key's last write before it asked, or later. Its answer must be as new as that.
    pub written_at: Ms,
    /// `None` for a blocked reader.
    pub address: Option<Address>,
    pub aside: Option<Aside>,
}

/// Why a waiter with an inbox is not to get a lease for now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Aside {
    NobodyListens,
    LineIsFull,
}

/// In order of turn.
#[derive(Default)]
pub struct Waiters {
    in_line: BTreeMap<(Turn, Ticket), Waiter>,
    nested: BTreeSet<(Depth, (Turn, Ticket))>,
    aside: BTreeMap<(Turn, Ticket), Waiter>,
}

impl Waiters {
    const FRONT: (Turn, Ticket) = (
        0,
        Ticket {
            deadline: 0,
            serial: 0,
        },
    );

    pub fn len(&self) -> usize {
        self.in_line.len() + self.aside.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Waiter> {
        self.in_line.values().chain(self.aside.values())
    }

    pub fn get(&self, turn: Turn, ticket: Ticket) -> Option<&Waiter> {
        (self.in_line.get(&(turn, ticket))).or_else(|| self.aside.get(&(turn, ticket)))
    }

    /// The first that may load in this lane of the budget.
    pub fn first(&self, lane: Depth) -> Option<&Waiter> {
        if lane == 0 {
            return self.in_line.values().next();
        }
        let (depth, rank) = self.nested.range((lane, Self::FRONT)..).next()?;
        (*depth == lane).then(|| &self.in_line[rank])
    }

    /// The lanes in which any may load, as a bit set.
    pub fn lanes(&self) -> u32 {
        let deepest = self.nested.last().map_or(0, |&(depth, _)| depth);
        let lanes = (0..=deepest.min(MAX_DEPTH)).filter(|&lane| self.first(lane).is_some());
        lanes.map(|lane| 1 << lane).sum()
    }

    pub fn insert(&mut self, waiter: Waiter) {
        let rank = (waiter.turn, waiter.ticket);
        if waiter.aside.is_some() {
            self.aside.insert(rank, waiter);
            return;
        }
        self.in_line.insert(rank, waiter);
        if waiter.terms.depth > 0 {
            self.nested.insert((waiter.terms.depth, rank));
        }
    }

    pub fn remove(&mut self, turn: Turn, ticket: Ticket) -> Option<Waiter> {
        let Some(waiter) = self.in_line.remove(&(turn, ticket)) else {
            return self.aside.remove(&(turn, ticket));
        };
        self.nested.remove(&(waiter.terms.depth, (turn, ticket)));
        Some(waiter)
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = Waiter> + use<> {
        let Self { in_line, aside, .. } = std::mem::take(self);
        in_line.into_values().chain(aside.into_values())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// As far as is known, the key has not been written since the flight's first lease.
    Current,
    /// The key was invalidated. The flight stays for its holder to answer its waiters.
    Superseded,
    /// As `Superseded`, but the server only dropped the key. That may hide an invalidation, and
    /// yet is no reason for a second loader.
    Evicted,
}

pub struct Flight {
    pub key: OwnedKey,
    pub fingerprint: Fingerprint,
    pub policy: PolicyId,
    pub standing: Standing,
    /// What the key had at the first lease. Until then nothing has been loaded, so there is nothing
    /// for an invalidation to fence, and the waiters keep their turn.
    pub generation: Option<u64>,
    /// By the wall clock.
    pub key_expires_at: Ms,
    pub holder: Option<Lease>,
    /// The ticket that has the holder's lease, if that went through an inbox.
    pub leased_to: Option<(Address, Token)>,
    /// Leases that may still fill, oldest first.
    pub lapsed: VecDeque<Lease>,
    pub newest_lease: u64,
    /// Leases with a lower serial were given before a `SOFTDEL`.
    pub softened_below: u64,
    /// The first `SOFTDEL` after the newest lease, if it is above that.
    pub softened_since: u64,
    pub backoff_until: Ms,
    /// Before this, a lagging load could answer none of the waiters.
    pub held_back_until: Ms,
    pub waiters: Waiters,
    /// Readers that had to wait or retry, and are not in the policy's ranking.
    pub awaited: u64,
}

impl Flight {
    pub fn new(key: Key, fingerprint: Fingerprint, policy: PolicyId) -> Self {
        Self {
            key: OwnedKey::new(key),
            fingerprint,
            policy,
            standing: Standing::Current,
            generation: None,
            key_expires_at: 0,
            holder: None,
            leased_to: None,
            lapsed: VecDeque::new(),
            newest_lease: 0,
            softened_below: 0,
            softened_since: 0,
            backoff_until: 0,
            held_back_until: 0,
            waiters: Waiters::default(),
            awaited: 0,
        }
    }

    /// What a new flight on this key takes, with its placeholder and one lapsed lease.
    pub fn cost(name: &[u8]) -> usize {
        size_of::<Self>() + INDEX_BYTES + size_of::<Lease>() + key_bytes(name)
    }

    /// Waiters are left out. Each counts in its inbox, or has a connection, which costs far more.
    pub fn bytes(&self) -> usize {
        let more_lapsed = self.lapsed.capacity().saturating_sub(1);
        Self::cost(self.key.get().name) + more_lapsed * size_of::<Lease>()
    }

    pub fn is_current(&self) -> bool {
        self.standing == Standing::Current
    }

    /// The generation that the key should still have.
    pub fn claims(&self) -> Option<u64> {
        self.generation.filter(|_| self.is_current())
    }

    /// Whether the key will still be there for a late fill of a lease that ends then.
    pub fn key_outlives(&self, until: Ms, now: Now) -> bool {
        self.key_expires_at >= now.wall_at(until) + LATE_FILL
    }

    /// Live or lapsed.
    pub fn lease(&self, serial: u64) -> Option<Lease> {
        (self.holder.filter(|lease| lease.serial == serial))
            .or_else(|| Some(self.lapsed[self.lapsed_position(serial)?]))
    }

    pub fn lapsed_position(&self, serial: u64) -> Option<usize> {
        (self
            .lapsed
            .binary_search_by_key(&serial, |lease| lease.serial))
        .ok()
    }

    /// Until when it is needed for a backoff or a late fill.
    pub fn wanted_until(&self) -> Ms {
        let late_fill = self.lapsed.back().map_or(0, |lease| lease.ends_at);
        self.backoff_until.max(late_fill)
    }
}
