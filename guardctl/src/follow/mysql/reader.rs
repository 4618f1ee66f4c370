//! Reads the binary log.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{FutureExt, StreamExt};
use mysql_async::BinlogStream;
use mysql_async::binlog::events::{Event, EventData, QueryEvent, RowsEventData};
use sqlx::types::Uuid;
use tokio::time::timeout_at;

use super::catalog::Catalog;
use super::gtids::{Gtids, Source};
use super::settings::Settings;
use super::statement::{self, Statement};
use super::{Origin, rows};
use crate::follow::batch::{Batch, Position, Probes};
use crate::follow::origin::{self, LONGEST_SILENCE, MESSAGES_PER_BATCH, timely};

/// Past this, the commit of a prepared transaction is a purge.
const MAX_PREPARED: usize = 1_000;
/// Where `XA PREPARE` says that it is the commit too.
const ONE_PHASE: &[u8] = &[1];

pub struct Reader<'a> {
    origin: Origin<'a>,
    binlog: BinlogStream,
    settings: Settings,
    catalog: Catalog<'a>,
    shape: u64,
    /// A statement has outdated the catalog, which can be read again once that is visible.
    is_outdated: bool,
    batch: Batch,
    /// The transactions that have been read whole, and those of which any part has.
    position: Gtids,
    begun: Gtids,
    transaction: Option<Transaction>,
    /// What the commit of each prepared XA transaction calls for.
    prepared: HashMap<Vec<u8>, Batch>,
    probes: Probes<Gtids>,
    heard_at: Instant,
}

struct Transaction {
    source: Source,
    number: u64,
    has_begun: bool,
    /// The id of an XA transaction, and its rows so far.
    held: Option<(Vec<u8>, Batch)>,
}

impl<'a> Reader<'a> {
    pub async fn start(mut origin: Origin<'a>, from: Option<Position>) -> Result<Self> {
        let (rules, mut batch) = (&origin.job.rules, Batch::default());
        let (end, gone) = (
            origin.gtids("gtid_executed").await?,
            origin.gtids("gtid_purged").await?,
        );
        let settings = origin.settings().await?;
        let catalog = origin.catalog(&settings).await?;
        let shape = origin::digest((rules, Vec::from_iter(catalog.tables.keys())));
        let resumed = match from.map(|from| (from.shape, from.detail.parse::<Gtids>())) {
            Some((other, _)) if other != [shape] => Err(origin::OTHER_SHAPE),
            Some((_, Ok(from))) if end.covers(&from) && from.covers(&gone) => Ok(from),
            Some(_) => Err(origin::LOG_IS_GONE),
            None => Err(origin::NO_POSITION),
        };
        let position = resumed.unwrap_or_else(|reason| {
            batch.purge_all(rules, reason);
            end
        });
        Ok(Self {
            binlog: origin.binlog(&position).await?,
            origin,
            settings,
            catalog,
            shape,
            is_outdated: false,
            batch,
            begun: position.clone(),
            position,
            transaction: None,
            prepared: HashMap::new(),
            probes: Probes::new(),
            heard_at: Instant::now(),
        })
    }

    pub async fn next(&mut self) -> Result<Batch> {
        if Instant::now() >= self.probes.due {
            let asked_at = Instant::now();
            self.probes
                .add(asked_at, self.origin.gtids("gtid_executed").await?);
        }
        let waited = timeout_at(self.probes.due.into(), self.binlog.next()).await;
        let (mut event, mut count) = (waited.ok(), 0);
        while let Some(next) = event.take() {
            self.take(&next.context("the server has ended it")??)?;
            count += 1;
            if count < MESSAGES_PER_BATCH && !self.batch.is_full() && !self.is_outdated {
                event = self.binlog.next().now_or_never();
            }
        }
        if count > 0 {
            self.heard_at = Instant::now();
        }
        ensure!(
            self.heard_at.elapsed() < LONGEST_SILENCE,
            "it has gone silent"
        );
        if !self.batch.is_empty() {
            self.wait_until_visible().await?;
        }
        if std::mem::take(&mut self.is_outdated) {
            self.catalog = self.origin.catalog(&self.settings).await?;
            let journal = &self.origin.job.journal;
            self.catalog
                .problems
                .iter()
                .for_each(|it| journal.problem(it));
            self.catalog.warn_of_cascades(journal);
        }

        let (mut batch, position) = (std::mem::take(&mut self.batch), &self.position);
        batch.position = Some(Position {
            order: position.count(),
            shape: vec![self.shape],
            detail: position.to_string(),
        });
        batch.complete_at = self.probes.reached(|end| position.covers(end));
        Ok(batch)
    }

