//! Passes purges on to the nodes that take slots from this one.
//!
//! Clients send each purge to every primary. But they do not know of one that is getting its first
//! slot, and a sweep here can outlast the minute for which a node there drops what arrives.

use std::collections::{BTreeMap, VecDeque};

use super::{Cluster, layout::Layout, messages::PURGES};
use crate::{
    commands::Guard,
    engine::{
        MINUTE, Ms, SECOND,
        purge::Purged,
        purges::{Purge, Stamp, record},
        slots::SlotSet,
    },
    host::Server,
};

/// A purge that is still being passed on after this long is taken up again.
const RENEWAL: Ms = MINUTE / 2;
/// An export may begin before its import, and end before it passes its purges on a second time.
const HEARD_LASTS: Ms = 5 * SECOND;
const MAX_HEARD: usize = 64;

#[derive(Default)]
pub struct Relay {
    /// When this node was last seen to be importing.
    pub imported_at: Option<Ms>,
    /// The stamps that were taken up, and when.
    taken: BTreeMap<u64, Ms>,
    /// The latest messages, which await an import.
    heard: VecDeque<(Ms, Vec<u8>)>,
}

impl Cluster {
    fn is_exporting(&self) -> bool {
        self.migrations[1] > 0 || self.layout.is_migrating()
    }

    /// An import may have begun and ended since the last look, in the slots that commands `named`.
    pub(super) fn note_imports(&mut self, next: &Layout, named: &SlotSet, now: Ms) {
        let is_gained = |slot| next.owned.contains(slot) && !self.layout.owned.contains(slot);
        let has_imported = *named != SlotSet::ALL && named.iter().any(is_gained);
        if has_imported || self.is_importing() || next.importing.count() > 0 {
            self.relay.imported_at = Some(now);
        }
        self.relay.taken.retain(|_, at| now < *at + RENEWAL);
    }
}

impl Guard {
    /// An atomic migration itself passes on the deletions of a purge that was swept at once.
    pub(in crate::commands) fn relay_purge(&self, server: &Server, purge: &Purge, purged: Purged) {
        let is_needed = |it: &Cluster| {
            it.layout.is_migrating() || purged.pending.is_some() && it.is_exporting()
        };
        if self.cluster.as_deref().is_some_and(is_needed) {
            server.broadcast(PURGES, &pack(purge, purged.stamp));
        }
    }

    pub(super) fn relay_pending_purges(&self, server: &Server) {
        if self.engine.has_purges() && self.cluster.as_deref().is_some_and(Cluster::is_exporting) {
            let ids = self.engine.pending_purges().into_iter();
            let pending = ids.filter_map(|id| self.engine.pending_purge(id));
            server.broadcast(
                PURGES,
                &pending
                    .flat_map(|(purge, stamp)| pack(purge, stamp))
                    .collect::<Vec<_>>(),
            );
        }
    }

    pub(super) fn take_relayed_purges(&mut self, message: &[u8]) {
        let now = self.now();
        if let Some(Cluster { relay, .. }) = self.cluster.as_deref_mut() {
            relay.heard.truncate(MAX_HEARD - 1);
            relay.heard.push_front((now.steady, message.to_vec()));
        }
        self.adopt_relayed_purges();
    }

    pub(super) fn adopt_relayed_purges(&mut self) {
        let (now, leads) = (self.now(), self.leads());
        let Some(Cluster { relay, .. }) = self.cluster.as_deref_mut() else {
            return;
        };
        if !(leads && relay.imported_at.is_some_and(|at| now.steady < at + MINUTE)) {
            return relay.heard.retain(|(at, _)| now.steady < at + HEARD_LASTS);
        }
        for (_, message) in relay.heard.drain(..) {
            let mut rest = &message[..];
            while let Some((purge, stamp)) = unpack(&mut rest) {
                relay.taken.entry(stamp.serial).or_insert_with(|| {
                    self.engine.adopt_purge(purge, now);
                    now.steady
                });
            }
        }
    }
}

/// The database, the length of the record, and the record.
fn pack(purge: &Purge, stamp: Stamp) -> Vec<u8> {
    let record = record::encode(purge, stamp);
    [
        &purge.db.to_le_bytes()[..],
        &(record.len() as u32).to_le_bytes(),
        &record,
    ]
    .concat()
}

fn unpack(message: &mut &[u8]) -> Option<(Purge, Stamp)> {
    let (&db, rest) = message.split_first_chunk()?;
    let (&len, rest) = rest.split_first_chunk()?;
    let record;
    (record, *message) = rest.split_at_checked(u32::from_le_bytes(len) as usize)?;
    record::decode(u32::from_le_bytes(db), record)
}
