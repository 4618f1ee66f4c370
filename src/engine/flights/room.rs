//! Keeps flights and their placeholders within their cap, and shares it out when it is reached.

use std::collections::VecDeque;

use super::{
    Context, Flights,
    flight::{Flight, Lease},
    seek::Request,
};
use crate::engine::{
    answer::{Answer, RetryReason},
    entry::{Effect, Found, Keyspace},
    ids::{FlightId, OwnedKey},
    limits::{Limits, key_bytes},
    policies::{policy::Policy, stats::Counter},
    scrap::Scrap,
    time::{Now, SECOND},
};

/// Enough of the smallest flights to make room for the largest.
const MAX_DISPLACED: usize = 256;
/// Flights looked at to find one of whoever has taken the most.
const SAMPLE: usize = 16;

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
        (limits.flight_bytes()).saturating_sub(self.index.bytes() + excess_litter)
    }

    /// Says whether a new flight fits, after ending abandoned ones, and then those of a policy or a
    /// connection that has far more than this reader's.
    pub(super) fn make_room(&mut self, cx: &mut Context, request: &Request) -> bool {
        let (cost, cap) = (Flight::cost(request.key.name), cx.limits.flight_bytes());
        // A flood leaves the last of the room for litter to the others.
        let is_flooding = self.index.bytes_held_by(request.terms.client) > cap / 12
            || self.index.usage_of(request.policy).bytes > cap / 3;
        let max_litter = cx.limits.litter_bytes() / if is_flooding { 2 } else { 1 };
        for _ in 0..MAX_DISPLACED {
            if self.len() < cx.limits.max_flights && cost <= self.spare_bytes(cx.limits) {
                return true;
            }
            let victim = (self.litter.bytes < max_litter)
                .then(|| (self.index.abandoned()).or_else(|| self.of_a_hog(request, cost)));
            let Some(id) = victim.flatten() else {
                break;
            };
            self.change(cx, id, |visit| {
                if visit.flight.holder.is_some() {
                    visit.count(Counter::Lapses);
                }
                let refusal = no_room(visit.policy());
                visit.answer_all(refusal, None);
                visit.end_all();
            });
        }
        false
    }

    fn of_a_hog(&self, request: &Request, cost: usize) -> Option<FlightId> {
        let is_hog = |theirs: usize, ours: usize| {
            theirs > 2 * (ours + cost) && theirs > self.index.bytes() / 8
        };
        let own_policy = self.index.usage_of(request.policy).bytes;
        let own_connection = self.index.bytes_held_by(request.terms.client);
        let sample = self.by_key.in_any_order(request.fingerprint).take(SAMPLE);
        let hoarded = sample
            .map(|id| (id, &self.all[id as usize].flight))
            .filter(|(_, flight)| {
                let held = |lease: Lease| self.index.bytes_held_by(lease.terms.client);
                match flight.policy == request.policy {
                    true => is_hog(flight.holder.map_or(0, held), own_connection),
                    false => is_hog(self.index.usage_of(flight.policy).bytes, own_policy),
                }
            });
        let least_missed = hoarded.min_by_key(|(_, flight)| flight.waiters.len());
        least_missed.map(|(id, _)| id)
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
