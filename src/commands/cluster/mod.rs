//! Keeps the engine told of which slots are settled on this cluster node.

mod doubt;
mod layout;
mod relay;
mod stranded;

use self::{
    doubt::{Doubt, Tally},
    layout::Layout,
    relay::Relay,
    stranded::Stranded,
};
use super::Guard;
use crate::{
    engine::{
        Ms, SECOND,
        slots::{SlotSet, slot_of},
    },
    host::Server,
    syntax::{Error, Result},
};

/// Only a slot lost through gossip needs polling, and the server itself stops serving that one.
const POLL_EVERY: Ms = SECOND;

// The first byte of a message to the other nodes says what the rest is.
const PURGES: u8 = b'p';
const SETTLED_SLOTS: u8 = b's';

#[derive(Default)]
pub struct Cluster {
    pub doubt: Doubt,
    pub stranded: Stranded,
    layout: Layout,
    /// When the layout was read. With `None`, it must be read before any slot is used.
    checked_at: Option<Ms>,
    all_disturbed: bool,
    /// Atomic migrations in progress: inward, and outward.
    migrations: [usize; 2],
    relay: Relay,
}

impl Cluster {
    pub fn serves(&self, key: &[u8]) -> bool {
        self.layout.serves(slot_of(key))
    }

    pub fn owned(&self) -> &SlotSet {
        &self.layout.owned
    }

    pub fn is_replica(&self) -> bool {
        self.layout.is_replica
    }

    #[inline]
    fn doubts(&self, key: &[u8]) -> bool {
        (self.doubt.slots()).is_some_and(|slots| slots.contains(slot_of(key)))
    }

    /// Whatever a load brings in a slot that is being imported may have missed an abort.
    pub fn forget_imports(&mut self) {
        self.layout.importing = SlotSet::NONE;
    }

    /// The keys of an atomic import are hidden until it ends.
    pub fn is_importing(&self) -> bool {
        self.migrations[0] > 0
    }
}

impl Guard {
    /// Call before relying on the key's slot. Says whether an entry in the key can be trusted.
    #[inline(always)]
    pub(super) fn confirm_slot(&mut self, server: &Server, key: &[u8]) -> bool {
        self.check_slots_if(server, None, |cluster| cluster.doubts(key));
        self.cluster
            .as_ref()
            .is_none_or(|cluster| !cluster.stranded.may_include(key))
    }

    /// Looks at a slot as its first key is imported, while older ones can still be told apart.
    pub(super) fn confirm_arrival(&mut self, server: &Server, key: &[u8]) {
        if self.leads() {
            self.check_slots_if(server, Some(key), |cluster| cluster.doubts(key));
        }
    }

    /// For a key that only routes its command, which Redis 8 leaves to the module.
    pub(super) fn redirect(&mut self, server: &Server, key: &[u8]) -> Result<()> {
        self.confirm_slot(server, key);
        let slot = slot_of(key);
        let is_elsewhere = (self.cluster.as_ref()).is_some_and(|it| !it.layout.serves(slot));
        match is_elsewhere.then(|| server.other_owner(slot)).flatten() {
            Some(owner) => Err(Error(format!("MOVED {slot} {owner}"))),
            None => Ok(()),
        }
    }

    /// Call before relying on any slot.
    pub(super) fn confirm_slots(&mut self, server: &Server) {
        self.check_slots_if(server, None, |cluster| cluster.doubt.slots().is_some());
    }

    pub(super) fn poll_slots(&mut self, server: &Server, now: Ms) {
        self.check_slots_if(server, None, |cluster| {
            cluster.doubt.slots().is_some()
                || cluster.checked_at.is_some_and(|at| now >= at + POLL_EVERY)
        });
    }

    pub(super) fn distrust_slots(&mut self, all_disturbed: bool) {
        if let Some(cluster) = &mut self.cluster {
            cluster.checked_at = None;
            cluster.all_disturbed |= all_disturbed;
        }
    }

    pub(super) fn on_atomic_migration(&mut self, outward: bool, starts: bool) {
        self.distrust_slots(outward);
        let now = self.now();
        if let Some(cluster) = &mut self.cluster {
            cluster.relay.imported_at = cluster
                .relay
                .imported_at
                .max((!outward).then_some(now.steady));
            let count = &mut cluster.migrations[usize::from(outward)];
            *count = count.saturating_add_signed(if starts { 1 } else { -1 });
        }
        if !outward {
            self.purging.restart_scan();
        }
    }

    pub(super) fn on_message(&mut self, server: &Server, message: &[u8]) {
        self.confirm_slots(server);
        // So that the timer is set for a purge of stranded entries.
        self.now();
        match (message, self.cluster.as_deref_mut()) {
            ([PURGES, purges @ ..], _) => self.take_relayed_purges(purges),
            ([SETTLED_SLOTS, bits @ ..], Some(cluster)) => {
                if let Some(slots) = SlotSet::from_bytes(bits) {
                    cluster.stranded.settled_elsewhere(&slots, &cluster.layout);
                }
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn check_slots_if(
        &mut self,
        server: &Server,
        arrival: Option<&[u8]>,
        in_doubt: impl FnOnce(&Cluster) -> bool,
    ) {
        if self
            .cluster
            .as_deref()
            .is_some_and(|cluster| cluster.checked_at.is_none() || in_doubt(cluster))
        {
            self.check_slots(server, arrival.map(slot_of));
        }
    }

    #[cold]
    fn check_slots(&mut self, server: &Server, arrival: Option<usize>) {
        let now = self.now();
        let Some(cluster) = &mut self.cluster else {
            return;
        };
        let named = cluster.doubt.resolve(Tally::read(), now.steady);
        let layout = Layout::parse(&server.cluster_nodes());
        let disturbed = if std::mem::take(&mut cluster.all_disturbed) {
            &SlotSet::ALL
        } else {
            &named.slots
        };
        self.engine
            .update_slots(layout.settled.clone(), disturbed, now);
        (cluster.stranded).update(server, &named, [&cluster.layout, &layout], arrival);
        announce_settled(server, &named.aborted, [&cluster.layout, &layout]);
        self.purging.records.settle_in(layout.safest_slots());
        cluster.note_imports(&layout, &named.slots, now.steady);
        (cluster.layout, cluster.checked_at) = (layout, Some(now.steady));
        self.adopt_relayed_purges();
        self.relay_pending_purges(server);
    }
}

/// Tells whichever node was importing a slot that this one has it for good.
fn announce_settled(server: &Server, aborted: &SlotSet, [before, after]: [&Layout; 2]) {
    let is_news = |&slot: &usize| aborted.contains(slot) || !before.settled.contains(slot);
    let mut slots = SlotSet::NONE;
    (after.settled.iter().filter(is_news)).for_each(|slot| slots.insert(slot));
    if slots != SlotSet::NONE {
        server.broadcast(SETTLED_SLOTS, &slots.to_bytes());
    }
}
