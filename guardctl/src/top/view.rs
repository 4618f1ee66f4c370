//! Draws the readings.

use std::collections::VecDeque;

use ratatui::layout::Constraint::{Fill, Length, Max, Min};
use ratatui::prelude::*;
use ratatui::widgets::{Block, BorderType, Padding, RenderDirection, Row, Sparkline, Table};

use super::reading::{Activity, Gate, Policy, Reading, number, percent};
use crate::snapshot::{Breaker, Follower, FollowerState};
use crate::text::{self, Name};

const WIDEST_COLUMN: usize = 24;
const MOST_FOLLOWERS: usize = 3;

/// The readings, newest first.
pub struct View<'a>(pub &'a VecDeque<Reading>);

struct Graph {
    title: &'static str,
    color: Color,
    value: fn(&Activity) -> Option<f64>,
    is_share: bool,
}

const GRAPHS: [Graph; 6] = [
    Graph {
        title: "Hit rate",
        color: Color::Green,
        value: |total| total.hit_rate,
        is_share: true,
    },
    Graph {
        title: "Loads/s",
        color: Color::Yellow,
        value: |total| Some(total.loads_per_second),
        is_share: false,
    },
    Graph {
        title: "Loads saved/s",
        color: Color::Cyan,
        value: |total| Some(total.loads_saved_per_second),
        is_share: false,
    },
    Graph {
        title: "Waiters",
        color: Color::Blue,
        value: |total| Some(total.waiters),
        is_share: false,
    },
    Graph {
        title: "Rejected/s",
        color: Color::Magenta,
        value: |total| Some(total.rejected_per_second),
        is_share: false,
    },
    Graph {
        title: "Refused/s",
        color: Color::Red,
        value: |total| Some(total.refused_per_second),
        is_share: false,
    },
];

impl Widget for View<'_> {
    fn render(self, area: Rect, buffer: &mut Buffer) {
        let Some(latest) = self.0.front() else {
            return Line::from(" Taking the first reading…")
                .dim()
                .render(area, buffer);
        };
        let table_height = (latest.policies.len() as u16 + 3)
            .min(area.height / 3)
            .max(4);
        let list_height = (area.height / 4).min(12);
        let rows = [
            Length(1),
            Length(latest.followers.len().min(MOST_FOLLOWERS) as u16),
            Fill(1),
            Fill(1),
            Length(table_height),
            Max(list_height),
        ];
        let [top, followers, upper, lower, policies, bottom] = Layout::vertical(rows).areas(area);
        Line::from("q quits ")
            .dim()
            .right_aligned()
            .render(top, buffer);
        status(latest).render(top, buffer);
        Text::from_iter(latest.followers.iter().map(follower_line)).render(followers, buffer);
        let thirds = |area| Layout::horizontal([Fill(1); 3]).areas::<3>(area);
        for (graph, area) in GRAPHS.iter().zip([thirds(upper), thirds(lower)].concat()) {
            graph.draw(self.0, area, buffer);
        }
        Widget::render(policy_table(&latest.policies, area.width), policies, buffer);
        let [awaited, slowest, gates] = thirds(bottom);
        Widget::render(
            key_list("Hottest keys: waits", &latest.most_awaited),
            awaited,
            buffer,
        );
        Widget::render(
            key_list("Slowest loads: ms", &latest.slowest_ms),
            slowest,
            buffer,
        );
        Widget::render(gate_list(latest), gates, buffer);
    }
}

fn panel(title: &str) -> Block<'static> {
    Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(Color::DarkGray)
        .padding(Padding::horizontal(1))
        .title(format!(" {title} ").fg(Color::Reset).bold())
}

fn status(reading: &Reading) -> Line<'_> {
    let nodes = text::counted(reading.nodes as u64, "node", "nodes");
    let summary = format!(
        "  {nodes}  {} reads/s  ",
        number(reading.total.reads_per_second)
    );
    let mut line = Line::from(vec![" Guard ".bold().reversed(), summary.into()]);
    if reading.total.breaker >= Breaker::Probing {
        line.push_span("breaker open  ".red().bold());
    }
    if let Some(sweeping) = reading.sweeping() {
        line.push_span(format!("{sweeping}  ").yellow());
    }
    if let Some(first) = reading.failed.first() {
        line.push_span(format!("{} down: {}", reading.failed.len(), first.error).red());
    }
    line
}

fn follower_line(follower: &Follower) -> Line<'_> {
    let color = match follower.state {
        FollowerState::Following => Color::Green,
        FollowerState::Behind => Color::Yellow,
        FollowerState::Stopped => Color::Red,
    };
    let name = format!(" Follower {:.48}: ", follower.name);
    Line::from(vec![name.into(), follower.to_string().fg(color)])
}

