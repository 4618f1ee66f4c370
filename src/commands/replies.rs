//! The replies to reads.

use std::rc::Rc;

use crate::{
    engine::{
        Ms,
        answer::{Answer, NullReason, RetryReason},
    },
    host::Reply,
};

/// Client tracking does not cover a value that was waited for, so no local copy may be kept.
pub fn awaited(reply: Reply, awaited: Answer, value: &Option<Rc<[u8]>>, with_ttl: bool) {
    let value = value.as_deref().unwrap_or_default();
    answer(reply, awaited, value, with_ttl.then_some(0));
}

/// `ttl` goes only with a hit.
#[inline(always)]
pub fn answer(reply: Reply, answer: Answer, value: &[u8], ttl: Option<Ms>) {
    match (answer, ttl) {
        (Answer::Hit, None) => reply.array(2).status(c"hit").bytes(value),
        (Answer::Hit, Some(ttl)) => reply.array(3).status(c"hit").bytes(value).integer(ttl),
        (Answer::Stale, _) => reply.array(2).status(c"stale").bytes(value),
        (Answer::Refresh(token), _) => reply
            .array(3)
            .status(c"refresh")
            .bytes(value)
            .bytes(token.text()),
        (Answer::Lease(token), _) => reply.array(2).status(c"lease").bytes(token.text()),
        (Answer::Null(reason), _) => reply.array(2).status(c"null").status(match reason {
            NullReason::Cached => c"cached",
            NullReason::Gate => c"gate",
            NullReason::Invalid => c"invalid",
        }),
        (Answer::Retry(after, reason), _) => {
            let reply = reply.array(3).status(c"retry").integer(after);
            reply.status(match reason {
                RetryReason::Loading => c"loading",
                RetryReason::Failed => c"failed",
                RetryReason::Limit => c"limit",
                RetryReason::Breaker => c"breaker",
            })
        }
    };
}
