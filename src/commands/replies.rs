//! The replies to reads and writes.

use crate::{
    engine::{
        Ms,
        answer::{Answer, NullReason, RetryReason},
    },
    host::{Phrase, Recordings, Reply, Server},
};

/// What is said often enough to be worth recording.
#[derive(Clone, Copy)]
enum Common {
    Ok,
    Hit,
    Lease,
    NullCached,
    NullGate,
    NullInvalid,
}

/// In the order of `Common`.
const PHRASES: [Phrase; 6] = [
    &[c"OK"],
    &[c"hit"],
    &[c"lease"],
    &[c"null", c"cached"],
    &[c"null", c"gate"],
    &[c"null", c"invalid"],
];

pub struct Replies(Recordings<{ PHRASES.len() }>);

impl Replies {
    pub fn new(server: &Server) -> Self {
        Self(Recordings::new(server, PHRASES))
    }

    pub fn ok(&self, reply: Reply) {
        self.0.play(Common::Ok as usize, reply);
    }

    /// `ttl` goes only with a hit.
    #[inline(always)]
    pub fn answer(&self, reply: Reply, answer: Answer, value: &[u8], ttl: Option<Ms>) {
        let say = |reply, phrase: Common| self.0.play(phrase as usize, reply);
        match (answer, ttl) {
            (Answer::Hit, None) => say(reply.array(2), Common::Hit).bytes(value),
            (Answer::Hit, Some(ttl)) => say(reply.array(3), Common::Hit).bytes(value).integer(ttl),
            (Answer::Stale, _) => reply.array(2).status(c"stale").bytes(value),
            (Answer::Refresh(token), _) => reply
                .array(3)
                .status(c"refresh")
                .bytes(value)
                .bytes(token.text()),
            (Answer::Lease(token), _) => say(reply.array(2), Common::Lease).bytes(token.text()),
            (Answer::Null(NullReason::Cached), _) => say(reply, Common::NullCached),
            (Answer::Null(NullReason::Gate), _) => say(reply, Common::NullGate),
            (Answer::Null(NullReason::Invalid), _) => say(reply, Common::NullInvalid),
            (Answer::Retry(after, reason), _) => retry(reply, after, reason),
        };
    }
}

pub fn retry(reply: Reply, after: Ms, reason: RetryReason) -> Reply {
    reply
        .array(3)
        .status(c"retry")
        .integer(after)
        .status(match reason {
            RetryReason::Loading => c"loading",
            RetryReason::Failed => c"failed",
            RetryReason::Limit => c"limit",
            RetryReason::Breaker => c"breaker",
        })
}
