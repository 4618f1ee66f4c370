//! Views of the engine's state, for `EXPLAIN`, `STATS` and `INFO`.

use super::{
    Engine, Key, Ms,
    entry::Found,
    gate::Verdict,
    pattern::Match,
    policy::PolicyId,
    stats::{Counts, Stats},
};

pub struct Explanation<'a> {
    pub lease_left: Ms,
    pub backoff_left: Ms,
    pub waiters: usize,
    pub policy: &'a [u8],
    pub id_matches: Option<Match>,
    pub gate: Verdict,
    pub breaker: &'static str,
}

/// What is going on at this moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    pub loading: usize,
    pub waiters: usize,
    pub queued: usize,
}

pub struct PolicyReport<'a> {
    pub prefix: &'a [u8],
    pub stats: &'a Stats,
    pub activity: Activity,
    pub breaker: &'static str,
}

pub struct Totals {
    pub counts: Counts,
    pub activity: Activity,
    pub flights: usize,
}

impl Engine {
    pub fn explain(&mut self, key: Key, found: &Found, now: Ms) -> Explanation<'_> {
        let fingerprint = self.fingerprint(key);
        let gate = self.gates.verdict(key, fingerprint.hash, now);
        let policy = self.policy_of(key.name);
        let last = self.flights.last_current(fingerprint);
        let current = last
            .map(|id| &self.flights[id])
            .filter(|flight| found.generation() == Some(flight.generation));
        let of_key = self.flights.superseded(fingerprint).chain(last);
        Explanation {
            lease_left: current
                .and_then(|flight| flight.holder)
                .map_or(0, |lease| lease.ends_at.saturating_sub(now)),
            backoff_left: current.map_or(0, |flight| flight.backoff_until.saturating_sub(now)),
            waiters: of_key.map(|id| self.flights[id].waiters.len()).sum(),
            policy: self.policies.prefix(policy),
            id_matches: self.id_matches(policy, key.name, now),
            gate,
            breaker: self.breaker_state(policy),
        }
    }

    /// A report on every policy, or on the one that governs `prefix`.
    pub fn reports(&mut self, prefix: Option<&[u8]>, now: Ms) -> Vec<PolicyReport<'_>> {
        // A load that hangs is the very one that an operator is looking for.
        while let Some(&id) = self.flights.unranked.first() {
            self.rank_awaited(id, now);
        }
        let mut waiters = vec![0; self.policies.len()];
        for (_, ticket) in &self.flights.waits {
            waiters[self.flights[ticket.flight].policy] += 1;
        }
        let wanted = match prefix.map(|prefix| self.policy_of(prefix)) {
            Some(policy) => policy..policy + 1,
            None => 0..self.policies.len(),
        };
        let report = |id: PolicyId| PolicyReport {
            prefix: self.policies.prefix(id),
            stats: &self.policies[id].stats,
            activity: Activity {
                loading: self.policies[id].budget.loading(),
                waiters: waiters[id],
                queued: self.policies[id].budget.queue.len(),
            },
            breaker: self.breaker_state(id),
        };
        wanted.map(report).collect()
    }

    pub fn totals(&self) -> Totals {
        let mut totals = Totals {
            counts: self.retired.clone(),
            activity: Activity {
                waiters: self.flights.waits.len(),
                ..Activity::default()
            },
            flights: self.flights.len(),
        };
        for (_, policy) in self.policies.iter() {
            totals.counts.add(&policy.stats.counts);
            totals.activity.loading += policy.budget.loading();
            totals.activity.queued += policy.budget.queue.len();
        }
        totals
    }

    fn breaker_state(&self, policy: PolicyId) -> &'static str {
        let policy = &self.policies[policy];
        policy.breaker.state_name(&policy.rules)
    }
}
