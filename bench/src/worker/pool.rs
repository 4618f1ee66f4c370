//! Connections for the contenders that have no library to make them.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use redis::AsyncConnectionConfig;
use redis::aio::MultiplexedConnection;

pub fn url(port: u16) -> String {
    format!("redis://127.0.0.1:{port}")
}

pub async fn redis(port: u16) -> Result<MultiplexedConnection> {
    // The driver times each request by default. This keeps that cost, but never runs out.
    let patient = AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(Some(Duration::from_secs(600)));
    let client = redis::Client::open(url(port))?;
    Ok(client
        .get_multiplexed_async_connection_with_config(&patient)
        .await?)
}

/// Connections that no caller is using.
pub struct Idle<C>(Mutex<Vec<C>>);

impl<C> Idle<C> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub async fn take_or(&self, connect: impl Future<Output = Result<C>>) -> Result<C> {
        let idle = self.0.lock().expect("no panic").pop();
        match idle {
            Some(connection) => Ok(connection),
            None => connect.await,
        }
    }

    pub fn put(&self, connection: C) {
        self.0.lock().expect("no panic").push(connection);
    }
}
