//! Streams ids to the filters that judge them, a batch at a time.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use redis::{Cmd, FromRedisValue, cmd};

use super::command;
use crate::discovery::slot_ranges;
use crate::node::{SLOTS, slot_of};
use crate::reply::GateInfo;
use crate::{Connection, Error, Node, Result};

/// Small enough that one `ADD` does not hold up the server's readers.
const BATCH_IDS: usize = 2000;
const BATCH_BYTES: usize = 1 << 20;
/// The server ends a build that has had no `ADD` for five minutes.
const BATCH_AGE: Duration = Duration::from_secs(60);

/// One primary's filter.
#[derive(Debug)]
pub(super) struct Filter {
    pub node: Node,
    connection: Connection,
    build: String,
    judges: Vec<bool>,
}

impl Filter {
    pub fn command(&self, subcommand: &str, prefix: &[u8]) -> Cmd {
        command(subcommand, prefix).arg(&self.build).take()
    }

    /// Reconnects once, since a server's idle `timeout` closes the connection of a slow build.
    /// The build's id keeps a repeat from reaching another filter.
    async fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T> {
        match self.connection.query(command).await {
            Err(Error::Redis { cause, .. }) if cause.is_connection_dropped() => {
                self.connection = self.node.connect().await?;
                self.connection.query(command).await
            }
            outcome => outcome,
        }
    }

    /// Sends those of the ids that it judges, and returns how many were new.
    async fn add(&mut self, prefix: &[u8], batch: &[(Vec<u8>, u16)]) -> Result<u64> {
        let Some((first, _)) = batch.first() else {
            return Ok(0);
        };
        let mut add = self.command("ADD", prefix);
        let mut judged = false;
        for (id, slot) in batch {
            if self.judges[usize::from(*slot)] {
                add.arg(id.as_slice());
                judged = true;
            }
        }
        if !judged {
            // A build times out without `ADD`s, and a hash tag can put every id on one node.
            add.arg(first.as_slice());
        }
        let new_ids = self.query(&add).await?;
        Ok(if judged { new_ids } else { 0 })
    }

    pub async fn seal(&mut self, prefix: &[u8]) -> Result<()> {
        match self.query(&self.command("SEAL", prefix)).await {
            // A repeat is refused if only the first one's reply was lost.
            Err(error) if error.code() == Some("NOBUILD") && self.is_sealed(prefix).await => Ok(()),
            outcome => outcome,
        }
    }

    async fn is_sealed(&mut self, prefix: &[u8]) -> bool {
        let info: Result<Option<GateInfo>> = self.query(&command("INFO", prefix)).await;
        matches!(info, Ok(Some(info)) if info.build.as_ref() == Some(&self.build))
    }
}

#[derive(Debug, Default)]
pub(super) struct Feed {
    pub prefix: Vec<u8>,
    pub filters: Vec<Filter>,
    pub new_ids: u64,
    /// Ids and their slots. They stay until acknowledged, so a failed flush loses none.
    batch: Vec<(Vec<u8>, u16)>,
    batch_bytes: usize,
    batch_began: Option<Instant>,
}

impl Feed {
    pub fn new(prefix: &[u8]) -> Self {
        Self {
            prefix: prefix.to_vec(),
            ..Self::default()
        }
    }

    pub fn include(&mut self, node: Node, connection: Connection, build: String) {
        self.filters.push(Filter {
            node,
            connection,
            build,
            judges: vec![true; SLOTS.into()],
        });
    }

    /// Narrows each filter's ids to its node's slots. Only the node's own word, given after
    /// `BEGIN`, covers every slot that the filter judges: another node's view may be behind.
    pub async fn learn_slots(&mut self) -> Result<()> {
        for filter in self.filters.iter_mut().filter(|f| f.node.clustered) {
            let own_id: String = filter.connection.query(cmd("CLUSTER").arg("MYID")).await?;
            for range in slot_ranges(&filter.connection).await? {
                for slot in range.slots {
                    filter.judges[usize::from(slot)] = range.owner_id == own_id;
                }
            }
        }
        Ok(())
    }

    pub async fn add(&mut self, id: &[u8]) -> Result<()> {
        self.batch.push((id.to_vec(), self.slot(id)));
        self.batch_bytes += id.len();
        let is_old = self.batch_began.get_or_insert_with(Instant::now).elapsed() >= BATCH_AGE;
        if self.batch.len() >= BATCH_IDS || self.batch_bytes >= BATCH_BYTES || is_old {
            self.flush().await?;
        }
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<()> {
        let sends = (self.filters.iter_mut()).map(|filter| filter.add(&self.prefix, &self.batch));
        self.new_ids += try_join_all(sends).await?.into_iter().sum::<u64>();
        self.batch.clear();
        (self.batch_bytes, self.batch_began) = (0, None);
        Ok(())
    }

    fn slot(&self, id: &[u8]) -> u16 {
        if self.filters.iter().any(|filter| filter.node.clustered) {
            slot_of(&[&self.prefix, id].concat())
        } else {
            0
        }
    }
}
