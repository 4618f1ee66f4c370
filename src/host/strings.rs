//! The server's strings.

use std::{ops::Deref, ptr, slice};

use redis_module::raw::RedisModuleString;

/// A string that the server keeps alive for as long as we hold a reference to this.
#[repr(transparent)]
pub struct Arg(pub(super) *mut RedisModuleString);

impl AsRef<[u8]> for Arg {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        let mut len = 0;
        // SAFETY: the string is alive and unchanged while `self` is borrowed.
        unsafe {
            let bytes = api!(RedisModule_StringPtrLen)(self.0, &mut len);
            slice::from_raw_parts(bytes.cast(), len)
        }
    }
}

/// A string that we hold a reference count on.
pub struct Owned(Arg);

impl Owned {
    pub fn new(bytes: &[u8]) -> Self {
        // SAFETY: the server copies the bytes, and needs no context to do so.
        Self(Arg(unsafe {
            api!(RedisModule_CreateString)(ptr::null_mut(), bytes.as_ptr().cast(), bytes.len())
        }))
    }

    /// # Safety
    /// The string is null, or one whose reference count the caller hands over.
    pub(super) unsafe fn adopt(string: *mut RedisModuleString) -> Option<Self> {
        (!string.is_null()).then(|| Self(Arg(string)))
    }

    pub(super) fn raw(&self) -> *mut RedisModuleString {
        self.0.0
    }
}

impl Deref for Owned {
    type Target = Arg;

    fn deref(&self) -> &Arg {
        &self.0
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: we hold one reference, and no context tracks it: automatic memory is never on.
        unsafe { api!(RedisModule_FreeString)(ptr::null_mut(), self.raw()) }
    }
}
