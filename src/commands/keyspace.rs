//! Between stored strings and the engine's view of them.

use crate::{
    engine::{
        Key,
        entry::{Effect, FORMAT, Found, Kind},
    },
    host::{Arg, NotAString, OpenKey, Server, Stored},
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
        "key {} holds an entry of format {format}, and this Guard reads format {FORMAT}; upgrade the module or delete the key",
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

/// For a command that has no value, and has not opened the key for writing.
pub fn apply_to(server: &mut Server, name: &Arg, effect: Effect) {
    if effect != Effect::None {
        apply(server.open(name), effect, &[]);
    }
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
