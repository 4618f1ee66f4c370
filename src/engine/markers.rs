//! Keeps NULL markers within `MAXNULLS` and their part of memory, by deleting the oldest.
//!
//! Shorter lives would need no names, but the server frees expired keys too late under a flood,
//! and a count alone goes wrong when markers are deleted unseen. A marker that has gone that way
//! stays on this list, and only makes older ones leave early. One that came from a file or a
//! primary is not listed, and expires as usual.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    entry::{Effect, Keyspace},
    ids::{Fingerprint, Key, OwnedKey, PolicyId},
    limits::key_bytes,
    scrap::Scrap,
    slots::Slots,
    time::Ms,
};

/// A marker's place in the two maps.
const INDEX_BYTES: usize = 150;
/// Markers that may be written past `MAXNULLS` before the timer has had its turn.
const BURST: usize = 4096;

pub struct NewMarker<'a> {
    pub key: Key<'a>,
    pub fingerprint: Fingerprint,
    pub generation: u64,
    pub expires_at: Ms,
    pub policy: PolicyId,
    pub max_nulls: u64,
}

struct Marker {
    key: OwnedKey,
    short: u64,
    expires_at: Ms,
}

impl Marker {
    fn bytes(&self) -> usize {
        INDEX_BYTES + key_bytes(self.key.get().name)
    }
}

/// The markers of one policy.
#[derive(Default)]
struct List {
    by_generation: BTreeMap<u64, Marker>,
    bytes: usize,
    max: usize,
}

#[derive(Default)]
pub struct Markers {
    /// None is empty.
    lists: BTreeMap<PolicyId, List>,
    by_key: BTreeMap<u64, (PolicyId, u64)>,
    /// Lists that may be past `MAXNULLS`, or start with a marker that has expired.
    overdue: BTreeSet<PolicyId>,
    bytes: usize,
}

impl Markers {
    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Lists a marker, unless a flood has outrun the timer. Then it must not be stored.
    pub fn admit(&mut self, new: &NewMarker, max_bytes: usize) -> bool {
        self.forget(new.fingerprint);
        let marker = Marker {
            key: OwnedKey::new(new.key),
            short: new.fingerprint.short,
            expires_at: new.expires_at,
        };
        let max = new.max_nulls as usize;
        let (count, bytes) = self.lists.get_mut(&new.policy).map_or((0, 0), |list| {
            list.max = max;
            (list.by_generation.len(), list.bytes)
        });
        if count >= max {
            self.overdue.insert(new.policy);
        }
        // The last of the room is for the policies that are not flooding.
        let is_large = bytes * 2 * self.lists.len() > max_bytes;
        let ceiling = max_bytes - if is_large { max_bytes / 16 } else { 0 };
        if self.bytes + marker.bytes() > ceiling || count >= max + BURST {
            return false;
        }

        let list = self.lists.entry(new.policy).or_default();
        list.max = max;
        list.bytes += marker.bytes();
        self.bytes += marker.bytes();
        self.by_key
            .insert(marker.short, (new.policy, new.generation));
        list.by_generation.insert(new.generation, marker);
        true
    }

    /// The key is being deleted or overwritten.
    pub fn forget(&mut self, key: Fingerprint) {
        if let Some(&(policy, generation)) = self.by_key.get(&key.short) {
            self.remove(policy, generation);
        }
    }

    pub fn forget_all(&mut self, scrap: &mut Scrap) {
        let all = std::mem::take(self);
        scrap.add(all.lists.into_values().flat_map(|list| list.by_generation));
        scrap.add(all.by_key);
    }

    pub fn tidy(&mut self, now: Ms) {
        let expired = self.lists.iter().filter(|(_, list)| list.is_overdue(now));
        self.overdue.extend(expired.map(|(&policy, _)| policy));
    }

    pub fn needs_sweep(&self, max_bytes: usize) -> bool {
        !self.overdue.is_empty() || self.is_crowded(max_bytes)
    }

    pub fn sweep(
        &mut self,
        keys: &mut dyn Keyspace,
        slots: &Slots,
        max_bytes: usize,
        steps: usize,
        now: Ms,
    ) {
        let mut largest = None;
        for _ in 0..steps {
            let policy = match self.overdue.first() {
                Some(&policy) if self.lists.get(&policy).is_some_and(|l| l.is_overdue(now)) => {
                    policy
                }
                Some(_) => {
                    self.overdue.pop_first();
                    continue;
                }
                None if self.is_crowded(max_bytes) => *largest.insert(self.large_list(largest)),
                None => return,
            };
            let oldest = self.lists[&policy].by_generation.keys().next().copied();
            if let Some(marker) = oldest.and_then(|generation| self.remove(policy, generation))
                && let key = marker.key.get()
                && slots.settled_since(key.name).is_some()
                && keys.look(key).generation() == oldest
            {
                keys.apply(key, Effect::Delete);
            }
        }
    }

    fn is_crowded(&self, max_bytes: usize) -> bool {
        self.bytes > max_bytes - max_bytes / 8
    }

    /// A list with at least an equal share: the last one again, if it still has that.
    fn large_list(&self, last: Option<PolicyId>) -> PolicyId {
        let has_share = |list: &List| list.bytes * self.lists.len() >= self.bytes;
        last.filter(|last| self.lists.get(last).is_some_and(has_share))
            .or_else(|| Some(*self.lists.iter().max_by_key(|(_, list)| list.bytes)?.0))
            .expect("a crowd has a list")
    }

    fn remove(&mut self, policy: PolicyId, generation: u64) -> Option<Marker> {
        let list = self.lists.get_mut(&policy)?;
        let marker = list.by_generation.remove(&generation)?;
        list.bytes -= marker.bytes();
        self.bytes -= marker.bytes();
        self.by_key.remove(&marker.short);
        if list.by_generation.is_empty() {
            self.lists.remove(&policy);
        }
        Some(marker)
    }
}

impl List {
    fn is_overdue(&self, now: Ms) -> bool {
        let oldest = self.by_generation.values().next();
        self.by_generation.len() > self.max || oldest.is_some_and(|first| first.expires_at <= now)
    }
}
