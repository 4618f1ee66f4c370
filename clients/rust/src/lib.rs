//! An async client for the Guard module of Redis and Valkey.
#![warn(missing_docs)]
#![forbid(unsafe_code)]

mod discovery;
mod error;
mod gate;
mod node;
pub mod reply;
mod target;
mod task;

pub use error::{BoxError, Error, Result, Unavailable};
pub use gate::{Gate, GateBuild, GateKeeper, Rebuild};
pub use node::{Connection, Node, slot_of};
pub use target::Target;
