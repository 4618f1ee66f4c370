//! Where ids come from: a query, a command or a file.
//!
//! A stream of ids ends without an error only when its source has given all of them.

mod command;
mod header;
mod layout;
mod lint;
mod list;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_stream::try_stream;
use futures_util::stream::LocalBoxStream;
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::OnceCell;

use crate::sql::{self, Database};
use crate::text::{self, Name};

/// The most ids in one batch.
const BATCH: usize = 2_000;

/// The server ends a build that has had no ids for this long.
const SILENCE: Duration = Duration::from_secs(300);

pub type Batch = Vec<Vec<u8>>;

#[derive(Default)]
pub struct Rows {
    /// If there are several columns, each row's in turn.
    pub cells: Batch,
    /// Ids of a list with the spaces or quotes that were trimmed, since those may be part of them.
    pub untrimmed: Batch,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Source of ids")]
#[command(group = clap::ArgGroup::new("source").required(true))]
pub struct Source {
    /// A query of the ids
    #[arg(long, value_name = "SQL", group = "source", requires = "database")]
    query: Option<String>,

    /// A bash command that prints the list of ids, and exits 0 only if it printed all
    #[arg(long, group = "source")]
    command: Option<String>,

    /// A list of ids, one a line or a CSV column; - is standard input
    #[arg(long, value_name = "PATH", group = "source")]
    pub file: Option<PathBuf>,

    /// postgres://…, mysql://… or sqlite:PATH
    #[arg(
        long,
        value_name = "URL",
        env = "GUARD_DATABASE_URL",
        hide_env_values = true
    )]
    database: Option<String>,

    /// The list's column of ids: a name in its header, or a number if it has no header
    #[arg(long, value_name = "NAME|N", conflicts_with = "query")]
    column: Option<String>,

    /// Take ids byte for byte, even those that look like a mistake
    #[arg(long)]
    pub verbatim: bool,

    #[arg(skip)]
    local_zone: OnceCell<Option<String>>,
}

impl Source {
    pub async fn database(&self) -> Result<Database> {
        Database::connect(self.url()?).await
    }

    fn url(&self) -> Result<&str> {
        self.database.as_deref().context("--database is missing")
    }

    async fn local_zone(&self) -> Result<Option<&str>> {
        let url = self.url()?;
        let zone = (self.local_zone.get_or_try_init(|| sql::local_zone(url))).await;
        Ok(zone
            .context("cannot read the database's time zone")?
            .as_deref())
    }

    pub fn is_query(&self) -> bool {
        self.query.is_some()
    }

    /// Reads the source from its start, or else a query of its database's recent rows. Nothing runs
    /// until the stream is polled.
    pub fn rows<'a>(
        &'a self,
        recent: Option<&'a str>,
        columns: &'a [String],
        prefix: &'a Name,
    ) -> LocalBoxStream<'a, Result<Rows>> {
        let format = list::Format {
            column: self.column.clone(),
            verbatim: self.verbatim,
        };
        let batches = match (recent.or(self.query.as_deref()), &self.command, &self.file) {
            (Some(query), ..) => self.selected(query, columns, recent.is_some()),
            (_, Some(command), _) => command::printed(command, format).boxed_local(),
            (.., Some(path)) => saved(path, format),
            _ => unreachable!("clap requires a source"),
        };
        self.checked(batches, prefix)
    }

    fn selected<'a>(
        &'a self,
        query: &'a str,
        columns: &'a [String],
        is_recent: bool,
    ) -> LocalBoxStream<'a, Result<Rows>> {
        Box::pin(try_stream! {
            let mut database = self.database().await?;
            // A `timestamp` without a zone may be in UTC or in local time, and either may be recent.
            let mut zones = vec![None];
            if is_recent && matches!(database, Database::Postgres(_)) {
                zones.extend(self.local_zone().await?.map(Some));
            }
            for zone in zones {
                for await rows in database.ids(query, columns, zone, self.verbatim).try_chunks(BATCH) {
                    let cells = rows.map_err(|failed| failed.1)?.into_iter().flatten().collect();
                    yield Rows { cells, ..Rows::default() };
                }
            }
            database.close().await;
        })
    }

    fn checked<'a>(
        &'a self,
        mut batches: LocalBoxStream<'a, Result<Rows>>,
        prefix: &'a Name,
    ) -> LocalBoxStream<'a, Result<Rows>> {
        let silent = |_| {
            anyhow!(
                "the source gave fewer than {BATCH} ids in {}",
                text::span(SILENCE)
            )
        };
        Box::pin(try_stream! {
            while let Some(batch) = tokio::time::timeout(SILENCE, batches.next()).await.map_err(silent)? {
                let batch = batch?;
                for id in &batch.cells {
                    lint::under_prefix(id, prefix, self.verbatim)?;
                }
                yield batch;
            }
        })
    }
}

fn saved(path: &Path, format: list::Format) -> LocalBoxStream<'_, Result<Rows>> {
    Box::pin(try_stream! {
        let batches = if path == Path::new("-") {
            list::read(std::io::stdin(), format).boxed_local()
        } else {
            let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
            list::read(file, format).boxed_local()
        };
        for await batch in batches {
            yield batch?;
        }
    })
}