    fn take(&mut self, event: &Event) -> Result<()> {
        let rules = &self.origin.job.rules;
        match event.read_data()? {
            Some(EventData::GtidEvent(gtid)) => {
                if self.transaction.is_some() {
                    self.batch
                        .purge_all(rules, "a transaction in the log has no end");
                    self.commit();
                }
                let tag = gtid.tag().map_or("", |tag| tag.as_str()).to_owned();
                let (source, number) = ((Uuid::from_bytes(gtid.sid()), tag), gtid.gno());
                self.begun.insert(source.clone(), number..number + 1);
                self.transaction = Some(Transaction {
                    source,
                    number,
                    has_begun: false,
                    held: None,
                });
            }
            Some(EventData::RowsEvent(rows)) => self.take_rows(&rows)?,
            Some(EventData::QueryEvent(query)) => self.take_statement(&query),
            Some(EventData::XidEvent(_)) => self.commit(),
            Some(EventData::XaPrepareLogEvent(data)) => {
                match self.transaction.as_mut().and_then(|it| it.held.take()) {
                    Some((_, held)) if data.starts_with(ONE_PHASE) => self.batch.append(held),
                    Some((id, held)) if self.prepared.len() < MAX_PREPARED => {
                        _ = self.prepared.insert(id, held)
                    }
                    _ => {}
                }
                self.commit();
            }
            Some(EventData::ExecuteLoadQueryEvent(_) | EventData::IncidentEvent(_)) => {
                self.batch
                    .purge_all(rules, "the log lacks the rows of some writes");
            }
            Some(EventData::AnonymousGtidEvent(_)) => bail!("gtid_mode was turned off"),
            _ => {}
        }
        Ok(())
    }

    fn take_rows(&mut self, event: &RowsEventData) -> Result<()> {
        let map = self
            .binlog
            .get_tme(event.table_id())
            .context("a row came before its table")?;
        let name = self
            .settings
            .fold((map.database_name().into(), map.table_name().into()));
        let Some(watched) = self.catalog.tables.get(&name) else {
            return Ok(());
        };
        let held = self.transaction.as_mut().and_then(|it| it.held.as_mut());
        let (is_held, batch) = held.map_or((false, &mut self.batch), |(_, held)| (true, held));
        let reason = match is_held && batch.is_full() {
            true => Some("a large XA transaction changed it".to_owned()),
            false => rows::spell(event, map, watched, batch)
                .err()
                .map(|error| format!("a row cannot be read: {error}")),
        };
        if let Some(reason) = reason {
            watched
                .affected()
                .for_each(|table| batch.purge(table, &reason));
        }
        Ok(())
    }

    fn take_statement(&mut self, query: &QueryEvent) {
        let (rules, sql) = (&self.origin.job.rules, query.query_raw());
        let Some(transaction) = &mut self.transaction else {
            return;
        };
        match Statement::of(sql, transaction.has_begun) {
            Statement::Begin => transaction.has_begun = true,
            Statement::XaStart(id) => {
                (transaction.has_begun, transaction.held) =
                    (true, Some((id.to_vec(), Batch::default())));
            }
            Statement::Commit => transaction.has_begun = false,
            Statement::XaCommit(id) => match self.prepared.remove(id) {
                Some(held) => self.batch.append(held),
                None => self
                    .batch
                    .purge_all(rules, "an XA transaction was prepared before this run"),
            },
            Statement::XaRollback(id) => _ = self.prepared.remove(id),
            Statement::Harmless => {}
            Statement::Write => {
                let batch = transaction
                    .held
                    .as_mut()
                    .map_or(&mut self.batch, |(_, held)| held);
                batch.purge_all(rules, "a write was logged as a statement");
            }
            Statement::Definition => {
                for ((schema, name), watched) in &self.catalog.tables {
                    if statement::concerns(sql, query.schema_raw(), (schema, name)) {
                        let reason = format!("a statement may have truncated or altered {name}");
                        watched
                            .affected()
                            .for_each(|table| self.batch.purge(table, &reason));
                        self.is_outdated = true;
                    }
                }
            }
        }
        if !transaction.has_begun {
            self.commit();
        }
    }

    fn commit(&mut self) {
        if let Some(Transaction { source, number, .. }) = self.transaction.take() {
            self.position.insert(source, number..number + 1);
        }
    }

    /// A commit is in the log before it is visible, and for as long as it waits for a replica.
    async fn wait_until_visible(&mut self) -> Result<()> {
        let begun = self.begun.to_string();
        loop {
            let wait =
                sqlx::query_scalar::<_, Option<i64>>("SELECT WAIT_FOR_EXECUTED_GTID_SET(?, 1) = 0")
                    .bind(&begun);
            if timely(wait.fetch_one(&mut self.origin.sql)).await? == Some(1) {
                return Ok(());
            }
        }
    }
}

impl Origin<'_> {
    async fn gtids(&mut self, variable: &str) -> Result<Gtids> {
        let rows = self
            .select::<1>(&format!("SELECT @@global.{variable}"), &[])
            .await?;
        rows.concat().concat().parse()
    }
}
