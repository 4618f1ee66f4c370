//! A primary and a replica under three Sentinels.

use crate::{Builder, Server, wait_until};

/// Two servers, of which the first starts as the primary, and the Sentinels that watch them.
pub struct Sentinels {
    pub sentinels: Vec<Server>,
    pub servers: Vec<Server>,
}

impl Sentinels {
    /// The name under which the Sentinels know the primary.
    pub const SERVICE: &str = "guard";

    pub fn start() -> Self {
        Self::start_with(&Server::builder())
    }

    /// Starts both servers from `builder`, and waits until a failover could succeed.
    pub fn start_with(builder: &Builder) -> Self {
        let primary = builder.start();
        let replica = builder.start_replica_of(&primary);
        let (service, port) = (Self::SERVICE, primary.port());
        let sentinel = Server::builder()
            .sentinel()
            .config(format!("sentinel monitor {service} 127.0.0.1 {port} 2"))
            .config(format!("sentinel down-after-milliseconds {service} 2000"))
            .config(format!("sentinel failover-timeout {service} 4000"));
        let sentinels: Vec<_> = (0..3).map(|_| sentinel.start()).collect();
        for sentinel in &sentinels {
            // Shorter than the real periods, which would have a test sit idle for up to 30 s.
            sentinel.ok("SENTINEL DEBUG info-period 500 publish-period 200 tilt-period 1000");
        }
        for sentinel in &sentinels {
            wait_until("the Sentinels to find each other and the replica", || {
                let replicas = sentinel.run(["SENTINEL", "REPLICAS", service]);
                sentinel.run(["SENTINEL", "MASTER", service])["num-other-sentinels"] == "2"
                    && replicas
                        .items()
                        .iter()
                        .any(|replica| replica["master-link-status"] == "ok")
            });
        }
        Self {
            sentinels,
            servers: vec![primary, replica],
        }
    }

    /// The index in `servers` of the primary, as the first Sentinel sees it.
    pub fn primary_index(&self) -> usize {
        let port = primary_port(&self.sentinels[0]);
        self.servers
            .iter()
            .position(|server| server.port() == port)
            .expect("a known primary")
    }

    pub fn primary(&self) -> &Server {
        &self.servers[self.primary_index()]
    }

    /// Has Sentinel promote the replica, and waits until the old primary follows it.
    pub fn fail_over(&self) {
        let old = self.primary_index();
        wait_until("Sentinel to begin a failover", || {
            self.sentinels[0].run(["SENTINEL", "FAILOVER", Self::SERVICE]) == "OK"
        });
        self.wait_for_primary(1 - old);
        self.servers[old].catch_up_with(&self.servers[1 - old]);
    }

    /// Kills the primary, and waits until the replica has taken over.
    pub fn kill_primary(&mut self) {
        let old = self.primary_index();
        self.servers[old].kill();
        self.wait_for_primary(1 - old);
    }

    /// Waits until every Sentinel names `servers[index]` as the primary.
    pub fn wait_for_primary(&self, index: usize) {
        let port = self.servers[index].port();
        wait_until("all Sentinels to name the new primary", || {
            self.sentinels
                .iter()
                .all(|sentinel| primary_port(sentinel) == port)
        });
    }
}

fn primary_port(sentinel: &Server) -> u16 {
    sentinel.run(["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Sentinels::SERVICE])[1].int() as u16
}
