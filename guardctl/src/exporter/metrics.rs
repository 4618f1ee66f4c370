//! The metrics, in Prometheus's text format. Labels hold prefixes, and never keys.

use std::collections::BTreeMap;
use std::fmt::Write;

use guard_client::reply::GateInfo;

use crate::fleet::Answers;
use crate::snapshot::{
    Breaker, Follower, FollowerState, MISSED, REFUSED, REJECTED, SERVED, Snapshot, Stats,
};
use crate::text::Name;

/// A field of `GUARD.STATS`, its metric and its help.
const PER_POLICY: [(&str, &str, &str); 11] = [
    (
        "loads",
        "guard_loads_total",
        "Leases given, refreshes included.",
    ),
    (
        "loads_saved",
        "guard_loads_saved_total",
        "Readers served by another's load.",
    ),
    ("fills", "guard_fills_total", "Loads that were stored."),
    (
        "fenced",
        "guard_fenced_total",
        "Loads not stored, because the key was invalidated meanwhile.",
    ),
    ("failures", "guard_failures_total", "Loads that failed."),
    ("releases", "guard_releases_total", "Leases given back."),
    ("lapses", "guard_lapses_total", "Leases that lapsed."),
    (
        "breaker_trips",
        "guard_breaker_trips_total",
        "Times the breaker opened.",
    ),
    ("loading", "guard_loading", "Loads in progress."),
    ("waiters", "guard_waiters", "Blocked readers."),
    ("queued", "guard_queued", "Keys waiting for a lease."),
];

/// A metric and its help. Less any `_total`, its name is a field of `INFO guard`.
#[rustfmt::skip]
const PER_NODE: &[(&str, &str)] = &[
    ("guard_flights", "Loads remembered."),
    ("guard_max_flights", "The cap on loads remembered."),
    ("guard_flight_bytes", "Memory of flights and their placeholders."),
    ("guard_max_flight_bytes", "The cap on the memory of flights."),
    ("guard_listeners", "Connections that are blocked on an inbox."),
    ("guard_tickets", "Reads through an inbox that wait, are unread or hold a lease."),
    ("guard_inbox_bytes", "Memory of inboxes."),
    ("guard_max_inbox_bytes", "The cap on the memory of inboxes."),
    ("guard_markers", "NULL markers counted."),
    ("guard_bookkeeping_bytes", "Memory that counts against guard.max-bookkeeping."),
    ("guard_max_bookkeeping_bytes", "The cap on that bookkeeping."),
    ("guard_purges_pending", "Purges whose entries are not all deleted yet."),
    ("guard_tag_members", "Pairs of tag and key in the index of tags."),
    ("guard_tag_bytes", "Memory of the index of tags."),
    ("guard_max_gate_bytes", "The cap on the memory of gates."),
    ("guard_memory_bytes", "All memory that the module holds."),
    ("guard_panics_total", "Panics that the module caught."),
];

const QUANTILES: [(&str, &str); 4] = [
    ("load_ms_p50", "50"),
    ("load_ms_p90", "90"),
    ("load_ms_p99", "99"),
    ("load_ms_max", "100"),
];

pub fn page(discovered: bool, answers: &Answers<Snapshot>) -> String {
    let mut page = Page::default();
    let up = "Whether the node answered, and runs Guard.";
    page.add(
        "guard_discovery_up",
        "Whether the exporter could find the nodes.",
        &[],
        discovered,
    );
    for failure in &answers.failed {
        page.add("guard_up", up, &[("node", &failure.node)], false);
    }
    for (node, snapshot) in &answers.given {
        let labels = [("node", node.address())];
        page.add("guard_up", up, &labels, true);
        page.add(
            "guard_primary",
            "Whether the node is a primary.",
            &labels,
            node.is_primary(),
        );
        for (name, help) in PER_NODE {
            let field = name.trim_end_matches("_total");
            page.add(name, help, &labels, snapshot.info.get(field).unwrap_or(0.0));
        }
        for stats in &snapshot.policies {
            page.add_policy(node.address(), stats);
        }
        // A replica's gates are always open, and judge nothing.
        for gate in snapshot.gates.iter().filter(|_| node.is_primary()) {
            page.add_gate(node.address(), gate);
        }
        for follower in snapshot.followers.iter().flatten() {
            page.add_follower(node.address(), follower);
        }
    }
    page.0.into_values().collect()
}

