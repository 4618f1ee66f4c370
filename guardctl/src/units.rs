//! Durations: as arguments, and as the beat of repeated work.

use std::time::Duration;

const LONGEST: Duration = Duration::from_secs(3650 * 24 * 3600);

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = humantime::parse_duration(text)
        .ok()
        .filter(|duration| *duration <= LONGEST);
    parsed.ok_or("expected a duration with a unit, such as 250ms, 10s, 5m or 1h, up to 3650d")
}

/// The time between two rounds of something.
pub fn period(text: &str) -> Result<Duration, &'static str> {
    let period = duration(text)?;
    (period >= Duration::from_millis(10))
        .then_some(period)
        .ok_or("expected at least 10ms")
}

/// Ticks at once and then every period. A late tick delays the next, so none come in a burst.
pub fn ticker(period: Duration) -> tokio::time::Interval {
    let mut ticker = tokio::time::interval(period);
    ticker.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    ticker
}
