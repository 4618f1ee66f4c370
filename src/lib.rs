//! Guard: a Redis and Valkey module that keeps cache misses from overwhelming the origin.
//!
//! | Layer | Job | Uses |
//! |---|---|---|
//! | [`engine`] | The rules. No server API and no clock. | |
//! | [`syntax`] | Words into the engine's requests, or into an error that says what is valid. | `engine` |
//! | `host` | The server's API, made safe. The only `unsafe`. | |
//! | `commands` | Each command: parse, decide, apply, reply. | all three |

#![deny(unsafe_code)]

mod commands;
pub mod engine;
#[allow(unsafe_code)]
mod host;
pub mod syntax;

host::export!(commands::Guard);
