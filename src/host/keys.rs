//! String keys. Each write replicates as the native command with the same effect.

use std::{ffi::CStr, slice};

use redis_module::raw::{self, RedisModuleKey, RedisModuleString};

use super::{Arg, Global, OK, Owned, Server, native};

#[derive(Clone, Copy, Debug)]
pub struct NotAString;

/// A key's bytes, or `None` if it is missing.
pub type Stored<'a> = Result<Option<&'a [u8]>, NotAString>;

const READ: u32 = raw::REDISMODULE_READ;
const WRITE: u32 = raw::REDISMODULE_WRITE;
/// Not a use of the key: no LRU touch, hit count or miss event.
const QUIET: u32 = raw::REDISMODULE_OPEN_KEY_NOTOUCH
    | raw::REDISMODULE_OPEN_KEY_NOSTATS
    | raw::REDISMODULE_OPEN_KEY_NONOTIFY;

/// Made once, since every stored entry is replicated with it.
pub(super) static PXAT: Global<Owned> = Global::empty();

/// Null if the key was opened for reading and is missing.
struct Handle(*mut RedisModuleKey);

impl Handle {
    #[inline]
    fn open(server: &Server, name: &Arg, mode: u32) -> Self {
        // SAFETY: the context and the name are live.
        Self(unsafe { api!(RedisModule_OpenKey)(server.context, name.0, mode as i32) })
    }

    /// # Safety
    /// The key is not written while the result lives. If it is open for writing, it exists.
    #[inline(always)]
    unsafe fn stored<'a>(&self) -> Stored<'a> {
        if self.0.is_null() {
            return Ok(None);
        }
        let mut len = 0;
        // SAFETY: the bytes belong to the keyspace, and stay in place until the key is written.
        unsafe {
            let bytes = api!(RedisModule_StringDMA)(self.0, &mut len, READ as i32);
            if bytes.is_null() {
                return Err(NotAString);
            }
            Ok(Some(slice::from_raw_parts(bytes.cast(), len)))
        }
    }
}

impl Drop for Handle {
    #[inline]
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the handle is open, and is closed only here.
            unsafe { api!(RedisModule_CloseKey)(self.0) }
        }
    }
}

