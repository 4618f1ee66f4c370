//! Reads that only open each key and send the reply of a hit: the least that a module can do.

use std::{ffi::c_long, slice};

use redis_module::raw::{REDISMODULE_READ, RedisModuleCtx, RedisModuleString};

use crate::OK;

const HEADER_BYTES: usize = 32;

/// `PROBE.GET key`
pub unsafe extern "C" fn get(
    context: *mut RedisModuleCtx,
    argv: *mut *mut RedisModuleString,
    _: i32,
) -> i32 {
    // SAFETY: the context and the arguments are this command's, and the caller names an entry.
    unsafe { send_hit(context, value(context, *argv.add(1))) };
    OK
}

/// `PROBE.MGET numkeys key [key ...]`
pub unsafe extern "C" fn mget(
    context: *mut RedisModuleCtx,
    argv: *mut *mut RedisModuleString,
    argc: i32,
) -> i32 {
    // SAFETY: the context and the `argc` arguments are this command's, and the caller names entries.
    unsafe {
        let names = &slice::from_raw_parts(argv, argc as usize)[2..];
        // Finding them all first lets their fetches from memory overlap, which is quicker.
        let values: Vec<_> = names.iter().map(|&name| value(context, name)).collect();
        api!(RedisModule_ReplyWithArray)(context, values.len() as c_long);
        values.iter().for_each(|value| send_hit(context, value));
    }
    OK
}

/// # Safety
/// The context and the name are live, and the key holds one of Guard's entries.
#[inline(always)]
unsafe fn value<'a>(context: *mut RedisModuleCtx, name: *mut RedisModuleString) -> &'a [u8] {
    let (read, mut len) = (REDISMODULE_READ as i32, 0);
    // SAFETY: an entry is a string, and stays in place throughout a command that writes nothing.
    unsafe {
        let key = api!(RedisModule_OpenKey)(context, name, read);
        let entry = api!(RedisModule_StringDMA)(key, &mut len, read);
        api!(RedisModule_CloseKey)(key);
        slice::from_raw_parts(entry.add(HEADER_BYTES).cast(), len - HEADER_BYTES)
    }
}

/// # Safety
/// The context is live.
#[inline(always)]
unsafe fn send_hit(context: *mut RedisModuleCtx, value: &[u8]) {
    // SAFETY: the status ends with NUL, and the server copies the value.
    unsafe {
        api!(RedisModule_ReplyWithArray)(context, 2);
        api!(RedisModule_ReplyWithSimpleString)(context, c"hit".as_ptr());
        api!(RedisModule_ReplyWithStringBuffer)(context, value.as_ptr().cast(), value.len());
    }
}
