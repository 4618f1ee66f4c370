//! `GUARD.FOLLOW`.

mod records;

pub use self::records::Records;
use super::{Guard, purges::require_prefix, tree::Value, usage::require_admin};
use crate::{
    engine::{
        Key,
        followers::{Caller, MAX_FOLLOWERS, Refusal},
        slots::SlotSet,
    },
    host::{Arg, Server},
    syntax::{Error, Result, follow},
};

pub fn claim(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    let prefixes = follow::prefixes(&args[1..])?;
    (prefixes.iter()).try_for_each(|prefix| require_prefix(server, prefix))?;
    let name = change(guard, server, args, |guard, name, caller| {
        guard.engine.claim_follower(name, prefixes, caller)
    })?;
    let follower = guard.engine.followers.get(name);
    let position = follower.map(|it| &*it.progress.position);
    Value::from(position.filter(|it| !it.is_empty())).send(server.reply());
    Ok(())
}

pub fn mark(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    let news = follow::mark(&args[1..])?;
    change(guard, server, args, |guard, name, caller| {
        guard.engine.followers.mark(name, news, caller)
    })?;
    server.reply().status(c"OK");
    Ok(())
}

pub fn drop(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    let mut existed = false;
    change(guard, server, args, |guard, name, caller| {
        existed = guard.engine.drop_follower(name, caller)?;
        Ok(())
    })?;
    server.reply().integer(existed.into());
    Ok(())
}

pub fn info(guard: &mut Guard, server: &mut Server, _: &[Arg]) -> Result<()> {
    guard.recall_followers(server);
    let now = guard.now();
    let followers = guard.engine.followers.in_db(server.db());
    let maps = followers.map(|(name, follower)| {
        let progress = &follower.progress;
        let prefixes = progress.prefixes.iter().map(|prefix| prefix[..].into());
        let position = Some(&*progress.position).filter(|it| !it.is_empty());
        let delay = now.wall.saturating_sub(progress.complete_at);
        Value::map([
            ("name", name.into()),
            ("state", follower.state(now.steady).into()),
            ("delay_ms", delay.into()),
            ("position", position.into()),
            ("prefixes", Value::Array(prefixes.collect())),
        ])
    });
    Value::Array(maps.collect()).send(server.reply());
    Ok(())
}

/// Changes the follower that the first argument names, and then its record.
fn change<'a>(
    guard: &mut Guard,
    server: &mut Server,
    args: &'a [Arg],
    change: impl FnOnce(&mut Guard, Key, Caller) -> std::result::Result<(), Refusal>,
) -> Result<Key<'a>> {
    require_admin(server)?;
    let (db, name) = (server.db(), follow::name(args[0].as_ref())?);
    // In a transaction, another command's key would decide the slot of the record.
    if !server.may_block() {
        return Err(Error::new("GUARD.FOLLOW cannot run in MULTI or a script"));
    }
    guard.recall_followers(server);
    if !guard.leads() {
        return Err(Error("READONLY only a primary has followers".to_owned()));
    }
    let slots = (guard.cluster.as_ref()).map_or(SlotSet::ALL, |it| it.owned().clone());
    let (name, client, now) = (Key { db, name }, server.client(), guard.now());
    let slots = &slots;
    change(guard, name, Caller { client, slots, now })?;
    guard.record_follower(server, name, now.steady);
    Ok(name)
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self(match refusal {
            Refusal::Held => "BUSY another connection follows under this name".to_owned(),
            Refusal::NotHolder => {
                "NOCLAIM this connection does not hold that name; CLAIM it again".to_owned()
            }
            Refusal::TooMany => {
                format!("ERR too many followers; the limit is {MAX_FOLLOWERS}, so DROP one")
            }
        })
    }
}
