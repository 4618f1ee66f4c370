//! The origin budget of one policy: loads at once, loads a second, and whose turn it is.
//!
//! Lane 0 has `MAXLOADS` slots. Once they are used, each depth has a lane with a reserve. In a lane,
//! flights with blocked readers and the places in [`Line`] go in order of arrival. When the turn
//! comes to a place, it is *called*: a slot stands idle until its reader is back or overdue. So that
//! absent readers waste little, they hold at most a quarter of the slots and every other turn.

use std::collections::BTreeSet;

use super::{
    greed::Greed,
    line::{Asker, Line, Place, Scope},
    rate::Rate,
    settings::Rules,
    stats::FIRST_HINT,
};
use crate::engine::{
    ids::{ClientId, Depth, FlightId, LoadId, Turn},
    time::{Ms, SECOND, set_membership},
};

const MAX_CALLED: u64 = 16;
/// Keys that get a place through one connection between two of its turns, so that a flood of new
/// keys cannot push out the places of others.
const NEW_KEYS_PER_TURN: u32 = 8;
/// Of those ahead of a reader, for its hint.
const MAX_COUNTED: usize = 64;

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

    fn lanes(&self) -> impl Iterator<Item = Depth> + use<> {
        std::iter::once(0).chain((self.depth > 0).then_some(self.depth))
    }
}

pub struct Admission {
    pub lane: Depth,
    /// The slot was kept for this reader.
    pub was_called: bool,
}

pub enum Refusal {
    /// The reader may keep a place.
    Full,
    /// Its connection has more than its share.
    Greedy,
}

struct Room {
    for_called: bool,
    for_others: u64,
}

#[derive(Default)]
struct Lane {
    loads: u64,
    blocked: BTreeSet<(Turn, FlightId)>,
    called: Vec<Asker>,
    last_turn_was_called: bool,
}

pub struct Budget {
    /// By depth, as far as any has been used. Every queued flight is in the first.
    lanes: Vec<Lane>,
    line: Line,
    rate: Rate,
    greed: Greed,
    /// A batch takes one place, however many of its keys are refused.
    last_refused_batch: Option<LoadId>,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            lanes: vec![Lane::default()],
            line: Line::default(),
            rate: Rate::default(),
            greed: Greed::default(),
            last_refused_batch: None,
        }
    }
}

impl Budget {
    pub fn queued(&self) -> usize {
        self.lanes[0].blocked.len()
    }

    pub fn first_queued(&self) -> Option<FlightId> {
        self.lanes[0].blocked.first().map(|&(_, id)| id)
    }

    pub fn places(&self) -> usize {
        self.line.len()
    }

    pub fn tidy(&mut self, now: Ms) {
        self.line.tidy(now);
    }

    /// Finds a slot that is free for this reader. `is_queued` says that its key's flight is.
    pub fn admit(
        &mut self,
        rules: &Rules,
        claim: &Claim,
        is_queued: bool,
        now: Ms,
    ) -> Result<Admission, Refusal> {
        self.rate.see(claim.key, now);
        let is_greedy = claim.depth == 0
            && rules.max_loads.is_some_and(|max| {
                let free = max.saturating_sub(self.lanes[0].loads);
                self.greed.has_enough(claim.client, free, max, now)
            });
        let admission = claim.lanes().find_map(|lane| {
            let room = self.call(rules, lane, now);
            let Lane {
                blocked, called, ..
            } = self.lane(lane);
            let is_own = |asker| [Asker::Key(claim.key), claim.connection()].contains(asker);
            let was_called = room.for_called && called.iter().any(is_own);
            let ahead = blocked.len() - usize::from(is_queued && lane == 0);
            (was_called || room.for_others > ahead as u64 && !is_greedy)
                .then_some(Admission { lane, was_called })
        });
        admission.ok_or(if is_greedy {
            Refusal::Greedy
        } else {
            Refusal::Full
        })
    }

