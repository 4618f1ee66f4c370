//! One spell of contact with a primary: a shared connection that never blocks, and a few that do.

use std::io;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, RedisError, RedisResult, Value, cmd};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use super::{Settings, Term};
use crate::local::Tracking;
use crate::node::Hello;
use crate::{Error, Node, Result, lock};

/// Far more than a purge of millions of entries takes.
const PURGE_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Session {
    pub node: Node,
    pub term: Term,
    pub tracking: Arc<Tracking>,
    shared: MultiplexedConnection,
    aside: tokio::sync::Mutex<Option<MultiplexedConnection>>,
    replies: AtomicU64,
    timeout: Duration,
    ending: watch::Sender<Option<Ending>>,
    idle: Arc<Mutex<Vec<MultiplexedConnection>>>,
    waiting_slots: Arc<Semaphore>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    /// The connection closed. The server may be well, so callers wait for one reconnection.
    Closed,
    /// The server is silent, or no longer a primary.
    Unfit,
}

impl Session {
    pub(super) async fn open(node: &Node, settings: &Settings) -> Result<Self> {
        let tracking = Arc::new(Tracking::new());
        let mut config = untimed();
        if let Some(local) = &settings.local {
            config = config.set_push_sender(local.listener(&tracking));
        }
        let session = Self {
            shared: node.open(config).await?,
            node: node.clone(),
            term: node.address().into(),
            tracking,
            aside: Default::default(),
            replies: AtomicU64::new(0),
            timeout: settings.timeout,
            ending: watch::Sender::new(None),
            idle: Arc::default(),
            waiting_slots: Arc::new(Semaphore::new(settings.waiting_connections)),
        };
        if settings.local.is_some() {
            let track = cmd("CLIENT").arg("TRACKING").arg("ON").take();
            session.query::<()>(&track).await?;
        }
        session.check().await?;
        Ok(session)
    }

    /// Fails unless the server answers as a primary that runs Guard.
    pub(super) async fn check(&self) -> Result<()> {
        let asked = Instant::now();
        let hello = Hello::parse(&self.query(&cmd("HELLO")).await?)?;
        let node = self.node.address().to_owned();
        if !hello.has_module {
            return Err(Error::NoModule { node });
        }
        if !hello.primary {
            return Err(Error::NoPrimary(format!("{node} is a replica")));
        }
        self.tracking.confirm(asked);
        Ok(())
    }

    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let mut connection = self.shared.clone();
        self.receive(pin!(connection.send_packed_command(command)))
            .await
    }

    /// For a key whose slot is migrating to this node.
    pub(super) async fn query_asking<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let mut pipeline = redis::pipe();
        pipeline.cmd("ASKING").add_command(command.clone());
        let mut connection = self.shared.clone();
        let reply = async {
            let mut replies = connection.send_packed_commands(&pipeline, 0, 2).await?;
            Ok(replies.pop().unwrap_or_default())
        };
        self.receive(pin!(reply)).await
    }

    /// For a purge, which may block. The shared connection tells whether the server is alive.
    pub(super) async fn query_aside(&self, command: &Cmd) -> Result<()> {
        let attempt = async || {
            let mut aside = self.aside.lock().await;
            let mut connection = match &*aside {
                Some(connection) => connection.clone(),
                None => {
                    let opened = self
                        .node
                        .open(untimed().set_response_timeout(Some(PURGE_TIMEOUT)));
                    let opened = opened
                        .await
                        .map_err(|error| Error::NoPrimary(error.to_string()))?;
                    aside.insert(opened).clone()
                }
            };
            drop(aside);
            let reply = connection.send_packed_command(command).await;
            if reply.is_err() {
                *self.aside.lock().await = None;
            }
            Ok::<_, Error>(reply)
        };
        let exchange = async {
            let reply = match attempt().await? {
                // The server closes idle connections.
                Err(cause) if !cause.is_timeout() => attempt().await?,
                reply => reply,
            };
            reply.and_then(parse).map_err(|cause| self.error(cause))
        };
        let watch = async {
            loop {
                tokio::time::sleep(self.timeout / 10).await;
                if let Err(error) = self.check().await {
                    return error;
                }
            }
        };
        tokio::select! {
            outcome = exchange => outcome,
            error = watch => Err(error),
        }
    }

    /// Gives up only when the whole connection is silent, so that a long queue is no outage. The
    /// silence must span two timers, so that a pause of this process is none either.
    async fn receive<T: FromRedisValue>(
        &self,
        mut reply: Pin<&mut impl Future<Output = RedisResult<Value>>>,
    ) -> Result<T> {
        let mut seen = self.replies.load(Relaxed);
        let mut was_silent = false;
        let reply = loop {
            if let Ok(reply) = tokio::time::timeout(self.timeout / 2, &mut reply).await {
                break reply;
            }
            let replies = self.replies.load(Relaxed);
            let silent = replies == seen;
            if silent && was_silent {
                self.end(Ending::Unfit);
                let silence = format!("no reply within {:?}", self.timeout);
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
        Error::redis(self.node.address(), cause)
    }

    pub(super) fn end(&self, ending: Ending) {
        self.tracking.lose();
        self.ending.send_modify(|first| {
            first.get_or_insert(ending);
        });
    }

    pub(super) fn ending(&self) -> Option<Ending> {
        *self.ending.borrow()
    }

    pub async fn ended(&self) {
        // The sender is a field of `self`, so it cannot close.
        let _ = self.ending.subscribe().wait_for(Option::is_some).await;
    }

    /// A connection to block on, if one is free within `patience` and the server accepts it.
    pub async fn waiting_connection(&self, patience: Duration) -> Option<WaitingConnection> {
        let slot = tokio::time::timeout(patience, self.waiting_slots.clone().acquire_owned());
        let slot = slot.await.ok()?.ok()?;
        let idle = lock(&self.idle).pop();
        let driver = match idle {
            Some(driver) => driver,
            None => self.node.open(untimed()).await.ok()?,
        };
        Some(WaitingConnection {
            driver,
            idle: self.idle.clone(),
            _slot: slot,
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.tracking.lose();
    }
}

/// A connection with one user. Dropping it closes it, which ends its wait and its `BIND` lease.
pub(crate) struct WaitingConnection {
    driver: MultiplexedConnection,
    idle: Arc<Mutex<Vec<MultiplexedConnection>>>,
    _slot: OwnedSemaphorePermit,
}

impl WaitingConnection {
    pub async fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> RedisResult<T> {
        parse(self.driver.send_packed_command(command).await?)
    }

    /// Only once it holds no lease: the server would not block it again.
    pub fn recycle(self) {
        lock(&self.idle).push(self.driver);
    }
}

fn untimed() -> AsyncConnectionConfig {
    AsyncConnectionConfig::new().set_response_timeout(None)
}

fn parse<T: FromRedisValue>(reply: Value) -> RedisResult<T> {
    match reply {
        Value::ServerError(error) => Err(error.into()),
        reply => Ok(T::from_redis_value(reply)?),
    }
}
