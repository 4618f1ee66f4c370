//! Sends a batch: its keys, and then its purges.

use std::time::Duration;

use anyhow::Result;
use guard_client::{Connection, Error, Purge};
use redis::{Cmd, ServerError, Value};

use super::Cache;
use crate::follow::batch::{Batch, Scope};
use crate::text::Name;

/// About a quarter of a millisecond of the server's time.
const KEYS_PER_COMMAND: usize = 500;
const MAX_REDIRECTS: usize = 8;
const BUSY_PAUSE: Duration = Duration::from_millis(100);
const BUSY_TRIES: usize = 50;

/// One `GUARD.DEL`.
struct Deletion<'a> {
    keys: &'a [Vec<u8>],
    /// Where a redirect has sent it.
    address: Option<String>,
    is_asking: bool,
}

impl<'a> Deletion<'a> {
    fn of(keys: &'a [Vec<u8>]) -> Self {
        let (address, is_asking) = (None, false);
        Self {
            keys,
            address,
            is_asking,
        }
    }
}

impl Cache<'_> {
    pub async fn apply(&mut self, batch: &Batch) -> Result<()> {
        let is_cluster = self.primaries.iter().any(|it| it.node.is_clustered());
        let size = if is_cluster { 1 } else { KEYS_PER_COMMAND };
        self.delete(batch.keys.chunks(size).map(Deletion::of).collect())
            .await?;

        let scopes = batch.purges.keys().map(|scope| match scope {
            Scope::Prefix(prefix) => Purge::prefix(prefix),
            Scope::Tagged => Purge::tagged(),
        });
        let purges = scopes.chain([Purge::tags(&batch.tags)]);
        let commands: Vec<Cmd> = purges.flat_map(|purge| purge.commands()).collect();
        // A page on one node may meanwhile have been built from an old list on another.
        for _ in 0..if is_cluster { 2 } else { 1 } {
            (self.on_each(async |_, to| purge(&to.connection, &commands).await)).await?;
        }
        for (scope, reason) in &batch.purges {
            let message = format!("purged {scope}: {reason}");
            self.job.journal.say_once("purged", message);
        }
        Ok(())
    }

    async fn delete(&mut self, mut pending: Vec<Deletion<'_>>) -> Result<()> {
        for _ in 0..MAX_REDIRECTS {
            if pending.is_empty() {
                return Ok(());
            }
            let mut shares: Vec<Vec<_>> = self.primaries.iter().map(|_| Vec::new()).collect();
            for deletion in pending.drain(..) {
                match self.route(&deletion) {
                    Some(index) => shares[index].push(deletion),
                    None => self.is_whole = false,
                }
            }
            let refusals =
                self.on_each(async |index, to| send(&to.connection, &shares[index]).await);
            for (keys, refusal) in refusals.await?.into_iter().flatten() {
                self.answer(keys, &refusal, &mut pending)?;
            }
        }
        self.is_whole &= pending.is_empty();
        Ok(())
    }

    fn route(&self, deletion: &Deletion) -> Option<usize> {
        let mut nodes = self.primaries.iter().map(|primary| &primary.node);
        nodes.position(|node| match &deletion.address {
            // With no host, it means the one that we have reached.
            Some(port) if port.starts_with(':') => node.address().ends_with(port),
            Some(address) => node.address() == address,
            None => !node.is_clustered() || node.owns(&deletion.keys[0]),
        })
    }

    fn answer<'k>(
        &mut self,
        keys: &'k [Vec<u8>],
        refusal: &ServerError,
        pending: &mut Vec<Deletion<'k>>,
    ) -> Result<()> {
        let (code, details) = (refusal.code(), refusal.details().unwrap_or_default());
        let is_for_a_key = matches!(code, "WRONGTYPE" | "ERR" | "NOPERM")
            && !details.contains("to run the")
            && !details.starts_with("unknown command");
        match (code, keys) {
            ("MOVED" | "ASK", _) => pending.push(Deletion {
                keys,
                address: details.split(' ').nth(1).map(str::to_owned),
                is_asking: code == "ASK",
            }),
            (_, [key]) if is_for_a_key => {
                let key = Name::from(&key[..key.len().min(200)]);
                let message = format!("passed over the key \"{key}\": {code} {details}");
                self.job.journal.say_once("refused", message);
            }
            _ if is_for_a_key => pending.extend(keys.chunks(1).map(Deletion::of)),
            _ => {
                let refusal = format!("cannot invalidate: {code} {details}");
                return Err(crate::exit::Exit::Redis.error(refusal));
            }
        }
        Ok(())
    }
}

/// Gives those that were refused.
async fn send<'a>(
    to: &Connection,
    deletions: &[Deletion<'a>],
) -> Result<Vec<(&'a [Vec<u8>], ServerError)>, Error> {
    if deletions.is_empty() {
        return Ok(Vec::new());
    }
    let mut pipeline = redis::pipe();
    for deletion in deletions {
        if deletion.is_asking {
            pipeline.cmd("ASKING").ignore();
        }
        pipeline.cmd("GUARD.DEL").arg(deletion.keys);
    }
    let replies: Vec<Value> = to.pipeline(pipeline.ignore_errors()).await?;
    let refused = |(deletion, reply): (&Deletion<'a>, Value)| match reply {
        Value::ServerError(refusal) => Some((deletion.keys, refusal)),
        _ => None,
    };
    Ok(deletions.iter().zip(replies).filter_map(refused).collect())
}

async fn purge(to: &Connection, commands: &[Cmd]) -> Result<(), Error> {
    for command in commands {
        for tries in 1.. {
            match to.query::<()>(command).await {
                Err(error) if error.code() == Some("BUSY") && tries < BUSY_TRIES => {
                    tokio::time::sleep(BUSY_PAUSE).await;
                }
                outcome => {
                    outcome?;
                    break;
                }
            }
        }
    }
    Ok(())
}
