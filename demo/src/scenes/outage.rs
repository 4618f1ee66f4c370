//! The avalanche that only a client can meet: Redis itself is down.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use guard_client::{Client, Error, Target};
use guard_testkit::Server;
use tokio::time::sleep;

use super::WITHOUT;
use crate::measure::{Answer, Read, Reader, Run, crowd, waves};
use crate::origin::Origin;
use crate::readers::Plain;
use crate::report;
use crate::stage::{PREFIX, Stage, connect, key};

const KEYS: u32 = 400;
const CAP: usize = 16;

struct ThroughClient(Client, Arc<Origin>);

impl Reader for ThroughClient {
    async fn read(&self, id: u32) -> Result<Answer> {
        let origin = self.1.clone();
        match self
            .0
            .get_or_load(key(id), move || async move { origin.load(id).await })
            .await
        {
            Ok(row) => Ok(Answer::Row(row)),
            Err(Error::Unavailable(_)) => Ok(Answer::Failed),
            Err(error) => Err(error.into()),
        }
    }
}

pub async fn outage(stage: &Stage) -> Result<()> {
    let story = format!("{KEYS} busy keys; Redis is killed at 1 s, and is back empty at 3 s");
    report::heading("outage", &story);
    // The policy stands in the configuration file, so that it is there after a restart.
    let mut server = Server::with_config(format!("guard.policies {PREFIX} MAXLOADS {CAP}"));

    let plain = Plain {
        redis: connect(&server).await?.into(),
        ..Plain::on(stage)
    };
    crowd(&plain, 1..=KEYS).await?;
    let reconnect = async |server: &Server| {
        plain.redis.replace(connect(server).await?);
        Ok(())
    };
    let without = Run::of(stage, through_outage(&mut server, &plain, reconnect)).await?;
    report::row(WITHOUT, &without);

    server.ok("FLUSHALL");
    let client = Client::builder(Target::new(server.url())?)
        .outage_loads(CAP)
        .connect()
        .await?;
    let guarded = ThroughClient(client, stage.origin.clone());
    crowd(&guarded, 1..=KEYS).await?;
    let with = Run::of(
        stage,
        through_outage(&mut server, &guarded, async |_| Ok(())),
    )
    .await?;
    let label = format!("Rust client, cap {CAP}");
    report::row(&label, &with);

    report::histogram([(WITHOUT, &without), (&label, &with)]);
    report::note(
        "Reads beyond the cap fail as \"unavailable\" while Redis is down. That keeps the\n  database within its connections, and up for writes and other queries.",
    );
    Ok(())
}

async fn through_outage(
    server: &mut Server,
    reader: &impl Reader,
    reconnect: impl AsyncFnOnce(&Server) -> Result<()>,
) -> Result<Vec<Read>> {
    let outage = async {
        sleep(Duration::from_secs(1)).await;
        server.kill();
        sleep(Duration::from_secs(2)).await;
        server.restart();
        reconnect(server).await
    };
    let (reads, ()) = tokio::try_join!(
        waves(reader, Duration::from_millis(5_500), || 1..=KEYS),
        outage
    )?;
    Ok(reads)
}
