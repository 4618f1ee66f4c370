//! Between stored strings and the engine's view of them.

use crate::{
    engine::{
        Key,
        entry::{Effect, FORMAT, Found, Kind},
    },
    host::{Arg, NotAString, OpenKey, Server},
    syntax::{
        Error, Quoted, Result,
        values::{MAX_KEY_BYTES, sized},
    },
};

#[inline]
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
#[inline]
pub fn decode(stored: std::result::Result<Option<&[u8]>, NotAString>) -> (Found, &[u8]) {
    match stored {
        Ok(Some(bytes)) => Found::decode(bytes),
        Ok(None) => (Found::Missing, &[]),
        Err(NotAString) => (Found::NotAString, &[]),
    }
}

/// Refuses a key that Guard can neither read nor safely replace.
#[inline]
pub fn check(name: &[u8], found: &Found) -> Result<()> {
    match *found {
        Found::NotAString => Err(wrong_type(name)),
        Found::Newer(format) => Err(Error::new(format_args!(
            "key {} holds an entry of format {format}, and this Guard reads format {FORMAT}; upgrade the module or delete the key",
            Quoted(name)
        ))),
        _ => Ok(()),
    }
}

#[cold]
pub fn wrong_type(name: &[u8]) -> Error {
    Error(format!(
        "WRONGTYPE key {} holds the wrong kind of value; Guard works on strings",
        Quoted(name)
    ))
}

/// `value` is the command's own, if it has one.
pub fn apply(key: OpenKey, effect: Effect, value: &[u8]) {
    match effect {
        Effect::None => {}
        Effect::Store(header, until) => {
            key.store(
                &header.encode(),
                if header.kind == Kind::Value {
                    value
                } else {
                    &[]
                },
                until,
            );
        }
        Effect::Restamp(header, until) => key.restamp(&header.encode(), until),
        Effect::Extend(until) => key.expire_at(until),
        Effect::Delete => key.delete(),
    }
}
