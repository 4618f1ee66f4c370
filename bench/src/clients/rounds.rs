//! A figure for each contender in each round, and the peer that did best.

use super::contender::Contender;
use crate::stats::{paired_spread, spread};

pub struct Rounds {
    pub who: &'static Contender,
    /// NaN for a round that did not finish.
    pub figures: Vec<f64>,
}

impl Rounds {
    pub fn spread(&self) -> [f64; 3] {
        spread(self.figures.iter().copied())
    }

    pub fn over(&self, other: &Self) -> [f64; 3] {
        paired_spread(&self.figures, &other.figures)
    }
}

/// Those that have a figure and pass the test, from the least median to the most.
pub fn ranked(all: &[Rounds], test: impl Fn(&Contender) -> bool) -> Vec<&Rounds> {
    let counts = |rounds: &&Rounds| test(rounds.who) && !rounds.spread()[0].is_nan();
    let mut ranked: Vec<_> = all.iter().filter(counts).collect();
    ranked.sort_by(|a, b| a.spread()[0].total_cmp(&b.spread()[0]));
    ranked
}
