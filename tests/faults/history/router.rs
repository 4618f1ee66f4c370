//! A client that finds the primary for a key, and tells which node answered and when.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Instant;

use guard_testkit::{Connection, Reply, Sentinels, wait_for_some};
use redis::RedisResult;

use super::check::Call;

/// The ports of the servers, and of the Sentinel that knows their primary if there is one.
#[derive(Clone)]
pub struct Topology {
    pub nodes: Vec<u16>,
    pub sentinel: Option<u16>,
}

pub struct Router {
    topology: Topology,
    connections: HashMap<u16, Connection>,
    /// Where each key was last served.
    homes: HashMap<String, u16>,
    guesses: usize,
}

impl Router {
    pub fn new(topology: Topology) -> Self {
        Self {
            topology,
            connections: HashMap::new(),
            homes: HashMap::new(),
            guesses: 0,
        }
    }

    /// Sends a pipeline until some node serves its first command, which is about `key`.
    pub fn run(&mut self, key: &str, commands: &[&str]) -> (Call, Vec<Reply>) {
        let mut asked = None;
        wait_for_some(commands[0], || {
            let asking = asked.is_some();
            let node = asked
                .take()
                .or(self.homes.get(key).copied())
                .or_else(|| self.guess())?;
            let sent = Instant::now();
            let Some(replies) = self.send(node, asking, commands) else {
                self.homes.remove(key);
                return None;
            };
            let redirect = || replies[0].error().rsplit(':').next()?.parse().ok();
            match replies[0].status().as_str() {
                "ASK" => asked = redirect(),
                "MOVED" => _ = self.homes.insert(key.to_owned(), redirect()?),
                "READONLY" | "CLUSTERDOWN" | "TRYAGAIN" | "UNBLOCKED" | "LOADING" => {
                    _ = self.homes.remove(key)
                }
                _ => {
                    assert!(!replies[0].is_error(), "{}: {}", commands[0], replies[0]);
                    if !asking {
                        self.homes.insert(key.to_owned(), node);
                    }
                    return Some((
                        Call {
                            node,
                            sent,
                            answered: Instant::now(),
                        },
                        replies,
                    ));
                }
            }
            None
        })
    }

    /// Sends a pipeline to one node. None if the connection breaks.
    pub fn send(&mut self, node: u16, asking: bool, commands: &[&str]) -> Option<Vec<Reply>> {
        let outcome = self.try_send(node, asking, commands);
        if let Err(error) = &outcome {
            assert!(!error.is_timeout(), "{} hung on node {node}", commands[0]);
            self.disconnect(node);
        }
        outcome.ok()
    }

    /// The node that served the key no longer does.
    pub fn forget(&mut self, key: &str) {
        self.homes.remove(key);
    }

    pub fn disconnect(&mut self, node: u16) {
        self.connections.remove(&node);
    }

    fn try_send(&mut self, node: u16, asking: bool, commands: &[&str]) -> RedisResult<Vec<Reply>> {
        let connection = match self.connections.entry(node) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(closed) => closed.insert(Connection::open(node)?),
        };
        if asking {
            connection.try_run("ASKING")?;
        }
        connection.try_pipeline(commands)
    }

    fn guess(&mut self) -> Option<u16> {
        let Some(sentinel) = self.topology.sentinel else {
            self.guesses += 1;
            return Some(self.topology.nodes[self.guesses % self.topology.nodes.len()]);
        };
        let question = format!("SENTINEL GET-MASTER-ADDR-BY-NAME {}", Sentinels::SERVICE);
        Some(self.send(sentinel, false, &[&question])?[0][1].int() as u16)
    }
}
