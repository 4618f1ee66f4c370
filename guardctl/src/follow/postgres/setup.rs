//! What a follower needs of the server: checking it, and setting it up.

use std::collections::HashSet;

use anyhow::{Context, Result};
use serde::Deserialize;
use sqlx::{Connection, Executor, PgConnection, PgTransaction};

use super::Origin;
use super::catalog::Catalog;
use super::teardown::Changed;
use crate::follow::journal::Journal;
use crate::follow::origin::{Hides, Problem, timely};

const LIMIT_SLOTS: [&str; 2] = [
    "ALTER SYSTEM SET max_slot_wal_keep_size = '10GB'",
    "SELECT pg_reload_conf()",
];
/// Queries of a table queue behind whoever waits to lock it. But autovacuum gives way only to one
/// who has waited for `deadlock_timeout`, which is 1 s by default.
const BE_BRIEF: &str = "SET LOCAL lock_timeout = '2s'";

const SERVER: &str = "SELECT json_build_object(
    'version', current_setting('server_version_num')::int,
    'is_logical', current_setting('wal_level') = 'logical',
    'is_standby', pg_is_in_recovery(),
    'is_unbounded', current_setting('max_slot_wal_keep_size', true) IS NOT DISTINCT FROM '-1',
    'waits_for_anyone', current_setting('synchronous_standby_names') LIKE '%*%',
    'user', quote_ident(current_user),
    'may_replicate', r.rolsuper OR r.rolreplication
        OR EXISTS (SELECT FROM pg_roles WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'member')),
    'is_superuser', r.rolsuper,
    'other_slots', (SELECT count(*) FROM pg_replication_slots WHERE slot_name <> $1::name),
    'max_slots', current_setting('max_replication_slots')::int,
    'slot', (SELECT json_build_object(
            'is_ours', database IS NOT DISTINCT FROM current_database() AND plugin = 'pgoutput',
            'is_lost', to_jsonb(s) ->> 'wal_status' IS NOT DISTINCT FROM 'lost'
                OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL)
        FROM pg_replication_slots s WHERE slot_name = $1::name),
    'publication', (SELECT json_build_object(
            'comment', obj_description(oid, 'pg_publication'))
        FROM pg_publication p WHERE pubname = $1::name)
)::text FROM pg_roles r WHERE rolname = current_user";

#[derive(Deserialize)]
pub struct Server {
    version: u32,
    is_logical: bool,
    is_standby: bool,
    is_unbounded: bool,
    waits_for_anyone: bool,
    user: String,
    may_replicate: bool,
    is_superuser: bool,
    pub other_slots: u32,
    max_slots: u32,
    slot: Option<Slot>,
    publication: Option<Publication>,
}

#[derive(Deserialize)]
struct Slot {
    is_ours: bool,
    is_lost: bool,
}

#[derive(Deserialize)]
struct Publication {
    comment: Option<String>,
}

impl Server {
    pub fn changed(&self) -> Changed {
        Changed::from_note(
            self.publication
                .as_ref()
                .and_then(|it| it.comment.as_deref()),
        )
    }

    pub fn has_publication(&self) -> bool {
        self.publication.is_some()
    }

    pub fn has_own_slot(&self) -> bool {
        self.slot.as_ref().is_some_and(|slot| slot.is_ours)
    }

    /// The limit holds for every slot, so it is not ours to set beside another.
    fn may_limit_slots(&self) -> bool {
        self.is_superuser && self.other_slots == 0
    }
}

