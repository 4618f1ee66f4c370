//! The check before sealing: a key with a cached value has a row, so the new filter must know it.
//!
//! This catches the wrong table, a query that leaves rows out, and ids spelt unlike the keys.

use anyhow::Result;
use guard_client::reply::{Fields, GateInfo};
use guard_client::{Connection, GateBuild, Node, Target};

use crate::exit::Exit;
use crate::scan::Scan;
use crate::snapshot;
use crate::text::Name;

/// How many of a primary's keys to look through for each value wanted.
const EFFORT: u64 = 1_000;

/// Checks up to `wanted` values of each primary in the build, and returns how many it checked.
pub async fn check(
    target: &Target,
    prefix: &Name,
    build: &mut GateBuild,
    wanted: u64,
) -> Result<u64> {
    let mut checked = 0;
    for node in target.primaries().await? {
        for key in cached_keys(&node, prefix, wanted).await? {
            let id = &key[prefix.0.len()..];
            if build.lacks(id).await? {
                return Err(Exit::Refused.error(format!(
                    "it would reject \"{:.200}\", which has a cached value: the source lacks the id \
                     \"{:.200}\". Mend the source, or delete the key if its row is gone",
                    Name::from(&key[..]),
                    Name::from(id),
                )));
            }
            checked += 1;
        }
    }
    Ok(checked)
}

async fn cached_keys(node: &Node, prefix: &Name, wanted: u64) -> Result<Vec<Vec<u8>>> {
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
        cached.extend(with_values(&connection, keys).await?);
    }
    cached.truncate(wanted as usize);
    Ok(cached)
}

async fn with_values(connection: &Connection, keys: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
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
            cached.push(key);
        }
    }
    Ok(cached)
}
