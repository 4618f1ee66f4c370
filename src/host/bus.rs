//! Messages between the modules of a cluster's nodes.

use std::{ffi::c_char, ptr, slice};

use redis_module::raw::RedisModuleCtx;

use super::{Module, Server, callbacks::shield};

const KIND: u8 = 0xC1;
/// The server tells modules apart only if their names have nine letters.
const SIGNATURE: &[u8] = b"guard";

impl Server {
    /// To every other node that is in reach. Nothing says whether it arrived.
    pub fn broadcast(&self, topic: u8, message: &[u8]) {
        let signed = [SIGNATURE, &[topic], message].concat();
        let (bytes, len) = (signed.as_ptr().cast(), signed.len() as u32);
        // SAFETY: the context is live, null stands for all nodes, and the server copies the bytes.
        unsafe {
            api!(RedisModule_SendClusterMessage)(self.context, ptr::null(), KIND, bytes, len)
        };
    }
}

pub(super) fn register<M: Module>(server: &Server) {
    // SAFETY: the context is the loading one, and the callback has the type that the API names.
    unsafe {
        api!(RedisModule_RegisterClusterMessageReceiver)(
            server.context,
            KIND,
            Some(on_message::<M>),
        )
    };
}

unsafe extern "C" fn on_message<M: Module>(
    context: *mut RedisModuleCtx,
    _sender: *const c_char,
    _kind: u8,
    bytes: *const u8,
    len: u32,
) {
    // SAFETY: the context and the `len` bytes are this callback's.
    let (mut server, signed) = unsafe {
        (
            Server::new(context),
            slice::from_raw_parts(bytes, len as usize),
        )
    };
    if let Some(message) = signed.strip_prefix(SIGNATURE) {
        shield::<M, _>(|| M::message(&mut server, message));
    }
}
