//! Server CPU per operation, for several operations side by side.

use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::wire::{Generator, Operation, Pace};
use crate::Size;
use crate::host::Host;
use crate::stats::{interleave, median, paired_spread};
use crate::system::cpu_time;

/// Short, so that neighbouring rounds meet the same machine.
const ROUND: Duration = Duration::from_millis(30);

pub enum Ids {
    /// At random, below this.
    Among(u64),
    /// These, over and over.
    Listed(Vec<u64>),
    /// Each one once in a round, from this one up. The operation then removes them, untimed.
    Fresh(u64, Operation),
}

pub struct Trial {
    pid: u32,
    generator: Generator,
    operation: Operation,
    ids: Ids,
    random: SmallRng,
}

/// Samples of one operation, a round each.
#[derive(Default)]
pub struct Cost {
    cpu_ns: Vec<f64>,
    per_second: Vec<f64>,
}

impl Trial {
    pub fn new(host: &dyn Host, pace: Pace, operation: Operation, ids: Ids) -> Self {
        Self {
            pid: host.pid(),
            generator: Generator::connect(host.port(), pace),
            operation,
            ids,
            random: SmallRng::seed_from_u64(0),
        }
    }

    fn round(&mut self) -> (f64, f64) {
        let random = &mut self.random;
        let mut ids: Box<dyn Iterator<Item = u64>> = match &self.ids {
            &Ids::Among(count) => Box::new(std::iter::repeat_with(move || {
                random.random_range(0..count)
            })),
            Ids::Listed(ids) => Box::new(ids.iter().copied().cycle()),
            &Ids::Fresh(first, _) => Box::new(first..),
        };
        let (cpu_before, start) = (cpu_time(self.pid), Instant::now());
        let mut done = 0;
        while start.elapsed() < ROUND {
            done += self.generator.wave(&self.operation, &mut ids);
        }
        let elapsed = start.elapsed();
        let cpu = settled_cpu_time(self.pid) - cpu_before;
        if let Ids::Fresh(first, remove) = &self.ids {
            self.generator.sweep(remove, *first..first + done as u64);
            settled_cpu_time(self.pid);
        }
        (
            cpu.as_nanos() as f64 / done as f64,
            done as f64 / elapsed.as_secs_f64(),
        )
    }
}

/// The kernel brings a running process's clock up to date only at a tick, so let it go to sleep.
fn settled_cpu_time(pid: u32) -> Duration {
    std::thread::sleep(Duration::from_millis(1));
    cpu_time(pid)
}

pub fn compare(size: Size, trials: impl IntoIterator<Item = Trial>) -> Vec<Cost> {
    compare_in(size.pick(3, 25), trials)
}

pub fn compare_in(rounds: usize, trials: impl IntoIterator<Item = Trial>) -> Vec<Cost> {
    let mut trials: Vec<_> = trials.into_iter().collect();
    // The first round only warms up.
    let samples = interleave(&mut trials, rounds + 1, |trial, _| trial.round());
    let cost = |samples: Vec<(f64, f64)>| {
        let (cpu_ns, per_second) = samples.into_iter().skip(1).unzip();
        Cost { cpu_ns, per_second }
    };
    samples.into_iter().map(cost).collect()
}

impl Cost {
    pub fn ns(&self) -> f64 {
        median(self.cpu_ns.iter().copied())
    }

    pub fn thousands_per_second(&self) -> f64 {
        median(self.per_second.iter().copied()) / 1e3
    }

    /// This one's CPU as a multiple of the other's.
    pub fn over(&self, other: &Self) -> f64 {
        self.spread_over(other)[0]
    }

    /// The same, with the least and the most of its rounds.
    pub fn spread_over(&self, other: &Self) -> [f64; 3] {
        paired_spread(&self.cpu_ns, &other.cpu_ns)
    }
}
