//! The arguments of `GUARD.FOLLOW`.

use super::{
    Error, Quoted, Result, each_long_option,
    values::{MAX_LIFE, MAX_PREFIX_BYTES, duration, sized},
};
use crate::engine::Ms;

const MAX_NAME_BYTES: usize = 48;
const MAX_PREFIXES: usize = 256;
const MAX_POSITION_BYTES: usize = 64 << 10;

/// It becomes part of a key, and of names in the database.
pub fn name(arg: &[u8]) -> Result<&[u8]> {
    let is_plain = |byte: &u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
    if (1..=MAX_NAME_BYTES).contains(&arg.len()) && arg.iter().all(is_plain) {
        return Ok(arg);
    }
    Err(Error::new(format_args!(
        "name {} is not valid; use 1 to {MAX_NAME_BYTES} of a-z, 0-9 and _",
        Quoted(arg)
    )))
}

pub fn prefixes(args: &[impl AsRef<[u8]>]) -> Result<Vec<Box<[u8]>>> {
    if args.len() > MAX_PREFIXES {
        return Err(Error::new(format_args!(
            "too many prefixes; the limit is {MAX_PREFIXES}"
        )));
    }
    let prefix = |arg: &[u8]| sized("prefix", arg, MAX_PREFIX_BYTES).map(Box::from);
    args.iter().map(|arg| prefix(arg.as_ref())).collect()
}

/// The position and the delay.
pub fn mark<A: AsRef<[u8]>>(args: &[A]) -> Result<(Option<&[u8]>, Option<Ms>)> {
    let (mut position, mut delay) = (None, None);
    each_long_option(args, &["POSITION", "DELAY"], &[], |name, value, _| {
        match name {
            "POSITION" => position = Some(sized(name, value, MAX_POSITION_BYTES)?),
            _ => delay = Some(duration(name, value, 0..=MAX_LIFE)?),
        }
        Ok(())
    })?;
    Ok((position, delay))
}
