//! What the catalog says of the rules' tables, and what is wrong with them.

use anyhow::Result;
use serde::Deserialize;

use super::Origin;
use crate::follow::origin::{Hides, Problem, digest, find_column, timely};
use crate::follow::rules::Table;

/// Published through its root, a partition could be truncated unseen.
const WHOLE: &str =
    "publish = 'insert, update, delete, truncate', publish_via_partition_root = false";

/// A rule's table.
#[derive(Deserialize)]
pub struct Family {
    /// The table and then its partitions or heirs; none if it does not exist.
    pub members: Vec<Member>,
    columns: Vec<Column>,
    publication_version: Option<String>,
    /// The publication leaves some kind of change out.
    is_narrowed: bool,
}

#[derive(Deserialize)]
pub struct Member {
    pub oid: u32,
    /// Quoted for SQL.
    pub name: String,
    kind: char,
    is_logged: bool,
    is_partition: bool,
    file: u32,
    published_as: Option<u32>,
    has_primary_key: bool,
    /// As `ALTER TABLE … REPLICA IDENTITY` takes it.
    pub identity: String,
    identity_columns: Vec<String>,
}

#[derive(Debug, Deserialize)]
pub struct Column {
    #[expect(
        dead_code,
        reason = "it tells a column from an earlier one of its name"
    )]
    number: i16,
    pub name: String,
    shown: String,
    base: String,
    modifier: i32,
    is_generated: bool,
    #[expect(dead_code, reason = "renaming a label changes rows")]
    labels: Vec<String>,
}

