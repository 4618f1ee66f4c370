//! Replies that never change, recorded once and then sent as ready bytes.
//!
//! The server appends a status to a client's buffer in three steps, each of which costs a
//! thirtieth of a whole `GET`, and a recorded reply in one. The only way to record a reply is to
//! call a command, so on load we call one of ours and have it say each phrase.

use std::ffi::CStr;

use redis_module::raw::{RedisModuleCallReply, RedisModuleCtx};

use super::{Global, Reply, Server};

/// One status, or an array of several.
pub type Phrase = &'static [&'static CStr];

/// The command that `dictate` interrupts.
pub(super) const SPEAKER: &CStr = c"guard.stats";

static TO_SAY: Global<Phrase> = Global::empty();

/// Says the phrase that is being recorded, if there is one.
pub(super) fn dictate(server: &Server) -> bool {
    let Some(phrase) = TO_SAY.lock() else {
        return false;
    };
    let reply = server.reply();
    if phrase.len() > 1 {
        reply.array(phrase.len());
    }
    phrase.iter().for_each(|status| _ = reply.status(status));
    true
}

pub struct Recordings<const N: usize> {
    /// A reply refers to its context until it is freed, so this one outlives the callback.
    context: *mut RedisModuleCtx,
    replies: [*mut RedisModuleCallReply; N],
}

impl<const N: usize> Recordings<N> {
    /// The module's commands must be registered already.
    pub fn new(server: &Server, phrases: [Phrase; N]) -> Self {
        // SAFETY: the server's context is live.
        let context = unsafe { api!(RedisModule_GetDetachedThreadSafeContext)(server.context) };
        let replies = phrases.map(|phrase| {
            TO_SAY.set(Some(phrase));
            // SAFETY: we hold the global lock, and the empty format names no arguments.
            let reply = unsafe { api!(RedisModule_Call)(context, SPEAKER.as_ptr(), c"".as_ptr()) };
            TO_SAY.set(None);
            assert!(!reply.is_null(), "the server refused to record a reply");
            reply
        });
        Self { context, replies }
    }

    #[inline(always)]
    pub fn play<'a>(&self, index: usize, reply: Reply<'a>) -> Reply<'a> {
        // SAFETY: the context is live, and the recording lives as long as `self`.
        unsafe { api!(RedisModule_ReplyWithCallReply)(reply.0.context, self.replies[index]) };
        reply
    }
}

impl<const N: usize> Drop for Recordings<N> {
    fn drop(&mut self) {
        // SAFETY: each is ours and is freed only here, the replies before their context.
        unsafe {
            self.replies
                .iter()
                .for_each(|&reply| api!(RedisModule_FreeCallReply)(reply));
            api!(RedisModule_FreeThreadSafeContext)(self.context);
        }
    }
}
