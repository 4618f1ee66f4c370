//! Finds a target's nodes, by asking the first seed that answers.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use redis::{Value, cmd};

use crate::reply::{Fields, convert};
use crate::{Connection, Error, Node, Result, Target};

/// How long one node has before the next is asked as well, since it may be hung.
const STAGGER: Duration = Duration::from_millis(100);

pub(crate) struct Discovery {
    target: Target,
    /// The node that answered last, kept so that polling opens no connections.
    informant: Option<(Node, Connection)>,
    /// Whom to ask: the seeds and, since a Cluster may outlive them all, its last primaries.
    candidates: Vec<Node>,
}

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Primaries,
    Nodes,
}

impl Discovery {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            informant: None,
            candidates: Vec::new(),
        }
    }

    pub async fn primaries(&mut self) -> Result<Vec<Node>> {
        let primaries = self.find(Scope::Primaries).await?;
        if primaries.iter().any(|node| node.clustered) {
            let mut candidates = self.target.seeds()?;
            candidates.retain(|seed| primaries.iter().all(|p| p.address() != seed.address()));
            candidates.splice(..0, primaries.iter().cloned());
            self.candidates = candidates;
        }
        Ok(primaries)
    }

    pub async fn nodes(&mut self) -> Result<Vec<Node>> {
        self.find(Scope::Nodes).await
    }

    /// Asks another node next time: this one may be cut off, with an old view.
    pub fn rotate(&mut self) {
        let mut candidates = self.candidates.iter().map(Node::address);
        if let Some((last, _)) = self.informant.take()
            && let Some(position) = candidates.position(|address| address == last.address())
        {
            self.candidates.rotate_left(position + 1);
        }
    }

    async fn find(&mut self, scope: Scope) -> Result<Vec<Node>> {
        if self.candidates.is_empty() {
            self.candidates = self.target.seeds()?;
        }
        let known = self
            .informant
            .take()
            .map(|(node, connection)| (node, Some(connection)));
        let others = self.candidates.iter().map(|node| (node.clone(), None));
        let this = &*self;
        let attempt = |((node, connection), turn): ((Node, Option<Connection>), u32)| async move {
            if turn > 0 {
                tokio::time::sleep(STAGGER * turn.min(3)).await;
            }
            let connection = match connection {
                Some(connection) => connection,
                None => node.connect().await?,
            };
            Ok::<_, Error>((this.ask(&node, &connection, scope).await?, node, connection))
        };
        let mut attempts: FuturesUnordered<_> = known
            .into_iter()
            .chain(others)
            .zip(0..)
            .map(attempt)
            .collect();
        let mut failure: Option<Error> = None;
        while let Some(outcome) = attempts.next().await {
            match outcome {
                Ok((nodes, node, connection)) => {
                    drop(attempts);
                    self.informant = Some((node, connection));
                    return Ok(nodes);
                }
                // A refusal says more than a node that is down.
                Err(error) => failure = failure.filter(|first| !first.is_outage()).or(Some(error)),
            }
        }
        Err(failure.expect("a target has a seed"))
    }

    async fn ask(&self, node: &Node, connection: &Connection, scope: Scope) -> Result<Vec<Node>> {
        let hello = connection.hello().await?;
        let address = node.address();
        let mut nodes = match (hello.mode.as_str(), &self.target.service) {
            ("sentinel", Some(name)) => self.ask_sentinel(connection, name, scope).await?,
            ("sentinel", None) => {
                let advice = "is a Sentinel: give the name of its primary too";
                return Err(Error::Invalid(format!("{address} {advice}")));
            }
            (_, Some(_)) => return Err(Error::Invalid(format!("{address} is not a Sentinel"))),
            ("cluster", _) if scope == Scope::Nodes => self.ask_shards(node, connection).await?,
            ("cluster", _) => slot_owners(&self.target, node, connection).await?,
            _ if hello.primary => vec![node.clone()],
            _ if scope == Scope::Nodes => vec![as_replica(node.clone())],
            _ => return Err(Error::NoPrimary(format!("{address} is a replica"))),
        };
        nodes.sort_by(|a, b| a.address().cmp(b.address()));
        Ok(nodes)
    }

    async fn ask_sentinel(&self, to: &Connection, name: &str, scope: Scope) -> Result<Vec<Node>> {
        let ask = |question| cmd("SENTINEL").arg(question).arg(name).take();
        let primary: Option<(String, u16)> = to.query(&ask("GET-MASTER-ADDR-BY-NAME")).await?;
        let (host, port) = primary.ok_or_else(|| {
            Error::Invalid(format!("{} knows no primary named {name:?}", to.address()))
        })?;
        let mut nodes = vec![self.target.node_at(&host, port)?];
        if scope == Scope::Nodes {
            for replica in to.query::<Vec<Fields>>(&ask("REPLICAS")).await? {
                let host: String = replica.get("ip")?;
                let node = self.target.node_at(&host, replica.get("port")?)?;
                // During a failover, the promoted node is on both lists.
                if node.address() != nodes[0].address() {
                    nodes.push(as_replica(node));
                }
            }
        }
        Ok(nodes)
    }

    /// `CLUSTER SLOTS` leaves out empty primaries and idle replicas; `CLUSTER SHARDS` has them.
    async fn ask_shards(&self, informant: &Node, connection: &Connection) -> Result<Vec<Node>> {
        let mut nodes = slot_owners(&self.target, informant, connection).await?;
        let shards = connection.query(cmd("CLUSTER").arg("SHARDS")).await?;
        for node in members(&self.target, informant, shards)? {
            if nodes.iter().all(|known| known.address() != node.address()) {
                nodes.push(node);
            }
        }
        Ok(nodes)
    }
}

