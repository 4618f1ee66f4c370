//! Everything that a reader can be told.

use std::rc::Rc;

use super::{ids::FlightId, time::Ms};

/// The value, where there is one, travels beside the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Answer {
    /// Use the value.
    Hit,
    /// Use the value; another reader is refreshing it, or none may.
    Stale,
    /// Use the value, then load and fill.
    Refresh(Token),
    /// Answer "not found".
    Null(NullReason),
    /// Load, then fill.
    Lease(Token),
    /// Ask again after this long.
    Retry(Ms, RetryReason),
}

impl Answer {
    /// For a waiter whose load can no longer answer it.
    pub const ASK_AGAIN: Self = Self::Retry(0, RetryReason::Loading);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NullReason {
    Cached,
    Gate,
    Invalid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RetryReason {
    Loading,
    Failed,
    Limit,
    Breaker,
}

/// The answer to a reader that was blocked.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub ticket: Ticket,
    pub answer: Answer,
    pub value: Option<Rc<[u8]>>,
}

/// Names one waiter. Those whose wait ends first sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket {
    pub(super) deadline: Ms,
    pub(super) serial: u64,
}

/// Names one lease. Serials start at random on each node and never repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Token {
    pub(super) serial: u64,
    pub(super) flight: FlightId,
}

impl Token {
    const DIGITS: usize = 24;

    /// Stands for text that is no token, which is treated like any token we do not know.
    const UNKNOWN: Self = Self {
        serial: 0,
        flight: FlightId::MAX,
    };

    pub fn text(self) -> [u8; Self::DIGITS] {
        let number = u128::from(self.serial) << 32 | u128::from(self.flight);
        std::array::from_fn(|i| {
            b"0123456789abcdef"[(number >> (4 * (Self::DIGITS - 1 - i))) as usize & 15]
        })
    }

    pub fn parse(text: &[u8]) -> Self {
        let append = |number: u128, &digit: &u8| {
            Some(number << 4 | u128::from(char::from(digit).to_digit(16)?))
        };
        (text.len() == Self::DIGITS)
            .then(|| text.iter().try_fold(0, append))
            .flatten()
            .map_or(Self::UNKNOWN, |number| Self {
                serial: (number >> 32) as u64,
                flight: number as FlightId,
            })
    }
}
