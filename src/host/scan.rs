//! A walk over the selected database, a few keys at a time.

use std::{ffi::c_void, ptr};

use redis_module::raw::{RedisModuleCtx, RedisModuleKey, RedisModuleScanCursor, RedisModuleString};

use super::{Arg, Owned, Server};

/// It meets every key that exists from its start to its end, as `SCAN` does.
pub struct Scan(*mut RedisModuleScanCursor);

impl Scan {
    pub fn start() -> Self {
        // SAFETY: it takes no arguments.
        Self(unsafe { api!(RedisModule_ScanCursorCreate)() })
    }

    /// Adds the next few keys, perhaps none. False once the walk has ended.
    pub fn step(&mut self, server: &Server, keys: &mut Vec<Owned>) -> bool {
        let keys = ptr::from_mut(keys).cast();
        // SAFETY: the context and the cursor are live, and `keys` is what `collect` takes.
        unsafe { api!(RedisModule_Scan)(server.context, self.0, Some(collect), keys) != 0 }
    }
}

impl Drop for Scan {
    fn drop(&mut self) {
        // SAFETY: the cursor is ours, and is freed only here.
        unsafe { api!(RedisModule_ScanCursorDestroy)(self.0) }
    }
}

/// It only copies, and so has no panic to catch.
unsafe extern "C" fn collect(
    _: *mut RedisModuleCtx,
    name: *mut RedisModuleString,
    _: *mut RedisModuleKey,
    keys: *mut c_void,
) {
    // SAFETY: `keys` is the vector that `step` borrows for the call, and the name is live.
    unsafe { &mut *keys.cast::<Vec<Owned>>() }.push(Owned::new(Arg(name).as_ref()));
}