/// The lines of each metric, which the format wants together.
#[derive(Default)]
struct Page(BTreeMap<&'static str, String>);

impl Page {
    fn add_policy(&mut self, node: &str, stats: &Stats) {
        let prefix = stats.prefix.to_string();
        let labels = [("node", node), ("prefix", &prefix)];
        for (field, name, help) in PER_POLICY {
            self.add(name, help, &labels, stats.numbers.get(field));
        }
        for reply in [SERVED, MISSED, REFUSED, REJECTED].concat() {
            let labels = [labels[0], labels[1], ("reply", reply)];
            self.add(
                "guard_replies_total",
                "Replies to reads.",
                &labels,
                stats.numbers.get(reply),
            );
        }
        for (field, percentile) in QUANTILES {
            let labels = [labels[0], labels[1], ("percentile", percentile)];
            self.add(
                "guard_load_seconds",
                "Time from lease to fill.",
                &labels,
                stats.numbers.get(field) / 1e3,
            );
        }
        let is_open = stats.breaker >= Breaker::Probing;
        self.add(
            "guard_breaker_open",
            "Whether the breaker is open or probing.",
            &labels,
            is_open,
        );
    }

    fn add_gate(&mut self, node: &str, gate: &GateInfo) {
        let prefix = Name::from(&gate.prefix[..]).to_string();
        let mut add = |name, help, value: f64| {
            self.add(name, help, &[("node", node), ("prefix", &prefix)], value)
        };
        let reason = gate.open_reason.as_deref();
        add(
            "guard_gate_sealed",
            "Whether the gate rejects unknown ids.",
            reason.is_none().into(),
        );
        add(
            "guard_gate_audit_failed",
            "Whether it opened because it rejected a real row.",
            (reason == Some("audit")).into(),
        );
        add(
            "guard_gate_ids",
            "Ids in the sealed filter.",
            gate.ids as f64,
        );
        add(
            "guard_gate_error_ratio",
            "The estimated share of absent ids that pass.",
            gate.error,
        );
        add(
            "guard_gate_expiry_seconds",
            "Time until the gate expires.",
            gate.expires_in.as_secs_f64(),
        );
        add("guard_gate_bytes", "Memory of the gate.", gate.bytes as f64);
        add(
            "guard_gate_rejections_total",
            "Reads that the gate rejected.",
            gate.rejections as f64,
        );
    }

    fn add_follower(&mut self, node: &str, follower: &Follower) {
        let name = follower.name.to_string();
        let labels = [("node", node), ("follower", &name)];
        self.add(
            "guard_follower_running",
            "Whether the follower holds its name on this primary.",
            &labels,
            follower.state != FollowerState::Stopped,
        );
        self.add(
            "guard_follower_current",
            "Whether it is at most 2 s behind, so that gates over its prefixes judge.",
            &labels,
            follower.state == FollowerState::Following,
        );
        self.add(
            "guard_follower_delay_seconds",
            "Every commit older than this has been invalidated.",
            &labels,
            follower.delay().as_secs_f64(),
        );
    }

    fn add(
        &mut self,
        name: &'static str,
        help: &str,
        labels: &[(&str, &str)],
        value: impl Into<f64>,
    ) {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let lines = self
            .0
            .entry(name)
            .or_insert_with(|| format!("# HELP {name} {help}\n# TYPE {name} {kind}\n"));
        let escape = |text: &str| {
            text.replace('\\', r"\\")
                .replace('"', "\\\"")
                .replace('\n', r"\n")
        };
        let labels: Vec<_> = labels
            .iter()
            .map(|(label, text)| format!("{label}=\"{}\"", escape(text)))
            .collect();
        let labels = if labels.is_empty() {
            String::new()
        } else {
            format!("{{{}}}", labels.join(","))
        };
        writeln!(lines, "{name}{labels} {}", value.into()).expect("writing to a string");
    }
}
