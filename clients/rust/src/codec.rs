use std::cmp::Ordering;
use std::mem::discriminant;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_content::{Data, Number, Serializer, Value};

use crate::BoxError;

/// Turns values into the bytes that Redis holds, and back.
pub trait Codec<T>: Clone + Send + Sync + 'static {
    /// The bytes to store.
    fn encode(&self, value: T) -> Result<Vec<u8>, BoxError>;

    /// The value that was stored. On success it may take the bytes, to spare a copy. On failure
    /// it must leave them, so that the client can discard exactly that entry.
    fn decode(&self, bytes: &mut Vec<u8>) -> Result<T, BoxError>;

    /// The bytes of a value that its loader's caller keeps, or an error if they would not decode
    /// to an equal one. The value is then not cached.
    ///
    /// `None`, the default, says that the codec can only consume a value. The caller then gets what
    /// `decode` makes of `encode`'s bytes, or [`Error::Codec`](crate::Error::Codec).
    fn encode_faithfully(&self, _value: &T) -> Option<Result<Vec<u8>, BoxError>> {
        None
    }
}

/// Any serde type, as JSON. The default.
///
/// A value is read back before it is stored, and is not cached if it differs. Only what it shows to
/// serde is compared, and not the order of its maps, sets and lists. Inside another value, untagged
/// variants that serialize alike, as `Name(String)` and `Email(String)` do, cannot be told apart.
#[derive(Clone, Copy, Debug)]
pub struct Json;

impl<T: Serialize + DeserializeOwned> Codec<T> for Json {
    fn encode(&self, value: T) -> Result<Vec<u8>, BoxError> {
        Ok(serde_json::to_vec(&value)?)
    }

    fn decode(&self, bytes: &mut Vec<u8>) -> Result<T, BoxError> {
        Ok(serde_json::from_slice(bytes)?)
    }

    fn encode_faithfully(&self, value: &T) -> Option<Result<Vec<u8>, BoxError>> {
        Some(faithful_json(value))
    }
}

/// Values need not be `PartialEq`, so they are compared by all that they show to serde.
fn faithful_json<T: Serialize + DeserializeOwned>(value: &T) -> Result<Vec<u8>, BoxError> {
    let bytes = serde_json::to_vec(value)?;
    let copy: T = serde_json::from_slice(&bytes)?;
    let content = |value: &T| Serializer::new().human_readable().serialize(value);
    let (mut before, mut after) = (content(value)?, content(&copy)?);
    if before != after {
        sort(&mut before)?;
        sort(&mut after)?;
    }
    // An untagged enum does not show its variant.
    if before != after || discriminant(value) != discriminant(&copy) {
        return Err("it would come back from JSON as another value".into());
    }
    Ok(bytes)
}

/// Hash maps and sets have no order, and serde cannot tell a set from a list.
fn sort(value: &mut Value) -> Result<(), BoxError> {
    fn order<T: PartialOrd>(a: &T, b: &T) -> Ordering {
        a.partial_cmp(b).expect("NaN was refused")
    }
    let fields = |data: &mut Data| match data {
        Data::Unit => Ok(()),
        Data::NewType { value } => sort(value),
        Data::Tuple { values } => values.iter_mut().try_for_each(sort),
        Data::Struct { fields } => fields.iter_mut().try_for_each(|(_, value)| sort(value)),
    };
    match value {
        Value::Number(Number::F32(n)) if !n.is_finite() => Err(format!("JSON has no {n}"))?,
        Value::Number(Number::F64(n)) if !n.is_finite() => Err(format!("JSON has no {n}"))?,
        Value::Option(Some(value)) => sort(value)?,
        Value::Struct(value) => fields(&mut value.data)?,
        Value::Enum(value) => fields(&mut value.data)?,
        Value::Tuple(values) => values.iter_mut().try_for_each(sort)?,
        Value::Seq(values) => {
            values.iter_mut().try_for_each(sort)?;
            values.sort_unstable_by(order);
        }
        Value::Map(entries) => {
            (entries.iter_mut()).try_for_each(|(key, value)| sort(key).and(sort(value)))?;
            entries.sort_unstable_by(order);
        }
        _ => {}
    }
    Ok(())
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
