//! What Guard keeps in a key: a native string that holds a header and then the value.
//!
//! | Bytes  | Field (little-endian)               |
//! |--------|-------------------------------------|
//! | 0..4   | magic                               |
//! | 4      | format                              |
//! | 5      | kind                                |
//! | 6..14  | generation                          |
//! | 14..20 | refresh at, in Unix ms              |
//! | 20..26 | fresh until                         |
//! | 26..32 | usable until                        |
//!
//! That is format 1. An entry with tags has format 2, in which the header goes on:
//!
//! | Bytes  | Field                               |
//! |--------|-------------------------------------|
//! | 32..34 | the number of tags                  |
//! | 34..   | a hash of each, in 6 bytes          |

use smallvec::SmallVec;

use super::{ids::Key, time::Ms};

pub const HEADER_LEN: usize = 32;
/// The latest.
pub const FORMAT: u8 = TAGGED;
const UNTAGGED: u8 = 1;
const TAGGED: u8 = 2;

pub const TAG_LEN: usize = 6;
/// Stands for a tag. Two that collide only purge each other's entries.
pub type Tag = [u8; TAG_LEN];

pub fn tag(name: &[u8]) -> Tag {
    let [tag @ .., _, _] = xxhash_rust::xxh3::xxh3_64(name).to_le_bytes();
    tag
}

/// The tags of a stored string.
#[inline]
pub fn tags_of(stored: &[u8]) -> &[Tag] {
    let is_tagged = stored.starts_with(&MAGIC) && stored.get(MAGIC.len()) == Some(&TAGGED);
    let rest = stored.get(HEADER_LEN..).filter(|_| is_tagged);
    rest.and_then(split_tags).map_or(&[], |(tags, _)| tags)
}

#[inline(always)]
fn split_tags(rest: &[u8]) -> Option<(&[Tag], &[u8])> {
    let (&count, rest) = rest.split_first_chunk()?;
    let (tags, value) = rest.split_at_checked(usize::from(u16::from_le_bytes(count)) * TAG_LEN)?;
    Some((tags.as_chunks().0, value))
}

/// 0xC1 starts neither UTF-8 nor MessagePack, so plain strings are not taken for entries.
const MAGIC: [u8; 4] = *b"\xC1GRD";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Stands for a load in progress, so that deleting the key fences that load.
    Placeholder = 0,
    Value = 1,
    /// The origin has no such row.
    Null = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub kind: Kind,
    pub is_tagged: bool,
    /// New on every write. A fill is stored only if this is what its load began with.
    pub generation: u64,
    pub refresh_at: Ms,
    pub fresh_until: Ms,
    pub usable_until: Ms,
}

impl Header {
    pub fn placeholder(generation: u64) -> Self {
        Self {
            kind: Kind::Placeholder,
            is_tagged: false,
            generation,
            refresh_at: 0,
            fresh_until: 0,
            usable_until: 0,
        }
    }

    /// The header of an entry that is stale from now on, unless it has no stale window.
    pub(super) fn softened(&self, now: Ms) -> Option<Self> {
        let window = (self.usable_until).saturating_sub(self.fresh_until.max(now));
        // Not `now`, or a clock that steps back would make it fresh again.
        (window > 0).then_some(Self {
            refresh_at: 0,
            fresh_until: 0,
            usable_until: now + window,
            ..*self
        })
    }

    pub fn encode(&self) -> [u8; HEADER_LEN] {
        let mut bytes = [0; HEADER_LEN];
        bytes[..4].copy_from_slice(&MAGIC);
        bytes[4] = if self.is_tagged { TAGGED } else { UNTAGGED };
        bytes[5] = self.kind as u8;
        bytes[6..14].copy_from_slice(&self.generation.to_le_bytes());
        bytes[14..20].copy_from_slice(&self.refresh_at.to_le_bytes()[..6]);
        bytes[20..26].copy_from_slice(&self.fresh_until.to_le_bytes()[..6]);
        bytes[26..32].copy_from_slice(&self.usable_until.to_le_bytes()[..6]);
        bytes
    }

    /// All that comes before the value.
    #[inline]
    pub fn encode_with(&self, tags: &[Tag]) -> SmallVec<[u8; 64]> {
        let mut bytes = SmallVec::from_slice(&self.encode());
        if self.is_tagged {
            bytes.extend_from_slice(&(tags.len() as u16).to_le_bytes());
            bytes.extend_from_slice(tags.as_flattened());
        }
        bytes
    }

    #[inline(always)]
    fn decode(bytes: &[u8; HEADER_LEN]) -> Option<Self> {
        let word_ending_at =
            |end: usize| u64::from_le_bytes(bytes[end - 8..end].try_into().unwrap_or_default());
        let kind = match (bytes[4], bytes[5]) {
            (UNTAGGED | TAGGED, 0) => Kind::Placeholder,
            (UNTAGGED | TAGGED, 1) => Kind::Value,
            (UNTAGGED | TAGGED, 2) => Kind::Null,
            _ => return None,
        };
        Some(Self {
            kind,
            is_tagged: bytes[4] == TAGGED,
            generation: word_ending_at(14),
            refresh_at: word_ending_at(20) >> 16,
            fresh_until: word_ending_at(26) >> 16,
            usable_until: word_ending_at(32) >> 16,
        })
    }
}

