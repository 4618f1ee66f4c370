//! The stream of a slot.

use anyhow::{Context, Result, bail, ensure};
use pg_walstream::{
    LogicalReplicationMessage, LogicalReplicationParser, format_lsn, parse_keepalive_message,
};
use postgres_protocol::message::{backend, frontend};

use crate::exit::Exit;
use crate::follow::origin::{Unreadable, timely};
use crate::sql::{Refusal, Wire};

/// A kind, two positions and a time come before each message of the log.
const HEADER_BYTES: usize = 25;
/// A frozen follower must let go of the slot by the time that Redis gives its name to a standby.
const SESSION: &str = "SET bytea_output = hex; SET application_name = 'guardctl follow'; SET wal_sender_timeout = '10s'";
const OBJECT_IN_USE: &str = "55006";
/// The publication did not exist at that place in the log, and so never will.
const UNDEFINED_OBJECT: &str = "42704";

pub struct Replication {
    wire: Wire,
    parser: LogicalReplicationParser,
}

#[expect(clippy::large_enum_variant, reason = "it is never stored")]
pub enum Message {
    Log(LogicalReplicationMessage),
    /// Every commit before this position has been sent.
    Sent(u64),
}

impl Replication {
    /// Also names the server and its timeline: another's positions mean other things.
    pub async fn connect(url: &str) -> Result<(Self, Vec<Vec<u8>>)> {
        let connecting = async {
            let mut wire = Wire::connect(url, &[("replication", "database")]).await?;
            wire.query(SESSION).await?;
            let mut identity = wire.query("IDENTIFY_SYSTEM").await?;
            identity.truncate(2);
            let parser = LogicalReplicationParser::with_protocol_version(1);
            anyhow::Ok((Self { wire, parser }, identity))
        };
        (timely(connecting).await).context("cannot open a replication connection")
    }

    pub async fn start(mut self, name: &str, from: u64) -> Result<Self> {
        let (from, options) = (
            format_lsn(from),
            format!("proto_version '1', publication_names '{name}'"),
        );
        let start = format!("START_REPLICATION SLOT {name} LOGICAL {from} ({options})");
        timely(self.wire.query(&start)).await.map_err(classify)?;
        Ok(self)
    }

    /// Dropping the future loses nothing.
    pub async fn receive(&mut self) -> Result<Message> {
        let data = loop {
            match self.wire.receive().await.map_err(classify)? {
                Some(backend::Message::CopyData(body)) => break body.into_bytes(),
                Some(
                    backend::Message::NoticeResponse(_) | backend::Message::ParameterStatus(_),
                ) => {}
                _ => bail!("the server has ended it"),
            }
        };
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
        // Written, flushed, applied, and no time.
        let numbers = [received, settled, settled, 0].map(u64::to_be_bytes);
        let status = [b"r", numbers.as_flattened(), &[1]].concat();
        let status = frontend::CopyData::new(&status[..])?;
        timely(self.wire.send(|to| {
            status.write(to);
            Ok(())
        }))
        .await
    }
}

fn classify(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(Refusal { code, text }) if code == OBJECT_IN_USE => Exit::Busy.error(text.clone()),
        Some(Refusal { code, text }) if code == UNDEFINED_OBJECT => Unreadable(text.clone()).into(),
        _ => error,
    }
}
