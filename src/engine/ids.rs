//! The names that the parts of the engine have for things.

use std::cell::Cell;

pub type ClientId = u64;
pub(super) type FlightId = u32;
/// Names one query to the origin. The leases of one `MGET` share theirs.
pub type LoadId = u64;
/// Stays the same for as long as its prefix is declared, or a flight counts against it.
pub(super) type PolicyId = usize;
/// A place in a queue. Lower goes first.
pub(super) type Turn = u64;
/// Stays the same on every node that follows the purge.
pub type PurgeId = u64;
/// How many loaders a reader is inside.
pub type Depth = u8;

pub const MAX_DEPTH: Depth = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key<'a> {
    pub db: u32,
    pub name: &'a [u8],
}

pub(super) struct OwnedKey {
    db: u32,
    name: Box<[u8]>,
}

impl OwnedKey {
    pub fn new(key: Key) -> Self {
        Self {
            db: key.db,
            name: key.name.into(),
        }
    }

    pub fn get(&self) -> Key<'_> {
        Key {
            db: self.db,
            name: &self.name,
        }
    }
}

/// Stands for a key. It has 128 secretly seeded bits, so two keys never share one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Fingerprint {
    /// Enough by itself where a rare collision costs only time.
    pub short: u64,
    /// Of the name alone, so that `SWAPDB` cannot hide a write from `LAG`.
    pub of_name: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Fingerprinter {
    pub seed: u64,
}

impl Fingerprinter {
    #[inline]
    pub fn of(self, key: Key) -> Fingerprint {
        let bits = xxhash_rust::xxh3::xxh3_128_with_seed(key.name, self.seed);
        Fingerprint {
            short: (bits >> 64) as u64 ^ u64::from(key.db),
            of_name: bits as u64,
        }
    }
}

/// Numbers that rise and never repeat: generations, leases, loads, turns, tickets and builds.
pub(super) struct Serials(Cell<u64>);

impl Serials {
    /// A random start keeps these apart from those of other nodes and earlier runs.
    pub fn new(seed: u64) -> Self {
        Self(Cell::new(seed >> 1))
    }

    pub fn next(&self) -> u64 {
        self.0.set(self.0.get() + 1);
        self.0.get()
    }

    pub fn next_generation(&self) -> u64 {
        self.next() | SINCE_RELEASE_0_2
    }
}

/// No generation of release 0.1.0 has this bit.
const SINCE_RELEASE_0_2: u64 = 1 << 63;

pub fn is_of_release_0_1(generation: u64) -> bool {
    generation & SINCE_RELEASE_0_2 == 0
}

/// Whether the node that took the serial wrote the generation later. That of another node passes
/// for it less than once in a hundred million, and one from many hours later may fail to.
#[inline]
pub(super) fn is_written_after(generation: u64, serial: u64) -> bool {
    generation.wrapping_sub(serial | SINCE_RELEASE_0_2) < 1 << 36
}

/// A database's number after a `SWAPDB`.
pub fn swapped(db: u32, first: u32, second: u32) -> u32 {
    match db {
        _ if db == first => second,
        _ if db == second => first,
        _ => db,
    }
}
