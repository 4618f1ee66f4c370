//! What happens as time passes: waits end, leases lapse, and waiters take over.
//!
//! Each step is bounded, so that a hundred thousand deadlines at once never stall the server.

use std::collections::BTreeSet;

use super::{
    Engine, Key, Ms,
    answer::{Answer, RetryReason},
    budget::Room,
    entry::Found,
    policy::PolicyId,
};

const PER_TICK: usize = 500;
/// A miss lapses a few overdue leases itself, so that the budget is exact with no timer running.
const PER_MISS: usize = 16;

impl Engine {
    /// Does some of the work that is due. `look` says what a key holds, since a plain `DEL` may
    /// have invalidated a flight unseen. Only here does the engine ask about other keys: within a
    /// command, a cluster node cannot read them.
    pub fn tick(&mut self, now: Ms, mut look: impl FnMut(Key) -> Found) {
        for _ in 0..PER_TICK {
            let Some(ticket) = first_due(&self.flights.waits, now) else {
                break;
            };
            self.time_out_waiter(ticket, now);
        }
        self.lapse_overdue(PER_TICK, now);
        for _ in 0..PER_TICK {
            let Some(id) = first_due(&self.flights.idle, now) else {
                break;
            };
            self.settle_unattended(id, now);
        }
        let mut steps = 0;
        for policy in self.flights.queueing.clone() {
            while steps < PER_TICK && self.advance_queue(policy, now, &mut look) {
                steps += 1;
            }
        }
    }

    /// Chores with no deadline, for the server's own periodic timer.
    pub fn tidy(&mut self, now: Ms) {
        self.gates.expire(now);
        self.shrink_when_idle();
    }

    /// When `tick` must next run. With no reader blocked, nobody notices a deadline met late, so
    /// only work that is due already counts.
    pub fn next_tick(&mut self, now: Ms) -> Option<Ms> {
        if !self.outbox.is_empty() {
            return Some(now);
        }
        let flights = &self.flights;
        let lapse = [&flights.held, &flights.idle]
            .into_iter()
            .filter_map(|set| Some(set.first()?.0))
            .min();
        let Some(&(wait_ends, _)) = flights.waits.first() else {
            return lapse.filter(|&at| at <= now);
        };
        let turns = flights.queueing.iter().filter_map(|&policy| {
            let policy = &mut self.policies[policy];
            match policy.budget.room(&policy.rules, 0, now) {
                _ if policy.breaker.refusal(&policy.rules, now).is_some() => Some(now),
                Room::Now => Some(now),
                Room::At(at) => Some(at),
                Room::WhenALoadEnds => None,
            }
        });
        turns.chain(lapse).chain([wait_ends]).min()
    }

    pub fn has_litter(&self) -> bool {
        !self.flights.litter.is_empty()
    }

    pub(super) fn lapse_some(&mut self, now: Ms) {
        self.lapse_overdue(PER_MISS, now);
    }

    fn lapse_overdue(&mut self, most: usize, now: Ms) {
        for _ in 0..most {
            let Some(id) = first_due(&self.flights.held, now) else {
                break;
            };
            self.time_out_lease(id, now);
        }
    }

    /// Deals with the first flight in a policy's queue, unless it has to keep waiting.
    fn advance_queue(
        &mut self,
        policy: PolicyId,
        now: Ms,
        look: &mut impl FnMut(Key) -> Found,
    ) -> bool {
        let policy = &mut self.policies[policy];
        let Some(&first) = policy.budget.queue.first() else {
            return false;
        };
        let id = first.flight;
        if let Some(hint) = policy.breaker.refusal(&policy.rules, now) {
            self.answer_waiters(id, Answer::Retry(hint, RetryReason::Breaker), None);
            self.settle_unattended(id, now);
        } else if policy.budget.room(&policy.rules, 0, now) == Room::Now {
            let found = look(self.flights[id].key());
            self.catch_up(id, &found, now);
            self.hand_over(first, now);
        } else {
            return false;
        }
        true
    }
}

fn first_due<T: Copy + Ord>(deadlines: &BTreeSet<(Ms, T)>, now: Ms) -> Option<T> {
    let &(at, first) = deadlines.first()?;
    (at <= now).then_some(first)
}
