//! Waiting for a condition instead of sleeping.

use std::thread;
use std::time::{Duration, Instant};

/// How long anything may take before the test fails. Generous, because only a failure waits it out.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `probe` finds something, and returns that.
#[track_caller]
pub fn wait_for_some<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        let waited = start.elapsed();
        assert!(waited < PATIENCE, "gave up waiting for: {what}");
        thread::sleep((waited / 10).clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
}

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for_some(what, || condition().then_some(()));
}
