//! The nodes to work on: one server, a Sentinel set or a Cluster.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use guard_client::{Connection, Error, Node, Target};
use serde::Serialize;

use crate::exit::Exit;
use crate::{text, units};

const TIMEOUT: Duration = Duration::from_secs(5);
/// A silent node can cost this twice, in discovery and when it is asked, and a scrape has 10 s.
const LIVE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Redis")]
pub struct Args {
    /// A server, any node of a Cluster, or a Sentinel; repeat it to name more
    #[arg(
        long = "url",
        short,
        global = true,
        value_name = "URL",
        value_delimiter = ' '
    )]
    #[arg(
        env = "GUARD_URL",
        hide_env_values = true,
        default_value = "redis://127.0.0.1:6379"
    )]
    urls: Vec<String>,

    /// The URLs are Sentinels, which know the primary by this name
    #[arg(long, global = true, value_name = "NAME", env = "GUARD_SENTINEL")]
    sentinel: Option<String>,

    /// The ACL user on the nodes that hold data
    #[arg(long, global = true, env = "GUARD_USER")]
    user: Option<String>,

    /// Its password; prefer the variable, since other users can see arguments
    #[arg(
        long,
        global = true,
        env = "GUARD_PASSWORD",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    password: Option<String>,

    /// The certificate authority to trust for rediss://
    #[arg(long, global = true, value_name = "PEM")]
    cacert: Option<PathBuf>,

    /// A client certificate
    #[arg(long, global = true, value_name = "PEM", requires = "key")]
    cert: Option<PathBuf>,

    /// The client certificate's private key
    #[arg(
        long,
        alias = "cert-key",
        global = true,
        value_name = "PEM",
        requires = "cert"
    )]
    key: Option<PathBuf>,

    /// How long to wait for a node's reply [default: 5s; 2s for top and exporter]
    #[arg(long, global = true, value_name = "D", value_parser = units::period)]
    timeout: Option<Duration>,
}

impl Args {
    fn target(&self, more_urls: &[String]) -> Result<Target> {
        let urls = self.urls.iter().chain(more_urls);
        let mut target = match &self.sentinel {
            Some(name) => Target::sentinel(urls, name)?,
            None => Target::cluster(urls)?,
        };
        if let Some(user) = &self.user {
            target = target.username(user);
        }
        if let Some(password) = &self.password {
            target = target.password(password);
        }
        if let Some(cacert) = &self.cacert {
            target = target.ca_certificate(read(cacert)?);
        }
        if let Some((cert, key)) = self.cert.as_ref().zip(self.key.as_ref()) {
            target = target.client_certificate(read(cert)?, read(key)?);
        }
        Ok(target.timeout(self.timeout()))
    }

    fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(TIMEOUT)
    }

    fn url_of(&self, node: &Node) -> Option<String> {
        let (scheme, _) = self.urls.first()?.split_once("://")?;
        let (host, port) = node.address().rsplit_once(':')?;
        let host = if host.contains(':') && !host.starts_with('[') {
            format!("[{host}]")
        } else {
            host.to_owned()
        };
        Some(format!("{scheme}://{host}:{port}"))
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path)
        .map_err(|error| Exit::Usage.error(format!("cannot read {}: {error}", path.display())))
}

pub struct Fleet {
    args: Args,
    target: Target,
    nodes: Vec<Node>,
    connections: HashMap<String, Connection>,
}

/// What the nodes said to one question.
pub struct Answers<T> {
    pub given: Vec<(Node, T)>,
    pub failed: Vec<NodeError>,
}

#[derive(Clone, Serialize)]
pub struct NodeError {
    pub node: String,
    pub error: String,
    #[serde(skip)]
    exit: Exit,
}

impl Fleet {
    pub fn new(args: Args) -> Result<Self> {
        Ok(Fleet {
            target: args.target(&[])?,
            args,
            nodes: Vec::new(),
            connections: HashMap::new(),
        })
    }

