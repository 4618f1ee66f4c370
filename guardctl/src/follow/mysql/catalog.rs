//! What the catalog says of the rules' tables, and of the tables whose changes cascade to them.
//!
//! The log gives a row by the places of its columns, and this is today's order of them. A row from
//! before an `ALTER TABLE` may be misread, but that statement follows it in the log and purges it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::Origin;
use super::settings::{Settings, quoted};
use super::spelling::{Column, Spelling};
use crate::follow::journal::Journal;
use crate::follow::origin::{Problem, find_column};
use crate::follow::rules::Table;

const TABLE: &str = "SELECT table_schema, table_name, table_type FROM information_schema.tables
    WHERE table_schema = COALESCE(NULLIF(?, ''), DATABASE()) AND table_name = ?";
const COLUMNS: &str = "SELECT column_name, CAST(ordinal_position AS CHAR), data_type, column_type,
        character_set_name, extra
    FROM information_schema.columns WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position";
const PARENTS: &str = "SELECT k.referenced_table_schema, k.referenced_table_name,
        k.referenced_column_name, r.delete_rule, r.update_rule
    FROM information_schema.key_column_usage k JOIN information_schema.referential_constraints r
        USING (constraint_schema, constraint_name, table_name)
    WHERE k.table_schema = ? AND k.table_name = ?";

/// A schema and a table, as the log spells them.
pub type Name = (String, String);

#[derive(Default)]
pub struct Catalog<'a> {
    pub tables: BTreeMap<Name, Watched<'a>>,
    pub problems: Vec<Problem>,
}

/// What a change of one table in the log means.
#[derive(Default)]
pub struct Watched<'a> {
    /// The rules' tables that it is, each with its columns.
    pub rules: Vec<(&'a Table, Vec<Option<Column>>)>,
    pub cascades: Vec<Cascade<'a>>,
}

/// A foreign key by which a change can reach a table of the rules, with no word in the log.
pub struct Cascade<'a> {
    pub to: &'a Table,
    pub on_delete: bool,
    /// The place of the column whose update cascades.
    pub on_update_of: Option<usize>,
}

impl<'a> Watched<'a> {
    pub fn affected(&self) -> impl Iterator<Item = &'a Table> {
        let own = self.rules.iter().map(|(table, _)| *table);
        own.chain(self.cascades.iter().map(|cascade| cascade.to))
    }
}

impl Catalog<'_> {
    pub fn warn_of_cascades(&self, journal: &Journal) {
        for ((_, parent), watched) in &self.tables {
            for Cascade { to, .. } in &watched.cascades {
                let text = format!(
                    "this MySQL does not log cascades, so a delete or a new key in {parent} can purge \
                     all of {to}. MySQL 9.6 logs them"
                );
                journal.say_once("cascade", text);
            }
        }
    }
}

