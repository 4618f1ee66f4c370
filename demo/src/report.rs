//! What the demo prints: a table per scene, and histograms of queries over time.

use std::fmt::Display;
use std::time::Duration;

use crate::measure::Run;

const BAR_WIDTH: usize = 24;
const COLUMN_WIDTHS: [usize; 6] = [7, 9, 9, 8, 11, 11];

pub fn heading(name: &str, story: &str) {
    let columns = ["reads", "queries", "at once", "failed", "median", "p99"];
    heading_over(name, story, columns);
}

pub fn heading_over<const N: usize>(name: &str, story: &str, columns: [&str; N]) {
    println!("\n{name}: {story}");
    cells("", columns);
}

pub fn row(label: &str, run: &Run) {
    let millis = |percent| format!("{:.1} ms", run.latency(percent).as_secs_f64() * 1e3);
    cells(
        label,
        [
            run.reads.len().to_string(),
            run.traffic.sent_at.len().to_string(),
            run.traffic.peak.to_string(),
            run.failures().to_string(),
            millis(50),
            millis(99),
        ],
    );
}

pub fn note(text: &str) {
    println!("  {text}");
}

/// Draws the queries in each second of two runs side by side, on one scale.
pub fn histogram(runs: [(&str, &Run); 2]) {
    let counts = runs.map(|(_, run)| per_second(run.query_times()));
    let tallest = counts.iter().flatten().copied().max().unwrap_or(1);
    let seconds = runs[0].1.length.max(runs[1].1.length).as_secs() as usize + 1;
    let column = BAR_WIDTH + 7;
    println!("\n  queries  {:column$}{}", runs[0].0, runs[1].0);
    for second in 0..seconds {
        let [left, right] = counts
            .each_ref()
            .map(|counts| bar(counts.get(second).copied().unwrap_or(0), tallest));
        println!("  {second:>3}-{} s  {left:column$}{right}", second + 1);
    }
}

pub fn cells<const N: usize>(label: &str, cells: [impl Display; N]) {
    let aligned = cells.iter().zip(COLUMN_WIDTHS);
    let line: String = aligned.map(|(cell, n)| format!("{cell:>n$}")).collect();
    println!("  {label:<22}{line}");
}

fn per_second(times: impl Iterator<Item = Duration>) -> Vec<usize> {
    let mut counts = Vec::new();
    for time in times {
        let second = time.as_secs() as usize;
        counts.resize(counts.len().max(second + 1), 0);
        counts[second] += 1;
    }
    counts
}

fn bar(count: usize, tallest: usize) -> String {
    match count {
        0 => "·".into(),
        _ => format!(
            "{} {count}",
            "█".repeat((count * BAR_WIDTH).div_ceil(tallest))
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quiet_seconds_keep_their_place() {
        let times = [2_900, 100, 2_000].map(Duration::from_millis);
        assert_eq!(per_second(times.into_iter()), [1, 0, 2]);
    }

    #[test]
    fn a_single_query_is_visible_beside_thousands() {
        assert_eq!(bar(1, 5_000), "█ 1");
        assert_eq!(bar(5_000, 5_000).matches('█').count(), BAR_WIDTH);
    }
}
