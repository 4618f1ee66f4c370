//! The origin: a table of the demo's own in a real SQL database, and a record of its queries.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use sqlx::any::AnyPoolOptions;
use sqlx::{AnyConnection, AnyPool, Connection};
use url::Url;

/// The ids from 1 to this have a row.
pub const ROWS: u32 = 10_000;
pub const CONNECTIONS: u32 = 32;
/// A lookup in so small a table is nearly free, so each keeps its connection at least this long.
pub const QUERY_TIME: Duration = Duration::from_millis(10);

pub const LIST_LENGTH: u32 = 20;

/// Ids and names.
pub type List = Vec<(i64, String)>;

/// What the table holds for an id.
pub fn row(id: u32) -> Option<String> {
    (1..=ROWS).contains(&id).then(|| format!("product {id}"))
}

/// The queries that the database answered, with a result or an error.
#[derive(Default)]
pub struct Traffic {
    pub sent_at: Vec<Instant>,
    /// The most that were running, or queued for a connection, at one moment.
    pub peak: usize,
    outstanding: usize,
}

pub struct Origin {
    pub product: &'static str,
    pub table: String,
    /// It may hold a password.
    pub url: String,
    may_have_slot: AtomicBool,
    placeholder: &'static str,
    pool: AnyPool,
    traffic: Mutex<Traffic>,
}

impl Origin {
    /// Errors never quote the URL, which may hold a password.
    pub async fn connect(url: &str) -> Result<Self> {
        let parsed = Url::parse(url).context("the database URL is not valid")?;
        let (product, placeholder) = match parsed.scheme() {
            "sqlite" if url.contains(":memory:") => {
                bail!(
                    "the demo's connections cannot share a :memory: database; name a file, or none"
                )
            }
            "sqlite" => ("SQLite", "?"),
            "postgres" | "postgresql" => ("PostgreSQL", "$1"),
            "mysql" | "mariadb" => ("MySQL", "?"),
            _ => bail!("the database URL must start with postgres://, mysql:// or sqlite:"),
        };
        sqlx::any::install_default_drivers();
        // A pool would retry for half a minute, and then report a timeout and not its cause.
        let first = AnyConnection::connect(url).await;
        first
            .with_context(|| format!("cannot connect to {product}"))?
            .close()
            .await?;
        let pool = AnyPoolOptions::new()
            .min_connections(CONNECTIONS)
            .max_connections(CONNECTIONS)
            .test_before_acquire(false)
            .connect(url)
            .await
            .with_context(|| format!("cannot open {CONNECTIONS} connections to {product}"))?;
        Ok(Self {
            product,
            table: format!("guard_demo_{:016x}", rand::random::<u64>()),
            url: url.to_owned(),
            may_have_slot: AtomicBool::new(false),
            placeholder,
            pool,
            traffic: Mutex::default(),
        })
    }

    /// Fails if the name is taken, so the table that is later dropped is always the demo's own.
    pub async fn create_table(&self) -> Result<()> {
        let columns = "id BIGINT PRIMARY KEY, name VARCHAR(64) NOT NULL";
        self.execute(format!("CREATE TABLE {} ({columns})", self.table))
            .await
    }

    pub async fn insert_rows(&self) -> Result<()> {
        let rows: Vec<String> = (1..=ROWS)
            .filter_map(|id| Some(format!("({id}, '{}')", row(id)?)))
            .collect();
        self.execute(format!(
            "INSERT INTO {} VALUES {}",
            self.table,
            rows.join(", ")
        ))
        .await
    }

    pub async fn drop_table(&self) -> Result<()> {
        self.execute(format!("DROP TABLE {}", self.table)).await
    }

    /// The `--name` that makes a follower call its slot and publication as the table is called.
    pub fn name_follower(&self) -> &str {
        self.may_have_slot
            .store(self.product == "PostgreSQL", Relaxed);
        self.table.trim_start_matches("guard_")
    }

