//! Keeps a session with one primary. While there is none, callers are refused at once, and only
//! this task asks the server.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::session::{Ending, Session};
use super::{Settings, Term};
use crate::task::Task;
use crate::{Error, Node, Purge, Result};

/// Finds a hung or demoted server when no read does, as under a local tier.
const HEARTBEAT: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const MAX_PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct Link {
    pub node: Node,
    state: watch::Receiver<State>,
    timeout: Duration,
    _task: Task,
}

enum State {
    Connecting,
    Up(Arc<Session>),
    Down(Error),
}

impl Link {
    /// `trouble` is notified whenever the node is found to be down.
    pub(super) fn start(
        node: Node,
        session: Option<Session>,
        settings: &Settings,
        trouble: &Arc<Notify>,
    ) -> Arc<Self> {
        let session = session.map(Arc::new);
        let (state, receiver) =
            watch::channel(session.clone().map_or(State::Connecting, State::Up));
        let keeper = Keeper {
            node: node.clone(),
            settings: settings.clone(),
            state,
            trouble: trouble.clone(),
        };
        Arc::new(Self {
            node,
            state: receiver,
            timeout: settings.timeout,
            _task: Task::spawn(keeper.run(session)),
        })
    }

    pub fn term(&self) -> Term {
        self.node.address().into()
    }

    /// The term in which the purge was acknowledged.
    pub async fn purge(&self, purge: &Purge) -> Result<Term> {
        let session = self.await_session().await?;
        for command in purge.commands() {
            session.query_aside(&command).await?;
        }
        Ok(session.term.clone())
    }

    /// The open session, if there is one.
    pub fn session(&self) -> Option<Arc<Session>> {
        match &*self.state.borrow() {
            State::Up(session) if session.ending().is_none() => Some(session.clone()),
            _ => None,
        }
    }

    /// Waits briefly if a connection is being made, but never for a node known to be down.
    pub async fn await_session(&self) -> Result<Arc<Session>> {
        let is_settled = |state: &State| match state {
            State::Connecting => false,
            State::Up(session) => session.ending() != Some(Ending::Closed),
            State::Down(_) => true,
        };
        let _ = timeout(self.timeout, self.state.clone().wait_for(is_settled)).await;
        let node = self.node.address();
        self.session().ok_or_else(|| match &*self.state.borrow() {
            State::Down(Error::NoModule { node }) => Error::NoModule { node: node.clone() },
            State::Down(Error::NoPrimary(why)) => Error::NoPrimary(why.clone()),
            State::Down(cause) => Error::NoPrimary(cause.to_string()),
            _ => Error::NoPrimary(format!("{node} does not answer")),
        })
    }
}

struct Keeper {
    node: Node,
    settings: Settings,
    state: watch::Sender<State>,
    trouble: Arc<Notify>,
}

impl Keeper {
    async fn run(self, mut first: Option<Arc<Session>>) {
        let mut pause = FIRST_PAUSE;
        loop {
            let session = match first.take() {
                Some(session) => Ok(session),
                None => self.connect().await,
            };
            match session {
                Ok(session) => {
                    pause = FIRST_PAUSE;
                    self.serve(session).await;
                }
                Err(cause) => {
                    self.report(cause);
                    pause = (pause * 2).min(MAX_PAUSE);
                }
            }
            sleep(pause).await;
        }
    }

    async fn connect(&self) -> Result<Arc<Session>> {
        let mut open = std::pin::pin!(Session::open(&self.node, &self.settings));
        // A slow handshake may go on, but callers stop waiting for it.
        let session = match timeout(self.settings.timeout, &mut open).await {
            Ok(session) => session,
            Err(_) => {
                self.report(self.silence());
                open.await
            }
        };
        session.map(Arc::new)
    }

    async fn serve(&self, session: Arc<Session>) {
        if let State::Down(_) = self.state.send_replace(State::Up(session.clone())) {
            log::info!("{} is back", self.node.address());
        }
        self.settings.came_up.notify_one();
        let heartbeat = async {
            loop {
                sleep(HEARTBEAT).await;
                if let Err(cause) = session.check().await {
                    return cause;
                }
            }
        };
        let cause = tokio::select! {
            cause = heartbeat => cause,
            () = session.ended() => self.silence(),
        };
        session.end(Ending::Unfit);
        if session.ending() == Some(Ending::Closed) {
            self.state.send_replace(State::Connecting);
        } else {
            self.report(cause);
        }
    }

    fn silence(&self) -> Error {
        Error::NoPrimary(format!("{} does not answer", self.node.address()))
    }

    fn report(&self, cause: Error) {
        if !matches!(*self.state.borrow(), State::Down(_)) {
            log::warn!("Redis is down: {cause}");
            self.trouble.notify_one();
        }
        self.state.send_replace(State::Down(cause));
    }
}
