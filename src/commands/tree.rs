//! A reply that is built first and sent after, for commands off the hot path.

use std::borrow::Cow;

use crate::host::Reply;

pub enum Value<'a> {
    Nil,
    Integer(u64),
    Bytes(Cow<'a, [u8]>),
    Array(Vec<Value<'a>>),
    Map(Vec<(&'a [u8], Value<'a>)>),
}

impl<'a> Value<'a> {
    pub fn map(fields: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        Self::Map(
            fields
                .into_iter()
                .map(|(name, value)| (name.as_bytes(), value))
                .collect(),
        )
    }

    pub fn send(&self, reply: Reply) {
        match self {
            Self::Nil => _ = reply.nil(),
            Self::Integer(integer) => _ = reply.integer(*integer),
            Self::Bytes(bytes) => _ = reply.bytes(bytes),
            Self::Array(items) => {
                reply.array(items.len());
                items.iter().for_each(|item| item.send(reply));
            }
            Self::Map(fields) => {
                reply.map(fields.len());
                fields
                    .iter()
                    .for_each(|(name, value)| value.send(reply.bytes(name)));
            }
        }
    }
}

impl From<u64> for Value<'_> {
    fn from(integer: u64) -> Self {
        Self::Integer(integer)
    }
}

impl From<usize> for Value<'_> {
    fn from(integer: usize) -> Self {
        Self::Integer(integer as u64)
    }
}

impl<'a> From<&'a [u8]> for Value<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Bytes(bytes.into())
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        text.as_bytes().into()
    }
}

impl From<String> for Value<'_> {
    fn from(text: String) -> Self {
        Self::Bytes(text.into_bytes().into())
    }
}

impl<T: Into<Self>> From<Option<T>> for Value<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Nil, Into::into)
    }
}
