//! The processes that turn a database's log into invalidations.
//!
//! Each has a position, which says how far this node has been told, and a claim, which one
//! connection holds at a time. Gates over its prefixes learn of new rows only through it, so they
//! reject nothing unless it has just said that it is up to date.

pub mod record;

use std::collections::BTreeMap;

use super::{
    ids::{ClientId, Key},
    slots::SlotSet,
    time::{Ms, Now, SECOND},
};

pub const MAX_FOLLOWERS: usize = 64;
/// A holder that is silent for this long can be replaced.
const CLAIM_LASTS: Ms = 10 * SECOND;
/// The delay past which a follower is behind.
const MAX_DELAY: Ms = 2 * SECOND;

pub type Name = Box<[u8]>;

/// All that a successor of this node needs to know of a follower.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub prefixes: Vec<Box<[u8]>>,
    /// Opaque, and empty if there is none.
    pub position: Box<[u8]>,
    /// A digest of the slots for which the position holds.
    pub slots: u64,
    /// Every commit before this Unix time has been invalidated.
    pub complete_at: Ms,
}

impl Progress {
    pub fn differs_only_in_time(&self, other: &Self) -> bool {
        (&self.prefixes, &self.position, self.slots)
            == (&other.prefixes, &other.position, other.slots)
    }
}

#[derive(Default)]
pub struct Follower {
    pub progress: Progress,
    holder: Option<ClientId>,
    heard_until: Ms,
    current_until: Ms,
}

impl Follower {
    pub fn state(&self, now: Ms) -> &'static str {
        if now < self.current_until {
            "following"
        } else if self.is_held(now) {
            "behind"
        } else {
            "stopped"
        }
    }

    fn is_held(&self, now: Ms) -> bool {
        self.holder.is_some() && now < self.heard_until
    }

    /// Slots that came while nobody followed may have brought entries from a node that was told less.
    fn hear(&mut self, slots: u64, now: Ms) {
        if self.progress.slots != slots && now >= self.heard_until {
            self.progress.position = Box::default();
        }
        (self.progress.slots, self.heard_until) = (slots, now + CLAIM_LASTS);
    }

    fn release(&mut self) {
        (self.holder, self.current_until) = (None, 0);
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    Held,
    NotHolder,
    TooMany,
}

/// Who asks, and of a node with which slots.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub client: ClientId,
    pub slots: &'a SlotSet,
    pub now: Now,
}

#[derive(Default)]
pub struct Followers(BTreeMap<(u32, Name), Follower>);

impl Followers {
    pub fn in_db(&self, db: u32) -> impl Iterator<Item = (&[u8], &Follower)> {
        let ours = self.0.iter().filter(move |((of, _), _)| *of == db);
        ours.map(|((_, name), follower)| (&**name, follower))
    }

    /// Whether the key's row may have been inserted without a word to this node.
    #[inline]
    pub(super) fn may_have_missed(&self, key: Key, now: Ms) -> bool {
        !self.0.is_empty()
            && self.in_db(key.db).any(|(_, follower)| {
                let mut prefixes = follower.progress.prefixes.iter();
                now >= follower.current_until && prefixes.any(|it| key.name.starts_with(it))
            })
    }

    /// Takes in a record from another node or run, unless more is known here.
    pub fn recall(&mut self, name: Key, progress: Progress) {
        let follower = self.0.entry((name.db, name.name.into())).or_default();
        if follower.heard_until == 0 && follower.progress.complete_at <= progress.complete_at {
            follower.progress = progress;
        }
    }

    /// Gives the prefixes that are no longer followed.
    pub(super) fn claim(
        &mut self,
        name: Key,
        prefixes: Vec<Box<[u8]>>,
        caller: Caller,
    ) -> Result<Vec<Box<[u8]>>, Refusal> {
        let (id, now) = ((name.db, Name::from(name.name)), caller.now);
        if !self.0.contains_key(&id) && self.0.len() >= MAX_FOLLOWERS {
            return Err(Refusal::TooMany);
        }
        let follower = self.0.entry(id).or_default();
        if follower.is_held(now.steady) && follower.holder != Some(caller.client) {
            return Err(Refusal::Held);
        }
        follower.hear(caller.slots.digest(), now.steady);
        (follower.holder, follower.current_until) = (Some(caller.client), 0);
        if follower.progress.complete_at == 0 {
            follower.progress.complete_at = now.wall;
        }
        let mut given_up = std::mem::replace(&mut follower.progress.prefixes, prefixes);
        given_up.retain(|prefix| !follower.progress.prefixes.contains(prefix));
        Ok(given_up)
    }