    /// Not by `guardctl follow --teardown`, since Ctrl-C may have ended Redis too, or have left a
    /// session that is still making the slot.
    pub async fn drop_slot(&self) -> Result<()> {
        if !self.may_have_slot.load(Relaxed) {
            return Ok(());
        }
        let name = &self.table;
        let slot = format!("FROM pg_replication_slots WHERE slot_name = '{name}'");
        let drop = format!(
            "SELECT pg_terminate_backend(active_pid) {slot};
             SELECT pg_drop_replication_slot(slot_name)::text {slot}"
        );
        let deadline = Instant::now() + Duration::from_secs(10);
        while let Err(error) = self.execute(drop.clone()).await {
            if Instant::now() > deadline {
                return Err(error.context(format!("the slot {name} is left, and holds log")));
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        self.execute(format!("DROP PUBLICATION IF EXISTS {name}"))
            .await
    }

    /// Takes away the column that loads ask for, so that the database itself refuses them.
    pub async fn fail(&self) -> Result<()> {
        self.rename_column("name", "away").await
    }

    pub async fn recover(&self) -> Result<()> {
        self.rename_column("away", "name").await
    }

    pub async fn rename(&self, id: u32, name: &str) -> Result<()> {
        let table = &self.table;
        self.execute(format!(
            "UPDATE {table} SET name = '{name}' WHERE id = {id}"
        ))
        .await
    }

    /// The first rows whose ids are multiples of the list's number, so that lists overlap.
    pub async fn list(&self, number: u32) -> Result<List> {
        let sql = format!(
            "SELECT id, name FROM {} WHERE id % {number} = 0 ORDER BY id LIMIT {LIST_LENGTH}",
            self.table
        );
        let list = sqlx::query_as(&sql).fetch_all(&self.pool).await?;
        self.record(|traffic| traffic.sent_at.push(Instant::now()));
        Ok(list)
    }

    pub async fn ids(&self) -> Result<Vec<i64>> {
        let sql = format!("SELECT id FROM {}", self.table);
        Ok(sqlx::query_scalar(&sql).fetch_all(&self.pool).await?)
    }

    pub async fn load(&self, id: u32) -> sqlx::Result<Option<String>> {
        self.record(|traffic| {
            traffic.outstanding += 1;
            traffic.peak = traffic.peak.max(traffic.outstanding);
        });
        let result = self.select(id).await;
        self.record(|traffic| traffic.outstanding -= 1);
        result
    }

    /// Returns the traffic since the last call.
    pub fn take_traffic(&self) -> Traffic {
        self.record(|traffic| {
            let outstanding = traffic.outstanding;
            std::mem::replace(
                traffic,
                Traffic {
                    outstanding,
                    ..Traffic::default()
                },
            )
        })
    }

    async fn select(&self, id: u32) -> sqlx::Result<Option<String>> {
        let sql = format!(
            "SELECT name FROM {} WHERE id = {}",
            self.table, self.placeholder
        );
        let mut connection = self.pool.acquire().await?;
        let sent_at = Instant::now();
        let result = sqlx::query_scalar(&sql)
            .bind(i64::from(id))
            .fetch_optional(&mut *connection)
            .await;
        if matches!(result, Ok(_) | Err(sqlx::Error::Database(_))) {
            self.record(|traffic| traffic.sent_at.push(sent_at));
        }
        tokio::time::sleep_until((sent_at + QUERY_TIME).into()).await;
        result
    }

    async fn rename_column(&self, from: &str, to: &str) -> Result<()> {
        self.execute(format!(
            "ALTER TABLE {} RENAME COLUMN {from} TO {to}",
            self.table
        ))
        .await
    }

    /// No statement holds a user's text: names and rows are the demo's own.
    async fn execute(&self, sql: String) -> Result<()> {
        sqlx::raw_sql(&sql)
            .execute(&self.pool)
            .await
            .with_context(|| format!("{} refused a change to {}", self.product, self.table))?;
        Ok(())
    }

    fn record<T>(&self, change: impl FnOnce(&mut Traffic) -> T) -> T {
        change(&mut self.traffic.lock().expect("no holder of this lock panics"))
    }
}
