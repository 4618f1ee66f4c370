//! The servers of one scenario, with the same faults on every topology.

use guard_testkit::{Cluster, Connection, Sentinels, Server, wait_until};
use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub enum Layout {
    Standalone,
    Sentinel,
    Cluster,
    /// Twice the servers, so only for failovers.
    ClusterWithReplicas,
}

impl Layout {
    pub fn topology(self) -> &'static str {
        match self {
            Self::Standalone => "standalone",
            Self::Sentinel => "sentinel",
            Self::Cluster | Self::ClusterWithReplicas => "cluster",
        }
    }
}

pub enum Servers {
    Standalone(Box<[Server; 1]>),
    Sentinel(Sentinels),
    Cluster(Cluster),
}

impl Servers {
    pub fn start(layout: Layout) -> Self {
        match layout {
            Layout::Standalone => Self::Standalone(Box::new([Server::start()])),
            Layout::Sentinel => {
                let set = Sentinels::start();
                // Scenarios order their failovers, and a busy machine must not cause one.
                tell_sentinels(&set, "down-after-milliseconds 60000");
                Self::Sentinel(set)
            }
            Layout::Cluster => Self::Cluster(start_cluster(false)),
            Layout::ClusterWithReplicas => Self::Cluster(start_cluster(true)),
        }
    }

    /// The fields of `open` that say where the servers are.
    pub fn address(&self) -> Value {
        match self {
            Self::Standalone(one) => json!({"topology": "standalone", "nodes": [one[0].address()]}),
            Self::Sentinel(set) => json!({
                "topology": "sentinel",
                "nodes": set.sentinels.iter().map(Server::address).collect::<Vec<_>>(),
                "service": Sentinels::SERVICE,
            }),
            Self::Cluster(cluster) => {
                json!({"topology": "cluster", "nodes": [cluster.nodes[0].address()]})
            }
        }
    }

    /// Primaries and replicas. The first starts as a primary, and is the one that clients are told
    /// of in a Cluster.
    pub fn all(&self) -> &[Server] {
        match self {
            Self::Standalone(one) => &one[..],
            Self::Sentinel(set) => &set.servers,
            Self::Cluster(cluster) => &cluster.nodes,
        }
    }

    pub fn first(&mut self) -> &mut Server {
        match self {
            Self::Standalone(one) => &mut one[0],
            Self::Sentinel(set) => &mut set.servers[0],
            Self::Cluster(cluster) => &mut cluster.nodes[0],
        }
    }

    pub fn running(&self) -> impl Iterator<Item = &Server> {
        self.all().iter().filter(|server| server.is_running())
    }

    pub fn primaries(&self) -> Vec<&Server> {
        (self.running().filter(|it| it.info("role") == "master")).collect()
    }

    pub fn primary_for(&self, key: &str) -> &Server {
        match self {
            Self::Standalone(one) => &one[0],
            Self::Sentinel(set) => set.primary(),
            Self::Cluster(cluster) => cluster.node_for(key),
        }
    }

    pub fn cluster(&self) -> &Cluster {
        let Self::Cluster(cluster) = self else {
            panic!("this scenario needs a Cluster")
        };
        cluster
    }

    pub fn sentinels(&mut self) -> &mut Sentinels {
        let Self::Sentinel(set) = self else {
            panic!("this scenario needs Sentinels")
        };
        set
    }

    /// Runs a command, which must succeed, on every running server.
    #[track_caller]
    pub fn run(&self, command: &str) {
        for server in self.running() {
            let reply = server.run(command);
            assert!(!reply.is_error(), "{command}: {reply}");
        }
    }

    /// A field of `INFO`, summed over the running servers.
    pub fn total(&self, field: &str) -> u64 {
        self.running().map(|server| server.count(field)).sum()
    }

    /// How often the running servers have run a command.
    pub fn calls(&self, command: &str) -> u64 {
        self.running().map(|server| calls(server, command)).sum()
    }

    /// The lines of `CLIENT LIST`, from all running servers, that contain `text`.
    pub fn connections_with(&self, text: &str) -> Vec<String> {
        let list = |server: &Server| server.run("CLIENT LIST TYPE normal").to_string();
        let lists: String = self.running().map(list).collect();
        let lines = lists.lines().map(str::to_lowercase);
        lines.filter(|line| line.contains(text)).collect()
    }

