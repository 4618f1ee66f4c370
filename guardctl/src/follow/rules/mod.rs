//! Which keys and tags stand for the rows of which tables.

mod file;

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::spelling::{Spellings, Template};

/// The server's limits for a follower.
const MAX_PREFIX_BYTES: usize = 256;
const MAX_PREFIXES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Key,
    Tag,
}

#[derive(Debug, Default)]
pub struct Rules {
    /// In order of name, so that the order of the arguments does not matter.
    pub tables: Vec<Table>,
}

#[derive(Debug, Default)]
pub struct Table {
    pub schema: Option<String>,
    pub name: String,
    /// Those that its templates name. A row is one `Cell` for each.
    pub columns: Vec<String>,
    pub templates: Vec<(Kind, Template)>,
}

/// A rule as it was written.
struct Written {
    table: String,
    kind: Kind,
    template: String,
}

impl Rules {
    pub fn read(
        keys: &[String],
        tags: &[String],
        file: Option<&Path>,
        spellings: Spellings,
    ) -> Result<Self> {
        let mut written = match file {
            Some(path) => file::read(path).with_context(|| path.display().to_string())?,
            None => Vec::new(),
        };
        for (kind, arguments) in [(Kind::Key, keys), (Kind::Tag, tags)] {
            for argument in arguments {
                let (table, template) = argument.split_once('=').with_context(|| {
                    format!("the rule \"{argument}\" has no table: write it as 'users=user:{{id}}'")
                })?;
                let (table, template) = (table.trim().to_owned(), template.trim().to_owned());
                written.push(Written {
                    table,
                    kind,
                    template,
                });
            }
        }
        ensure!(
            !written.is_empty(),
            "there are no rules: give --key 'users=user:{{id}}', --tag or --rules"
        );
        written.sort_by_key(|rule| (rule.table.clone(), rule.template.clone()));
        let mut rules = Self::default();
        for rule in &written {
            let context = || format!("the rule \"{}={}\"", rule.table, rule.template);
            rules.add(rule, spellings).with_context(context)?;
        }
        ensure!(
            rules.prefixes().len() <= MAX_PREFIXES,
            "the rules have over {MAX_PREFIXES} prefixes: share them between two followers"
        );
        Ok(rules)
    }

    fn add(&mut self, rule: &Written, spellings: Spellings) -> Result<()> {
        let unquoted = |name: &str| name.trim_matches(['"', '`']).to_owned();
        let (schema, name) = match rule.table.split_once('.') {
            Some((schema, name)) => (Some(unquoted(schema)), unquoted(name)),
            None => (None, unquoted(&rule.table)),
        };
        ensure!(!name.is_empty(), "it names no table");
        let is_it = |table: &Table| table.schema == schema && table.name == name;
        let index = self.tables.iter().position(is_it).unwrap_or_else(|| {
            self.tables.push(Table {
                schema,
                name,
                ..Table::default()
            });
            self.tables.len() - 1
        });
        let table = &mut self.tables[index];
        let template = Template::parse(&rule.template, &mut table.columns, spellings)?;
        ensure!(
            rule.kind == Kind::Tag || (1..=MAX_PREFIX_BYTES).contains(&template.prefix().len()),
            "a key starts with its prefix, 1 to {MAX_PREFIX_BYTES} bytes of text, as in user:{{id}}"
        );
        let rule = (rule.kind, template);
        if !table.templates.contains(&rule) {
            table.templates.push(rule);
        }
        Ok(())
    }

    pub fn has_tags(&self) -> bool {
        let mut templates = self.tables.iter().flat_map(|table| &table.templates);
        templates.any(|(kind, _)| *kind == Kind::Tag)
    }

    pub fn prefixes(&self) -> BTreeSet<&str> {
        let templates = self.tables.iter().flat_map(|table| &table.templates);
        let keys = templates.filter(|(kind, _)| *kind == Kind::Key);
        keys.map(|(_, template)| template.prefix()).collect()
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.schema {
            Some(schema) => write!(f, "{schema}.{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}
