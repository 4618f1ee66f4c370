//! The origin budget of one policy: loads at once, loads a second, and whose turn it is.
//!
//! Lane 0 has `MAXLOADS` slots. Once they are used, each depth has a lane with a reserve. In a lane,
//! flights with blocked readers and the [`Places`] of readers that do not block go in order of arrival. When the turn
//! comes to a place, it is *called*: a slot stands idle until its reader is back or overdue. So that
//! absent readers waste little, they hold at most a quarter of the slots and every other turn.

use std::collections::BTreeSet;

use super::{
    greed::Greed,
    line::{Asker, Scope},
    places::{Claim, Places},
    rate::Rate,
    settings::Rules,
    stats::FIRST_HINT,
};
use crate::engine::{
    ids::{ClientId, Depth, FlightId, Turn},
    time::{Ms, SECOND, set_membership},
};

const MAX_CALLED: u64 = 16;
/// Of those ahead of a reader, for its hint.
const MAX_COUNTED: usize = 64;
/// What hints grow to while no load begins.
const STUCK_HINT: Ms = 20;

pub struct Admission {
    pub lane: Depth,
    /// The slot was kept for this reader.
    pub was_called: bool,
}

pub enum Refusal {
    /// The reader may keep a place.
    Full,
    /// Its connection has more than its share. Of `RATE`, it can tell for how long.
    Greedy(Option<Ms>),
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
    pub places: Places,
    rate: Rate,
    greed: Greed,
    last_begun_at: Ms,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            lanes: vec![Lane::default()],
            places: Places::default(),
            rate: Rate::default(),
            greed: Greed::default(),
            last_begun_at: 0,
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

    /// Finds a slot that is free for this reader. `is_queued` says that its key's flight is.
    pub fn admit(
        &mut self,
        rules: &Rules,
        claim: &Claim,
        is_queued: bool,
        now: Ms,
    ) -> Result<Admission, Refusal> {
        self.rate.see(claim.key, now);
        let hogs_rate = claim.depth == 0
            && (rules.rate).is_some_and(|rate| self.rate.has_enough(rate, claim.client, now));
        let hogs_slots = claim.depth == 0
            && rules.max_loads.is_some_and(|max| {
                let free = max.saturating_sub(self.lanes[0].loads);
                self.greed.has_enough(claim.client, free, max, now)
            });
        let is_greedy = hogs_rate || hogs_slots;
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
            let frees_at = self.rate.frees_at().filter(|_| hogs_rate);
            Refusal::Greedy(frees_at.map(|at| at - now))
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
            let overdue_at = |&asker| self.places.line.expects(Scope::Lane(lane), asker, now);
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
    pub fn begin(&mut self, rules: &Rules, claim: &Claim, now: Ms) {
        self.last_begun_at = now;
        if let Some(rate) = rules.rate {
            self.rate.begin(rate, claim.key, claim.client, now);
        }
    }

    pub fn occupy(&mut self, lane: Depth, client: ClientId) {
        self.greed.add_load(client);
        self.lane(lane).loads += 1;
    }

    pub fn vacate(&mut self, lane: Depth, client: ClientId) {
        self.greed.remove_loads(client, 1);
        self.lane(lane).loads -= 1;
    }

    pub fn is_full(&mut self, rules: &Rules, lane: Depth) -> bool {
        self.lane(lane).loads >= slots(rules, lane)
    }

    /// When a reader that found no room for a key should ask again, if loads are `typical`. The
    /// last ones may not have been, so at most as long again as the key has waited. But
    /// when the queue has stopped moving, asking often is of no use.
    pub fn hint(&mut self, rules: &Rules, key: u64, typical: Ms, now: Ms) -> Ms {
        if self.rate_room(rules, now) == 0
            && let Some(at) = self.rate.frees_at()
        {
            return at - now;
        }
        let place = self.places.line.get(Scope::Lane(0), Asker::Key(key));
        let (turn, waited) = place.map_or((Turn::MAX, 0), |place| (place.turn, now - place.since));
        let blocked = self.lanes[0].blocked.range(..(turn, 0)).map(drop);
        let ahead = blocked.chain(self.places.line.ahead_of(Scope::Lane(0), turn));
        // Early is cheap, but late leaves a slot idle.
        let half_way = typical * (ahead.take(MAX_COUNTED).count() as u64 + 1) / 2 / slots(rules, 0);
        let stuck = ((now - self.last_begun_at) / 4).clamp(1, STUCK_HINT);
        half_way.min(waited.clamp(FIRST_HINT, SECOND)).max(stuck)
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

        let (scope, line) = (Scope::Lane(depth), &mut self.places.line);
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
