//! Avalanche: many keys expire together, the cache is empty, or the origin fails under it.

use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use super::WITHOUT;
use crate::measure::{CROWD, Read, Reader, Run, crowd, waves};
use crate::origin::ROWS;
use crate::readers::{Guarded, Plain};
use crate::report;
use crate::stage::{PREFIX, Stage};

const SECOND: Duration = Duration::from_secs(1);
const BUSY_KEYS: u32 = 200;

pub async fn jitter(stage: &Stage) -> Result<()> {
    const WITH: &str = "JITTER 5s";
    report::heading(
        "jitter",
        &format!("{CROWD} busy keys were written together with a TTL of 2 s"),
    );
    let ids = || 1..=CROWD;

    stage.reset("").await?;
    stage.warm(ids(), "SET", &["EX", "2"]).await?;
    let without = Run::of(stage, waves(&Plain::on(stage), SECOND.mul_f32(2.5), ids)).await?;
    report::row(WITHOUT, &without);

    stage.reset("").await?;
    stage
        .warm(ids(), "GUARD.SETJ", &["EX", "2", "JITTER", "5s"])
        .await?;
    let with = Run::of(stage, waves(&Guarded(stage), 7 * SECOND, ids)).await?;
    report::row(WITH, &with);

    report::histogram([(WITHOUT, &without), (WITH, &with)]);
    report::note("Each run reads until every key has expired once, so the second has more reads.");
    Ok(())
}

pub async fn cold(stage: &Stage) -> Result<()> {
    const BUDGET: &str = "MAXLOADS 16";
    let ids = 1..=ROWS / 4;
    report::heading(
        "cold",
        &format!("the cache is empty, and {} keys are wanted", ids.end()),
    );

    stage.reset("").await?;
    report::row(
        WITHOUT,
        &Run::of(stage, crowd(&Plain::on(stage), ids.clone())).await?,
    );
    stage.reset(BUDGET).await?;
    report::row(BUDGET, &Run::of(stage, crowd(&Guarded(stage), ids)).await?);
    report::note("Readers queue in Redis instead, and half the database's connections stay free.");
    Ok(())
}

pub async fn breaker(stage: &Stage) -> Result<()> {
    const WITH: &str = "STALE 1m BREAKER 50%";
    report::heading(
        "breaker",
        &format!("{BUSY_KEYS} busy keys live 1 s; every query fails from 1.5 s to 4.5 s"),
    );

    stage.reset("").await?;
    stage.warm(1..=BUSY_KEYS, "SET", &["EX", "1"]).await?;
    let plain = Plain {
        ttl: SECOND,
        ..Plain::on(stage)
    };
    let without = Run::of(stage, through_failure(stage, &plain)).await?;
    report::row(WITHOUT, &without);

    stage.reset(&format!("TTL 1s COOLDOWN 1s {WITH}")).await?;
    stage.warm(1..=BUSY_KEYS, "GUARD.SETJ", &[]).await?;
    let with = Run::of(stage, through_failure(stage, &Guarded(stage))).await?;
    report::row(WITH, &with);

    report::histogram([(WITHOUT, &without), (WITH, &with)]);
    let stats = format!("GUARD.STATS {PREFIX}");
    let stale: u64 = stage.field(&stats, "stale").await?;
    let state: String = stage.field(&stats, "breaker").await?;
    report::note(&format!(
        "{stale} reads got a stale value. The open breaker let a probe through each second,\n  \
         and is now {state}."
    ));
    Ok(())
}

async fn through_failure(stage: &Stage, reader: &impl Reader) -> Result<Vec<Read>> {
    let failure = async {
        sleep(SECOND.mul_f32(1.5)).await;
        stage.origin.fail().await?;
        sleep(3 * SECOND).await;
        stage.origin.recover().await
    };
    let (reads, ()) = tokio::try_join!(
        waves(reader, SECOND.mul_f32(6.5), || 1..=BUSY_KEYS),
        failure
    )?;
    Ok(reads)
}
