//! `guardctl policy`. Policies are per node, so replicas get them too: one may be promoted.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fmt;

use anyhow::{Context, Result};
use guard_client::reply::Fields;
use guard_client::{Connection, Node};
use redis::{FromRedisValue, Value, cmd};
use serde::Serialize;

use crate::exit::Exit;
use crate::fleet::Fleet;
use crate::output::{Changed, Output, table};
use crate::text::{self, Name};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Replace a prefix's policy, as in: policy set user: TTL 5m MAXLOADS 16
    Set {
        /// '' for the policy that all others inherit from
        prefix: OsString,
        /// TTL, JITTER, STALE, AHEAD, NULLTTL, HOLD, BACKOFF, MATCH, MAXNULLS, MAXLOADS, RATE,
        /// BREAKER or COOLDOWN, each with its value. Start with LITERAL if the prefix only looks like
        /// a pattern
        #[arg(value_name = "OPTION VALUE")]
        options: Vec<OsString>,
        #[command(flatten)]
        save: Save,
    },
    /// Remove a prefix's policy
    Del {
        prefix: OsString,
        #[command(flatten)]
        save: Save,
    },
    /// Show the policies, and which nodes differ
    Show { prefix: Option<OsString> },
}

#[derive(clap::Args)]
pub struct Save {
    /// Also save each node's policies, so that the change outlasts a restart
    #[arg(long)]
    save: bool,
}

impl Command {
    pub async fn run(self, mut fleet: Fleet, output: Output) -> Result<Exit> {
        fleet.discover().await?;
        let (action, subcommand, prefix, options, Save { save }) = match self {
            Command::Show { prefix } => return show(fleet, prefix.map(Name::from), output).await,
            Command::Set {
                prefix,
                options,
                save,
            } => ("set the policy", "SET", prefix, options, save),
            Command::Del { prefix, save } => {
                ("removed the policy", "DEL", prefix, Vec::new(), save)
            }
        };
        let prefix = Name::from(prefix);
        let options: Vec<&[u8]> = options.iter().map(|word| word.as_encoded_bytes()).collect();
        let change = cmd("GUARD.POLICY")
            .arg(subcommand)
            .arg(&prefix.0)
            .arg(options)
            .take();
        let answers = fleet
            .ask(async |_, to| Ok(to.query::<Value>(&change).await? != Value::Int(0)))
            .await;
        let any_changed = !answers.given.is_empty();
        let changed = Changed::new(action, &prefix, answers);
        if save && any_changed {
            let saved = fleet.ask(async |_, node| save_policies(node).await).await;
            if let Ok(changed) = &changed {
                saved
                    .all()
                    .with_context(|| format!("{changed}, but could not save it"))?;
            }
        }
        output.print(&changed?);
        Ok(Exit::Success)
    }
}

async fn save_policies(node: &Connection) -> guard_client::Result<()> {
    match node.query(cmd("GUARD.POLICY").arg("SAVE")).await {
        // After MODULE LOAD the configuration needs a `loadmodule` line too.
        Err(error) if error.code() == Some("NOCONFIG") => {
            node.query(cmd("CONFIG").arg("REWRITE")).await
        }
        saved => saved,
    }
}

type Options = BTreeMap<Name, Name>;

/// One node's policies, by prefix.
pub type Policies = BTreeMap<Name, Options>;

pub async fn list(connection: &Connection) -> guard_client::Result<Policies> {
    let policies: Fields = connection.query(cmd("GUARD.POLICY").arg("LIST")).await?;
    let parse = |(prefix, options)| {
        let options = Fields::from_redis_value(options)?.0.into_iter();
        let options =
            options.map(|(name, value)| Ok((Name(name), Name(Vec::from_redis_value(value)?))));
        Ok((
            Name(prefix),
            options.collect::<Result<_, redis::ParsingError>>()?,
        ))
    };
    let parsed: Result<_, redis::ParsingError> = policies.0.into_iter().map(parse).collect();
    parsed.map_err(|error| guard_client::Error::Protocol(error.to_string()))
}

/// One prefix's policy across the nodes.
#[derive(Serialize)]
pub struct Policy {
    pub prefix: Name,
    /// The most common first. More than one means that nodes differ.
    pub versions: Vec<Version>,
}

#[derive(Serialize)]
pub struct Version {
    /// `None` on nodes that lack the policy.
    options: Option<Options>,
    nodes: Vec<String>,
}

pub fn compare<'a>(nodes: impl Iterator<Item = (&'a Node, &'a Policies)> + Clone) -> Vec<Policy> {
    let prefixes: BTreeSet<&Name> = nodes
        .clone()
        .flat_map(|(_, policies)| policies.keys())
        .collect();
    let across_nodes = |prefix: &Name| {
        let mut holders = BTreeMap::<_, Vec<_>>::new();
        for (node, policies) in nodes.clone() {
            holders
                .entry(policies.get(prefix).cloned())
                .or_default()
                .push(node.address().to_owned());
        }
        let mut versions: Vec<_> = holders
            .into_iter()
            .map(|(options, nodes)| Version { options, nodes })
            .collect();
        versions.sort_by_key(|version| std::cmp::Reverse(version.nodes.len()));
        Policy {
            prefix: prefix.clone(),
            versions,
        }
    };
    prefixes.into_iter().map(across_nodes).collect()
}

#[derive(Serialize)]
struct Report {
    policies: Vec<Policy>,
    differ: bool,
}

async fn show(mut fleet: Fleet, prefix: Option<Name>, output: Output) -> Result<Exit> {
    let answers = fleet
        .ask(async |_, connection| list(connection).await)
        .await
        .some()?;
    let mut policies = compare(
        answers
            .given
            .iter()
            .map(|(node, policies)| (node, policies)),
    );
    policies.retain(|policy| {
        prefix
            .as_ref()
            .is_none_or(|prefix| *prefix == policy.prefix)
    });
    let missing = prefix.is_some() && policies.is_empty();
    let differ = policies.iter().any(|policy| policy.versions.len() > 1);
    output.print(&Report { policies, differ });
    answers.all()?;
    Ok(Exit::findings_if(differ || missing))
}

impl Policy {
    fn rows(&self) -> impl Iterator<Item = [String; 3]> {
        self.versions.iter().map(|Version { options, nodes }| {
            let words = |options: &Options| {
                options
                    .iter()
                    .map(|(name, value)| format!("{name} {value}"))
                    .collect::<Vec<_>>()
                    .join(" ")
            };
            let nodes = match self.versions.len() {
                1 => format!("all ({})", text::count(nodes.len() as u64)),
                _ => nodes.join(" "),
            };
            [
                format!("\"{}\"", self.prefix),
                options.as_ref().map_or("(no policy)".to_owned(), words),
                nodes,
            ]
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.policies.is_empty() {
            return f.write_str("no policies");
        }
        f.write_str(&table(
            ["PREFIX", "POLICY", "NODES"],
            self.policies.iter().flat_map(Policy::rows),
        ))?;
        if self.differ {
            f.write_str(
                "\nThe nodes differ. `guardctl policy set` gives them all the same policy.",
            )?;
        }
        Ok(())
    }
}
