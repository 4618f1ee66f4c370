//! Invalidates the rows that are new to a top-up, as their writers should have.
//!
//! An id that was read before its insert may have a NULL marker, or a load that will store one.
//! Either hides the row whatever the gate says. A cached value hides nothing and stays, so that a
//! watcher that starts does not empty the cache of its newest rows.

use std::hash::{BuildHasher, RandomState};

use anyhow::Result;
use guard_client::reply::Fields;
use guard_client::{Connection, Node};
use redis::{FromRedisValue, ServerError, Value};

use crate::text::Name;

/// The rest wait for the next round, so that a bulk insert cannot make a round overdue.
const MOST_KEYS_A_ROUND: usize = 150_000;

#[derive(Default)]
pub struct Arrivals {
    hasher: RandomState,
    /// Hashes of the ids that the last whole round selected and had dealt with, in order.
    known: Vec<u64>,
    /// Why the server first refused for good, as it does a user who may only build gates.
    pub refusal: Option<String>,
}

#[derive(Default)]
pub struct Round {
    known: Vec<u64>,
    keys_tried: usize,
}

impl Arrivals {
    /// Invalidates those of a round's ids that the round before did not select.
    pub async fn invalidate(
        &mut self,
        round: &mut Round,
        primaries: &[Node],
        prefix: &Name,
        ids: &[Vec<u8>],
    ) -> Result<()> {
        let mut shares = vec![Vec::new(); primaries.len()];
        for id in ids {
            let hash = self.hasher.hash_one(&id[..]);
            if self.known.binary_search(&hash).is_ok() {
                round.known.push(hash);
            } else if round.keys_tried < MOST_KEYS_A_ROUND {
                round.keys_tried += 1;
                let key = [&prefix.0[..], id].concat();
                let serves = |node: &Node| !node.is_clustered() || node.owns(&key);
                if let Some(owner) = primaries.iter().position(serves) {
                    shares[owner].push((key, hash));
                }
            }
        }
        for (node, share) in primaries.iter().zip(shares) {
            if !share.is_empty() {
                let connection = node.connect().await?;
                self.invalidate_on(&connection, share, round).await?;
            }
        }
        Ok(())
    }

    pub fn end(&mut self, round: Round) {
        self.known = round.known;
        self.known.sort_unstable();
    }

    async fn invalidate_on(
        &mut self,
        connection: &Connection,
        keys: Vec<(Vec<u8>, u64)>,
        round: &mut Round,
    ) -> Result<()> {
        let explained = ask_of_each(connection, "GUARD.EXPLAIN", &keys).await?;
        let mut valueless = Vec::new();
        for ((key, hash), reply) in keys.into_iter().zip(explained) {
            match reply {
                Value::ServerError(refusal) => {
                    round.known.extend(self.is_final(&refusal).then_some(hash));
                }
                fields => match &*Fields::from_redis_value(fields)?.get::<String>("state")? {
                    "fresh" | "stale" | "plain" => round.known.push(hash),
                    _ => valueless.push((key, hash)),
                },
            }
        }
        let deleted = ask_of_each(connection, "GUARD.DEL", &valueless).await?;
        for ((_, hash), reply) in valueless.into_iter().zip(deleted) {
            if !matches!(reply, Value::ServerError(refusal) if !self.is_final(&refusal)) {
                round.known.push(hash);
            }
        }
        Ok(())
    }

    /// Whether it is no use to ask again in the next round, as it is while a slot moves.
    fn is_final(&mut self, refusal: &ServerError) -> bool {
        let (code, details) = (refusal.code(), refusal.details().unwrap_or_default());
        let is_denied = matches!(code, "NOPERM" | "ERR");
        if is_denied {
            self.refusal
                .get_or_insert_with(|| format!("{code} {details}"));
        }
        is_denied || code == "WRONGTYPE"
    }
}

/// One command a key, since keys differ in their slots and in what is refused.
async fn ask_of_each(
    connection: &Connection,
    command: &str,
    keys: &[(Vec<u8>, u64)],
) -> Result<Vec<Value>> {
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    let mut pipeline = redis::pipe();
    for (key, _) in keys {
        pipeline.cmd(command).arg(key);
    }
    Ok(connection.pipeline(pipeline.ignore_errors()).await?)
}
