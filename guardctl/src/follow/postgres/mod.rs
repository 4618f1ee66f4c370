//! PostgreSQL 13 and later, through logical replication and its own `pgoutput`.

mod catalog;
mod reader;
mod relation;
mod replication;
mod setup;
mod snapshot;
mod teardown;

use sqlx::PgConnection;

use super::origin::Job;
pub use reader::Reader;

pub struct Origin<'a> {
    job: &'a Job,
    pub sql: PgConnection,
    /// Of both the slot and the publication. It needs no quotes.
    name: String,
}

impl<'a> Origin<'a> {
    pub fn new(job: &'a Job, sql: PgConnection) -> Self {
        let name = format!("guard_{}", job.name);
        Self { job, sql, name }
    }
}
