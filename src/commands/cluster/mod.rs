//! Keeps the engine told of which slots are settled on this cluster node.

mod doubt;
mod layout;
mod messages;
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
        if !self.leads() {
            return;
        }
        let is_news = |it: &Cluster| it.doubts(key) || !(it.serves(key) || it.is_importing());
        self.check_slots_if(server, Some(key), is_news);
        if (self.cluster.as_mut()).is_some_and(|it| it.stranded.meet_arrival(slot_of(key))) {
            // So that the timer is set.
            self.now();
        }
    }

    /// Call before deleting a key, whose readers then go to any copy on the node that its slot moves to.
    #[inline]
    pub(super) fn confirm_deletion(&mut self, server: &Server, key: &[u8]) {
        self.check_slots_if(server, None, |cluster| {
            let migrating = cluster.layout.migrating.as_ref();
            cluster.doubts(key) || migrating.is_some_and(|slots| slots.contains(slot_of(key)))
        });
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
                || cluster.layout.is_migrating()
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
        let (tally, layout) = (Tally::read(), Layout::parse(&server.cluster_nodes()));
        if cluster.doubt.has_failed_migrate(tally) {
            messages::announce_failed_migrate(server, &layout);
        }
        let named = cluster.doubt.resolve(tally, now.steady);
        let disturbed = if std::mem::take(&mut cluster.all_disturbed) {
            &SlotSet::ALL
        } else {
            &named.slots
        };
        self.engine
            .update_slots(layout.settled.clone(), disturbed, now);
        (cluster.stranded).update(server, &named, [&cluster.layout, &layout], arrival);
        messages::announce_settled(server, &named.aborted, [&cluster.layout, &layout]);
        self.purging.records.settle_in(layout.safest_slots());
        cluster.note_imports(&layout, &named.slots, now.steady);
        (cluster.layout, cluster.checked_at) = (layout, Some(now.steady));
        self.adopt_relayed_purges();
        self.relay_pending_purges(server);
    }
}
