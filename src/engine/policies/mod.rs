//! The policies of a server, found by prefix and named by ids that stay the same.

mod breaker;
pub(super) mod budget;
mod greed;
mod jitter;
pub(super) mod line;
pub(super) mod places;
pub(super) mod policy;
mod rate;
pub mod settings;
pub mod stats;

use std::{
    collections::BTreeMap,
    ops::{Index, IndexMut},
};

use rand::{Rng, SeedableRng, rngs::SmallRng};
use slab::Slab;

use self::{
    line::PLACE_BYTES,
    policy::Policy,
    settings::{Rules, Settings},
    stats::Counts,
};
use super::{
    ids::PolicyId,
    limits::Limits,
    pattern::{Allowance, Match},
    prefix::PrefixMap,
    scrap::Scrap,
    time::Ms,
};

pub const MAX_POLICIES: usize = 4096;

/// The empty prefix, which is there even when nobody has declared it.
const ROOT: PolicyId = 0;

/// Declared policies by prefix.
pub type Declared = BTreeMap<Box<[u8]>, Settings>;

#[derive(Debug)]
pub struct TooManyPolicies;

pub(super) struct Policies {
    /// Also deleted ones, until the flights have left them.
    all: Slab<Box<Policy>>,
    by_prefix: PrefixMap<PolicyId>,
    /// The counts of deleted policies, so that totals never fall.
    retired: Counts,
    matching: Allowance,
    rng: SmallRng,
}

impl Policies {
    pub fn new(seed: u64) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let root = Box::new(Policy::new(Box::default(), rng.random()));
        let mut by_prefix = PrefixMap::default();
        by_prefix.extend([(Box::default(), ROOT)]);
        Self {
            all: Slab::from_iter([(ROOT, root)]),
            by_prefix,
            retired: Counts::default(),
            matching: Allowance::default(),
            rng,
        }
    }

    #[inline(always)]
    pub fn of(&self, key: &[u8]) -> PolicyId {
        (self.by_prefix.longest(key)).map_or(ROOT, |position| self.by_prefix[position])
    }

    /// Whether the key's id passes `MATCH`, if its policy has one.
    #[inline]
    pub fn judge(&self, policy: PolicyId, key: &[u8], now: Ms) -> Option<Match> {
        let policy = &self[policy];
        let pattern = policy.rules().pattern.as_ref()?;
        Some(pattern.judge(&key[policy.prefix.len()..], &self.matching, now))
    }

    /// In order of prefix.
    pub fn ids(&self) -> impl Iterator<Item = PolicyId> {
        self.by_prefix.iter().map(|(_, &id)| id)
    }

    /// With those that were deleted a moment ago.
    pub fn all(&self) -> impl Iterator<Item = &Policy> {
        self.all.iter().map(|(_, policy)| &**policy)
    }

    pub fn total_counts(&self) -> Counts {
        let mut total = self.retired.clone();
        self.all().for_each(|own| total.add(&own.stats.counts));
        total
    }

    pub fn declared(&self) -> impl Iterator<Item = (&[u8], &Settings)> {
        (self.by_prefix.iter())
            .filter_map(|(prefix, &id)| Some((prefix, self[id].declared.as_ref()?)))
    }

    pub fn get(&self, prefix: &[u8]) -> Option<&Settings> {
        let id = self.by_prefix[self.by_prefix.position(prefix)?];
        self[id].declared.as_ref()
    }

    /// Applies `changed`, and keeps those of the others that `keep` accepts. A prefix that stays
    /// keeps its counters, budget and breaker.
    pub fn change(
        &mut self,
        mut changed: Declared,
        keep: impl Fn(&[u8]) -> bool,
    ) -> Result<(), TooManyPolicies> {
        let is_kept = |prefix: &[u8]| keep(prefix) && !changed.contains_key(prefix);
        let kept = self.declared().filter(|(prefix, _)| is_kept(prefix));
        if kept.count() + changed.len() > MAX_POLICIES {
            return Err(TooManyPolicies);
        }

        for (prefix, &id) in self.by_prefix.iter() {
            let settings = changed.remove(prefix);
            if settings.is_some() || !keep(prefix) {
                self.all[id].declared = settings;
            }
        }
        let is_deleted = |id: PolicyId| id != ROOT && self.all[id].declared.is_none();
        if self.ids().any(is_deleted) {
            self.by_prefix.retain(|_, &id| !is_deleted(id));
        }
        if !changed.is_empty() {
            self.by_prefix
                .extend(changed.into_iter().map(|(prefix, settings)| {
                    let mut policy = Box::new(Policy::new(prefix.clone(), self.rng.random()));
                    policy.declared = Some(settings);
                    (prefix, self.all.insert(policy))
                }));
        }

        self[ROOT].inherit(&Rules::default());
        let root = self[ROOT].rules().clone();
        (self.all.iter_mut()).for_each(|(_, policy)| policy.inherit(&root));
        Ok(())
    }

    /// Frees the policies that were deleted. No flight may count against them any more.
    pub fn retire_deleted(&mut self) {
        self.all.retain(|id, policy| {
            let stays = id == ROOT || policy.declared.is_some();
            if !stays {
                self.retired.add(&policy.stats.counts);
            }
            stays
        });
    }

    pub fn forget_loads(&mut self, scrap: &mut Scrap) {
        (self.all.iter_mut()).for_each(|(_, policy)| policy.forget_loads(scrap));
        self.retire_deleted();
    }

    pub fn tidy(&mut self, now: Ms) {
        (self.all.iter_mut()).for_each(|(_, policy)| policy.budget.places.line.tidy(now));
    }

    /// How many places each policy's line may have.
    pub fn max_places(&self, limits: &Limits) -> usize {
        (limits.line_bytes() / PLACE_BYTES / self.all.len()).clamp(4, 2048)
    }

    pub fn line_bytes(&self) -> usize {
        self.all()
            .map(|own| own.budget.places.line.len())
            .sum::<usize>()
            * PLACE_BYTES
    }
}

impl Index<PolicyId> for Policies {
    type Output = Policy;

    #[inline(always)]
    fn index(&self, id: PolicyId) -> &Policy {
        &self.all[id]
    }
}

impl IndexMut<PolicyId> for Policies {
    #[inline(always)]
    fn index_mut(&mut self, id: PolicyId) -> &mut Policy {
        &mut self.all[id]
    }
}
