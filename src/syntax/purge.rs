//! Tags, and the arguments of `GUARD.PURGE`.

use std::ops::RangeInclusive;

use super::{
    Error, Quoted, Result, each_option,
    values::{count, sized},
};
use crate::engine::entry::{self, Tag};

const MAX_TAG_BYTES: usize = 256;
const MAX_PURGED_TAGS: u64 = 10_000;
const MAX_PURGED_PREFIX_BYTES: usize = 1024;

/// The tags that follow `PURGE TAGS`, and whether the purge is soft.
pub fn tags<A: AsRef<[u8]>>(args: &[A]) -> Result<(&[A], bool)> {
    let (tags, options) = split_tags(args[0].as_ref(), &args[1..], 1..=MAX_PURGED_TAGS)?;
    Ok((tags, is_soft(options)?))
}

pub fn prefix(arg: &[u8]) -> Result<&[u8]> {
    sized("prefix", arg, MAX_PURGED_PREFIX_BYTES)
}

pub fn is_soft(options: &[impl AsRef<[u8]>]) -> Result<bool> {
    each_option(options, &["SOFT"], &["SOFT"], |_, _| Ok(()))?;
    Ok(!options.is_empty())
}

/// Splits that many tags from what follows them.
pub(super) fn split_tags<'a, A: AsRef<[u8]>>(
    numtags: &[u8],
    given: &'a [A],
    range: RangeInclusive<u64>,
) -> Result<(&'a [A], &'a [A])> {
    let numtags = count("numtags", numtags, range)?;
    let (tags, rest) = given.split_at_checked(numtags as usize).ok_or_else(|| {
        Error::new(format_args!(
            "numtags is {numtags}, but only {} arguments follow it",
            given.len()
        ))
    })?;
    match tags
        .iter()
        .map(A::as_ref)
        .find(|it| it.len() > MAX_TAG_BYTES)
    {
        Some(long) => Err(Error::new(format_args!(
            "tag {} is {} bytes long; the limit is {MAX_TAG_BYTES}",
            Quoted(long),
            long.len()
        ))),
        None => Ok((tags, rest)),
    }
}

/// Each once.
pub fn hashed(names: &[impl AsRef<[u8]>]) -> Vec<Tag> {
    let mut tags: Vec<Tag> = names.iter().map(|it| entry::tag(it.as_ref())).collect();
    tags.sort_unstable();
    tags.dedup();
    tags
}
