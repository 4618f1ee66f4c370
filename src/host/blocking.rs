//! Blocked clients, and the timer that answers them.
//!
//! Clients block with no timeout. The server's own follows `hz`, and when it coincides with an
//! answer, some versions send no reply and others two.

use std::{ffi::c_void, ptr};

use redis_module::raw::{
    RedisModuleBlockedClient, RedisModuleCtx, RedisModuleString, RedisModuleTimerID,
};

use super::{
    Event, Module, OK, Server,
    callbacks::{notify, shield_reply},
};

type LateReply = Box<dyn FnOnce(&mut Server)>;

/// A blocked client. It must be answered, even after it has gone, or the server leaks it.
#[must_use]
pub struct Blocked(*mut RedisModuleBlockedClient);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockedId(usize);

impl Blocked {
    pub fn id(&self) -> BlockedId {
        BlockedId(self.0.addr())
    }

    /// The server calls `reply` before it next sleeps, if the client is still waiting.
    pub fn answer(self, reply: impl FnOnce(&mut Server) + 'static) {
        let reply: Box<Option<LateReply>> = Box::new(Some(Box::new(reply)));
        // SAFETY: the handle is valid until this call, which consumes it. `free_reply` frees the box.
        unsafe { api!(RedisModule_UnblockClient)(self.0, Box::into_raw(reply).cast()) };
    }
}

pub struct Timer(RedisModuleTimerID);

impl Server {
    /// Blocks the calling client. The caller has checked that it may block.
    pub fn block<M: Module>(&self) -> Blocked {
        self.answered.set(true);
        // SAFETY: the context is a command's, and the callbacks have the types that the API names.
        unsafe {
            let handle = api!(RedisModule_BlockClient)(
                self.context,
                Some(send_reply::<M>),
                Some(on_unblock::<M>),
                Some(free_reply),
                0,
            );
            api!(RedisModule_SetDisconnectCallback)(handle, Some(on_disconnect::<M>));
            Blocked(handle)
        }
    }

    /// Sends [`Event::Timer`] after `delay` ms; with 0, once the commands at hand have run. The
    /// server goes by the wall clock, so a step of that makes the timer early or late.
    pub fn start_timer<M: Module>(&self, delay: u64) -> Timer {
        // SAFETY: the context is live, and the callback takes no data.
        Timer(unsafe {
            api!(RedisModule_CreateTimer)(
                self.context,
                delay as i64,
                Some(on_timer::<M>),
                ptr::null_mut(),
            )
        })
    }

    /// The timer must not be the one that is firing.
    pub fn stop_timer(&self, timer: Timer) {
        // SAFETY: the context is live, and the server checks the id.
        unsafe { api!(RedisModule_StopTimer)(self.context, timer.0, ptr::null_mut()) };
    }
}

unsafe extern "C" fn send_reply<M: Module>(
    context: *mut RedisModuleCtx,
    _: *mut *mut RedisModuleString,
    _: i32,
) -> i32 {
    // SAFETY: the context is this callback's, and its private data is the box from `answer`.
    let (mut server, reply) = unsafe {
        let reply =
            api!(RedisModule_GetBlockedClientPrivateData)(context).cast::<Option<LateReply>>();
        (Server::new(context), reply.as_mut().and_then(Option::take))
    };
    if let Some(reply) = reply {
        shield_reply::<M>(&mut server, reply);
    }
    OK
}

unsafe extern "C" fn free_reply(_: *mut RedisModuleCtx, reply: *mut c_void) {
    // SAFETY: the server hands back the box from `answer`, once.
    drop(unsafe { Box::from_raw(reply.cast::<Option<LateReply>>()) });
}

/// `CLIENT UNBLOCK`, which leaves the reply to the module.
unsafe extern "C" fn on_unblock<M: Module>(
    context: *mut RedisModuleCtx,
    _: *mut *mut RedisModuleString,
    _: i32,
) -> i32 {
    // SAFETY: the context is this callback's.
    unsafe {
        let id = BlockedId(api!(RedisModule_GetBlockedClientHandle)(context).addr());
        notify::<M>(
            context,
            Event::Unblocked {
                id,
                owed_reply: true,
            },
        );
    }
    OK
}

/// The connection has closed, or the server has sent it an `UNBLOCKED` error.
unsafe extern "C" fn on_disconnect<M: Module>(
    context: *mut RedisModuleCtx,
    handle: *mut RedisModuleBlockedClient,
) {
    let id = BlockedId(handle.addr());
    // SAFETY: the context is this callback's.
    unsafe {
        notify::<M>(
            context,
            Event::Unblocked {
                id,
                owed_reply: false,
            },
        )
    }
}

unsafe extern "C" fn on_timer<M: Module>(context: *mut RedisModuleCtx, _: *mut c_void) {
    // SAFETY: the context is this callback's.
    unsafe { notify::<M>(context, Event::Timer) }
}
