//! Guard through its commands, and through its Rust client. TTLs come from the server's policies.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use guard_client::{Client, LocalTier, Raw, Target};
use redis::aio::MultiplexedConnection;
use redis::cmd;

use super::origin::{Load, Origin};
use super::pool::{self, Idle};
use super::{Cache, SENTINEL_VARIABLE};

pub struct Commands {
    port: u16,
    idle: Idle<MultiplexedConnection>,
}

impl Commands {
    pub fn new(port: u16) -> Self {
        Self {
            port,
            idle: Idle::new(),
        }
    }

    async fn connection(&self) -> Result<MultiplexedConnection> {
        self.idle.take_or(pool::redis(self.port)).await
    }
}

impl Cache for Commands {
    async fn read(&self, load: Load) -> Result<Option<String>> {
        let (mut connection, key) = (self.connection().await?, &load.key);
        let value = loop {
            let read = cmd("GUARD.GET")
                .arg(key)
                .arg(&["WAIT", "30s", "BIND"])
                .take();
            let mut reply: Vec<String> = read.query_async(&mut connection).await?;
            match reply[0].as_str() {
                "hit" => break reply.pop(),
                "null" => break None,
                "retry" => tokio::time::sleep(Duration::from_millis(reply[1].parse()?)).await,
                "lease" => {
                    let value = load.fetch().await?;
                    let mut fill = cmd(if value.is_some() {
                        "GUARD.SETJ"
                    } else {
                        "GUARD.SETNULL"
                    });
                    fill.arg(key).arg(&value).arg("LEASE").arg(&reply[1]);
                    fill.exec_async(&mut connection).await?;
                    break value;
                }
                status => bail!("unexpected {status}"),
            }
        };
        self.idle.put(connection);
        Ok(value)
    }

    async fn invalidate(&self, key: &str) -> Result<()> {
        let mut connection = self.connection().await?;
        cmd("GUARD.DEL")
            .arg(key)
            .exec_async(&mut connection)
            .await?;
        self.idle.put(connection);
        Ok(())
    }
}

pub struct Library(Client<Raw>);

impl Library {
    pub async fn connect(port: u16, local_tier: bool) -> Result<Self> {
        let mut builder = Client::builder(match std::env::var(SENTINEL_VARIABLE) {
            Ok(name) => Target::sentinel([pool::url(port)], &name)?,
            Err(_) => Target::new(pool::url(port))?,
        });
        if local_tier {
            builder = builder.local_tier(LocalTier::new(128 << 20));
        }
        Ok(Self(builder.connect().await?.codec(Raw)))
    }
}

impl Cache for Library {
    async fn read(&self, load: Load) -> Result<Option<String>> {
        let key = load.key.clone();
        Ok(self
            .0
            .get_or_load(key, move || async move { load.fetch().await })
            .await?)
    }

    async fn invalidate(&self, key: &str) -> Result<()> {
        self.0.invalidate(key).await?;
        Ok(())
    }

    async fn read_many(&self, origin: &Arc<Origin>, ids: Vec<u64>) -> Result<usize> {
        let source = origin.clone();
        let loader = move |missing: Vec<u64>| {
            let source = source.clone();
            async move {
                let mut rows = HashMap::new();
                for id in missing {
                    rows.extend(source.fetch(id).await?.map(|row| (id, row)));
                }
                anyhow::Ok(rows)
            }
        };
        Ok(self
            .0
            .get_or_load_many(ids, |id| origin.key(*id), loader)
            .await?
            .len())
    }
}
