//! MySQL 8 and later, through its binary log.

mod binlog;
mod catalog;
mod gtids;
mod reader;
mod rows;
mod settings;
mod spelling;
mod statement;

use anyhow::Result;
use sqlx::mysql::MySqlRow;
use sqlx::{MySqlConnection, Row};

use super::origin::{Job, Problem, timely};
pub use reader::Reader;

pub struct Origin<'a> {
    job: &'a Job,
    pub sql: MySqlConnection,
}

impl<'a> Origin<'a> {
    pub fn new(job: &'a Job, sql: MySqlConnection) -> Self {
        Self { job, sql }
    }

    /// There is nothing to set up: its settings are the whole server's, and so its owner's to change.
    pub async fn problems(&mut self) -> Result<Vec<Problem>> {
        let settings = self.settings().await?;
        if let Some(problem) = settings.unsupported() {
            return Ok(vec![problem]);
        }
        let mut catalog = self.catalog(&settings).await?;
        let mut problems = std::mem::take(&mut catalog.problems);
        problems.extend(self.server_problems(&settings, &catalog).await?);
        if problems.is_empty() {
            catalog.warn_of_cascades(&self.job.journal);
        }
        Ok(problems)
    }

    /// The columns must be text. A NULL is empty.
    async fn select<const N: usize>(
        &mut self,
        query: &str,
        values: &[&str],
    ) -> Result<Vec<[String; N]>> {
        let query = (values.iter()).fold(sqlx::query(query), |query, value| query.bind(value));
        let rows = timely(query.fetch_all(&mut self.sql)).await?;
        let text = |row: &MySqlRow| {
            std::array::from_fn(|index| row.try_get_unchecked(index).unwrap_or_default())
        };
        Ok(rows.iter().map(text).collect())
    }
}