/// The nodes in a reply of `CLUSTER SHARDS`, without their slots.
pub(crate) fn members(target: &Target, informant: &Node, shards: Vec<Fields>) -> Result<Vec<Node>> {
    let mut nodes = Vec::new();
    for shard in shards {
        for member in shard.get::<Vec<Fields>>("nodes")? {
            let host: String = member.get("endpoint")?;
            let port = member.get(if informant.is_tls() {
                "tls-port"
            } else {
                "port"
            });
            // A node whose address was lost has no port.
            let Ok(port) = port else { continue };
            let mut node = as_replica(target.node_at(informant.resolve(&host), port)?);
            node.primary = member.get::<String>("role")? == "master";
            node.failed = member.get::<String>("health")?.starts_with("fail");
            node.clustered = true;
            nodes.push(node);
        }
    }
    Ok(nodes)
}

fn as_replica(mut node: Node) -> Node {
    node.primary = false;
    node.slots.clear();
    node
}

/// One row of `CLUSTER SLOTS`.
pub(crate) struct SlotRange {
    pub slots: std::ops::RangeInclusive<u16>,
    host: Option<String>,
    port: u16,
    pub owner_id: String,
}

pub(crate) async fn slot_ranges(connection: &Connection) -> Result<Vec<SlotRange>> {
    let rows: Vec<Vec<Value>> = connection.query(cmd("CLUSTER").arg("SLOTS")).await?;
    let parse = |row: Vec<Value>| {
        let [first, last, Value::Array(owner), ..] = &row[..] else {
            return Err(Error::Protocol("a short row in CLUSTER SLOTS".into()));
        };
        let field = |index: usize| owner.get(index).unwrap_or(&Value::Nil);
        Ok(SlotRange {
            slots: convert(first)?..=convert(last)?,
            host: convert(field(0))?,
            port: convert(field(1))?,
            owner_id: convert(field(2))?,
        })
    };
    rows.into_iter().map(parse).collect()
}

async fn slot_owners(target: &Target, informant: &Node, to: &Connection) -> Result<Vec<Node>> {
    let mut owners = BTreeMap::<_, Vec<_>>::new();
    for range in slot_ranges(to).await? {
        let owner = (range.host.unwrap_or_default(), range.port);
        owners.entry(owner).or_default().push(range.slots);
    }
    if owners.is_empty() {
        let address = informant.address();
        return Err(Error::NoPrimary(format!("{address} knows of no slots")));
    }
    let nodes = owners.into_iter().map(|((host, port), slots)| {
        let mut node = target.node_at(informant.resolve(&host), port)?;
        node.clustered = true;
        node.slots = slots;
        Ok(node)
    });
    nodes.collect()
}
