//! How the suite waits: for conditions, and with bounds that only a broken client reaches.

use std::thread;
use std::time::{Duration, Instant};

/// How long anything may take before the scenario fails.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// Added to each time that a client promises, so that a busy machine does not fail it.
pub const SLACK: Duration = Duration::from_secs(4);
/// A client's timeout where a scenario must sit it out.
pub const SHORT_TIMEOUT_MS: u64 = 2000;
pub const SHORT_TIMEOUT: Duration = Duration::from_millis(SHORT_TIMEOUT_MS);
/// A client's time to notice that a primary was replaced.
pub const NOTICE: Duration = Duration::from_secs(1);
pub const HOUR_MS: u64 = 3_600_000;

/// Polls until `holds`. `expected` completes "expected ...".
#[track_caller]
pub fn until(expected: &str, holds: impl FnMut() -> bool) {
    let held = holds_within(PATIENCE, holds);
    assert!(held, "expected {expected}, but waited {PATIENCE:?} in vain");
}

/// The same, for what a client promises to do within a time.
#[track_caller]
pub fn within(promise: Duration, expected: &str, holds: impl FnMut() -> bool) {
    let limit = promise + SLACK;
    let held = holds_within(limit, holds);
    assert!(
        held,
        "expected {expected} within {promise:?}, but waited {limit:?} in vain"
    );
}

/// For what must not happen, and so has no condition to wait for.
#[track_caller]
pub fn throughout(milliseconds: u64, expected: &str, mut holds: impl FnMut() -> bool) {
    let broke = holds_within(Duration::from_millis(milliseconds), || !holds());
    assert!(!broke, "expected {expected}");
}

pub fn holds_within(limit: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    loop {
        let waited = start.elapsed();
        if holds() {
            return true;
        }
        if waited >= limit {
            return false;
        }
        thread::sleep((waited / 5).clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
}
