//! A map from prefixes, searched by key.
//!
//! Every hit is counted under its policy, so a search must cost a few nanoseconds however many
//! prefixes there are. The trie takes one indexed load per byte, and is rebuilt on each change.

use std::ops::{Index, IndexMut, Range};

#[derive(Clone, Copy, Default)]
struct Node {
    entry: Option<u32>,
    /// The children, for the bytes `low..low + span`, lie side by side from here.
    children: u32,
    low: u8,
    span: u16,
}

/// Entries are sorted by prefix, and a position is valid until the next insertion or removal.
pub struct PrefixMap<T> {
    entries: Vec<(Box<[u8]>, T)>,
    trie: Vec<Node>,
}

impl<T> Default for PrefixMap<T> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            trie: vec![Node::default()],
        }
    }
}

impl<T> PrefixMap<T> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn prefix(&self, position: usize) -> &[u8] {
        &self.entries[position].0
    }

    pub fn position(&self, prefix: &[u8]) -> Option<usize> {
        self.entries
            .binary_search_by(|entry| (*entry.0).cmp(prefix))
            .ok()
    }

    pub fn get_mut(&mut self, prefix: &[u8]) -> Option<&mut T> {
        self.position(prefix).map(|position| &mut self[position])
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[u8], &T)> {
        self.entries
            .iter()
            .map(|(prefix, value)| (&**prefix, value))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.iter_mut().map(|(_, value)| value)
    }

    /// The position of the longest prefix of `key`.
    #[inline]
    pub fn longest(&self, key: &[u8]) -> Option<usize> {
        let mut longest = None;
        walk(&self.trie, key, |position| longest = Some(position));
        longest
    }

    pub fn each_match(&mut self, key: &[u8], mut visit: impl FnMut(&mut T)) {
        walk(&self.trie, key, |position| {
            visit(&mut self.entries[position].1)
        });
    }

    /// Adds entries whose prefixes are new.
    pub fn extend(&mut self, entries: impl IntoIterator<Item = (Box<[u8]>, T)>) {
        self.entries.extend(entries);
        self.entries.sort_by(|a, b| a.0.cmp(&b.0));
        self.rebuild();
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&[u8], &T) -> bool) {
        self.entries.retain(|(prefix, value)| keep(prefix, value));
        self.rebuild();
    }

    fn rebuild(&mut self) {
        self.trie = vec![Node::default()];
        self.build(0, 0..self.entries.len(), 0);
    }

    /// Fills in `node` for the entries in `range`, which share their first `depth` bytes.
    fn build(&mut self, node: usize, mut range: Range<usize>, depth: usize) {
        if !range.is_empty() && self.prefix(range.start).len() == depth {
            self.trie[node].entry = Some(range.start as u32);
            range.start += 1;
        }
        if range.is_empty() {
            return;
        }
        let low = self.prefix(range.start)[depth];
        let span = u16::from(self.prefix(range.end - 1)[depth] - low) + 1;
        let children = self.trie.len();
        self.trie
            .resize(children + usize::from(span), Node::default());
        self.trie[node] = Node {
            children: children as u32,
            low,
            span,
            ..self.trie[node]
        };
        while !range.is_empty() {
            let byte = self.prefix(range.start)[depth];
            let end = range.start
                + self.entries[range.clone()].partition_point(|entry| entry.0[depth] == byte);
            self.build(
                children + usize::from(byte - low),
                range.start..end,
                depth + 1,
            );
            range.start = end;
        }
    }
}

/// Visits the position of each prefix of `key`, shortest first.
#[inline]
fn walk(trie: &[Node], key: &[u8], mut visit: impl FnMut(usize)) {
    let mut node = &trie[0];
    let mut bytes = key.iter();
    loop {
        if let Some(position) = node.entry {
            visit(position as usize);
        }
        match bytes.next().map(|byte| byte.wrapping_sub(node.low)) {
            Some(offset) if u16::from(offset) < node.span => {
                node = &trie[node.children as usize + usize::from(offset)];
            }
            _ => return,
        }
    }
}

impl<T> Index<usize> for PrefixMap<T> {
    type Output = T;

    fn index(&self, position: usize) -> &T {
        &self.entries[position].1
    }
}

impl<T> IndexMut<usize> for PrefixMap<T> {
    fn index_mut(&mut self, position: usize) -> &mut T {
        &mut self.entries[position].1
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection, prelude::*, sample};

    use super::*;

    fn word() -> impl Strategy<Value = Vec<u8>> {
        collection::vec(sample::select(vec![0, b'a', b'c', 255]), 0..5)
    }

    proptest! {
        #[test]
        fn the_longest_prefix_wins(prefixes in collection::btree_set(word(), 0..30), key in word()) {
            let mut map = PrefixMap::default();
            map.extend(prefixes.iter().map(|prefix| (prefix[..].into(), ())));
            let expected = prefixes.iter().filter(|prefix| key.starts_with(prefix)).max_by_key(|prefix| prefix.len());
            prop_assert_eq!(map.longest(&key).map(|position| map.prefix(position)), expected.map(|prefix| &prefix[..]));
        }
    }
}
