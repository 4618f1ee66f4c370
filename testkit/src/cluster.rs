//! A Cluster of three primaries, with or without a replica each.

use crate::{Builder, Reply, Server, wait_for_some, wait_until};

const SLOT_RANGES: [&str; 3] = ["0 5460", "5461 10922", "10923 16383"];

/// Nodes 0 to 2 start as the primaries; node `n + 3`, if there is one, as the replica of node `n`.
/// Methods name a node by its index.
pub struct Cluster {
    pub nodes: Vec<Server>,
}

impl Cluster {
    /// Three primaries.
    pub fn start() -> Self {
        Self::start_with(&Server::builder(), false)
    }

    /// Three primaries and three replicas.
    pub fn with_replicas() -> Self {
        Self::start_with(&Server::builder().config("cluster-node-timeout 3000"), true)
    }

    /// Starts every node from `builder`, and waits until all agree on the slots.
    pub fn start_with(builder: &Builder, replicas: bool) -> Self {
        // A replica shows in CLUSTER SLOTS only once its primary has sent it something.
        let builder = builder
            .clone()
            .config("cluster-enabled yes\nrepl-ping-replica-period 1");
        let builder =
            builder.config("cluster-allow-replica-migration no\ncluster-replica-validity-factor 0");
        let size = if replicas { 6 } else { 3 };
        let cluster = Self {
            nodes: (0..size).map(|_| builder.start()).collect(),
        };
        for (index, node) in cluster.nodes.iter().enumerate() {
            node.ok(format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            if let Some(range) = SLOT_RANGES.get(index) {
                node.ok(format!("CLUSTER ADDSLOTSRANGE {range}"));
            }
            for other in &cluster.nodes[..index] {
                node.ok(format!(
                    "CLUSTER MEET 127.0.0.1 {} {}",
                    other.port(),
                    other.bus_port.number()
                ));
            }
        }
        for (primary, replica) in cluster.nodes[3..].iter().enumerate() {
            let replicate = format!("CLUSTER REPLICATE {}", cluster.id(primary));
            wait_until("a replica to meet its primary", || {
                replica.run(&replicate) == "OK"
            });
        }
        for (primary, replica) in cluster.nodes[3..].iter().enumerate() {
            replica.catch_up_with(&cluster.nodes[primary]);
        }
        cluster.wait_until_all(|node| {
            let ranges = node.run("CLUSTER SLOTS");
            is_up(node)
                && ranges
                    .items()
                    .iter()
                    .all(|range| range.items().len() == 2 + size / 3)
        });
        cluster
    }

    /// The URL of every node.
    pub fn urls(&self) -> Vec<String> {
        self.nodes.iter().map(Server::url).collect()
    }

    /// A node's name in `CLUSTER` commands.
    pub fn id(&self, node: usize) -> String {
        self.nodes[node].run("CLUSTER MYID").to_string()
    }

    pub fn slot(&self, key: &str) -> u16 {
        self.any_node().run(["CLUSTER", "KEYSLOT", key]).int() as u16
    }

    /// The node that serves a slot.
    pub fn owner(&self, slot: u16) -> usize {
        let port = wait_for_some("the slot to have an owner", || {
            owner_port(self.any_node(), slot)
        });
        self.nodes
            .iter()
            .position(|node| node.port() == port)
            .expect("a known node")
    }

    /// The primary that serves a key.
    pub fn node_for(&self, key: &str) -> &Server {
        &self.nodes[self.owner(self.slot(key))]
    }

    /// Marks a slot as migrating to a node. Its keys stay where they are.
    pub fn begin_move(&self, slot: u16, to: usize) {
        let from = self.owner(slot);
        self.nodes[to].ok(format!(
            "CLUSTER SETSLOT {slot} IMPORTING {}",
            self.id(from)
        ));
        self.nodes[from].ok(format!("CLUSTER SETSLOT {slot} MIGRATING {}", self.id(to)));
    }

    /// Moves a migrating slot's keys, and then hands the slot over.
    pub fn finish_move(&self, slot: u16, to: usize) {
        let from = self.owner(slot);
        let mut source = self.nodes[from].connect();
        let migrate = format!(
            "MIGRATE 127.0.0.1 {}  0 60000 REPLACE KEYS",
            self.nodes[to].port()
        );
        wait_until("the slot to empty", || {
            let keys = source.run(format!("CLUSTER GETKEYSINSLOT {slot} 1000"));
            let words = migrate.split(' ').map(str::as_bytes);
            let command: Vec<_> = words.chain(keys.items().iter().map(Reply::bytes)).collect();
            if !keys.items().is_empty() {
                let moved = source.run(command);
                assert!(!moved.is_error(), "MIGRATE: {moved}");
            }
            keys.items().is_empty()
        });
        let hand_over = format!("CLUSTER SETSLOT {slot} NODE {}", self.id(to));
        self.nodes[to].ok(&hand_over);
        source.ok(&hand_over);
        self.wait_for_owner(slot, to);
    }

    /// Moves a slot key by key, as `redis-cli --cluster reshard` does.
    pub fn move_slot(&self, slot: u16, to: usize) {
        self.begin_move(slot, to);
        self.finish_move(slot, to);
    }

    /// Promotes a replica with a planned failover, and waits until its old primary follows it.
    pub fn fail_over(&self, replica: usize) {
        let port = self.nodes[replica].count("master_port");
        let old = self
            .nodes
            .iter()
            .position(|node| u64::from(node.port()) == port)
            .expect("a known primary");
        self.nodes[replica].ok("CLUSTER FAILOVER");
        self.nodes[old].catch_up_with(&self.nodes[replica]);
        self.wait_for_replica(old, replica);
    }

    /// Waits until every running node knows the replica, and so would vote for its failover.
    pub fn wait_for_replica(&self, replica: usize, primary: usize) {
        let list_replicas = format!("CLUSTER REPLICAS {}", self.id(primary));
        let id = self.id(replica);
        let is_known = |line: &str| line.contains(&id) && !line.contains("disconnected");
        self.wait_until_all(|node| match node.run(&list_replicas) {
            Reply::Array(lines) => is_up(node) && lines.iter().any(|it| is_known(&it.to_string())),
            _ => false,
        });
    }

    /// Waits until every running node says that the cluster is up and `node` serves `slot`.
    pub fn wait_for_owner(&self, slot: u16, node: usize) {
        let port = self.nodes[node].port();
        self.wait_until_all(|node| is_up(node) && owner_port(node, slot) == Some(port));
    }

    fn running(&self) -> impl Iterator<Item = &Server> {
        self.nodes.iter().filter(|node| node.is_running())
    }

    fn any_node(&self) -> &Server {
        self.running().next().expect("a running node")
    }

    fn wait_until_all(&self, agrees: impl Fn(&Server) -> bool) {
        wait_until("the nodes to agree", || self.running().all(&agrees));
    }
}

fn is_up(node: &Server) -> bool {
    node.run("CLUSTER INFO")
        .to_string()
        .contains("cluster_state:ok")
}

fn owner_port(node: &Server, slot: u16) -> Option<u16> {
    let ranges = node.run("CLUSTER SLOTS");
    let range = ranges
        .items()
        .iter()
        .find(|range| (range[0].int()..=range[1].int()).contains(&slot.into()))?;
    Some(range[2][1].int() as u16)
}
