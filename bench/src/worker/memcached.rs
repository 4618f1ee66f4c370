//! memcached's meta commands: a miss makes an empty item, and its winner fills it by CAS.

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use super::origin::Load;
use super::patterns::row;
use super::pool::Idle;
use super::{ABSENT, Cache, LOCK, POLL};

pub struct Meta {
    port: u16,
    idle: Idle<BufReader<TcpStream>>,
    connections: Semaphore,
}

impl Meta {
    pub fn new(port: u16) -> Self {
        Self {
            port,
            idle: Idle::new(),
            connections: Semaphore::new(32),
        }
    }

    /// Gives the reply's first line, and the value that follows it.
    async fn send(&self, request: String) -> Result<(String, String)> {
        let _permit = self.connections.acquire().await?;
        let connect = async {
            let stream = TcpStream::connect(("127.0.0.1", self.port)).await?;
            stream.set_nodelay(true)?;
            Ok(BufReader::new(stream))
        };
        let mut stream = self.idle.take_or(connect).await?;
        stream.write_all(request.as_bytes()).await?;
        let (mut line, mut value) = (String::new(), Vec::new());
        stream.read_line(&mut line).await?;
        ensure!(
            !line.is_empty() && !line.contains("ERROR"),
            "memcached replied {line:?}"
        );
        if let Some(rest) = line.strip_prefix("VA ") {
            let length: usize = rest
                .split_whitespace()
                .next()
                .context("a length")?
                .parse()?;
            value.resize(length + 2, 0);
            stream.read_exact(&mut value).await?;
            value.truncate(length);
        }
        self.idle.put(stream);
        Ok((line, String::from_utf8(value)?))
    }
}

impl Cache for Meta {
    async fn read(&self, load: Load) -> Result<Option<String>> {
        let key = &load.key;
        loop {
            let (line, cached) = self
                .send(format!("mg {key} v c N{}\r\n", LOCK.as_secs()))
                .await?;
            let flag = |letter| {
                line.split_whitespace()
                    .find_map(|flag| flag.strip_prefix(letter))
            };
            if flag('W').is_some() {
                let (value, cas) = (load.fetch().await?, flag('c').context("a CAS value")?);
                let (stored, ttl) = (value.as_deref().unwrap_or(ABSENT), load.ttl_seconds());
                self.send(format!(
                    "ms {key} {} C{cas} T{ttl}\r\n{stored}\r\n",
                    stored.len()
                ))
                .await?;
                return Ok(value);
            }
            if flag('Z').is_none() {
                return Ok(row(cached));
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn invalidate(&self, key: &str) -> Result<()> {
        self.send(format!("md {key}\r\n")).await.map(drop)
    }
}
