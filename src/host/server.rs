//! What a callback may ask of the server, other than keys, replies and blocking.

use std::{
    cell::Cell,
    ffi::{CStr, CString},
    ops::Deref,
    ptr,
};

use redis_module::raw::{self, RedisModuleCtx, RedisModuleUser};

use super::{Arg, OK, Owned, native, stream::Owed};

pub struct Server {
    pub(super) context: *mut RedisModuleCtx,
    /// Set once a command has begun its reply or blocked, so that a panic adds no second reply.
    pub(super) answered: Cell<bool>,
    pub(super) owed: Cell<Owed>,
}

/// The state of the server.
#[derive(Clone, Copy)]
pub struct Flags(u32);

impl Flags {
    pub fn is_primary(self) -> bool {
        self.0 & raw::REDISMODULE_CTX_FLAGS_MASTER != 0
    }

    pub fn is_cluster(self) -> bool {
        self.0 & raw::REDISMODULE_CTX_FLAGS_CLUSTER != 0
    }

    pub(super) fn has_aof(self) -> bool {
        self.0 & raw::REDISMODULE_CTX_FLAGS_AOF != 0
    }

    /// A server that evicts is often a little over its limit, and can always evict what we write.
    pub fn memory_full(self) -> bool {
        self.0 & (raw::REDISMODULE_CTX_FLAGS_OOM | raw::REDISMODULE_CTX_FLAGS_EVICT)
            == raw::REDISMODULE_CTX_FLAGS_OOM
    }
}

#[derive(Clone, Copy)]
pub enum LogLevel {
    Notice,
    Warning,
}

impl Server {
    /// # Safety
    /// The context is that of the running callback, and the result does not outlive it.
    #[inline]
    pub(super) unsafe fn new(context: *mut RedisModuleCtx) -> Self {
        Self {
            context,
            answered: Cell::new(false),
            owed: Cell::new(Owed::Effects),
        }
    }

    #[inline]
    pub fn flags(&self) -> Flags {
        // SAFETY: it needs no context. Given one, Redis 8 may make a system call to learn whether
        // the client is local.
        Flags(unsafe { api!(RedisModule_GetContextFlags)(ptr::null_mut()) } as u32)
    }

    pub fn may_block(&self) -> bool {
        const FORBIDDEN: u32 = raw::REDISMODULE_CTX_FLAGS_DENY_BLOCKING
            | raw::REDISMODULE_CTX_FLAGS_MULTI
            | raw::REDISMODULE_CTX_FLAGS_LUA;
        // SAFETY: the context is live.
        let flags = unsafe { api!(RedisModule_GetContextFlags)(self.context) };
        flags as u32 & FORBIDDEN == 0
    }

