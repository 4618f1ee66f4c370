//! Purges, and what they must and must not do to entries and to loads.

use std::collections::BTreeMap;

use rand::Rng;
use redis_guard::engine::{
    MINUTE, Ms,
    entry::{Found, State, Tag, tag},
    ids::PurgeId,
    purges::{Purge, Scope},
};

use crate::{
    ensure,
    model::{Row, Version},
    successors::Snapshot,
    sweeps::Sweep,
    world::{Checked, Sabotage, World},
};

const TAGS: u8 = 4;
/// Each is a step of the sweep, so a purge with these too takes it more than one tick.
const UNUSED_TAGS: u32 = 800;

#[derive(Default)]
pub struct Purges {
    /// All that this primary has acknowledged, and when.
    pub log: Vec<(Ms, Purge)>,
    pub records: BTreeMap<PurgeId, Vec<u8>>,
    pub sweep: Sweep,
    pub snapshot: Snapshot,
}

/// The least that purges have done to an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doom {
    /// A soft purge met it when it was not usable anyway.
    Touched,
    Stale,
    Gone,
}

/// What purges have done to a row's key.
#[derive(Clone, Copy, Default)]
pub struct Fate {
    /// With the generation that it applies to.
    doom: Option<(u64, Doom)>,
    /// `LAG` may count a purge from as late as this, when the entry was last read or swept.
    pub stirred_at: Ms,
    /// The length of the log after the last soft purge of an entry here.
    pub softened: usize,
}

/// A loader's view of the purges: how many came before it, and its row's fate then.
#[derive(Clone, Copy)]
pub struct Outset {
    at: Ms,
    purges: usize,
    stirred_at: Ms,
}

/// What purges mean for a fill or a late put.
pub struct Overtaken {
    pub is_fenced: bool,
    pub is_softened: bool,
    /// The server may err on the safe side.
    pub is_in_doubt: bool,
}

impl Row {
    /// What a version was built from. That changes now and then, and is often nothing.
    pub fn tags(&self, version: Version) -> Vec<Tag> {
        let bits = tag(&[&self.name[..], &(version / 5).to_le_bytes()].concat());
        let carried = (0..TAGS).filter(|&it| bits[usize::from(it)] < 70);
        carried.map(|it| tag(&[it])).collect()
    }

    pub fn doom(&self) -> Option<Doom> {
        let (generation, doom) = self.fate.doom?;
        let (stored, _) = self.stored.0.as_ref()?;
        (Found::decode(stored).0.generation() == Some(generation)).then_some(doom)
    }
}

pub fn covers(purge: &Purge, name: &[u8], tags: &[Tag]) -> bool {
    match &purge.scope {
        Scope::Prefix(prefix) => name.starts_with(prefix),
        Scope::Tags(purged) => tags.iter().any(|it| purged.binary_search(it).is_ok()),
        Scope::Tagged => !tags.is_empty(),
        Scope::Restored => true,
    }
}

/// Whether a key that is seen like this has met its doom.
pub fn has_met(doom: Doom, found: Found, wall: Ms) -> bool {
    match doom {
        Doom::Touched => true,
        Doom::Stale => matches!(found.state(wall), State::Stale | State::Unusable),
        Doom::Gone => found.generation().is_none(),
    }
}

impl World {
    pub fn purge_or_the_like(&mut self) -> Checked {
        match self.rng.random_range(0..120) {
            0..24 => self.purge()?,
            24..44 => self.put_late()?,
            44..48 => self.migrate()?,
            48..50 => self.fail_over()?,
            50..53 => self.save(),
            53..54 => self.crash()?,
            _ => self.sweep()?,
        }
        self.keep_records();
        Ok(())
    }

    /// Changes the rows that something was built from, and purges it.
    pub fn purge(&mut self) -> Checked {
        let (scope, is_soft) = (self.any_scope(), self.rng.random_bool(0.3));
        let purge = Purge {
            db: 0,
            scope,
            is_soft,
        };
        self.purges.log.push((self.now, purge.clone()));
        for row in 0..self.rows.len() {
            if !is_soft {
                self.change_row(row, &purge);
            }
            self.condemn(row, &purge, self.clocks().wall);
        }
        self.sweeping(|engine, keys, now| _ = engine.purge(&purge, keys, now).unwrap())
    }

