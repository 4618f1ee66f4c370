//! The client's connections: a [`Router`] picks a primary's link, and the link keeps one
//! [`Session`] open.
//!
//! The driver's own Cluster and reconnecting clients are not used. They repeat commands unseen,
//! which orphans leases, and cannot tell which connection a lease is bound to.

mod link;
mod router;
mod session;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use link::Link;
pub(crate) use router::Router;
pub(crate) use session::{Session, WaitingConnection};

use crate::local::Local;

/// Names one spell of one server as a primary.
pub(crate) type Term = Arc<str>;

#[derive(Clone)]
pub(crate) struct Settings {
    /// How long a server may be silent before it counts as down.
    pub timeout: Duration,
    pub waiting_connections: usize,
    pub local: Option<Arc<Local>>,
    /// Notified whenever a primary comes up.
    pub came_up: Arc<tokio::sync::Notify>,
}
