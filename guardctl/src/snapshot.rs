//! One node's counters, gates and followers at one moment.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use guard_client::reply::{Fields, GateInfo};
use guard_client::{Connection, Error, Node, Result};
use redis::{InfoDict, Value, cmd};

use crate::text::{self, Name};

pub struct Snapshot {
    pub taken: Instant,
    pub policies: Vec<Stats>,
    pub gates: Vec<GateInfo>,
    /// `None` if this user may not ask. A replica has none.
    pub followers: Option<Vec<Follower>>,
    pub info: InfoDict,
}

/// One follower in the reply to `GUARD.FOLLOW INFO`.
#[derive(Clone, serde::Serialize)]
pub struct Follower {
    pub name: Name,
    pub state: FollowerState,
    pub delay_ms: u64,
}

/// From the best state to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FollowerState {
    Following,
    Behind,
    Stopped,
}

/// One policy's reply to `GUARD.STATS`.
pub struct Stats {
    pub prefix: Name,
    pub numbers: Numbers,
    pub breaker: Breaker,
    pub slowest: Vec<(Name, u64)>,
    pub most_awaited: Vec<(Name, u64)>,
}

/// From the best state to the worst.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Breaker {
    #[default]
    Off,
    Closed,
    Probing,
    Open,
}

/// The numeric fields of `GUARD.STATS` by name, or sums or rates of them.
#[derive(Clone, Default)]
pub struct Numbers(pub BTreeMap<String, f64>);

impl Snapshot {
    pub async fn take(node: &Node, connection: &Connection) -> Result<Self> {
        // Together, so that a slow node costs one timeout.
        let (stats, info) = (cmd("GUARD.STATS"), cmd("INFO").arg("guard").take());
        let (stats, gates, followers, info) = tokio::try_join!(
            connection.query::<Vec<Fields>>(&stats),
            gates(connection),
            followers(node, connection),
            connection.query(&info)
        )?;
        Ok(Snapshot {
            taken: Instant::now(),
            policies: stats.iter().map(Stats::parse).collect::<Result<_>>()?,
            gates,
            followers,
            info,
        })
    }
}

pub async fn gates(connection: &Connection) -> Result<Vec<GateInfo>> {
    connection.query(cmd("GUARD.GATE").arg("INFO")).await
}

async fn followers(node: &Node, connection: &Connection) -> Result<Option<Vec<Follower>>> {
    if !node.may_hold_entries() {
        return Ok(Some(Vec::new()));
    }
    let info = cmd("GUARD.FOLLOW").arg("INFO").take();
    let maps: Vec<Fields> = match connection.query(&info).await {
        Ok(maps) => maps,
        // Release 0.1.0 lacks the command.
        Err(Error::NoModule { .. }) => Vec::new(),
        Err(error) if error.code() == Some("NOPERM") => return Ok(None),
        Err(error) => return Err(error),
    };
    maps.iter()
        .map(Follower::parse)
        .collect::<Result<_>>()
        .map(Some)
}

impl Follower {
    fn parse(fields: &Fields) -> Result<Self> {
        Ok(Follower {
            name: Name(fields.get("name")?),
            state: match fields.get::<String>("state")?.as_str() {
                "following" => FollowerState::Following,
                "behind" => FollowerState::Behind,
                _ => FollowerState::Stopped,
            },
            delay_ms: fields.get("delay_ms")?,
        })
    }

    pub fn delay(&self) -> Duration {
        Duration::from_millis(self.delay_ms)
    }
}

/// Its state and delay.
impl fmt::Display for Follower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = match self.state {
            FollowerState::Following => "following",
            FollowerState::Behind => "behind",
            FollowerState::Stopped => "stopped",
        };
        write!(f, "{state}, delay {}", text::span(self.delay()))
    }
}

/// The purges whose sweep has not ended, by `INFO guard`.
pub fn purges_pending(info: &InfoDict) -> u64 {
    info.get("guard_purges_pending").unwrap_or(0)
}

impl Stats {
    fn parse(fields: &Fields) -> Result<Self> {
        let numbers = fields.0.iter().filter_map(|(name, value)| match value {
            Value::Int(n) => Some((String::from_utf8_lossy(name).into_owned(), *n as f64)),
            _ => None,
        });
        let keys = |name| -> Result<Vec<(Name, u64)>> {
            let pairs: Vec<(Vec<u8>, u64)> = fields.get(name)?;
            Ok(pairs.into_iter().map(|(key, n)| (Name(key), n)).collect())
        };
        Ok(Stats {
            prefix: Name(fields.get("prefix")?),
            numbers: Numbers(numbers.collect()),
            breaker: match fields.get::<String>("breaker")?.as_str() {
                "closed" => Breaker::Closed,
                "probing" => Breaker::Probing,
                "open" => Breaker::Open,
                _ => Breaker::Off,
            },
            slowest: keys("slowest")?,
            most_awaited: keys("most_awaited")?,
        })
    }
}

/// The fields that count replies, by what became of the read.
pub const SERVED: &[&str] = &["hit", "stale", "refresh", "null_cached"];
pub const MISSED: &[&str] = &["lease", "retry_loading"];
pub const REFUSED: &[&str] = &["retry_failed", "retry_limit", "retry_breaker"];
pub const REJECTED: &[&str] = &["null_gate", "null_invalid"];

impl Numbers {
    pub fn get(&self, name: &str) -> f64 {
        self.0.get(name).copied().unwrap_or(0.0)
    }

    pub fn sum(&self, names: &[&str]) -> f64 {
        names.iter().map(|name| self.get(name)).sum()
    }

    pub fn add(&mut self, other: &Numbers) {
        for (name, n) in &other.0 {
            *self.0.entry(name.clone()).or_default() += n;
        }
    }

    /// Reads of ids that may exist.
    pub fn lookups(&self) -> f64 {
        self.sum(SERVED) + self.sum(MISSED) + self.sum(REFUSED)
    }

    /// All reads, the rejected ones too.
    pub fn reads(&self) -> f64 {
        self.lookups() + self.sum(REJECTED)
    }

    /// The share of lookups that the cache answered.
    pub fn hit_rate(&self) -> Option<f64> {
        (self.lookups() > 0.0).then(|| self.sum(SERVED) / self.lookups())
    }
}
