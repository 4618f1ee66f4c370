//! `GUARD.POLICY`.

use super::{Guard, tree::Value, usage::require_admin};
use crate::{
    engine::settings::Settings,
    host::{self, Arg, Server},
    syntax::{
        Result, policy,
        values::{MAX_PREFIX_BYTES, sized},
    },
};

pub fn set(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    require_admin(server)?;
    let prefix = sized("prefix", args[0].as_ref(), MAX_PREFIX_BYTES)?;
    guard
        .engine
        .set_policy(prefix, policy::parse(&args[1..])?)?;
    guard.schedule(server, host::command_time());
    server.reply().status(c"OK");
    Ok(())
}

pub fn del(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    require_admin(server)?;
    let existed = guard.engine.delete_policy(args[0].as_ref());
    guard.schedule(server, host::command_time());
    server.reply().integer(existed.into());
    Ok(())
}

pub fn get(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    Value::from(guard.engine.declared_policy(args[0].as_ref()).map(options)).send(server.reply());
    Ok(())
}

pub fn list(guard: &mut Guard, server: &mut Server, _: &[Arg]) -> Result<()> {
    let policies = guard
        .engine
        .declared_policies()
        .map(|(prefix, settings)| (prefix, options(settings)));
    Value::Map(policies.collect()).send(server.reply());
    Ok(())
}

fn options(settings: &Settings) -> Value<'_> {
    Value::map(
        policy::describe(settings)
            .into_iter()
            .map(|(name, value)| (name, value.into())),
    )
}
