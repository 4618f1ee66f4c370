//! A sorted set of byte strings that takes a few bytes for each.
//!
//! Neighbours mostly start alike, so a member is stored as the length of what it shares with the one
//! before, and the rest. Members lie in small blocks, each of which is rewritten whole.

use std::{
    collections::BTreeMap,
    ops::Bound::{Excluded, Included, Unbounded},
};

use slab::Slab;

use crate::engine::scrap::Scrap;

const MAX_BLOCK_BYTES: usize = 768;
/// A block's place in the slab and the map.
const BLOCK_OVERHEAD: usize = 100;

#[derive(Default)]
pub struct PackedSet {
    blocks: Slab<Box<[u8]>>,
    /// By each block's first member.
    order: BTreeMap<Box<[u8]>, usize>,
    len: usize,
    bytes: usize,
}

impl PackedSet {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        self.bytes + self.blocks.len() * BLOCK_OVERHEAD
    }

    /// No block has a number as high as this.
    pub fn block_numbers(&self) -> usize {
        self.blocks.capacity()
    }

    pub fn insert(&mut self, member: &[u8]) {
        let Some(block) = self.block_of(member) else {
            self.len += 1;
            return self.add_blocks(&[member.to_vec()]);
        };
        let Some((grown, is_first)) = with_member(&self.blocks[block], member) else {
            return;
        };
        self.len += 1;
        if is_first || grown.len() > MAX_BLOCK_BYTES {
            self.remove_block(block);
            self.add_blocks(&unpack(&grown));
        } else {
            self.bytes = self.bytes + grown.len() - self.blocks[block].len();
            self.blocks[block] = grown;
        }
    }

    /// Takes out some of the first members that start with `prefix` and are not below `from`, and
    /// says whether there are more.
    pub fn take(&mut self, prefix: &[u8], from: &[u8]) -> (Vec<Vec<u8>>, bool) {
        let is_wanted = |member: &[u8]| member.starts_with(prefix) && member >= from;
        let Some(here) = self.block_of(from) else {
            return (Vec::new(), false);
        };
        let first = split_member(&self.blocks[here]).map_or(from, |(_, first, _)| first);
        let next = self.after(first).filter(|(first, _)| is_wanted(first));
        let next = next.map(|(_, block)| block);
        let mut take_run = |block| {
            self.take_from(block, from, |member| {
                member.starts_with(prefix).then_some(true)
            })
        };
        match (take_run(here), next) {
            (taken, Some(next)) if taken.is_empty() => (take_run(next), true),
            (taken, next) => (taken, next.is_some()),
        }
    }

    /// Takes out the members of one block that `picked` accepts, if there is such a block. It is
    /// shown those that are not below `from`, until it gives `None`.
    pub fn take_from(
        &mut self,
        block: usize,
        from: &[u8],
        mut picked: impl FnMut(&[u8]) -> Option<bool>,
    ) -> Vec<Vec<u8>> {
        let packed = self.blocks.get(block).map_or(&[][..], |packed| packed);
        let (mut taken, mut kept) = (Vec::new(), Vec::with_capacity(packed.len()));
        let (known, mut rest) = seek(packed, from);
        let mut member = Vec::with_capacity(64);
        member.extend_from_slice(&from[..known]);
        // The members up to `rest` that stay as they are, and what the last one kept shares with
        // those taken since.
        let (mut unchanged, mut overlap) = (packed, None::<usize>);
        while let Some((shared, own, tail)) = split_member(rest) {
            member.truncate(shared);
            member.extend_from_slice(own);
            let verdict = picked(&member);
            if verdict == Some(true) {
                kept.extend_from_slice(&unchanged[..unchanged.len() - rest.len()]);
                taken.push(member.clone());
                (unchanged, overlap) = (tail, Some(overlap.map_or(shared, |it| it.min(shared))));
            } else if let Some(overlap) = overlap.take().filter(|&it| it < shared) {
                put_member(&mut kept, overlap, &member[overlap..]);
                unchanged = tail;
            }
            rest = verdict.map_or(&[], |_| tail);
        }
        if taken.is_empty() {
            return taken;
        }
        kept.extend_from_slice(unchanged);
        self.len -= taken.len();
        self.remove_block(block);
        match self.after(&member) {
            Some((_, next)) if (1..MAX_BLOCK_BYTES / 4).contains(&kept.len()) => {
                kept.extend_from_slice(&self.remove_block(next));
                self.add_blocks(&unpack(&kept));
            }
            _ => self.add_block(kept.into()),
        }
        if self.len == 0 {
            *self = Self::default();
        }
        taken
    }

    pub fn scrap(self, scrap: &mut Scrap) {
        scrap.add(self.blocks);
        scrap.add(self.order);
    }

    /// Where the member is, or belongs.
    fn block_of(&self, member: &[u8]) -> Option<usize> {
        let mut before = self.order.range::<[u8], _>((Unbounded, Included(member)));
        let found = before.next_back().or_else(|| self.order.first_key_value());
        found.map(|(_, &block)| block)
    }

    /// The next block that starts above the member, and its first.
    fn after(&self, member: &[u8]) -> Option<(&[u8], usize)> {
        let mut later = self.order.range::<[u8], _>((Excluded(member), Unbounded));
        later.next().map(|(first, &block)| (&**first, block))
    }

    fn add_blocks(&mut self, members: &[Vec<u8>]) {
        let (mut packed, mut last) = (Vec::with_capacity(MAX_BLOCK_BYTES), &[][..]);
        for member in members {
            let shared = shared_len(last, member);
            put_member(&mut packed, shared, &member[shared..]);
            last = member;
        }
        if packed.len() <= MAX_BLOCK_BYTES || members.len() == 1 {
            return self.add_block(packed.into());
        }
        let (low, high) = members.split_at(members.len() / 2);
        self.add_blocks(low);
        self.add_blocks(high);
    }

    fn add_block(&mut self, packed: Box<[u8]>) {
        if let Some((_, first, _)) = split_member(&packed) {
            let first = Box::<[u8]>::from(first);
            self.bytes += packed.len() + first.len();
            self.order.insert(first, self.blocks.insert(packed));
        }
    }

    fn remove_block(&mut self, block: usize) -> Box<[u8]> {
        let packed = self.blocks.remove(block);
        if let Some((_, first, _)) = split_member(&packed) {
            self.bytes -= packed.len() + first.len();
            self.order.remove(first);
        }
        packed
    }
}

