//! The commands that fill, end a lease, or invalidate.

use super::{
    Guard,
    keyspace::{self, apply, apply_to, check, see, wrong_type},
};
use crate::{
    engine::{
        answer::Token,
        entry::{Effect, HEADER_LEN, State, TAG_LEN, Tag},
        write::{LeaseNews, Write, WriteOptions, Written},
    },
    host::{Arg, Server},
    syntax::{Error, Result, options, values::sized},
};

/// The longest string that any server takes.
const MAX_VALUE_BYTES: usize = (512 << 20) - HEADER_LEN;
/// The index holds the key once for each tag.
const MAX_INDEXED_BYTES: usize = 2 << 20;

pub fn setj(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    let (options, tags) = options::setj(&args[2..])?;
    let tag_bytes = tags.len() * TAG_LEN + size_of::<u16>() * usize::from(!tags.is_empty());
    let value = sized("value", args[1].as_ref(), MAX_VALUE_BYTES - tag_bytes)?;
    store(guard, server, &args[0], Some(value), options, &tags)
}

pub fn setnull(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    let (options, tags) = options::setnull(&args[1..])?;
    store(guard, server, &args[0], None, options, &tags)
}

fn store(
    guard: &mut Guard,
    server: &mut Server,
    arg: &Arg,
    value: Option<&[u8]>,
    options: WriteOptions,
    tags: &[Tag],
) -> Result<()> {
    let write = Write {
        key: keyspace::key(server, arg)?,
        value,
        tags,
        options,
        // Not the `deny-oom` flag: a refused fill must still answer its waiters.
        memory_full: server.flags().memory_full(),
    };
    if tags.len() * write.key.name.len() > MAX_INDEXED_BYTES {
        return Err(Error::new(format_args!(
            "too many tags for a key of {} bytes: {}; the limit is {}",
            write.key.name.len(),
            tags.len(),
            MAX_INDEXED_BYTES / write.key.name.len()
        )));
    }
    let now = guard.now();
    if !tags.is_empty() {
        guard.watch_keys(server);
    }
    if options.lease.is_none() {
        guard.confirm_slot(server, write.key.name);
    }
    let key = server.open(arg);
    let (found, _) = see(&mut guard.engine, || write.key, key.read());
    if options.lease.is_none() {
        check(write.key.name, &found)?;
    }
    let (written, effect) = guard.engine.write(&write, &found, now);
    apply(
        key,
        effect,
        (tags, value.unwrap_or_default()),
        guard.engine.limits.eviction,
    );
    match written {
        Written::Stored => _ = server.reply().status(c"OK"),
        Written::Fenced => _ = server.reply().status(c"FENCED"),
        Written::TooLate => {
            server.replicate_no_change(arg);
            server.reply().status(c"FENCED");
        }
        Written::UnknownToken => {
            check(write.key.name, &found)?;
            server.reply().status(c"FENCED");
        }
        Written::NoMemory => {
            return Err(Error(
                "OOM command not allowed when used memory > 'maxmemory'.".to_owned(),
            ));
        }
    }
    Ok(())
}

pub fn renew(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    let (hold, client) = (options::renew(&args[2..])?, server.client());
    tend_lease(guard, server, args, LeaseNews::Renew { hold, client })
}

pub fn release(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    tend_lease(guard, server, args, LeaseNews::Release)
}

pub fn fail(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    let backoff = options::fail(&args[2..])?;
    tend_lease(guard, server, args, LeaseNews::Fail { backoff })
}

fn tend_lease(guard: &mut Guard, server: &mut Server, args: &[Arg], news: LeaseNews) -> Result<()> {
    let (key, token) = (
        keyspace::key(server, &args[0])?,
        Token::parse(args[1].as_ref()),
    );
    let now = guard.now();
    let found = server.glance(&args[0], |stored| see(&mut guard.engine, || key, stored).0);
    let outcome = guard.engine.tend_lease(key, &found, token, news, now);
    match outcome {
        Some(effect) => apply_to(server, &args[0], effect, guard.engine.limits.eviction),
        None => check(key.name, &found)?,
    }
    server
        .reply()
        .status(if outcome.is_some() { c"OK" } else { c"LOST" });
    Ok(())
}

/// An entry of a newer format is removed like any other: an invalidation need not read it, and
/// must not fail while a downgrade or a rolling upgrade is under way.
pub fn del(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    check_batch(server, args)?;
    guard.confirm_deletion(server, args[0].as_ref());
    let existed = (server.delete_all(args)).map_err(|_| wrong_type(args[0].as_ref()))?;
    let now = guard.now();
    for arg in args {
        guard.engine.deleted(keyspace::key(server, arg)?, now);
    }
    server.reply().integer(existed as u64);
    Ok(())
}

pub fn softdel(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    check_batch(server, args)?;
    let (now, mut existed, mut changed) = (guard.now(), 0, false);
    for arg in args {
        let key = keyspace::key(server, arg)?;
        let open = server.open(arg);
        let (found, _) = see(&mut guard.engine, || key, open.read());
        let exists = open.exists().map_err(|_| wrong_type(key.name))?;
        let effect = guard.engine.soft_delete(key, &found, now);
        existed += u64::from(exists);
        changed |= exists && effect != Effect::None;
        apply(open, effect, (&[], &[]), guard.engine.limits.eviction);
    }
    if !changed {
        server.replicate_no_change(&args[0]);
    }
    server.reply().integer(existed);
    Ok(())
}

/// So that an error changes nothing. The first key is left to the caller, who opens it anyway.
fn check_batch(server: &mut Server, keys: &[Arg]) -> Result<()> {
    options::write_batch("key", keys)?;
    for arg in &keys[1..] {
        server
            .open(arg)
            .exists()
            .map_err(|_| wrong_type(arg.as_ref()))?;
    }
    Ok(())
}

pub fn discard(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    let key = keyspace::key(server, &args[0])?;
    let now = guard.now();
    let open = server.open(&args[0]);
    let (found, value) = see(&mut guard.engine, || key, open.read());
    check(key.name, &found)?;
    let holds_it = matches!(
        found.state(now.wall),
        State::Fresh | State::Due | State::Stale
    ) && value == args[1].as_ref();
    let effect = if holds_it {
        guard.engine.discard(key, now)
    } else {
        Effect::None
    };
    apply(open, effect, (&[], &[]), guard.engine.limits.eviction);
    server.reply().integer(holds_it.into());
    Ok(())
}
