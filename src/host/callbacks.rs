//! The ways in from the server, each of which stops a panic.

use std::{
    any::Any,
    ffi::{CStr, c_char, c_void},
    panic::{AssertUnwindSafe, catch_unwind},
    slice,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use redis_module::raw::{
    self, RedisModuleClientInfoV1, RedisModuleCommandFilterCtx, RedisModuleCtx, RedisModuleEvent,
    RedisModuleFlushInfoV1, RedisModuleInfoCtx, RedisModuleString, RedisModuleSwapDbInfoV1,
};

use super::{
    Arg, Event, Info, KeyEvent, Keys, LogLevel, Module, OK, Owned, Server, Source,
    load::end_service,
    server::log,
    stream::{self, Owed},
};

static PANICS: AtomicU64 = AtomicU64::new(0);

pub fn panics() -> u64 {
    PANICS.load(Relaxed)
}

#[inline]
pub(super) fn shield<M: Module, T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work))
        .map_err(|panic| survive::<M>(&*panic))
        .ok()
}

#[cold]
fn survive<M: Module>(panic: &(dyn Any + Send)) {
    PANICS.fetch_add(1, Relaxed);
    let message = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref().copied());
    _ = catch_unwind(|| {
        let message = format!(
            "Guard recovers from a bug; please report it: {}",
            message.unwrap_or("unknown")
        );
        log(LogLevel::Warning, &message);
        M::recover();
    });
}

/// As `shield`, for work that owes the client a reply.
#[inline]
pub(super) fn shield_reply<M: Module>(server: &mut Server, work: impl FnOnce(&mut Server)) {
    if shield::<M, _>(|| work(server)).is_none() && !server.answered.get() {
        shield::<M, _>(|| {
            server
                .reply()
                .error("ERR Guard hit a bug and has recovered; see the server's log")
        });
    }
}

/// # Safety
/// The context is that of the running callback.
pub(super) unsafe fn notify<M: Module>(context: *mut RedisModuleCtx, event: Event) {
    // SAFETY: the server lives only within this call.
    shield::<M, _>(|| M::event(&mut unsafe { Server::new(context) }, event));
}

/// Runs row `ROW` of the command table. The server passes a command no data of its own, so each
/// row needs its own function.
pub(super) unsafe extern "C" fn on_command<M: Module, const ROW: usize>(
    context: *mut RedisModuleCtx,
    argv: *mut *mut RedisModuleString,
    argc: i32,
) -> i32 {
    let Some(command) = M::COMMANDS.get(ROW) else {
        return OK;
    };
    // SAFETY: the context and the `argc` strings are this callback's, and `Arg` is transparent.
    let (mut server, words) = unsafe {
        (
            Server::new(context),
            slice::from_raw_parts(argv.cast::<Arg>(), argc as usize),
        )
    };
    let args = words.get(command.words()..).unwrap_or_default();
    // SAFETY: the context is live.
    let asks_for_keys = || unsafe { api!(RedisModule_IsKeysPositionRequest)(context) } != 0;
    if matches!(command.keys, Keys::Counted(_)) && asks_for_keys() {
        shield::<M, _>(|| {
            for position in 2..2 + M::counted_keys(args) as i32 {
                // SAFETY: the server asked for key positions, and this one is within `argv`.
                unsafe {
                    api!(RedisModule_KeyAtPosWithFlags)(
                        context,
                        position,
                        command.keys.flags() as i32,
                    )
                };
            }
        });
    } else {
        server.owed.set(Owed::Count);
        shield_reply::<M>(&mut server, |server| M::command(command, server, args));
    }
    OK
}

/// Redis and Valkey each added an event for atomic slot migration, under different numbers.
pub(super) const REDIS_SLOT_MIGRATION: u64 = 18;
pub(super) const VALKEY_SLOT_MIGRATION: u64 = 19;

