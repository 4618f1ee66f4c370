//! Which cluster slots this node can vouch for.
//!
//! While a slot moves, some of its invalidations land on another node. A gate or a `LAG` check may
//! rely only on a slot that has stayed here, undisturbed, for the whole time in question.

use bstr::ByteSlice;

use super::time::Ms;

pub const SLOTS: usize = 16384;

pub fn slot_of(key: &[u8]) -> usize {
    let tag = key
        .split_once_str("{")
        .and_then(|(_, rest)| rest.split_once_str("}"))
        .map(|(tag, _)| tag)
        .filter(|tag| !tag.is_empty());
    usize::from(crc16::State::<crc16::XMODEM>::calculate(tag.unwrap_or(key))) % SLOTS
}

#[derive(Clone, PartialEq, Eq)]
pub struct SlotSet([u64; SLOTS / 64]);

impl Default for SlotSet {
    fn default() -> Self {
        Self::NONE
    }
}

impl SlotSet {
    pub const NONE: Self = Self([0; SLOTS / 64]);
    pub const ALL: Self = Self([u64::MAX; SLOTS / 64]);

    pub fn contains(&self, slot: usize) -> bool {
        self.0[slot / 64] >> (slot % 64) & 1 == 1
    }

    pub fn insert(&mut self, slot: usize) {
        self.0[slot / 64] |= 1 << (slot % 64);
    }

    pub fn remove(&mut self, slot: usize) {
        self.0[slot / 64] &= !(1 << (slot % 64));
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        let words = (0..self.0.len()).filter(|&word| self.0[word] != 0);
        words
            .flat_map(|word| word * 64..(word + 1) * 64)
            .filter(|&slot| self.contains(slot))
    }

    pub fn retain(&mut self, keeps: impl Fn(usize) -> bool) {
        for slot in self.clone().iter().filter(|&slot| !keeps(slot)) {
            self.remove(slot);
        }
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// The same on every node and in every release.
    pub fn digest(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(&self.to_bytes())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.map(u64::to_le_bytes).concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let words: [[u8; 8]; SLOTS / 64] = bytes.as_chunks().0.try_into().ok()?;
        Some(Self(words.map(u64::from_le_bytes)))
    }

    pub fn covers(&self, other: &Self) -> bool {
        (self.0.iter().zip(other.0)).all(|(ours, theirs)| theirs & !ours == 0)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.0
            .iter()
            .zip(other.0)
            .any(|(ours, theirs)| ours & theirs != 0)
    }
}

/// Outside a cluster it is empty, and vouches for every key.
#[derive(Default)]
pub(super) struct Slots(Option<Box<Cluster>>);

struct Cluster {
    /// Owned by this node, and not migrating.
    settled: SlotSet,
    changed_at: Vec<Ms>,
}

impl Slots {
    /// Takes in the slots that are `settled` here now, and those that may have been `disturbed`
    /// since the last call, whatever they look like now. Returns those that have changed, if any.
    pub fn update(&mut self, settled: SlotSet, disturbed: &SlotSet, now: Ms) -> Option<SlotSet> {
        let cluster = self.0.get_or_insert_with(|| {
            Box::new(Cluster {
                settled: SlotSet::NONE,
                changed_at: vec![0; SLOTS],
            })
        });
        let changed = SlotSet(std::array::from_fn(|i| {
            (cluster.settled.0[i] ^ settled.0[i]) | disturbed.0[i]
        }));
        cluster.settled = settled;
        for slot in changed.iter() {
            cluster.changed_at[slot] = now;
        }
        (changed != SlotSet::NONE).then_some(changed)
    }

    pub fn settled(&self) -> Option<&SlotSet> {
        self.0.as_ref().map(|cluster| &cluster.settled)
    }

    /// Since when this node has seen every command on the key, as far as slots go.
    pub fn settled_since(&self, key: &[u8]) -> Option<Ms> {
        let Some(cluster) = &self.0 else {
            return Some(0);
        };
        let slot = slot_of(key);
        cluster
            .settled
            .contains(slot)
            .then(|| cluster.changed_at[slot])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_follow_the_cluster_specification() {
        assert_eq!(slot_of(b"123456789"), 0x31C3);
        assert_eq!(slot_of(b"a{123456789}{b}"), 0x31C3);
        assert_eq!(slot_of(b"a{{b}}"), slot_of(b"{b"));
        assert_ne!(slot_of(b"a{}{b}"), slot_of(b"b"));
    }
}
