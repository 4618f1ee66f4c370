//! How much memory the bookkeeping may take, and what it costs.
//!
//! Each kind has a fixed part of the whole, so that a flood of one cannot push out another.

pub const DEFAULT_MAX_FLIGHTS: usize = 250_000;

/// The default is this part of `maxmemory`, so that nine in ten values outlive any flood.
const SHARE_OF_MAXMEMORY: u64 = 10;
const DEFAULT_WITHOUT_MAXMEMORY: u64 = 1 << 30;
/// Leaves room for a flight on the longest key.
const LEAST_BYTES: u64 = 1 << 20;

/// What the server evicts first when it is full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Eviction {
    LeastFrequent,
    SoonestToExpire,
    #[default]
    Other,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_flights: usize,
    /// `guard.max-bookkeeping`, or 0 for a share of `maxmemory`.
    pub max_bookkeeping: u64,
    pub maxmemory: Option<u64>,
    pub eviction: Eviction,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_flights: DEFAULT_MAX_FLIGHTS,
            max_bookkeeping: 0,
            maxmemory: None,
            eviction: Eviction::Other,
        }
    }
}

impl Limits {
    pub fn total_bytes(&self) -> usize {
        let bytes = match (self.max_bookkeeping, self.maxmemory) {
            (0, None) => DEFAULT_WITHOUT_MAXMEMORY,
            (0, Some(maxmemory)) => maxmemory / SHARE_OF_MAXMEMORY,
            (bytes, _) => bytes,
        };
        bytes.max(LEAST_BYTES) as usize
    }

    pub fn flight_bytes(&self) -> usize {
        self.total_bytes() / 100 * 30
    }

    /// The most that inboxes take of `flight_bytes`.
    pub fn inbox_bytes(&self) -> usize {
        self.total_bytes() / 100 * 20
    }

    /// For the placeholders of flights that have ended, until the timer deletes them.
    pub(super) fn litter_bytes(&self) -> usize {
        self.total_bytes() / 100 * 10
    }

    pub(super) fn marker_bytes(&self) -> usize {
        self.total_bytes() / 100 * 30
    }

    /// For the recent purges by tag, and as much again for those by prefix.
    pub(super) fn history_bytes(&self) -> usize {
        self.total_bytes() / 100 * 3
    }

    /// For the pending purges. A promotion goes through them all at once.
    pub(super) fn pending_bytes(&self) -> usize {
        (self.total_bytes() / 100 * 4).min(8 << 20)
    }

    pub(super) fn lag_bytes(&self) -> usize {
        self.total_bytes() / 100 * 15
    }

    pub(super) fn line_bytes(&self) -> usize {
        self.total_bytes() / 100 * 5
    }
}

/// What a placeholder or a marker takes: a key in the server, and a copy of its name in the module.
/// An allocator rounds each name up by as much as a quarter.
pub(super) fn key_bytes(name: &[u8]) -> usize {
    const KEY_WITH_HEADER_AND_EXPIRY: usize = 160;
    KEY_WITH_HEADER_AND_EXPIRY + 2 * (name.len() + name.len() / 4)
}
