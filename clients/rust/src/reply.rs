//! Guard's replies as types, the same from RESP2 and RESP3.

use std::time::Duration;

use redis::{FromRedisValue, ParsingError, Value};

use crate::{Error, Result, Unavailable};

/// The reply of `GUARD.GET` and `GUARD.PEEK`, or one of `GUARD.MGET`'s.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// A fresh value.
    Hit {
        /// The value.
        value: Vec<u8>,
        /// How long a local copy may be used. Zero without `WITHTTL`.
        local_ttl: Duration,
    },
    /// A value past its TTL, inside its `STALE` window.
    Stale(Vec<u8>),
    /// A usable value, and a lease to load the next.
    Refresh {
        /// The value.
        value: Vec<u8>,
        /// The lease's token.
        token: Vec<u8>,
    },
    /// No such row.
    Null(NullReason),
    /// The caller is the loader, with this token.
    Lease(Vec<u8>),
    /// Nothing yet.
    Retry {
        /// When to ask again.
        after: Duration,
        /// `Loading`, `Failed`, `Limit` or `Breaker`.
        reason: Unavailable,
    },
    /// The answer comes through `GUARD.LISTEN`. Only a read with `INBOX` says this.
    Wait,
    /// Nothing is stored. Only `GUARD.PEEK` says this.
    Miss,
}

/// How the server knows that there is no such row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NullReason {
    /// A load found none.
    Cached,
    /// The gate does not know the id.
    Gate,
    /// The id fails its policy's `MATCH`.
    Invalid,
}

impl FromRedisValue for Reply {
    fn from_redis_value(reply: Value) -> Result<Self, ParsingError> {
        Self::parse(reply).ok_or_else(|| "not a reply of GUARD.GET".into())
    }
}

impl Reply {
    fn parse(reply: Value) -> Option<Self> {
        let mut parts = match reply {
            Value::Array(parts) => parts.into_iter(),
            // With `BARE`.
            value => {
                let (value, local_ttl) = (bytes(Some(value))?, Duration::ZERO);
                return Some(Self::Hit { value, local_ttl });
            }
        };
        let status = bytes(parts.next())?;
        let (first, second) = (parts.next(), parts.next());
        Some(match &status[..] {
            b"hit" => Self::Hit {
                value: bytes(first)?,
                local_ttl: millis(second).unwrap_or_default(),
            },
            b"stale" => Self::Stale(bytes(first)?),
            b"refresh" => Self::Refresh {
                value: bytes(first)?,
                token: bytes(second)?,
            },
            b"null" => Self::Null(match &bytes(first)?[..] {
                b"cached" => NullReason::Cached,
                b"gate" => NullReason::Gate,
                b"invalid" => NullReason::Invalid,
                _ => return None,
            }),
            b"lease" => Self::Lease(bytes(first)?),
            b"retry" => Self::Retry {
                after: millis(first)?,
                reason: match &bytes(second)?[..] {
                    b"loading" => Unavailable::Loading,
                    b"failed" => Unavailable::Failed,
                    b"limit" => Unavailable::Limit,
                    b"breaker" => Unavailable::Breaker,
                    _ => return None,
                },
            },
            b"wait" => Self::Wait,
            b"miss" => Self::Miss,
            _ => return None,
        })
    }
}

fn bytes(part: Option<Value>) -> Option<Vec<u8>> {
    match part? {
        Value::BulkString(bytes) => Some(bytes),
        Value::SimpleString(text) => Some(text.into_bytes()),
        _ => None,
    }
}

fn millis(part: Option<Value>) -> Option<Duration> {
    match part? {
        Value::Int(ms) => Some(Duration::from_millis(ms.try_into().ok()?)),
        _ => None,
    }
}

/// A map reply in the server's order: of `STATS`, `EXPLAIN`, `POLICY` or `GATE INFO`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fields(pub Vec<(Vec<u8>, Value)>);

impl Fields {
    /// The named field. One that is absent reads as nil, so it suits an `Option`.
    pub fn get<T: FromRedisValue>(&self, name: &str) -> Result<T> {
        let field = self.0.iter().find(|(key, _)| key == name.as_bytes());
        T::from_redis_value_ref(field.map_or(&Value::Nil, |(_, value)| value))
            .map_err(|cause| Error::Protocol(format!("field {name}: {cause}")))
    }
}

impl FromRedisValue for Fields {
    fn from_redis_value(reply: Value) -> Result<Self, ParsingError> {
        let pairs = reply.into_map_iter().map_err(|_| "not a map")?;
        let named = |(name, value)| Some((bytes(Some(name))?, value));
        let fields = pairs.map(named).collect::<Option<_>>();
        Ok(Self(fields.ok_or("a map's name is not a string")?))
    }
}

/// One primary's reply to `GUARD.GATE INFO prefix`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct GateInfo {
    /// The prefix that it judges.
    pub prefix: Vec<u8>,
    /// Why it is open, or `None` when it is sealed.
    pub open_reason: Option<String>,
    /// The key that failed the audit.
    pub missed_key: Option<Vec<u8>>,
    /// The id of the sealed build.
    pub build: Option<String>,
    /// The id of the build in progress.
    pub building: Option<String>,
    /// Ids in the sealed filter.
    pub ids: u64,
    /// The sealed filter's capacity.
    pub capacity: u64,
    /// Its estimated error rate now.
    pub error: f64,
    /// Zero when open.
    pub expires_in: Duration,
    /// How many slots it judges.
    pub slots: usize,
    /// The memory of both filters.
    pub bytes: u64,
    /// Reads that it rejected.
    pub rejections: u64,
    /// Rejections that it checked against the origin.
    pub audits: u64,
}

impl TryFrom<Fields> for GateInfo {
    type Error = Error;

    fn try_from(fields: Fields) -> Result<Self> {
        Ok(Self {
            prefix: fields.get("prefix")?,
            open_reason: fields.get("reason")?,
            missed_key: fields.get("missed_key")?,
            build: fields.get("build")?,
            building: fields.get("building")?,
            ids: fields.get("ids")?,
            capacity: fields.get("capacity")?,
            error: fields.get("error")?,
            expires_in: Duration::from_millis(fields.get("expires_in_ms")?),
            slots: fields.get("slots")?,
            bytes: fields.get("bytes")?,
            rejections: fields.get("rejections")?,
            audits: fields.get("audits")?,
        })
    }
}

impl FromRedisValue for GateInfo {
    fn from_redis_value(reply: Value) -> Result<Self, ParsingError> {
        Self::try_from(Fields::from_redis_value(reply)?).map_err(|error| error.to_string().into())
    }
}

pub(crate) fn convert<T: FromRedisValue>(value: &Value) -> Result<T> {
    T::from_redis_value_ref(value).map_err(|cause| Error::Protocol(cause.to_string()))
}

/// A duration as Guard's commands take it, rounded up to a whole millisecond.
pub fn duration_arg(duration: Duration) -> String {
    format!("{}ms", duration.as_nanos().div_ceil(1_000_000))
}