pub(super) unsafe extern "C" fn on_event<M: Module>(
    context: *mut RedisModuleCtx,
    event: RedisModuleEvent,
    subevent: u64,
    data: *mut c_void,
) {
    match event.id {
        raw::REDISMODULE_EVENT_CRON_LOOP => {
            // SAFETY: the context is this callback's.
            shield::<M, _>(|| stream::settle_doubt(&unsafe { Server::new(context) }));
        }
        raw::REDISMODULE_EVENT_FORK_CHILD
        | raw::REDISMODULE_EVENT_PERSISTENCE
        | raw::REDISMODULE_EVENT_CONFIG
        | raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED => stream::doubt(),
        _ => {}
    }
    let event = match (event.id, subevent) {
        (raw::REDISMODULE_EVENT_CRON_LOOP, _) => Event::Cron,
        (raw::REDISMODULE_EVENT_CONFIG, _) => Event::Configured,
        (
            raw::REDISMODULE_EVENT_CLIENT_CHANGE,
            raw::REDISMODULE_SUBEVENT_CLIENT_CHANGE_DISCONNECTED,
        ) => {
            // SAFETY: this event carries the client's description.
            Event::Disconnected(unsafe { (*data.cast::<RedisModuleClientInfoV1>()).id })
        }
        (raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED, _) => Event::RoleChanged {
            promoted: subevent == raw::REDISMODULE_EVENT_REPLROLECHANGED_NOW_MASTER,
        },
        (raw::REDISMODULE_EVENT_MASTER_LINK_CHANGE, raw::REDISMODULE_SUBEVENT_MASTER_LINK_UP) => {
            Event::Synced
        }
        (raw::REDISMODULE_EVENT_LOADING, step) => match step {
            raw::REDISMODULE_SUBEVENT_LOADING_RDB_START => Event::Loading(Source::Snapshot),
            raw::REDISMODULE_SUBEVENT_LOADING_AOF_START => Event::Loading(Source::AppendOnlyFile),
            raw::REDISMODULE_SUBEVENT_LOADING_REPL_START => Event::Loading(Source::Primary),
            _ => Event::Loaded,
        },
        (
            raw::REDISMODULE_EVENT_REPL_ASYNC_LOAD,
            raw::REDISMODULE_SUBEVENT_REPL_ASYNC_LOAD_COMPLETED,
        ) => Event::Replacing,
        (raw::REDISMODULE_EVENT_FLUSHDB, raw::REDISMODULE_SUBEVENT_FLUSHDB_START) => {
            // SAFETY: this event carries the database's number, or -1.
            let db = unsafe { (*data.cast::<RedisModuleFlushInfoV1>()).dbnum };
            Event::Flushing(db.try_into().ok())
        }
        (raw::REDISMODULE_EVENT_PERSISTENCE, step) => match step {
            raw::REDISMODULE_SUBEVENT_PERSISTENCE_ENDED => Event::Saved,
            _ => Event::Saving {
                is_snapshot: step == raw::REDISMODULE_SUBEVENT_PERSISTENCE_SYNC_RDB_START,
            },
        },
        (raw::REDISMODULE_EVENT_SHUTDOWN, _) => {
            end_service();
            Event::ShuttingDown
        }
        (raw::REDISMODULE_EVENT_SWAPDB, _) => {
            // SAFETY: this event carries the two database numbers.
            let swap = unsafe { *data.cast::<RedisModuleSwapDbInfoV1>() };
            Event::SwapDb(swap.dbnum_first as u32, swap.dbnum_second as u32)
        }
        // Redis lists the steps of an import first; Valkey alternates import and export.
        (REDIS_SLOT_MIGRATION, 0..6) => Event::SlotsMoving {
            starts: subevent.is_multiple_of(3),
            outward: subevent >= raw::REDISMODULE_SUBEVENT_CLUSTER_SLOT_MIGRATION_MIGRATE_STARTED,
        },
        (VALKEY_SLOT_MIGRATION, _) => Event::SlotsMoving {
            starts: subevent < 2,
            outward: subevent % 2 == 1,
        },
        _ => return,
    };
    // SAFETY: the context is this callback's.
    unsafe { notify::<M>(context, event) }
}

pub(super) unsafe extern "C" fn on_key_event<M: Module>(
    context: *mut RedisModuleCtx,
    _class: i32,
    name: *const c_char,
    key: *mut RedisModuleString,
) -> i32 {
    // SAFETY: the context, the name and the key are this callback's.
    let (mut server, name) = unsafe { (Server::new(context), CStr::from_ptr(name).to_bytes()) };
    let mut tell = |event, key: &Arg| M::key_event(&mut server, event, key);
    shield::<M, _>(|| match name {
        b"expire" => tell(KeyEvent::Written, &Arg(key)),
        // This key is on the server's stack, and opening it would crash.
        b"loaded" => tell(KeyEvent::Written, &Owned::new(Arg(key).as_ref())),
        b"evicted" => tell(KeyEvent::Evicted, &Arg(key)),
        b"del" | b"rename_from" | b"move_from" => tell(KeyEvent::Removed, &Arg(key)),
        b"restore" => tell(KeyEvent::Arrived, &Arg(key)),
        b"rename_to" | b"copy_to" | b"move_to" => tell(KeyEvent::Renamed, &Arg(key)),
        _ => {}
    });
    OK
}

/// Sees every command of a cluster node, so it must be quick to look away.
pub(super) unsafe extern "C" fn on_any_command<M: Module>(
    filter: *mut RedisModuleCommandFilterCtx,
) {
    shield::<M, _>(|| {
        let word = |position| {
            // SAFETY: the filter is this callback's, and gives null past the last argument.
            let word = unsafe { api!(RedisModule_CommandFilterArgGet)(filter, position) };
            (!word.is_null()).then_some(Arg(word))
        };
        if word(0).is_some_and(|name| name.as_ref().eq_ignore_ascii_case(b"cluster")) {
            let args = [word(1), word(2), word(3)];
            M::cluster_command(
                args.each_ref()
                    .map(|arg| arg.as_ref().map_or(&[][..], Arg::as_ref)),
            );
        }
    });
}

pub(super) unsafe extern "C" fn on_info<M: Module>(
    context: *mut RedisModuleInfoCtx,
    _for_crash_report: i32,
) {
    shield::<M, _>(|| {
        // SAFETY: the context is this callback's. An empty name gives the section the module's own.
        if unsafe { api!(RedisModule_InfoAddSection)(context, c"".as_ptr()) } == OK {
            M::info(&mut Info(context));
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::Guard;

    #[test]
    fn a_panic_stops_at_the_shield_and_is_counted() {
        assert_eq!(shield::<Guard, ()>(|| panic!("a bug")), None);
        assert_eq!(panics(), 1);
    }
}
