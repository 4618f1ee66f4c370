//! The `guard.*` settings.

use super::GUARD;
use crate::{
    engine::{DEFAULT_MAX_FLIGHTS, gates::DEFAULT_MAX_GATE_BYTES},
    host::{self, LogLevel, Setting},
    syntax::{Error, Result, config},
};

pub const SETTINGS: &[Setting] = &[
    Setting::Text {
        name: c"policies",
        get: || Some(config::render(GUARD.lock()?.engine.declared_policies())),
        set: |line| set_policies(line).map_err(|error| error.message().to_owned()),
    },
    Setting::Number {
        name: c"max-flights",
        default: DEFAULT_MAX_FLIGHTS as u64,
        range: 1..=100_000_000,
        is_memory: false,
        get: || Some(GUARD.lock()?.engine.max_flights as u64),
        set: |max| {
            GUARD
                .lock()
                .map(|mut guard| guard.engine.max_flights = max as usize)
        },
    },
    Setting::Number {
        name: c"max-gate-memory",
        default: DEFAULT_MAX_GATE_BYTES,
        range: 0..=1 << 40,
        is_memory: true,
        get: || Some(GUARD.lock()?.engine.gates.max_bytes),
        set: |max| {
            GUARD
                .lock()
                .map(|mut guard| guard.engine.gates.max_bytes = max)
        },
    },
];

fn set_policies(line: &[u8]) -> Result<()> {
    let mut guard = GUARD
        .lock()
        .ok_or_else(|| Error::new("policies cannot change inside a Guard command"))?;
    guard.engine.replace_policies(config::parse(line)?)?;
    if !line.is_empty() {
        // The server has had its own way with quotes and backslashes, so show what came through.
        let policies = config::render(guard.engine.declared_policies());
        host::log(LogLevel::Notice, &format!("Guard's policies: {policies}"));
    }
    Ok(())
}
