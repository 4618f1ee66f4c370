//! Ids that a command prints.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use async_stream::try_stream;
use futures_util::Stream;
use tokio::process::{Child, Command};

use super::{Rows, list};
use crate::text::redact;

/// How much of the end of its standard error a failed command's message quotes.
const QUOTED_BYTES: u64 = 1_000;

pub fn printed(command: &str, format: list::Format) -> impl Stream<Item = Result<Rows>> {
    try_stream! {
        let complaints = tempfile::tempfile().context("cannot create a temporary file")?;
        // Without these options, `export | cut` succeeds when the export dies halfway.
        let mut child = Command::new("bash")
            .args(["-e", "-o", "pipefail", "-c", command])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(complaints.try_clone()?)
            .kill_on_drop(true)
            .spawn()
            .context("cannot start bash for --command")?;
        let output = File::from(child.stdout.take().expect("piped").into_owned_fd()?);
        for await batch in list::read(output, format) {
            yield batch?;
        }
        succeeded(child, complaints).await?;
    }
}

async fn succeeded(mut child: Child, mut complaints: File) -> Result<()> {
    let status = child.wait().await?;
    if status.success() {
        return Ok(());
    }
    let start = complaints.metadata()?.len().saturating_sub(QUOTED_BYTES);
    complaints.seek(SeekFrom::Start(start))?;
    let mut tail = Vec::new();
    complaints.take(QUOTED_BYTES).read_to_end(&mut tail)?;
    // Only whole lines: half of one could be a password without the words that give it away.
    let tail = String::from_utf8_lossy(&tail);
    let lines = tail.lines().skip(usize::from(start > 0));
    // When bash reports a syntax error or a killed job, it quotes the command and its passwords.
    let is_safe = |line: &&str| !line.starts_with("bash: ") || line.ends_with("command not found");
    let said: String = lines
        .take_while(is_safe)
        .map(|line| format!(": {}", redact(line)))
        .collect();
    bail!("--command failed ({status}){said}")
}