    /// Renews the claim. With `delay`, every commit older than that has been invalidated here.
    pub fn mark(
        &mut self,
        name: Key,
        (position, delay): (Option<&[u8]>, Option<Ms>),
        caller: Caller,
    ) -> Result<(), Refusal> {
        let follower = (self.0.get_mut(&(name.db, name.name.into())))
            .filter(|follower| follower.holder == Some(caller.client))
            .ok_or(Refusal::NotHolder)?;
        let now = caller.now;
        follower.hear(caller.slots.digest(), now.steady);
        if let Some(position) = position {
            follower.progress.position = position.into();
        }
        if let Some(delay) = delay {
            follower.progress.complete_at = now.wall.saturating_sub(delay);
            follower.current_until = (now.steady + MAX_DELAY).saturating_sub(delay);
        }
        Ok(())
    }

    pub fn get(&self, name: Key) -> Option<&Follower> {
        self.0.get(&(name.db, name.name.into()))
    }

    pub(super) fn remove(
        &mut self,
        name: Key,
        caller: Caller,
    ) -> Result<Option<Follower>, Refusal> {
        let is_anothers =
            |it: &Follower| it.is_held(caller.now.steady) && it.holder != Some(caller.client);
        match self.get(name).is_some_and(is_anothers) {
            true => Err(Refusal::Held),
            false => Ok(self.0.remove(&(name.db, name.name.into()))),
        }
    }

    pub(super) fn disconnect(&mut self, client: ClientId) {
        let all = self.0.values_mut();
        (all.filter(|it| it.holder == Some(client))).for_each(Follower::release);
    }

    /// The entries of both have missed the other's invalidations.
    pub(super) fn swap_databases(&mut self, first: u32, second: u32) {
        for ((db, _), follower) in &mut self.0 {
            if first != second && [first, second].contains(db) {
                follower.progress.position = Box::default();
                follower.release();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAME: Key = Key { db: 0, name: b"f" };
    const USER: Key = Key {
        db: 0,
        name: b"user:1",
    };

    fn at(steady: Ms, client: ClientId, slots: &SlotSet) -> Caller<'_> {
        let now = Now {
            steady,
            wall: steady,
        };
        Caller { client, slots, now }
    }

    /// Connection 1 has marked a position at second 1.
    fn marked() -> Followers {
        let (mut followers, caller) = (Followers::default(), at(SECOND, 1, &SlotSet::ALL));
        let prefixes = vec![b"user:"[..].into()];
        followers.claim(NAME, prefixes, caller).unwrap();
        (followers.mark(NAME, (Some(b"p"), Some(0)), caller)).unwrap();
        followers
    }

    #[test]
    fn a_silent_follower_vouches_for_two_seconds() {
        assert!(!marked().may_have_missed(USER, 3 * SECOND - 1));
        assert!(marked().may_have_missed(USER, 3 * SECOND));
    }

    #[test]
    fn a_silent_holder_is_replaced_after_ten_seconds_and_can_then_mark_nothing() {
        let (mut followers, all) = (marked(), &SlotSet::ALL);
        let early = followers.claim(NAME, Vec::new(), at(11 * SECOND - 1, 2, all));
        assert_eq!(early, Err(Refusal::Held));
        assert!((followers.claim(NAME, Vec::new(), at(11 * SECOND, 2, all))).is_ok());
        let late = followers.mark(NAME, (Some(b"q"), None), at(12 * SECOND, 1, all));
        assert_eq!(late, Err(Refusal::NotHolder));
        assert_eq!(&*followers.get(NAME).unwrap().progress.position, b"p");
    }

    #[test]
    fn a_position_outlives_a_change_of_slots_only_while_its_follower_is_heard() {
        for (time, position) in [(2 * SECOND, &b"p"[..]), (11 * SECOND, b"")] {
            let mut followers = marked();
            (followers.claim(NAME, Vec::new(), at(time, 1, &SlotSet::NONE))).unwrap();
            assert_eq!(&*followers.get(NAME).unwrap().progress.position, position);
        }
    }
}
