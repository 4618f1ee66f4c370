//! The real `guardctl follow`, on the demo's table.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::stage::{PREFIX, Stage};

const PATIENCE: Duration = Duration::from_secs(30);

/// Returns once it is following. Dropping the process kills it. An error is a reason in one line.
pub async fn start(stage: &Stage) -> Result<Child> {
    let origin = &stage.origin;
    if origin.product == "SQLite" {
        bail!("SQLite has no log to follow; set DATABASE_URL to a PostgreSQL or MySQL");
    }
    let rule = format!("{}={PREFIX}{{id}}", origin.table);
    let mut child = Command::new(std::env::current_exe()?.with_file_name("guardctl"))
        // To bound the slot would change a setting of the whole server.
        .args(["follow", "--json", "--setup", "--unbounded-slot"])
        .args(["--url", &stage.server.url(), "--key", &rule])
        .args(["--name", origin.name_follower()])
        .env("GUARD_DATABASE_URL", &origin.url)
        // These are meant for the user's own Redis.
        .env_remove("GUARD_SENTINEL")
        .env_remove("GUARD_USER")
        .env_remove("GUARD_PASSWORD")
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .context("cannot run guardctl, which `make guardctl` builds")?;
    let following = timeout(PATIENCE, until_following(&mut child)).await;
    following.context("guardctl did not get ready; a long transaction can hold it up")??;
    Ok(child)
}

async fn until_following(child: &mut Child) -> Result<()> {
    let mut lines = BufReader::new(child.stdout.as_mut().expect("a pipe")).lines();
    while let Some(line) = lines.next_line().await? {
        let line: Value = serde_json::from_str(&line)?;
        let reason = match line["event"].as_str() {
            Some("following") => return Ok(()),
            Some("problem") => &line["message"],
            _ => &line["error"],
        };
        if let Some(reason) = reason.as_str() {
            bail!("{reason}");
        }
    }
    bail!("guardctl ended with {}", child.wait().await?)
}
