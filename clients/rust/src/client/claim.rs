//! Reads on the shared connection. None of them blocks.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use redis::{Arg, Cmd, FromRedisValue};

use super::lease::{DISMISSAL, Lease};
use super::load::depth;
use super::{Core, Shared};
use crate::local::{Local, Mark, Tracking};
use crate::net::Session;
use crate::reply::{NullReason, Reply, duration_arg};
use crate::task::Finish;
use crate::{Result, Unavailable, slot_of};

const MAX_MGET_KEYS: usize = 10_000;

/// What a read found. A lease in it is released when dropped.
pub(super) enum Claim {
    /// With a lease if it is this caller's to refresh.
    Value(Vec<u8>, Option<Box<Lease>>),
    Null(NullReason),
    Lease(Box<Lease>),
    Retry(Duration, Unavailable),
    /// The answer comes through the inbox.
    Waiting,
    /// The value cannot be stored, so each caller loads its own.
    Dismissed,
    /// The key's primary cannot be used.
    Down,
}

impl Claim {
    pub fn new(shared: &Arc<Shared>, key: &[u8], reply: Reply) -> Self {
        let lease = |token| Lease::new(shared, key, token);
        match reply {
            Reply::Hit { value, .. } | Reply::Stale(value) if value == DISMISSAL => Self::Dismissed,
            Reply::Refresh { value, token } if value == DISMISSAL => {
                Self::new(shared, key, Reply::Lease(token))
            }
            Reply::Hit { value, .. } | Reply::Stale(value) => Self::Value(value, None),
            Reply::Refresh { value, token } => Self::Value(value, lease(token)),
            Reply::Null(reason) => Self::Null(reason),
            Reply::Lease(token) => lease(token).map_or(Self::Waiting, Self::Lease),
            Reply::Retry { after, reason } => Self::Retry(after, reason),
            Reply::Wait | Reply::Miss => Self::Waiting,
        }
    }

    /// For another caller with the same answer. Only one ever has a lease.
    pub fn share(&self) -> Self {
        match *self {
            Self::Value(ref value, _) => Self::Value(value.clone(), None),
            Self::Null(reason) => Self::Null(reason),
            Self::Retry(after, reason) => Self::Retry(after, reason),
            Self::Dismissed => Self::Dismissed,
            _ => Self::Waiting,
        }
    }

    /// Whether waiting may bring a better one.
    pub fn is_open(&self) -> bool {
        use Unavailable::{Limit, Loading};
        matches!(self, Self::Waiting | Self::Retry(_, Loading | Limit))
    }

    /// Whether its caller must act on it before waiting for other keys.
    pub fn ends_wait(&self) -> bool {
        matches!(
            self,
            Self::Lease(_) | Self::Value(_, Some(_)) | Self::Retry(..)
        ) && !self.is_open()
    }
}

/// A ticket of the inbox, and how long it may still wait.
pub(super) type Wait = Option<(u64, Duration)>;

impl Core {
    pub fn claim(&self, key: &[u8], wait: Wait) -> Finish<Result<Claim>> {
        let track = self.is_worth_tracking(key, wait);
        let mut get = Cmd::with_capacity(6, key.len() + 40);
        self.add_options(get.arg("GUARD.GET").arg(key), wait, track);
        let shared = self.shared.clone();
        Finish::new(async move {
            let key = args(&get).nth(1).expect("added above");
            match shared.read(key, &get, track).await {
                Ok((reply, source)) => Ok(shared.accept(key, reply, &source)),
                Err(error) if error.is_outage() => Ok(Claim::Down),
                Err(error) => Err(error),
            }
        })
    }

    /// A claim for each key, from as few commands as may be.
    pub async fn claim_many(&self, keys: &[&[u8]], wait: Wait) -> Result<Vec<Claim>> {
        let is_cluster = self.shared.router.is_cluster();
        let group = |key| {
            (
                is_cluster.then(|| slot_of(key)),
                self.is_worth_tracking(key, wait),
            )
        };
        let mut order: Vec<_> = keys.iter().copied().map(group).zip(0..).collect();
        order.sort_unstable();
        let mut requests = Vec::new();
        for group in order
            .chunk_by(|a, b| a.0 == b.0)
            .flat_map(|g| g.chunks(MAX_MGET_KEYS))
        {
            let keys: Vec<_> = group.iter().map(|&(_, at): &(_, usize)| keys[at]).collect();
            requests.push(self.claim_group(&keys, wait, group[0].0.1));
        }
        let mut claims: Vec<_> = keys.iter().map(|_| Claim::Down).collect();
        for (claim, (_, at)) in try_join_all(requests)
            .await?
            .into_iter()
            .flatten()
            .zip(order)
        {
            claims[at] = claim;
        }
        Ok(claims)
    }

