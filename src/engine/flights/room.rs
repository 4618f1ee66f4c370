//! Keeps flights and their placeholders within their cap, and shares it out.
//!
//! A live lease is never taken back from its holder. So whoever has much must leave room for others
//! before the cap is reached, and the more so the less is left.

use std::collections::VecDeque;

use super::{Context, Flights, flight::Flight, seek::Request};
use crate::engine::{
    answer::{Answer, RetryReason},
    entry::{Effect, Found, Keyspace},
    ids::OwnedKey,
    limits::{Limits, key_bytes},
    policies::{policy::Policy, stats::Counter},
    scrap::Scrap,
    time::{Now, SECOND},
};

/// Enough of the smallest flights to make room for the largest.
const MAX_DISPLACED: usize = 256;
/// A connection with no more flights than this is no hoarder, whatever its prefix is.
const FEW_FLIGHTS: usize = 16;

/// Placeholders whose flight ended while no command was on their key, with their generations.
#[derive(Default)]
pub struct Litter {
    keys: VecDeque<(OwnedKey, u64)>,
    bytes: usize,
}

impl Litter {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn add(&mut self, ended: Flight) {
        if let Some(generation) = ended.claims() {
            self.bytes += key_bytes(ended.key.get().name);
            self.keys.push_back((ended.key, generation));
        }
    }

    pub fn scrap(self, scrap: &mut Scrap) {
        scrap.add(self.keys);
    }

    fn pop(&mut self) -> Option<(OwnedKey, u64)> {
        let (key, generation) = self.keys.pop_front()?;
        self.bytes -= key_bytes(key.get().name);
        if self.keys.is_empty() {
            self.keys.shrink_to(256);
        }
        Some((key, generation))
    }
}

/// What to do to a key that held this generation for a flight that has ended.
pub fn clean_up(generation: Option<u64>, found: &Found, now: Now) -> Effect {
    match generation.is_some() && found.generation() == generation && found.is_vacant(now.wall) {
        true => Effect::Delete,
        false => Effect::None,
    }
}

pub fn no_room(policy: &Policy) -> Answer {
    Answer::Retry(
        policy.stats.load_times.typical().min(SECOND),
        RetryReason::Limit,
    )
}

impl Flights {
    /// Room that needs no flight to give way.
    pub(super) fn spare_bytes(&self, limits: &Limits) -> usize {
        let excess_litter = self.litter.bytes.saturating_sub(limits.litter_bytes());
        let inboxes = self.inboxes().bytes().min(limits.inbox_bytes());
        (limits.flight_bytes()).saturating_sub(self.index.bytes() + excess_litter + inboxes)
    }

    /// Says whether a new flight fits, after ending abandoned ones.
    pub(super) fn make_room(&mut self, cx: &mut Context, request: &Request) -> bool {
        let cap = cx.limits.flight_bytes();
        // A flood leaves the last of the room for litter to the others.
        let is_flooding = self.index.bytes_held_by(request.terms.client) > cap / 12
            || self.index.usage_of(request.policy).bytes > cap / 3;
        let max_litter = cx.limits.litter_bytes() / if is_flooding { 2 } else { 1 };
        for _ in 0..MAX_DISPLACED {
            if self.has_room_for(request, cx.limits) {
                return true;
            }
            if self.litter.bytes >= max_litter || !self.end_one_abandoned(cx) {
                break;
            }
        }
        false
    }

    /// Whether the cap has been lowered below what abandoned flights take.
    pub(super) fn has_surplus(&self, limits: &Limits) -> bool {
        (self.len() > limits.max_flights || self.index.bytes() > limits.flight_bytes())
            && self.index.abandoned().is_some()
    }

    pub(super) fn end_one_abandoned(&mut self, cx: &mut Context) -> bool {
        let Some(id) = self.index.abandoned() else {
            return false;
        };
        self.change(cx, id, |visit| {
            if visit.flight.holder.is_some() {
                visit.count(Counter::Lapses);
            }
            let refusal = no_room(visit.policy());
            visit.answer_all(refusal, None);
            visit.end_all();
        });
        true
    }

    /// Alone, a connection may take 3/4 of the room, a policy's busy connections 7/8, and a policy
    /// 31/32. A nested read may go four times as far for each depth: its parents cannot end without it.
    fn has_room_for(&self, request: &Request, limits: &Limits) -> bool {
        let cost = Flight::cost(request.key.name);
        let spare_flights = limits.max_flights.saturating_sub(self.len());
        let free = (self.spare_bytes(limits)).min(spare_flights.saturating_mul(cost));
        let of_policy = self.index.usage_of(request.policy).bytes;
        // Each ticket may keep a flight in being.
        let awaited = self.inboxes().tickets_of(request.terms.client) * cost;
        let own = (self.index.bytes_held_by(request.terms.client) + awaited).min(of_policy);
        let reach = free.saturating_mul(1 << (2 * u32::from(request.terms.depth)));
        free >= cost
            && own / 3 < reach
            && of_policy / if own > FEW_FLIGHTS * cost { 7 } else { 31 } < reach
    }

    pub(super) fn sweep(&mut self, cx: &mut Context, keys: &mut dyn Keyspace, steps: usize) {
        for _ in 0..steps {
            let Some((key, generation)) = self.litter.pop() else {
                break;
            };
            let key = key.get();
            let is_needed = (self.of_key(cx.fingerprinter.of(key)))
                .any(|(_, flight)| flight.claims() == Some(generation));
            if !is_needed && cx.slots.settled_since(key.name).is_some() {
                let effect = clean_up(Some(generation), &keys.look(key), cx.now);
                keys.apply(key, effect);
            }
        }
    }
}
