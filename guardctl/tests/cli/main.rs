//! The real `guardctl` against real servers, with SQLite as the origin.

mod doctor;
mod exporter;
mod followers;
mod gate;
mod lists;
mod policy;
mod purge;
mod secrets;
#[path = "../support/mod.rs"]
mod support;
mod top;
mod warm;
mod watch;
