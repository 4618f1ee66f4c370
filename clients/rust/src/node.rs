//! One server, and a plain connection to it.

use std::ops::RangeInclusive;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, ConnectionAddr, FromRedisValue};

use crate::reply::Fields;
use crate::{Error, Result};

pub(crate) const SLOTS: u16 = 16384;

/// The Cluster slot of a key, hash tags included.
pub fn slot_of(key: &[u8]) -> u16 {
    let tag = key.iter().position(|&byte| byte == b'{').and_then(|open| {
        let rest = &key[open + 1..];
        let close = rest.iter().position(|&byte| byte == b'}')?;
        (close > 0).then(|| &rest[..close])
    });
    crc16::State::<crc16::XMODEM>::calculate(tag.unwrap_or(key)) % SLOTS
}

/// A server that [`Target`](crate::Target) found.
#[derive(Clone, Debug)]
pub struct Node {
    address: String,
    pub(crate) primary: bool,
    pub(crate) clustered: bool,
    /// Whether its Cluster has given up on it.
    pub(crate) failed: bool,
    pub(crate) slots: Vec<RangeInclusive<u16>>,
    driver: redis::Client,
    timeout: Duration,
}

impl Node {
    pub(crate) fn new(driver: redis::Client, timeout: Duration) -> Self {
        Self {
            address: driver.get_connection_info().addr().to_string(),
            primary: true,
            clustered: false,
            failed: false,
            slots: vec![0..=SLOTS - 1],
            driver,
            timeout,
        }
    }

    /// `host:port`, or the path of a socket.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Whether it was a primary when it was found.
    pub fn is_primary(&self) -> bool {
        self.primary
    }

    /// How many slots it serves: all of them outside a Cluster, and none on a replica.
    pub fn slot_count(&self) -> usize {
        self.slots.iter().map(ExactSizeIterator::len).sum()
    }

    /// Whether it served this key's slot when it was found.
    pub fn owns(&self, key: &[u8]) -> bool {
        let slot = slot_of(key);
        self.slots.iter().any(|range| range.contains(&slot))
    }

    /// Some key that it serves, and each time another, since a slot may be moving.
    pub(crate) fn any_key(&self) -> Option<String> {
        let keys = std::iter::repeat_with(|| rand::random::<u32>().to_string());
        keys.take_while(|_| !self.slots.is_empty())
            .find(|key| self.owns(key.as_bytes()))
    }

    /// Whether it is a node of a Cluster.
    pub fn is_clustered(&self) -> bool {
        self.clustered
    }

    /// Whether invalidations must reach it. A primary with no slots may be importing its first.
    pub fn may_hold_entries(&self) -> bool {
        self.primary && !(self.failed && self.slots.is_empty())
    }

    /// Opens a connection. It neither reconnects nor repeats a command.
    pub async fn connect(&self) -> Result<Connection> {
        let config = AsyncConnectionConfig::new().set_response_timeout(Some(self.timeout));
        Ok(Connection {
            driver: self.open(config).await?,
            address: self.address.clone(),
        })
    }

    pub(crate) async fn open(
        &self,
        config: AsyncConnectionConfig,
    ) -> Result<MultiplexedConnection> {
        let config = config.set_connection_timeout(Some(self.timeout));
        (self.driver)
            .get_multiplexed_async_connection_with_config(&config)
            .await
            .map_err(|cause| Error::redis(&self.address, cause))
    }

    pub(crate) fn is_tls(&self) -> bool {
        let address = self.driver.get_connection_info().addr();
        matches!(address, ConnectionAddr::TcpTls { .. })
    }

    /// A host as this node names it. An empty one means "where you reached me".
    pub(crate) fn resolve<'a>(&'a self, host: &'a str) -> &'a str {
        match self.driver.get_connection_info().addr() {
            ConnectionAddr::Tcp(own, _) | ConnectionAddr::TcpTls { host: own, .. }
                if host.is_empty() =>
            {
                own
            }
            _ => host,
        }
    }
}

/// A connection to one node, whose errors name that node. Clones share the socket.
#[derive(Clone, Debug)]
pub struct Connection {
    address: String,
    driver: MultiplexedConnection,
}

impl Connection {
    /// The node's address.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Sends a command. A Guard command on a server without Guard gives [`Error::NoModule`].
    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let reply = command.query_async(&mut self.driver.clone()).await;
        reply.map_err(|cause| Error::redis(&self.address, cause))
    }

    /// Sends a pipeline.
    pub async fn pipeline<T: FromRedisValue>(&self, pipeline: &redis::Pipeline) -> Result<T> {
        let reply = pipeline.query_async(&mut self.driver.clone()).await;
        reply.map_err(|cause| Error::redis(&self.address, cause))
    }

    /// Whether the server runs Guard.
    pub async fn has_module(&self) -> Result<bool> {
        Ok(self.hello().await?.has_module)
    }

    pub(crate) async fn hello(&self) -> Result<Hello> {
        Hello::parse(&self.query(&redis::cmd("HELLO")).await?)
    }
}

/// What a server says of itself. Unlike `INFO` and `ROLE`, `HELLO` is open to every ACL user.
pub(crate) struct Hello {
    pub mode: String,
    pub primary: bool,
    pub has_module: bool,
}

impl Hello {
    pub fn parse(fields: &Fields) -> Result<Self> {
        let modules: Vec<Fields> = fields.get("modules")?;
        let is_guard = |module: &Fields| module.get::<String>("name").is_ok_and(|n| n == "guard");
        Ok(Self {
            mode: fields.get("mode")?,
            primary: fields.get::<Option<String>>("role")?.as_deref() == Some("master"),
            has_module: modules.iter().any(is_guard),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::slot_of;

    #[test]
    fn slots_follow_the_cluster_specification() {
        assert_eq!(slot_of(b"123456789"), 0x31C3);
        assert_eq!(slot_of(b"{user1000}.following"), slot_of(b"user1000"));
        assert_eq!(slot_of(b"foo{{bar}}zap"), slot_of(b"{bar"));
        assert_ne!(slot_of(b"foo{}{bar}"), slot_of(b"bar"));
    }
}
