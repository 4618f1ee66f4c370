//! Time, as callers pass it in.

use std::collections::BTreeSet;

/// A duration, or a reading of a clock, in milliseconds.
pub type Ms = u64;

pub const SECOND: Ms = 1000;
pub const MINUTE: Ms = 60 * SECOND;
pub const HOUR: Ms = 60 * MINUTE;
pub const DAY: Ms = 24 * HOUR;

/// One moment on both clocks. A bare `Ms` named `now` is steady time, except in an entry's header.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Never steps. It measures all that lives in module memory.
    pub steady: Ms,
    /// Unix time, for entries, which outlive the process and expire by the server's wall clock.
    pub wall: Ms,
}

impl Now {
    /// What the wall clock will read at a steady time, unless it steps.
    pub fn wall_at(self, steady: Ms) -> Ms {
        self.wall + steady.saturating_sub(self.steady)
    }
}

/// Things in order of the time at which each is due.
pub(super) struct Deadlines<T>(BTreeSet<(Ms, T)>);

impl<T> Default for Deadlines<T> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<T: Copy + Ord> Deadlines<T> {
    pub fn set(&mut self, at: Ms, thing: T, is_member: bool) {
        set_membership(&mut self.0, (at, thing), is_member);
    }

    pub fn first(&self) -> Option<(Ms, T)> {
        self.0.first().copied()
    }

    pub fn due(&self, now: Ms) -> Option<T> {
        self.first()
            .and_then(|(at, thing)| (at <= now).then_some(thing))
    }

    pub fn into_scrap(self) -> impl Iterator {
        self.0.into_iter()
    }
}

pub(super) fn set_membership<T: Ord>(set: &mut BTreeSet<T>, member: T, is_member: bool) {
    match is_member {
        true => set.insert(member),
        false => set.remove(&member),
    };
}
