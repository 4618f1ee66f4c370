//! Parsers for everything that users type. A refusal names the argument and what would be valid.

pub mod config;
pub mod directive;
pub mod follow;
pub mod mistakes;
pub mod options;
pub mod pattern;
pub mod policy;
pub mod policy_file;
pub mod purge;
pub mod values;

use std::{fmt, slice};

/// An error reply, starting with its code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(pub String);

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    #[cold]
    pub fn new(message: impl fmt::Display) -> Self {
        Self(format!("ERR {message}"))
    }

    /// The message without the generic code.
    pub fn message(&self) -> &str {
        self.0.strip_prefix("ERR ").unwrap_or(&self.0)
    }
}

/// Users' bytes, quoted, escaped and cut short, so that they cannot break a reply or a log line.
/// `{:#}` cuts nothing.
pub struct Quoted<'a>(pub &'a [u8]);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let most = if f.alternate() { usize::MAX } else { 100 };
        let (shown, rest) = self.0.split_at(self.0.len().min(most));
        write!(
            f,
            "'{}{}'",
            shown.escape_ascii(),
            if rest.is_empty() { "" } else { "..." }
        )
    }
}

/// Hands each option in `args` to `accept`, by its name in `names` and with its value. The names in
/// `flags` take no value.
#[inline(always)]
fn each_option<A: AsRef<[u8]>>(
    args: &[A],
    names: &[&'static str],
    flags: &[&str],
    mut accept: impl FnMut(&'static str, &[u8]) -> Result<()>,
) -> Result<()> {
    each_long_option(args, names, flags, |name, value, _| accept(name, value))
}

/// As `each_option`, where `accept` may take further values from the arguments that follow.
#[inline(always)]
fn each_long_option<'a, A: AsRef<[u8]>>(
    args: &'a [A],
    names: &[&'static str],
    flags: &[&str],
    mut accept: impl FnMut(&'static str, &'a [u8], &mut slice::Iter<'a, A>) -> Result<()>,
) -> Result<()> {
    let mut args = args.iter();
    let mut seen = 0_u32;
    while let Some(word) = args.next().map(AsRef::as_ref) {
        let Some(index) = names
            .iter()
            .position(|name| word.eq_ignore_ascii_case(name.as_bytes()))
        else {
            return Err(Error::new(format_args!(
                "unknown option {}; valid options are {}",
                Quoted(word),
                names.join(", ")
            )));
        };
        let name = names[index];
        if seen & 1 << index != 0 {
            return Err(Error::new(format_args!("{name} is repeated; give it once")));
        }
        seen |= 1 << index;
        let value = if flags.contains(&name) {
            Some(word)
        } else {
            args.next().map(AsRef::as_ref)
        };
        accept(
            name,
            value.ok_or_else(|| Error::new(format_args!("{name} needs a value after it")))?,
            &mut args,
        )?;
    }
    Ok(())
}
