//! Settings for `redis.conf` and `CONFIG`.

use std::{
    ffi::{CStr, c_char, c_void},
    ops::RangeInclusive,
    ptr,
};

use redis_module::raw::{self, RedisModuleString};

use super::{Arg, ERR, Global, Module, OK, Owned, Server, callbacks::shield};

pub enum Setting {
    Number {
        name: &'static CStr,
        default: u64,
        range: RangeInclusive<u64>,
        /// Takes units such as `mb`.
        is_memory: bool,
        get: fn() -> Option<u64>,
        set: fn(u64) -> Option<()>,
    },
    /// One of some words, by its position. The first is the default.
    Choice {
        name: &'static CStr,
        words: &'static [&'static CStr],
        get: fn() -> Option<usize>,
        set: fn(usize) -> Option<()>,
    },
    /// Empty by default.
    Text {
        name: &'static CStr,
        /// `CONFIG SET` cannot change it.
        is_fixed: bool,
        get: fn() -> Option<String>,
        set: fn(&[u8]) -> Result<(), String>,
    },
}

/// The last text that `CONFIG GET` was shown: the server copies it, but never frees it.
static SHOWN: Global<Owned> = Global::empty();

pub(super) fn register<M: Module>(server: &Server) -> bool {
    let registered = M::SETTINGS.iter().all(|setting| {
        let data = ptr::from_ref(setting).cast_mut().cast();
        // SAFETY: the context is the loading one, `data` is a static that is only read, and the
        // server copies the lists.
        OK == unsafe {
            match setting {
                Setting::Number {
                    name,
                    default,
                    range,
                    is_memory,
                    ..
                } => api!(RedisModule_RegisterNumericConfig)(
                    server.context,
                    name.as_ptr(),
                    *default as i64,
                    if *is_memory {
                        raw::REDISMODULE_CONFIG_MEMORY
                    } else {
                        0
                    },
                    *range.start() as i64,
                    *range.end() as i64,
                    Some(get_number::<M>),
                    Some(set_number::<M>),
                    None,
                    data,
                ),
                Setting::Choice { name, words, .. } => {
                    let mut names: Vec<_> = words.iter().map(|word| word.as_ptr()).collect();
                    let positions: Vec<_> = (0..words.len() as i32).collect();
                    api!(RedisModule_RegisterEnumConfig)(
                        server.context,
                        name.as_ptr(),
                        0,
                        0,
                        names.as_mut_ptr(),
                        positions.as_ptr(),
                        words.len() as i32,
                        Some(get_choice::<M>),
                        Some(set_choice::<M>),
                        None,
                        data,
                    )
                }
                Setting::Text { name, is_fixed, .. } => api!(RedisModule_RegisterStringConfig)(
                    server.context,
                    name.as_ptr(),
                    c"".as_ptr(),
                    u32::from(*is_fixed) * raw::REDISMODULE_CONFIG_IMMUTABLE,
                    Some(get_text::<M>),
                    Some(set_text::<M>),
                    None,
                    data,
                ),
            }
        }
    });
    // SAFETY: the context is the loading one.
    registered && unsafe { api!(RedisModule_LoadConfigs)(server.context) } == OK
}

pub(super) fn release() {
    SHOWN.set(None);
}

/// Runs `work` on the setting that `register` gave the server as `data`.
fn with_setting<M: Module, T>(
    data: *mut c_void,
    work: impl FnOnce(&Setting) -> Option<T>,
) -> Option<T> {
    // SAFETY: only the callbacks below call this, with the pointer from `register`.
    shield::<M, _>(|| work(unsafe { &*data.cast::<Setting>() })).flatten()
}

unsafe extern "C" fn get_number<M: Module>(_: *const c_char, data: *mut c_void) -> i64 {
    let number = with_setting::<M, _>(data, |setting| match setting {
        Setting::Number { get, .. } => get(),
        Setting::Choice { get, .. } => get().map(|position| position as u64),
        Setting::Text { .. } => None,
    });
    number.unwrap_or(0) as i64
}

unsafe extern "C" fn set_number<M: Module>(
    _: *const c_char,
    value: i64,
    data: *mut c_void,
    _: *mut *mut RedisModuleString,
) -> i32 {
    let done = with_setting::<M, _>(data, |setting| match setting {
        Setting::Number { set, .. } => set(value as u64),
        Setting::Choice { set, .. } => set(value as usize),
        Setting::Text { .. } => None,
    });
    done.map_or(ERR, |()| OK)
}

unsafe extern "C" fn get_choice<M: Module>(name: *const c_char, data: *mut c_void) -> i32 {
    // SAFETY: the arguments are the server's, for a setting that has a number.
    unsafe { get_number::<M>(name, data) as i32 }
}

unsafe extern "C" fn set_choice<M: Module>(
    name: *const c_char,
    position: i32,
    data: *mut c_void,
    error: *mut *mut RedisModuleString,
) -> i32 {
    // SAFETY: as in `get_choice`.
    unsafe { set_number::<M>(name, position.into(), data, error) }
}

unsafe extern "C" fn get_text<M: Module>(
    _: *const c_char,
    data: *mut c_void,
) -> *mut RedisModuleString {
    let text = with_setting::<M, _>(data, |setting| {
        let Setting::Text { get, .. } = setting else {
            return None;
        };
        let text = Owned::new(get().unwrap_or_default().as_bytes());
        let raw = text.raw();
        SHOWN.set(Some(text));
        Some(raw)
    });
    text.unwrap_or(ptr::null_mut())
}

unsafe extern "C" fn set_text<M: Module>(
    _: *const c_char,
    value: *mut RedisModuleString,
    data: *mut c_void,
    error: *mut *mut RedisModuleString,
) -> i32 {
    let done = with_setting::<M, _>(data, |setting| {
        let Setting::Text { set, .. } = setting else {
            return None;
        };
        let refuse = |message: String| {
            let message = std::mem::ManuallyDrop::new(Owned::new(message.as_bytes()));
            // SAFETY: `error` is a place for a string, which the server then frees.
            unsafe { *error = message.raw() };
        };
        set(Arg(value).as_ref()).map_err(refuse).ok()
    });
    done.map_or(ERR, |()| OK)
}
