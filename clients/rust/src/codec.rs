use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::BoxError;

/// Turns values into the bytes that Redis holds, and back.
pub trait Codec<T>: Clone + Send + Sync + 'static {
    /// The bytes to store.
    fn encode(&self, value: T) -> Result<Vec<u8>, BoxError>;

    /// The value that was stored. On success it may take the bytes, to spare a copy. On failure
    /// it must leave them, so that the client can discard exactly that entry.
    fn decode(&self, bytes: &mut Vec<u8>) -> Result<T, BoxError>;
}

/// Any serde type, as JSON. The default.
#[derive(Clone, Copy, Debug)]
pub struct Json;

impl<T: Serialize + DeserializeOwned> Codec<T> for Json {
    fn encode(&self, value: T) -> Result<Vec<u8>, BoxError> {
        Ok(serde_json::to_vec(&value)?)
    }

    fn decode(&self, bytes: &mut Vec<u8>) -> Result<T, BoxError> {
        Ok(serde_json::from_slice(bytes)?)
    }
}

/// `Vec<u8>` or `String`, as it is.
#[derive(Clone, Copy, Debug)]
pub struct Raw;

impl Codec<Vec<u8>> for Raw {
    fn encode(&self, value: Vec<u8>) -> Result<Vec<u8>, BoxError> {
        Ok(value)
    }

    fn decode(&self, bytes: &mut Vec<u8>) -> Result<Vec<u8>, BoxError> {
        Ok(std::mem::take(bytes))
    }
}

impl Codec<String> for Raw {
    fn encode(&self, value: String) -> Result<Vec<u8>, BoxError> {
        Ok(value.into_bytes())
    }

    fn decode(&self, bytes: &mut Vec<u8>) -> Result<String, BoxError> {
        String::from_utf8(std::mem::take(bytes)).map_err(|error| {
            let cause = error.utf8_error();
            *bytes = error.into_bytes();
            cause.into()
        })
    }
}
