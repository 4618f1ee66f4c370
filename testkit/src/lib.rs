//! Real servers on loopback, for Guard's tests.
//!
//! ```no_run
//! use guard_testkit::Server;
//!
//! let server = Server::start();
//! let (mut loader, mut reader) = (server.connect(), server.connect());
//! let token = loader.run("GUARD.GET k").token();
//!
//! reader.send("GUARD.GET k WAIT 1m");
//! server.wait_for("guard_waiters", 1);
//! loader.ok(format!("GUARD.SETJ k v LEASE {token}"));
//! assert_eq!(reader.read(), "hit v");
//! ```
//!
//! A [`Server`] stops when it is dropped, or when the test process dies. If it crashed, or the
//! module caught a panic, the drop fails the test and prints the server's log. [`Sentinels`] and
//! [`Cluster`] are made of such servers.
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `GUARD_MODULE` | the module | `target/release/libredis_guard.so` |
//! | `GUARD_SERVER` | the server binary | what `scripts/server-path` prints |
//! | `GUARD_PROTOCOL` | `2` or `3` | `2` |
//! | `GUARD_WRAPPER` | a command to run each server under, such as valgrind | none |

mod cluster;
mod connection;
mod env;
mod port;
mod process;
mod reply;
mod sentinel;
mod server;
mod wait;

pub use cluster::Cluster;
pub use connection::{Command, Connection};
pub use env::{cli_path, module_path, protocol, server_path};
pub use port::Port;
pub use reply::Reply;
pub use sentinel::Sentinels;
pub use server::{Builder, Server};
pub use wait::{PATIENCE, wait_for_some, wait_until};
