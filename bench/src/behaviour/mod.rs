//! How the module behaves under load: leases, jitter, the gate, the budget and its bounds.

pub mod budget;
pub mod flights;
pub mod gate;
pub mod jitter;
pub mod lease;
pub mod markers;
