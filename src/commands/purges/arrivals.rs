//! Entries and records that come from a file, a primary or another node.

use super::{Purging, records::Place};
use crate::{
    commands::{
        Guard,
        keyspace::{self, AnyKey, decode},
    },
    engine::{
        Key,
        entry::{Found, HEADER_LEN},
        ids::is_of_release_0_1,
        purges::{Purge, Stamp, record},
    },
    host::{Arg, KeyEvent, Server, ServerInfo},
};

/// What a load in progress has met.
#[derive(Default)]
pub struct Load {
    /// They are read at its end, since a load may fill databases that are out of sight until then.
    records: Vec<Place>,
    /// Other than those of release 0.1.0.
    has_entries: bool,
}

impl Purging {
    pub fn begin_load(&mut self) {
        self.load = Some(Load::default());
        self.restart_scan();
    }
}

impl Guard {
    /// Call before relying on the tag index or on records. Until then a lone primary spares other
    /// clients the cost, and only `RESTORE` can bring it tags unseen.
    #[inline]
    pub(in crate::commands) fn watch_keys(&mut self, server: &Server) {
        if !std::mem::replace(&mut self.purging.is_watching, true) {
            server.watch_keys::<Self>();
            let calls = ServerInfo::section(c"commandstats");
            let has_run = |name| calls.field(&format!("cmdstat_{name}")).is_some();
            if ["restore", "restore-asking", "config|resetstat"]
                .into_iter()
                .any(has_run)
            {
                self.begin_survey();
            }
        }
    }

    #[inline]
    pub(in crate::commands) fn follow_key(
        &mut self,
        server: &mut Server,
        event: KeyEvent,
        name: &Arg,
    ) {
        let is_gone = matches!(event, KeyEvent::Evicted | KeyEvent::Removed);
        if is_gone && self.engine.has_purges() && Place::is_named_like(name.as_ref()) {
            let place = keyspace::key(server, name).ok().and_then(Place::of);
            if let Some(place) = place.filter(|&place| self.purging.records.is_own(place)) {
                self.purging.records.lose(place);
                self.restart.lost_record();
                self.now();
            }
        }
        // On a primary, most of these are other clients' own `SET … EX`.
        let is_local = event == KeyEvent::Written && self.leads() && !self.is_importing();
        if !is_gone && !is_local {
            self.meet(server, name, Some(event));
        }
    }

    /// Takes in a key of the selected database. With no event, it has been here all along.
    pub(super) fn meet(&mut self, server: &mut Server, name: &Arg, event: Option<KeyEvent>) {
        let Ok(key) = keyspace::key(server, name) else {
            return;
        };
        if Place::is_named_like(key.name)
            && let Some(place) = Place::of(key)
        {
            match &mut self.purging.load {
                Some(load) => load.records.push(place),
                None => self.meet_record(server, place),
            }
        } else if !self.follower_records.meet(key) && server.is_as_long_as(name, HEADER_LEN) {
            self.meet_entry(server, name, key, event);
        }
    }

    fn meet_entry(&mut self, server: &Server, name: &Arg, key: Key, event: Option<KeyEvent>) {
        server.glance(name, |stored| {
            let (Found::Entry(header), tags) = (decode(stored).0, keyspace::tags(stored)) else {
                return;
            };
            if let Some(load) = &mut self.purging.load {
                load.has_entries |= !is_of_release_0_1(header.generation);
            }
            if event.is_some() && self.leads() {
                let now = self.now();
                if event == Some(KeyEvent::Renamed) {
                    self.engine.renamed(key, &header, now);
                }
                self.engine.arrived(key, &header, tags, now);
            } else {
                self.engine.index(key, tags);
            }
        });
    }

    fn meet_record(&mut self, server: &mut Server, place: Place) {
        let record = read_record(server, place);
        if !self.leads() {
            return self.follow_record(place, record);
        }
        if !self.purging.records.is_own(place) {
            // It has come with a slot, whose entries its node may not have swept.
            self.purging.records.disown(place);
            let now = self.now();
            if let Some((purge, _)) = record {
                self.engine.adopt_purge(purge, now);
            }
        }
    }

    fn follow_record(&mut self, place: Place, record: Option<(Purge, Stamp)>) {
        (self.purging.records).follow(place, record.as_ref().map(|&(_, stamp)| stamp));
        self.engine.follow_purge(place.id, record);
    }

    pub(in crate::commands) fn end_load(&mut self, server: &mut Server) {
        let load = self.purging.load.take().unwrap_or_default();
        self.purging.records.forget_changes(&mut self.engine);
        for &place in &load.records {
            self.follow_record(place, read_record(server, place));
        }
        if self.purging.is_primary {
            self.engine.take_over_purges();
        }
        let now = self.now();
        for purge in self.restart.distrusted(server, load.has_entries) {
            let keys = &mut AnyKey::new(server, &self.engine, &self.cluster);
            _ = self.engine.purge(&purge, keys, now);
        }
        if self.engine.has_purges() || self.engine.totals().tag_members > 0 {
            self.watch_keys(server);
        }
    }
}

fn read_record(server: &Server, place: Place) -> Option<(Purge, Stamp)> {
    let (db, name) = place.open(server);
    server.glance(&name, |stored| record::decode(db, stored.ok()??))
}