impl Column {
    /// How to read it from the log, if that can be as `gate sync` spells it.
    pub fn form(&self) -> Option<Form> {
        Some(match &self.base[..] {
            // Past its header of 4, the low bits of the modifier are the scale.
            "numeric" if self.modifier >= 4 && (self.modifier - 4) & 0x7ff == 0 => Form::Text,
            "int2" | "int4" | "int8" | "text" | "varchar" | "name" | "citext" | "enum" | "uuid" => {
                Form::Text
            }
            "bytea" => Form::Hex,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Text,
    Hex,
}

impl Member {
    pub fn holds_rows(&self) -> bool {
        self.kind == 'r'
    }
}

impl Family {
    /// Changes whenever rows may have changed with no word in the log.
    pub fn shape(&self) -> u64 {
        let members = self.members.iter();
        let members: Vec<_> = members
            .map(|it| (it.oid, it.file, it.published_as))
            .collect();
        digest((members, &self.columns, &self.publication_version))
    }

    /// The column for each that the rules name.
    pub fn bind(&self, table: &Table, accepts_binary: bool) -> Vec<Result<&Column, Problem>> {
        let bind = |wanted: &String| {
            let column = find_column(table, wanted, &self.columns, |it| &it.name)?;
            match column {
                _ if column.is_generated => Err(Problem::in_rules(format!(
                    "{table}.{wanted} is generated, and so not in the log: use the columns that it is made from"
                ))),
                _ if column.form() == Some(Form::Hex) && !accepts_binary => {
                    Err(Problem::binary(table, wanted))
                }
                _ if column.form().is_some() => Ok(column),
                _ => Err(Problem::no_spelling(table, wanted, &column.shown)),
            }
        };
        table.columns.iter().map(bind).collect()
    }

    /// The members whose updates would lack an old value of a rule, or fail once published.
    pub fn lacking_identity(&self, table: &Table) -> impl Iterator<Item = &Member> {
        let columns = self.bind(table, true).into_iter().flatten();
        let needed: Vec<_> = columns.map(|column| &column.name).collect();
        self.members.iter().filter(move |member| {
            let has = &member.identity_columns;
            let is_enough = !has.is_empty() && needed.iter().all(|name| has.contains(name));
            member.holds_rows() && member.identity != "FULL" && !is_enough
        })
    }

    /// A partition is published with its table.
    pub fn unpublished(&self) -> impl Iterator<Item = &Member> {
        let tables = self
            .members
            .iter()
            .filter(|it| matches!(it.kind, 'r' | 'p') && it.is_logged);
        tables.filter(|member| member.published_as.is_none() && !member.is_partition)
    }

    /// Those that `--setup` cannot cure.
    fn faults(&self, index: usize, table: &Table, accepts_binary: bool) -> Vec<Problem> {
        let hidden = Hides::Table(index);
        let Some(root) = self.members.first() else {
            let text = format!(
                "there is no table {table}; write schema.table if it is not on the search path"
            );
            return vec![Problem::in_rules(text).hiding(hidden)];
        };
        let bound = self.bind(table, accepts_binary).into_iter();
        let mut problems: Vec<_> = bound.filter_map(Result::err).collect();
        for Member {
            name,
            kind,
            is_logged,
            ..
        } in &self.members
        {
            if !matches!(kind, 'r' | 'p') {
                let text = format!(
                    "{name} is not a table of this database: follow the tables that it reads"
                );
                problems.push(Problem::in_rules(text).hiding(hidden));
            } else if !is_logged {
                let cure = format!("ALTER TABLE {name} SET LOGGED");
                problems.push(Problem::new(format!("{name} is unlogged"), [cure]).hiding(hidden));
            }
        }
        if root.kind == 'p' && !root.has_primary_key {
            problems.push(Problem::plain(format!(
                "{table} is partitioned and has no primary key, so once it is published, updates \
                 of each new partition would fail: add a primary key"
            )));
        }
        problems
    }
}

/// A [`Family`] for each table of the rules.
pub struct Catalog(pub Vec<Family>);

impl Origin<'_> {
    pub(super) async fn catalog(&mut self) -> Result<Catalog> {
        let tables = self.job.rules.tables.iter();
        let (schemas, names): (Vec<_>, Vec<_>) = tables
            .map(|it| (it.schema.clone(), it.name.clone()))
            .unzip();
        let query = sqlx::query_scalar(include_str!("tables.sql"));
        let query = query.bind(schemas).bind(names).bind(&self.name);
        let json: String = timely(query.fetch_one(&mut self.sql)).await?;
        Ok(Catalog(serde_json::from_str(&json)?))
    }

    pub(super) fn faults(&self, catalog: &Catalog) -> Vec<Problem> {
        let tables = self.job.rules.tables.iter().zip(&catalog.0).enumerate();
        let faults = |(index, (table, family)): (usize, (&Table, &Family))| {
            family.faults(index, table, self.job.accepts_binary)
        };
        tables.flat_map(faults).collect()
    }

    /// What `--setup` would do to the tables, in order: an identity must come before publishing.
    pub(super) fn gaps(&self, catalog: &Catalog) -> Vec<Problem> {
        let (mut identities, mut publishing) = (Vec::new(), Vec::new());
        for (index, (table, family)) in self.job.rules.tables.iter().zip(&catalog.0).enumerate() {
            for Member { name, .. } in family.lacking_identity(table) {
                let text =
                    format!("the log does not give the old values that the rules need of {name}");
                let cure = format!("ALTER TABLE {name} REPLICA IDENTITY FULL");
                identities.push(Problem::new(text, [cure]));
            }
            if family.is_narrowed {
                let cure = format!("ALTER PUBLICATION {} SET ({WHOLE})", self.name);
                let problem = Problem::new("the publication leaves changes out", [cure]);
                publishing.push(problem.hiding(Hides::Table(index)));
            }
            for member in family.unpublished() {
                let (name, publication) = (&member.name, &self.name);
                let cure = format!("ALTER PUBLICATION {publication} ADD TABLE ONLY {name}");
                let problem = Problem::new(format!("{name} is not published"), [cure]);
                publishing.push(problem.hiding(Hides::Table(index)));
            }
        }
        let gaps = identities.into_iter().chain(publishing);
        gaps.map(Problem::cured_by_setup).collect()
    }
}
