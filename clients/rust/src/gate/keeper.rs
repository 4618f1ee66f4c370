//! Keeps a gate built, in the background.

use std::time::{Duration, Instant};

use futures_util::stream::BoxStream;
use tokio::sync::watch;

use super::{Gate, Rebuild};
use crate::task::Task;
use crate::{BoxError, Result};

/// Pauses grow, up to this, so that a scan that keeps failing or a gate that keeps opening does not
/// have the origin scanned all the time.
const MAX_PAUSE: Duration = Duration::from_secs(300);

/// Rebuilds a gate whenever it needs it, until this is dropped.
#[derive(Debug)]
#[must_use = "the gate is kept only while this lives"]
pub struct GateKeeper {
    gate: Gate,
    /// Set by each check.
    last_error: watch::Receiver<Option<String>>,
    _task: Task,
}

impl Gate {
    /// Checks the gate every `interval`, and rebuilds it from `scan(&origin)` when it needs that.
    ///
    /// Every process may do this: the server says when a build is due, and who does it.
    pub fn keep<O, I, E>(
        self,
        interval: Duration,
        origin: O,
        scan: impl Fn(&O) -> BoxStream<'_, Result<I, E>> + Send + Sync + 'static,
    ) -> GateKeeper
    where
        O: Send + Sync + 'static,
        I: AsRef<[u8]> + Send + Sync + 'static,
        E: Into<BoxError> + Send + 'static,
    {
        let (gate, (report, last_error)) = (self.clone(), watch::channel(None));
        let _task = Task::spawn(async move {
            let (prefix, mut pause) = (self.prefix.escape_ascii().to_string(), interval);
            loop {
                let began = Instant::now();
                let outcome = match self.begin_if_due().await {
                    Ok(Some(build)) => {
                        let built = build.complete(scan(&origin)).await;
                        pause = built
                            .as_ref()
                            .map_or(pause.saturating_mul(2), |_| began.elapsed());
                        built.map(|ids| log::info!("built the gate {prefix} from {ids} ids"))
                    }
                    idle => idle.map(|_| pause = interval),
                };
                let error = outcome.err().map(|error| error.to_string());
                error
                    .iter()
                    .for_each(|error| log::warn!("could not build the gate {prefix}: {error}"));
                report.send_replace(error);
                tokio::time::sleep(pause.min(MAX_PAUSE).max(interval)).await;
            }
        });
        GateKeeper {
            gate,
            last_error,
            _task,
        }
    }
}

impl GateKeeper {
    /// Waits until the gate is sealed on every primary, whoever built it.
    pub async fn sealed(&self) {
        let mut checks = self.last_error.clone();
        while !matches!(
            self.gate.needs_rebuild().await,
            Ok(None | Some(Rebuild::Expiring))
        ) {
            checks.changed().await.expect("the gate's scan panicked");
        }
    }

    /// Why the latest check or build failed, if it did.
    pub fn last_error(&self) -> Option<String> {
        self.last_error.borrow().clone()
    }
}
