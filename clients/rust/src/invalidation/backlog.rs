//! A set of invalidations in bounded memory. When it is full it loses none, but widens them: keys
//! to their prefixes, and tags to every tagged entry.

use std::collections::{HashMap, HashSet};

use crate::Purge;
use crate::purge::Scope;

/// Roughly what a key or a tag costs beside its bytes.
const OVERHEAD: usize = 64;
/// The longest that the server purges.
const MAX_PREFIX_BYTES: usize = 1024;
/// With this many prefixes, a new one is merged with the one most like it.
const MAX_PREFIXES: usize = 1024;
/// The same for those that stand for keys, which are looked through for each further key.
const MAX_KEY_PREFIXES: usize = 64;

/// Each `bool` says whether the purge is soft.
#[derive(Debug, Default)]
pub(crate) struct Backlog {
    pub keys: HashSet<Vec<u8>>,
    tags: HashMap<Vec<u8>, bool>,
    tagged: Option<bool>,
    prefixes: Vec<(Vec<u8>, bool)>,
    bytes: usize,
}

impl Backlog {
    pub fn add_key(&mut self, key: &[u8], max_bytes: usize) {
        if self.keys.contains(key) {
            return;
        }
        if self.reserve(key, max_bytes) {
            self.keys.insert(key.to_vec());
        } else {
            let key = &key[..key.len().min(MAX_PREFIX_BYTES)];
            let colon = key.iter().rposition(|&byte| byte == b':');
            let prefix = colon.map_or(key, |at| &key[..=at]);
            self.add_prefix(prefix, false, MAX_KEY_PREFIXES);
        }
    }

    pub fn add_purge(&mut self, &Purge { ref scope, soft }: &Purge, max_bytes: usize) {
        match scope {
            Scope::Prefix(prefix) => self.add_prefix(prefix, soft, MAX_PREFIXES),
            Scope::Tagged => *self.tagged.get_or_insert(soft) &= soft,
            Scope::Tags(tags) => {
                for tag in tags {
                    if self.tags.contains_key(tag) || self.reserve(tag, max_bytes) {
                        *self.tags.entry(tag.clone()).or_insert(soft) &= soft;
                    } else {
                        *self.tagged.get_or_insert(soft) &= soft;
                    }
                }
            }
        }
    }

    fn reserve(&mut self, name: &[u8], max_bytes: usize) -> bool {
        let bytes = self.bytes + name.len() + OVERHEAD;
        if bytes <= max_bytes {
            self.bytes = bytes;
        }
        bytes <= max_bytes
    }

    fn add_prefix(&mut self, mut prefix: &[u8], mut soft: bool, max_prefixes: usize) {
        let covers =
            |(known, is_soft): &(Vec<u8>, bool)| prefix.starts_with(known) && *is_soft <= soft;
        if self.prefixes.iter().any(covers) {
            return;
        }
        if self.prefixes.len() >= max_prefixes {
            let shared =
                |known: &[u8]| known.iter().zip(prefix).take_while(|(a, b)| a == b).count();
            let longest = self.prefixes.iter().map(|(known, _)| shared(known)).max();
            prefix = &prefix[..longest.unwrap_or_default()];
            let merged = self
                .prefixes
                .extract_if(.., |(known, _)| known.starts_with(prefix));
            merged.for_each(|(_, is_soft)| soft &= is_soft);
        }
        self.prefixes.push((prefix.to_vec(), soft));
    }

    pub fn has_prefix_of(&self, key: &[u8]) -> bool {
        self.prefixes
            .iter()
            .any(|(prefix, _)| key.starts_with(prefix))
    }

    pub fn has_tags(&self) -> bool {
        !self.tags.is_empty() || self.tagged.is_some()
    }

    pub fn purges(&self) -> Vec<Purge> {
        let prefixes = self.prefixes.iter().cloned();
        let mut purges: Vec<_> =
            (prefixes.map(|(prefix, soft)| (Scope::Prefix(prefix), soft))).collect();
        for soft in [false, true] {
            let tags = self.tags.iter().filter(|(_, is_soft)| **is_soft == soft);
            let tags: Vec<_> = tags.map(|(tag, _)| tag.clone()).collect();
            purges.extend((!tags.is_empty()).then_some((Scope::Tags(tags), soft)));
        }
        purges.extend(self.tagged.map(|soft| (Scope::Tagged, soft)));
        purges
            .into_iter()
            .map(|(scope, soft)| Purge::of(scope, soft))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_backlog_covers_every_key_and_spares_other_prefixes() {
        let mut backlog = Backlog::default();
        let shapes = |n| [format!("app:user:{n}:name"), format!("plain{n}")];
        let keys: Vec<_> = (0..5000).flat_map(shapes).collect();
        for key in &keys {
            backlog.add_key(key.as_bytes(), 1000);
        }
        let covers = |key: &[u8]| backlog.keys.contains(key) || backlog.has_prefix_of(key);
        assert!(keys.iter().all(|key| covers(key.as_bytes())));
        assert!(!covers(b"app:order:1"));
        assert!(backlog.purges().len() <= MAX_KEY_PREFIXES);
    }

    #[test]
    fn a_hard_purge_is_never_softened_and_surplus_tags_widen() {
        let mut backlog = Backlog::default();
        for purge in [Purge::tags(["a"]), Purge::tags(["a", "b"]).soft()] {
            backlog.add_purge(&purge, 100);
        }
        let expected = [Purge::tags(["a"]), Purge::tagged().soft()];
        assert_eq!(backlog.purges(), expected);
    }
}
