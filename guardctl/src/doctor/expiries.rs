//! When keys will expire, and where they pile up.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::survey::{Key, estimate};
use crate::text;

/// Where each bar of the histogram starts, in minutes.
const BARS: [u64; 11] = [0, 1, 5, 15, 30, 60, 180, 360, 720, 1440, 10_080];
const BAR_WIDTH: u64 = 40;

/// A pile-up holds at least this share of the expiring keys,
const SHARE: f64 = 0.05;
/// and this many keys, of which this many were seen,
const KEYS: u64 = 100;
const SEEN: usize = 20;
/// and is this many times as dense as the windows on either side of it.
const DENSITY: f64 = 5.0;
const NEIGHBOURS: f64 = 10.0;
/// Keys with a very short TTL are always about to expire together.
const TOO_SOON_SECONDS: f64 = 10.0;

#[derive(Serialize)]
pub struct Expiries<'a> {
    histogram: Vec<Bar>,
    #[serde(skip)]
    pub pile_ups: Vec<Vec<&'a Key>>,
}

#[derive(Serialize)]
struct Bar {
    from_seconds: u64,
    to_seconds: Option<u64>,
    keys: u64,
    pile_up: bool,
}

fn seconds(key: &Key) -> f64 {
    key.expires_in.unwrap_or_default().as_secs_f64()
}

/// The keys that expire in a stretch of time, out of keys in order of expiry.
fn between<'s, 'k>(keys: &'s [&'k Key], from: f64, to: f64) -> &'s [&'k Key] {
    let before = |time| keys.partition_point(|key| seconds(key) < time);
    &keys[before(from)..before(to)]
}

impl<'a> Expiries<'a> {
    pub fn of(keys: &[&'a Key]) -> Self {
        let mut keys: Vec<&Key> = keys
            .iter()
            .copied()
            .filter(|key| key.expires_in.is_some())
            .collect();
        keys.sort_by_key(|key| key.expires_in);
        let pile_ups = pile_ups(&keys);
        let bar = |(index, minutes): (usize, &u64)| {
            let (from_seconds, to_seconds) = (
                minutes * 60,
                BARS.get(index + 1).map(|minutes| minutes * 60),
            );
            let (from, to) = (
                from_seconds as f64,
                to_seconds.map_or(f64::INFINITY, |to| to as f64),
            );
            let pile_up = pile_ups
                .iter()
                .any(|pile| (from..to).contains(&seconds(pile[pile.len() / 2])));
            Bar {
                from_seconds,
                to_seconds,
                keys: estimate(between(&keys, from, to)),
                pile_up,
            }
        };
        Expiries {
            histogram: BARS.iter().enumerate().map(bar).collect(),
            pile_ups,
        }
    }
}

fn pile_ups<'a>(keys: &[&'a Key]) -> Vec<Vec<&'a Key>> {
    let least = SEEN.max((keys.len() as f64 * SHARE) as usize);
    let mut piles = Vec::new();
    let mut next = TOO_SOON_SECONDS;
    for from in keys.iter().map(|key| seconds(key)) {
        // A tenth of the default jitter, so that jittered keys are never marked.
        let window = (from / 100.0).clamp(2.0, 60.0);
        let inside = between(keys, from, from + window);
        if from < next || inside.len() < least {
            continue;
        }
        let (start, end) = (
            (from - NEIGHBOURS * window).max(0.0),
            from + (NEIGHBOURS + 1.0) * window,
        );
        let usual = (between(keys, start, end).len() - inside.len()) as f64
            / ((end - start) / window - 1.0);
        if inside.len() as f64 >= DENSITY * usual && estimate(inside) >= KEYS {
            // The window may have caught only the front of the pile.
            next = from + 2.0 * window;
            piles.push(between(keys, from, next).to_vec());
        }
    }
    piles
}

impl fmt::Display for Expiries<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(last) = self.histogram.iter().rposition(|bar| bar.keys > 0) else {
            return Ok(());
        };
        let tallest = self.histogram.iter().map(|bar| bar.keys).max().unwrap_or(1);
        writeln!(f, "Coming expiries")?;
        for bar in &self.histogram[..=last] {
            let span = |seconds| text::span(Duration::from_secs(seconds));
            let label = match (bar.from_seconds, bar.to_seconds) {
                (0, Some(to)) => format!("within {}", span(to)),
                (from, Some(to)) => format!("{} to {}", span(from), span(to)),
                (from, None) => format!("after {}", span(from)),
            };
            let blocks = "█".repeat((bar.keys * BAR_WIDTH).div_ceil(tallest) as usize);
            let mark = if bar.pile_up { " ◀ pile-up" } else { "" };
            writeln!(
                f,
                "{}",
                format!("  {label:>10} {:>11} {blocks}{mark}", text::count(bar.keys)).trim_end()
            )?;
        }
        writeln!(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sizes of the pile-ups among groups of `(keys, first expiry, spread)`, in seconds.
    fn piles(groups: &[(u32, f64, f64)]) -> Vec<usize> {
        let times = groups.iter().flat_map(|&(n, from, spread)| {
            (0..n).map(move |i| from + spread * f64::from(i) / f64::from(n))
        });
        let key = |time| Key {
            name: Default::default(),
            expires_in: Some(Duration::from_secs_f64(time)),
            bytes: None,
            weight: 1.0,
        };
        let keys: Vec<Key> = times.map(key).collect();
        Expiries::of(&keys.iter().collect::<Vec<_>>())
            .pile_ups
            .iter()
            .map(Vec::len)
            .collect()
    }

    #[test]
    fn a_burst_is_found_at_any_distance_and_amid_steady_traffic() {
        for distance in [30.0, 600.0, 3600.0, 604_800.0] {
            assert_eq!(piles(&[(1000, distance, 1.0)]), [1000]);
            let found = piles(&[(1000, distance, 1.0), (3000, 0.0, distance * 2.0)]);
            assert!(matches!(found[..], [1000..1300]), "{distance}: {found:?}");
        }
    }

    #[test]
    fn steady_traffic_is_no_pile_up() {
        for ttl in [1.0, 5.0, 12.0, 60.0, 3600.0] {
            assert_eq!(piles(&[(5000, 0.0, ttl)]), [0; 0], "{ttl}");
        }
    }

    #[test]
    fn keys_with_the_default_jitter_are_no_pile_up() {
        for ttl in [120.0, 600.0, 3600.0, 86_400.0] {
            assert_eq!(piles(&[(5000, ttl, ttl / 10.0)]), [0; 0], "{ttl}");
        }
    }

    #[test]
    fn a_handful_of_keys_is_no_pile_up() {
        assert_eq!(piles(&[(50, 600.0, 0.0)]), [0; 0]);
    }
}
