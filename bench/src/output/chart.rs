//! Horizontal bars, with Guard's in colour.

use super::report::{Chart, Scale, show};

const LABELS: usize = 270;
const LONGEST_BAR: f64 = 400.0;
const WIDTH: usize = 760;
const TOP: usize = 44;
const ROW: usize = 26;

pub fn svg(chart: &Chart) -> String {
    let height = TOP + ROW * chart.bars.len() + 10;
    let note = if chart.scale == Scale::Log {
        " (log scale)"
    } else {
        ""
    };
    let title = escape(&chart.title);
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%" height="100%" fill="#fff"/>
<text x="12" y="25" font-size="15" font-weight="bold">{title}{note}</text>
"##
    );
    for (row, (label, figure)) in chart.bars.iter().enumerate() {
        let (top, baseline) = (TOP + ROW * row, TOP + ROW * row + 14);
        let length = (LONGEST_BAR * share(chart, *figure)).max(1.0) as usize;
        let ours = label.to_lowercase().starts_with("guard");
        let colour = if ours { "#c6302b" } else { "#9aa4af" };
        let (label, figure) = (escape(label), show(*figure));
        let (label_end, figure_start) = (LABELS - 8, LABELS + length + 6);
        svg += &format!(
            r#"<text x="{label_end}" y="{baseline}" text-anchor="end">{label}</text><rect x="{LABELS}" y="{top}" width="{length}" height="18" fill="{colour}"/><text x="{figure_start}" y="{baseline}">{figure}</text>
"#
        );
    }
    svg + "</svg>\n"
}

/// How long a bar is beside the longest. A log scale starts at the power of ten below the shortest.
fn share(chart: &Chart, figure: f64) -> f64 {
    let figures = || {
        chart
            .bars
            .iter()
            .map(|bar| bar.1)
            .filter(|figure| *figure > 0.0)
    };
    let most = figures().fold(f64::NAN, f64::max);
    match chart.scale {
        Scale::Linear => figure / most,
        Scale::Log => {
            let start = figures().fold(f64::NAN, f64::min).log10().ceil() - 1.0;
            (figure.log10() - start) / (most.log10() - start)
        }
    }
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}
