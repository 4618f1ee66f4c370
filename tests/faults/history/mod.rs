//! Busy clients in front of a versioned origin, and a check of everything that they saw.
//!
//! A row's value is its version, and version 0 is "no such row". One writer commits and then
//! invalidates the key, or purges its tag or prefix. Readers load what they are leased, and a
//! builder keeps a gate sealed on each primary.

mod check;
mod load;
mod router;

pub use check::Loss;
pub use load::Load;
pub use router::Topology;
