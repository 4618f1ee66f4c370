//! Views of the engine's state, for `EXPLAIN`, `STATS` and `INFO`.

use super::{
    Engine,
    answer::Token,
    entry::Found,
    gates::gate::Verdict,
    ids::{Key, PolicyId},
    pattern::Match,
    policies::stats::{Counts, Stats},
    time::{Ms, Now},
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
    pub markers: usize,
    pub purges_pending: usize,
    /// Pairs of a tag and a key in the index.
    pub tag_members: usize,
    pub tag_bytes: usize,
    pub inboxes: usize,
    pub listeners: usize,
    /// Waiting, or with an answer that is unread or a lease that is live.
    pub tickets: usize,
    pub inbox_bytes: usize,
    /// With their placeholders.
    pub flight_bytes: usize,
    /// Flights, inboxes, markers, purges, the `LAG` table and the places of readers that poll.
    pub bookkeeping_bytes: usize,
}

impl Engine {
    pub fn explain(&mut self, key: Key, found: &Found, now: Now) -> Explanation<'_> {
        let (fingerprint, policy) = (self.fingerprinter.of(key), self.policies.of(key.name));
        let progress = self.flights.progress(fingerprint, found, now.steady);
        Explanation {
            lease_left: progress.lease_left,
            backoff_left: progress.backoff_left,
            waiters: progress.waiters,
            gate: (self.gates).verdict(key, fingerprint, &self.followers, now.steady),
            policy: self.policies[policy].prefix(),
            id_matches: self.policies.judge(policy, key.name, now.steady),
            breaker: self.policies[policy].breaker_state(),
        }
    }

    /// Whether the token names a lease that has neither ended nor been found to have lapsed.
    pub fn is_live(&self, token: Token) -> bool {
        self.flights.is_live(token)
    }

    /// A report on every policy, or on the one that governs `prefix`.
    pub fn reports(&self, prefix: Option<&[u8]>) -> Vec<PolicyReport<'_>> {
        let report = |id: PolicyId| {
            let policy = &self.policies[id];
            PolicyReport {
                prefix: policy.prefix(),
                stats: &policy.stats,
                activity: Activity {
                    loading: policy.loading(),
                    waiters: self.flights.waiters_of(id),
                    queued: policy.budget.queued() + self.flights.aside_of(id),
                },
                breaker: policy.breaker_state(),
            }
        };
        match prefix {
            Some(prefix) => vec![report(self.policies.of(prefix))],
            None => self.policies.ids().map(report).collect(),
        }
    }

    pub fn totals(&self) -> Totals {
        let policies = || self.policies.all();
        let inboxes = self.flights.inboxes();
        Totals {
            counts: self.policies.total_counts(),
            activity: Activity {
                loading: policies().map(|policy| policy.loading()).sum(),
                waiters: self.flights.waiters(),
                queued: (policies().map(|policy| policy.budget.queued()))
                    .chain(self.policies.ids().map(|id| self.flights.aside_of(id)))
                    .sum(),
            },
            flights: self.flights.len(),
            markers: self.markers.len(),
            inboxes: inboxes.len(),
            listeners: inboxes.listeners(),
            tickets: inboxes.tickets(),
            inbox_bytes: inboxes.bytes(),
            purges_pending: self.purges.pending.len(),
            tag_members: self.purges.index.len(),
            tag_bytes: self.purges.index.bytes(),
            flight_bytes: self.flights.bytes(),
            bookkeeping_bytes: self.flights.bytes()
                + self.flights.litter_bytes()
                + inboxes.bytes()
                + self.markers.bytes()
                + self.purges.bytes()
                + self.recent.bytes()
                + self.policies.line_bytes(),
        }
    }
}
