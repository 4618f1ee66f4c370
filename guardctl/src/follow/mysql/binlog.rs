//! The replication connection.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;

use anyhow::{Context, Result};
use mysql_async::{
    BinlogStream, BinlogStreamRequest, ClientIdentity, Conn, GnoInterval, OptsBuilder, Sid, SslOpts,
};
use mysql_common::packets::Tag;
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};

use super::Origin;
use super::gtids::Gtids;
use crate::follow::origin::timely;
use crate::sql::Secrets;

/// In nanoseconds. Servers before 8.0.26 know only its first name.
const HEARTBEAT: &str =
    "SET @master_heartbeat_period = 1000000000, @source_heartbeat_period = 1000000000";
/// The protocol's own limit, since one row can be that large.
const MAX_PACKET_BYTES: usize = 1 << 30;

impl Origin<'_> {
    /// The transactions that are not in `after`.
    pub(super) async fn binlog(&mut self, after: &Gtids) -> Result<BinlogStream> {
        let cipher = self
            .select::<2>("SHOW SESSION STATUS LIKE 'Ssl_cipher'", &[])
            .await?;
        let is_encrypted = cipher.iter().any(|[_, cipher]| !cipher.is_empty());
        let options = options(&self.job.url, is_encrypted)?;
        let mut sources = Vec::new();
        for ((server, tag), ranges) in &after.0 {
            let ranges = ranges.iter().map(|it| GnoInterval::new(it.start, it.end));
            let source = Sid::new(server.into_bytes()).with_intervals(ranges.collect());
            sources.push(if tag.is_empty() {
                source
            } else {
                source.with_tag(Tag::new(tag)?)
            });
        }
        // The server drops a replica whose id another takes, so stay clear of those that people pick.
        let id = RandomState::new().hash_one(0) as u32 | 1 << 31;
        let request = BinlogStreamRequest::new(id)
            .with_gtid()
            .with_gtid_set(sources);
        timely(async { Conn::new(options).await?.get_binlog_stream(request).await })
            .await
            .context("cannot open a replication connection")
    }
}

/// The same server, login and TLS as the SQL driver takes from the URL.
fn options(url: &str, is_encrypted: bool) -> Result<OptsBuilder> {
    let parsed: MySqlConnectOptions = url.parse()?;
    let names = ["ssl-ca", "ssl-cert", "ssl-key"];
    let Secrets { password, files } = Secrets::of(&parsed.clone().username("u").host("h"), names);
    let [authority, certificate, key] = files.map(|it| Some(PathBuf::from(it?).into()));
    let mode = parsed.get_ssl_mode();
    let identity = certificate.zip(key);
    let tls = SslOpts::default()
        .with_root_certs(authority.into_iter().collect())
        .with_client_identity(identity.map(|(cert, key)| ClientIdentity::new(cert, key)))
        .with_danger_skip_domain_validation(!matches!(mode, MySqlSslMode::VerifyIdentity))
        .with_danger_accept_invalid_certs(!matches!(
            mode,
            MySqlSslMode::VerifyIdentity | MySqlSslMode::VerifyCa
        ));
    let is_required = !matches!(mode, MySqlSslMode::Disabled | MySqlSslMode::Preferred);
    Ok(OptsBuilder::default()
        .ip_or_hostname(parsed.get_host().trim_matches(['[', ']']))
        .tcp_port(parsed.get_port())
        .socket(parsed.get_socket().map(|path| path.to_string_lossy()))
        .prefer_socket(false)
        .user(Some(parsed.get_username()))
        .pass(Some(password))
        .ssl_opts((is_required || is_encrypted).then_some(tls))
        .max_allowed_packet(Some(MAX_PACKET_BYTES))
        .init(vec![HEARTBEAT]))
}
