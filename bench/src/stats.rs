//! Summaries of samples. NaN is a sample that is missing, and the summary of none.

use std::thread;
use std::time::Duration;

/// By nearest rank.
pub fn percentile(samples: impl IntoIterator<Item = f64>, percent: f64) -> f64 {
    let mut sorted: Vec<_> = samples
        .into_iter()
        .filter(|sample| !sample.is_nan())
        .collect();
    sorted.sort_by(f64::total_cmp);
    let rank = (percent * sorted.len() as f64 / 100.0).ceil() as usize;
    sorted
        .get(rank.saturating_sub(1))
        .copied()
        .unwrap_or(f64::NAN)
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    percentile(samples, 50.0)
}

pub fn least(samples: impl IntoIterator<Item = f64>) -> f64 {
    percentile(samples, 0.0)
}

pub fn most(samples: impl IntoIterator<Item = f64>) -> f64 {
    percentile(samples, 100.0)
}

/// The median, and its range: the least and the most.
pub fn spread(samples: impl IntoIterator<Item = f64>) -> [f64; 3] {
    let samples: Vec<_> = samples.into_iter().collect();
    let each = || samples.iter().copied();
    [median(each()), least(each()), most(each())]
}

/// The spread of the ratios within each round, so that a slow spell of the machine cancels out.
pub fn paired_spread(over: &[f64], under: &[f64]) -> [f64; 3] {
    spread(over.iter().zip(under).map(|(over, under)| over / under))
}

/// Of several spreads, the one with the least median.
pub fn lowest(spreads: impl IntoIterator<Item = [f64; 3]>) -> [f64; 3] {
    let measured = spreads.into_iter().filter(|spread| !spread[0].is_nan());
    measured
        .min_by(|a, b| a[0].total_cmp(&b[0]))
        .unwrap_or([f64::NAN; 3])
}

pub fn highest(spreads: impl IntoIterator<Item = [f64; 3]>) -> [f64; 3] {
    let negated = |spread: [f64; 3]| spread.map(|figure| -figure);
    negated(lowest(spreads.into_iter().map(negated)))
}

pub fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

/// Runs each contestant once a round, starting with another each time, and gives each one's samples.
pub fn interleave<C, S>(
    contestants: &mut [C],
    rounds: usize,
    mut run: impl FnMut(&mut C, usize) -> S,
) -> Vec<Vec<S>> {
    let mut samples: Vec<_> = contestants.iter().map(|_| Vec::new()).collect();
    for round in 0..rounds {
        for turn in 0..contestants.len() {
            let next = (round + turn) % contestants.len();
            samples[next].push(run(&mut contestants[next], round));
        }
    }
    samples
}

/// Runs the contestants at the same time, for what is mostly waiting or is not timed.
pub fn side_by_side<C: Send, S: Send>(
    contestants: impl IntoIterator<Item = C>,
    run: impl Fn(C) -> S + Sync,
) -> Vec<S> {
    thread::scope(|scope| {
        let start = |contestant| scope.spawn(|| run(contestant));
        let threads: Vec<_> = contestants.into_iter().map(start).collect();
        let outcomes = threads.into_iter().map(|thread| thread.join());
        outcomes.map(|outcome| outcome.expect("a run")).collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_samples_and_skip_missing_ones() {
        let samples = || (1..=1000).rev().map(f64::from).chain([f64::NAN]);
        let found = [0.0, 50.0, 99.0, 99.9, 100.0].map(|percent| percentile(samples(), percent));
        assert_eq!(found, [1.0, 500.0, 990.0, 999.0, 1000.0]);
        assert!(median([]).is_nan());
    }
}
