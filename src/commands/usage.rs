//! Who may call a command and with how many arguments, and the text that says so.

use super::{Run, table::COMMANDS};
use crate::{
    host::{Arg, Command, Param, ParamKind, Server},
    syntax::{Error, Quoted, Result},
};

/// Checks the positional arguments. Where options may follow, their parser checks the rest.
#[inline(always)]
pub fn check_arity(command: &Command<Run>, args: &[Arg]) -> Result<()> {
    let params = command.params;
    let positional = |param: &&Param| {
        param.token.is_none()
            && matches!(
                param.kind,
                ParamKind::Key | ParamKind::Text | ParamKind::Integer
            )
    };
    if let Some(missing) = params
        .get(args.len())
        .filter(positional)
        .filter(|param| !param.optional)
    {
        return Err(wrong_arity(
            command,
            format_args!("{} is missing", missing.name),
        ));
    }
    match args.get(params.len()) {
        Some(extra)
            if params
                .last()
                .is_none_or(|last| positional(&last) && !last.repeats) =>
        {
            Err(wrong_arity(
                command,
                format_args!("{} is one too many", Quoted(extra.as_ref())),
            ))
        }
        _ => Ok(()),
    }
}

#[cold]
fn wrong_arity(command: &Command<Run>, cause: std::fmt::Arguments) -> Error {
    let name = [Some(command.name), command.subcommand]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join("|");
    Error::new(format_args!(
        "wrong number of arguments for '{name}' command: {cause}; usage: {}",
        usage(command)
    ))
}

pub fn require_admin(server: &Server) -> Result<()> {
    if server.lacks_admin_rights() {
        return Err(Error(
            "NOPERM this is an admin command; on Redis 7.0 the user needs +@admin or +lastsave too"
                .to_owned(),
        ));
    }
    Ok(())
}

/// The `HELP` subcommand, to which the server points when it does not know one.
pub fn help(server: &Server, name: &str) -> Result<()> {
    let subcommands = COMMANDS.iter().filter(|command| command.name == name);
    let reply = server.reply().array(2 * subcommands.clone().count());
    for command in subcommands {
        reply
            .bytes(usage(command))
            .bytes(format!("    {}", command.summary));
    }
    Ok(())
}

fn usage(command: &Command<Run>) -> String {
    let name = [Some(command.name), command.subcommand]
        .into_iter()
        .flatten()
        .map(str::to_uppercase);
    name.chain(command.params.iter().map(param_usage))
        .collect::<Vec<_>>()
        .join(" ")
}

fn param_usage(param: &Param) -> String {
    let list = |params: &[Param], separator| {
        params
            .iter()
            .map(param_usage)
            .collect::<Vec<_>>()
            .join(separator)
    };
    let value = match param.kind {
        ParamKind::Flag => None,
        ParamKind::OneOf(choices) => Some(list(choices, " | ")),
        ParamKind::Block(parts) => Some(list(parts, " ")),
        _ if param.repeats => Some(format!("{0} [{0} ...]", param.name)),
        _ => Some(param.name.to_owned()),
    };
    let text = param
        .token
        .into_iter()
        .chain(value.as_deref())
        .collect::<Vec<_>>()
        .join(" ");
    if param.optional {
        format!("[{text}]")
    } else {
        text
    }
}
