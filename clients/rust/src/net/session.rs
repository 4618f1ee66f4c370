//! One spell of contact with a primary, through a shared connection that never blocks.

use std::io;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Once};
use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, RedisError, RedisResult, Value, cmd};
use tokio::sync::SetOnce;

use super::cork::Cork;
use super::link::silence;
use super::{Common, Term};
use crate::local::Tracking;
use crate::node::Hello;
use crate::{Error, Node, Result, lock};

pub(crate) struct Session {
    pub node: Arc<Mutex<Node>>,
    pub term: Term,
    pub tracking: Arc<Tracking>,
    /// Starts the task that listens here.
    pub listener: Once,
    shared: MultiplexedConnection,
    cork: Cork,
    replies: AtomicU64,
    common: Arc<Common>,
    ending: SetOnce<Ending>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    /// The server may be well, so callers wait for one reconnection.
    Closed,
    /// The server is silent, or no longer a primary.
    Unfit,
}

impl Session {
    pub(super) async fn open(node: Arc<Mutex<Node>>, common: &Arc<Common>) -> Result<Self> {
        let (known, tracking) = (lock(&node).clone(), Arc::new(Tracking::new()));
        let mut config = AsyncConnectionConfig::new().set_response_timeout(None);
        if let Some(local) = &common.local {
            config = config.set_push_sender(local.listener(&tracking));
        }
        let mut session = Self {
            shared: known.open(config).await?,
            node,
            term: known.address().into(),
            tracking,
            listener: Once::new(),
            cork: Cork::new(),
            replies: AtomicU64::new(0),
            common: common.clone(),
            ending: SetOnce::new(),
        };
        if common.local.is_some() {
            let track = cmd("CLIENT").arg(&["TRACKING", "ON", "OPTIN"]).take();
            session.query::<()>(&track).await?;
            // So that a user who may not is told now.
            session.query::<()>(&Tracking::opt_in()).await?;
        }
        session.term = session.check().await?.unwrap_or(session.term.clone());
        Ok(session)
    }

    /// Fails unless the server answers as a primary that runs Guard. A node that owns no slot
    /// cannot be asked for its term.
    async fn check(&self) -> Result<Option<Term>> {
        let hello = Hello::parse(&self.query(&cmd("HELLO")).await?)?;
        let node = lock(&self.node).address().to_owned();
        if !hello.has_module {
            return Err(Error::NoModule { node });
        }
        if !hello.primary {
            return Err(Error::NoPrimary(format!("{node} is a replica")));
        }
        let Some(listen) = self.listen("none", "0") else {
            return Ok(None);
        };
        match self.query::<(String, Value)>(&listen).await {
            Ok((term, _)) => Ok(Some(format!("{node} {term}").into())),
            Err(Error::Redis { cause, .. }) if cause.is_cluster_error() => {
                self.common.trouble.notify_one();
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Checks the server at this interval, until that fails or the session ends.
    pub(super) async fn watch(&self, interval: Duration) -> Error {
        while tokio::time::timeout(interval, self.ended()).await.is_err() {
            let asked = Instant::now();
            match self.check().await {
                Err(error) => return error,
                Ok(Some(term)) if term != self.term => {
                    // `SWAPDB` sends no notices.
                    self.common
                        .local
                        .iter()
                        .for_each(|local| local.forget_all());
                    self.end(Ending::Closed);
                }
                Ok(_) => self.tracking.confirm(asked),
            }
        }
        silence(&self.node)
    }

    /// A `GUARD.LISTEN` that a Cluster leaves to this node.
    pub fn listen(&self, inbox: &str, wait: &str) -> Option<Cmd> {
        let key = lock(&self.node).any_key()?;
        Some(cmd("GUARD.LISTEN").arg(&[&key, inbox, "WAIT", wait]).take())
    }

    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let mut connection = self.shared.clone();
        self.receive(pin!(connection.send_packed_command(command)))
            .await
    }

    /// Sends `preface` right before the command, with no other caller's in between.
    pub async fn query_after<T: FromRedisValue>(&self, preface: Cmd, command: &Cmd) -> Result<T> {
        let mut pipeline = redis::pipe();
        pipeline.add_command(preface).add_command(command.clone());
        let mut connection = self.shared.clone();
        let reply = async {
            let mut replies = connection.send_packed_commands(&pipeline, 0, 2).await?;
            let refusal = replies
                .iter()
                .position(|reply| matches!(reply, Value::ServerError(_)));
            Ok(replies.swap_remove(refusal.unwrap_or(1)))
        };
        self.receive(pin!(reply)).await
    }

    /// Gives up only when the whole connection is silent, so that a long queue is no outage. The
    /// silence must span two timers, so that a pause of this process is none either.
    async fn receive<T: FromRedisValue>(
        &self,
        reply: Pin<&mut impl Future<Output = RedisResult<Value>>>,
    ) -> Result<T> {
        let (limit, mut seen) = (self.common.timeout, self.replies.load(Relaxed));
        let (mut reply, mut was_silent) = (self.cork.send(reply), false);
        let reply = loop {
            if let Ok(reply) = tokio::time::timeout(limit / 2, &mut reply).await {
                break reply;
            }
            let replies = self.replies.load(Relaxed);
            let silent = replies == seen;
            if silent && was_silent {
                self.end(Ending::Unfit);
                let silence = format!("no reply within {limit:?}");
                return Err(self.error(io::Error::new(io::ErrorKind::TimedOut, silence).into()));
            }
            (seen, was_silent) = (replies, silent);
        };
        let reply = reply.map_err(|cause| {
            self.end(Ending::Closed);
            self.error(cause)
        })?;
        self.replies.fetch_add(1, Relaxed);
        parse(reply).map_err(|cause| self.error(cause))
    }

    fn error(&self, cause: RedisError) -> Error {
        Error::redis(lock(&self.node).address(), cause)
    }

    pub(super) fn end(&self, ending: Ending) {
        self.tracking.lose();
        // The first ending stands.
        let _ = self.ending.set(ending);
    }

    pub(super) fn ending(&self) -> Option<Ending> {
        self.ending.get().copied()
    }

    pub async fn ended(&self) {
        self.ending.wait().await;
    }
}

fn parse<T: FromRedisValue>(reply: Value) -> RedisResult<T> {
    match reply {
        Value::ServerError(error) => Err(error.into()),
        reply => Ok(T::from_redis_value(reply)?),
    }
}
