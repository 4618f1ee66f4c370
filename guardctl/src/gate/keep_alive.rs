//! Keeps a build's connections from a server's idle `timeout` while the source is quiet.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use guard_client::{Node, Target};
use redis::cmd;

use super::top_up::SharedBuild;

const SHORTEST_TIMEOUT: Duration = Duration::from_secs(1);

/// Ends only if the build fails.
pub async fn run(target: &Target, build: &SharedBuild<'_>) -> Result<Infallible> {
    let primaries = target.primaries().await?;
    let timeouts = join_all(primaries.iter().map(idle_timeout)).await;
    let Some(timeout) = timeouts.into_iter().flatten().min() else {
        return std::future::pending().await;
    };
    loop {
        tokio::time::sleep(timeout / 3).await;
        // A build sends nothing but ids. The empty one lets only the bare prefix pass.
        build.lock().await.lacks(b"").await?;
    }
}

/// `None` if the node has none, and the shortest there can be if it does not tell.
async fn idle_timeout(node: &Node) -> Option<Duration> {
    let seconds = async {
        let get = cmd("CONFIG").arg("GET").arg("timeout").take();
        let settings: HashMap<String, u64> = node.connect().await.ok()?.query(&get).await.ok()?;
        settings.get("timeout").copied()
    };
    let timeout = seconds.await.map_or(SHORTEST_TIMEOUT, Duration::from_secs);
    (!timeout.is_zero()).then_some(timeout)
}
