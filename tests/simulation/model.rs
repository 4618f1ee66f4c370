//! What is really true: the origin's rows, the server's keys, and who was promised what.

use redis_guard::engine::{
    Key, Ms, Now,
    answer::Token,
    entry::{Effect, Found, Keyspace, Tag, tags_of},
};

use crate::purges::{Fate, Outset};

/// Which commands the application uses on a key.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// Guard's own only, so it can have a gate and lagging loaders.
    Guarded,
    /// Plain `DEL` and `SET` too.
    Mixed,
    /// `SOFTDEL`, which gives up guarantees 2 and 3.
    Soft,
}

/// An index into a row's history, which also serves as its value.
pub type Version = usize;

pub struct Row {
    pub name: Vec<u8>,
    pub style: Style,
    /// When each version was committed, and whether the row existed in it.
    pub history: Vec<(Ms, bool)>,
    /// The newest version whose invalidation was acknowledged.
    pub acknowledged: Version,
    /// Counts the writes and invalidations of the key, but not its expiry.
    pub epoch: u64,
    pub last_guard_write: Ms,
    pub stored: Stored,
    pub fate: Fate,
}

impl Row {
    pub fn key(&self) -> Key<'_> {
        Key {
            db: 0,
            name: &self.name,
        }
    }

    pub fn latest(&self) -> Version {
        self.history.len() - 1
    }

    pub fn version_at(&self, time: Ms) -> Version {
        self.history
            .partition_point(|&(committed, _)| committed <= time)
            .saturating_sub(1)
    }

    /// What a loader that sees `version` would fill.
    pub fn value(&self, version: Version) -> Option<Vec<u8>> {
        self.history[version]
            .1
            .then(|| version.to_string().into_bytes())
    }

    /// Whether a value, or "no such row", was true at `floor` or later.
    pub fn is_as_new_as(&self, value: Option<&[u8]>, floor: Version) -> bool {
        match value {
            Some(value) => str::from_utf8(value).unwrap().parse::<Version>().unwrap() >= floor,
            None => self.history[floor..].iter().any(|&(_, exists)| !exists),
        }
    }
}

/// A key's bytes, and its expiry by the wall clock.
#[derive(Clone, Default)]
pub struct Stored(pub Option<(Vec<u8>, Ms)>);

impl Stored {
    pub fn read(&self, now: Now) -> (Found, &[u8]) {
        match &self.0 {
            Some((bytes, expiry)) if now.wall <= *expiry => Found::decode(bytes),
            _ => (Found::Missing, &[]),
        }
    }

    pub fn tags(&self) -> &[Tag] {
        self.0.as_ref().map_or(&[], |(bytes, _)| tags_of(bytes))
    }

    pub fn apply(&mut self, effect: Effect, value: Option<&[u8]>) {
        self.apply_tagged(effect, &[], value);
    }

    pub fn apply_tagged(&mut self, effect: Effect, tags: &[Tag], value: Option<&[u8]>) {
        match effect {
            Effect::None => {}
            Effect::Store(header, expiry) => {
                self.0 = Some((
                    [&header.encode_with(tags), value.unwrap_or_default()].concat(),
                    expiry,
                ));
            }
            Effect::Restamp(header, expiry) => {
                let stored = self.0.as_mut().unwrap();
                stored.0[..header.encode().len()].copy_from_slice(&header.encode());
                stored.1 = expiry;
            }
            Effect::Extend(expiry) => self.0.as_mut().unwrap().1 = expiry,
            Effect::Delete => self.0 = None,
        }
    }
}

/// The rows' keys, for the timer.
pub struct Rows<'a> {
    pub rows: &'a mut [Row],
    pub now: Now,
    pub paused: bool,
}

impl Rows<'_> {
    pub fn row(&mut self, key: Key) -> &mut Row {
        let (_, id) = str::from_utf8(key.name).unwrap().split_at(2);
        &mut self.rows[id.parse::<usize>().unwrap()]
    }
}

impl Keyspace for Rows<'_> {
    fn read(&mut self, key: Key, view: &mut dyn FnMut(Found, &[Tag])) {
        let (now, stored) = (self.now, &self.row(key).stored);
        match stored.read(now).0 {
            Found::Missing => view(Found::Missing, &[]),
            found => view(found, stored.tags()),
        }
    }

    fn may_write(&self) -> bool {
        !self.paused
    }

    fn apply(&mut self, key: Key, effect: Effect) {
        assert!(!self.paused || effect == Effect::None, "a write in a pause");
        self.row(key).stored.apply(effect, None);
    }
}

/// A read, as it began.
#[derive(Clone, Copy)]
pub struct Request {
    pub row: usize,
    pub client: u64,
    pub hold: Ms,
    pub bind: bool,
    pub depth: u8,
    pub batch: Option<u64>,
    /// It must not be given anything older.
    pub floor: Version,
    pub deadline: Ms,
}

pub struct Loader {
    pub request: Request,
    pub token: Token,
    /// What it counts as in the budget, together with the leases that have the same.
    pub load: u64,
    pub epoch: u64,
    pub found: Found,
    pub granted_at: Ms,
    pub quiet_for: Ms,
    pub outset: Outset,
    /// When the lease stops being exclusive, or did.
    pub live_until: Ms,
    /// The server owes it nothing more.
    pub ended: bool,
}

impl Loader {
    pub fn is_live(&self, now: Ms) -> bool {
        !self.ended && now < self.live_until
    }
}

/// A token's serial number and its flight, as its text gives them.
pub fn parts(token: Token) -> (u64, u64) {
    let text = token.text();
    let number = |digits| u64::from_str_radix(str::from_utf8(digits).unwrap(), 16).unwrap();
    (number(&text[..16]), number(&text[16..]))
}
