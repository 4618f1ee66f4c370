//! What becomes of a lease: a fill, a renewal, a release, a failure or a lapse.

use super::{
    Context, Flights,
    flight::{Lease, Waiter},
    visit::Visit,
};
use crate::engine::{
    answer::{Answer, RetryReason, Token},
    entry::{Effect, Found},
    ids::{ClientId, Fingerprint, FlightId, Key},
    policies::stats::Counter,
    purges::Moment,
    time::Ms,
};

/// Leases that lapse at once when their connection closes. The timer does the rest.
const LAPSES_PER_DISCONNECT: usize = 256;
/// So many waiters are held back for a shared load, however quickly they could load in turn.
const CROWD: usize = 32;

/// A lease that a command has named, on the key that the command found.
pub struct Presented<'a> {
    pub lease: Lease,
    /// A fill may be stored.
    pub is_current: bool,
    /// The serial of the first `SOFTDEL` after it was given, or an earlier one.
    pub softened_at: Option<u64>,
    /// It has not passed to another.
    pub is_newest: bool,
    flight: FlightId,
    found: &'a Found,
}

impl Flights {
    /// The lease that a token names, if it is one on this key and may still fill.
    pub fn present<'a>(
        &mut self,
        cx: &mut Context,
        key: Fingerprint,
        token: Token,
        found: &'a Found,
    ) -> Option<Presented<'a>> {
        (self.get(token.flight)).filter(|flight| flight.fingerprint == key)?;
        self.catch_up(cx, token.flight, found);
        let flight = self.get(token.flight)?;
        Some(Presented {
            lease: flight.lease(token.serial)?,
            is_current: flight.is_current(),
            softened_at: (token.serial < flight.softened_below).then(|| {
                match token.serial == flight.newest_lease {
                    true => flight.softened_since.max(token.serial),
                    false => token.serial,
                }
            }),
            is_newest: token.serial == flight.newest_lease,
            flight: token.flight,
            found,
        })
    }

    pub fn is_live(&self, token: Token) -> bool {
        let holder = self.get(token.flight).and_then(|flight| flight.holder);
        holder.is_some_and(|lease| lease.serial == token.serial)
    }

    /// Answers all waiters and ends the flight. The effect is for a fill that is not stored.
    pub fn fill(
        &mut self,
        cx: &mut Context,
        by: &Presented,
        (answer, value): (Answer, Option<&[u8]>),
        softened_at: Option<u64>,
    ) -> Effect {
        let ((), effect) = self.change_at_key(cx, by.flight, by.found, |visit| {
            record_load(visit, &by.lease);
            if let Some(serial) = softened_at {
                // A loader must not build on what was outdated when it asked.
                let is_misled = |it: &Waiter| it.terms.depth > 0 && it.ticket.serial > serial;
                visit.answer_those(is_misled, Answer::ASK_AGAIN, None);
            }
            visit.answer_all(answer, value);
            visit.end_all();
            if by.is_current {
                let key = visit.flight.fingerprint.short;
                visit.policy().budget.places.key_was_filled(key);
            }
        });
        effect
    }

    /// A fill whose loader may have missed a write, or that `purge`. It answers only the waiters
    /// that asked before then, and acts as a release.
    pub fn fill_outdated(
        &mut self,
        cx: &mut Context,
        key: Key,
        by: &Presented,
        (lag, purge): (Ms, Option<Moment>),
        (answer, value): (Answer, Option<&[u8]>),
    ) -> Effect {
        let flight = &self.all[by.flight as usize].flight;
        let (fingerprint, policy, lease) = (flight.fingerprint, flight.policy, &by.lease);
        let (held_back, effect) = self.change_at_key(cx, by.flight, by.found, |visit| {
            record_load(visit, lease);
            let is_served = |waiter: &Waiter| {
                lease.has_seen(waiter.written_at, lag)
                    && purge.is_none_or(|purge| waiter.ticket.serial < purge.serial)
            };
            visit.answer_those(is_served, answer, value);
            visit.end_lease(lease.serial);
            let purged_at = purge.map_or(0, |purge| purge.at);
            let until = hold_back_until(visit, lease, lag, purged_at)?;
            visit.flight.held_back_until = until;
            (!by.is_current).then(|| (until, visit.flight.waiters.take_all()))
        });
        if let Some((until, waiters)) = held_back {
            // Their flight has just ended, so there is room for another.
            let next = self.current(fingerprint);
            let next = next.unwrap_or_else(|| self.open(key, fingerprint, policy));
            self.change(cx, next, |visit| {
                waiters.for_each(|waiter| visit.join(waiter));
                visit.flight.held_back_until = until;
            });
        }
        effect
    }

    /// `None` means that the lease is lost.
    pub fn renew(
        &mut self,
        cx: &mut Context,
        by: &Presented,
        hold: Option<Ms>,
        client: ClientId,
    ) -> Option<Effect> {
        let (mut lease, flight) = (by.lease, self.get(by.flight)?);
        let has_lapsed = flight.holder.is_none();
        if has_lapsed {
            // Nobody took over. It comes back if that keeps within the budget.
            let key_obstacle = self.key_obstacle(cx, flight.fingerprint, flight.policy, None);
            let policy = &mut cx.policies[flight.policy];
            let is_counted = policy.lane_of(lease.load).is_some();
            let (budget, rules) = policy.budget();
            if key_obstacle.is_some_and(|obstacle| obstacle.until == Ms::MAX)
                || !is_counted && budget.is_full(rules, lease.lane)
            {
                return None;
            }
        }
        if has_lapsed || self.index.has_departed(lease.terms.client) {
            lease.terms.client = client;
        }
        lease.ends_at = cx.now.steady + hold.unwrap_or(lease.terms.hold);
        let ((), effect) = self.change_at_key(cx, by.flight, by.found, |visit| {
            visit.end_lease(lease.serial);
            visit.hold(lease);
        });
        Some(effect)
    }

    /// The longest waiter is next, and with none the placeholder goes.
    pub fn release(&mut self, cx: &mut Context, by: &Presented) -> Effect {
        let ((), effect) = self.change_at_key(cx, by.flight, by.found, |visit| {
            visit.count(Counter::Releases);
            visit.end_lease(by.lease.serial);
        });
        effect
    }

    pub fn fail(&mut self, cx: &mut Context, by: &Presented, backoff: Option<Ms>) -> Effect {
        let ((), effect) = self.change_at_key(cx, by.flight, by.found, |visit| {
            let backoff = backoff.unwrap_or(visit.policy().rules().backoff);
            visit.count(Counter::Failures);
            visit.report(&by.lease, true, None);
            visit.answer_all(Answer::Retry(backoff, RetryReason::Failed), None);
            visit.end_lease(by.lease.serial);
            visit.flight.backoff_until = visit.cx.now.steady + backoff;
            visit.keep_key(visit.flight.backoff_until);
        });
        effect
    }

    /// Takes back a lease that never reached its reader.
    pub fn withdraw(&mut self, cx: &mut Context, token: Token) {
        if (self.get(token.flight)).is_some_and(|flight| flight.lease(token.serial).is_some()) {
            self.change(cx, token.flight, |visit| visit.end_lease(token.serial));
        }
    }

    pub fn disconnect(&mut self, cx: &mut Context, client: ClientId) {
        self.waiting.inboxes.drop_listener(client);
        self.index.depart(client);
        self.lapse_overdue(cx, LAPSES_PER_DISCONNECT);
        self.merge_departed(cx, LAPSES_PER_DISCONNECT);
    }

    /// Has the leases that a closed connection left count as one load. One may well be filled from
    /// another connection, as the shell does. Many are those of a job that has died.
    pub(super) fn merge_departed(&mut self, cx: &mut Context, most: usize) {
        for _ in 0..most {
            let Some((id, first)) = self.index.next_to_merge() else {
                break;
            };
            let kept = self.get(first).and_then(|flight| flight.holder);
            self.change(cx, id, |visit| {
                if let (Some(lease), Some(kept)) = (&mut visit.flight.holder, kept) {
                    (lease.load, lease.lane) = (kept.load, kept.lane);
                }
            });
        }
    }

    pub(super) fn lapse_overdue(&mut self, cx: &mut Context, most: usize) {
        for _ in 0..most {
            let Some(id) = self.index.overdue_lease(cx.now.steady) else {
                break;
            };
            self.lapse_if_overdue(cx, id);
        }
    }

    pub(super) fn lapse_if_overdue(&mut self, cx: &mut Context, id: FlightId) {
        let Some(lease) = self.get(id).and_then(|flight| flight.holder) else {
            return;
        };
        let has_departed = self.index.has_departed(lease.terms.client);
        let is_unbound = has_departed && lease.terms.bind;
        if !is_unbound && cx.now.steady < lease.ends_at {
            return;
        }
        let spare_bytes = self.spare_bytes(cx.limits);
        self.change(cx, id, |visit| {
            if !is_unbound {
                // All that a dead client left behind says as much of the origin as one load.
                visit.report(&lease, true, has_departed.then_some(lease.terms.client));
            }
            visit.lapse(|bytes| bytes <= spare_bytes);
        });
    }
}