    fn any_scope(&mut self) -> Scope {
        match self.rng.random_range(0..10) {
            0..3 => {
                let prefix = self.pick(&["", "g", "g:", "g:3", "g:6", "m:1", "s:", "s:2", "x"]);
                Scope::Prefix(prefix.as_bytes().into())
            }
            3 => Scope::Tagged,
            _ => {
                let mut tags = Vec::from([0, 1].map(|_| tag(&[self.rng.random_range(0..=TAGS)])));
                if self.purges.sweep.is_surveying() && self.rng.random_bool(0.1) {
                    tags.extend((0..UNUSED_TAGS).map(|it| tag(&it.to_le_bytes())));
                }
                tags.sort_unstable();
                tags.dedup();
                Scope::Tags(tags.into())
            }
        }
    }

    /// Commits a version whose only invalidation is the purge, if that is enough for it.
    fn change_row(&mut self, index: usize, purge: &Purge) {
        let (is_prefix, clocks) = (matches!(purge.scope, Scope::Prefix(_)), self.clocks());
        let row = &mut self.rows[index];
        let existed = row.history[row.latest()].1;
        // Only a prefix purge tells the gate of an insert.
        let is_covered = |version: Version| {
            covers(purge, &row.name, &row.tags(version))
                && (is_prefix || row.history[version].1 == existed)
        };
        if (row.acknowledged..=row.latest()).all(is_covered)
            && row.stored.read(clocks).0 != Found::Plain
        {
            let exists = existed ^ (is_prefix && self.rng.random_bool(0.4));
            row.history.push((self.now, exists));
            row.acknowledged = row.latest();
        }
    }

    /// Notes what a purge at that time does to the row's entry.
    pub fn condemn(&mut self, index: usize, purge: &Purge, wall: Ms) {
        let clocks = self.clocks();
        let row = &mut self.rows[index];
        let found @ Found::Entry(header) = row.stored.read(clocks).0 else {
            return;
        };
        let before = row.doom();
        if !covers(purge, &row.name, row.stored.tags()) || before == Some(Doom::Gone) {
            return;
        }
        let doom = match found.state(wall) {
            _ if !purge.is_soft => Doom::Gone,
            State::Unusable => Doom::Touched,
            _ if header.usable_until <= header.fresh_until => Doom::Gone,
            _ => Doom::Stale,
        };
        row.epoch += u64::from(doom == Doom::Gone);
        row.fate = Fate {
            doom: Some((header.generation, doom.max(before.unwrap_or(doom)))),
            stirred_at: self.now,
            softened: match purge.is_soft {
                true => self.purges.log.len(),
                false => row.fate.softened,
            },
        };
    }

    /// What a command finds in the row's key.
    pub fn see(&mut self, index: usize) -> Result<Found, String> {
        let (clocks, row) = (self.clocks(), &self.rows[index]);
        let (stored, doom) = (row.stored.read(clocks).0, row.doom());
        let found = match self.sabotage {
            Some(Sabotage::BlindReads) => stored,
            _ => (self.engine).see(row.key(), stored, row.stored.tags(), || clocks.steady),
        };
        match doom {
            Some(doom) => {
                ensure!(
                    has_met(doom, found, clocks.wall),
                    "a purged entry of row {index} is seen as {found:?}, and not {doom:?}"
                );
                self.rows[index].fate.stirred_at = self.now;
            }
            None => {
                ensure!(found == stored, "an unpurged entry of row {index} is lost");
            }
        }
        Ok(found)
    }

    pub fn outset(&self, row: usize) -> Outset {
        Outset {
            at: self.now,
            purges: self.purges.log.len(),
            stirred_at: self.rows[row].fate.stirred_at,
        }
    }

    /// For a value with these tags, whose view is `lag` older than its outset.
    pub fn overtaken(&self, row: usize, tags: &[Tag], outset: Outset, lag: Ms) -> Overtaken {
        let row = &self.rows[row];
        let is_lagged = |at: Ms| lag > 0 && at + lag >= outset.at;
        let mut overtaken = Overtaken {
            is_fenced: false,
            is_softened: row.fate.softened > outset.purges,
            is_in_doubt: is_lagged(outset.stirred_at),
        };
        for (number, (at, purge)) in self.purges.log.iter().enumerate().rev() {
            let is_later = number >= outset.purges;
            if !is_later && !is_lagged(*at) {
                break;
            }
            // The server need not remember what it was about.
            overtaken.is_in_doubt |= at + MINUTE < self.now;
            if covers(purge, &row.name, tags) {
                overtaken.is_softened |= purge.is_soft;
                overtaken.is_fenced |= !(purge.is_soft && is_later);
            }
        }
        overtaken
    }
}
