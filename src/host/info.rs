//! `INFO`: writing the module's section, and reading the server's.

use std::{ffi::CStr, fmt::Display, ptr};

use redis_module::raw::{RedisModuleInfoCtx, RedisModuleServerInfoData};

use super::server::one_line;

pub struct Info(pub(super) *mut RedisModuleInfoCtx);

impl Info {
    pub fn field(&mut self, name: &str, value: impl Display) {
        let (name, value) = (one_line(name), one_line(&value.to_string()));
        // SAFETY: the context is live, and the server copies both strings.
        unsafe { api!(RedisModule_InfoAddFieldCString)(self.0, name.as_ptr(), value.as_ptr()) };
    }
}

/// One section of the server's `INFO`. Getting it takes tens of microseconds.
pub struct ServerInfo(*mut RedisModuleServerInfoData);

impl ServerInfo {
    pub fn section(name: &CStr) -> Self {
        // SAFETY: it needs no context, and the name ends with NUL.
        Self(unsafe { api!(RedisModule_GetServerInfo)(ptr::null_mut(), name.as_ptr()) })
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        // SAFETY: a field is null, or a C string that lives as long as the data.
        unsafe {
            let value = api!(RedisModule_ServerInfoGetFieldC)(self.0, one_line(name).as_ptr());
            (!value.is_null())
                .then(|| CStr::from_ptr(value))?
                .to_str()
                .ok()
        }
    }
}

impl Drop for ServerInfo {
    fn drop(&mut self) {
        // SAFETY: the data came with no context, and is freed only here.
        unsafe { api!(RedisModule_FreeServerInfo)(ptr::null_mut(), self.0) }
    }
}
