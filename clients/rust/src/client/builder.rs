use std::sync::Arc;
use std::time::Duration;

use super::inbox::Inbox;
use super::outage::Loads;
use super::{Client, Core, Options, Shared};
use crate::invalidation::Invalidations;
use crate::local::{Local, LocalTier};
use crate::net::{Common, Router};
use crate::turns::Turns;
use crate::{Error, Json, Result, Target};

/// The settings that all handles of one [`Client`] share.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    target: Target,
    timeout: Duration,
    outage_loads: usize,
    pending_memory: usize,
    local_tier: Option<LocalTier>,
}

impl Builder {
    pub(super) fn new(target: Target) -> Self {
        Self {
            target,
            timeout: Duration::from_millis(500),
            outage_loads: 8,
            pending_memory: 16 << 20,
            local_tier: None,
        }
    }

    /// How long a primary may be silent before it counts as down. Default 500 ms.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// How many loads may run at once while Redis is down, at each depth of loaders inside loaders.
    /// Default 8. With 0, no load ever runs unguarded.
    pub fn outage_loads(mut self, loads: usize) -> Self {
        self.outage_loads = loads;
        self
    }

    /// Does nothing.
    #[deprecated = "one connection to each primary now serves all waiting callers"]
    pub fn waiting_connections(self, _connections: u16) -> Self {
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
        let (target, common) = self.network()?;
        Ok(self.finish(Router::connect(target, common).await?))
    }

    /// Connects in the background, for a program that must start while Redis is down. Until
    /// then, reads go as in an outage. Call it inside a Tokio runtime.
    pub fn connect_lazily(self) -> Result<Client> {
        let (target, common) = self.network()?;
        Ok(self.finish(Router::start(target, common)?))
    }

    fn network(&self) -> Result<(Target, Arc<Common>)> {
        if self.timeout < Duration::from_millis(2) {
            return Err(Error::Invalid("timeout must be at least 2 ms".into()));
        }
        let common = Arc::new(Common {
            timeout: self.timeout,
            local: self.local_tier.map(|tier| Arc::new(Local::new(tier))),
            changed: Default::default(),
            trouble: Default::default(),
        });
        let target = match self.local_tier {
            // Tracking's notices share the connection only in RESP3.
            Some(_) => self.target.clone().resp3(),
            None => self.target.clone(),
        };
        Ok((target, common))
    }

    fn finish(self, router: Arc<Router>) -> Client {
        let shared = Shared {
            invalidations: Invalidations::start(router.clone(), self.pending_memory),
            router,
            loads: Loads::new(self.outage_loads),
            leases: Default::default(),
            inbox: Inbox::new(),
            unguarded: Turns::new(),
        };
        let core = Core {
            shared: Arc::new(shared),
            options: Arc::new(Options::default()),
        };
        Client { core, codec: Json }
    }
}
