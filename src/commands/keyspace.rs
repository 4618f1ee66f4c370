//! Between stored strings and the engine's view of them.

use super::cluster::Cluster;
use crate::{
    engine::{
        Engine, Key,
        entry::{Effect, FORMAT, Found, Keyspace, Kind, Tag, tags_of},
        limits::Eviction,
    },
    host::{self, Arg, NotAString, OpenKey, Owned, Server, Stored},
    syntax::{
        Error, Quoted, Result,
        values::{MAX_KEY_BYTES, sized},
    },
};

#[inline(always)]
pub fn key_name(arg: &Arg) -> Result<&[u8]> {
    sized("key", arg.as_ref(), MAX_KEY_BYTES)
}

pub fn key<'a>(server: &Server, arg: &'a Arg) -> Result<Key<'a>> {
    Ok(Key {
        db: server.db(),
        name: key_name(arg)?,
    })
}

/// What a key holds, and the user's value in it.
#[inline(always)]
pub fn decode(stored: Stored<'_>) -> (Found, &[u8]) {
    match stored {
        Ok(Some(bytes)) => Found::decode(bytes),
        Ok(None) => (Found::Missing, &[]),
        Err(NotAString) => (Found::NotAString, &[]),
    }
}

pub fn tags(stored: Stored<'_>) -> &[Tag] {
    tags_of(stored.ok().flatten().unwrap_or_default())
}

/// As `decode`, once the pending purges have had their say. Commands must read keys through this.
#[inline(always)]
pub fn see<'a, 'k>(
    engine: &mut Engine,
    key: impl FnOnce() -> Key<'k>,
    stored: Stored<'a>,
) -> (Found, &'a [u8]) {
    let (mut found, value) = decode(stored);
    if engine.has_purges() {
        found = engine.see(key(), found, tags(stored), host::steady_time);
    }
    (found, value)
}

/// Refuses a key that Guard can neither read nor safely replace.
#[inline(always)]
pub fn check(name: &[u8], found: &Found) -> Result<()> {
    match *found {
        Found::NotAString => Err(wrong_type(name)),
        Found::Newer(format) => Err(newer_format(name, format)),
        _ => Ok(()),
    }
}

#[cold]
fn newer_format(name: &[u8], format: u8) -> Error {
    Error::new(format_args!(
        "key {} holds an entry of format {format}, and this Guard reads up to format {FORMAT}; upgrade the module or delete the key",
        Quoted(name)
    ))
}

#[cold]
pub fn wrong_type(name: &[u8]) -> Error {
    Error(format!(
        "WRONGTYPE key {} holds the wrong kind of value; Guard works on strings",
        Quoted(name)
    ))
}

/// The server's keys, for the timer and for commands that name none.
pub struct AnyKey<'a> {
    pub server: &'a mut Server,
    eviction: Eviction,
    cluster: Option<&'a Cluster>,
    /// Of this database, and not yet replicated. One command for them all costs a third less.
    deleted: (u32, Vec<Owned>),
}

impl<'a> AnyKey<'a> {
    pub fn new(server: &'a mut Server, engine: &Engine, cluster: &'a Option<Box<Cluster>>) -> Self {
        Self {
            server,
            eviction: engine.limits.eviction,
            cluster: cluster.as_deref(),
            deleted: (0, Vec::new()),
        }
    }

    fn replicate_deletions(&mut self) {
        let (db, names) = &mut self.deleted;
        if !names.is_empty() {
            self.server.select(*db);
            self.server.replicate_deletions(names);
            names.clear();
        }
    }
}

impl Drop for AnyKey<'_> {
    fn drop(&mut self) {
        self.replicate_deletions();
    }
}

impl Keyspace for AnyKey<'_> {
    fn read(&mut self, key: Key, view: &mut dyn FnMut(Found, &[Tag])) {
        self.server.select(key.db);
        (self.server).glance(&Owned::new(key.name), |stored| {
            view(decode(stored).0, tags(stored))
        });
    }

    fn serves(&self, key: Key) -> bool {
        self.cluster.is_none_or(|cluster| cluster.serves(key.name))
    }

    fn is_importing(&self, key: Key) -> bool {
        self.cluster.is_some_and(Cluster::is_importing) && !self.serves(key)
    }

    /// Replicating anything during a write pause would crash the server.
    fn may_write(&self) -> bool {
        !self.server.writes_paused()
    }

    fn apply(&mut self, key: Key, effect: Effect) {
        if effect != Effect::None {
            self.update(key, &mut |_, _| effect);
        }
    }

    fn update(&mut self, key: Key, decide: &mut dyn FnMut(Found, &[Tag]) -> Effect) {
        if self.deleted.0 != key.db {
            self.replicate_deletions();
            self.deleted.0 = key.db;
        }
        self.server.select(key.db);
        let name = Owned::new(key.name);
        let open = self.server.open_quietly(&name);
        let stored = open.read();
        match decide(decode(stored).0, tags(stored)) {
            Effect::None => {}
            Effect::Delete if !matches!(stored, Ok(Some(_))) => {}
            // In a cluster, one command may name the keys of only one slot.
            Effect::Delete if self.cluster.is_some() => open.delete(),
            Effect::Delete => {
                open.delete_unreplicated();
                self.deleted.1.push(name);
            }
            effect => {
                drop(open);
                self.replicate_deletions();
                apply_to(self.server, &name, effect, self.eviction);
            }
        }
    }
}

/// For a command that has no value, and has not opened the key for writing.
pub fn apply_to(server: &mut Server, name: &Arg, effect: Effect, eviction: Eviction) {
    if effect != Effect::None {
        apply(server.open(name), effect, (&[], &[]), eviction);
    }
}

/// The tags and the value are the command's own, if it has any.
pub fn apply(key: OpenKey, effect: Effect, (tags, value): (&[Tag], &[u8]), eviction: Eviction) {
    match effect {
        Effect::None => {}
        Effect::Store(header, until) => {
            let frequency = match eviction {
                Eviction::LeastFrequent => frequency(&decode(key.read()).0, header.kind),
                _ => None,
            };
            key.store(&header.encode_with(tags), value, until, frequency);
        }
        Effect::Restamp(header, until) => key.restamp(&header.encode(), until),
        Effect::Extend(until) => key.expire_at(until),
        Effect::Delete => key.delete(),
    }
}

/// Under LFU a new key is the first to be evicted, which would waste a placeholder's load. So it
/// counts as the most used key, and its fill starts again as a new one.
fn frequency(found: &Found, stored: Kind) -> Option<u8> {
    const OF_A_NEW_KEY: u8 = 5;
    match (found, stored) {
        (_, Kind::Placeholder) => Some(u8::MAX),
        (Found::Entry(header), _) if header.kind == Kind::Placeholder => Some(OF_A_NEW_KEY),
        _ => None,
    }
}
