//! Questions that only the server's own commands answer.

use std::{ffi::CStr, slice};

use redis_module::raw::RedisModuleCallReply;

use super::{Owned, Server, native};

impl Server {
    /// The text of `CLUSTER NODES`, or none if the server refuses.
    pub fn cluster_nodes(&self) -> Vec<u8> {
        // SAFETY: the reply is live.
        self.ask(native::CLUSTER, &["NODES"], |reply| unsafe { text(reply) })
    }

    /// The `host:port` that a redirect should give for a slot, unless it is this node's or nobody's.
    pub fn other_owner(&self, slot: usize) -> Option<String> {
        let myself = self.ask(native::CLUSTER, &["MYID"], |reply| {
            // SAFETY: the reply is live.
            unsafe { text(reply) }
        });
        // SAFETY: the reply and its parts are live, and a part is used only if it is not null.
        self.ask(native::CLUSTER, &["SLOTS"], |ranges| unsafe {
            let part = |of, index| {
                Some(api!(RedisModule_CallReplyArrayElement)(of, index)).filter(|it| !it.is_null())
            };
            let number = |of, index| Some(api!(RedisModule_CallReplyInteger)(part(of, index)?));
            let covers =
                |range| Some((number(range, 0)?..=number(range, 1)?).contains(&(slot as i64)));
            let mut ranges = (0..).map_while(|index| part(ranges, index));
            let owner = part(ranges.find(|&range| covers(range) == Some(true))?, 2)?;
            let (host, port) = (text(part(owner, 0)?), number(owner, 1)?);
            (text(part(owner, 2)?) != myself).then(|| format!("{}:{port}", host.escape_ascii()))
        })
    }

    /// Those in the selected database.
    pub fn keys_in_slot(&self, slot: usize, most: usize) -> Vec<Owned> {
        let args = ["GETKEYSINSLOT", &slot.to_string(), &most.to_string()];
        self.ask_for_strings(native::CLUSTER, &args)
    }

    /// One of the server's settings, unless `CONFIG` was renamed.
    pub fn setting(&self, name: &str) -> Option<Owned> {
        self.ask_for_strings(c"CONFIG", &["GET", name]).pop()
    }

    fn ask_for_strings(&self, command: &CStr, args: &[&str]) -> Vec<Owned> {
        // SAFETY: the reply is live, and gives null past its end or if it is no array. Each string
        // is a new one.
        self.ask(command, args, |reply| unsafe {
            (0..)
                .map(|index| api!(RedisModule_CallReplyArrayElement)(reply, index))
                .take_while(|item| !item.is_null())
                .filter_map(|item| Owned::adopt(api!(RedisModule_CreateStringFromCallReply)(item)))
                .collect()
        })
    }

    fn ask<T: Default>(
        &self,
        command: &CStr,
        args: &[&str],
        read: impl FnOnce(*mut RedisModuleCallReply) -> T,
    ) -> T {
        let args: Vec<Owned> = args.iter().map(|arg| Owned::new(arg.as_bytes())).collect();
        let argv: Vec<_> = args.iter().map(Owned::raw).collect();
        // SAFETY: the format names one array of live strings. The reply is freed after its last use.
        unsafe {
            let reply = api!(RedisModule_Call)(
                self.context,
                command.as_ptr(),
                c"v".as_ptr(),
                argv.as_ptr(),
                argv.len(),
            );
            if reply.is_null() {
                return T::default();
            }
            let answer = read(reply);
            api!(RedisModule_FreeCallReply)(reply);
            answer
        }
    }
}

/// Empty if the reply is no string.
///
/// # Safety
/// The reply is live.
unsafe fn text(reply: *mut RedisModuleCallReply) -> Vec<u8> {
    let mut len = 0;
    // SAFETY: the text of a live reply is null or `len` bytes long.
    unsafe {
        match api!(RedisModule_CallReplyStringPtr)(reply, &mut len) {
            text if text.is_null() => Vec::new(),
            text => slice::from_raw_parts(text.cast(), len).to_vec(),
        }
    }
}
