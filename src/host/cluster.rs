//! Questions that only the `CLUSTER` command answers.

use std::slice;

use redis_module::raw::RedisModuleCallReply;

use super::{Owned, Server, native};

impl Server {
    /// The text of `CLUSTER NODES`, or none if the server refuses.
    pub fn cluster_nodes(&self) -> Vec<u8> {
        self.ask_cluster(&["NODES"], |reply| {
            let mut len = 0;
            // SAFETY: the reply is live, and its text is null or `len` bytes long.
            unsafe {
                let text = api!(RedisModule_CallReplyStringPtr)(reply, &mut len);
                if text.is_null() {
                    Vec::new()
                } else {
                    slice::from_raw_parts(text.cast(), len).to_vec()
                }
            }
        })
    }

    /// Those in the selected database.
    pub fn keys_in_slot(&self, slot: usize, most: usize) -> Vec<Owned> {
        self.ask_cluster(
            &["GETKEYSINSLOT", &slot.to_string(), &most.to_string()],
            |reply| {
                // SAFETY: the reply is live, and gives null past its end or if it is no array. Each
                // string is a new one.
                unsafe {
                    (0..)
                        .map(|index| api!(RedisModule_CallReplyArrayElement)(reply, index))
                        .take_while(|key| !key.is_null())
                        .filter_map(|key| {
                            Owned::adopt(api!(RedisModule_CreateStringFromCallReply)(key))
                        })
                        .collect()
                }
            },
        )
    }

    fn ask_cluster<T>(
        &self,
        args: &[&str],
        read: impl FnOnce(*mut RedisModuleCallReply) -> Vec<T>,
    ) -> Vec<T> {
        let args: Vec<Owned> = args.iter().map(|arg| Owned::new(arg.as_bytes())).collect();
        let argv: Vec<_> = args.iter().map(Owned::raw).collect();
        // SAFETY: the format names one array of live strings. The reply is freed after its last use.
        unsafe {
            let reply = api!(RedisModule_Call)(
                self.context,
                native::CLUSTER.as_ptr(),
                c"v".as_ptr(),
                argv.as_ptr(),
                argv.len(),
            );
            if reply.is_null() {
                return Vec::new();
            }
            let answer = read(reply);
            api!(RedisModule_FreeCallReply)(reply);
            answer
        }
    }
}
