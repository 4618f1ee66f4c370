//! Where a worker's loads go.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;

use crate::system::now_micros;

const CONNECTIONS: u32 = 10;

pub enum Source {
    Filler(usize),
    /// With the length that spaces pad a value to.
    Clock(Duration, usize),
    Sql(PgPool, Duration),
}

pub struct Origin {
    prefix: String,
    ttl_seconds: u64,
    source: Source,
    loads: AtomicU64,
}

/// The load of one key, not yet begun.
pub struct Load {
    pub key: String,
    origin: Arc<Origin>,
    id: u64,
}

pub async fn connect() -> Result<PgPool> {
    let url = std::env::var("GUARD_POSTGRES_URL").context("GUARD_POSTGRES_URL")?;
    let options = PgPoolOptions::new()
        .min_connections(CONNECTIONS)
        .max_connections(CONNECTIONS);
    Ok(options.test_before_acquire(false).connect(&url).await?)
}

impl Origin {
    pub fn new(cache: &str, name: &str, source: Source) -> Arc<Self> {
        Arc::new(Self {
            prefix: format!("{cache}::{name}:"),
            ttl_seconds: if cache == "brief" { 2 } else { 600 },
            source,
            loads: AtomicU64::new(0),
        })
    }

    pub fn key(&self, id: u64) -> String {
        format!("{}{id:010}", self.prefix)
    }

    pub fn load(self: &Arc<Self>, id: u64) -> Load {
        Load {
            key: self.key(id),
            origin: self.clone(),
            id,
        }
    }

    pub fn loads(&self) -> u64 {
        self.loads.load(Relaxed)
    }

    /// Fails unless the cache gave what this origin's filler would have.
    pub fn check(&self, value: Option<String>) -> Result<()> {
        let length = value.map_or(0, |value| value.len());
        ensure!(
            matches!(self.source, Source::Filler(bytes) if bytes == length),
            "a wrong value"
        );
        Ok(())
    }

    pub async fn fetch(&self, id: u64) -> Result<Option<String>> {
        self.loads.fetch_add(1, Relaxed);
        Ok(match &self.source {
            Source::Filler(bytes) => (*bytes > 0).then(|| "v".repeat(*bytes)),
            Source::Clock(time, bytes) => {
                println!("loading");
                if !time.is_zero() {
                    tokio::time::sleep(*time).await;
                }
                let moment = now_micros().to_string();
                let padding = " ".repeat(bytes.saturating_sub(moment.len()));
                Some(moment + &padding)
            }
            Source::Sql(pool, time) => {
                let query = sqlx::query_scalar(
                    "SELECT version FROM bench_rows, pg_sleep($2) WHERE id = $1",
                );
                let version: i64 = query
                    .bind(id as i64)
                    .bind(time.as_secs_f64())
                    .fetch_one(pool)
                    .await?;
                Some(version.to_string())
            }
        })
    }
}

impl Load {
    pub async fn fetch(&self) -> Result<Option<String>> {
        self.origin.fetch(self.id).await
    }

    pub fn ttl_seconds(&self) -> u64 {
        self.origin.ttl_seconds
    }

    /// Commits a new version of the row, if the origin is the database.
    pub async fn update(&self) -> Result<i64> {
        let Source::Sql(pool, _) = &self.origin.source else {
            return Ok(0);
        };
        let query = sqlx::query_scalar(
            "UPDATE bench_rows SET version = version + 1 WHERE id = $1 RETURNING version",
        );
        Ok(query.bind(self.id as i64).fetch_one(pool).await?)
    }
}
