//! Keeps a session with one primary. While there is none, callers are refused at once, and only
//! this task asks the server.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::session::{Ending, Session};
use super::{Common, Term};
use crate::task::Task;
use crate::{Error, Node, Purge, Result, lock};

/// Finds a hung or replaced server when no read does, and keeps the connection from idling.
const HEARTBEAT: Duration = Duration::from_millis(400);
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const MAX_PAUSE: Duration = Duration::from_millis(400);

pub(crate) struct Link {
    /// With the slots that it was last known to own.
    pub(super) node: Arc<Mutex<Node>>,
    state: watch::Receiver<(Term, State)>,
    timeout: Duration,
    _task: Task,
}

enum State {
    Connecting,
    Up(Arc<Session>),
    Down(Error),
}

impl Link {
    pub(super) fn start(node: Node, session: Option<Session>, common: &Arc<Common>) -> Arc<Self> {
        let (state, receiver) = watch::channel((node.address().into(), State::Connecting));
        let node = session
            .as_ref()
            .map_or_else(|| Arc::new(node.into()), |open| open.node.clone());
        let keeper = Keeper {
            node: node.clone(),
            common: common.clone(),
            state,
        };
        let session = session.map(|session| keeper.publish(session));
        Arc::new(Self {
            node,
            state: receiver,
            timeout: common.timeout,
            _task: Task::spawn(keeper.run(session)),
        })
    }

    /// The primary's term, as last seen.
    pub fn term(&self) -> Term {
        self.state.borrow().0.clone()
    }

    /// The open session, if there is one.
    pub fn session(&self) -> Option<Arc<Session>> {
        match &self.state.borrow().1 {
            State::Up(session) if session.ending().is_none() => Some(session.clone()),
            _ => None,
        }
    }

    /// Waits briefly if a connection is being made, but never for a node known to be down.
    pub async fn await_session(&self) -> Result<Arc<Session>> {
        let is_settled = |(_, state): &(Term, State)| match state {
            State::Connecting => false,
            State::Up(session) => session.ending() != Some(Ending::Closed),
            State::Down(_) => true,
        };
        let _ = timeout(self.timeout, self.state.clone().wait_for(is_settled)).await;
        self.session().ok_or_else(|| match &self.state.borrow().1 {
            State::Down(Error::NoModule { node }) => Error::NoModule { node: node.clone() },
            State::Down(Error::NoPrimary(why)) => Error::NoPrimary(why.clone()),
            State::Down(cause) => Error::NoPrimary(cause.to_string()),
            _ => silence(&self.node),
        })
    }

    /// The term in which the purge was acknowledged.
    pub async fn purge(&self, purge: &Purge) -> Result<Term> {
        let session = self.await_session().await?;
        for command in purge.commands() {
            session.query::<()>(&command).await?;
        }
        Ok(session.term.clone())
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if let Some(session) = self.session() {
            session.end(Ending::Unfit);
        }
    }
}

struct Keeper {
    node: Arc<Mutex<Node>>,
    common: Arc<Common>,
    state: watch::Sender<(Term, State)>,
}

impl Keeper {
    async fn run(self, mut session: Option<Arc<Session>>) {
        let mut pause = FIRST_PAUSE;
        loop {
            if let Some(session) = session.take() {
                self.serve(&session).await;
                pause = FIRST_PAUSE;
                sleep(pause).await;
            }
            let mut open = std::pin::pin!(Session::open(self.node.clone(), &self.common));
            // A slow handshake may go on, but callers stop waiting for it.
            let opened = match timeout(self.common.timeout, &mut open).await {
                Ok(opened) => opened,
                Err(_) => {
                    self.report(silence(&self.node));
                    open.await
                }
            };
            match opened {
                Ok(opened) => session = Some(self.publish(opened)),
                Err(cause) => {
                    self.report(cause);
                    pause = (pause * 2).min(MAX_PAUSE);
                    sleep(pause).await;
                }
            }
        }
    }

    fn publish(&self, session: Session) -> Arc<Session> {
        let session = Arc::new(session);
        let up = (session.term.clone(), State::Up(session.clone()));
        if let (_, State::Down(_)) = self.state.send_replace(up) {
            log::info!("{} is back", lock(&self.node).address());
        }
        self.common.changed.notify_one();
        session
    }

    async fn serve(&self, session: &Session) {
        let cause = session.watch(HEARTBEAT).await;
        session.end(Ending::Unfit);
        if session.ending() == Some(Ending::Closed) {
            self.state
                .send_modify(|(_, state)| *state = State::Connecting);
        } else {
            self.report(cause);
        }
    }

    fn report(&self, cause: Error) {
        if !matches!(self.state.borrow().1, State::Down(_)) {
            log::warn!("Redis is down: {cause}");
            self.common.trouble.notify_one();
        }
        self.state
            .send_modify(|(_, state)| *state = State::Down(cause));
    }
}

pub(super) fn silence(node: &Mutex<Node>) -> Error {
    Error::NoPrimary(format!("{} does not answer", lock(node).address()))
}
