//! Keeps a gate built, in the background.

use std::time::{Duration, Instant};

use futures_util::stream::BoxStream;
use tokio::sync::watch;

use super::Gate;
use crate::task::Task;
use crate::{BoxError, Error, Result};

/// Pauses grow, up to this, so that a scan that keeps failing or a gate that keeps opening does not
/// have the origin scanned all the time.
const MAX_PAUSE: Duration = Duration::from_secs(300);

/// Rebuilds a gate whenever it needs it, until this is dropped.
#[derive(Debug)]
#[must_use = "the gate is kept only while this lives"]
pub struct GateKeeper {
    /// The outcome of the latest check, once there is one.
    health: watch::Receiver<Option<Result<(), String>>>,
    _task: Task,
}

impl Gate {
    /// Checks the gate every `interval`, and rebuilds it from `scan(&origin)` when it needs that.
    ///
    /// Every process may do this: one builds, and the others leave it be.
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
        let (report, health) = watch::channel(None);
        let task = Task::spawn(async move {
            let prefix = self.prefix.escape_ascii().to_string();
            let mut pause = interval;
            loop {
                let (began, mut scanned) = (Instant::now(), false);
                let outcome = async {
                    if let Some(reason) = self.needs_rebuild().await? {
                        let scan = || {
                            scanned = true;
                            scan(&origin)
                        };
                        let ids = self.rebuild(scan).await?;
                        log::info!("built the gate {prefix} from {ids} ids, since {reason}");
                    }
                    Ok::<_, Error>(())
                };
                match outcome.await {
                    Err(error) if error.code() == Some("BUSY") => {}
                    Err(error) => {
                        log::warn!("could not build the gate {prefix}: {error}");
                        report.send_replace(Some(Err(error.to_string())));
                        if scanned {
                            pause = pause.saturating_mul(2).min(MAX_PAUSE).max(interval);
                        }
                    }
                    Ok(()) => {
                        report.send_replace(Some(Ok(())));
                        pause = began.elapsed().min(MAX_PAUSE).max(interval);
                    }
                }
                tokio::time::sleep(pause).await;
            }
        });
        GateKeeper {
            health,
            _task: task,
        }
    }
}

impl GateKeeper {
    /// Waits until the latest check found the gate sealed on every primary, or sealed it.
    pub async fn sealed(&self) {
        let mut health = self.health.clone();
        let sealed = health.wait_for(|health| matches!(health, Some(Ok(()))));
        sealed.await.expect("the gate's scan panicked");
    }

    /// Why the latest check or build failed, if it did.
    pub fn last_error(&self) -> Option<String> {
        self.health.borrow().clone()?.err()
    }
}
