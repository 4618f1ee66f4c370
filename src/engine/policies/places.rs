//! Which places in the [`Line`] a refused reader gets, and when it gives them up.

use super::line::{Asker, Line, Place, Scope};
use crate::engine::{
    ids::{ClientId, Depth, LoadId, Turn},
    time::Ms,
};

/// Keys that get a place through one connection between two of its turns, so that a flood of new
/// keys cannot push out the places of others.
const NEW_KEYS_PER_TURN: u32 = 8;

/// A reader that wants to load.
#[derive(Clone, Copy)]
pub struct Claim {
    pub key: u64,
    pub client: ClientId,
    pub depth: Depth,
    pub batch: Option<LoadId>,
}

impl Claim {
    pub fn connection(&self) -> Asker {
        match self.batch {
            Some(_) => Asker::Batches(self.client),
            None => Asker::Connection(self.client),
        }
    }

    pub(super) fn lanes(&self) -> impl Iterator<Item = Depth> + use<> {
        std::iter::once(0).chain((self.depth > 0).then_some(self.depth))
    }
}

#[derive(Default)]
pub struct Places {
    pub(super) line: Line,
    /// A batch takes one place, however many of its keys are refused.
    last_refused_batch: Option<LoadId>,
}

impl Places {
    /// Keeps a place for a reader that found no room and will not block. `new` is for its first.
    pub fn keep(&mut self, claim: &Claim, mut new: Place, max_places: usize) {
        let (key, hint, now) = (Asker::Key(claim.key), new.hint, new.since);
        if claim.batch.is_some() && self.last_refused_batch == claim.batch {
            return;
        }
        self.last_refused_batch = claim.batch;
        // Its wait for the key's next lease counts here too.
        let at_key = self.line.get(Scope::Key(claim.key), claim.connection());
        new.turn = at_key.map_or(new.turn, |place| place.turn);
        for scope in claim.lanes().map(Scope::Lane) {
            if self.line.renew(scope, key, hint, now).is_some() {
                continue;
            }
            // A connection that is refused a new key each time keeps asking too.
            let new_keys = self.line.renew(scope, claim.connection(), hint, now);
            if new_keys.is_none() {
                self.line.note(scope, claim.connection(), new, max_places);
            }
            if new_keys < Some(NEW_KEYS_PER_TURN) {
                self.line.note(scope, key, new, max_places);
            }
        }
    }

    /// Keeps the turn of a waiter that ran out of time, in case its key is asked for again.
    pub fn keep_turn(&mut self, key: u64, place: Place, max_places: usize) {
        self.line
            .note(Scope::Lane(0), Asker::Key(key), place, max_places);
    }

    /// Gives up the places of a reader that now loads or blocks, and returns its key's turn.
    pub fn leave(&mut self, claim: &Claim) -> Option<Turn> {
        if self.line.is_empty() {
            return None;
        }
        self.line.leave(Scope::Key(claim.key), claim.connection());
        let turns = claim.lanes().filter_map(|lane| {
            let place = self.line.leave(Scope::Lane(lane), Asker::Key(claim.key));
            // Clients ask on a shared connection first, and then block on another.
            let connection = place.map_or(claim.connection(), |place| place.by);
            for asker in [claim.connection(), connection] {
                self.line.leave(Scope::Lane(lane), asker);
            }
            Some(place?.turn)
        });
        turns.min()
    }

    /// The connection for which the key's next lease is kept, and until when.
    pub fn key_kept_for(&mut self, key: u64, now: Ms) -> Option<(Asker, Ms)> {
        let (_, asker) = self.line.first(Scope::Key(key), &[], now)?;
        Some((asker, self.line.expects(Scope::Key(key), asker, now)?))
    }

    /// Keeps a reader's place for the next lease of a key that is invalidated faster than it loads.
    /// A fenced fill answers only readers that block, so the others each need a lease of their own.
    pub fn keep_at_key(&mut self, claim: &Claim, new: Place, is_outpaced: bool, max_places: usize) {
        let (scope, asker) = (Scope::Key(claim.key), claim.connection());
        if self.line.renew(scope, asker, new.hint, new.since).is_none() && is_outpaced {
            self.line.note(scope, asker, new, max_places);
        }
    }

    pub fn key_was_filled(&mut self, key: u64) {
        self.line.key_was_filled(key);
    }
}
