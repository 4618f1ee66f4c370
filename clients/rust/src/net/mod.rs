//! The client's connections: a [`Router`] picks a primary's [`Link`], and the link keeps one
//! [`Session`] open.
//!
//! The driver's Cluster client is not used, since one hung node stalls the keys of all the others,
//! nor its Sentinel client, which needs more permissions. `tests/client/driver.rs` shows both.

mod cork;
mod link;
mod router;
mod session;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use link::Link;
pub(crate) use router::Router;
pub(crate) use session::Session;
use tokio::sync::Notify;

use crate::local::Local;

/// Names one spell of one server as a primary. A restart, a change of role or `SWAPDB` ends it.
pub(crate) type Term = Arc<str>;

/// What a client's links share.
pub(crate) struct Common {
    /// How long a server may be silent before it counts as down.
    pub timeout: Duration,
    pub local: Option<Arc<Local>>,
    /// Notified whenever a primary comes up, or the primaries change.
    pub changed: Notify,
    /// Asks for a discovery.
    pub trouble: Notify,
}
