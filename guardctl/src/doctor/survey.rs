//! What the doctor asks of one node.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use guard_client::{Connection, Node, Result};
use indicatif::ProgressBar;
use redis::{InfoDict, Value, cmd};

use crate::policy::{self, Policies};
use crate::scan::Scan;
use crate::snapshot::Snapshot;
use crate::text::Name;

pub struct Survey {
    /// The keys in the selected database, or 0 on a node that was not sampled.
    pub keys: u64,
    pub sample: Vec<Key>,
    pub info: InfoDict,
    pub guard: Option<(Snapshot, Policies)>,
    /// `guard.after-crash`, if the node has that setting and lets this user read it.
    pub after_crash: Option<String>,
}

pub struct Key {
    pub name: Name,
    /// Counted from the start of the run.
    pub expires_in: Option<Duration>,
    /// `None` where `MEMORY USAGE` is not allowed.
    pub bytes: Option<u64>,
    /// How many of the node's keys this one stands for.
    pub weight: f64,
}

impl Survey {
    pub async fn take(
        node: &Node,
        connection: &Connection,
        size: u64,
        start: Instant,
        progress: &ProgressBar,
    ) -> Result<Self> {
        // First, because the server counts the sampling among its hits.
        let info = connection.query(&cmd("INFO")).await?;
        let guard = match connection.has_module().await? {
            true => Some((
                Snapshot::take(node, connection).await?,
                policy::list(connection).await?,
            )),
            false => None,
        };
        let keys: u64 = if size > 0 {
            connection.query(&cmd("DBSIZE")).await?
        } else {
            0
        };
        let mut sample = Vec::new();
        let mut scan = Scan::new(connection, b"", size);
        while let Some(names) = scan.page().await? {
            progress.inc(names.len() as u64);
            sample.extend(measure(connection, names, start).await?);
        }
        let weight = (keys as f64 / sample.len() as f64).max(1.0);
        sample.iter_mut().for_each(|key| key.weight = weight);
        Ok(Survey {
            keys,
            sample,
            info,
            guard,
            after_crash: setting(connection, "guard.after-crash").await,
        })
    }
}

async fn setting(connection: &Connection, name: &str) -> Option<String> {
    let get = cmd("CONFIG").arg("GET").arg(name).take();
    let mut settings: HashMap<String, String> = connection.query(&get).await.ok()?;
    settings.remove(name)
}

async fn measure(connection: &Connection, names: Vec<Vec<u8>>, start: Instant) -> Result<Vec<Key>> {
    let mut pipeline = redis::pipe();
    for name in &names {
        pipeline
            .cmd("PTTL")
            .arg(name)
            .cmd("MEMORY")
            .arg("USAGE")
            .arg(name);
    }
    let replies: Vec<Value> = connection.pipeline(pipeline.ignore_errors()).await?;
    let elapsed = start.elapsed();
    let key = |(name, replies): (Vec<u8>, &[Value])| {
        let expires_in = match replies[0] {
            Value::Int(-1) => None,
            Value::Int(ms @ 0..) => Some(Duration::from_millis(ms as u64) + elapsed),
            // It has just expired or moved, or this user may not read it.
            _ => return None,
        };
        let bytes = if let Value::Int(bytes) = replies[1] {
            Some(bytes as u64)
        } else {
            None
        };
        Some(Key {
            name: Name(name),
            expires_in,
            bytes,
            weight: 1.0,
        })
    };
    Ok(names
        .into_iter()
        .zip(replies.chunks_exact(2))
        .filter_map(key)
        .collect())
}

/// How many of the server's keys these stand for.
pub fn estimate(keys: &[&Key]) -> u64 {
    keys.iter().map(|key| key.weight).sum::<f64>().round() as u64
}