impl<'a> Origin<'a> {
    pub(super) async fn catalog(&mut self, settings: &Settings) -> Result<Catalog<'a>> {
        let mut catalog = Catalog::default();
        for table in &self.job.rules.tables {
            let schema = table.schema.as_deref().unwrap_or_default();
            let found = self.select(TABLE, &[schema, &table.name]).await?.pop();
            let name = match found {
                Some([schema, name, kind]) if kind == "BASE TABLE" => (schema, name),
                _ => {
                    let name = self.missing(table, found.is_some(), &mut catalog).await?;
                    // Should it come to exist, the statement that makes it must be noticed.
                    let unknown = table.columns.iter().map(|_| None).collect();
                    catalog
                        .tables
                        .entry(settings.fold(name))
                        .or_default()
                        .rules
                        .push((table, unknown));
                    continue;
                }
            };
            let columns = self.select(COLUMNS, &[&name.0, &name.1]).await?;
            let bound = table.columns.iter().map(|wanted| {
                let column = self.bind(table, wanted, &columns);
                column
                    .map_err(|problem| catalog.problems.push(problem))
                    .ok()
            });
            let bound = bound.collect();
            catalog
                .tables
                .entry(settings.fold(name.clone()))
                .or_default()
                .rules
                .push((table, bound));
            if !settings.logs_cascades() {
                for (parent, cascade) in self.cascades(table, name, &mut catalog.problems).await? {
                    catalog
                        .tables
                        .entry(settings.fold(parent))
                        .or_default()
                        .cascades
                        .push(cascade);
                }
            }
        }
        Ok(catalog)
    }

    async fn missing(
        &mut self,
        table: &Table,
        is_view: bool,
        catalog: &mut Catalog<'_>,
    ) -> Result<Name> {
        let current = self
            .select::<1>("SELECT DATABASE()", &[])
            .await?
            .concat()
            .concat();
        let schema = table.schema.clone().unwrap_or(current);
        catalog
            .problems
            .push(Problem::in_rules(match (is_view, schema.is_empty()) {
                (true, _) => format!("{table} is a view: follow the tables that it reads"),
                (_, true) => format!(
                    "{table} is in no database: name one in the URL, or write database.table"
                ),
                _ => format!("there is no table {table}, or the user may not SELECT from it"),
            }));
        Ok((schema, table.name.clone()))
    }

    fn bind(
        &self,
        table: &Table,
        wanted: &str,
        columns: &[[String; 6]],
    ) -> Result<Column, Problem> {
        let [_, place, kind, full, charset, extra] =
            find_column(table, wanted, columns, |it| &it[0])?;
        if extra.contains("VIRTUAL") {
            let text =
                format!("{table}.{wanted} is virtual, and so not in the log: make it STORED");
            return Err(Problem::in_rules(text));
        }
        let shown = if charset.is_empty() {
            full.clone()
        } else {
            format!("{full} in {charset}")
        };
        match Spelling::of(kind, full, charset) {
            Some(Spelling::Binary { .. }) if !self.job.accepts_binary => {
                Err(Problem::binary(table, wanted))
            }
            Some(spelling) => Ok(Column {
                index: index_of(place),
                spelling,
            }),
            None => Err(Problem::no_spelling(table, wanted, &shown)),
        }
    }

    /// Every foreign key that acts on the table, or on a table that acts on it.
    async fn cascades(
        &mut self,
        to: &'a Table,
        name: Name,
        problems: &mut Vec<Problem>,
    ) -> Result<Vec<(Name, Cascade<'a>)>> {
        let (mut cascades, mut seen, mut children) =
            (Vec::new(), BTreeSet::from([name.clone()]), vec![name]);
        let acts = |rule: &str| !matches!(rule, "RESTRICT" | "NO ACTION");
        while let Some(child) = children.pop() {
            let keys = self.select(PARENTS, &[&child.0, &child.1]).await?;
            for [schema, table, column, on_delete, on_update] in keys {
                if !acts(&on_delete) && !acts(&on_update) {
                    continue;
                }
                let columns = self.select::<2>(COLUMNS, &[&schema, &table]).await?;
                let place = columns
                    .iter()
                    .find(|[name, _]| name.eq_ignore_ascii_case(&column));
                if place.is_none() {
                    let text = format!(
                        "changes of {table} cascade to {to}, and the user cannot see that table"
                    );
                    let (table, account) = (
                        format!("{}.{}", quoted(&schema), quoted(&table)),
                        self.account().await?,
                    );
                    problems.push(Problem::new(
                        text,
                        [format!("GRANT SELECT ON {table} TO {account}")],
                    ));
                }
                let on_update_of = place
                    .filter(|_| acts(&on_update))
                    .map(|[_, place]| index_of(place));
                let parent = (schema, table);
                children.extend(seen.insert(parent.clone()).then(|| parent.clone()));
                cascades.push((
                    parent,
                    Cascade {
                        to,
                        on_delete: acts(&on_delete),
                        on_update_of,
                    },
                ));
            }
        }
        Ok(cascades)
    }
}

fn index_of(place: &str) -> usize {
    place.parse::<usize>().map_or(usize::MAX, |place| place - 1)
}
