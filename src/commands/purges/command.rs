//! `GUARD.PURGE`.

use std::iter;

use crate::{
    commands::{Guard, keyspace::AnyKey},
    engine::purges::{Purge, Scope},
    host::{self, Arg, Owned, Server},
    syntax::{Error, Quoted, Result, purge},
};

pub fn tags(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    let (tags, is_soft) = purge::tags(args)?;
    check_context(server)?;
    if !server.may_delete(tags) {
        let refused = tags.iter().find(|&tag| !server.may_delete([tag]));
        let tag = Quoted(refused.unwrap_or(&tags[0]).as_ref());
        return Err(refusal(format_args!("the tag {tag}, read as a key")));
    }
    run(
        guard,
        server,
        Scope::Tags(purge::hashed(tags).into()),
        is_soft,
    )
}

pub fn tagged(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    let is_soft = purge::is_soft(args)?;
    check_context(server)?;
    if !may_delete_under(server, b"") {
        return Err(refusal(format_args!("all keys")));
    }
    run(guard, server, Scope::Tagged, is_soft)
}

pub fn prefix(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    let (prefix, is_soft) = (
        purge::prefix(args[0].as_ref())?,
        purge::is_soft(&args[1..])?,
    );
    check_context(server)?;
    require_prefix(server, prefix)?;
    run(guard, server, Scope::Prefix(prefix.into()), is_soft)
}

fn run(guard: &mut Guard, server: &mut Server, scope: Scope, is_soft: bool) -> Result<()> {
    guard.confirm_slots(server);
    if !guard.leads() {
        return Err(Error("READONLY only a primary can purge".to_owned()));
    }
    guard.watch_keys(server);
    let (db, now) = (server.db(), guard.now());
    let mut keys = AnyKey::new(server, &guard.engine, &guard.cluster);
    let purge = Purge { db, scope, is_soft };
    let purged = (guard.engine.purge(&purge, &mut keys, now)).map_err(|_| {
        Error(
            "BUSY too many purges are pending; send it again when the sweep has caught up"
                .to_owned(),
        )
    })?;
    drop(keys);
    guard.relay_purge(server, &purge, purged);
    let records = &mut guard.purging.records;
    match purged.pending {
        Some(id) => records.update(id, &mut guard.engine, server),
        None => records.replicate_no_change(server),
    }
    server.reply().status(c"OK");
    Ok(())
}

/// It names no keys, so a transaction could not be kept to one slot, nor a script to its own keys.
fn check_context(server: &Server) -> Result<()> {
    match server.may_block() {
        true => Ok(()),
        false => Err(Error::new("GUARD.PURGE cannot run in MULTI or a script")),
    }
}

pub fn require_prefix(server: &Server, prefix: &[u8]) -> Result<()> {
    if may_delete_under(server, prefix) {
        return Ok(());
    }
    let prefix = Quoted(prefix);
    Err(refusal(format_args!("every key that starts with {prefix}")))
}

/// Most servers can only be asked about one key. A pattern that lets the prefix go on with any
/// byte, and with text that nobody could foresee, ends in `*`.
fn may_delete_under(server: &Server, prefix: &[u8]) -> bool {
    let unforeseen = host::random_seed().to_le_bytes().repeat(40);
    let tails = (0..=u8::MAX)
        .map(|byte| vec![byte])
        .chain(iter::once(unforeseen));
    let keys = tails.map(|tail| Owned::new(&[prefix, &tail].concat()));
    server.may_delete(iter::once(Owned::new(prefix)).chain(keys))
}

fn refusal(what: std::fmt::Arguments) -> Error {
    Error(format!("NOPERM this needs write access to {what}"))
}
