//! The `guard.*` settings.

use std::{
    rc::Rc,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::{GUARD, clocks, restart::AfterCrash};
use crate::{
    engine::{gates::DEFAULT_MAX_GATE_BYTES, limits::DEFAULT_MAX_FLIGHTS, pattern::Pattern},
    host::{self, Global, Setting},
    syntax::{Error, Result, config, pattern::Compiler, values::sized},
};

// When another setting of a `CONFIG SET` fails, the server puts back the line that it read before,
// which must not be refused. So the limit on a line grows to the longest that was read, and the
// patterns of the line before stay compiled.
static MAX_LINE_BYTES: AtomicUsize = AtomicUsize::new(256 * 1024);
static PREVIOUS_PATTERNS: Global<Vec<Rc<Pattern>>> = Global::empty();

pub const SETTINGS: &[Setting] = &[
    Setting::Text {
        name: c"policies",
        is_fixed: false,
        get: get_policies,
        set: |line| set_policies(line).map_err(|error| error.message().to_owned()),
    },
    // Fixed, or whoever may run `CONFIG SET` could read and overwrite any of the server's files.
    Setting::Text {
        name: c"policy-file",
        is_fixed: true,
        get: || Some(GUARD.lock()?.home.file_name.clone()),
        set: set_policy_file,
    },
    Setting::Choice {
        name: c"after-crash",
        words: &[c"reload", c"stale", c"keep"],
        get: || Some(GUARD.lock()?.restart.after_crash as usize),
        set: |position| {
            GUARD.lock()?.restart.after_crash = *AfterCrash::ALL.get(position)?;
            Some(())
        },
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

fn set_policy_file(path: &[u8]) -> std::result::Result<(), String> {
    let path = str::from_utf8(path).map_err(|_| "the path must be UTF-8")?;
    GUARD.lock().ok_or("Guard is busy")?.home.file_name = path.to_owned();
    Ok(())
}

/// Nothing beside a policy file, so that `CONFIG REWRITE` makes no second home for them.
fn get_policies() -> Option<String> {
    let guard = GUARD.lock().filter(|guard| !guard.home.has_own_file())?;
    let line = config::render(guard.engine.declared_policies());
    MAX_LINE_BYTES.fetch_max(line.len(), Relaxed);
    Some(line)
}

fn set_policies(line: &[u8]) -> Result<()> {
    let mut guard = GUARD
        .lock()
        .ok_or_else(|| Error::new("policies cannot change inside a Guard command"))?;
    if guard.home.has_own_file() {
        return Err(Error::new(
            "this server's policies are in its guard.policy-file; edit that and run GUARD.POLICY LOAD, or use GUARD.POLICY SET and SAVE",
        ));
    }
    guard.home.first_line.get_or_insert_with(|| line.to_vec());
    let in_use = guard.patterns_in_use();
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
    guard.replace_policies(config::parse(line, patterns)?, clocks())?;
    PREVIOUS_PATTERNS.set(Some(in_use));
    Ok(())
}
