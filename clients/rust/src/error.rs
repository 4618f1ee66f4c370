use std::time::Duration;

use redis::{ErrorKind, RedisError};

/// Any error from a loader, a codec or a source of ids.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. No message contains a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no answer now, and the origin was spared. Degrade, or try again later.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    /// The caller's own loader, or source of ids, failed.
    #[error("the load failed: {0}")]
    Load(BoxError),
    /// An entry could still not be decoded after one reload, or a codec consumed a value and failed.
    #[error("the value does not fit its codec: {0}")]
    Codec(BoxError),
    /// Redis did not acknowledge an invalidation. The client keeps trying in the background.
    #[error("the invalidation is not acknowledged yet, and will be retried: {0}")]
    InvalidationPending(Box<Error>),
    /// The server does not run Guard.
    #[error(
        "{node} does not have the Guard module, or has one older than this client. Add \
         `loadmodule /path/to/libredis_guard.so` to its configuration and restart it. Most managed \
         services cannot load modules: run Redis or Valkey yourself for this cache"
    )]
    NoModule {
        /// The server's address.
        node: String,
    },
    /// A server could not be reached, or refused a command.
    #[error("{node}: {cause}")]
    Redis {
        /// The server's address.
        node: String,
        /// The driver's error.
        cause: RedisError,
    },
    /// No primary is known, or reachable, for what was asked.
    #[error("no primary: {0}")]
    NoPrimary(String),
    /// A gate's source gave no ids. Sealing it would reject every key.
    #[error("the source gave no ids, and an empty gate would reject every key")]
    EmptyGate,
    /// An argument or a setting is not valid.
    #[error("{0}")]
    Invalid(String),
    /// A reply is not one that Guard gives.
    #[error("unexpected reply: {0}")]
    Protocol(String),
}

/// Why a read has no answer now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unavailable {
    /// Another caller's load did not end within the wait.
    #[error("unavailable: another caller is still loading this key")]
    Loading,
    /// Another caller's load has just failed.
    #[error("unavailable: the last load of this key failed")]
    Failed,
    /// The origin budget had no room within the wait.
    #[error("unavailable: the origin budget is spent")]
    Limit,
    /// The breaker is open.
    #[error("unavailable: the origin's breaker is open")]
    Breaker,
    /// Redis is down, and this process is at its cap of loads.
    #[error("unavailable: Redis is down, and no more loads are allowed without it")]
    Outage,
    /// The caller's own loader ran out of time, and was dropped.
    #[error("unavailable: the load outlasted its load_timeout of {0:?}")]
    LoadTimeout(Duration),
}

impl Error {
    pub(crate) fn redis(node: &str, cause: RedisError) -> Self {
        let node = node.to_owned();
        let detail = cause.detail().unwrap_or_default().to_ascii_lowercase();
        if detail.starts_with("unknown command 'guard.") {
            Self::NoModule { node }
        } else {
            Self::Redis { node, cause }
        }
    }

    pub(crate) fn load(cause: impl Into<BoxError>) -> Self {
        Self::Load(cause.into())
    }

    /// The first word of the server's error reply, such as `BUSY` or `NOBUILD`.
    pub fn code(&self) -> Option<&str> {
        match self {
            Self::Redis { cause, .. } => cause.code(),
            _ => None,
        }
    }

    /// Whether Redis cannot serve for now, as opposed to refusing this request.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::NoPrimary(_) => true,
            Self::Redis { cause, .. } => {
                matches!(cause.kind(), ErrorKind::Io | ErrorKind::Parse)
                    || cause.is_cluster_error()
                    || matches!(
                        cause.code(),
                        Some("LOADING" | "MASTERDOWN" | "READONLY" | "BUSY")
                    )
            }
            _ => false,
        }
    }
}
