//! The rules. What a key holds, a request and the time go in; an answer and an effect on the key
//! come out. Nothing here touches the server or a clock, so it all runs in a simulator.
//!
//! A miss writes a *placeholder* with a new *generation* and opens a *flight*: the memory of one
//! load, with its lease and waiters. The flight is *current* for as long as the key still has
//! that generation. Whatever deletes or overwrites the key, Guard's command or not, thereby ends
//! that, and only a current flight's fill is stored.

pub mod answer;
mod breaker;
mod budget;
pub mod entry;
pub mod filter;
mod flight;
pub mod gate;
pub mod gates;
pub mod inspect;
mod jitter;
mod lag;
mod lease;
mod nulls;
pub mod pattern;
pub mod policy;
mod prefix;
pub mod read;
mod schedule;
pub mod settings;
pub mod slots;
pub mod stats;
mod waiters;
pub mod write;

use std::collections::VecDeque;

use rand::{Rng, SeedableRng, rngs::SmallRng};

pub use self::flight::Litter;
use self::{
    answer::Delivery,
    flight::Flights,
    gate::OpenReason,
    gates::{Gates, MemoryLimit},
    lag::RecentWrites,
    pattern::Allowance,
    policy::Policy,
    prefix::PrefixMap,
    slots::Cluster,
    stats::Counts,
};

/// A duration, or a time since the Unix epoch, in milliseconds.
pub type Ms = u64;
pub type ClientId = u64;

pub const SECOND: Ms = 1000;
pub const MINUTE: Ms = 60 * SECOND;
pub const HOUR: Ms = 60 * MINUTE;
pub const DAY: Ms = 24 * HOUR;

pub const DEFAULT_MAX_FLIGHTS: usize = 250_000;

#[derive(Clone, Copy, Debug)]
pub struct Key<'a> {
    pub db: u32,
    pub name: &'a [u8],
}

/// Stands for a key. It has 128 secretly seeded bits, so two keys never share one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Fingerprint {
    /// Of the name alone, so that `SWAPDB` cannot hide a write from `LAG`.
    hash: u64,
    with_db: u64,
}

pub struct Engine {
    pub gates: Gates,
    pub max_flights: usize,
    policies: PrefixMap<Policy>,
    matching: Allowance,
    /// The counts of deleted policies, so that totals never fall.
    retired: Counts,
    flights: Flights,
    outbox: VecDeque<Delivery>,
    recent_writes: RecentWrites,
    cluster: Option<Box<Cluster>>,
    serial: u64,
    hash_seed: u64,
    rng: SmallRng,
}

impl Engine {
    pub fn new(seed: u64, memory_limit: fn() -> Option<MemoryLimit>, now: Ms) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let mut policies = PrefixMap::default();
        policies.extend([(Box::default(), Policy::new(rng.random()))]);
        Self {
            gates: Gates::new(memory_limit),
            max_flights: DEFAULT_MAX_FLIGHTS,
            policies,
            matching: Allowance::default(),
            retired: Counts::default(),
            flights: Flights::default(),
            outbox: VecDeque::new(),
            recent_writes: RecentWrites::new(now),
            cluster: None,
            // A random start keeps these apart from those of other nodes and earlier runs.
            serial: rng.random::<u64>() >> 1,
            hash_seed: rng.random(),
            rng,
        }
    }

    /// Forgets what held only while this node saw every write: leases, gates and recent writes.
    pub fn reset(&mut self, reason: OpenReason, now: Ms) {
        self.drop_flights();
        self.gates.open(reason, |_, _| true);
        self.recent_writes.forget(now);
    }

    /// A number never used before, for a generation, a lease, a load, a waiter or a build.
    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    #[inline]
    fn fingerprint(&self, key: Key) -> Fingerprint {
        let bits = xxhash_rust::xxh3::xxh3_128_with_seed(key.name, self.hash_seed);
        Fingerprint {
            hash: bits as u64,
            with_db: (bits >> 64) as u64 ^ u64::from(key.db),
        }
    }
}
