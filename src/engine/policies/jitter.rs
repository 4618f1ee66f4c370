//! Jitter that is even, not just random.

use crate::engine::time::Ms;

/// Steps round a circle by the golden ratio, so each point falls in the widest gap left. Any run
/// of writes then covers the window evenly, where random draws would clump.
#[derive(Default)]
pub struct Spread(u64);

impl Spread {
    const GOLDEN_STEP: u64 = 0x9E37_79B9_7F4A_7C15;

    pub fn starting_at(phase: u64) -> Self {
        Self(phase)
    }

    /// A point in `0..window`, or 0 for an empty window.
    pub fn next(&mut self, window: Ms) -> Ms {
        self.0 = self.0.wrapping_add(Self::GOLDEN_STEP);
        ((u128::from(self.0) * u128::from(window)) >> 64) as Ms
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn no_fifth_of_the_window_gets_more_than_205_of_1000(phase: u64) {
            let mut spread = Spread::starting_at(phase);
            let mut points: Vec<_> = (0..1000).map(|_| spread.next(5000)).collect();
            points.sort_unstable();
            assert!(points.windows(206).all(|run| run[205] - run[0] >= 1000));
        }
    }
}