    /// The queued flight whose turn it is, and its lane. Otherwise, when that may change by itself.
    pub fn next_turn(&mut self, rules: &Rules, now: Ms) -> Result<(FlightId, Depth), Option<Ms>> {
        let mut changes_at = rules.rate.and_then(|rate| {
            let is_short = self.rate.room(rate, now) <= 2 * MAX_CALLED;
            self.rate.frees_at().filter(|_| is_short)
        });
        for lane in 0..self.lanes.len() as Depth {
            let Some(&(_, id)) = self.lane(lane).blocked.first() else {
                continue;
            };
            if self.call(rules, lane, now).for_others > 0 {
                return Ok((id, lane));
            }
            let called = &self.lanes[usize::from(lane)].called;
            let overdue_at = |&asker| self.line.expects(Scope::Lane(lane), asker, now);
            changes_at = called.iter().filter_map(overdue_at).chain(changes_at).min();
        }
        Err(changes_at)
    }

    /// Puts a flight in the queue of each lane in the bit set `lanes`, or takes it out.
    pub fn set_queued(&mut self, turn: Turn, id: FlightId, lanes: u32, is_queued: bool) {
        for depth in (0..=lanes.ilog2() as Depth).filter(|depth| lanes >> depth & 1 == 1) {
            let lane = self.lane(depth);
            set_membership(&mut lane.blocked, (turn, id), is_queued);
            lane.last_turn_was_called &= is_queued;
        }
    }

    /// Counts a new load against `RATE`.
    pub fn begin(&mut self, rules: &Rules, key: u64, now: Ms) {
        if let Some(rate) = rules.rate {
            self.rate.begin(rate, key, now);
        }
    }

    pub fn occupy(&mut self, lane: Depth, client: ClientId) {
        self.greed.add_load(client);
        self.lane(lane).loads += 1;
    }

    pub fn vacate(&mut self, lane: Depth, client: ClientId) {
        self.greed.remove_load(client);
        self.lane(lane).loads -= 1;
    }

    pub fn is_full(&mut self, rules: &Rules, lane: Depth) -> bool {
        self.lane(lane).loads >= slots(rules, lane)
    }

    /// When a reader that found no room for a key should ask again, if loads are `typical`. The
    /// last ones may not have been, so at most as long again as the key has waited.
    pub fn hint(&mut self, rules: &Rules, key: u64, typical: Ms, now: Ms) -> Ms {
        if self.rate_room(rules, now) == 0
            && let Some(at) = self.rate.frees_at()
        {
            return at - now;
        }
        let place = self.line.get(Scope::Lane(0), Asker::Key(key));
        let (turn, waited) = place.map_or((Turn::MAX, 0), |place| (place.turn, now - place.since));
        let blocked = self.lanes[0].blocked.range(..(turn, 0)).map(drop);
        let ahead = blocked.chain(self.line.ahead_of(Scope::Lane(0), turn));
        // Early is cheap, but late leaves a slot idle.
        let half_way = typical * (ahead.take(MAX_COUNTED).count() as u64 + 1) / 2 / slots(rules, 0);
        half_way.clamp(1, waited.clamp(FIRST_HINT, SECOND))
    }

