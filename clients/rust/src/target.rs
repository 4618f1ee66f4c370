//! Where Redis is, and how to log in.

use std::time::Duration;

use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo};
use redis::{ProtocolVersion, TlsCertificates};

use crate::discovery::Discovery;
use crate::{Error, Node, Result};

/// A server, a Cluster or a Sentinel set. `Debug` shows no password or key.
///
/// A URL is `redis://[[user]:password@]host[:port][/database]`, `rediss://…` for TLS, or
/// `unix:///path`.
#[derive(Clone, Debug)]
pub struct Target {
    seeds: Vec<ConnectionInfo>,
    /// The primary's name, when the seeds are Sentinels.
    pub(crate) service: Option<String>,
    /// For the nodes that hold data. Sentinels keep the login of their own URL.
    login: RedisConnectionInfo,
    certificates: Option<TlsCertificates>,
    pub(crate) timeout: Duration,
}

impl Target {
    /// One server, or the whole Cluster that it is a node of.
    pub fn new(url: impl AsRef<str>) -> Result<Self> {
        Self::cluster([url])
    }

    /// A Cluster, found through any of these nodes. The first URL's login serves for all.
    pub fn cluster(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let seeds: Vec<_> = urls.into_iter().map(parse_url).collect::<Result<_>>()?;
        let first = seeds.first();
        let first = first.ok_or_else(|| Error::Invalid("urls: give at least one".into()))?;
        Ok(Self {
            login: first.redis_settings().clone(),
            seeds,
            service: None,
            certificates: None,
            timeout: Duration::from_secs(5),
        })
    }

    /// The primary that these Sentinels know as `name`.
    ///
    /// A login in a URL is that Sentinel's own. Give the primary's with [`Self::password`].
    pub fn sentinel(
        urls: impl IntoIterator<Item = impl AsRef<str>>,
        name: impl Into<String>,
    ) -> Result<Self> {
        let mut target = Self::cluster(urls)?;
        target.service = Some(name.into());
        target.login = RedisConnectionInfo::default()
            .set_protocol(target.login.protocol())
            .set_db(target.login.db());
        Ok(target)
    }

    /// The ACL user on the nodes that hold data.
    #[must_use]
    pub fn username(mut self, username: impl AsRef<str>) -> Self {
        self.login = self.login.set_username(username);
        self
    }

    /// The password on the nodes that hold data.
    #[must_use]
    pub fn password(mut self, password: impl AsRef<str>) -> Self {
        self.login = self.login.set_password(password);
        self
    }

    /// The database to select.
    #[must_use]
    pub fn database(mut self, database: u32) -> Self {
        self.login = self.login.set_db(database.into());
        self
    }

    /// Trusts this PEM certificate authority in place of the system's.
    #[must_use]
    pub fn ca_certificate(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.certificates().root_cert = Some(pem.into());
        self
    }

    /// Presents this PEM certificate and key to servers that ask for one.
    #[must_use]
    pub fn client_certificate(mut self, pem: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.certificates().client_tls = Some(redis::ClientTlsConfig {
            client_cert: pem.into(),
            client_key: key.into(),
        });
        self
    }

    /// How long discovery, gates and [`Node::connect`] wait for a server. Default 5 s.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Every primary that serves keys now, in order of address.
    pub async fn primaries(&self) -> Result<Vec<Node>> {
        Discovery::new(self.clone()).primaries().await
    }

    /// Every node that holds data, reachable or not, in order of address. For a single server,
    /// that server alone.
    pub async fn nodes(&self) -> Result<Vec<Node>> {
        Discovery::new(self.clone()).nodes().await
    }

    pub(crate) fn resp3(mut self) -> Self {
        self.login = self.login.set_protocol(ProtocolVersion::RESP3);
        self
    }

    pub(crate) fn seeds(&self) -> Result<Vec<Node>> {
        let seed = |info: &ConnectionInfo| match self.service {
            Some(_) => self.node(info.addr().clone(), info.redis_settings().clone().set_db(0)),
            None => self.node(info.addr().clone(), self.login.clone()),
        };
        self.seeds.iter().map(seed).collect()
    }

    /// A node that discovery or a redirect named, reached the same way as the seeds.
    pub(crate) fn node_at(&self, host: &str, port: u16) -> Result<Node> {
        let host = host.to_owned();
        let address = match *self.seeds[0].addr() {
            ConnectionAddr::TcpTls { insecure, .. } => ConnectionAddr::TcpTls {
                host,
                port,
                insecure,
                tls_params: None,
            },
            _ => ConnectionAddr::Tcp(host, port),
        };
        self.node(address, self.login.clone())
    }

    fn node(&self, address: ConnectionAddr, login: RedisConnectionInfo) -> Result<Node> {
        if matches!(address, ConnectionAddr::TcpTls { .. }) {
            // rustls panics if a program links two providers and chose neither. An earlier
            // choice stands, which is the only error here.
            #[allow(deprecated, reason = "only for its lack of post-quantum key exchange")]
            let _ = rustls::crypto::ring::default_provider().install_default();
        }
        let info = (self.seeds[0].clone())
            .set_addr(address)
            // `CLIENT SETINFO` would need a permission of its own.
            .set_redis_settings(login.set_skip_set_lib_name())
            .set_tcp_settings(redis::io::tcp::TcpSettings::default().set_nodelay(true));
        let driver = match &self.certificates {
            Some(certificates) => redis::Client::build_with_tls(info, certificates.clone()),
            None => redis::Client::open(info),
        };
        let driver = driver.map_err(|cause| Error::Invalid(format!("certificates: {cause}")))?;
        Ok(Node::new(driver, self.timeout))
    }

    fn certificates(&mut self) -> &mut TlsCertificates {
        self.certificates.get_or_insert(TlsCertificates {
            client_tls: None,
            root_cert: None,
        })
    }
}

impl std::str::FromStr for Target {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        Self::new(url)
    }
}

fn parse_url(url: impl AsRef<str>) -> Result<ConnectionInfo> {
    // The driver's message may quote part of the URL, and so of a password.
    url.as_ref().into_connection_info().map_err(|_| {
        Error::Invalid(
            "url: expected redis://[[user]:password@]host[:port][/database], rediss://… or \
             unix:///path, with special characters in the password percent-encoded"
                .into(),
        )
    })
}