    #[inline]
    pub fn client(&self) -> u64 {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_GetClientId)(self.context) }
    }

    #[inline]
    pub fn db(&self) -> u32 {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_GetSelectedDb)(self.context) as u32 }
    }

    /// For timers, which have a client of their own. False if there is no such database.
    pub fn select(&self, db: u32) -> bool {
        // SAFETY: the context is live, and the server checks the number.
        unsafe { api!(RedisModule_SelectDb)(self.context, db as i32) == OK }
    }

    /// The numbers of the databases that hold keys. It selects each in turn.
    pub fn databases_in_use(&self) -> Vec<u32> {
        // SAFETY: the context is live.
        let has_keys = || unsafe { api!(RedisModule_DbSize)(self.context) } > 0;
        let all = (0..).take_while(|&db| self.select(db));
        all.filter(|_| has_keys()).collect()
    }

    /// While this holds, replicating anything would crash the server.
    pub fn writes_paused(&self) -> bool {
        // SAFETY: it takes no arguments.
        unsafe { api!(RedisModule_AvoidReplicaTraffic)() != 0 }
    }

    pub fn may_read(&self, key: &[u8]) -> bool {
        let key = Owned::new(key);
        // SAFETY: the user and the key are live.
        self.user_may(|user| unsafe {
            api!(RedisModule_ACLCheckKeyPermissions)(
                user,
                key.raw(),
                raw::REDISMODULE_CMD_KEY_ACCESS as i32,
            )
        })
    }

    pub fn may_delete(&self, keys: impl IntoIterator<Item: Deref<Target = Arg>>) -> bool {
        self.user_may(|user| {
            let check = |key: &Arg| {
                let delete = raw::REDISMODULE_CMD_KEY_DELETE as i32;
                // SAFETY: the user and the key are live.
                unsafe { api!(RedisModule_ACLCheckKeyPermissions)(user, key.0, delete) }
            };
            let mut verdicts = keys.into_iter().map(|key| check(&key));
            verdicts.find(|&verdict| verdict != OK).unwrap_or(OK)
        })
    }

    /// Redis 7.0 keeps module commands out of every ACL category, so `-@admin` would not deny
    /// ours. There we ask whether the user may run a harmless admin command of the server's own.
    pub fn lacks_admin_rights(&self) -> bool {
        if self.has_acl_categories() {
            return false;
        }
        let command = Owned::new(native::LASTSAVE.to_bytes());
        // SAFETY: the user is live, and so is the one argument.
        !self.user_may(|user| unsafe {
            api!(RedisModule_ACLCheckCommandPermissions)(user, &mut command.raw(), 1)
        })
    }

    pub(super) fn has_acl_categories(&self) -> bool {
        // SAFETY: the pointer is written only on load.
        unsafe { raw::RedisModule_SetCommandACLCategories }.is_some()
    }

    /// The name of the caller's ACL user. A script has none.
    pub fn user(&self) -> Option<Owned> {
        // SAFETY: the context is live, and the name is null or ours to free.
        unsafe {
            Owned::adopt(api!(RedisModule_GetClientUserNameById)(
                self.context,
                self.client(),
            ))
        }
    }

    /// False also where there is no user to ask about.
    fn user_may(&self, check: impl FnOnce(*mut RedisModuleUser) -> i32) -> bool {
        let Some(name) = self.user() else {
            return false;
        };
        // SAFETY: the user is ours to free, and is checked for null.
        unsafe {
            let user = api!(RedisModule_GetModuleUserFromUserName)(name.raw());
            if user.is_null() {
                return false;
            }
            let allowed = check(user) == OK;
            api!(RedisModule_FreeModuleUser)(user);
            allowed
        }
    }
}

pub fn log(level: LogLevel, message: &str) {
    let level: &CStr = match level {
        LogLevel::Notice => c"notice",
        LogLevel::Warning => c"warning",
    };
    // SAFETY: it needs no context, and the message is an argument and not the format.
    unsafe {
        api!(RedisModule_Log)(
            ptr::null_mut(),
            level.as_ptr(),
            c"%s".as_ptr(),
            one_line(message).as_ptr(),
        )
    }
}

pub(super) fn one_line(text: &str) -> CString {
    CString::new(text.replace(char::is_control, " ")).unwrap_or_default()
}

/// Milliseconds on a clock that never steps.
#[inline]
pub fn steady_time() -> u64 {
    // SAFETY: it takes no arguments.
    unsafe { api!(RedisModule_MonotonicMicroseconds)() / 1000 }
}

/// Unix time in milliseconds: when the running command began, where the server keeps that.
#[inline]
pub fn command_time() -> u64 {
    // SAFETY: the pointers are written only on load, and the functions take no arguments.
    unsafe {
        match raw::RedisModule_CachedMicroseconds {
            Some(cached) => cached() as u64 / 1000,
            None => api!(RedisModule_Milliseconds)() as u64,
        }
    }
}

pub fn random_seed() -> u64 {
    let mut seed = 0_u64;
    // SAFETY: the server writes exactly that many bytes.
    unsafe { api!(RedisModule_GetRandomBytes)(ptr::from_mut(&mut seed).cast(), size_of::<u64>()) };
    seed
}
