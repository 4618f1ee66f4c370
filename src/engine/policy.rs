//! Policies: the rules for the keys under a prefix, and the state that those keys share.

use std::collections::BTreeMap;

use super::{
    Engine, Ms,
    breaker::Breaker,
    budget::Budget,
    entry::{Header, Kind},
    jitter::Spread,
    nulls::NullMarkers,
    pattern::Match,
    settings::{Lifetime, Rules, Settings},
    stats::Stats,
};

pub const MAX_POLICIES: usize = 4096;

/// A position in the engine's policies.
pub(super) type PolicyId = usize;

/// The empty prefix sorts first, and is there even when nobody has declared it.
const ROOT: PolicyId = 0;

/// Declared policies by prefix.
pub type Declared = BTreeMap<Box<[u8]>, Settings>;

#[derive(Debug)]
pub struct TooManyPolicies;

#[derive(Default)]
pub struct Policy {
    pub stats: Stats,
    pub(super) declared: Option<Settings>,
    pub(super) rules: Rules,
    pub(super) budget: Budget,
    pub(super) breaker: Breaker,
    nulls: NullMarkers,
    /// One sequence each, or writes that alternate would each see every other step.
    value_spread: Spread,
    null_spread: Spread,
}

impl Policy {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            value_spread: Spread::starting_at(seed),
            null_spread: Spread::starting_at(seed),
            ..Self::default()
        }
    }

    pub(super) fn value_header(&mut self, generation: u64, lifetime: &Lifetime, now: Ms) -> Header {
        let ttl = lifetime.ttl.unwrap_or(self.rules.ttl);
        let jitter = lifetime.jitter.unwrap_or(self.rules.jitter).of(ttl);
        let ahead = lifetime.ahead.unwrap_or(self.rules.ahead).of(ttl);
        // An `AHEAD` that covers the whole TTL would reload on every read.
        let ahead = if ahead < ttl { ahead } else { ttl / 2 };
        let fresh_until = now + ttl + self.value_spread.next(jitter);
        Header {
            kind: Kind::Value,
            generation,
            refresh_at: fresh_until - ahead,
            fresh_until,
            usable_until: fresh_until + lifetime.stale.unwrap_or(self.rules.stale),
        }
    }

    pub(super) fn null_header(&mut self, generation: u64, lifetime: &Lifetime, now: Ms) -> Header {
        let ttl = lifetime.ttl.unwrap_or(self.rules.null_ttl);
        let wanted = ttl
            + self
                .null_spread
                .next(lifetime.jitter.unwrap_or(self.rules.jitter).of(ttl));
        let until = now + self.nulls.admit(wanted, self.rules.max_nulls, now);
        Header {
            kind: Kind::Null,
            generation,
            refresh_at: until,
            fresh_until: until,
            usable_until: until,
        }
    }
}

impl Engine {
    #[inline]
    pub(super) fn policy_of(&self, key: &[u8]) -> PolicyId {
        self.policies.longest(key).unwrap_or(ROOT)
    }

    /// Whether the key's id passes `MATCH`, if its policy has one.
    #[inline]
    pub(super) fn id_matches(&self, policy: PolicyId, key: &[u8], now: Ms) -> Option<Match> {
        let pattern = self.policies[policy].rules.pattern.as_ref()?;
        let id = &key[self.policies.prefix(policy).len()..];
        Some(pattern.judge(id, &self.matching, now))
    }

    pub fn declared_policies(&self) -> impl Iterator<Item = (&[u8], &Settings)> {
        self.policies
            .iter()
            .filter_map(|(prefix, policy)| Some((prefix, policy.declared.as_ref()?)))
    }

    pub fn declared_policy(&self, prefix: &[u8]) -> Option<&Settings> {
        self.policies[self.policies.position(prefix)?]
            .declared
            .as_ref()
    }

    pub fn set_policy(&mut self, prefix: &[u8], settings: Settings) -> Result<(), TooManyPolicies> {
        if self.declared_policy(prefix).is_none()
            && self.declared_policies().count() >= MAX_POLICIES
        {
            return Err(TooManyPolicies);
        }
        self.change_policies(Declared::from([(prefix.into(), settings)]), |_| true);
        Ok(())
    }

    pub fn delete_policy(&mut self, prefix: &[u8]) -> bool {
        let existed = self.declared_policy(prefix).is_some();
        self.change_policies(Declared::new(), |other| other != prefix);
        existed
    }

    pub fn replace_policies(&mut self, declared: Declared) -> Result<(), TooManyPolicies> {
        if declared.len() > MAX_POLICIES {
            return Err(TooManyPolicies);
        }
        self.change_policies(declared, |_| false);
        Ok(())
    }

    /// Applies `changed`, and keeps those of the others that `keep` accepts. A prefix that stays
    /// keeps its counters, budget and breaker.
    fn change_policies(&mut self, mut changed: Declared, keep: impl Fn(&[u8]) -> bool) {
        let mut regroup = false;
        for position in 0..self.policies.len() {
            let prefix = self.policies.prefix(position);
            let settings = changed.remove(prefix);
            if settings.is_some() || !keep(prefix) {
                let policy = &mut self.policies[position];
                if settings.is_none() && position != ROOT {
                    self.retired.add(&policy.stats.counts);
                    regroup = true;
                }
                policy.declared = settings;
            }
        }
        if regroup {
            self.policies
                .retain(|prefix, policy| prefix.is_empty() || policy.declared.is_some());
        }
        if !changed.is_empty() {
            regroup = true;
            self.policies
                .extend(changed.into_iter().map(|(prefix, settings)| {
                    let mut policy = Policy::new(rand::Rng::random(&mut self.rng));
                    policy.declared = Some(settings);
                    (prefix, policy)
                }));
        }

        let root = self.policies[ROOT].declared.clone().unwrap_or_default();
        let root = root.over(&Rules::default());
        for policy in self.policies.values_mut() {
            policy.rules = policy
                .declared
                .as_ref()
                .map_or_else(|| root.clone(), |own| own.over(&root));
            if policy.rules.breaker.is_none() {
                policy.breaker = Breaker::default();
            }
        }
        if regroup {
            self.regroup_flights();
        }
    }
}
