//! Joins purges to the server: the command, the records, the sweep, and the keys that Guard's own
//! commands did not bring.

mod arrivals;
mod command;
mod pace;
mod records;
mod sweep;

pub use self::command::{prefix, require_prefix, tagged, tags};
use self::{arrivals::Load, records::Records, sweep::Sweep};
use super::{Guard, cluster::Cluster};
use crate::{engine::Engine, host::Server};

pub struct Purging {
    pub records: Records,
    sweep: Sweep,
    is_primary: bool,
    is_watching: bool,
    load: Option<Load>,
}

impl Purging {
    pub fn new(server: &Server) -> Self {
        Self {
            records: Records::default(),
            sweep: Sweep::default(),
            is_primary: server.flags().is_primary(),
            is_watching: false,
            load: None,
        }
    }

    pub fn set_role(&mut self, is_primary: bool, engine: &mut Engine) {
        self.is_primary = is_primary;
        self.restart_scan();
        if is_primary {
            engine.take_over_purges();
        }
    }

    /// From now on, only the primary's purges hold.
    pub fn synced(&mut self, engine: &mut Engine) {
        for id in engine.pending_purges() {
            if !self.records.has(id) {
                engine.follow_purge(id, None);
            }
        }
    }

    pub fn swap_databases(&mut self, first: u32, second: u32) {
        self.records.swap_databases(first, second);
        self.sweep.restart_survey();
        self.restart_scan();
    }

    /// Keys may have appeared behind its cursor.
    pub fn restart_scan(&mut self) {
        self.sweep.restart_scan();
    }
}

impl Guard {
    /// Whether this node decides what its keys hold.
    #[inline]
    pub(super) fn leads(&self) -> bool {
        let purging = &self.purging;
        purging.is_primary
            && purging.load.is_none()
            && !self.cluster.as_deref().is_some_and(Cluster::is_replica)
    }

    #[inline]
    fn is_importing(&self) -> bool {
        self.cluster.as_deref().is_some_and(Cluster::is_importing)
    }
}
