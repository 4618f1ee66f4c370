//! Reads the slot, and watches the catalog for the changes that the log leaves out.

use std::cell::Cell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use pg_walstream::{LogicalReplicationMessage as Logged, parse_lsn};
use tokio::time::{sleep, timeout_at};

use super::Origin;
use super::catalog::{Catalog, Family};
use super::relation::Relation;
use super::replication::{Message, Replication};
use super::setup;
use super::snapshot::Snapshot;
use crate::follow::batch::{Batch, Position, Probes};
use crate::follow::origin::{self, Hides, LONGEST_SILENCE, MESSAGES_PER_BATCH, Unreadable, timely};
use crate::follow::rules::Rules;

const INSPECT_EVERY: Duration = Duration::from_secs(1);
/// With thousands of partitions, the catalog gets no more than this share of the time.
const INSPECTION_SHARE: u32 = 50;
const LONGEST_VISIBILITY_PAUSE: Duration = Duration::from_millis(20);

/// Where the slot stands, and what makes a restart lose commits that readers have seen.
const START: &str = "SELECT confirmed_flush_lsn::text, pg_current_wal_flush_lsn()::text,
        CASE current_setting('synchronous_commit')
            WHEN 'off' THEN extract(epoch FROM pg_postmaster_start_time())::text ELSE '' END
    FROM pg_replication_slots WHERE slot_name = $1::name";

pub struct Reader<'a> {
    origin: Origin<'a>,
    replication: Replication,
    catalog: Catalog,
    shape: Vec<u64>,
    inspect_at: Instant,
    /// Some table's changes do not reach us.
    is_blind: bool,
    relations: HashMap<u32, Relation<'a>>,
    batch: Batch,
    /// The transactions that have rows in the batch, and the one being read.
    unseen: Vec<u32>,
    transaction: Option<u32>,
    snapshot: Option<Snapshot>,
    position: u64,
    settled: &'a Cell<u64>,
    probes: Probes<u64>,
    heard_at: Instant,
}

impl<'a> Reader<'a> {
    pub async fn start(
        mut origin: Origin<'a>,
        from: Option<Position>,
        settled: &'a Cell<u64>,
    ) -> Result<Self> {
        let (replication, identity) = Replication::connect(&origin.job.url).await?;
        let query = sqlx::query_as(START).bind(&origin.name);
        let (oldest, end, run): (String, String, String) =
            timely(query.fetch_one(&mut origin.sql)).await?;
        let (oldest, end, server) = (parse_lsn(&oldest)?, parse_lsn(&end)?, (identity, run));
        let catalog = origin.catalog().await?;
        let shape = shape(origin::digest((&origin.job.rules, server)), &catalog);

        let mut batch = Batch::default();
        let resumed = match from {
            None => Err(origin::NO_POSITION),
            Some(from) if from.shape.first() != shape.first() => Err(origin::OTHER_SHAPE),
            Some(from) if !(oldest..=end).contains(&from.order) => Err(origin::LOG_IS_GONE),
            Some(from) => {
                purge_altered(&origin.job.rules, &from.shape, &shape, &mut batch);
                Ok(from.order)
            }
        };
        // Commits near the end of the log may not be visible yet, so a purge would not cover them.
        let position = resumed.unwrap_or_else(|reason| {
            batch.purge_all(&origin.job.rules, reason);
            oldest
        });
        Ok(Self {
            replication: replication.start(&origin.name, position).await?,
            origin,
            catalog,
            shape,
            inspect_at: Instant::now(),
            is_blind: false,
            relations: HashMap::new(),
            batch,
            unseen: Vec::new(),
            transaction: None,
            snapshot: None,
            position,
            settled,
            probes: Probes::new(),
            heard_at: Instant::now(),
        })
    }

    pub async fn next(&mut self) -> Result<Batch> {
        if Instant::now() >= self.inspect_at {
            self.inspect().await?;
        }
        if Instant::now() >= self.probes.due {
            self.probe().await?;
        }
        let waited = timeout_at(self.probes.due.into(), self.replication.receive()).await;
        let (mut message, mut count) = (waited.ok(), 0);
        while let Some(next) = message.take() {
            match next {
                Ok(next) => self.take(next)?,
                Err(error) if error.is::<Unreadable>() => {
                    return Err(self.give_up_slot(error).await);
                }
                Err(error) => return Err(error),
            }
            count += 1;
            if count < MESSAGES_PER_BATCH && !self.batch.is_full() {
                message = self.replication.receive().now_or_never();
            }
        }
        if count > 0 {
            self.heard_at = Instant::now();
        }
        ensure!(
            self.heard_at.elapsed() < LONGEST_SILENCE,
            "it has gone silent"
        );
        self.wait_until_visible().await?;

        let (mut batch, order) = (std::mem::take(&mut self.batch), self.position);
        batch.position = Some(Position {
            order,
            shape: self.shape.clone(),
            detail: String::new(),
        });
        batch.complete_at = (self.probes.reached(|&end| end <= order)).filter(|_| !self.is_blind);
        Ok(batch)
    }

    /// The next session makes a new one.
    async fn give_up_slot(&mut self, error: anyhow::Error) -> anyhow::Error {
        let (job, name) = (self.origin.job, &self.origin.name);
        let drop = format!("SELECT pg_drop_replication_slot('{name}')");
        if job.may_set_up
            && setup::run(&mut self.origin.sql, &job.journal, &drop)
                .await
                .is_ok()
        {
            return error;
        }
        error.context(format!(
            "the slot is older than its publication: run {drop}, and --setup"
        ))
    }

