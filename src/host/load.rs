//! Loading, and why there is no unloading.
//!
//! The server frees a module's commands when it unloads it, but its clients keep pointers to them:
//! in a queued transaction, behind a pause, and as their last command. A module cannot see those,
//! so once clients may have used Guard it refuses to go.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use redis_module::raw::{self, RedisModuleCtx, RedisModuleEvent};

use super::{
    ERR, LogLevel, Module, OK, Owned, Server, ServerInfo, bus,
    callbacks::{
        REDIS_SLOT_MIGRATION, VALKEY_SLOT_MIGRATION, on_any_command, on_event, on_info,
        on_key_event, shield,
    },
    command, config,
    keys::PXAT,
    log, native,
};

/// The context that the server passes on load. Only the server can make one.
#[repr(transparent)]
pub struct RawContext(*mut RedisModuleCtx);

/// Valkey refuses atomic slot migration unless every module sets this.
const VALKEY_HANDLES_SLOT_MIGRATION: u32 = 1 << 5;

const fn version_part(part: &str) -> i32 {
    match i32::from_str_radix(part, 10) {
        Ok(number) => number,
        Err(_) => panic!("a version is made of numbers"),
    }
}

const VERSION: i32 = version_part(env!("CARGO_PKG_VERSION_MAJOR")) * 10_000
    + version_part(env!("CARGO_PKG_VERSION_MINOR")) * 100
    + version_part(env!("CARGO_PKG_VERSION_PATCH"));

/// What `traffic` gave when the load ended; `NOT_LOADED` before that, and from a shutdown on.
static TRAFFIC_AT_LOAD: AtomicU64 = AtomicU64::new(NOT_LOADED);
const NOT_LOADED: u64 = u64::MAX;

/// Whether the server has gone on to serve clients since it loaded the module. Until then it may
/// take the load back, as over an unknown setting in `MODULE LOADEX`, and that must succeed. No
/// event tells a module that its load is final.
pub fn is_in_service() -> bool {
    let at_load = TRAFFIC_AT_LOAD.load(Relaxed);
    at_load != NOT_LOADED && at_load != traffic()
}

/// A number that changes with every command.
fn traffic() -> u64 {
    let stats = ServerInfo::section(c"stats");
    ["total_commands_processed", "total_net_input_bytes"]
        .iter()
        .filter_map(|name| stats.field(name)?.parse::<u64>().ok())
        .sum()
}

/// Valkey unloads its modules as it exits.
pub(super) fn end_service() {
    TRAFFIC_AT_LOAD.store(NOT_LOADED, Relaxed);
}

pub fn load<M: Module>(context: RawContext, args: i32) -> i32 {
    // SAFETY: the context is this callback's. Nothing has allocated yet.
    let server = unsafe {
        if raw::Export_RedisModule_Init(
            context.0,
            c"guard".as_ptr(),
            VERSION,
            raw::REDISMODULE_APIVER_1 as i32,
        ) != OK
        {
            return ERR;
        }
        Server::new(context.0)
    };
    match shield::<M, _>(|| set_up::<M>(&server, args)) {
        Some(Ok(())) => return OK,
        Some(Err(cause)) => log(LogLevel::Warning, &format!("Guard cannot load: {cause}")),
        None => {}
    }
    unload::<M>();
    ERR
}

pub fn unload<M: Module>() -> i32 {
    let unloaded = shield::<M, _>(|| {
        if is_in_service() {
            let advice =
                "Guard cannot be unloaded safely; restart the server to upgrade or remove it";
            log(LogLevel::Warning, advice);
            return ERR;
        }
        M::unload();
        config::release();
        PXAT.set(None);
        TRAFFIC_AT_LOAD.store(NOT_LOADED, Relaxed);
        OK
    });
    unloaded.unwrap_or(ERR)
}

impl Server {
    /// From now on, also sends the key events of commands. Each `DEL`, `EXPIRE` and `SET … EX` of any
    /// client then costs the server some 7% more, so this waits until it is needed. A plain `SET`
    /// has no such event, but each entry is written with an expiry.
    pub fn watch_keys<M: Module>(&self) {
        self.subscribe::<M>(raw::REDISMODULE_NOTIFY_GENERIC);
    }

