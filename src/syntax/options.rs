//! The options of each command.

use super::{
    Error, Result, each_long_option, each_option,
    policy::after_literal,
    purge,
    values::{
        self, MAX_KEY_BYTES, MAX_LIFE, count, duration, duration_text, probability, sized, span,
    },
};
use crate::engine::{
    DAY, HOUR, Ms, SECOND,
    answer::Token,
    entry::Tag,
    gates::filter::Shape,
    ids::{Depth, MAX_DEPTH},
    inbox::MAX_NAME_BYTES,
    policies::settings::{Lifetime, Span},
    read::ReadOptions,
    write::WriteOptions,
};

pub const MAX_READ_BATCH: u64 = 10_000;
const MAX_TAGS: u64 = 1000;
const MAX_WRITE_BATCH: usize = 100_000;
const MAX_WRITE_BATCH_BYTES: usize = 16 << 20;

/// The arguments of `INBOX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inbox<'a> {
    pub name: &'a [u8],
    pub ticket: &'a [u8],
}

#[inline(always)]
pub fn get<A: AsRef<[u8]>>(args: &[A]) -> Result<(ReadOptions, Option<Inbox<'_>>)> {
    read(args, true)
}

/// Splits the arguments of `GUARD.MGET` into keys and options.
pub fn mget<A: AsRef<[u8]>>(args: &[A]) -> Result<(&[A], ReadOptions, Option<Inbox<'_>>)> {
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
    let (options, inbox) = read(options, false)?;
    Ok((keys, options, inbox))
}

#[inline(always)]
fn read<A: AsRef<[u8]>>(args: &[A], may_block: bool) -> Result<(ReadOptions, Option<Inbox<'_>>)> {
    const NAMES: &[&str] = &["WAIT", "INBOX", "HOLD", "BIND", "BARE", "WITHTTL", "DEPTH"];
    let (mut options, mut wait, mut inbox) = (ReadOptions::default(), None, None);
    each_long_option(
        args,
        NAMES,
        &["BIND", "BARE", "WITHTTL"],
        |name, value, rest| {
            match name {
                "WAIT" => wait = Some(duration(name, value, 0..=HOUR)?),
                "INBOX" => {
                    let lacks_ticket = || Error::new("INBOX needs a name and a ticket after it");
                    let ticket = rest.next().ok_or_else(lacks_ticket)?.as_ref();
                    inbox = Some(Inbox {
                        name: inbox_word("INBOX name", value)?,
                        ticket: inbox_word("INBOX ticket", ticket)?,
                    });
                }
                "HOLD" => options.hold = Some(values::hold(value)?),
                "DEPTH" => options.depth = count(name, value, 0..=MAX_DEPTH.into())? as Depth,
                "BIND" => options.bind = true,
                "BARE" => options.bare = true,
                _ => options.with_ttl = true,
            }
            Ok(())
        },
    )?;
    if options.bare && options.with_ttl {
        return Err(Error::new(
            "BARE conflicts with WITHTTL; give only one of them",
        ));
    }
    match (wait, inbox) {
        (None, Some(_)) => return Err(Error::new("INBOX is valid only with WAIT")),
        (Some(_), None) if !may_block => {
            return Err(Error::new(
                "WAIT is valid only with INBOX here, since a batch never blocks",
            ));
        }
        _ => options.wait = wait.unwrap_or(0),
    }
    Ok((options, inbox))
}

/// What follows the key of `GUARD.LISTEN`: the inbox's name, and how long to wait.
pub fn listen<A: AsRef<[u8]>>(args: &[A]) -> Result<(&[u8], Ms)> {
    let name = inbox_word("name", args.first().map_or(&[], AsRef::as_ref))?;
    let wait = lone_duration(&args[1..], "WAIT", |wait| duration("WAIT", wait, 0..=HOUR))?;
    let missing = || Error::new("WAIT is missing; give how long to listen, as in WAIT 1s");
    Ok((name, wait.ok_or_else(missing)?))
}

/// An empty one is more likely an unset variable than a choice.
#[inline(always)]
fn inbox_word<'a>(what: &str, word: &'a [u8]) -> Result<&'a [u8]> {
    match word.is_empty() {
        true => Err(Error::new(format_args!(
            "{what} is empty; give 1 to {MAX_NAME_BYTES} bytes"
        ))),
        false => sized(what, word, MAX_NAME_BYTES),
    }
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

pub fn setj(args: &[impl AsRef<[u8]>]) -> Result<(WriteOptions, Vec<Tag>)> {
    write(
        args,
        &[
            "LEASE", "LAG", "EX", "PX", "TTL", "JITTER", "STALE", "AHEAD", "TAGS",
        ],
    )
}

pub fn setnull(args: &[impl AsRef<[u8]>]) -> Result<(WriteOptions, Vec<Tag>)> {
    write(args, &["LEASE", "LAG", "EX", "PX", "TTL", "JITTER", "TAGS"])
}

fn write(args: &[impl AsRef<[u8]>], names: &[&'static str]) -> Result<(WriteOptions, Vec<Tag>)> {
    let (mut options, mut tags) = (WriteOptions::default(), Vec::new());
    each_long_option(args, names, &[], |name, value, rest| {
        match name {
            "LEASE" => options.lease = Some(Token::parse(value)),
            "LAG" => options.lag = Some(duration(name, value, 0..=DAY)?),
            "TAGS" => {
                let (given, after) = purge::split_tags(value, rest.as_slice(), 0..=MAX_TAGS)?;
                (tags, *rest) = (purge::hashed(given), after.iter());
            }
            _ => set_lifetime(&mut options.lifetime, name, value)?,
        }
        Ok(())
    })?;
    check_lifetime(&options.lifetime)?;
    Ok((options, tags))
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

/// The shape and the TTL of a new gate, and whether to begin it only if it is due.
pub fn gate_begin(prefix: &[u8], args: &[impl AsRef<[u8]>]) -> Result<((Shape, Ms), bool)> {
    const NAMES: &[&str] = &["CAPACITY", "ERROR", "TTL", "IFDUE"];
    let (mut capacity, mut error, mut ttl, mut if_due) = (None, 0.001, DAY, false);
    each_option(
        after_literal(prefix, args)?,
        NAMES,
        &["IFDUE"],
        |name, value| {
            match name {
                "IFDUE" => if_due = true,
                "CAPACITY" => capacity = Some(count(name, value, 1..=10_000_000_000)?),
                "ERROR" => error = probability(name, value, 1e-9..=0.5)?,
                _ => ttl = duration(name, value, 1..=MAX_LIFE)?,
            }
            Ok(())
        },
    )?;
    let capacity = capacity
        .ok_or_else(|| Error::new("CAPACITY is missing; give the number of ids that you expect"))?;
    Ok(((Shape { capacity, error }, ttl), if_due))
}

/// How long `GATE RENEW` keeps a build.
pub fn gate_hold(text: &[u8]) -> Result<Ms> {
    duration("the duration", text, 1..=MAX_LIFE)
}
