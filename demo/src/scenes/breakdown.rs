//! Breakdown: a hot key expires and every reader loads it.

use std::iter::repeat_n;
use std::time::Duration;

use anyhow::Result;

use super::WITHOUT;
use crate::measure::{CROWD, Reader, Run, crowd};
use crate::readers::{Guarded, Plain};
use crate::report;
use crate::stage::Stage;

const HOT_ID: u32 = 1;

pub async fn hot(stage: &Stage) -> Result<()> {
    report::heading(
        "hot",
        &format!("{CROWD} readers ask at once for a key that has just expired"),
    );
    for_expired_key(stage, WITHOUT, "", "SET", &Plain::on(stage)).await?;
    for_expired_key(stage, "WAIT 5s", "JITTER 0", "GUARD.SETJ", &Guarded(stage)).await?;
    for_expired_key(
        stage,
        "STALE 1m",
        "JITTER 0 STALE 1m",
        "GUARD.SETJ",
        &Guarded(stage),
    )
    .await
}

async fn for_expired_key(
    stage: &Stage,
    label: &str,
    policy: &str,
    write: &str,
    reader: &impl Reader,
) -> Result<()> {
    stage.reset(policy).await?;
    stage.warm(HOT_ID..=HOT_ID, write, &["PX", "50"]).await?;
    tokio::time::sleep(Duration::from_millis(60)).await;
    let readers = crowd(reader, repeat_n(HOT_ID, CROWD as usize));
    report::row(label, &Run::of(stage, readers).await?);
    Ok(())
}
