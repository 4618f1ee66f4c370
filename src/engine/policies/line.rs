//! The places of readers that were refused and do not block: pollers, batches and refreshes.
//!
//! Room has to stand idle for such a reader until it asks again, and most never do. So a first
//! refusal is only noted. The second puts the reader in line, at the turn of the first, and it
//! stays there for about as long as it took to come back.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::{
    ids::{ClientId, Depth, Turn},
    time::{Deadlines, Ms, SECOND},
};

/// A place's share of the three indexes.
pub const PLACE_BYTES: usize = 280;
/// How long a place is remembered after its last ask.
const MEMORY: Ms = 3 * SECOND;
/// The longest that a slot is kept for a reader, unless it was told to stay away for longer.
const PATIENCE: Ms = SECOND + SECOND / 2;
/// A reader that comes back for a key later than this after its hint is taken for a new one.
const PATIENCE_AT_KEY: Ms = 300;
/// How long a reader must have asked for a key before its next lease is kept from others.
const PASSED_OVER: Ms = 100;
/// Stored fills that a reader must miss before it is taken to be passed over, and not to have left.
const MISSED_FILLS: u8 = 3;
/// For the network and the reader's scheduler.
const SLACK: Ms = 50;

/// What a place is for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// Room in the budget.
    Lane(Depth),
    /// The next lease of a key that is invalidated faster than it loads.
    Key(u64),
}

/// How a reader is recognised when it comes back.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Asker {
    /// Whoever asks for this key.
    Key(u64),
    Connection(ClientId),
    /// The batches of a connection, which cannot turn to `WAIT` as its other reads can.
    Batches(ClientId),
}

impl Asker {
    const FIRST: Self = Self::Key(0);
}

#[derive(Clone, Copy)]
pub struct Place {
    pub turn: Turn,
    pub since: Ms,
    /// The connection that asked first.
    pub by: Asker,
    asked_at: Ms,
    /// The last that it was given.
    pub hint: Ms,
    renewals: u32,
    missed_fills: u8,
    expected_until: Ms,
}

impl Place {
    pub fn new(turn: Turn, by: Asker, hint: Ms, now: Ms) -> Self {
        Self {
            turn,
            since: now,
            by,
            asked_at: now,
            hint,
            renewals: 0,
            missed_fills: 0,
            expected_until: 0,
        }
    }
}

#[derive(Default)]
pub struct Line {
    places: BTreeMap<(Scope, Asker), Place>,
    /// Those that have asked twice. One that is no longer expected leaves when it is next seen.
    order: BTreeSet<(Scope, Turn, Asker)>,
    forgetting: Deadlines<(Scope, Asker)>,
}

impl Line {
    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    pub fn get(&self, scope: Scope, asker: Asker) -> Option<&Place> {
        self.places.get(&(scope, asker))
    }

    /// Notes a first refusal. Without room, it replaces the oldest place that is not in line.
    pub fn note(&mut self, scope: Scope, asker: Asker, place: Place, max_places: usize) {
        if self.len() >= max_places
            && let Some((_, (scope, oldest))) = self.forgetting.first()
            && self.expects(scope, oldest, place.asked_at).is_none()
        {
            self.leave(scope, oldest);
        }
        if self.len() < max_places && self.get(scope, asker).is_none() {
            self.insert(scope, asker, place);
        }
    }

    /// Puts a reader that was refused again in line, and says how often it has been. `None` if it is
    /// not known.
    pub fn renew(&mut self, scope: Scope, asker: Asker, hint: Ms, now: Ms) -> Option<u32> {
        let mut place = self.leave(scope, asker)?;
        let gap = now - std::mem::replace(&mut place.asked_at, now);
        let late_by = gap.saturating_sub(std::mem::replace(&mut place.hint, hint));
        if matches!(scope, Scope::Key(_)) && late_by > PATIENCE_AT_KEY {
            return None;
        }
        place.renewals = place.renewals.saturating_add(1);
        if matches!(scope, Scope::Lane(_)) || now >= place.since + PASSED_OVER {
            place.expected_until = now + (gap + gap / 2).min(PATIENCE).max(hint) + SLACK;
            self.order.insert((scope, place.turn, asker));
        }
        self.insert(scope, asker, place);
        Some(place.renewals)
    }

    pub fn leave(&mut self, scope: Scope, asker: Asker) -> Option<Place> {
        let place = self.places.remove(&(scope, asker))?;
        self.order.remove(&(scope, place.turn, asker));
        self.forgetting
            .set(place.asked_at + MEMORY, (scope, asker), false);
        Some(place)
    }

    /// The key has a value, so its readers will not be back unless it is invalidated first.
    pub fn key_was_filled(&mut self, key: u64) {
        let of_key = self.places.range_mut((Scope::Key(key), Asker::FIRST)..);
        for (_, place) in of_key.take_while(|((scope, _), _)| *scope == Scope::Key(key)) {
            if place.expected_until > 0 && place.missed_fills < MISSED_FILLS {
                (place.expected_until, place.missed_fills) = (0, place.missed_fills + 1);
            }
        }
    }

    /// Until when the reader is awaited, if it still is.
    pub fn expects(&self, scope: Scope, asker: Asker, now: Ms) -> Option<Ms> {
        let until = self.get(scope, asker)?.expected_until;
        (now < until).then_some(until)
    }

    /// The first reader in line that is still expected, other than those to `skip`.
    pub fn first(&mut self, scope: Scope, skip: &[Asker], now: Ms) -> Option<(Turn, Asker)> {
        loop {
            let &(_, turn, asker) = (self.order.range((scope, 0, Asker::FIRST)..))
                .take_while(|(of, ..)| *of == scope)
                .find(|(.., asker)| !skip.contains(asker))?;
            if self.expects(scope, asker, now).is_some() {
                return Some((turn, asker));
            }
            self.order.remove(&(scope, turn, asker));
        }
    }

    pub fn ahead_of(&self, scope: Scope, turn: Turn) -> impl Iterator<Item = ()> {
        let ahead = (scope, 0, Asker::FIRST)..(scope, turn, Asker::FIRST);
        self.order.range(ahead).map(drop)
    }

    pub fn tidy(&mut self, now: Ms) {
        while let Some((scope, asker)) = self.forgetting.due(now) {
            self.leave(scope, asker);
        }
    }

    fn insert(&mut self, scope: Scope, asker: Asker, place: Place) {
        self.forgetting
            .set(place.asked_at + MEMORY, (scope, asker), true);
        self.places.insert((scope, asker), place);
    }
}
