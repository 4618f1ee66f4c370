//! `guardctl gate info`.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use guard_client::Connection;
use guard_client::reply::{Fields, GateInfo};
use indicatif::HumanBytes;
use serde::Serialize;

use crate::exit::Exit;
use crate::fleet::Fleet;
use crate::output::{Output, table};
use crate::text::{self, Name};

#[derive(Serialize)]
struct Report {
    gates: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    prefix: Name,
    node: String,
    state: &'static str,
    reason: Option<String>,
    missed_key: Option<Name>,
    building: bool,
    ids: u64,
    error_rate: f64,
    expires_in_ms: u64,
    /// Unless a top-up renews it.
    lapses_in_ms: Option<u64>,
    bytes: u64,
    rejections: u64,
}

pub async fn show(mut fleet: Fleet, prefix: Option<Name>, output: Output) -> Result<Exit> {
    fleet.discover().await?;
    let answers = fleet
        .ask_primaries(async |_, connection| gates(connection).await)
        .await
        .some()?;
    let mut gates: Vec<Row> = answers
        .given
        .iter()
        .flat_map(|(node, gates)| {
            gates
                .iter()
                .map(|(gate, lapse)| Row::new(node.address(), gate, *lapse))
        })
        .filter(|row| prefix.as_ref().is_none_or(|prefix| *prefix == row.prefix))
        .collect();
    gates.sort_by(|a, b| a.prefix.cmp(&b.prefix));
    let missing = prefix.is_some() && gates.is_empty();
    output.print(&Report { gates });
    answers.all()?;
    Ok(Exit::findings_if(missing))
}

/// Each gate, and in how many milliseconds it lapses.
async fn gates(connection: &Connection) -> guard_client::Result<Vec<(GateInfo, Option<u64>)>> {
    let maps: Vec<Fields> = connection
        .query(redis::cmd("GUARD.GATE").arg("INFO"))
        .await?;
    let read = |fields: Fields| {
        let lapses_in_ms = fields.get("lapses_in_ms")?;
        Ok((fields.try_into()?, lapses_in_ms))
    };
    maps.into_iter().map(read).collect()
}

impl Row {
    fn new(node: &str, gate: &GateInfo, lapses_in_ms: Option<u64>) -> Self {
        Row {
            prefix: Name(gate.prefix.clone()),
            node: node.to_owned(),
            state: if gate.open_reason.is_some() {
                "open"
            } else {
                "sealed"
            },
            reason: gate.open_reason.clone(),
            missed_key: gate.missed_key.clone().map(Name),
            building: gate.building.is_some(),
            ids: gate.ids,
            error_rate: gate.error,
            expires_in_ms: gate.expires_in.as_millis() as u64,
            lapses_in_ms,
            bytes: gate.bytes,
            rejections: gate.rejections,
        }
    }

    fn cells(&self) -> [String; 8] {
        let mut state = self.state.to_owned();
        state.extend(self.reason.iter().map(|reason| format!(": {reason}")));
        state.extend(
            self.missed_key
                .iter()
                .map(|key| format!(", missed \"{key:.80}\"")),
        );
        state.extend(self.lapses_in_ms.map(|ms| {
            let left = text::span(Duration::from_millis(ms));
            format!(", lapses in {left} unless topped up")
        }));
        state.extend(self.building.then_some(", building"));
        [
            format!("\"{}\"", self.prefix),
            self.node.clone(),
            text::count(self.ids),
            format!("{:.4}%", self.error_rate * 100.0),
            HumanBytes(self.bytes).to_string(),
            text::count(self.rejections),
            text::span(Duration::from_millis(self.expires_in_ms)),
            state,
        ]
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.gates.is_empty() {
            return f.write_str("no gates");
        }
        let header = [
            "PREFIX", "NODE", "IDS", "ERROR", "MEMORY", "REJECTED", "EXPIRES", "STATE",
        ];
        f.write_str(&table(header, self.gates.iter().map(Row::cells)))
    }
}
