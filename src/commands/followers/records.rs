//! Keeps a native key for each follower.
//!
//! It is written after the invalidations that its position covers, so a replica or a file that
//! lacks one of those has an older position too. It is read only where memory knows nothing.

use std::collections::BTreeMap;

use crate::{
    commands::Guard,
    engine::{
        DAY, Key, Ms, SECOND,
        followers::{MAX_FOLLOWERS, Progress, record},
    },
    host::{self, Owned, Server},
    syntax::follow,
};

const NAME_PREFIX: &str = "__guard:follow:{";
const LIFE: Ms = 3650 * DAY;
/// An idle follower's record is written this often, in case it was evicted.
const REWRITE_EVERY: Ms = 10 * SECOND;
const MAX_RECORDS: usize = 16 * MAX_FOLLOWERS;

/// A record's name. `home` is a hash tag, which puts it in one of this node's slots.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    db: u32,
    follower: String,
    home: u32,
}

impl Place {
    fn of(key: Key) -> Option<Self> {
        let rest = key.name.strip_prefix(NAME_PREFIX.as_bytes())?;
        let (home, follower) = str::from_utf8(rest).ok()?.split_once("}:")?;
        follow::name(follower.as_bytes()).ok()?;
        let (db, follower, home) = (key.db, follower.to_owned(), home.parse().ok()?);
        Some(Self { db, follower, home })
    }

    fn name(&self) -> Owned {
        Owned::new(format!("{NAME_PREFIX}{}}}:{}", self.home, self.follower).as_bytes())
    }

    fn is_of(&self, follower: Key) -> bool {
        self.db == follower.db && self.follower.as_bytes() == follower.name
    }
}

enum State {
    Unread,
    Read,
    Written(Progress, Ms),
}

#[derive(Default)]
pub struct Records(BTreeMap<Place, State>);

impl Records {
    /// Takes note of a key that came from a file or another node, and says whether it is a record.
    #[inline]
    pub fn meet(&mut self, key: Key) -> bool {
        let Some(place) = Place::of(key) else {
            return false;
        };
        if self.0.len() < MAX_RECORDS {
            self.0.insert(place, State::Unread);
        }
        true
    }

    /// The engine has forgotten its followers.
    pub fn reset(&mut self) {
        self.0.values_mut().for_each(|state| *state = State::Unread);
    }
}

impl Guard {
    /// Call before relying on the engine's followers. It also confirms the slots.
    pub(in crate::commands) fn recall_followers(&mut self, server: &Server) {
        self.confirm_slots(server);
        if !self.leads() {
            return;
        }
        let selected = server.db();
        self.follower_records.0.retain(|place, state| {
            if !matches!(state, State::Unread) {
                return true;
            }
            let (db, name) = (place.db, place.follower.as_bytes());
            server.select(db);
            let progress = server.glance(&place.name(), |stored| record::decode(db, stored.ok()??));
            *state = State::Read;
            let recall = |progress| self.engine.followers.recall(Key { db, name }, progress);
            progress.map(recall).is_some()
        });
        server.select(selected);
    }

    /// Writes the record of a follower in the selected database, and deletes its older ones.
    pub(super) fn record_follower(&mut self, server: &mut Server, name: Key, now: Ms) {
        let progress = self.engine.followers.get(name).map(|it| &it.progress);
        let own = progress.and(self.purging.records.home()).map(|home| Place {
            db: name.db,
            follower: String::from_utf8_lossy(name.name).into_owned(),
            home,
        });
        let records = &mut self.follower_records.0;
        if let (Some(place), Some(progress)) = (&own, progress) {
            let is_recent = matches!(records.get(place), Some(State::Written(old, at))
                if now < at + REWRITE_EVERY && old.differs_only_in_time(progress));
            let key_name = place.name();
            let key = server.open(&key_name);
            if !is_recent && key.exists().is_ok() {
                let expires_at = host::command_time() + LIFE;
                key.store(
                    &record::encode(name.db, progress),
                    &[],
                    expires_at,
                    Some(u8::MAX),
                );
                records.insert(place.clone(), State::Written(progress.clone(), now));
            }
        }
        records.retain(|place, _| {
            let is_old = place.is_of(name) && Some(place) != own.as_ref();
            let key_name = place.name();
            if is_old && (self.cluster.as_ref()).is_none_or(|it| it.serves(key_name.as_ref())) {
                let key = server.open(&key_name);
                if key.exists().is_ok() {
                    key.delete();
                }
            }
            !is_old
        });
    }
}
