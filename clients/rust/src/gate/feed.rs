//! Streams ids to the filters that judge them, a batch at a time.

use futures_util::future::try_join_all;
use redis::{Cmd, cmd};

use super::command;
use crate::discovery::slot_ranges;
use crate::node::{SLOTS, slot_of};
use crate::{Connection, Node, Result};

/// Small enough that one `ADD` does not hold up the server's readers.
const BATCH_IDS: usize = 2000;
const BATCH_BYTES: usize = 1 << 20;

/// One primary's filter.
#[derive(Debug)]
pub(super) struct Filter {
    pub node: Node,
    pub connection: Connection,
    build: String,
    judges: Vec<bool>,
}

impl Filter {
    pub fn command(&self, subcommand: &str, prefix: &[u8]) -> Cmd {
        command(subcommand, prefix).arg(&self.build).take()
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
        if self.batch.len() >= BATCH_IDS || self.batch_bytes >= BATCH_BYTES {
            self.flush().await?;
        }
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<()> {
        let sends = self.filters.iter().map(|filter| self.send(filter));
        self.new_ids += try_join_all(sends).await?.into_iter().sum::<u64>();
        self.batch.clear();
        self.batch_bytes = 0;
        Ok(())
    }

    async fn send(&self, filter: &Filter) -> Result<u64> {
        let Some((first, _)) = self.batch.first() else {
            return Ok(0);
        };
        let mut add = filter.command("ADD", &self.prefix);
        let mut judged = false;
        for (id, slot) in &self.batch {
            if filter.judges[usize::from(*slot)] {
                add.arg(id.as_slice());
                judged = true;
            }
        }
        if !judged {
            // A build times out without `ADD`s, and a hash tag can put every id on one node.
            add.arg(first.as_slice());
        }
        let new_ids = filter.connection.query(&add).await?;
        Ok(if judged { new_ids } else { 0 })
    }

    fn slot(&self, id: &[u8]) -> u16 {
        if self.filters.iter().any(|filter| filter.node.clustered) {
            slot_of(&[&self.prefix, id].concat())
        } else {
            0
        }
    }
}
