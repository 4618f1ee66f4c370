//! Queries of the origin: PostgreSQL, MySQL or SQLite.

mod cell;
mod mysql;
mod postgres;
mod secrets;
mod sqlite;
mod wire;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use sqlx::{Connection, MySqlConnection, PgConnection, SqliteConnection};

use crate::text::Name;
use cell::Cell;
pub use postgres::local_zone;
pub use secrets::Secrets;
pub use wire::{Refusal, Wire};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// Stands for a batch of ids in a query of rows.
pub const IDS: &str = ":ids";

type Rows<'a> = BoxStream<'a, Result<Vec<Cell>>>;

/// One connection. Whatever the server's defaults, a query gives all that was committed before it.
pub enum Database {
    Postgres(PgConnection),
    MySql(MySqlConnection),
    Sqlite(SqliteConnection),
}

impl Database {
    pub async fn connect(url: &str) -> Result<Self> {
        let connecting = async {
            Ok(match url.split_once(':').map(|(scheme, _)| scheme) {
                Some("postgres" | "postgresql") => {
                    Self::Postgres(PgConnection::connect(url).await?)
                }
                Some("mysql" | "mariadb") => Self::MySql(mysql::connect(url).await?),
                Some("sqlite") => Self::Sqlite(sqlite::connect(url).await?),
                _ => bail!("it must start with postgres://, mysql:// or sqlite:"),
            })
        };
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await;
        connected
            .context("timed out")
            .and_then(|result| result)
            .map_err(|error| match error.downcast_ref() {
                Some(sqlx::Error::Configuration(_)) => error
                    .context("it is no valid URL; in a password, write # / ? % as %23 %2F %3F %25"),
                _ => error,
            })
            .context("cannot connect to --database")
    }

    /// False once the server, or a proxy, has closed the connection for idling.
    pub async fn is_open(&mut self) -> bool {
        let pinged = match self {
            Self::Postgres(connection) => connection.ping().await,
            Self::MySql(connection) => connection.ping().await,
            Self::Sqlite(connection) => connection.ping().await,
        };
        pinged.is_ok()
    }

    /// Says goodbye, which keeps an aborted connection out of the database's log.
    pub async fn close(self) {
        // Every row has been read, so a failure here loses nothing.
        let _ = match self {
            Self::Postgres(connection) => connection.close().await,
            Self::MySql(connection) => connection.close().await,
            Self::Sqlite(connection) => connection.close().await,
        };
    }

    /// Streams the one column of a query, or else several by their names. A row with a NULL in them
    /// names no key, and is left out. Only PostgreSQL takes a `zone`.
    pub fn ids<'a>(
        &'a mut self,
        query: &'a str,
        columns: &'a [String],
        zone: Option<&'a str>,
        verbatim: bool,
    ) -> BoxStream<'a, Result<Vec<Vec<u8>>>> {
        let named = if columns.len() > 1 { columns } else { &[] };
        let rows = (self.select(query, &[], named, zone)).try_filter_map(move |row| async move {
            ensure!(
                row.len() == named.len().max(1),
                "it gives {} columns: select only the id, or name each in gate sync's --id",
                row.len()
            );
            row.into_iter().map(|cell| cell.into_id(verbatim)).collect()
        });
        rows.map(|row| row.context("the query of ids failed"))
            .boxed()
    }

    /// The values of these ids, which are bound in place of [`IDS`].
    ///
    /// An id left out will be cached as "no such row", so any sign of a mismatch is an error.
    pub async fn values(
        &mut self,
        query: &str,
        ids: &[Vec<u8>],
        verbatim: bool,
    ) -> Result<HashMap<Vec<u8>, Vec<u8>>> {
        let placeholder = |n| match self {
            Self::Postgres(_) => format!("${n}"),
            Self::MySql(_) => "?".to_owned(),
            Self::Sqlite(_) => sqlite::PLACEHOLDERS.to_owned(),
        };
        let placeholders: Vec<String> = (1..=ids.len()).map(placeholder).collect();
        let query = query.replace(IDS, &placeholders.join(", "));
        let asked: HashSet<&Vec<u8>> = ids.iter().collect();
        let mut values = HashMap::new();
        let mut rows = self.select(&query, ids, &[], None);
        while let Some(row) = rows.try_next().await? {
            let Ok([id, value]) = <[Cell; 2]>::try_from(row) else {
                bail!("it must give two columns: the id and the value");
            };
            let id = id.into_id(verbatim)?.context("it gives a NULL id")?;
            let name = Name(id.clone());
            ensure!(
                asked.contains(&id),
                "it gives the id \"{name:.80}\", which was not asked for: spell the ids as the database does"
            );
            let value = value
                .into_value()?
                .with_context(|| format!("the value of \"{name:.80}\" is NULL"))?;
            ensure!(
                values.insert(id, value).is_none(),
                "it gives two rows for \"{name:.80}\""
            );
        }
        Ok(values)
    }

    fn select<'a>(
        &'a mut self,
        query: &'a str,
        ids: &'a [Vec<u8>],
        columns: &'a [String],
        zone: Option<&'a str>,
    ) -> Rows<'a> {
        match self {
            Self::Postgres(connection) => postgres::select(connection, zone, query, ids, columns),
            Self::MySql(connection) => mysql::select(connection, query, ids, columns),
            Self::Sqlite(connection) => sqlite::select(connection, query, ids, columns),
        }
    }
}