impl Server {
    /// The key's bytes, in place. For commands only: a command sees time stand still, so a second
    /// read cannot expire a key that the first still borrows.
    #[inline(always)]
    pub fn read(&self, name: &Arg) -> Stored<'_> {
        // SAFETY: writing needs `&mut self`.
        unsafe { Handle::open(self, name, READ).stored() }
    }

    /// Shows `view` the key's bytes, without counting as a use of the key.
    pub fn glance<T>(&self, name: &Arg, view: impl FnOnce(Stored) -> T) -> T {
        // SAFETY: writing needs `&mut self`.
        view(unsafe { Handle::open(self, name, READ | QUIET).stored() })
    }

    /// Whether the key may be a string of that many bytes. Looking at a shorter one would make the
    /// server keep it in more memory.
    pub fn is_as_long_as(&self, name: &Arg, len: usize) -> bool {
        let handle = Handle::open(self, name, READ | QUIET);
        // SAFETY: the handle is open.
        !handle.0.is_null() && unsafe { api!(RedisModule_ValueLength)(handle.0) } >= len
    }

    /// When the key expires, in Unix ms.
    pub fn expiry(&self, name: &Arg) -> Option<u64> {
        let handle = Handle::open(self, name, READ | QUIET);
        // SAFETY: the handle is open.
        let at =
            (!handle.0.is_null()).then(|| unsafe { api!(RedisModule_GetAbsExpire)(handle.0) })?;
        u64::try_from(at).ok()
    }

    /// Opens a key for writing. That alone does not count as a change.
    #[inline]
    pub fn open<'a>(&'a mut self, name: &'a Arg) -> OpenKey<'a> {
        OpenKey {
            handle: Handle::open(self, name, READ | WRITE),
            server: self,
            name,
        }
    }

    /// As `open`, without counting as a use of the key.
    pub fn open_quietly<'a>(&'a mut self, name: &'a Arg) -> OpenKey<'a> {
        OpenKey {
            handle: Handle::open(self, name, READ | WRITE | QUIET),
            server: self,
            name,
        }
    }

    /// Deletes the keys, and says how many existed. It stops at one that is not a string.
    ///
    /// Missing keys are replicated too: a replica may still hold them, and `WAIT` covers only what
    /// its own connection has replicated.
    pub fn delete_all(&mut self, names: &[Arg]) -> Result<usize, NotAString> {
        let (mut gone, mut existed) = (Vec::new(), 0);
        let outcome = names.iter().try_for_each(|name| {
            let key = self.open(name);
            if key.exists()? {
                key.delete_unreplicated();
                existed += 1;
            }
            gone.push(name.0);
            Ok(())
        });
        if !gone.is_empty() {
            self.replicate_deletion(&gone);
        }
        outcome.map(|()| existed)
    }

    pub fn replicate_deletions(&self, names: &[Owned]) {
        self.replicate_deletion(&names.iter().map(Owned::raw).collect::<Vec<_>>());
    }

    /// Replicates a write that changes nothing, so that `WAIT` covers all that came before.
    pub fn replicate_no_change(&self, name: &Arg) {
        self.replicate_overwrite(name, &[]);
    }

    fn replicate_set(&self, name: &Arg, string: &[u8], expires_at: u64) {
        if !self.must_replicate() {
            return;
        }
        // SAFETY: the context and the strings are live, and the format names each argument's type.
        unsafe {
            api!(RedisModule_Replicate)(
                self.context,
                native::SET.as_ptr(),
                c"sbsl".as_ptr(),
                name.0,
                string.as_ptr(),
                string.len(),
                PXAT.lock().expect("set on load").raw(),
                expires_at as i64,
            );
        }
    }

    fn replicate_expiry(&self, name: &Arg, at: u64) {
        if !self.must_replicate() {
            return;
        }
        let (command, format) = (native::PEXPIREAT.as_ptr(), c"sl".as_ptr());
        // SAFETY: the context and the name are live, and the format names each argument's type.
        unsafe { api!(RedisModule_Replicate)(self.context, command, format, name.0, at as i64) };
    }

    fn replicate_overwrite(&self, name: &Arg, head: &[u8]) {
        if !self.must_replicate() {
            return;
        }
        // SAFETY: the context and the name are live, and the format names each argument's type.
        unsafe {
            api!(RedisModule_Replicate)(
                self.context,
                native::SETRANGE.as_ptr(),
                c"slb".as_ptr(),
                name.0,
                0_i64,
                head.as_ptr(),
                head.len(),
            );
        }
    }

    fn replicate_deletion(&self, names: &[*mut RedisModuleString]) {
        if !self.must_replicate() {
            return;
        }
        _ = native::DEL_OR_UNLINK.iter().any(|command| {
            let (format, len) = (c"v".as_ptr(), names.len());
            // SAFETY: the context and the names are live, and the format takes an array and its length.
            unsafe {
                api!(RedisModule_Replicate)(
                    self.context,
                    command.as_ptr(),
                    format,
                    names.as_ptr(),
                    len,
                ) == OK
            }
        });
    }
}

pub struct OpenKey<'a> {
    /// Never null, since the key is open for writing.
    handle: Handle,
    server: &'a Server,
    name: &'a Arg,
}

