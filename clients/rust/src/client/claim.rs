//! Reads that never block, on the shared connection.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use redis::{Arg, Cmd, cmd};

use super::Core;
use super::lease::Lease;
use crate::local::Mark;
use crate::net::{Router, Session};
use crate::reply::{NullReason, Reply};
use crate::task::{Finish, Spares};
use crate::{Error, Result, Unavailable};

const MAX_MGET_KEYS: usize = 10_000;

thread_local! {
    static SPARES: Spares<Result<Claim>> = const { Spares::new(Vec::new()) };
}

/// The part of a reply that callers of one key can share.
#[derive(Clone)]
pub(super) enum Answer {
    Value(Vec<u8>),
    Null(NullReason),
    Retry(Duration, Unavailable),
}

/// A reply whose lease, if it has one, is released when dropped.
pub(super) enum Claim {
    Answer(Answer),
    Refresh(Vec<u8>, Box<Lease>),
    Lease(Box<Lease>),
}

impl Claim {
    pub fn new(router: &Arc<Router>, key: &[u8], reply: Reply) -> Result<Self> {
        let lease = |token| Box::new(Lease::new(router, key, token));
        Ok(match reply {
            Reply::Hit { value, .. } | Reply::Stale(value) => Self::Answer(Answer::Value(value)),
            Reply::Null(reason) => Self::Answer(Answer::Null(reason)),
            Reply::Retry { after, reason } => Self::Answer(Answer::Retry(after, reason)),
            Reply::Refresh { value, token } => Self::Refresh(value, lease(token)),
            Reply::Lease(token) => Self::Lease(lease(token)),
            Reply::Miss => return Err(Error::Protocol("miss, from GUARD.GET".into())),
        })
    }
}

impl Core {
    pub fn claim(&self, key: &[u8]) -> Finish<Result<Claim>> {
        let mut get = Cmd::with_capacity(6, key.len() + 40);
        get.arg("GUARD.GET").arg(key);
        self.add_options(&mut get);
        let shared = self.shared.clone();
        Finish::reusing(&SPARES, async move {
            let Some(Arg::Simple(key)) = get.args_iter().nth(1) else {
                unreachable!("the key was added above");
            };
            let mark = shared.local.as_ref().map(|local| local.mark(key));
            let (reply, session) = shared.router.exchange(key, &get).await?;
            shared.accept(key, reply, mark, &session)
        })
    }

    /// A claim for each key, or `None` where its primary is down.
    pub async fn claim_many(&self, keys: &[&[u8]]) -> Result<Vec<Option<Claim>>> {
        let mut groups = HashMap::<u16, Vec<usize>>::new();
        for (index, key) in keys.iter().enumerate() {
            let group = self.shared.router.group_of(key);
            groups.entry(group).or_default().push(index);
        }
        let chunks: Vec<&[usize]> = groups
            .values()
            .flat_map(|g| g.chunks(MAX_MGET_KEYS))
            .collect();
        let requests: Vec<_> = (chunks.iter())
            .map(|chunk| self.claim_group(chunk.iter().map(|&i| keys[i].to_vec()).collect()))
            .collect();

        let mut claims: Vec<_> = keys.iter().map(|_| None).collect();
        for (chunk, outcome) in chunks.into_iter().zip(join_all(requests).await) {
            match outcome {
                Ok(group) => {
                    for (&index, claim) in chunk.iter().zip(group) {
                        claims[index] = Some(claim);
                    }
                }
                Err(error) if error.is_outage() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(claims)
    }

    fn claim_group(&self, keys: Vec<Vec<u8>>) -> Finish<Result<Vec<Claim>>> {
        let mut get = cmd("GUARD.MGET").arg(keys.len()).arg(&keys).take();
        self.add_options(&mut get);
        let core = self.clone();
        Finish::new(async move {
            let shared = &core.shared;
            let mark = |key: &Vec<u8>| shared.local.as_ref().map(|local| local.mark(key));
            let marks: Vec<_> = keys.iter().map(mark).collect();
            match shared.router.exchange::<Vec<Reply>>(&keys[0], &get).await {
                Ok((replies, session)) => (keys.iter().zip(replies).zip(marks))
                    .map(|((key, reply), mark)| shared.accept(key, reply, mark, &session))
                    .collect(),
                // The slot is migrating, and its keys are on two nodes.
                Err(error) if error.code() == Some("TRYAGAIN") => {
                    try_join_all(keys.iter().map(|key| core.claim(key))).await
                }
                Err(error) => Err(error),
            }
        })
    }

    fn add_options(&self, read: &mut Cmd) {
        self.options.add_to_read(read);
        if self.shared.local.is_some() {
            read.arg("WITHTTL");
        }
    }
}

impl super::Shared {
    fn accept(
        &self,
        key: &[u8],
        reply: Reply,
        mark: Option<Mark>,
        from: &Session,
    ) -> Result<Claim> {
        if let Some((local, mark)) = self.local.as_ref().zip(mark) {
            let hit = match &reply {
                Reply::Hit { value, local_ttl } => Some((&value[..], *local_ttl)),
                _ => None,
            };
            local.record(key, mark, hit, &from.tracking);
        }
        Claim::new(&self.router, key, reply)
    }
}
