//! The check before sealing: a key with a cached value has a row, so the new filter must know it.
//!
//! This catches the wrong table, a query that leaves rows out, and ids spelt unlike the keys.

use std::fmt;

use anyhow::Result;
use guard_client::reply::{Fields, GateInfo};
use guard_client::{Connection, Node, Target};

use super::top_up::SharedBuild;
use crate::exit::Exit;
use crate::scan::Scan;
use crate::snapshot;
use crate::text::{self, Name};

/// How many of a primary's keys to look through for each value wanted.
const EFFORT: u64 = 1_000;

/// A key with a cached value.
#[derive(Debug)]
pub struct Cached {
    pub node: Node,
    pub key: Name,
    /// Not written by Guard, so perhaps no cache entry at all.
    pub is_plain: bool,
}

/// Why a build was refused: the values that its filter would reject, of which there is at least one.
#[derive(Debug)]
pub struct Unlisted {
    pub values: Vec<Cached>,
    pub checked: u64,
}

/// Checks up to `wanted` values of each primary in the build, and returns how many it checked.
pub async fn check(
    target: &Target,
    prefix: &Name,
    build: &SharedBuild<'_>,
    wanted: u64,
) -> Result<u64> {
    let (mut values, mut checked) = (Vec::new(), 0);
    for node in target.primaries().await? {
        for cached in cached_keys(&node, prefix, wanted).await? {
            let id = &cached.key.0[prefix.0.len()..];
            if build.lock().await.lacks(id).await? {
                values.push(cached);
            }
            checked += 1;
        }
    }
    let Some(Cached { key, .. }) = values.first() else {
        return Ok(checked);
    };
    let refusal = Exit::Refused.error(format!(
        "\"{key:.200}\" has a cached value, but the source lacks the id \"{:.200}\". Mend the \
         source, give --id if the key joins several values, or delete the key if its row is gone",
        Name::from(&key.0[prefix.0.len()..]),
    ));
    Err(refusal.context(Unlisted { values, checked }))
}

impl fmt::Display for Unlisted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let checked = text::counted(self.checked, "cached value", "cached values");
        write!(f, "it would reject {} of {checked}", self.values.len())
    }
}

async fn cached_keys(node: &Node, prefix: &Name, wanted: u64) -> Result<Vec<Cached>> {
    let connection = node.connect().await?;
    let mut inner_gates = snapshot::gates(&connection).await?;
    let is_building = |gate: &GateInfo| gate.prefix == prefix.0 && gate.building.is_some();
    if !inner_gates.iter().any(is_building) {
        return Ok(Vec::new());
    }
    inner_gates.retain(|gate| gate.prefix.len() > prefix.0.len());
    let mut scan = Scan::new(&connection, &prefix.0, wanted.saturating_mul(EFFORT));
    let mut cached = Vec::new();
    while (cached.len() as u64) < wanted
        && let Some(mut keys) = scan.page().await?
    {
        keys.retain(|key| !inner_gates.iter().any(|gate| key.starts_with(&gate.prefix)));
        cached.extend(with_values(node, &connection, keys).await?);
    }
    cached.truncate(wanted as usize);
    Ok(cached)
}

async fn with_values(
    node: &Node,
    connection: &Connection,
    keys: Vec<Vec<u8>>,
) -> Result<Vec<Cached>> {
    let mut cached = Vec::new();
    let explain = async |key: &Vec<u8>| {
        connection
            .query::<Fields>(redis::cmd("GUARD.EXPLAIN").arg(key))
            .await
    };
    let replies = futures_util::future::join_all(keys.iter().map(explain)).await;
    for (key, reply) in keys.into_iter().zip(replies) {
        let state: String = match reply {
            Ok(fields) => fields.get("state")?,
            // No gate judges a key that is not a string, or that has just moved away.
            Err(error) if matches!(error.code(), Some("WRONGTYPE" | "MOVED" | "ASK")) => continue,
            Err(error) => return Err(error.into()),
        };
        if matches!(state.as_str(), "fresh" | "stale" | "plain") {
            cached.push(Cached {
                node: node.clone(),
                key: Name(key),
                is_plain: state == "plain",
            });
        }
    }
    Ok(cached)
}
