//! What a purge covers.
//!
//! A purge takes a serial number as its *stamp*. Generations are serials too, so the entries that
//! this node writes afterwards lie just above the stamp. It covers all others, whichever node wrote
//! them and whatever its clock said.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::engine::{
    entry::{Found, Header, State, Tag},
    ids::{Key, is_written_after},
    time::Ms,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Prefix(Box<[u8]>),
    Tags(Box<[Tag]>),
    Tagged,
    /// What a start found in files that may lack invalidations, but for the entries of release 0.1.0.
    Restored,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Purge {
    pub db: u32,
    pub scope: Scope,
    pub is_soft: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub serial: u64,
    /// When a soft purge ended the freshness of its entries.
    pub wall: Ms,
}

impl Stamp {
    pub(in crate::engine) fn covers(&self, header: &Header) -> bool {
        !is_written_after(header.generation, self.serial)
    }

    /// What a covered entry is from now on. A hard purge leaves it as good as damaged.
    pub(in crate::engine) fn applied_to(&self, header: Header, is_soft: bool) -> Found {
        let found = Found::Entry(header);
        match found.state(self.wall) {
            _ if !is_soft => Found::Damaged,
            State::Unusable => found,
            _ => (header.softened(self.wall)).map_or(Found::Damaged, Found::Entry),
        }
    }
}

/// One thing that can be purged.
#[derive(Clone, Copy)]
pub enum Part<'a> {
    Prefix(&'a [u8]),
    Tag(&'a Tag),
    Tagged,
    Restored,
}

/// Stands for a part in one database. Two that collide only purge too much.
pub type Subject = u64;

impl<'a> Part<'a> {
    #[inline]
    pub fn subject(self, db: u32) -> Subject {
        let (kind, bytes): (u64, &[u8]) = match self {
            Self::Prefix(prefix) => (0, prefix),
            Self::Tag(tag) => (1, tag),
            Self::Tagged => (2, &[]),
            Self::Restored => (3, &[]),
        };
        xxh3_64_with_seed(bytes, kind << 32 | u64::from(db))
    }

    pub fn scope(self) -> Scope {
        match self {
            Self::Prefix(prefix) => Scope::Prefix(prefix.into()),
            Self::Tag(tag) => Scope::Tags([*tag].into()),
            Self::Tagged => Scope::Tagged,
            Self::Restored => Scope::Restored,
        }
    }

    /// Those that an entry belongs to by its tags.
    pub fn of_tags(tags: &'a [Tag]) -> impl Iterator<Item = Self> {
        let tagged = tags.first().map(|_| Self::Tagged);
        tagged.into_iter().chain(tags.iter().map(Self::Tag))
    }
}

impl Scope {
    pub(super) fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        let (whole, tags): (_, &[Tag]) = match self {
            Self::Prefix(prefix) => (Some(Part::Prefix(prefix)), &[]),
            Self::Tags(tags) => (None, tags),
            Self::Tagged => (Some(Part::Tagged), &[]),
            Self::Restored => (Some(Part::Restored), &[]),
        };
        whole.into_iter().chain(tags.iter().map(Part::Tag))
    }

    pub(super) fn prefix_len(&self) -> Option<usize> {
        match self {
            Self::Prefix(prefix) => Some(prefix.len()),
            _ => None,
        }
    }
}

/// How many of some prefixes have each length. A key is looked up once for each length.
#[derive(Default)]
pub struct Lengths(BTreeMap<usize, usize>);

impl Lengths {
    pub fn add(&mut self, length: Option<usize>) {
        length.inspect(|&length| *self.0.entry(length).or_default() += 1);
    }

    pub fn remove(&mut self, length: Option<usize>) {
        if let Some((length, count)) = length.and_then(|length| self.0.remove_entry(&length))
            && count > 1
        {
            self.0.insert(length, count - 1);
        }
    }

    #[inline]
    pub fn prefixes_of<'a>(&self, key: Key<'a>) -> impl Iterator<Item = Part<'a>> {
        (self.0.keys()).map_while(move |&length| key.name.get(..length).map(Part::Prefix))
    }
}
