//! Penetration: ids that exist nowhere miss every time.

use std::iter::repeat_n;

use anyhow::{Result, ensure};
use redis::cmd;

use super::WITHOUT;
use crate::measure::{CROWD, Reader, Run, crowd};
use crate::origin::ROWS;
use crate::readers::{Guarded, Plain};
use crate::report;
use crate::stage::{PREFIX, Stage, key};

const FLOOD: usize = 5_000;

pub async fn absent(stage: &Stage) -> Result<()> {
    report::heading(
        "absent",
        &format!("{CROWD} readers ask at once for an id that has no row"),
    );
    let ids = || repeat_n(ROWS + 1, CROWD as usize);

    stage.reset("").await?;
    report::row(
        WITHOUT,
        &Run::of(stage, crowd(&Plain::on(stage), ids())).await?,
    );
    report::row(
        "NULL marker",
        &Run::of(stage, crowd(&Guarded(stage), ids())).await?,
    );
    Ok(())
}

pub async fn flood(stage: &Stage) -> Result<()> {
    report::heading(
        "flood",
        &format!("{FLOOD} random ids, none of which has a row"),
    );

    stage.reset("").await?;
    flood_through(stage, WITHOUT, &Plain::on(stage)).await?;
    let markers = flood_through(stage, "NULL markers only", &Guarded(stage)).await?;

    stage.reset("").await?;
    build_gate(stage).await?;
    let gated_markers = flood_through(stage, "gate, ERROR 0.01", &Guarded(stage)).await?;
    check_real_ids_pass(stage).await?;

    let bytes: u64 = stage
        .field(&format!("GUARD.GATE INFO {PREFIX}"), "bytes")
        .await?;
    report::note(&format!(
        "Markers alone leave {markers} keys in Redis. The gate leaves {gated_markers}, \
         takes {bytes} bytes,\n  and passes all {ROWS} real ids."
    ));
    Ok(())
}

/// Returns how many keys the flood left behind.
async fn flood_through(stage: &Stage, label: &str, reader: &impl Reader) -> Result<u64> {
    let ids = (0..FLOOD).map(|_| rand::random_range(ROWS + 1..u32::MAX));
    report::row(label, &Run::of(stage, crowd(reader, ids)).await?);
    stage.call("DBSIZE").await
}

async fn build_gate(stage: &Stage) -> Result<()> {
    let build: String = stage
        .call(&format!(
            "GUARD.GATE BEGIN {PREFIX} CAPACITY {ROWS} ERROR 0.01"
        ))
        .await?;
    let mut add = cmd("GUARD.GATE");
    add.arg(&["ADD", PREFIX, &build])
        .arg(stage.origin.ids().await?);
    add.exec_async(&mut stage.redis()).await?;
    stage
        .call(&format!("GUARD.GATE SEAL {PREFIX} {build}"))
        .await
}

async fn check_real_ids_pass(stage: &Stage) -> Result<()> {
    let mut peeks = redis::pipe();
    for id in 1..=ROWS {
        peeks.cmd("GUARD.PEEK").arg(key(id));
    }
    let replies: Vec<Vec<String>> = peeks.query_async(&mut stage.redis()).await?;
    ensure!(
        replies.iter().all(|reply| reply == &["miss"]),
        "the gate rejected a real id"
    );
    Ok(())
}
