//! Replays cache failures against a real SQL database, without Guard and with it.

mod follower;
mod measure;
mod origin;
mod readers;
mod report;
mod scenes;
mod stage;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use clap::error::{ContextKind, ContextValue};
use clap::{Parser, ValueEnum};
use futures_util::FutureExt;
use tokio::signal::unix::{SignalKind, signal};

use crate::origin::{CONNECTIONS, Origin, QUERY_TIME, ROWS};
use crate::scenes::Scene;
use crate::stage::Stage;

/// Replays cache failures against a real SQL database, without Guard and with it.
///
/// Starts a Redis of its own, from GUARD_SERVER and GUARD_MODULE if they are set.
#[derive(Parser)]
struct Args {
    /// The scenes to play [default: all]
    scenes: Vec<Scene>,

    /// A postgres://, mysql:// or sqlite: database. The demo makes a table of its own there, with
    /// a slot and a publication on PostgreSQL, and drops them afterwards [default: a temporary SQLite file]
    #[arg(long, value_name = "URL", env = "DATABASE_URL", hide_env_values = true)]
    database: Option<String>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::try_parse().unwrap_or_else(|error| without_urls(error).exit());
    let scenes = match &args.scenes[..] {
        [] => Scene::value_variants(),
        chosen => chosen,
    };
    rlimit::increase_nofile_limit(4_096)?;
    let scratch = tempfile::tempdir()?;
    let url = args
        .database
        .filter(|url| !url.is_empty())
        .unwrap_or_else(|| {
            format!(
                "sqlite:{}?mode=rwc",
                scratch.path().join("origin.db").display()
            )
        });
    let origin = Arc::new(Origin::connect(&url).await?);

    // Listening starts before the table exists, so that no signal can leave it behind.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    origin.create_table().await?;
    let played = tokio::select! {
        played = AssertUnwindSafe(play(&origin, scenes)).catch_unwind() => {
            played.unwrap_or_else(|_| Err(anyhow!("the demo stopped early")))
        }
        _ = interrupt.recv() => Err(anyhow!("interrupted")),
        _ = terminate.recv() => Err(anyhow!("terminated")),
    };
    let unfollowed = origin.drop_slot().await;
    unfollowed.and(origin.drop_table().await).and(played)
}

/// A URL given without `--database` is taken for a scene, and the error would quote its password.
fn without_urls(mut error: clap::Error) -> clap::Error {
    if error
        .get(ContextKind::InvalidValue)
        .is_some_and(|value| value.to_string().contains(':'))
    {
        let stand_in = ContextValue::String("(a URL: give it with --database)".into());
        error.insert(ContextKind::InvalidValue, stand_in);
    }
    error
}

async fn play(origin: &Arc<Origin>, scenes: &[Scene]) -> Result<()> {
    origin.insert_rows().await?;
    let stage = Stage::set_up(origin.clone()).await?;
    println!(
        "Database: {}, {ROWS} rows in the temporary table {}.\n\
         It has {CONNECTIONS} connections, and each query keeps one for at least {QUERY_TIME:?}.\n\
         \"queries\" counts those that it answered; \"at once\" is the most running or queued.",
        origin.product, origin.table
    );
    for scene in scenes {
        scene.play(&stage).await?;
    }
    Ok(())
}
