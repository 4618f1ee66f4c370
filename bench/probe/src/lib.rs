//! A module that the benchmarks load beside Guard. It trusts its caller, and checks no argument.

/// A function of the server's API.
macro_rules! api {
    ($name:ident) => {
        redis_module::raw::$name.expect(concat!("the server lacks ", stringify!($name)))
    };
}

mod bare;
mod pause;

use std::ffi::CStr;

use redis_module::raw::{self, RedisModuleCmdFunc, RedisModuleCtx};

const OK: i32 = 0;

/// Each name, function, and the positions of the first key and the last. The reads' names are as
/// long as Guard's.
const COMMANDS: [(&CStr, RedisModuleCmdFunc, i32, i32); 3] = [
    (c"probe.get", Some(bare::get), 1, 1),
    (c"probe.mget", Some(bare::mget), 2, -1),
    (c"probe.pause", Some(pause::take_longest), 0, 0),
];

#[unsafe(export_name = "RedisModule_OnLoad")]
extern "C" fn on_load(context: *mut RedisModuleCtx, _: *const (), _: i32) -> i32 {
    let version = raw::REDISMODULE_APIVER_1 as i32;
    // SAFETY: the context is the loading one, and each text ends with NUL.
    let loaded = unsafe {
        raw::Export_RedisModule_Init(context, c"probe".as_ptr(), 1, version) == OK
            && COMMANDS.iter().all(|&(name, run, first, last)| {
                let (name, flags, step) = (name.as_ptr(), c"readonly fast".as_ptr(), first.min(1));
                api!(RedisModule_CreateCommand)(context, name, run, flags, first, last, step) == OK
            })
    };
    i32::from(!loaded)
}
