//! The settings of one handle, and the commands that they shape.

use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, cmd};

use super::Client;
use crate::purge::spell_tags;
use crate::reply::duration_arg;
use crate::{BoxError, Error, Tagged};

const MAX_TAGS: usize = 1000;
/// The server's index holds the key once for each tag.
const MAX_INDEXED_BYTES: usize = 2 << 20;

/// Durations and shares as the server takes them. What is `None` is left to its policy.
#[derive(Clone, Debug)]
pub(super) struct Options {
    ttl: Option<String>,
    null_ttl: Option<String>,
    jitter: Option<String>,
    stale: Option<String>,
    ahead: Option<String>,
    tags: Vec<Vec<u8>>,
    is_failure: fn(&BoxError) -> bool,
    pub hold: Option<Duration>,
    pub lag: Duration,
    pub wait: Duration,
    pub load_timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            ttl: None,
            null_ttl: None,
            jitter: None,
            stale: None,
            ahead: None,
            tags: Vec::new(),
            is_failure: |_| true,
            hold: None,
            lag: Duration::ZERO,
            // Longer than the default HOLD, so that a waiter outlasts a holder that went silent.
            wait: Duration::from_secs(15),
            load_timeout: Duration::from_secs(30),
        }
    }
}

impl Options {
    /// Whether a load's error says that the origin is in trouble, so that its waiters fail too.
    pub fn is_failure(&self, error: &Error) -> bool {
        match error {
            Error::Load(cause) => (self.is_failure)(cause),
            Error::Codec(_) => false,
            _ => true,
        }
    }

    /// `None` if the row has more tags than an entry can carry: a purge would miss it.
    pub fn fill(
        &self,
        key: &[u8],
        token: &[u8],
        row: &Tagged<Vec<u8>>,
        lag: Duration,
    ) -> Option<Cmd> {
        let mut tags: Vec<_> = self.tags.iter().chain(&row.tags).collect();
        tags.sort_unstable();
        tags.dedup();
        let limit = MAX_TAGS.min(MAX_INDEXED_BYTES / key.len().max(1));
        if tags.len() > limit {
            let (key, count) = (key.escape_ascii(), tags.len());
            log::warn!("{key} is not cached: it has {count} tags, and may have {limit}");
            return None;
        }
        let (mut fill, options) = match &row.value {
            Some(value) => (
                cmd("GUARD.SETJ").arg(key).arg(value).take(),
                [&self.ttl, &self.jitter, &self.stale, &self.ahead],
            ),
            None => (
                cmd("GUARD.SETNULL").arg(key).take(),
                // A window that suits the TTL of values could dwarf that of a marker.
                [&self.null_ttl, &None, &None, &None],
            ),
        };
        fill.arg("LEASE").arg(token);
        if !lag.is_zero() {
            fill.arg("LAG").arg(duration_arg(lag));
        }
        for (name, option) in ["TTL", "JITTER", "STALE", "AHEAD"].into_iter().zip(options) {
            if let Some(option) = option {
                fill.arg(name).arg(option);
            }
        }
        if !tags.is_empty() {
            fill.arg("TAGS").arg(tags.len()).arg(tags);
        }
        Some(fill)
    }
}

/// Options of this handle alone. Those left unset come from the server's policy for the key.
impl<C> Client<C> {
    /// How long a value is fresh.
    pub fn ttl(self, ttl: Duration) -> Self {
        self.with(|options| options.ttl = Some(duration_arg(ttl)))
    }

    /// How long "no such row" is remembered.
    pub fn null_ttl(self, ttl: Duration) -> Self {
        self.with(|options| options.null_ttl = Some(duration_arg(ttl)))
    }

    /// The window over which the expiries of values are spread.
    pub fn jitter(self, window: Duration) -> Self {
        self.with(|options| options.jitter = Some(duration_arg(window)))
    }

    /// That window, as a share of the TTL.
    pub fn jitter_percent(self, percent: u32) -> Self {
        self.with(|options| options.jitter = Some(format!("{percent}%")))
    }

    /// How long past its TTL a value is served while one caller refreshes it.
    pub fn stale(self, window: Duration) -> Self {
        self.with(|options| options.stale = Some(duration_arg(window)))
    }

    /// How long before its TTL ends a value is refreshed.
    pub fn ahead(self, window: Duration) -> Self {
        self.with(|options| options.ahead = Some(duration_arg(window)))
    }

    /// Adds tags to all that this handle stores, beside those that its loaders return.
    pub fn tags(self, tags: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        self.with(|options| options.tags.extend(spell_tags(tags)))
    }

    /// How long a lease outlives a process that goes silent. A live one renews it.
    pub fn hold(self, hold: Duration) -> Self {
        self.with(|options| options.hold = Some(hold))
    }

    /// Declares that loaders may see data this old, as on a database replica.
    pub fn lag(self, lag: Duration) -> Self {
        self.with(|options| options.lag = lag)
    }

    /// How long to wait for another caller's load, or for the origin budget. Default 15 s.
    pub fn wait(self, wait: Duration) -> Self {
        self.with(|options| options.wait = wait)
    }

    /// How long a loader may run before it is dropped and reported as failed. Default 30 s.
    pub fn load_timeout(self, timeout: Duration) -> Self {
        self.with(|options| options.load_timeout = timeout)
    }

    /// Which of a loader's errors are failures of the origin. Those fail the waiters too, and count
    /// for the breaker. The others are answers, such as "not allowed": they reach only their own
    /// caller, and the next one loads. By default all are failures.
    pub fn failure_if(self, is_failure: fn(&BoxError) -> bool) -> Self {
        self.with(|options| options.is_failure = is_failure)
    }

    fn with(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(Arc::make_mut(&mut self.core.options));
        self
    }
}
