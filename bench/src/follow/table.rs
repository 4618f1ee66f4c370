//! The followed table, and writers that never invalidate.

use std::fmt;
use std::process::Command;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use sqlx::{AnyConnection, Connection, Executor};

use super::finish;
use crate::in_repository;

const WRITERS: usize = 8;
/// A row's `part` is its id modulo this.
pub const PARTS: usize = 16;

#[derive(Clone, Copy)]
pub struct Database {
    name: &'static str,
    /// As `scripts/with-databases` calls it.
    pub id: &'static str,
    placeholder: &'static str,
    no_tls: &'static str,
}

pub const DATABASES: [Database; 2] = [
    Database {
        name: "PostgreSQL",
        id: "postgres",
        placeholder: "$1",
        no_tls: "sslmode=disable",
    },
    Database {
        name: "MySQL",
        id: "mysql",
        placeholder: "?",
        no_tls: "ssl-mode=disabled",
    },
];

impl Database {
    pub fn url(self) -> String {
        let url = std::env::var(format!("GUARD_{}_URL", self.id.to_uppercase()));
        let url = url.expect("a database, which `make bench` starts");
        format!("{url}?{}", self.no_tls)
    }

    pub fn restart(self) {
        let mut script = Command::new(in_repository("scripts/with-databases"));
        let status = script.args(["--restart", self.id]).status();
        assert!(status.expect("run a script").success(), "restart {self}");
    }

    pub fn update_one(self) -> String {
        let id = self.placeholder;
        format!("UPDATE followed SET version = version + 1 WHERE id = {id}")
    }

    pub fn select_one(self) -> String {
        format!(
            "SELECT version FROM followed WHERE id = {}",
            self.placeholder
        )
    }

    async fn connect(self) -> AnyConnection {
        AnyConnection::connect(&self.url()).await.expect("connect")
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// Its ids start at 0, as the keys of `DEBUG POPULATE` do. Dropping it drops the table.
pub struct Table(pub Database);

pub struct Commit {
    pub id: usize,
    pub sent: Instant,
    pub answered: Instant,
}

impl Table {
    pub fn create(database: Database, rows: usize) -> Self {
        let (table, mut have) = (Self(database), 1);
        let mut sql = "DROP TABLE IF EXISTS followed;
            CREATE TABLE followed (id BIGINT PRIMARY KEY, part INT NOT NULL, version BIGINT NOT NULL);
            INSERT INTO followed VALUES (0, 0, 0)"
            .to_owned();
        while have < rows {
            sql += &format!(
                "; INSERT INTO followed SELECT id + {have}, (id + {have}) % {PARTS}, 0
                   FROM followed WHERE id < {rows} - {have}"
            );
            have *= 2;
        }
        table.run(&sql).expect("fill the table");
        table
    }

    /// Changes the first rows with one statement, and gives the time that it took.
    pub fn update_in_bulk(&self, rows: usize) -> Duration {
        let sql = format!("UPDATE followed SET version = version + 1 WHERE id < {rows}");
        self.run(&sql).expect("update rows")
    }

    /// Changes the first rows with a commit each. A commit is due `interval` after the one before.
    pub fn update_singly(&self, rows: usize, interval: Duration) -> Vec<Commit> {
        let connections = finish(join_all((0..WRITERS).map(|_| self.0.connect())));
        let (sql, start) = (self.0.update_one(), Instant::now());
        let write = async |(first, mut connection): (usize, AnyConnection)| {
            let mut commits = Vec::new();
            for id in (first..rows).step_by(WRITERS) {
                let due = start + interval * id as u32;
                if due > Instant::now() {
                    tokio::time::sleep_until(due.into()).await;
                }
                let (update, sent) = (sqlx::query(&sql).bind(id as i64), Instant::now());
                let done = connection.execute(update).await.expect("update a row");
                assert_eq!(done.rows_affected(), 1);
                let answered = Instant::now();
                commits.push(Commit { id, sent, answered });
            }
            commits
        };
        let commits = finish(join_all(connections.into_iter().enumerate().map(write)));
        commits.into_iter().flatten().collect()
    }

    /// By id.
    pub fn versions(&self) -> Vec<i64> {
        finish(async {
            let query = sqlx::query_scalar("SELECT version FROM followed ORDER BY id");
            let versions = query.fetch_all(&mut self.0.connect().await).await;
            versions.expect("read the table")
        })
    }

    fn run(&self, sql: &str) -> sqlx::Result<Duration> {
        finish(async {
            let mut connection = AnyConnection::connect(&self.0.url()).await?;
            let start = Instant::now();
            connection.execute(sql).await?;
            Ok(start.elapsed())
        })
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        let _ = self.run("DROP TABLE followed");
    }
}

/// From the first statement to the last reply.
pub fn span(commits: &[Commit]) -> Duration {
    let first = commits.iter().map(|commit| commit.sent).min();
    let last = commits.iter().map(|commit| commit.answered).max();
    last.expect("a commit") - first.expect("a commit")
}