    fn subscribe<M: Module>(&self, classes: i32) {
        // SAFETY: the context is live, and the callback has the type that the API names.
        unsafe {
            api!(RedisModule_SubscribeToKeyspaceEvents)(
                self.context,
                classes,
                Some(on_key_event::<M>),
            )
        };
    }
}

fn set_up<M: Module>(server: &Server, args: i32) -> Result<(), String> {
    let require = |holds: bool, cause| if holds { Ok(()) } else { Err(cause) };
    // SAFETY: the pointer was written by `Init`.
    let is_recent = unsafe { raw::RedisModule_LoadConfigs }.is_some();
    require(is_recent, "it needs Redis 7.0 or later, or Valkey")?;
    require(
        args == 0,
        "loadmodule takes no arguments; give each guard.* setting a line of its own",
    )?;

    if let Some(command) = native::missing(server) {
        let command = command.to_string_lossy();
        return Err(format!(
            "it needs the command {command}; remove the rename-command line that takes it away"
        ));
    }

    let is_valkey = ServerInfo::section(c"server")
        .field("valkey_version")
        .is_some();
    // We register no data type, so diskless loading needs nothing of us.
    let mut options = raw::REDISMODULE_OPTION_NO_IMPLICIT_SIGNAL_MODIFIED
        | raw::REDISMODULE_OPTIONS_HANDLE_IO_ERRORS
        | raw::REDISMODULE_OPTIONS_HANDLE_REPL_ASYNC_LOAD;
    if is_valkey {
        options |= VALKEY_HANDLES_SLOT_MIGRATION;
    }
    // SAFETY: the context is the loading one.
    unsafe { api!(RedisModule_SetModuleOptions)(server.context, options as i32) };

    require(
        command::register::<M>(server),
        "the server refused one of its commands",
    )?;
    PXAT.set(Some(Owned::new(b"PXAT")));
    M::load(server);
    require(
        config::register::<M>(server),
        "a guard.* setting is invalid, as logged above",
    )?;
    M::start()?;

    // Last, since Redis 7.0 does not take callbacks back from a module that fails to load.
    server.subscribe::<M>(raw::REDISMODULE_NOTIFY_EVICTED | raw::REDISMODULE_NOTIFY_LOADED);
    M::begin(server);
    // SAFETY: the context is the loading one, and each callback has the type that the API names.
    unsafe {
        let subscribe = |id| {
            api!(RedisModule_SubscribeToServerEvent)(
                server.context,
                RedisModuleEvent { id, dataver: 1 },
                Some(on_event::<M>),
            )
        };
        subscribe(raw::REDISMODULE_EVENT_CRON_LOOP);
        subscribe(raw::REDISMODULE_EVENT_CLIENT_CHANGE);
        subscribe(raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED);
        subscribe(raw::REDISMODULE_EVENT_LOADING);
        subscribe(raw::REDISMODULE_EVENT_SWAPDB);
        subscribe(raw::REDISMODULE_EVENT_CONFIG);
        subscribe(raw::REDISMODULE_EVENT_MASTER_LINK_CHANGE);
        subscribe(raw::REDISMODULE_EVENT_REPL_ASYNC_LOAD);
        subscribe(raw::REDISMODULE_EVENT_FLUSHDB);
        subscribe(raw::REDISMODULE_EVENT_PERSISTENCE);
        subscribe(raw::REDISMODULE_EVENT_FORK_CHILD);
        subscribe(raw::REDISMODULE_EVENT_SHUTDOWN);
        api!(RedisModule_RegisterInfoFunc)(server.context, Some(on_info::<M>));
        if server.flags().is_cluster() {
            // A server that is too old for this event refuses it, and has no such migrations.
            subscribe(if is_valkey {
                VALKEY_SLOT_MIGRATION
            } else {
                REDIS_SLOT_MIGRATION
            });
            bus::register::<M>(server);
            let not_our_own = raw::REDISMODULE_CMDFILTER_NOSELF as i32;
            api!(RedisModule_RegisterCommandFilter)(
                server.context,
                Some(on_any_command::<M>),
                not_our_own,
            );
        }
    }
    TRAFFIC_AT_LOAD.store(traffic(), Relaxed);
    Ok(())
}
