//! The `guard.*` settings.

use std::{
    rc::Rc,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::{GUARD, clocks};
use crate::{
    engine::{gates::DEFAULT_MAX_GATE_BYTES, limits::DEFAULT_MAX_FLIGHTS, pattern::Pattern},
    host::{self, Global, LogLevel, Setting},
    syntax::{Error, Result, config, pattern::Compiler, values::sized},
};

/// The server cuts a line of its log well before this many end.
const POLICIES_LOGGED: usize = 256;

// When another setting of a `CONFIG SET` fails, the server puts back the line that it read before,
// which must not be refused. So the limit on a line grows to the longest that was read, and the
// patterns of the line before stay compiled.
static MAX_LINE_BYTES: AtomicUsize = AtomicUsize::new(256 * 1024);
static PREVIOUS_PATTERNS: Global<Vec<Rc<Pattern>>> = Global::empty();

pub const SETTINGS: &[Setting] = &[
    Setting::Text {
        name: c"policies",
        get: get_policies,
        set: |line| set_policies(line).map_err(|error| error.message().to_owned()),
    },
    Setting::Number {
        name: c"max-flights",
        default: DEFAULT_MAX_FLIGHTS as u64,
        range: 1..=100_000_000,
        is_memory: false,
        get: || Some(GUARD.lock()?.engine.limits.max_flights as u64),
        set: |max| {
            GUARD
                .lock()
                .map(|mut guard| guard.engine.limits.max_flights = max as usize)
        },
    },
    Setting::Number {
        name: c"max-bookkeeping",
        default: 0,
        range: 0..=1 << 40,
        is_memory: true,
        get: || Some(GUARD.lock()?.engine.limits.max_bookkeeping),
        set: |max| {
            GUARD
                .lock()
                .map(|mut guard| guard.engine.limits.max_bookkeeping = max)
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

fn get_policies() -> Option<String> {
    let line = config::render(GUARD.lock()?.engine.declared_policies());
    MAX_LINE_BYTES.fetch_max(line.len(), Relaxed);
    Some(line)
}

fn set_policies(line: &[u8]) -> Result<()> {
    let mut guard = GUARD
        .lock()
        .ok_or_else(|| Error::new("policies cannot change inside a Guard command"))?;
    let declared = guard.engine.declared_policies();
    let in_use: Vec<_> = declared
        .filter_map(|(_, own)| own.pattern.clone())
        .collect();
    let patterns = if host::is_in_service() {
        sized("guard.policies", line, MAX_LINE_BYTES.load(Relaxed))?;
        let previous = PREVIOUS_PATTERNS.lock();
        Compiler::for_command(
            in_use
                .iter()
                .chain(previous.as_deref().into_iter().flatten()),
        )
    } else {
        Compiler::for_start_up()
    };
    guard
        .engine
        .change_policies(config::parse(line, patterns)?, |_| false, clocks())?;
    PREVIOUS_PATTERNS.set(Some(in_use));
    if !line.is_empty() {
        // The server has had its own way with quotes and backslashes, so show what came through.
        let policies = config::render(guard.engine.declared_policies().take(POLICIES_LOGGED));
        host::log(LogLevel::Notice, &format!("Guard's policies: {policies}"));
    }
    Ok(())
}
