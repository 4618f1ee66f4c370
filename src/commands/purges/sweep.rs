//! The timer's work for purges: their records, their entries, and an index that lacks keys.

use super::{pace::Pace, records::Records};
use crate::{
    commands::{Guard, keyspace::AnyKey},
    engine::{
        Key, Ms,
        entry::{HEADER_LEN, Keyspace},
        purge,
    },
    host::{Scan, Server},
};

const RECORDS_PER_TICK: usize = 200;
/// Between two looks at the clock.
const BUCKETS_PER_STEP: usize = 32;

#[derive(Default)]
pub struct Sweep {
    /// With its cursor, until that has come to the end.
    scan: Option<(purge::Scan, Option<Scan>)>,
    next_db: u32,
    /// A walk over all databases, for the entries that came while the module could not see them.
    survey: Option<(u32, Scan)>,
    pace: Pace,
}

impl Sweep {
    pub fn restart_scan(&mut self) {
        self.scan = None;
    }

    pub fn restart_survey(&mut self) {
        self.survey = self.survey.take().map(|_| (0, Scan::start()));
    }
}

impl Guard {
    pub(in crate::commands) fn begin_survey(&mut self) {
        self.engine.set_indexed(false);
        self.purging.sweep.survey = Some((0, Scan::start()));
    }

    /// When `sweep` must next run.
    #[inline]
    pub(in crate::commands) fn next_sweep(
        &self,
        may_write: impl Fn() -> bool,
        now: Ms,
    ) -> Option<Ms> {
        let (records, sweep) = (&self.purging.records, &self.purging.sweep);
        let may_delete = || self.leads() && !self.is_importing();
        let is_urgent = !records.are_current(&self.engine)
            || (records.has_litter() || self.engine.needs_drain()) && may_delete();
        let needs_scan = sweep.survey.is_some() || self.engine.needs_scan() && may_delete();
        let due = if is_urgent {
            now
        } else {
            sweep.pace.rests_until
        };
        ((is_urgent || needs_scan) && may_write()).then_some(due)
    }

    pub(in crate::commands) fn sweep(&mut self, server: &mut Server) {
        let now = self.now();
        if self
            .next_sweep(|| !server.writes_paused(), now.steady)
            .is_none()
        {
            return;
        }
        // An import would bring keys behind any cursor.
        let may_delete = self.leads() && !self.is_importing();
        if may_delete {
            let keys = &mut AnyKey::new(server, &self.engine, &self.cluster);
            self.engine.drain_some(keys, now);
        }
        if self.purging.sweep.pace.rests_until <= now.steady {
            let mut pace = std::mem::take(&mut self.purging.sweep.pace);
            pace.work(now.steady, || {
                self.survey_some(server) | (may_delete && self.scan_some(server))
            });
            self.purging.sweep.pace = pace;
        }
        self.keep_records(server);
    }

    fn keep_records(&mut self, server: &mut Server) {
        let (leads, is_importing) = (self.leads(), self.is_importing());
        let records: &mut Records = &mut self.purging.records;
        if !leads {
            return records.forget_changes(&mut self.engine);
        }
        records.update_some(RECORDS_PER_TICK, &mut self.engine, server);
        if !is_importing {
            let serves = |name: &[u8]| self.cluster.as_ref().is_none_or(|it| it.serves(name));
            records.remove_some(RECORDS_PER_TICK, serves, server);
        }
    }

    /// False if there was nothing to do.
    fn scan_some(&mut self, server: &mut Server) -> bool {
        let now = self.now();
        let sweep = &mut self.purging.sweep;
        if sweep.scan.is_none() {
            let scan = self.engine.begin_scan(sweep.next_db);
            sweep.scan = scan.map(|scan| (scan, Some(Scan::start())));
        }
        let Some((scan, cursor)) = &mut sweep.scan else {
            return false;
        };
        let db = scan.db;
        let Some(walk) = cursor else {
            if self.engine.end_scan(*scan) {
                (sweep.scan, sweep.next_db) = (None, db + 1);
            }
            return true;
        };
        let mut names = Vec::new();
        if !(server.select(db) && (0..BUCKETS_PER_STEP).all(|_| walk.step(server, &mut names))) {
            *cursor = None;
        }
        let keys = &mut AnyKey::new(server, &self.engine, &self.cluster);
        for owned in &names {
            let key = Key {
                db,
                name: owned.as_ref(),
            };
            if self.engine.may_sweep(key)
                && keys.serves(key)
                && keys.server.is_as_long_as(owned, HEADER_LEN)
            {
                self.engine.sweep_key(key, keys, now);
            }
        }
        true
    }

    /// False if there was nothing to do.
    fn survey_some(&mut self, server: &mut Server) -> bool {
        let Some((db, mut walk)) = self.purging.sweep.survey.take() else {
            return false;
        };
        if !server.select(db) {
            self.engine.set_indexed(true);
            return true;
        }
        let mut names = Vec::new();
        let has_more = (0..BUCKETS_PER_STEP).all(|_| walk.step(server, &mut names));
        self.purging.sweep.survey = Some(if has_more {
            (db, walk)
        } else {
            (db + 1, Scan::start())
        });
        names.iter().for_each(|name| self.meet(server, name, None));
        true
    }
}
