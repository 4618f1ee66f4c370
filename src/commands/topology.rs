//! Finds out which slots are settled on this cluster node.
//!
//! Most servers send no event when a slot migrates, and an aborted migration leaves no trace in
//! `CLUSTER NODES`. So we watch for the commands that move slots. Seeing one proves nothing, as
//! the server has not yet authenticated or run it: it only puts its slot in doubt. A doubted slot
//! is checked before each use, against the server's own count of such commands that succeeded.

use bstr::ByteSlice;

use super::Guard;
use crate::{
    engine::{
        Ms, SECOND,
        slots::{SLOTS, SlotSet, slot_of},
    },
    host::{Server, ServerInfo},
};

const SLOT_COMMANDS: [&str; 7] = [
    "setslot",
    "addslots",
    "addslotsrange",
    "delslots",
    "delslotsrange",
    "flushslots",
    "reset",
];
/// A command that has not run by now was queued in a transaction and discarded.
const DOUBT_LASTS: Ms = 10 * SECOND;
/// Only a slot lost through gossip needs polling, and the server itself stops serving that one.
const POLL_EVERY: Ms = SECOND;

pub struct Topology {
    doubted: SlotSet,
    doubt_ends_at: Ms,
    /// Commands that we saw, and that the server has neither run nor refused.
    pending: u64,
    tally: Tally,
    /// Set when the next use of any slot must check first; true if all count as disturbed.
    distrust: Option<bool>,
    checked_at: Ms,
}

impl Default for Topology {
    fn default() -> Self {
        Self {
            doubted: SlotSet::NONE,
            doubt_ends_at: 0,
            pending: 0,
            tally: Tally::default(),
            distrust: Some(false),
            checked_at: 0,
        }
    }
}

impl Topology {
    pub fn suspect(&mut self, subcommand: &[u8], argument: &[u8], now: Ms) {
        if !SLOT_COMMANDS
            .iter()
            .any(|name| subcommand.eq_ignore_ascii_case(name.as_bytes()))
        {
            return;
        }
        match slot_number(argument).filter(|_| subcommand.eq_ignore_ascii_case(b"setslot")) {
            Some(slot) => self.doubted.insert(slot),
            None => self.doubted = SlotSet::ALL,
        }
        self.pending += 1;
        self.doubt_ends_at = now + DOUBT_LASTS;
    }

    /// The slots that may have been disturbed since the last call.
    fn resolve(&mut self, tally: Tally, now: Ms) -> SlotSet {
        let disturbed = match self.distrust.take() {
            Some(true) => SlotSet::ALL,
            _ if tally.succeeded != self.tally.succeeded => self.doubted.clone(),
            _ => SlotSet::NONE,
        };
        self.pending = self
            .pending
            .saturating_sub(tally.finished.saturating_sub(self.tally.finished));
        if self.pending == 0 || now >= self.doubt_ends_at {
            (self.pending, self.doubted) = (0, SlotSet::NONE);
        }
        (self.tally, self.checked_at) = (tally, now);
        disturbed
    }
}

impl Guard {
    /// Call before the engine relies on the key's slot.
    #[inline]
    pub(super) fn confirm_slot(&mut self, server: &Server, key: &[u8], now: Ms) {
        self.check_slots_if(server, now, |topology| {
            topology.pending > 0 && topology.doubted.contains(slot_of(key))
        });
    }

    /// Call before the engine relies on any slot.
    pub(super) fn confirm_slots(&mut self, server: &Server, now: Ms) {
        self.check_slots_if(server, now, |topology| topology.pending > 0);
    }

    pub(super) fn poll_slots(&mut self, server: &Server, now: Ms) {
        self.check_slots_if(server, now, |topology| {
            topology.pending > 0 || now.abs_diff(topology.checked_at) >= POLL_EVERY
        });
    }

    pub(super) fn distrust_slots(&mut self, all_disturbed: bool) {
        if let Some(topology) = &mut self.topology {
            topology.distrust = Some(all_disturbed || topology.distrust == Some(true));
        }
    }

