//! The invalidations that a stretch of the log calls for.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::fmt;
use std::time::{Duration, Instant};

use super::rules::{Kind, Rules, Table};
use crate::spelling::{Cell, Template};

/// Small enough that no batch pauses Redis, or takes memory to speak of.
const FULL_AT_NAMES: usize = 4_000;
const FULL_AT_BYTES: usize = 1 << 20;
const PROBE_EVERY: Duration = Duration::from_millis(250);

/// All that a rule can name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Prefix(String),
    Tagged,
}

#[derive(Default)]
pub struct Batch {
    pub keys: Vec<Vec<u8>>,
    pub tags: HashSet<Vec<u8>>,
    /// Each with its reason.
    pub purges: BTreeMap<Scope, String>,
    bytes: usize,
    /// Where to go on from, once it has been sent.
    pub position: Option<Position>,
    /// It and the batches before it cover every commit before this.
    pub complete_at: Option<Instant>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.tags.is_empty() && self.purges.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.keys.len() + self.tags.len() >= FULL_AT_NAMES || self.bytes >= FULL_AT_BYTES
    }

    /// A row as it was and as it is. An insert or a delete has only one of them.
    pub fn change(&mut self, table: &Table, old: Option<&[Cell]>, new: Option<&[Cell]>) {
        for (kind, template) in &table.templates {
            let new_names = new.map(|row| template.spell(b"", row));
            let old_names = old
                .filter(|_| old != new)
                .map(|row| template.spell(b"", row));
            let old_names = old_names.filter(|names| Some(names) != new_names.as_ref());
            for names in old_names.into_iter().chain(new_names) {
                match names {
                    Some(names) => names.into_iter().for_each(|name| self.add(*kind, name)),
                    None => self.purge_rule(*kind, template, || {
                        format!("the log lacks a value of a changed row of {table}")
                    }),
                }
            }
        }
    }

    pub fn purge(&mut self, table: &Table, reason: impl fmt::Display) {
        for (kind, template) in &table.templates {
            self.purge_rule(*kind, template, || reason.to_string());
        }
    }

    pub fn purge_all(&mut self, rules: &Rules, reason: &str) {
        (rules.tables.iter()).for_each(|table| self.purge(table, reason));
    }

    pub fn append(&mut self, other: Self) {
        self.keys.extend(other.keys);
        self.tags.extend(other.tags);
        self.purges.extend(other.purges);
        self.bytes += other.bytes;
    }

    fn add(&mut self, kind: Kind, name: Vec<u8>) {
        self.bytes += name.len();
        match kind {
            Kind::Key => self.keys.push(name),
            Kind::Tag => _ = self.tags.insert(name),
        }
    }

    fn purge_rule(&mut self, kind: Kind, template: &Template, reason: impl FnOnce() -> String) {
        let scope = match kind {
            Kind::Key => Scope::Prefix(template.prefix().to_owned()),
            Kind::Tag => Scope::Tagged,
        };
        self.purges.entry(scope).or_insert_with(reason);
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Prefix(prefix) => write!(f, "the prefix \"{prefix}\""),
            Self::Tagged => f.write_str("every tagged entry"),
        }
    }
}

/// A place in the log, between two transactions.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// It grows with the log: PostgreSQL's LSN, or the number of MySQL's transactions.
    pub order: u64,
    /// Digests of all that the log does not tell of: the rules and the server, then each table.
    pub shape: Vec<u64>,
    /// MySQL's set of transactions.
    pub detail: String,
}

impl Position {
    pub fn parse(text: &[u8]) -> Option<Self> {
        let (numbers, detail) = str::from_utf8(text).ok()?.split_once(';')?;
        let mut numbers = numbers
            .split(' ')
            .map(|it| u64::from_str_radix(it, 16).ok());
        Some(Self {
            order: numbers.next()??,
            shape: numbers.collect::<Option<_>>()?,
            detail: detail.to_owned(),
        })
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.order)?;
        self.shape
            .iter()
            .try_for_each(|digest| write!(f, " {digest:x}"))?;
        write!(f, ";{}", self.detail)
    }
}

/// Where the log ended at recent moments. That gives the delay with no clock but ours.
pub struct Probes<T> {
    ends: VecDeque<(Instant, T)>,
    pub due: Instant,
}

impl<T> Probes<T> {
    pub fn new() -> Self {
        let (ends, due) = (VecDeque::new(), Instant::now());
        Self { ends, due }
    }

    pub fn add(&mut self, asked_at: Instant, end: T) {
        self.ends.push_back((asked_at, end));
        self.due = Instant::now() + PROBE_EVERY;
    }

    /// The latest of those moments whose end has been reached since the last call.
    pub fn reached(&mut self, is_reached: impl Fn(&T) -> bool) -> Option<Instant> {
        let count = self.ends.iter().take_while(|it| is_reached(&it.1)).count();
        self.ends.drain(..count).next_back().map(|(at, _)| at)
    }
}
