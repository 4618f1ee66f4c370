//! The options of each command.

use super::{
    Error, Result, each_option,
    values::{
        self, MAX_KEY_BYTES, MAX_LIFE, count, duration, duration_text, probability, sized, span,
    },
};
use crate::engine::{
    DAY, HOUR, Ms, SECOND,
    answer::Token,
    gates::filter::Shape,
    ids::{Depth, MAX_DEPTH},
    policies::settings::{Lifetime, Span},
    read::ReadOptions,
    write::WriteOptions,
};

pub const MAX_READ_BATCH: u64 = 10_000;
const MAX_WRITE_BATCH: usize = 100_000;
const MAX_WRITE_BATCH_BYTES: usize = 16 << 20;

#[inline(always)]
pub fn get(args: &[impl AsRef<[u8]>]) -> Result<ReadOptions> {
    read(args, &["WAIT", "HOLD", "BIND", "WITHTTL", "DEPTH"])
}

/// Splits the arguments of `GUARD.MGET` into keys and options.
pub fn mget<A: AsRef<[u8]>>(args: &[A]) -> Result<(&[A], ReadOptions)> {
    let numkeys = count(
        "numkeys",
        args.first().map_or(&[], AsRef::as_ref),
        1..=MAX_READ_BATCH,
    )?;
    let given = &args[1..];
    let (keys, options) = given.split_at_checked(numkeys as usize).ok_or_else(|| {
        Error::new(format_args!(
            "numkeys is {numkeys}, but only {} arguments follow it",
            given.len()
        ))
    })?;
    Ok((keys, read(options, &["HOLD", "BIND", "WITHTTL", "DEPTH"])?))
}

#[inline(always)]
fn read(args: &[impl AsRef<[u8]>], names: &[&'static str]) -> Result<ReadOptions> {
    let mut options = ReadOptions::default();
    each_option(args, names, &["BIND", "WITHTTL"], |name, value| {
        match name {
            "WAIT" => options.wait = duration(name, value, 0..=HOUR)?,
            "HOLD" => options.hold = Some(values::hold(value)?),
            "DEPTH" => options.depth = count(name, value, 0..=MAX_DEPTH.into())? as Depth,
            "BIND" => options.bind = true,
            _ => options.with_ttl = true,
        }
        Ok(())
    })?;
    Ok(options)
}

/// Checks the keys of `DEL` or `SOFTDEL`, or the ids of `GATE ADD`.
pub fn write_batch(what: &str, names: &[impl AsRef<[u8]>]) -> Result<()> {
    if names.len() > MAX_WRITE_BATCH {
        return Err(Error::new(format_args!(
            "too many {what}s: {}; the limit is {MAX_WRITE_BATCH}",
            names.len()
        )));
    }
    let mut bytes = 0;
    for name in names {
        bytes += sized(what, name.as_ref(), MAX_KEY_BYTES)?.len();
    }
    if bytes > MAX_WRITE_BATCH_BYTES {
        return Err(Error::new(format_args!(
            "the {what}s take {bytes} bytes together; the limit is {MAX_WRITE_BATCH_BYTES}, so send fewer at a time"
        )));
    }
    Ok(())
}

pub fn setj(args: &[impl AsRef<[u8]>]) -> Result<WriteOptions> {
    write(
        args,
        &[
            "LEASE", "LAG", "EX", "PX", "TTL", "JITTER", "STALE", "AHEAD",
        ],
    )
}

pub fn setnull(args: &[impl AsRef<[u8]>]) -> Result<WriteOptions> {
    write(args, &["LEASE", "LAG", "EX", "PX", "TTL", "JITTER"])
}

fn write(args: &[impl AsRef<[u8]>], names: &[&'static str]) -> Result<WriteOptions> {
    let mut options = WriteOptions::default();
    let mut lag = None;
    each_option(args, names, &[], |name, value| {
        match name {
            "LEASE" => options.lease = Some(Token::parse(value)),
            "LAG" => lag = Some(duration(name, value, 0..=DAY)?),
            _ => set_lifetime(&mut options.lifetime, name, value)?,
        }
        Ok(())
    })?;
    if lag.is_some() && options.lease.is_none() {
        return Err(Error::new("LAG is valid only with LEASE"));
    }
    options.lag = lag.unwrap_or(0);
    check_lifetime(&options.lifetime)?;
    Ok(options)
}

pub(super) fn set_lifetime(lifetime: &mut Lifetime, name: &str, value: &[u8]) -> Result<()> {
    match name {
        "JITTER" => lifetime.jitter = Some(span(name, value, 1000)?),
        "STALE" => lifetime.stale = Some(duration(name, value, 0..=MAX_LIFE)?),
        "AHEAD" => lifetime.ahead = Some(span(name, value, 99)?),
        _ if lifetime.ttl.is_some() => {
            return Err(Error::new(format_args!(
                "{name} conflicts with an earlier option; give only one of EX, PX and TTL"
            )));
        }
        "EX" => lifetime.ttl = Some(count(name, value, 1..=MAX_LIFE / SECOND)? * SECOND),
        "PX" => lifetime.ttl = Some(count(name, value, 1..=MAX_LIFE)?),
        _ => lifetime.ttl = Some(duration(name, value, 1..=MAX_LIFE)?),
    }
    Ok(())
}

pub(super) fn check_lifetime(lifetime: &Lifetime) -> Result<()> {
    match (lifetime.ahead, lifetime.ttl) {
        (Some(Span::Fixed(ahead)), Some(ttl)) if ahead >= ttl => Err(Error::new(format_args!(
            "AHEAD must be shorter than the TTL of {}, not {}",
            duration_text(ttl),
            duration_text(ahead)
        ))),
        _ => Ok(()),
    }
}

pub fn renew(args: &[impl AsRef<[u8]>]) -> Result<Option<Ms>> {
    lone_duration(args, "HOLD", values::hold)
}

pub fn fail(args: &[impl AsRef<[u8]>]) -> Result<Option<Ms>> {
    lone_duration(args, "BACKOFF", values::backoff)
}

fn lone_duration(
    args: &[impl AsRef<[u8]>],
    name: &'static str,
    parse: fn(&[u8]) -> Result<Ms>,
) -> Result<Option<Ms>> {
    let mut duration = None;
    each_option(args, &[name], &[], |_, value| {
        duration = Some(parse(value)?);
        Ok(())
    })?;
    Ok(duration)
}

/// The shape and the TTL of a new gate.
pub fn gate_begin(args: &[impl AsRef<[u8]>]) -> Result<(Shape, Ms)> {
    let (mut capacity, mut error, mut ttl) = (None, 0.001, DAY);
    each_option(args, &["CAPACITY", "ERROR", "TTL"], &[], |name, value| {
        match name {
            "CAPACITY" => capacity = Some(count(name, value, 1..=10_000_000_000)?),
            "ERROR" => error = probability(name, value, 1e-9..=0.5)?,
            _ => ttl = duration(name, value, 1..=MAX_LIFE)?,
        }
        Ok(())
    })?;
    let capacity = capacity
        .ok_or_else(|| Error::new("CAPACITY is missing; give the number of ids that you expect"))?;
    Ok((Shape { capacity, error }, ttl))
}
