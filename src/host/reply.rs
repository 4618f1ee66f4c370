//! Replies, written straight to the client's buffer.

use std::ffi::{CStr, c_long};

use super::{Server, server::one_line};

#[derive(Clone, Copy)]
pub struct Reply<'a>(pub(super) &'a Server);

impl Server {
    #[inline]
    pub fn reply(&self) -> Reply<'_> {
        self.answered.set(true);
        Reply(self)
    }
}

impl Reply<'_> {
    #[inline]
    pub fn array(self, len: usize) -> Self {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithArray)(self.0.context, len as c_long) };
        self
    }

    pub fn map(self, pairs: usize) -> Self {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithMap)(self.0.context, pairs as c_long) };
        self
    }

    #[inline]
    pub fn status(self, status: &'static CStr) -> Self {
        // SAFETY: the context is live, and the text ends with NUL.
        unsafe { api!(RedisModule_ReplyWithSimpleString)(self.0.context, status.as_ptr()) };
        self
    }

    #[inline]
    pub fn bytes(self, bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        // SAFETY: the context is live, and the server copies the bytes.
        unsafe {
            api!(RedisModule_ReplyWithStringBuffer)(
                self.0.context,
                bytes.as_ptr().cast(),
                bytes.len(),
            )
        };
        self
    }

    #[inline]
    pub fn integer(self, integer: u64) -> Self {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithLongLong)(self.0.context, integer as i64) };
        self
    }

    pub fn nil(self) -> Self {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithNull)(self.0.context) };
        self
    }

    #[cold]
    pub fn error(self, message: &str) {
        // SAFETY: the context is live, and the text ends with NUL.
        unsafe { api!(RedisModule_ReplyWithError)(self.0.context, one_line(message).as_ptr()) };
    }
}
