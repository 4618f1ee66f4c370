//! `GUARD.POLICY`.

use std::rc::Rc;

use super::{Guard, clocks, tree::Value, usage::require_admin};
use crate::{
    engine::{
        Now,
        pattern::Pattern,
        policies::{Declared, settings::Settings},
    },
    host::{self, Arg, LogLevel, Server},
    syntax::{
        Result, config,
        mistakes::check_inherited_match,
        pattern::Compiler,
        policy,
        values::{MAX_PREFIX_BYTES, sized},
    },
};

/// The server cuts a line of its log well before this many end.
const POLICIES_LOGGED: usize = 256;

impl Guard {
    pub(super) fn patterns_in_use(&self) -> Vec<Rc<Pattern>> {
        let declared = self.engine.declared_policies();
        declared
            .filter_map(|(_, own)| own.pattern.clone())
            .collect()
    }

    /// Logs them too, to show what came through the quoting.
    pub(super) fn replace_policies(&mut self, policies: Declared, now: Now) -> Result<()> {
        let shown = config::render(config::each(&policies).take(POLICIES_LOGGED));
        self.engine.change_policies(policies, |_| false, now)?;
        if !shown.is_empty() {
            host::log(LogLevel::Notice, &format!("Guard's policies: {shown}"));
        }
        Ok(())
    }
}

pub fn start(guard: &mut Guard) -> Result<()> {
    let from_file = guard.home.open()?;
    from_file.map_or(Ok(()), |policies| {
        guard.replace_policies(policies, clocks())
    })
}

pub fn load(guard: &mut Guard, server: &mut Server, _: &[Arg]) -> Result<()> {
    require_admin(server)?;
    let patterns = Compiler::for_command(&guard.patterns_in_use());
    let (policies, now) = (guard.home.load(patterns)?, guard.now());
    guard.replace_policies(policies, now)?;
    server.reply().status(c"OK");
    Ok(())
}

pub fn save(guard: &mut Guard, server: &mut Server, _: &[Arg]) -> Result<()> {
    require_admin(server)?;
    let declared = guard.engine.declared_policies();
    let policies = declared.map(|(prefix, settings)| (prefix.into(), settings.clone()));
    guard.home.save(policies.collect())?;
    server.reply().status(c"OK");
    Ok(())
}

pub fn set(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    require_admin(server)?;
    let prefix = sized("prefix", args[0].as_ref(), MAX_PREFIX_BYTES)?;
    let settings = policy::parse_command(prefix, &args[1..])?;
    let others = (guard.engine.declared_policies()).filter(|(other, _)| *other != prefix);
    // Only the empty prefix bears on all others.
    let related = others.take_while(|(other, _)| prefix.is_empty() || other.is_empty());
    check_inherited_match(related.chain([(prefix, &settings)]))?;
    let (changed, now) = (Declared::from([(prefix.into(), settings)]), guard.now());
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
