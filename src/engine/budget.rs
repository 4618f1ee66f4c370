//! The origin budget of one policy: loads at once, loads a second, and the queue for them.

use std::collections::{BTreeSet, VecDeque, hash_map::Entry};

use foldhash::HashMap;

use super::{Ms, SECOND, answer::Ticket, settings::Rules};

/// Names one query to the origin. The leases of one `MGET` share theirs.
pub type LoadId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    Now,
    At(Ms),
    WhenALoadEnds,
}

#[derive(Default)]
pub struct Budget {
    /// The live leases of each load.
    loads: HashMap<LoadId, u32>,
    /// Loads begun in each recent millisecond. A token bucket would let twice `RATE` through in
    /// the first second.
    begun: VecDeque<(Ms, u64)>,
    begun_total: u64,
    /// The longest waiter of each flight that has waiters and no holder.
    pub queue: BTreeSet<Ticket>,
}

impl Budget {
    pub fn loading(&self) -> usize {
        self.loads.len()
    }

    pub fn has(&self, load: LoadId) -> bool {
        self.loads.contains_key(&load)
    }

    /// When there is room for a load that has `ahead` others before it.
    pub fn room(&mut self, rules: &Rules, ahead: usize, now: Ms) -> Room {
        if rules
            .max_loads
            .is_some_and(|max| (self.loading() + ahead) as u64 >= max)
        {
            return Room::WhenALoadEnds;
        }
        let Some(rate) = rules.rate else {
            return Room::Now;
        };
        while let Some(&(_, loads)) = self.begun.front().filter(|(at, _)| at + SECOND <= now) {
            self.begun_total -= loads;
            self.begun.pop_front();
        }
        if self.begun_total + (ahead as u64) < rate {
            Room::Now
        } else {
            Room::At(self.begun.front().map_or(now, |&(at, _)| at) + SECOND)
        }
    }

    /// Counts a new load against `RATE`.
    pub fn begin(&mut self, rules: &Rules, now: Ms) {
        if rules.rate.is_some() {
            self.begun_total += 1;
            match self.begun.back_mut() {
                Some((at, loads)) if *at >= now => *loads += 1,
                _ => self.begun.push_back((now, 1)),
            }
        }
    }

    pub fn add_lease(&mut self, load: LoadId) {
        *self.loads.entry(load).or_default() += 1;
    }

    /// Says whether that was the load's last lease.
    pub fn remove_lease(&mut self, load: LoadId) -> bool {
        match self.loads.entry(load) {
            Entry::Occupied(mut leases) if *leases.get() > 1 => *leases.get_mut() -= 1,
            Entry::Occupied(leases) => _ = leases.remove(),
            Entry::Vacant(_) => {}
        }
        !self.has(load)
    }

    /// Forgets the leases and the queue, for the caller to count them again.
    pub fn clear(&mut self) {
        self.loads = HashMap::default();
        self.queue.clear();
    }
}
