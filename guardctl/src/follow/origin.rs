//! What both kinds of database have in common.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::stream::{self, LocalBoxStream, StreamExt};

use super::batch::{Batch, Position};
use super::journal::Journal;
use super::rules::{Rules, Table};
use super::{mysql, postgres};
use crate::exit::Exit;
use crate::sql::Database;

const TIMEOUT: Duration = Duration::from_secs(15);
/// The database is asked for a sign of life every second.
pub const LONGEST_SILENCE: Duration = Duration::from_secs(60);
/// A batch ends after this many messages, even if none concerned the rules.
pub const MESSAGES_PER_BATCH: usize = 10_000;

pub struct Job {
    pub url: String,
    pub name: String,
    pub rules: Rules,
    pub may_set_up: bool,
    pub accepts_binary: bool,
    pub accepts_unbounded_slot: bool,
    pub journal: Journal,
}

/// Any problem stops a start. Later, the follower does what it still can.
#[derive(Default)]
pub struct Problem {
    pub text: String,
    /// The cure.
    pub sql: Vec<String>,
    pub is_in_rules: bool,
    pub is_cured_by_setup: bool,
    pub hides: Hides,
}

/// Which changes never reach the follower because of a problem.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Hides {
    #[default]
    Nothing,
    Table(usize),
    Everything,
}

impl Problem {
    pub fn new(text: impl Into<String>, sql: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            text: text.into(),
            sql: sql.into_iter().map(Into::into).collect(),
            ..Self::default()
        }
    }

    pub fn plain(text: impl Into<String>) -> Self {
        Self::new(text, [""; 0])
    }

    pub fn in_rules(text: String) -> Self {
        Self {
            is_in_rules: true,
            ..Self::plain(text)
        }
    }

    pub fn hiding(self, hides: Hides) -> Self {
        Self { hides, ..self }
    }

    pub fn cured_by_setup(self) -> Self {
        Self {
            is_cured_by_setup: true,
            ..self
        }
    }

    pub fn no_spelling(table: &Table, column: &str, kind: &str) -> Self {
        Self::in_rules(format!(
            "{table}.{column} is of type {kind}, which has no one spelling in a key: use an \
             integer, numeric(n), text, enum or UUID column, or tag the entries by one"
        ))
    }

    pub fn binary(table: &Table, column: &str) -> Self {
        Self::in_rules(format!(
            "{table}.{column} is binary, which a key may hold raw, in hex or as a UUID: pass \
             --verbatim if your keys hold the raw bytes, or tag the entries by another column"
        ))
    }
}

/// The log cannot be read past some place, however often that is tried.
#[derive(Debug)]
pub struct Unreadable(pub String);

impl std::fmt::Display for Unreadable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unreadable {}

/// The column that a rule means: the one of that name, or else of that name in another case.
pub fn find_column<'a, C>(
    table: &Table,
    wanted: &str,
    columns: &'a [C],
    name: fn(&C) -> &str,
) -> Result<&'a C, Problem> {
    let is_like = |it: &&C| name(it).to_lowercase() == wanted.to_lowercase();
    let exact = columns.iter().find(|it| name(it) == wanted);
    exact.or(columns.iter().find(is_like)).ok_or_else(|| {
        let names = columns.iter().map(name).collect::<Vec<_>>().join(", ");
        Problem::in_rules(format!("{table} has no column {wanted}; it has {names}"))
    })
}

/// Gives up on a database that hangs.
pub async fn timely<T, E>(question: impl Future<Output = Result<T, E>>) -> Result<T>
where
    anyhow::Error: From<E>,
{
    let answer = tokio::time::timeout(TIMEOUT, question).await;
    Ok(answer.context("the database does not answer")??)
}

pub fn digest(of: impl std::fmt::Debug) -> u64 {
    xxhash_rust::xxh3::xxh3_64(format!("{of:?}").as_bytes())
}

pub enum Origin<'a> {
    Postgres(postgres::Origin<'a>),
    MySql(mysql::Origin<'a>),
}

impl<'a> Origin<'a> {
    pub async fn connect(job: &'a Job) -> Result<Self> {
        let is_known = |scheme| job.url.starts_with(scheme);
        if !["postgres://", "postgresql://", "mysql://"]
            .into_iter()
            .any(is_known)
        {
            let advice = "--database must start with postgres:// or mysql://: only they have a log";
            return Err(Exit::Usage.error(advice));
        }
        Ok(match Database::connect(&job.url).await? {
            Database::Postgres(sql) => Self::Postgres(postgres::Origin::new(job, sql)),
            Database::MySql(sql) => Self::MySql(mysql::Origin::new(job, sql)),
            Database::Sqlite(_) => unreachable!("its scheme was refused"),
        })
    }

    /// Sets up what it may, and gives the problems that are left.
    pub async fn prepare(&mut self) -> Result<Vec<Problem>> {
        match self {
            Self::Postgres(origin) => origin.prepare().await,
            Self::MySql(origin) => origin.problems().await,
        }
    }

    pub async fn tear_down(&mut self) -> Result<()> {
        match self {
            Self::Postgres(origin) => origin.tear_down().await,
            Self::MySql(_) => Ok(()),
        }
    }

    pub async fn close(self) {
        match self {
            Self::Postgres(origin) => Database::Postgres(origin.sql).close().await,
            Self::MySql(origin) => Database::MySql(origin.sql).close().await,
        }
    }

    /// The changes after `from`, each once it is visible, or else a purge and the changes after
    /// that. The database may let go of the log up to the order in `settled`.
    pub async fn read(
        self,
        from: Option<Position>,
        settled: &'a Cell<u64>,
    ) -> Result<LocalBoxStream<'a, Result<Batch>>> {
        Ok(match self {
            Self::Postgres(origin) => {
                let reader = postgres::Reader::start(origin, from, settled).await?;
                stream::try_unfold(reader, async |mut it| Ok(Some((it.next().await?, it))))
                    .boxed_local()
            }
            Self::MySql(origin) => {
                let reader = mysql::Reader::start(origin, from).await?;
                stream::try_unfold(reader, async |mut it| Ok(Some((it.next().await?, it))))
                    .boxed_local()
            }
        })
    }
}

pub const NO_POSITION: &str = "Redis has no position of this follower";
pub const OTHER_SHAPE: &str = "the rules or the database have changed since the last run";
pub const LOG_IS_GONE: &str = "the database no longer has its log from the stored position";
