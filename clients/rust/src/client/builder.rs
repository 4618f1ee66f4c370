use std::sync::Arc;
use std::time::Duration;

use super::outage::Loads;
use super::{Client, Core, Options, Shared};
use crate::invalidation::Invalidations;
use crate::local::{Local, LocalTier};
use crate::net::{Router, Settings};
use crate::turns::Turns;
use crate::{Error, Json, Result, Target};

/// The settings that all handles of one [`Client`] share.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    target: Target,
    timeout: Duration,
    outage_loads: usize,
    waiting_connections: usize,
    pending_memory: usize,
    local_tier: Option<LocalTier>,
}

impl Builder {
    pub(super) fn new(target: Target) -> Self {
        Self {
            target,
            timeout: Duration::from_millis(500),
            outage_loads: 8,
            waiting_connections: 16,
            pending_memory: 16 << 20,
            local_tier: None,
        }
    }

    /// How long a primary may be silent before it counts as down. Default 500 ms.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// How many loads may run at once while Redis is down. Default 8. With 0, no load ever runs
    /// unguarded.
    pub fn outage_loads(mut self, loads: usize) -> Self {
        self.outage_loads = loads;
        self
    }

    /// How many connections to each primary may block, each for one key. Further keys poll.
    /// Default 16.
    pub fn waiting_connections(mut self, connections: u16) -> Self {
        self.waiting_connections = connections.into();
        self
    }

    /// Bytes for the failed invalidations of each primary. Past that, their prefixes are purged
    /// instead. Default 16 MiB.
    pub fn pending_memory(mut self, bytes: usize) -> Self {
        self.pending_memory = bytes;
        self
    }

    /// Keeps copies of hits in this process. Off by default.
    pub fn local_tier(mut self, local_tier: LocalTier) -> Self {
        self.local_tier = Some(local_tier);
        self
    }

    /// Connects, and fails if Redis is out of reach, refuses the login or lacks the module.
    pub async fn connect(self) -> Result<Client> {
        let (target, settings) = self.network()?;
        let router = Router::connect(target, settings.clone()).await?;
        Ok(self.finish(router, settings))
    }

    /// Connects in the background, for a program that must start while Redis is down. Until
    /// then, reads go as in an outage. Call it inside a Tokio runtime.
    pub fn connect_lazily(self) -> Result<Client> {
        let (target, settings) = self.network()?;
        let router = Router::start(target, settings.clone())?;
        Ok(self.finish(router, settings))
    }

    fn network(&self) -> Result<(Target, Settings)> {
        if self.timeout < Duration::from_millis(2) {
            return Err(Error::Invalid("timeout must be at least 2 ms".into()));
        }
        let settings = Settings {
            timeout: self.timeout,
            waiting_connections: self.waiting_connections,
            came_up: Arc::default(),
            local: self.local_tier.map(|tier| Arc::new(Local::new(tier))),
        };
        let target = match settings.local {
            // Tracking's notices share the connection only in RESP3.
            Some(_) => self.target.clone().resp3(),
            None => self.target.clone(),
        };
        Ok((target, settings))
    }

    fn finish(self, router: Arc<Router>, Settings { local, .. }: Settings) -> Client {
        let shared = Shared {
            invalidations: Invalidations::start(router.clone(), local.clone(), self.pending_memory),
            router,
            local,
            timeout: self.timeout,
            loads: Loads::new(self.outage_loads),
            waits: Turns::new(),
            unguarded: Turns::new(),
        };
        let core = Core {
            shared: Arc::new(shared),
            options: Arc::new(Options::default()),
        };
        Client { core, codec: Json }
    }
}
