//! One policy: the rules for the keys under a prefix, and the state that those keys share.

use std::collections::BTreeMap;

use super::{
    breaker::{Breaker, Outcome, Probe},
    budget::Budget,
    jitter::Spread,
    places::Claim,
    settings::{Lifetime, Rules, Settings},
    stats::{Counter, Stats},
};
use crate::engine::{
    entry::{Header, Kind},
    ids::{ClientId, Depth, LoadId},
    scrap::Scrap,
    time::Ms,
};

/// One query to the origin, for as long as any of its leases is live.
#[derive(Default)]
struct Load {
    leases: u32,
    lane: Depth,
    client: ClientId,
    probe: Option<Probe>,
    /// The sum of its keys, so that the breaker knows a batch again.
    subject: u64,
    /// A batch has failed only if none of it was filled.
    failed: Option<bool>,
}

#[derive(Default)]
pub struct Policy {
    pub stats: Stats,
    pub budget: Budget,
    pub(super) prefix: Box<[u8]>,
    pub(super) declared: Option<Settings>,
    rules: Rules,
    breaker: Breaker,
    loads: BTreeMap<LoadId, Load>,
    /// One sequence each, or writes that alternate would each see every other step.
    value_spread: Spread,
    null_spread: Spread,
}

impl Policy {
    pub(super) fn new(prefix: Box<[u8]>, seed: u64) -> Self {
        Self {
            prefix,
            value_spread: Spread::starting_at(seed),
            null_spread: Spread::starting_at(seed),
            ..Self::default()
        }
    }

    pub fn prefix(&self) -> &[u8] {
        &self.prefix
    }

    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    pub fn budget(&mut self) -> (&mut Budget, &Rules) {
        (&mut self.budget, &self.rules)
    }

    pub(super) fn inherit(&mut self, base: &Rules) {
        self.rules = (self.declared.as_ref()).map_or_else(|| base.clone(), |own| own.over(base));
        if self.rules.breaker.is_none() {
            self.breaker = Breaker::default();
        }
    }

    /// The header of a value, or of a NULL marker. `now` is the wall clock.
    pub fn header(&mut self, kind: Kind, generation: u64, lifetime: &Lifetime, now: Ms) -> Header {
        let rules = &self.rules;
        let (ttl, spread) = match kind {
            Kind::Value => (rules.ttl, &mut self.value_spread),
            _ => (rules.null_ttl, &mut self.null_spread),
        };
        let ttl = lifetime.ttl.unwrap_or(ttl);
        let fresh_until = now + ttl + spread.next(lifetime.jitter.unwrap_or(rules.jitter).of(ttl));
        let (ahead, stale) = match kind {
            Kind::Value => (
                lifetime.ahead.unwrap_or(rules.ahead).of(ttl),
                lifetime.stale.unwrap_or(rules.stale),
            ),
            _ => (0, 0),
        };
        Header {
            kind,
            is_tagged: false,
            generation,
            // An `AHEAD` that covers the whole TTL would reload on every read.
            refresh_at: fresh_until - if ahead < ttl { ahead } else { ttl / 2 },
            fresh_until,
            usable_until: fresh_until + stale,
        }
    }

    pub fn loading(&self) -> usize {
        self.loads.len()
    }

    /// The lane of a load that has a live lease.
    pub fn lane_of(&self, load: LoadId) -> Option<Depth> {
        self.loads.get(&load).map(|load| load.lane)
    }

    pub fn breaker_refusal(&mut self, key: u64, depth: Depth, now: Ms) -> Option<Ms> {
        self.breaker.refusal(key, depth, now)
    }

    pub fn breaker_state(&self) -> &'static str {
        self.breaker.state_name(&self.rules)
    }

    /// When a reader that found the budget spent should ask again.
    pub fn budget_hint(&mut self, key: u64, now: Ms) -> Ms {
        let typical = self.stats.load_times.typical();
        self.budget.hint(&self.rules, key, typical, now)
    }

    /// A lease is given. The first of a load counts against `RATE`, and may be a probe.
    pub fn grant(&mut self, id: LoadId, lane: Depth, claim: &Claim, now: Ms) {
        let Claim { key, depth, .. } = *claim;
        self.stats.counts[Counter::Loads] += 1;
        let load = self.loads.entry(id).or_insert_with(|| {
            self.budget.begin(&self.rules, claim, now);
            Load {
                lane,
                probe: self.breaker.begin(&self.rules, id, key, depth, now),
                ..Load::default()
            }
        });
        load.subject = load.subject.wrapping_add(key);
    }

    /// A live lease now counts against this policy.
    pub fn add_lease(&mut self, id: LoadId, lane: Depth, client: ClientId, key: u64) {
        let load = self.loads.entry(id).or_insert_with(|| Load {
            lane,
            subject: key,
            ..Load::default()
        });
        if load.leases == 0 {
            load.client = client;
            self.budget.occupy(load.lane, client);
        }
        load.leases += 1;
    }

    pub fn remove_lease(&mut self, id: LoadId, now: Ms) {
        let load = self.loads.get_mut(&id).expect("added before");
        load.leases -= 1;
        if load.leases == 0 {
            self.budget.vacate(load.lane, load.client);
            self.breaker.end(id, load.failed.is_some(), now);
            self.loads.remove(&id);
        }
    }

    /// Tells the breaker how a lease ended. `blame` is a subject that stands for many loads.
    pub fn report(&mut self, id: LoadId, key: u64, failed: bool, blame: Option<u64>, now: Ms) {
        let mut outcome = Outcome {
            failed,
            key,
            subject: key,
            probe: None,
        };
        if let Some(load) = self.loads.get_mut(&id) {
            if load.failed == Some(false) || load.failed == Some(failed) {
                return;
            }
            load.failed = Some(failed);
            (outcome.subject, outcome.probe) = (load.subject, load.probe);
        }
        outcome.subject = blame.unwrap_or(outcome.subject);
        if self.breaker.record(&self.rules, &outcome, now) {
            self.stats.counts[Counter::BreakerTrips] += 1;
        }
    }

    /// Forgets the loads and the queue, trusting nothing in them.
    pub(super) fn forget_loads(&mut self, scrap: &mut Scrap) {
        scrap.add(std::mem::take(&mut self.loads));
        self.budget = Budget::default();
        self.breaker.forget_probes();
    }
}