    /// For a live view, which should show a silent node and not wait for it.
    pub fn live(mut self) -> Result<Self> {
        self.args.timeout.get_or_insert(LIVE_TIMEOUT);
        Self::new(self.args)
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    pub fn timeout(&self) -> Duration {
        self.args.timeout()
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    /// Finds the nodes anew. On failure the last ones found still stand.
    pub async fn discover(&mut self) -> Result<()> {
        self.nodes = self.target.nodes().await?;
        if self.args.sentinel.is_none() && self.nodes.len() > 1 {
            // The one node that was named may be the next to die.
            let urls: Vec<_> = self
                .nodes
                .iter()
                .filter_map(|node| self.args.url_of(node))
                .collect();
            self.target = self.args.target(&urls)?;
        }
        Ok(())
    }

    /// Asks every node at once, replicas too. The question must be safe to repeat.
    pub async fn ask<T>(&mut self, question: impl Question<T>) -> Answers<T> {
        self.ask_each(self.nodes.clone(), question).await
    }

    /// Asks the primaries that serve keys.
    pub async fn ask_primaries<T>(&mut self, question: impl Question<T>) -> Answers<T> {
        let primaries = self.nodes.iter().filter(|node| node.slot_count() > 0);
        self.ask_each(primaries.cloned().collect(), question).await
    }

    async fn ask_each<T>(&mut self, nodes: Vec<Node>, question: impl Question<T>) -> Answers<T> {
        let mut open = std::mem::take(&mut self.connections);
        let asking = nodes
            .iter()
            .map(|node| ask_one(node, open.remove(node.address()), &question));
        let outcomes = join_all(asking).await;
        let keep = |(node, outcome): (Node, guard_client::Result<(T, Connection)>)| {
            let answer = outcome.map(|(answer, connection)| {
                let address = node.address().to_owned();
                self.connections.insert(address, connection);
                answer
            });
            (node, answer)
        };
        nodes.into_iter().zip(outcomes).map(keep).collect()
    }
}

pub trait Question<T>: AsyncFn(&Node, &Connection) -> guard_client::Result<T> {}

impl<T, F: AsyncFn(&Node, &Connection) -> guard_client::Result<T>> Question<T> for F {}

async fn ask_one<T>(
    node: &Node,
    kept: Option<Connection>,
    question: &impl Question<T>,
) -> guard_client::Result<(T, Connection)> {
    if let Some(connection) = kept {
        match question(node, &connection).await {
            Ok(answer) => return Ok((answer, connection)),
            Err(error) if is_silence(&error) => return Err(error),
            // The server may have closed the connection for idling, or restarted.
            Err(_) => {}
        }
    }
    let connection = node.connect().await?;
    Ok((question(node, &connection).await?, connection))
}

fn is_silence(error: &Error) -> bool {
    matches!(error, Error::Redis { cause, .. } if cause.is_timeout())
}

impl<T> FromIterator<(Node, guard_client::Result<T>)> for Answers<T> {
    fn from_iter<I: IntoIterator<Item = (Node, guard_client::Result<T>)>>(outcomes: I) -> Self {
        let (mut given, mut failed) = (Vec::new(), Vec::new());
        for (node, outcome) in outcomes {
            match outcome.map_err(anyhow::Error::from) {
                Ok(answer) => given.push((node, answer)),
                Err(error) => failed.push(NodeError {
                    node: node.address().to_owned(),
                    error: text::describe(&error),
                    exit: Exit::of(&error),
                }),
            }
        }
        Answers { given, failed }
    }
}

impl<T> Answers<T> {
    /// An error if no node answered.
    pub fn some(self) -> Result<Self> {
        match self.failed.first() {
            Some(first) if self.given.is_empty() => Err(first.exit.error(&first.error)),
            _ => Ok(self),
        }
    }

    /// An error, naming them, if any nodes did not answer.
    pub fn all(&self) -> Result<()> {
        if self.failed.is_empty() {
            return Ok(());
        }
        let errors: Vec<_> = self
            .failed
            .iter()
            .map(|failure| failure.error.as_str())
            .collect();
        let total = self.failed.len() + self.given.len();
        Err(Exit::Redis.error(format!(
            "{} of {total} nodes failed: {}",
            errors.len(),
            errors.join("; ")
        )))
    }
}
