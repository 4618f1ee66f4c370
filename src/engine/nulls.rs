//! `MAXNULLS`: shortens the life of NULL markers when too many exist.

use std::collections::BTreeMap;

use super::Ms;

#[derive(Clone, Copy, Default)]
struct Run {
    since: Ms,
    markers: u64,
}

#[derive(Default)]
pub struct NullMarkers {
    /// How many markers expire at each time, rounded up so that the map stays small.
    expiring: BTreeMap<Ms, u64>,
    live: u64,
    /// The last two runs of writes give the current rate.
    previous: Run,
    current: Run,
}

impl NullMarkers {
    /// Counts a new marker, and says how long it may live.
    ///
    /// Markers live as long as `wanted` until three quarters of `max` exist. Past that, one lives
    /// for as long as the flood would take to use up the rest.
    pub fn admit(&mut self, wanted: Ms, max: u64, now: Ms) -> Ms {
        while let Some(first) = self
            .expiring
            .first_entry()
            .filter(|first| *first.key() <= now)
        {
            self.live -= first.remove();
        }
        if self.current.markers > max / 32 {
            self.previous = self.current;
            self.current.markers = 0;
        }
        if self.current.markers == 0 {
            self.current.since = now;
        }
        self.current.markers += 1;

        let life = if self.live < max - max / 4 {
            wanted
        } else {
            let elapsed = now.saturating_sub(self.previous.since);
            let room = max.saturating_sub(self.live);
            (room.saturating_mul(elapsed) / (self.previous.markers + self.current.markers))
                .clamp(1, wanted)
        };
        let grain = (life / 32).next_power_of_two();
        *self
            .expiring
            .entry((now + life).next_multiple_of(grain))
            .or_default() += 1;
        self.live += 1;
        life
    }
}

#[cfg(test)]
mod tests {
    use std::{cmp::Reverse, collections::BinaryHeap};

    use super::*;

    #[test]
    fn a_flood_stays_under_the_limit_and_a_trickle_is_left_alone() {
        let mut markers = NullMarkers::default();
        let mut expiries = BinaryHeap::new();
        let mut most = 0;
        for written in 0..1_000_000 {
            let now = 1_000_000 + written / 10;
            expiries.push(Reverse(now + markers.admit(30_000, 10_000, now)));
            while expiries.peek().is_some_and(|expiry| expiry.0 <= now) {
                expiries.pop();
            }
            most = most.max(expiries.len());
        }
        assert!((7_500..=10_100).contains(&most), "{most}");
        assert_eq!(markers.admit(30_000, 10_000, 2_000_000), 30_000);
    }
}