    fn claim_group(&self, keys: &[&[u8]], wait: Wait, track: bool) -> Finish<Result<Vec<Claim>>> {
        let (core, count) = (self.clone(), keys.len());
        let mut get = Cmd::with_capacity(count + 6, count * (keys[0].len() + 4) + 40);
        self.add_options(get.arg("GUARD.MGET").arg(count).arg(keys), wait, track);
        Finish::new(async move {
            let keys: Vec<_> = args(&get).skip(2).take(count).collect();
            match core.shared.read::<Vec<Reply>>(keys[0], &get, track).await {
                Ok((replies, source)) => {
                    let accept = |(reply, key)| core.shared.accept(key, reply, &source);
                    Ok(replies.into_iter().zip(keys).map(accept).collect())
                }
                // The slot is migrating, and its keys are on two nodes.
                Err(error) if error.code() == Some("TRYAGAIN") => {
                    try_join_all(Vec::from_iter(keys.iter().map(|key| core.claim(key, wait)))).await
                }
                Err(error) if error.is_outage() => Ok(keys.iter().map(|_| Claim::Down).collect()),
                Err(error) => Err(error),
            }
        })
    }

    /// A loader skips the local tier, or a copy's lag would be stored for a whole TTL.
    pub fn local(&self) -> Option<&Local> {
        self.shared.router.local().filter(|_| depth() == 0)
    }

    fn is_worth_tracking(&self, key: &[u8], wait: Wait) -> bool {
        wait.is_none() && self.local().is_some_and(|local| local.is_real(key))
    }

    fn add_options(&self, read: &mut Cmd, wait: Wait, track: bool) {
        read.arg("BIND").arg(if track { "WITHTTL" } else { "BARE" });
        if let Some(hold) = self.options.hold {
            read.arg("HOLD").arg(duration_arg(hold));
        }
        if let depth @ 1.. = depth() {
            read.arg("DEPTH").arg(depth);
        }
        if let Some((ticket, left)) = wait {
            read.arg("WAIT").arg(duration_arg(left));
            read.arg("INBOX").arg(&self.shared.inbox.name).arg(ticket);
        }
    }
}

/// Who gave a reply and, if its keys are tracked, when they were asked for.
type Source = (Arc<Session>, Option<Mark>);

impl Shared {
    async fn read<T: FromRedisValue>(
        &self,
        key: &[u8],
        get: &Cmd,
        track: bool,
    ) -> Result<(T, Source)> {
        // After a redirect or an error the read goes untracked.
        if let Some(mark) = self.router.local().filter(|_| track).map(Local::mark)
            && let Some(session) = self.router.session_for(key)
            && let Ok(reply) = Box::pin(session.query_after(Tracking::opt_in(), get)).await
        {
            return Ok((reply, (session, Some(mark))));
        }
        let (reply, session) = self.router.exchange(key, get).await?;
        Ok((reply, (session, None)))
    }

    fn accept(self: &Arc<Self>, key: &[u8], reply: Reply, (session, mark): &Source) -> Claim {
        if let Some(local) = self.router.local() {
            let is_dismissal = matches!(&reply, Reply::Hit { value, .. } if value == DISMISSAL);
            local.record(
                key,
                mark.filter(|_| !is_dismissal),
                &reply,
                &session.tracking,
            );
        }
        if matches!(reply, Reply::Wait) {
            self.listen(session);
        }
        Claim::new(self, key, reply)
    }
}

fn args(command: &Cmd) -> impl Iterator<Item = &[u8]> {
    command.args_iter().filter_map(|arg| match arg {
        Arg::Simple(bytes) => Some(bytes),
        _ => None,
    })
}
