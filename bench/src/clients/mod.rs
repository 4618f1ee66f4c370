//! Scenarios that run against every contender, through worker processes.

mod contender;
mod process;
mod rounds;
mod team;

pub mod failover;
pub mod herd;
pub mod inbox;
pub mod killed;
pub mod mix;
pub mod pages;
pub mod rates;
pub mod sync;

pub use team::Fleet;
