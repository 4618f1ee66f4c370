//! Undoes `--setup`.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sqlx::{Executor, PgConnection};

use super::Origin;
use super::setup::{begin, run};
use crate::exit::Exit;

/// The publication of another follower, and its note.
const HEIR: &str = r"SELECT quote_ident(pubname), obj_description(oid, 'pg_publication')
    FROM pg_publication WHERE pubname LIKE 'guard\_%' AND pubname <> $1::name
        AND pg_has_role(pubowner, 'usage') AND obj_description(oid, 'pg_publication') LIKE '{%'
    ORDER BY oid LIMIT 1";

/// The name of the table $1 if its identity is full, and whether others than $2 publish it.
const FULL_TABLE: &str = "SELECT format('%I.%I', s.nspname, c.relname), EXISTS (
        SELECT FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t
        WHERE p.pubname <> $2::name
            AND (t.relid = c.oid OR t.relid IN (SELECT pg_partition_ancestors(c.oid))))
    FROM pg_class c JOIN pg_namespace s ON s.oid = c.relnamespace
    WHERE c.oid = $1::int8::oid AND c.relreplident = 'f'";

/// What `--setup` changed beside its own objects. It is noted in the publication's comment.
#[derive(Default, Deserialize, Serialize)]
pub struct Changed {
    pub identities_before: BTreeMap<u32, String>,
    pub has_limited_slots: bool,
}

impl Changed {
    pub fn from_note(note: Option<&str>) -> Self {
        (note.and_then(|note| serde_json::from_str(note).ok())).unwrap_or_default()
    }

    pub async fn note_on(&self, publication: &str, sql: &mut PgConnection) -> Result<()> {
        let quote =
            sqlx::query_scalar("SELECT quote_literal($1)").bind(serde_json::to_string(self)?);
        let note: String = quote.fetch_one(&mut *sql).await?;
        sql.execute(&*format!("COMMENT ON PUBLICATION {publication} IS {note}"))
            .await?;
        Ok(())
    }
}

impl Origin<'_> {
    /// What others still need stays, and is left to the teardown of another follower.
    pub async fn tear_down(&mut self) -> Result<()> {
        let (server, name, journal) = (self.server().await?, &self.name, &self.job.journal);
        if server.has_own_slot() {
            let drop = format!("SELECT pg_drop_replication_slot('{name}')");
            (run(&mut self.sql, journal, &drop).await)
                .map_err(|error| Exit::Busy.error(format!("{error:#}")))?;
        }
        if !server.has_publication() {
            return Ok(());
        }
        let heir = sqlx::query_as::<_, (String, String)>(HEIR).bind(name);
        let heir = heir.fetch_optional(&mut self.sql).await?;
        let (changed, mut left) = (
            server.changed(),
            Changed::from_note(heir.as_ref().map(|it| &*it.1)),
        );
        if changed.has_limited_slots && server.other_slots == 0 {
            for statement in [
                "ALTER SYSTEM RESET max_slot_wal_keep_size",
                "SELECT pg_reload_conf()",
            ] {
                run(&mut self.sql, journal, statement).await?;
            }
        } else if changed.has_limited_slots {
            left.has_limited_slots = true;
            journal.say(
                "kept",
                "kept max_slot_wal_keep_size, since there are other slots now",
            );
        }
        let mut statements = vec![format!("DROP PUBLICATION {name}")];
        for (oid, identity) in changed.identities_before {
            let query = sqlx::query_as(FULL_TABLE).bind(i64::from(oid)).bind(name);
            match query.fetch_optional(&mut self.sql).await? {
                Some::<(String, bool)>((table, false)) if is_identity(&identity) => {
                    statements.push(format!("ALTER TABLE {table} REPLICA IDENTITY {identity}"));
                }
                Some((table, _)) => {
                    left.identities_before.insert(oid, identity);
                    let message = format!(
                        "kept the replica identity of {table}, which another publication has"
                    );
                    journal.say("kept", message);
                }
                None => {}
            }
        }
        let mut transaction = begin(&mut self.sql, &statements).await?;
        if let Some((heir, _)) = heir {
            left.note_on(&heir, &mut transaction).await?;
        }
        transaction.commit().await?;
        (statements.iter()).for_each(|it| journal.say("ran", format!("ran {it}")));
        Ok(())
    }
}

/// The comment is anybody's text who owns the publication, and a superuser may tear it down.
fn is_identity(text: &str) -> bool {
    let form = regex::Regex::new(r#"^(DEFAULT|NOTHING|USING INDEX ([\w$]+|"([^"]|"")+"))$"#);
    form.expect("a valid pattern").is_match(text)
}