/// Skips the members below `target`. Gives what it shares with the last of them, and the rest.
fn seek<'a>(packed: &'a [u8], target: &[u8]) -> (usize, &'a [u8]) {
    let (mut below, mut rest) = (0, packed);
    while let Some((shared, own, tail)) = split_member(rest) {
        if shared <= below {
            let more = shared_len(own, &target[shared..]);
            if own.get(more) >= target.get(shared + more) {
                break;
            }
            below = shared + more;
        }
        rest = tail;
    }
    (below, rest)
}

/// The block with one more member, and whether that is its first. `None` if it was there.
fn with_member(packed: &[u8], new: &[u8]) -> Option<(Box<[u8]>, bool)> {
    let (below, rest) = seek(packed, new);
    let above = split_member(rest);
    if above.is_some_and(|(shared, own, _)| *own == new[shared..]) {
        return None;
    }
    let head = &packed[..packed.len() - rest.len()];
    let mut grown = Vec::with_capacity(packed.len() + new.len() + 8);
    grown.extend_from_slice(head);
    put_member(&mut grown, below, &new[below..]);
    if let Some((shared, own, tail)) = above {
        let more = shared_len(own, &new[shared..]);
        put_member(&mut grown, shared + more, &own[more..]);
        grown.extend_from_slice(tail);
    }
    Some((grown.into(), head.is_empty()))
}

