//! A PostgreSQL connection for what the SQL driver does not offer: replication, and the server's own
//! time zone. The crates that do need PostgreSQL 14, so this joins the driver's own sockets and TLS
//! to `postgres-protocol`.

use std::fmt;
use std::ops::ControlFlow;

use anyhow::{Result, bail, ensure};
use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::backend::{ErrorResponseBody, Message};
use postgres_protocol::message::frontend;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx_core::net::tls::{self, CertificateInput, TlsConfig};
use sqlx_core::net::{self, BufferedSocket, Socket, SocketIntoBox};

use super::Secrets;

/// The start of a copy in both directions, which `postgres-protocol` does not know.
const COPY_BOTH: u8 = b'W';

pub struct Wire(BufferedSocket<Box<dyn Socket>>);

impl Wire {
    /// With the server, login and TLS that the SQL driver takes from the URL and the environment.
    pub async fn connect(url: &str, settings: &[(&str, &str)]) -> Result<Self> {
        let options: PgConnectOptions = url.parse()?;
        let names = ["sslrootcert", "sslcert", "sslkey"];
        let secrets = Secrets::of(&options.clone().username("u").host("h"), names);
        let socket = open(&options, secrets.files.map(|it| it.map(Into::into))).await?;
        let (mut wire, user) = (Self(BufferedSocket::new(socket)), options.get_username());
        let parameters = [
            ("user", user),
            ("database", options.get_database().unwrap_or(user)),
            ("client_encoding", "UTF8"),
        ];
        wire.send(|to| frontend::startup_message([&parameters, settings].concat(), to))
            .await?;
        wire.log_in(user, secrets.password.as_bytes()).await?;
        Ok(wire)
    }

    async fn log_in(&mut self, user: &str, password: &[u8]) -> Result<()> {
        let mut scram = ScramSha256::new(password, ChannelBinding::unsupported());
        loop {
            match self.receive().await? {
                Some(Message::AuthenticationCleartextPassword) => {
                    self.send(|to| frontend::password_message(password, to))
                        .await?;
                }
                Some(Message::AuthenticationMd5Password(body)) => {
                    let hash = md5_hash(user.as_bytes(), password, body.salt());
                    self.send(|to| frontend::password_message(hash.as_bytes(), to))
                        .await?;
                }
                Some(Message::AuthenticationSasl(_)) => {
                    self.send(|to| {
                        frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), to)
                    })
                    .await?;
                }
                Some(Message::AuthenticationSaslContinue(body)) => {
                    scram.update(body.data())?;
                    self.send(|to| frontend::sasl_response(scram.message(), to))
                        .await?;
                }
                Some(Message::AuthenticationSaslFinal(body)) => scram.finish(body.data())?,
                Some(Message::ReadyForQuery(_)) => return Ok(()),
                _ => {}
            }
        }
    }

    /// Runs a command until it ends or starts to stream, and gives the values of its rows.
    pub async fn query(&mut self, command: &str) -> Result<Vec<Vec<u8>>> {
        self.send(|to| frontend::query(command, to)).await?;
        let mut values = Vec::new();
        loop {
            match self.receive().await? {
                Some(Message::DataRow(row)) => {
                    let ranges: Vec<_> = row.ranges().collect()?;
                    values.extend(
                        ranges
                            .into_iter()
                            .flatten()
                            .map(|it| row.buffer()[it].to_vec()),
                    );
                }
                Some(Message::ReadyForQuery(_)) | None => return Ok(values),
                Some(_) => {}
            }
        }
    }

    pub async fn send(
        &mut self,
        write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>,
    ) -> Result<()> {
        let mut message = BytesMut::new();
        write(&mut message)?;
        self.0.write(&message[..])?;
        Ok(self.0.flush().await?)
    }

    /// `None` is the start of a stream. Dropping the future loses nothing.
    pub async fn receive(&mut self) -> Result<Option<Message>> {
        let frame = self.0.try_read(|buffer| {
            let length = buffer.get(1..5).and_then(|length| length.try_into().ok());
            let size = length.map_or(5, |length| 1 + u32::from_be_bytes(length) as usize);
            Ok(match buffer.len() < size {
                true => ControlFlow::Continue(size),
                false => ControlFlow::Break(buffer.split_to(size)),
            })
        });
        let mut frame = frame.await?;
        if frame[0] == COPY_BOTH {
            return Ok(None);
        }
        match Message::parse(&mut frame)? {
            Some(Message::ErrorResponse(refusal)) => Err(Refusal::read(&refusal)?.into()),
            None => bail!("a message is cut short"),
            message => Ok(message),
        }
    }
}

async fn open(
    options: &PgConnectOptions,
    [authority, certificate, key]: [Option<CertificateInput>; 3],
) -> Result<Box<dyn Socket>> {
    let (host, port, mode) = (
        options.get_host(),
        options.get_port(),
        options.get_ssl_mode(),
    );
    let directory = options
        .get_socket()
        .cloned()
        .or(host.starts_with('/').then(|| host.into()));
    if let Some(directory) = directory {
        return Ok(
            net::connect_uds(directory.join(format!(".s.PGSQL.{port}")), SocketIntoBox).await?,
        );
    }
    let mut socket = net::connect_tcp(host, port, SocketIntoBox).await?;
    if matches!(mode, PgSslMode::Disable | PgSslMode::Allow) {
        return Ok(socket);
    }
    let (mut request, mut answer) = (BytesMut::new(), [0]);
    frontend::ssl_request(&mut request);
    socket.write(&request).await?;
    socket.read(&mut &mut answer[..]).await?;
    if answer != *b"S" {
        ensure!(
            matches!(mode, PgSslMode::Prefer),
            "the server does not offer TLS"
        );
        return Ok(socket);
    }
    let config = TlsConfig {
        accept_invalid_certs: !matches!(mode, PgSslMode::VerifyCa | PgSslMode::VerifyFull),
        accept_invalid_hostnames: !matches!(mode, PgSslMode::VerifyFull),
        hostname: host,
        root_cert_path: authority.as_ref(),
        client_cert_path: certificate.as_ref(),
        client_key_path: key.as_ref(),
    };
    Ok(tls::handshake(socket, config, SocketIntoBox).await?)
}

/// An error from the server.
#[derive(Debug)]
pub struct Refusal {
    pub code: String,
    pub text: String,
}

impl Refusal {
    fn read(body: &ErrorResponseBody) -> Result<Self> {
        let field = |kind| -> Result<String> {
            let field = body.fields().find(|field| Ok(field.type_() == kind))?;
            let text = field.map(|it| String::from_utf8_lossy(it.value_bytes()).into_owned());
            Ok(text.unwrap_or_default())
        };
        let (code, text) = (field(b'C')?, field(b'M')?);
        Ok(Self { code, text })
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Refusal {}
