//! What a loader found: a value for its caller and, if it is faithful, an entry for all others.

use std::collections::BTreeSet;
use std::sync::Mutex;

use super::lease::DISMISSAL;
use crate::{BoxError, Codec, Error, Result, Tagged, lock};

pub(super) struct Loaded<T> {
    pub value: Option<T>,
    /// `None` if a hit would not equal the value.
    pub entry: Option<Tagged<Vec<u8>>>,
}

impl<T> Loaded<T> {
    pub fn new(codec: &impl Codec<T>, Tagged { value, tags }: Tagged<T>) -> Result<Self> {
        let (value, row) = match value {
            None => (None, Ok(None)),
            Some(value) => match codec.encode_faithfully(&value) {
                Some(bytes) => (Some(value), bytes.map(Some)),
                None => {
                    let bytes = codec.encode(value).map_err(Error::Codec)?;
                    let copy = codec.decode(&mut bytes.clone()).map_err(Error::Codec)?;
                    (Some(copy), Ok(Some(bytes)))
                }
            },
        };
        let row = row.and_then(|bytes| match bytes.as_deref() {
            Some(DISMISSAL) => Err("it would be read as the marker of an uncached value".into()),
            _ => Ok(bytes),
        });
        let row = row.inspect_err(report::<T>).ok();
        let entry = row.map(|value| Tagged { value, tags });
        Ok(Self { value, entry })
    }

    /// For a load that has no caller, so that its values need not be `Send`.
    pub fn without_values(rows: Vec<Self>) -> Vec<Loaded<()>> {
        let without_value = |Self { value, entry }| Loaded {
            value: value.map(drop),
            entry,
        };
        rows.into_iter().map(without_value).collect()
    }
}

fn report<T>(cause: &BoxError) {
    static REPORTED: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let name = std::any::type_name::<T>();
    if lock(&REPORTED).insert(name) {
        let cause = cause.to_string();
        log::warn!("a value of {name} is not cached: {cause:?}. This is logged once for each type");
    }
}