fn unpack(mut packed: &[u8]) -> Vec<Vec<u8>> {
    let mut members: Vec<Vec<u8>> = Vec::new();
    while let Some((shared, own, rest)) = split_member(packed) {
        let start = members.last().map_or(&[][..], |last| &last[..shared]);
        members.push([start, own].concat());
        packed = rest;
    }
    members
}

fn put_member(packed: &mut Vec<u8>, shared: usize, own: &[u8]) {
    for length in [shared, own.len()] {
        match u8::try_from(length) {
            Ok(short) if short < u8::MAX => packed.push(short),
            _ => packed.extend([u8::MAX].into_iter().chain((length as u32).to_le_bytes())),
        }
    }
    packed.extend_from_slice(own);
}

/// How much the first member shares with the one before, its own bytes, and the members after it.
#[inline(always)]
fn split_member(packed: &[u8]) -> Option<(usize, &[u8], &[u8])> {
    let (shared, own, rest) = match *packed {
        [shared, own, ref rest @ ..] if shared < u8::MAX && own < u8::MAX => {
            (shared.into(), own.into(), rest)
        }
        _ => {
            let (shared, rest) = split_length(packed)?;
            let (own, rest) = split_length(rest)?;
            (shared, own, rest)
        }
    };
    let (own, rest) = rest.split_at(own);
    Some((shared, own, rest))
}

#[cold]
fn split_length(packed: &[u8]) -> Option<(usize, &[u8])> {
    match packed.split_first()? {
        (&u8::MAX, rest) => {
            let (long, rest) = rest.split_first_chunk()?;
            Some((u32::from_le_bytes(*long) as usize, rest))
        }
        (&short, rest) => Some((short.into(), rest)),
    }
}

fn shared_len(one: &[u8], other: &[u8]) -> usize {
    one.iter().zip(other).take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::{collection, prelude::*, sample};

    use super::*;

    fn member() -> impl Strategy<Value = Vec<u8>> {
        let part = (
            sample::select(vec![0, b'a', 255]),
            sample::select(vec![1, 1, 1, 2, 40, 300]),
        );
        collection::vec(part, 1..7).prop_map(|parts| {
            let runs = parts
                .into_iter()
                .flat_map(|(byte, count)| vec![byte; count]);
            runs.collect()
        })
    }

    fn take_all(set: &mut PackedSet, prefix: &[u8]) -> Vec<Vec<u8>> {
        let (mut all, mut has_more) = set.take(prefix, prefix);
        while has_more {
            let batch;
            (batch, has_more) = set.take(prefix, all.last().map_or(prefix, Vec::as_slice));
            all.extend(batch);
        }
        all
    }

    proptest! {
        #[test]
        fn it_gives_back_exactly_what_was_put_in(rounds in collection::vec((collection::vec(member(), 0..150), member()), 1..5)) {
            let (mut set, mut model) = (PackedSet::default(), BTreeSet::new());
            for (members, mut prefix) in rounds {
                members.iter().for_each(|member| set.insert(member));
                model.extend(members);
                prefix.truncate(2);
                let expected: Vec<_> = model.iter().filter(|it| it.starts_with(&prefix)).cloned().collect();
                model.retain(|member| !member.starts_with(&prefix));
                prop_assert_eq!(take_all(&mut set, &prefix), expected);
                prop_assert_eq!(set.len(), model.len());
            }
            prop_assert_eq!(take_all(&mut set, b""), Vec::from_iter(model));
            prop_assert_eq!(set.bytes(), 0);
        }
    }

    #[test]
    fn numbered_keys_take_a_few_bytes_each() {
        let mut set = PackedSet::default();
        (0..100_000_u64)
            .for_each(|n| set.insert(format!("a tag!item:{}", n * 7919 % 100_000).as_bytes()));
        assert!(set.bytes() < 6 * set.len(), "{} bytes", set.bytes());
    }
}