/// What a key holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    Missing,
    /// A string that Guard did not write.
    Plain,
    Entry(Header),
    /// An entry whose header was cut or overwritten. It reads as a miss, so it heals. A purged
    /// entry is seen as one too.
    Damaged,
    /// An entry of this format, which a later release wrote.
    Newer(u8),
    NotAString,
}

/// What a key is good for at some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Fresh,
    /// Fresh, but inside its `AHEAD` window.
    Due,
    Stale,
    Null,
    Unusable,
}

impl Found {
    /// Splits a stored string into what it is and the user's value.
    #[inline(always)]
    pub fn decode(stored: &[u8]) -> (Self, &[u8]) {
        if !stored.starts_with(&MAGIC) {
            return (Self::Plain, stored);
        }
        if let Some((header, rest)) = stored.split_first_chunk()
            && let Some(header) = Header::decode(header)
            && let Some(value) = match header.is_tagged {
                true => split_tags(rest).map(|(_, value)| value),
                false => Some(rest),
            }
        {
            return (Self::Entry(header), value);
        }
        match stored.get(MAGIC.len()) {
            Some(&format) if format > FORMAT => (Self::Newer(format), &[]),
            _ => (Self::Damaged, &[]),
        }
    }

    #[inline(always)]
    pub fn state(&self, now: Ms) -> State {
        match self {
            Self::Plain => State::Fresh,
            Self::Entry(header) => match header.kind {
                Kind::Value if now < header.refresh_at => State::Fresh,
                Kind::Value if now < header.fresh_until => State::Due,
                Kind::Value if now < header.usable_until => State::Stale,
                Kind::Null if now < header.usable_until => State::Null,
                _ => State::Unusable,
            },
            _ => State::Unusable,
        }
    }

    /// Whether this is a value that a soft invalidation has outdated.
    pub(super) fn is_softened(&self) -> bool {
        matches!(self, Self::Entry(header) if header.kind == Kind::Value && header.fresh_until == 0)
    }

    /// Whether a load may put its placeholder here.
    pub(super) fn is_vacant(&self, now: Ms) -> bool {
        self.state(now) == State::Unusable && !matches!(self, Self::Newer(_) | Self::NotAString)
    }

    pub fn generation(&self) -> Option<u64> {
        match self {
            Self::Entry(header) => Some(header.generation),
            _ => None,
        }
    }
}

/// What the caller must do to the key. Deadlines are the key's own expiry, in Unix ms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Effect {
    None,
    /// Replace the key with this header, followed by the command's tags and value if it has any.
    Store(Header, Ms),
    /// Replace the header and keep the value.
    Restamp(Header, Ms),
    Extend(Ms),
    Delete,
}

/// The server's keys, as the timer reaches them. A command with keys cannot: a cluster node
/// confines it to their slot.
pub trait Keyspace {
    fn read(&mut self, key: Key, view: &mut dyn FnMut(Found, &[Tag]));

    fn look(&mut self, key: Key) -> Found {
        let mut seen = Found::Missing;
        self.read(key, &mut |found, _| seen = found);
        seen
    }

    /// False for a key of another cluster node.
    fn serves(&self, _: Key) -> bool {
        true
    }

    /// Whether a key that is not served may be on its way here, and hidden until then.
    fn is_importing(&self, _: Key) -> bool {
        false
    }

    /// False during a write pause.
    fn may_write(&self) -> bool;
    fn apply(&mut self, key: Key, effect: Effect);

    /// Reads a key and applies what `decide` makes of it, which a server can do in one lookup.
    fn update(&mut self, key: Key, decide: &mut dyn FnMut(Found, &[Tag]) -> Effect) {
        let mut effect = Effect::None;
        self.read(key, &mut |found, tags| effect = decide(found, tags));
        if effect != Effect::None {
            self.apply(key, effect);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_one_keeps_its_bytes() {
        let header = Header {
            kind: Kind::Value,
            is_tagged: false,
            generation: 0x0807_0605_0403_0201,
            refresh_at: 0x11,
            fresh_until: 0x2221,
            usable_until: 0x3635_3433_3231,
        };
        let stored = b"\xC1GRD\x01\x01\x01\x02\x03\x04\x05\x06\x07\x08\
            \x11\0\0\0\0\0\x21\x22\0\0\0\0\x31\x32\x33\x34\x35\x36value";
        assert_eq!(header.encode(), stored[..HEADER_LEN]);
        assert_eq!(Found::decode(stored), (Found::Entry(header), &b"value"[..]));
    }

    #[test]
    fn format_two_keeps_its_bytes() {
        let header = Header {
            kind: Kind::Null,
            is_tagged: true,
            ..Header::placeholder(1)
        };
        let tags = [tag(b""), *b"sixsix"];
        let stored = b"\xC1GRD\x02\x02\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\
            \x02\0\xC2\x94\xD3\x38\x05\x80sixsix";
        assert_eq!(header.encode_with(&tags)[..], stored[..]);
        assert_eq!(Found::decode(stored), (Found::Entry(header), &b""[..]));
        assert_eq!(tags_of(stored), tags);
        assert_eq!(Found::decode(&stored[..stored.len() - 1]).0, Found::Damaged);
    }

    #[test]
    fn a_later_format_is_told_from_damage() {
        assert_eq!(Found::decode(b"\xC1GRD\x03").0, Found::Newer(3));
        assert_eq!(Found::decode(b"\xC1GRD\x01\x01cut").0, Found::Damaged);
    }
}
