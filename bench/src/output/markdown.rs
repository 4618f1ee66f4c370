//! Rewrites what stands between `<!-- bench:NAME -->` and `<!-- /bench -->`; the prose stays.
//!
//! `NAME` is `machine`; `headlines`, and then the sections to take them from; or a section, for
//! its charts and tables. Words after a section pick the tables whose heading starts with them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;

use super::report::{Bound, Report, Table, show};

const START: &str = "<!-- bench:";
const END: &str = "<!-- /bench -->";

pub fn page(old: &str, reports: &[Report]) -> io::Result<String> {
    let mut parts = old.split(START);
    let mut page = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (name, prose) = part
            .split_once(" -->")
            .and_then(|(name, rest)| Some((name, rest.split_once(END)?.1)))
            .ok_or_else(|| io::Error::other(format!("a block of the page lacks its {END}")))?;
        page += &match block(name, reports) {
            Some(contents) => format!("{START}{name} -->\n\n{contents}\n{END}{prose}"),
            None => format!("{START}{part}"),
        };
    }
    Ok(page)
}

/// `None` for a section that has no results.
fn block(name: &str, reports: &[Report]) -> Option<String> {
    let of = |section: &str| reports.iter().find(|report| report.section == section);
    let (report, heading) = match name.split_once(' ').unwrap_or((name, "")) {
        ("machine", _) => return Some(machines(reports)),
        ("headlines", sections) => return Some(headlines(sections.split(' ').filter_map(of))),
        (section, heading) => (of(section)?, heading),
    };
    let charts = report.charts.iter().filter(|_| heading.is_empty());
    let images = charts.map(|chart| format!("![{}]({})\n", chart.title, chart.path()));
    let tables = (report.tables.iter()).filter(|table| table.headings[0].starts_with(heading));
    let parts: Vec<_> = images.chain(tables.map(table)).collect();
    Some(parts.join("\n"))
}

/// One section's tables, for the terminal.
pub fn section(report: &Report) -> String {
    let tables: Vec<_> = report.tables.iter().map(table).collect();
    tables.join("\n")
}

fn headlines<'a>(reports: impl Iterator<Item = &'a Report>) -> String {
    let mut rows = vec![
        ["", "Guard", "The best peer", "Which"]
            .map(String::from)
            .to_vec(),
    ];
    for line in reports.flat_map(|report| &report.headlines) {
        let [ours, theirs] = [line.ours, line.theirs].map(|figure| figure.show(""));
        rows.push(vec![line.what.clone(), ours, theirs, line.peer.clone()]);
    }
    grid(&rows, 4)
}

pub fn targets(reports: &[Report]) -> String {
    let mut rows = vec![
        ["Section", "Figure", "Target", "Measured (range)", "Verdict"]
            .map(String::from)
            .to_vec(),
    ];
    for report in reports {
        for target in &report.targets {
            rows.push(vec![
                format!("`{}`", report.section),
                target.what.clone(),
                match target.bound {
                    Bound::AtMost(limit) => format!("≤ {}{}", limit, target.unit),
                    Bound::AtLeast(limit) => format!("≥ {}{}", limit, target.unit),
                },
                target.figure.show(&target.unit),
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
    let mut sections = Vec::from_iter(sections);
    sections.sort_by_key(|(_, names)| Reverse(names.len()));
    let line = |(rank, (machine, names)): (usize, &(&String, Vec<&str>))| match rank {
        0 => format!("{machine}.\n"),
        _ => format!("For `{}`: {machine}.\n", names.join("`, `")),
    };
    sections.iter().enumerate().map(line).collect()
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
        let old = [("headlines b a", ""), ("a Who", "outdated"), ("b", "kept")];
        let old = old.map(|(name, text)| block(name, text)).concat();
        let mut report = Report {
            section: "a".into(),
            ..Report::default()
        };
        report.table(["Who", "ns"]);
        report.row("GET", [700.0]);
        report.table(["Unpicked"]);
        report.headline("A hit", [2.0, 1.0, 3.0], "GET", [4.0; 3]);
        let reports = [report];

        let new = page(&old, &reports).unwrap();
        assert!(new.contains("About a Who.") && new.contains("| GET | 700 |"));
        assert!(new.contains("| A hit | 2 (1–3) | 4 ") && !new.contains("Unpicked"));
        assert!(new.ends_with(&block("b", "kept")) && !new.contains("outdated"));
        assert_eq!(page(&new, &reports).unwrap(), new);
    }
}