    /// The lines of `CLIENT LIST` for the connections that are blocked in a command.
    pub fn blocked_in(&self, command: &str) -> Vec<String> {
        let mut lines = self.connections_with(&format!("cmd={command}"));
        let is_blocked = |word: &str| word.starts_with("flags=") && word.contains('b');
        lines.retain(|line| line.split(' ').any(is_blocked));
        lines
    }

    pub fn kill_connections(&self) {
        self.run("CLIENT KILL TYPE normal");
    }

    /// While it is on, primaries answer every write with `NOREPLICAS`, and go on serving reads.
    pub fn refuse_writes(&self, on: bool) {
        let replicas = if on { 9 } else { 0 };
        self.run(&format!("CONFIG SET min-replicas-to-write {replicas}"));
    }

    /// The replica of the first server.
    pub fn successor(&self) -> &Server {
        &self.all()[self.all().len() / 2]
    }

    /// Lets the successor catch up, and then keeps all later writes from it.
    pub fn cut_replication(&self) {
        self.successor().catch_up_with(&self.all()[0]);
        keep_from_syncing(self.successor());
        self.all()[0].run("CLIENT KILL TYPE replica");
    }

    /// Makes the successor the primary at once, whatever state the first server is in.
    pub fn promote(&self) {
        match self {
            Self::Standalone(_) => panic!("this scenario needs a replica"),
            Self::Sentinel(set) => {
                // Sentinel abandons a failover if it has not heard from the replica lately.
                wait_until("Sentinel to promote the replica", || {
                    let ask = |what| set.sentinels[0].run(["SENTINEL", what, Sentinels::SERVICE]);
                    let primary = ask("MASTER");
                    if primary["port"].int() == i64::from(set.servers[0].port())
                        && !primary["flags"].to_string().contains("failover")
                    {
                        ask("FAILOVER");
                    }
                    set.primary_index() == 1
                });
                set.wait_for_primary(1);
            }
            Self::Cluster(cluster) => {
                self.successor().ok("CLUSTER FAILOVER TAKEOVER");
                cluster.wait_for_owner(0, 3);
            }
        }
    }

    /// Hands over to the successor as an operator would, with the first server in good health.
    pub fn hand_over(&self) {
        self.successor().catch_up_with(&self.all()[0]);
        match self {
            Self::Cluster(cluster) => cluster.fail_over(3),
            _ => self.promote(),
        }
    }
}

/// A Cluster that goes on serving when a node dies. So it is up before it has met them all, too.
fn start_cluster(replicas: bool) -> Cluster {
    let node = Server::builder().config("cluster-require-full-coverage no");
    let cluster = Cluster::start_with(&node, replicas);
    wait_until("every node to know every slot", || {
        let assigned = |node: &Server| node.run("CLUSTER INFO").info("cluster_slots_assigned");
        (cluster.nodes.iter()).all(|node| assigned(node).as_deref() == Some("16384"))
    });
    cluster
}

/// How often a server has run a command, or any of its subcommands.
pub fn calls(server: &Server, command: &str) -> u64 {
    let count = |line: &str| {
        let (name, stats) = line.strip_prefix("cmdstat_")?.split_once(":calls=")?;
        let calls = stats.split(',').next()?.parse::<u64>().ok()?;
        (name.split('|').next() == Some(command)).then_some(calls)
    };
    let stats = server.run("INFO commandstats").to_string().to_lowercase();
    stats.lines().filter_map(count).sum()
}

pub fn tell_sentinels(set: &Sentinels, setting: &str) {
    for sentinel in &set.sentinels {
        sentinel.ok(format!("SENTINEL SET {} {setting}", Sentinels::SERVICE));
    }
}

/// Has a replica fail to log in, the next time that it connects to a primary.
pub fn keep_from_syncing(replica: &Server) {
    replica.ok("CONFIG SET masteruser nobody masterauth wrong");
}

/// The commands that a server runs from now on.
pub struct Monitor<'a> {
    server: &'a Server,
    feed: Connection,
}

impl<'a> Monitor<'a> {
    pub fn of(server: &'a Server) -> Self {
        let mut feed = server.connect();
        feed.ok("MONITOR");
        Self { server, feed }
    }

    /// Those since the last call, without quotes.
    pub fn commands(&mut self) -> Vec<String> {
        self.server.run("ECHO so-far");
        let lines = std::iter::repeat_with(|| self.feed.read().to_string());
        (lines.take_while(|line| !line.contains("so-far")))
            .filter_map(|line| Some(line.split_once("] ")?.1.replace('"', "")))
            .collect()
    }
}
