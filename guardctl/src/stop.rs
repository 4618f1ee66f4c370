//! Ends work in good order on SIGINT or SIGTERM.

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::signal::unix::{SignalKind, signal};

use crate::exit::Exit;

pub struct Stop(Shared<BoxFuture<'static, ()>>);

impl Stop {
    pub fn on_signals() -> Result<Self> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let either = async move {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        };
        Ok(Stop(either.boxed().shared()))
    }

    /// Runs work that is incomplete if a signal ends it.
    pub async fn or_fail<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.0.clone() => Err(Exit::Interrupted.error("interrupted")),
            outcome = work => outcome,
        }
    }

    /// Runs work whose normal end is a signal.
    pub async fn or_succeed(&self, work: impl Future<Output = Result<Exit>>) -> Result<Exit> {
        match self.or_fail(work).await {
            Err(error) if Exit::of(&error) == Exit::Interrupted => Ok(Exit::Success),
            outcome => outcome,
        }
    }
}
