//! Rewrites what stands between `<!-- bench:NAME -->` and `<!-- /bench -->`; the prose stays.

use std::collections::BTreeMap;
use std::io;

use super::report::{Bound, Report, Table, show};

const END: &str = "<!-- /bench -->";

pub fn page(old: &str, reports: &[Report]) -> io::Result<String> {
    let mut page = replace(old, "targets", &targets(reports))?;
    page = replace(&page, "machine", &machines(reports))?;
    for report in reports {
        let charts = report.charts.iter();
        let images = charts.map(|chart| format!("![{}]({})\n", chart.title, chart.path()));
        let parts: Vec<_> = images.chain(report.tables.iter().map(table)).collect();
        page = replace(&page, &report.section, &parts.join("\n"))?;
    }
    Ok(page)
}

/// One section's tables and targets, for the terminal.
pub fn section(report: &Report) -> String {
    let mut parts: Vec<_> = report.tables.iter().map(table).collect();
    if !report.targets.is_empty() {
        parts.push(targets(std::slice::from_ref(report)));
    }
    parts.join("\n")
}

fn replace(page: &str, name: &str, contents: &str) -> io::Result<String> {
    let start = format!("<!-- bench:{name} -->");
    let (before, after) = page
        .split_once(&start)
        .and_then(|(before, rest)| Some((before, rest.split_once(END)?.1)))
        .ok_or_else(|| io::Error::other(format!("the page lacks {start} and {END}")))?;
    Ok(format!("{before}{start}\n\n{contents}\n{END}{after}"))
}

fn targets(reports: &[Report]) -> String {
    let mut rows = vec![
        ["Section", "Figure", "Target", "Measured", "Verdict"]
            .map(String::from)
            .to_vec(),
    ];
    for report in reports {
        for target in &report.targets {
            let with_unit = |figure| show(figure) + &target.unit;
            rows.push(vec![
                format!("`{}`", report.section),
                target.what.clone(),
                match target.bound {
                    Bound::AtMost(limit) => format!("≤ {}{}", limit, target.unit),
                    Bound::AtLeast(limit) => format!("≥ {}{}", limit, target.unit),
                },
                target.measured.map_or("–".into(), with_unit),
                target.verdict().into(),
            ]);
        }
    }
    grid(&rows, 2)
}

fn machines(reports: &[Report]) -> String {
    let mut sections = BTreeMap::<_, Vec<_>>::new();
    for report in reports {
        sections
            .entry(&report.machine)
            .or_default()
            .push(report.section.as_str());
    }
    let line = |(machine, names): (&&String, &Vec<&str>)| match sections.len() {
        1 => format!("{machine}.\n"),
        _ => format!("- {machine}: {}.\n", names.join(", ")),
    };
    sections.iter().map(line).collect()
}

fn table(table: &Table) -> String {
    let mut rows = vec![table.headings.clone()];
    for (label, figures) in &table.rows {
        let cells = figures.iter().map(|figure| figure.map_or("–".into(), show));
        rows.push([label.clone()].into_iter().chain(cells).collect());
    }
    grid(&rows, 1)
}

/// Aligned, so that it also reads as plain text. The first `labels` columns are flush left.
fn grid(rows: &[Vec<String>], labels: usize) -> String {
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .fold(3, usize::max)
    };
    let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
    let line = |cells: &[String]| {
        let pad = |(column, (cell, &width)): (usize, (&String, &usize))| {
            if column < labels {
                format!("{cell:<width$}")
            } else {
                format!("{cell:>width$}")
            }
        };
        let cells: Vec<_> = cells.iter().zip(&widths).enumerate().map(pad).collect();
        format!("| {} |\n", cells.join(" | "))
    };
    let dashes = |(column, width): (usize, &usize)| {
        "-".repeat(width - 1) + if column < labels { "-" } else { ":" }
    };
    let rule: Vec<_> = widths.iter().enumerate().map(dashes).collect();
    line(&rows[0]) + &line(&rule) + &rows[1..].iter().map(|row| line(row)).collect::<String>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rewriting_one_section_keeps_the_prose_and_the_other_sections() {
        let block = |name, text| format!("About {name}.\n<!-- bench:{name} -->\n{text}\n{END}\n");
        let old = [
            ("targets", ""),
            ("machine", ""),
            ("a", "outdated"),
            ("b", "kept"),
        ];
        let old = old.map(|(name, text)| block(name, text)).concat();
        let mut report = Report {
            section: "a".into(),
            ..Report::default()
        };
        report.table(["Who", "ns"]);
        report.row("GET", [700.0]);
        let reports = [report];

        let new = page(&old, &reports).unwrap();
        assert!(new.contains("About a.") && new.contains("| GET | 700 |"));
        assert!(new.ends_with(&block("b", "kept")) && !new.contains("outdated"));
        assert_eq!(page(&new, &reports).unwrap(), new);
    }
}
