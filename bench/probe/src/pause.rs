//! The longest turn of the server's event loop, during which no other client is heard.
//!
//! It is in the main thread's CPU time, which leaves out its sleep between turns and whatever else
//! the machine runs. The slowest `PING` would count that, and could miss the worst moment.

use std::{
    ffi::c_void,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use nix::time::ClockId;
use redis_module::raw::{self, RedisModuleCtx, RedisModuleEvent, RedisModuleString};

use crate::OK;

static TURN_BEGAN: AtomicU64 = AtomicU64::new(0);
static LONGEST: AtomicU64 = AtomicU64::new(0);

fn cpu_micros() -> u64 {
    let time = ClockId::CLOCK_THREAD_CPUTIME_ID.now();
    time.map_or(0, |time| Duration::from(time).as_micros() as u64)
}

extern "C" fn on_loop(_: *mut RedisModuleCtx, _: RedisModuleEvent, phase: u64, _: *mut c_void) {
    if phase == raw::REDISMODULE_SUBEVENT_EVENTLOOP_AFTER_SLEEP {
        let now = cpu_micros();
        LONGEST.fetch_max(now.saturating_sub(TURN_BEGAN.swap(now, Relaxed)), Relaxed);
    }
}

/// `PROBE.PAUSE`: the longest turn since the last call, in µs. Only the first call starts the
/// watch, so that other benchmarks do not pay for it.
pub unsafe extern "C" fn take_longest(
    context: *mut RedisModuleCtx,
    _: *mut *mut RedisModuleString,
    _: i32,
) -> i32 {
    let event = RedisModuleEvent {
        id: raw::REDISMODULE_EVENT_EVENTLOOP,
        dataver: 1,
    };
    TURN_BEGAN.store(cpu_micros(), Relaxed);
    // SAFETY: the context is this command's. Subscribing again only replaces the callback.
    unsafe {
        api!(RedisModule_SubscribeToServerEvent)(context, event, Some(on_loop));
        api!(RedisModule_ReplyWithLongLong)(context, LONGEST.swap(0, Relaxed) as i64);
    }
    OK
}
