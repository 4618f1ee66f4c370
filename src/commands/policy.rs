//! `GUARD.POLICY`.

use super::{Guard, tree::Value, usage::require_admin};
use crate::{
    engine::policies::{Declared, settings::Settings},
    host::{Arg, Server},
    syntax::{
        Result, policy,
        values::{MAX_PREFIX_BYTES, sized},
    },
};

pub fn set(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    require_admin(server)?;
    let prefix = sized("prefix", args[0].as_ref(), MAX_PREFIX_BYTES)?;
    let changed = Declared::from([(prefix.into(), policy::parse(&args[1..])?)]);
    let now = guard.now();
    guard.engine.change_policies(changed, |_| true, now)?;
    server.reply().status(c"OK");
    Ok(())
}

pub fn del(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    require_admin(server)?;
    let (prefix, now) = (args[0].as_ref(), guard.now());
    let existed = guard.engine.declared_policy(prefix).is_some();
    (guard.engine).change_policies(Declared::new(), |other| other != prefix, now)?;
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
