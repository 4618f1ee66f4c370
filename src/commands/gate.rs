//! `GUARD.GATE`.

use super::{Guard, tree::Value, usage::require_admin};
use crate::{
    engine::{
        Key, Ms, Now,
        gates::gate::{Build, Gate, OpenReason},
        gates::{GateError, MAX_GATES},
    },
    host::{Arg, Server},
    syntax::{
        Error, Result,
        options::{self, write_batch},
        values::{MAX_PREFIX_BYTES, sized},
    },
};

pub fn begin(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    let (prefix, now) = prepare_change(guard, server, args)?;
    sized("prefix", prefix.name, MAX_PREFIX_BYTES)?;
    let (plan, if_due) = options::gate_begin(prefix.name, &args[1..])?;
    if !server.flags().is_primary() {
        return Err(Error(
            "READONLY a gate is built on the primary, not on a replica".to_owned(),
        ));
    }
    if if_due && !guard.engine.gate_is_due(prefix, now) {
        server.reply().nil();
        return Ok(());
    }
    let build = guard.engine.begin_gate(prefix, plan, now)?;
    server.reply().bytes(build_text(build));
    Ok(())
}

pub fn add(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    let (prefix, now) = prepare_change(guard, server, args)?;
    let (build, ids) = (build_id(&args[1])?, &args[2..]);
    if let Err(error) = write_batch("id", ids) {
        guard.engine.gates.fail_add(build);
        return Err(Error::new(format_args!(
            "{}; this build now lacks ids and has ended",
            error.message()
        )));
    }
    let new = guard
        .engine
        .gates
        .add(prefix, build, ids.iter().map(Arg::as_ref), now.steady)?;
    server.reply().integer(new);
    Ok(())
}

pub fn seal(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    let (prefix, now) = prepare_change(guard, server, args)?;
    guard
        .engine
        .gates
        .seal(prefix, build_id(&args[1])?, now.steady)?;
    server.reply().status(c"OK");
    Ok(())
}

pub fn renew(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    let (prefix, now) = prepare_change(guard, server, args)?;
    let (build, hold) = (build_id(&args[1])?, options::gate_hold(args[2].as_ref())?);
    guard.engine.gates.renew(prefix, build, hold, now.steady)?;
    server.reply().status(c"OK");
    Ok(())
}

pub fn abort(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    let (prefix, _) = prepare_change(guard, server, args)?;
    guard.engine.gates.abort(prefix, build_id(&args[1])?)?;
    server.reply().status(c"OK");
    Ok(())
}

pub fn drop(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    let (prefix, _) = prepare_change(guard, server, args)?;
    server
        .reply()
        .integer(guard.engine.gates.remove(prefix).into());
    Ok(())
}

pub fn info(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    let now = bring_up_to_date(guard, server);
    let mut gates = guard.engine.gates.in_db(server.db());
    let describe = |(prefix, gate)| describe(server, prefix, gate, now.steady);
    let reply = match args.first() {
        Some(wanted) => gates
            .find(|(prefix, _)| *prefix == wanted.as_ref())
            .map(describe)
            .into(),
        None => Value::Array(gates.map(describe).collect()),
    };
    reply.send(server.reply());
    Ok(())
}

fn prepare_change<'a>(
    guard: &mut Guard,
    server: &Server,
    args: &'a [Arg],
) -> Result<(Key<'a>, Now)> {
    require_admin(server)?;
    let prefix = Key {
        db: server.db(),
        name: args[0].as_ref(),
    };
    Ok((prefix, bring_up_to_date(guard, server)))
}

/// Opens the gates that time or a moving slot has made unfit, and returns the time.
fn bring_up_to_date(guard: &mut Guard, server: &Server) -> Now {
    let now = guard.now();
    guard.recall_followers(server);
    guard.engine.gates.expire(now.steady);
    now
}

fn build_text(id: u64) -> String {
    format!("{id:016x}")
}

fn build_id(arg: &Arg) -> Result<u64> {
    let id = str::from_utf8(arg.as_ref())
        .ok()
        .and_then(|text| u64::from_str_radix(text, 16).ok());
    Ok(id.ok_or(GateError::NoBuild)?)
}

fn describe<'a>(server: &Server, prefix: &'a [u8], gate: &'a Gate, now: Ms) -> Value<'a> {
    let sealed = gate.sealed.as_ref();
    let reason = sealed.is_none().then_some(&gate.reason);
    let missed_key = match reason {
        Some(OpenReason::Audit(key)) if server.may_read(key) => Some(&**key),
        _ => None,
    };
    let lapses_at = sealed.and_then(|build| build.lapses_at);
    let id = |build: &Build| build_text(build.id);
    Value::map([
        ("prefix", prefix.into()),
        (
            "state",
            if sealed.is_some() { "sealed" } else { "open" }.into(),
        ),
        ("reason", reason.map(OpenReason::name).into()),
        ("missed_key", missed_key.into()),
        ("build", sealed.map(id).into()),
        ("building", gate.building.as_ref().map(id).into()),
        ("ids", sealed.map_or(0, |build| build.filter.ids()).into()),
        (
            "capacity",
            sealed.map_or(0, |build| build.filter.capacity()).into(),
        ),
        (
            "error",
            sealed
                .map_or_else(
                    || "0".to_owned(),
                    |build| format!("{:.9}", build.filter.error()),
                )
                .into(),
        ),
        (
            "expires_in_ms",
            sealed.map_or(0, |build| build.ends_at - now).into(),
        ),
        ("lapses_in_ms", lapses_at.map(|at| at - now).into()),
        ("slots", sealed.map_or(0, Build::slot_count).into()),
        ("bytes", gate.bytes().into()),
        ("rejections", gate.audits.rejections.into()),
        ("audits", gate.audits.audits.into()),
    ])
}

impl From<GateError> for Error {
    fn from(error: GateError) -> Self {
        Self(match error {
            GateError::Busy { times_out_in } => {
                format!(
                    "BUSY this prefix has a build in progress; SEAL or ABORT it, or it times out in {times_out_in}ms"
                )
            }
            GateError::NoBuild => {
                "NOBUILD that build is not in progress for this prefix; BEGIN again".to_owned()
            }
            GateError::TooManyGates => {
                format!("ERR too many gates; the limit is {MAX_GATES}, so DROP one")
            }
            GateError::NoMemory { needed, room } => format!(
                "OOM this CAPACITY and ERROR need {needed} bytes, and guard.max-gate-memory and maxmemory leave room for {room}"
            ),
        })
    }
}
