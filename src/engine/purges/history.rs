//! The recent purges, in their exact order.
//!
//! A load's tags are known only at its fill, which must then learn whether one was purged since the
//! lease, and which waiters asked before that. What has been dropped counts as a purge of all.

use std::collections::BTreeMap;

use super::scope::{Lengths, Part, Purge, Subject};
use crate::engine::{
    ids::Key,
    time::{MINUTE, Ms},
};

/// A subject's place in the two maps.
const BYTES_PER_SUBJECT: usize = 130;
/// So many are kept even when they are older than the window.
const IDLE_SUBJECTS: usize = 512;
const DROPS_PER_TIDY: usize = 4000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    pub at: Ms,
    pub serial: u64,
}

#[derive(Default)]
pub struct History {
    /// With whether the purge was soft, and the length of its prefix.
    in_order: BTreeMap<(Moment, Subject), (bool, Option<usize>)>,
    by_subject: BTreeMap<(Subject, bool, u64), Ms>,
    lengths: Lengths,
    /// The last purge that was dropped.
    horizon: Option<Moment>,
    longest_load: Ms,
}

impl History {
    pub fn bytes(&self) -> usize {
        self.in_order.len() * BYTES_PER_SUBJECT
    }

    pub fn note(&mut self, purge: &Purge, moment: Moment, max_bytes: usize) {
        let length = purge.scope.prefix_len();
        self.lengths.add(length);
        for part in purge.scope.parts() {
            let subject = part.subject(purge.db);
            (self.in_order).insert((moment, subject), (purge.is_soft, length));
            (self.by_subject).insert((subject, purge.is_soft, moment.serial), moment.at);
            if self.bytes() > max_bytes {
                self.drop_oldest();
            }
        }
    }

    /// Some load has needed to look back this far.
    pub fn remember_for(&mut self, age: Ms) {
        self.longest_load = self.longest_load.max(age + age / 2);
    }

    pub fn tidy(&mut self, max_bytes: usize, now: Ms) {
        let window = MINUTE.max(self.longest_load);
        for _ in 0..DROPS_PER_TIDY {
            let oldest = self.in_order.keys().next();
            let is_old = oldest.is_some_and(|(moment, _)| moment.at + window < now);
            if self.bytes() <= max_bytes && !(is_old && self.in_order.len() > IDLE_SUBJECTS) {
                break;
            }
            self.drop_oldest();
        }
    }

    /// The purges so far can no longer be told by their subjects.
    pub fn blur(&mut self) {
        self.horizon = self.newest();
    }

    pub fn horizon(&self) -> Option<Moment> {
        self.horizon
    }

    pub fn newest(&self) -> Option<Moment> {
        let kept = self.in_order.keys().next_back();
        kept.map(|&(moment, _)| moment).or(self.horizon)
    }

    /// The serial of the first purge, of whatever, at that time or later.
    pub fn serial_at(&self, at: Ms) -> Option<u64> {
        let mut later = self.in_order.range((Moment { at, serial: 0 }, 0)..);
        later.next().map(|((moment, _), _)| moment.serial)
    }

    pub fn prefixes_of<'a>(&self, key: Key<'a>) -> impl Iterator<Item = Part<'a>> {
        self.lengths.prefixes_of(key)
    }

    /// The soft or the hard purges of a subject, from a serial on.
    pub fn since(
        &self,
        subject: Subject,
        is_soft: bool,
        serial: u64,
    ) -> impl DoubleEndedIterator<Item = Moment> {
        let range = (subject, is_soft, serial)..=(subject, is_soft, u64::MAX);
        (self.by_subject.range(range)).map(|(&(.., serial), &at)| Moment { at, serial })
    }

    fn drop_oldest(&mut self) {
        if let Some(((moment, subject), (is_soft, length))) = self.in_order.pop_first() {
            self.by_subject.remove(&(subject, is_soft, moment.serial));
            self.lengths.remove(length);
            self.horizon = self.horizon.max(Some(moment));
        }
    }
}
