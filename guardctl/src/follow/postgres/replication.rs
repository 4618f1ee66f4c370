//! The replication connection.

use anyhow::{Context, Result, ensure};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use pg_walstream::{
    LogicalReplicationMessage, LogicalReplicationParser, PgReplicationConnection,
    parse_keepalive_message,
};
use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;
use tokio_util::sync::CancellationToken;

use crate::exit::Exit;
use crate::follow::origin::timely;

/// A kind, two positions and a time come before each message of the log.
const HEADER_BYTES: usize = 25;
/// A frozen follower must let go of the slot by the time that Redis gives its name to a standby.
const SESSION: &str = "SET bytea_output = hex; SET application_name = 'guardctl follow'; SET wal_sender_timeout = '10s'";

pub struct Replication {
    connection: PgReplicationConnection,
    parser: LogicalReplicationParser,
    never: CancellationToken,
}

#[expect(clippy::large_enum_variant, reason = "it is never stored")]
pub enum Message {
    Log(LogicalReplicationMessage),
    /// Every commit before this position has been sent.
    Sent(u64),
}

impl Replication {
    /// Also names the server and its timeline: another's positions mean other things.
    pub async fn connect(url: &str) -> Result<(Self, String)> {
        let settings = settings(url)?;
        blocking(move || {
            let mut connection = PgReplicationConnection::connect(&settings)?;
            connection.exec(SESSION)?;
            let system = connection.identify_system()?;
            let identity = format!("{:?}", [0, 1].map(|column| system.get_value(0, column)));
            let parser = LogicalReplicationParser::with_protocol_version(1);
            let never = CancellationToken::new();
            Ok((
                Self {
                    connection,
                    parser,
                    never,
                },
                identity,
            ))
        })
        .await
        .context("cannot open a replication connection")
    }

    pub async fn start(mut self, name: String, from: u64) -> Result<Self> {
        blocking(move || {
            let options = [("proto_version", "1"), ("publication_names", &name)];
            match self.connection.start_replication(&name, from, &options) {
                Err(error) if error.to_string().contains("55006") => {
                    Err(Exit::Busy.error(format!("another process reads the slot {name}")))
                }
                started => Ok(started.map(|()| self)?),
            }
        })
        .await
    }

    /// Dropping the future loses nothing.
    pub async fn receive(&mut self) -> Result<Message> {
        let data = self.connection.get_copy_data_async(&self.never).await?;
        if data.first() == Some(&b'k') {
            return Ok(Message::Sent(parse_keepalive_message(&data)?.wal_end));
        }
        ensure!(
            data.len() > HEADER_BYTES,
            "a message of the log is cut short"
        );
        let parsed = self
            .parser
            .parse_wal_message_bytes(data.slice(HEADER_BYTES..))?;
        Ok(Message::Log(parsed.message))
    }

    /// Lets the slot go up to `settled`, unless that is 0, and asks for a sign of life.
    pub async fn report(&mut self, received: u64, settled: u64) -> Result<()> {
        timely((self.connection).send_standby_status_update(received, settled, settled, true)).await
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    timely(tokio::task::spawn_blocking(work)).await?
}

/// The same server and login as the SQL driver takes from the URL, the environment and `.pgpass`.
fn settings(url: &str) -> Result<String> {
    let options: PgConnectOptions = url.parse()?;
    ensure!(
        options.get_socket().is_none() && !options.get_host().starts_with('/'),
        "the log is read over TCP: give --database a host, such as 127.0.0.1"
    );
    // The driver shows its password and TLS settings only in a URL.
    let shown = options.clone().username("u").host("h").to_url_lossy();
    let password = percent_decode_str(shown.password().unwrap_or_default()).decode_utf8()?;
    let (user, port) = (options.get_username(), options.get_port().to_string());
    let tls: Vec<_> = (shown
        .query_pairs()
        .filter(|(name, _)| name.starts_with("ssl")))
    .collect();
    let tls = (tls.iter()).map(|(name, value)| (&**name, value.trim_start_matches("file: ")));
    let login = [
        ("host", options.get_host().trim_matches(['[', ']'])),
        ("port", &port),
        ("user", user),
        ("password", &password),
        ("dbname", options.get_database().unwrap_or(user)),
        ("replication", "database"),
        ("connect_timeout", "15"),
    ];
    let encode = |(name, value)| format!("{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC));
    let pairs: Vec<_> = login.into_iter().chain(tls).map(encode).collect();
    Ok(format!("postgresql:///?{}", pairs.join("&")))
}