    #[inline]
    fn check_slots_if(
        &mut self,
        server: &Server,
        now: Ms,
        in_doubt: impl FnOnce(&Topology) -> bool,
    ) {
        if self
            .topology
            .as_deref()
            .is_some_and(|topology| topology.distrust.is_some() || in_doubt(topology))
        {
            self.check_slots(server, now);
        }
    }

    #[cold]
    fn check_slots(&mut self, server: &Server, now: Ms) {
        if let Some(topology) = &mut self.topology {
            let disturbed = topology.resolve(Tally::read(), now);
            let settled = settled_slots(&server.cluster_nodes().unwrap_or_default());
            self.engine.update_slots(settled, &disturbed, now);
            self.schedule(server, now);
        }
    }
}

/// The server's counts of slot commands.
#[derive(Clone, Copy, Default)]
struct Tally {
    succeeded: u64,
    /// Run or refused.
    finished: u64,
}

impl Tally {
    fn read() -> Self {
        let stats = ServerInfo::section(c"commandstats");
        let sum = |counter: &str| -> u64 {
            let lines = SLOT_COMMANDS
                .iter()
                .filter_map(|name| stats.field(&format!("cmdstat_cluster|{name}")));
            let counters = lines.flat_map(|line| line.split(','));
            counters
                .filter_map(|pair| pair.strip_prefix(counter)?.parse::<u64>().ok())
                .sum()
        };
        let calls = sum("calls=");
        Self {
            succeeded: calls.saturating_sub(sum("failed_calls=")),
            finished: calls + sum("rejected_calls="),
        }
    }
}

fn slot_number(text: &[u8]) -> Option<usize> {
    text.to_str()
        .ok()?
        .parse()
        .ok()
        .filter(|&slot| slot < SLOTS)
}

/// The slots that `CLUSTER NODES` gives this node, less those that are migrating.
fn settled_slots(nodes: &[u8]) -> SlotSet {
    let is_myself = |line: &&[u8]| {
        line.split_str(" ")
            .nth(2)
            .is_some_and(|flags| flags.contains_str("myself"))
    };
    let mut settled = SlotSet::NONE;
    // Migrations are listed after the ranges.
    for field in nodes
        .lines()
        .find(is_myself)
        .unwrap_or_default()
        .split_str(" ")
        .skip(8)
    {
        let (first, last) = field.split_once_str("-").unwrap_or((field, field));
        if let Some(migrating) = first.strip_prefix(b"[").and_then(slot_number) {
            settled.remove(migrating);
        } else if let (Some(first), Some(last)) = (slot_number(first), slot_number(last)) {
            (first..=last).for_each(|slot| settled.insert(slot));
        }
    }
    settled
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_slots_that_are_not_migrating_are_settled() {
        let nodes = b"aa 127.0.0.1:1@2 master - 0 0 1 connected 10-20\n\
            bb 127.0.0.1:3@4,myself myself,master - 0 0 2 connected 0-2 7 [1->-aa] [15-<-aa]\n";
        let settled = settled_slots(nodes);
        assert_eq!(
            (0..SLOTS)
                .filter(|&slot| settled.contains(slot))
                .collect::<Vec<_>>(),
            [0, 2, 7]
        );
    }

    #[test]
    fn a_command_disturbs_its_slot_only_once_it_has_succeeded() {
        let mut topology = Topology::default();
        let tally = |succeeded, finished| Tally {
            succeeded,
            finished,
        };
        topology.suspect(b"SETSLOT", b"5", 0);
        assert_eq!(topology.resolve(tally(0, 1), 1).count(), 0, "refused");
        topology.suspect(b"SETSLOT", b"6", 2);
        assert_eq!(topology.resolve(tally(0, 1), 3).count(), 0, "put off");
        let disturbed = topology.resolve(tally(1, 2), 4);
        assert!(disturbed.contains(6) && disturbed.count() == 1);
    }
}