impl Origin<'_> {
    /// Sets up what it may, and gives the problems that are left.
    pub async fn prepare(&mut self) -> Result<Vec<Problem>> {
        let server = self.server().await?;
        if server.version < 130_000 {
            return Ok(vec![Problem::plain(
                "following needs PostgreSQL 13 or later",
            )]);
        }
        let catalog = self.catalog().await?;
        let mut problems = self.faults(&catalog);
        if problems.iter().all(|problem| !problem.is_in_rules) {
            problems.extend(self.server_faults(&server));
        }
        let (before, after) = (self.before_tables(&server), self.after_tables(&server));
        let is_blocked = !problems.is_empty();
        if !self.job.may_set_up || is_blocked {
            let limit = self.limit(&server).filter(|_| server.may_limit_slots());
            let steps = limit.into_iter().chain(before);
            let steps: Vec<_> = steps.chain(self.gaps(&catalog)).chain(after).collect();
            let is_in_rules = problems.iter().any(|problem| problem.is_in_rules);
            // SQL for rules that are about to be corrected would mislead.
            let is_needed = |step: &Problem| {
                !is_in_rules || server.publication.is_some() && step.hides != Hides::Nothing
            };
            problems.extend(steps.into_iter().filter(is_needed));
            return Ok(problems);
        }
        let limit = self.limit(&server);
        self.publish(&server, before, &catalog, limit.is_some())
            .await?;
        for statement in limit.into_iter().chain(after).flat_map(|it| it.sql) {
            run(&mut self.sql, &self.job.journal, &statement).await?;
        }
        Ok(problems)
    }

    pub(super) async fn server(&mut self) -> Result<Server> {
        let query = sqlx::query_scalar(SERVER).bind(&self.name);
        let json: String = timely(query.fetch_one(&mut self.sql)).await?;
        Ok(serde_json::from_str(&json)?)
    }

    /// Those that `--setup` does not cure.
    fn server_faults(&self, server: &Server) -> Vec<Problem> {
        let (name, user) = (&self.name, &server.user);
        let blocking = [
            server
                .is_standby
                .then(|| Problem::plain("this is a standby: follow its primary")),
            (!server.is_logical).then(|| {
                let text = "wal_level is not logical: change it, and restart PostgreSQL";
                Problem::new(text, ["ALTER SYSTEM SET wal_level = logical"])
            }),
            (!server.may_replicate).then(|| {
                let cure = format!("ALTER ROLE {user} REPLICATION");
                Problem::new(format!("the user {user} may not read the log"), [cure])
            }),
            (server.slot.is_none() && server.other_slots >= server.max_slots).then(|| {
                let cure = format!(
                    "ALTER SYSTEM SET max_replication_slots = {}",
                    server.max_slots + 4
                );
                Problem::new(
                    "all replication slots are taken: add some, and restart PostgreSQL",
                    [cure],
                )
            }),
            (server.slot.as_ref().is_some_and(|slot| !slot.is_ours)).then(|| {
                Problem::plain(format!(
                    "the slot {name} belongs to another database or tool: give another --name"
                ))
            }),
        ];
        let harmful = [
            server.waits_for_anyone.then(|| {
                Problem::plain(
                    "synchronous_standby_names has a *, so the follower would count as a standby \
                     that holds your commits: name the real ones there",
                )
            }),
            self.limit(server)
                .filter(|_| !server.may_limit_slots())
                .map(|limit| Problem {
                    text: format!(
                        "{}. This limit holds for every slot; --unbounded-slot does without it",
                        limit.text
                    ),
                    is_cured_by_setup: false,
                    ..limit
                }),
        ];
        let blocking = blocking.into_iter().flatten();
        let blocking = blocking.map(|problem| problem.hiding(Hides::Everything));
        blocking.chain(harmful.into_iter().flatten()).collect()
    }

    fn limit(&self, server: &Server) -> Option<Problem> {
        let text = "a slot whose follower has stopped could fill the disk with log";
        (server.is_unbounded && !self.job.accepts_unbounded_slot)
            .then(|| Problem::new(text, LIMIT_SLOTS).cured_by_setup())
    }

    fn before_tables(&self, server: &Server) -> Option<Problem> {
        let name = &self.name;
        // From 18 on, a full identity makes updates fail unless these are published.
        let options = match server.version >= 180_000 {
            true => " WITH (publish_generated_columns = stored)",
            false => "",
        };
        let cure = format!("CREATE PUBLICATION {name}{options}");
        let problem = Problem::new(format!("there is no publication {name}"), [cure]);
        (server.publication.is_none()).then(|| problem.hiding(Hides::Everything).cured_by_setup())
    }

    fn after_tables(&self, server: &Server) -> Option<Problem> {
        let name = &self.name;
        let create = format!("SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')");
        let renew = [
            format!("SELECT pg_drop_replication_slot('{name}')"),
            create.clone(),
        ];
        let problem = match &server.slot {
            None => Problem::new(format!("there is no slot {name}"), [create]),
            Some(slot) if !slot.is_ours => return None,
            Some(slot) if slot.is_lost => Problem::new(
                format!("the slot {name} fell too far behind, and has lost its log"),
                renew,
            ),
            Some(_) if server.publication.is_none() => Problem::new(
                format!("the slot {name} must be newer than its publication"),
                renew,
            ),
            Some(_) => return None,
        };
        Some(problem.hiding(Hides::Everything).cured_by_setup())
    }

    /// All or nothing, and nothing if it would make the application's writes fail.
    async fn publish(
        &mut self,
        server: &Server,
        before: Option<Problem>,
        catalog: &Catalog,
        limits_slots: bool,
    ) -> Result<()> {
        let steps = before.into_iter().chain(self.gaps(catalog));
        let mut statements: Vec<_> = steps.flat_map(|step| step.sql).collect();
        // Two rules can name one table.
        let mut seen = HashSet::new();
        statements.retain(|statement| seen.insert(statement.clone()));
        if statements.is_empty() && !limits_slots {
            return Ok(());
        }
        let mut changed = server.changed();
        changed.has_limited_slots |= limits_slots;
        for (table, family) in self.job.rules.tables.iter().zip(&catalog.0) {
            let members = family.lacking_identity(table);
            (changed.identities_before).extend(members.map(|it| (it.oid, it.identity.clone())));
        }

        let mut transaction = begin(&mut self.sql, &statements).await?;
        let members = catalog.0.iter().flat_map(|family| &family.members);
        for member in members.filter(|member| member.holds_rows()) {
            let rehearsal = format!("EXPLAIN DELETE FROM ONLY {}", member.name);
            (transaction.execute(&*rehearsal).await).with_context(|| {
                format!(
                    "nothing was changed, since writes to {} would then fail; a REPLICA IDENTITY \
                     USING INDEX over the rules' columns avoids that",
                    member.name
                )
            })?;
        }
        changed.note_on(&self.name, &mut transaction).await?;
        transaction.commit().await?;
        (statements.iter()).for_each(|it| self.job.journal.say("ran", format!("ran {it}")));
        Ok(())
    }
}

/// Runs all of the statements or none.
pub(super) async fn begin<'c>(
    sql: &'c mut PgConnection,
    statements: &[String],
) -> Result<PgTransaction<'c>> {
    let mut transaction = sql.begin().await?;
    transaction.execute(BE_BRIEF).await?;
    for statement in statements {
        execute(&mut transaction, statement).await?;
    }
    Ok(transaction)
}

async fn execute(sql: &mut PgConnection, statement: &str) -> Result<()> {
    let outcome = sql.execute(statement).await;
    outcome
        .map(drop)
        .with_context(|| format!("cannot run {statement}"))
}

pub(super) async fn run(sql: &mut PgConnection, journal: &Journal, statement: &str) -> Result<()> {
    execute(sql, statement).await?;
    journal.say("ran", format!("ran {statement}"));
    Ok(())
}
