//! What is particular to the Rust client, against real servers. `clients/conformance` has the rest.

mod batch;
#[cfg(target_os = "linux")]
mod clock;
mod codec;
mod driver;
mod gate;
mod invalidation;
mod loading;
mod login;
mod outage;
mod purge;
mod support;
mod topology;