impl OpenKey<'_> {
    /// Whether the key exists, unless it has another type.
    pub fn exists(&self) -> Result<bool, NotAString> {
        // SAFETY: the handle is open.
        match unsafe { api!(RedisModule_KeyType)(self.handle.0) } as isize {
            raw::REDISMODULE_KEYTYPE_EMPTY => Ok(false),
            raw::REDISMODULE_KEYTYPE_STRING => Ok(true),
            _ => Err(NotAString),
        }
    }

    pub fn read(&self) -> Stored<'_> {
        if !self.exists()? {
            return Ok(None);
        }
        // SAFETY: the key exists, and writing it consumes `self`.
        unsafe { self.handle.stored() }
    }

    /// Replaces the key with `head` followed by `body`. `frequency` sets its LFU counter.
    pub fn store(mut self, head: &[u8], body: &[u8], expires_at: u64, frequency: Option<u8>) {
        self.resize(head.len() + body.len());
        if let Some(frequency) = frequency {
            // SAFETY: the handle is open, and the key exists.
            unsafe { api!(RedisModule_SetLFU)(self.handle.0, frequency.into()) };
        }
        // SAFETY: the handle is open for writing.
        unsafe { api!(RedisModule_SetAbsExpire)(self.handle.0, expires_at as i64) };
        let (server, name) = (self.server, self.name);
        let string = self.bytes_mut();
        string[..head.len()].copy_from_slice(head);
        string[head.len()..].copy_from_slice(body);
        server.replicate_set(name, string, expires_at);
        self.changed(raw::REDISMODULE_NOTIFY_STRING, c"set");
    }

    /// Makes the key a string of `len` bytes with no spare room. `StringSet` would delete and add
    /// the key, which is slower and resets its LFU count.
    fn resize(&mut self, len: usize) {
        /// Above this, a fresh string costs less than the copies that resizing makes.
        const MAX_RESIZED: usize = 4096;
        let key = self.handle.0;
        // SAFETY: the handle is open for writing, and nothing borrows the string.
        unsafe {
            let truncate = |len| api!(RedisModule_StringTruncate)(key, len);
            let old_len = api!(RedisModule_ValueLength)(key);
            if old_len == len {
                return;
            }
            if old_len.max(len) > MAX_RESIZED {
                api!(RedisModule_DeleteKey)(key);
            } else if old_len > 0 {
                // The server doubles a string that grows, and trims one that is under half full.
                if old_len > len {
                    truncate(0);
                }
                truncate(len + 1);
            }
            truncate(len);
        }
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        let mut len = 0;
        // SAFETY: the handle is open for writing, so the server hands out `len` unshared bytes.
        unsafe {
            let bytes = api!(RedisModule_StringDMA)(self.handle.0, &mut len, WRITE as i32);
            assert!(!bytes.is_null(), "only a string is written");
            slice::from_raw_parts_mut(bytes.cast(), len)
        }
    }

    /// Overwrites the start of the key's string.
    pub fn restamp(mut self, head: &[u8], expires_at: u64) {
        self.bytes_mut()[..head.len()].copy_from_slice(head);
        self.server.replicate_overwrite(self.name, head);
        self.expire_at(expires_at);
        self.changed(raw::REDISMODULE_NOTIFY_STRING, c"setrange");
    }

    /// The value stays the same, so this neither aborts `WATCH` nor disturbs client tracking.
    pub fn expire_at(&self, at: u64) {
        // SAFETY: the handle is open for writing.
        unsafe { api!(RedisModule_SetAbsExpire)(self.handle.0, at as i64) };
        self.server.replicate_expiry(self.name, at);
    }

    pub fn delete(self) {
        let (server, name) = (self.server, self.name.0);
        if !matches!(self.exists(), Ok(false)) {
            self.delete_unreplicated();
            server.replicate_deletion(&[name]);
        }
    }

    /// The caller must then `replicate_deletions`.
    pub fn delete_unreplicated(self) {
        // SAFETY: the handle is open for writing.
        unsafe { api!(RedisModule_DeleteKey)(self.handle.0) };
        self.changed(raw::REDISMODULE_NOTIFY_GENERIC, c"del");
    }

    /// Tells watchers, tracking clients and subscribers.
    fn changed(self, class: i32, event: &CStr) {
        // A subscribed module may write the key, so the handle must not outlast this.
        drop(self.handle);
        // SAFETY: the context and the name are live.
        unsafe {
            api!(RedisModule_SignalModifiedKey)(self.server.context, self.name.0);
            api!(RedisModule_NotifyKeyspaceEvent)(
                self.server.context,
                class,
                event.as_ptr(),
                self.name.0,
            );
        }
    }
}
