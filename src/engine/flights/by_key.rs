//! Finds the flights of a key. Many small tables, since growing one large one would stall the server.

use std::collections::{HashMap, hash_map::Entry};

use foldhash::fast::FixedState;
use smallvec::SmallVec;

use crate::engine::{
    ids::{Fingerprint, FlightId},
    scrap::Scrap,
};

const TABLES: usize = 64;

pub type Ids = SmallVec<[FlightId; 2]>;

/// Fingerprints are secret already, and a fixed hash lets a simulation replay.
pub struct ByKey([HashMap<Fingerprint, Ids, FixedState>; TABLES]);

impl Default for ByKey {
    fn default() -> Self {
        Self(std::array::from_fn(|_| HashMap::default()))
    }
}

impl ByKey {
    #[inline]
    pub fn get(&self, key: Fingerprint) -> &[FlightId] {
        self.0[table_of(key)].get(&key).map_or(&[], |ids| ids)
    }

    pub fn insert(&mut self, key: Fingerprint, id: FlightId) {
        self.0[table_of(key)].entry(key).or_default().push(id);
    }

    pub fn remove(&mut self, key: Fingerprint, id: FlightId) {
        if let Entry::Occupied(mut ids) = self.0[table_of(key)].entry(key) {
            ids.get_mut().retain(|other| *other != id);
            if ids.get().is_empty() {
                ids.remove();
            }
        }
    }

    /// Gives back the room that a flood took.
    pub fn tidy(&mut self) {
        for table in &mut self.0 {
            if table.capacity() > 16 + 4 * table.len() {
                table.shrink_to_fit();
            }
        }
    }

    pub fn scrap(self, scrap: &mut Scrap) {
        scrap.add(self.0.into_iter().flatten());
    }
}

fn table_of(key: Fingerprint) -> usize {
    key.of_name as usize % TABLES
}
