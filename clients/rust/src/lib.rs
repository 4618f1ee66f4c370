#![doc = include_str!("../../../docs/rust.md")]
#![warn(missing_docs)]
#![forbid(unsafe_code)]

// What an operator's tool needs: nodes, plain connections, replies and gates.
mod discovery;
mod error;
mod gate;
mod node;
mod purge;
pub mod reply;
mod target;

// What an application needs, on top of that.
mod client;
mod codec;
mod invalidation;
mod local;
mod net;
mod task;
mod turns;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use client::{Builder, Client, Transaction, Warmed};
pub use codec::{Codec, Json, Raw};
pub use error::{BoxError, Error, Result, Unavailable};
pub use gate::{Gate, GateBuild, GateKeeper, Rebuild};
pub use local::LocalTier;
pub use node::{Connection, Node, slot_of};
pub use purge::{Purge, Tagged};
pub use target::Target;

/// No caller's code runs under these locks, so a panic leaves nothing half done.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