    fn take(&mut self, message: Message) -> Result<()> {
        let logged = match message {
            Message::Log(logged) => logged,
            Message::Sent(end) => {
                if self.transaction.is_none() {
                    self.position = self.position.max(end);
                }
                return Ok(());
            }
        };
        match logged {
            Logged::Begin { xid, .. } => self.transaction = Some(xid),
            Logged::Commit { end_lsn, .. } => (self.transaction, self.position) = (None, end_lsn),
            Logged::Relation {
                relation_id,
                columns,
                ..
            } => {
                let mut relation = Relation::new(columns);
                relation.bind(relation_id, self.origin.job, &self.catalog);
                self.relations.insert(relation_id, relation);
                // It may be new, or have new columns.
                self.inspect_at = self.inspect_at.min(Instant::now() + INSPECT_EVERY / 10);
            }
            Logged::Insert { relation_id, tuple } => {
                self.change(relation_id, |it, batch| it.insert(&tuple, batch))?;
            }
            Logged::Update {
                relation_id,
                old_tuple,
                new_tuple,
                ..
            } => {
                self.change(relation_id, |it, batch| {
                    it.update(old_tuple.as_ref(), &new_tuple, batch)
                })?;
            }
            Logged::Delete {
                relation_id,
                old_tuple,
                ..
            } => {
                self.change(relation_id, |it, batch| it.delete(&old_tuple, batch))?;
            }
            Logged::Truncate { relation_ids, .. } => {
                (relation_ids.into_iter())
                    .try_for_each(|oid| self.change(oid, Relation::truncate))?;
            }
            _ => {}
        }
        Ok(())
    }

    fn change(&mut self, oid: u32, spell: impl FnOnce(&Relation<'a>, &mut Batch)) -> Result<()> {
        let relation = self
            .relations
            .get(&oid)
            .context("a row came before its table")?;
        let transaction = self
            .transaction
            .context("a row came outside a transaction")?;
        if relation.is_followed() && self.unseen.last() != Some(&transaction) {
            self.unseen.push(transaction);
        }
        spell(relation, &mut self.batch);
        Ok(())
    }

    /// A commit is in the log before it is visible, and for as long as it waits for a standby.
    async fn wait_until_visible(&mut self) -> Result<()> {
        for tries in 0_u32.. {
            if let Some(snapshot) = &self.snapshot {
                self.unseen
                    .retain(|&transaction| !snapshot.shows(transaction));
            }
            if self.unseen.is_empty() {
                break;
            }
            if tries % 100 == 99 {
                self.replication
                    .report(self.position, self.settled.get())
                    .await?;
            }
            if tries > 1 {
                sleep(LONGEST_VISIBILITY_PAUSE.min(Duration::from_micros(100) * tries)).await;
            }
            self.snapshot = Some(
                self.ask("SELECT pg_current_snapshot()::text")
                    .await?
                    .parse()?,
            );
        }
        Ok(())
    }

    async fn probe(&mut self) -> Result<()> {
        let asked_at = Instant::now();
        let end = self.ask("SELECT pg_current_wal_flush_lsn()::text").await?;
        self.probes.add(asked_at, parse_lsn(&end)?);
        // An old one must not outlive the wraparound of ids.
        self.snapshot = None;
        self.replication
            .report(self.position, self.settled.get())
            .await
    }

    /// Purges the tables whose shape has changed, which covers their rows that were misread or
    /// passed over since it did.
    async fn inspect(&mut self) -> Result<()> {
        let (job, started) = (self.origin.job, Instant::now());
        let mut catalog = self.origin.catalog().await?;
        self.inspect_at = Instant::now() + INSPECT_EVERY.max(started.elapsed() * INSPECTION_SHARE);
        let mut problems = self.origin.faults(&catalog);
        problems.extend(self.origin.gaps(&catalog));
        if job.may_set_up && problems.iter().any(|it| it.is_cured_by_setup) {
            match self.origin.prepare().await {
                Ok(left) => (problems, catalog) = (left, self.origin.catalog().await?),
                Err(error) => job.journal.interrupted(&error),
            }
        }
        self.is_blind = false;
        for problem in &problems {
            job.journal.problem(problem);
            if let Hides::Table(index) = problem.hides {
                let table = &job.rules.tables[index];
                let reason =
                    format!("changes of {table} are not in the log, so this repeats each second");
                self.batch.purge(table, reason);
                self.is_blind = true;
            }
        }
        let shape = shape(self.shape[0], &catalog);
        purge_altered(&job.rules, &self.shape, &shape, &mut self.batch);
        for (&oid, relation) in &mut self.relations {
            relation.bind(oid, job, &catalog);
        }
        (self.shape, self.catalog) = (shape, catalog);
        Ok(())
    }

    async fn ask(&mut self, query: &str) -> Result<String> {
        timely(sqlx::query_scalar(query).fetch_one(&mut self.origin.sql)).await
    }
}

fn shape(of_all: u64, catalog: &Catalog) -> Vec<u64> {
    let tables = catalog.0.iter().map(Family::shape);
    std::iter::once(of_all).chain(tables).collect()
}

fn purge_altered(rules: &Rules, old: &[u64], new: &[u64], batch: &mut Batch) {
    for (table, index) in rules.tables.iter().zip(1..) {
        if old.get(index) != new.get(index) {
            batch.purge(table, format_args!("{table} was altered"));
        }
    }
}