    /// Keeps a place for a reader that found no room and will not block. `new` is for its first.
    pub fn keep_place(&mut self, claim: &Claim, mut new: Place, max_places: usize) {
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
    pub fn leave_line(&mut self, claim: &Claim) -> Option<Turn> {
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
            let gone = [Asker::Key(claim.key), claim.connection(), connection];
            let called = &mut self.lane(lane).called;
            called.retain(|asker| !gone.contains(asker));
            Some(place?.turn)
        });
        turns.min()
    }

    /// How many loads one key may have at once, of which all but the last were invalidated.
    pub fn loads_of_key(rules: &Rules) -> Option<usize> {
        rules.max_loads.map(|max| match max {
            ..4 => 1,
            _ => (max / 8).clamp(2, 8) as usize,
        })
    }

    /// Until when a key has used its share of `RATE`.
    pub fn key_rests_until(&self, rules: &Rules, key: u64, now: Ms) -> Option<Ms> {
        self.rate.key_rests_until(rules.rate?, key, now)
    }

    /// The connection for which the key's next lease is kept, and until when.
    pub fn key_kept_for(&mut self, key: u64, now: Ms) -> Option<(Asker, Ms)> {
        let (_, asker) = self.line.first(Scope::Key(key), &[], now)?;
        Some((asker, self.line.expects(Scope::Key(key), asker, now)?))
    }

    /// Keeps a reader's place for the next lease of a key that is invalidated faster than it loads.
    /// A fenced fill answers only readers that block, so the others each need a lease of their own.
    pub fn keep_place_at_key(
        &mut self,
        claim: &Claim,
        new: Place,
        is_outpaced: bool,
        max_places: usize,
    ) {
        let (scope, asker) = (Scope::Key(claim.key), claim.connection());
        if self.line.renew(scope, asker, new.hint, new.since).is_none() && is_outpaced {
            self.line.note(scope, asker, new, max_places);
        }
    }

    pub fn key_was_filled(&mut self, key: u64) {
        self.line.key_was_filled(key);
    }

    fn lane(&mut self, depth: Depth) -> &mut Lane {
        let depth = usize::from(depth);
        if self.lanes.len() <= depth {
            self.lanes.resize_with(depth + 1, Lane::default);
        }
        &mut self.lanes[depth]
    }

    fn rate_room(&mut self, rules: &Rules, now: Ms) -> u64 {
        (rules.rate).map_or(u64::MAX, |rate| self.rate.room(rate, now))
    }

    /// Calls the places whose turn has come, and says what room the lane has.
    fn call(&mut self, rules: &Rules, depth: Depth, now: Ms) -> Room {
        let quarter = |of: u64| (of / 4).clamp(1, MAX_CALLED);
        let main_called = self.lanes[0].called.len() as u64;
        let main_used = self.lanes[0].loads + main_called.min(quarter(slots(rules, 0)));
        let by_rate = match depth {
            0 => self.rate_room(rules, now),
            _ if main_used < slots(rules, 0) => 0,
            _ => self.rate_room(rules, now).saturating_sub(main_called),
        };
        let by_slots = slots(rules, depth).saturating_sub(self.lane(depth).loads);
        let kept_slots = by_slots.min(quarter(slots(rules, depth)));
        // The last of a second's rate goes in a moment, long before most readers are back.
        let most_called = match by_rate <= rules.rate.map_or(0, quarter) && by_slots > kept_slots {
            true => by_rate,
            false => (kept_slots.min(by_rate)).min(rules.rate.map_or(u64::MAX, quarter)),
        };

        let (scope, line) = (Scope::Lane(depth), &mut self.line);
        let lane = &mut self.lanes[usize::from(depth)];
        lane.called
            .retain(|&asker| line.expects(scope, asker, now).is_some());
        while (lane.called.len() as u64) < most_called
            && let Some((turn, asker)) = line.first(scope, &lane.called, now)
            && (lane.blocked.first())
                .is_none_or(|first| turn < first.0 && !lane.last_turn_was_called)
        {
            lane.called.push(asker);
            lane.last_turn_was_called = true;
        }
        let called = lane.called.len() as u64;
        Room {
            for_called: by_rate.min(by_slots) > 0,
            for_others: (by_rate.saturating_sub(called)).min(by_slots - called.min(kept_slots)),
        }
    }
}

fn slots(rules: &Rules, lane: Depth) -> u64 {
    match (rules.max_loads, lane) {
        (None, _) => u64::MAX,
        (Some(max), 0) => max,
        (Some(max), _) => (max / 4).max(1),
    }
}
