//! What the modules of a cluster's nodes tell each other.

use super::layout::Layout;
use crate::{commands::Guard, engine::slots::SlotSet, host::Server};

// The first byte of a message says what the rest is.
pub const PURGES: u8 = b'p';
const SETTLED_SLOTS: u8 = b's';
const FAILED_MIGRATE: u8 = b'f';

/// Tells whichever node was importing a slot that this one has it for good.
pub fn announce_settled(server: &Server, aborted: &SlotSet, [before, after]: [&Layout; 2]) {
    let mut slots = after.settled.clone();
    slots.retain(|slot| aborted.contains(slot) || !before.settled.contains(slot));
    if slots != SlotSet::NONE {
        server.broadcast(SETTLED_SLOTS, &slots.to_bytes());
    }
}

pub fn announce_failed_migrate(server: &Server, layout: &Layout) {
    if let Some(slots) = &layout.migrating {
        server.broadcast(FAILED_MIGRATE, &slots.to_bytes());
    }
}

impl Guard {
    pub(in crate::commands) fn on_message(&mut self, server: &Server, message: &[u8]) {
        self.confirm_slots(server);
        // So that the timer is set for a purge of stranded entries.
        self.now();
        let (Some((&topic, rest)), Some(cluster)) = (message.split_first(), &mut self.cluster)
        else {
            return;
        };
        let (stranded, layout) = (&mut cluster.stranded, &cluster.layout);
        match (topic, SlotSet::from_bytes(rest)) {
            (PURGES, _) => self.take_relayed_purges(rest),
            (SETTLED_SLOTS, Some(slots)) => stranded.settled_elsewhere(&slots, layout),
            (FAILED_MIGRATE, Some(slots)) => stranded.migrate_failed(&slots, layout),
            _ => {}
        }
    }
}
