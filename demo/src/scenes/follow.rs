//! A writer changes rows and never invalidates, as a migration does, or someone at a SQL prompt.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use redis::AsyncCommands;

use crate::measure::{Answer, Reader};
use crate::readers::Guarded;
use crate::stage::{Stage, key};
use crate::{follower, origin, report};

const CACHED: u32 = 1_000;
const CHANGED: u32 = 100;
const NEW_NAME: &str = "renamed";
const PATIENCE: Duration = Duration::from_secs(10);

pub async fn follow(stage: &Stage) -> Result<()> {
    stage.reset("").await?;
    let mut follower = match follower::start(stage).await {
        Ok(follower) => follower,
        Err(reason) => {
            println!("\nfollow: skipped: {reason:#}");
            return Ok(());
        }
    };
    change_rows(stage).await?;
    let delay = until_invalidated(stage).await?;
    let with = read_all(stage).await?;
    follower.kill().await?;
    restore_rows(stage).await?;

    change_rows(stage).await?;
    let without = read_all(stage).await?;
    restore_rows(stage).await?;

    let story =
        format!("a writer renames {CHANGED} of {CACHED} cached rows, and never invalidates");
    report::heading_over("follow", &story, ["reads", "queries", "wrong"]);
    report::cells("without the follower", without);
    report::cells("guardctl follow", with);
    report::note(&match delay {
        Some(delay) => format!("The old values were gone {delay:.1?} after the last commit."),
        None => format!("The follower had not caught up after {PATIENCE:?}."),
    });
    Ok(())
}

async fn change_rows(stage: &Stage) -> Result<()> {
    stage.warm(1..=CACHED, "GUARD.SETJ", &[]).await?;
    for id in 1..=CHANGED {
        stage.origin.rename(id, NEW_NAME).await?;
    }
    Ok(())
}

async fn restore_rows(stage: &Stage) -> Result<()> {
    for id in 1..=CHANGED {
        stage
            .origin
            .rename(id, &origin::row(id).expect("a row"))
            .await?;
    }
    Ok(())
}

async fn until_invalidated(stage: &Stage) -> Result<Option<Duration>> {
    let (start, keys) = (Instant::now(), Vec::from_iter((1..=CHANGED).map(key)));
    while start.elapsed() < PATIENCE {
        if stage.redis().exists::<_, u32>(&keys).await? == 0 {
            return Ok(Some(start.elapsed()));
        }
    }
    Ok(None)
}

/// The reads, the queries, and the answers that differ from the database.
async fn read_all(stage: &Stage) -> Result<[usize; 3]> {
    stage.origin.take_traffic();
    let reader = Guarded(stage);
    let answers = try_join_all((1..=CACHED).map(|id| reader.read(id))).await?;
    let (queries, mut wrong) = (stage.origin.take_traffic().sent_at.len(), 0);
    let rows = try_join_all((1..=CACHED).map(|id| stage.origin.load(id))).await?;
    for (answer, row) in answers.iter().zip(rows) {
        wrong += usize::from(!matches!(answer, Answer::Row(value) if *value == row));
    }
    Ok([answers.len(), queries, wrong])
}