/// The origin has answered.
fn record_load(visit: &mut Visit, lease: &Lease) {
    if (visit.flight.holder).is_some_and(|holder| holder.serial == lease.serial) {
        visit.report(lease, false, None);
    }
    let now = visit.cx.now.steady;
    let took = now - lease.granted_at;
    let stats = &mut visit.cx.policies[visit.flight.policy].stats;
    stats.load_times.record(took);
    (stats.slowest).offer(visit.flight.key.get(), took, u64::max, now);
}

/// After a lagging fill, the time from which one more such load could answer the longest waiter and
/// all who asked with it. `None` if they had better load in turn: they are few, or cannot all wait.
fn hold_back_until(visit: &Visit, lease: &Lease, lag: Ms, purged_at: Ms) -> Option<Ms> {
    let (flight, now) = (&*visit.flight, visit.cx.now.steady);
    let until = flight.waiters.first(0)?.written_at.max(purged_at) + lag + 1;
    let (waiters, took) = (flight.waiters.len(), now - lease.granted_at);
    let in_turn = (waiters as Ms - 1) * took;
    let is_worth_it = waiters >= CROWD || waiters > 1 && now + 4 * in_turn >= until;
    let all_can_wait = || (flight.waiters.iter()).all(|w| until + 2 * took < w.ticket.deadline);
    (lag > 0 && flight.holder.is_none() && is_worth_it && all_can_wait()).then_some(until)
}