impl Graph {
    fn draw(&self, history: &VecDeque<Reading>, area: Rect, buffer: &mut Buffer) {
        let block = panel(self.title);
        let shown = history.iter().take(block.inner(area).width.into());
        let values: Vec<_> = shown.map(|reading| (self.value)(&reading.total)).collect();
        let latest = values.first().copied().flatten();
        let peak = values.iter().flatten().copied().fold(0.0, f64::max);
        let (now, scale, ceiling) = match self.is_share {
            true => (percent(latest), String::new(), 1.0),
            false => (
                number(latest.unwrap_or(0.0)),
                format!(" peak {} ", number(peak)),
                peak.max(1.0),
            ),
        };
        let block = block
            .title(Line::from(format!(" {now} ").fg(self.color).bold()).right_aligned())
            .title_bottom(Line::from(scale).right_aligned());
        let heights = values
            .iter()
            .map(|value| (value.unwrap_or(0.0) / ceiling * 1e3) as u64);
        let bars = Sparkline::default()
            .data(heights)
            .max(1_000)
            .direction(RenderDirection::RightToLeft);
        bars.style(self.color).block(block).render(area, buffer);
    }
}

/// A name, and then figures aligned to the right.
fn row<'a>(cells: impl IntoIterator<Item = impl Into<Line<'a>>>) -> Row<'a> {
    let align = |(column, cell): (usize, Line<'a>)| {
        if column == 0 {
            cell
        } else {
            cell.right_aligned()
        }
    };
    Row::new(cells.into_iter().map(Into::into).enumerate().map(align))
}

fn policy_table(policies: &[Policy], width: u16) -> Table<'_> {
    let cells: Vec<_> = policies.iter().map(Policy::cells).collect();
    let needed = |column: &usize| {
        let widest = cells
            .iter()
            .map(|row| row[*column].len())
            .max()
            .unwrap_or(0);
        widest.max(Policy::HEADER[*column].len()).min(WIDEST_COLUMN) as u16
    };
    // A figure that is cut off would mislead, so a narrow terminal gets fewer columns.
    let mut columns: Vec<usize> = (0..Policy::HEADER.len()).collect();
    for spare in [
        "LOADING", "P99 MS", "REFUSE/S", "SAVED/S", "REJECT/S", "WAITERS",
    ] {
        if columns.iter().map(|column| needed(column) + 1).sum::<u16>() + 3 > width {
            columns.retain(|column| Policy::HEADER[*column] != spare);
        }
    }
    let rows = policies.iter().zip(&cells).map(|(policy, cells)| {
        let row = row(columns.iter().map(|column| cells[*column].clone()));
        match policy.activity.breaker {
            Breaker::Open | Breaker::Probing => row.red(),
            _ if policy.activity.reads_per_second == 0.0 => row.dim(),
            _ => row,
        }
    });
    let header = row(columns.iter().map(|column| Policy::HEADER[*column])).cyan();
    Table::new(rows, columns.iter().map(|column| Min(needed(column))))
        .header(header)
        .block(panel("Policies"))
}

fn key_list<'a>(title: &str, keys: &[(Name, u64)]) -> Table<'a> {
    let rows = keys
        .iter()
        .map(|(key, n)| row([format!("{key:.200}"), text::count(*n)]));
    let widest = keys.first().map_or(0, |(_, n)| text::count(*n).len());
    Table::new(rows, [Fill(1), Length(widest as u16)]).block(panel(title))
}

fn gate_list(reading: &Reading) -> Table<'_> {
    let state = |gate: &Gate| match &gate.open {
        Some(reason) => format!("open: {reason}").red(),
        None => text::counted(gate.ids, "id", "ids").green(),
    };
    let widest = reading
        .gates
        .iter()
        .map(|gate| state(gate).width())
        .max()
        .unwrap_or(0);
    let rows = reading
        .gates
        .iter()
        .map(|gate| row([gate.prefix.to_string().into(), state(gate)]));
    Table::new(rows, [Fill(1), Length(widest as u16)]).block(panel("Gates"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::Answers;

    fn screen(width: u16, height: u16) -> String {
        let nothing = Answers {
            given: Vec::new(),
            failed: Vec::new(),
        };
        let mut reading = Reading::between(&nothing, &nothing);
        reading.total.hit_rate = Some(0.975);
        reading.total.breaker = Breaker::Open;
        reading
            .most_awaited
            .push((Name(b"k\x1b[2J\xff".to_vec()), 1234));
        reading.followers.push(Follower {
            name: Name(b"shop".to_vec()),
            state: FollowerState::Behind,
            delay_ms: 90_000,
        });
        let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
        View(&VecDeque::from([reading])).render(buffer.area, &mut buffer);
        buffer.content.iter().map(|cell| cell.symbol()).collect()
    }

    #[test]
    fn a_standard_terminal_shows_figures_graphs_and_escaped_keys() {
        let screen = screen(80, 24);
        for part in [
            "97.5%",
            "█",
            "breaker open",
            r"k\x1b[2J\xff",
            "1,234",
            "WAITERS",
            "Follower shop: behind, delay 1m 30s",
        ] {
            assert!(screen.contains(part), "no {part} in {screen}");
        }
    }

    #[test]
    fn a_terminal_of_any_size_is_drawn() {
        for (width, height) in [(0, 0), (1, 1), (7, 2), (300, 3), (20, 100)] {
            assert_eq!(screen(width, height).contains("Guard"), width >= 7);
        }
    }
}
