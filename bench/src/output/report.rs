//! What one section measured. A figure that could not be measured goes in as NaN, and is saved as null.

use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub section: String,
    pub machine: String,
    #[serde(default)]
    pub headlines: Vec<Headline>,
    pub targets: Vec<Target>,
    pub tables: Vec<Table>,
    pub charts: Vec<Chart>,
}

/// A count, or a median with the least and the most of its runs.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Figure {
    pub measured: Option<f64>,
    pub range: Option<[f64; 2]>,
}

/// A line of the page's first screen.
#[derive(Serialize, Deserialize)]
pub struct Headline {
    pub what: String,
    pub ours: Figure,
    pub peer: String,
    pub theirs: Figure,
}

#[derive(Serialize, Deserialize)]
pub struct Target {
    pub what: String,
    #[serde(flatten)]
    pub figure: Figure,
    pub bound: Bound,
    pub unit: String,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

#[derive(Serialize, Deserialize)]
pub struct Table {
    /// The first one stands over the rows' labels.
    pub headings: Vec<String>,
    pub rows: Vec<(String, Vec<Option<f64>>)>,
}

#[derive(Serialize, Deserialize)]
pub struct Chart {
    pub name: String,
    pub title: String,
    pub scale: Scale,
    pub bars: Vec<(String, f64)>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Scale {
    Linear,
    Log,
}

impl Report {
    pub fn at_most(&mut self, what: &str, measured: impl Into<Figure>, limit: f64, unit: &str) {
        self.target(what, measured.into(), Bound::AtMost(limit), unit);
    }

    pub fn at_least(&mut self, what: &str, measured: impl Into<Figure>, limit: f64, unit: &str) {
        self.target(what, measured.into(), Bound::AtLeast(limit), unit);
    }

    fn target(&mut self, what: &str, figure: Figure, bound: Bound, unit: &str) {
        self.targets.push(Target {
            what: what.into(),
            figure,
            bound,
            unit: unit.into(),
        });
    }

    pub fn headline<F: Into<Figure>>(&mut self, what: &str, ours: F, peer: &str, theirs: F) {
        self.headlines.push(Headline {
            what: what.into(),
            ours: ours.into(),
            peer: peer.into(),
            theirs: theirs.into(),
        });
    }

    /// Starts the table that [`row`](Self::row) adds to.
    pub fn table(&mut self, headings: impl IntoIterator<Item = impl Into<String>>) {
        self.tables.push(Table {
            headings: headings.into_iter().map(Into::into).collect(),
            rows: Vec::new(),
        });
    }

    pub fn row(&mut self, label: impl Into<String>, figures: impl IntoIterator<Item = f64>) {
        let table = self.tables.last_mut().expect("a table");
        let figures: Vec<_> = figures.into_iter().map(known).collect();
        assert_eq!(
            figures.len() + 1,
            table.headings.len(),
            "a figure per heading"
        );
        table.rows.push((label.into(), figures));
    }

    pub fn chart<L: Into<String>>(
        &mut self,
        title: &str,
        scale: Scale,
        bars: impl IntoIterator<Item = (L, f64)>,
    ) {
        let measured = bars.into_iter().filter(|(_, figure)| figure.is_finite());
        let mut bars: Vec<_> = measured
            .map(|(label, figure)| (label.into(), figure))
            .collect();
        bars.sort_by(|a, b| a.1.total_cmp(&b.1));
        self.charts.push(Chart {
            name: self.section.clone(),
            title: title.into(),
            scale,
            bars,
        });
    }
}

impl From<f64> for Figure {
    fn from(measured: f64) -> Self {
        [measured; 3].into()
    }
}

/// From a [`spread`](crate::stats::spread).
impl From<[f64; 3]> for Figure {
    fn from([median, least, most]: [f64; 3]) -> Self {
        Self {
            measured: known(median),
            range: (least < most && (most - least).is_finite()).then_some([least, most]),
        }
    }
}

impl Figure {
    pub fn show(&self, unit: &str) -> String {
        match (
            self.measured.map(show),
            self.range.map(|range| range.map(show)),
        ) {
            (None, _) => "–".into(),
            (Some(figure), None) => format!("{figure}{unit}"),
            (Some(figure), Some([least, most])) => format!("{figure}{unit} ({least}–{most})"),
        }
    }
}

impl Target {
    pub fn verdict(&self) -> &'static str {
        match (self.figure.measured, self.bound) {
            (None, _) => "**not measured**",
            (Some(measured), Bound::AtMost(limit)) if measured <= limit => "met",
            (Some(measured), Bound::AtLeast(limit)) if measured >= limit => "met",
            _ => "**missed**",
        }
    }
}

impl Chart {
    /// Relative to `docs`.
    pub fn path(&self) -> String {
        format!("img/bench-{}.svg", self.name)
    }
}

fn known(figure: f64) -> Option<f64> {
    figure.is_finite().then_some(figure)
}

/// Three significant digits, or all the whole ones, in groups of three.
pub fn show(figure: f64) -> String {
    if figure.fract() != 0.0 && figure.abs() < 100.0 {
        let decimals = (2.0 - figure.abs().log10().floor()).min(4.0) as usize;
        return format!("{figure:.decimals$}");
    }
    let mut text = format!("{figure:.0}");
    let sign = usize::from(figure < 0.0);
    for at in (sign + 1..text.len().saturating_sub(2)).rev().step_by(3) {
        text.insert(at, ',');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits_and_group_thousands() {
        let shown = [
            0.0, 0.01234, 1.156, 16.0, 99.94, 205.4, -100.0, 1000.0, 1234567.8,
        ]
        .map(show);
        let expected = [
            "0",
            "0.0123",
            "1.16",
            "16",
            "99.9",
            "205",
            "-100",
            "1,000",
            "1,234,568",
        ];
        assert_eq!(shown, expected);
    }

    #[test]
    fn a_saved_target_keeps_its_range() {
        let mut report = Report::default();
        report.at_most("", [2.0, 1.5, 3.0], 1.0, "");
        report.at_most("", 2.0, 1.0, "");
        report.at_most("", [f64::NAN; 3], 1.0, "");
        let saved: Report = serde_json::from_value(serde_json::json!(report)).unwrap();
        let shown: Vec<_> = saved.targets.iter().map(|t| t.figure.show("×")).collect();
        assert_eq!(shown, ["2× (1.50–3)", "2×", "–"]);
    }

    #[test]
    fn a_target_is_met_only_by_a_figure_within_its_bound() {
        let mut report = Report::default();
        for measured in [1.0, 1.001, f64::NAN] {
            report.at_most("", measured, 1.0, "");
            report.at_least("", measured, 1.001, "");
        }
        let met: Vec<_> = report
            .targets
            .iter()
            .map(|t| t.verdict() == "met")
            .collect();
        assert_eq!(met, [true, false, false, true, false, false]);
    }
}
