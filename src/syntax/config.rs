//! `guard.policies`: all policies on one line, since a module's setting holds one value.
//!
//! ```text
//! TTL 5m ; user: MATCH \d+ STALE 1m ; "odd\x20prefix:" TTL 30s
//! ```
//!
//! A bare word is taken as it stands, so that a regular expression needs no second escaping.

use bstr::{ByteSlice, ByteVec};

use super::{
    Error, Quoted, Result,
    pattern::Compiler,
    policy::{self, OPTIONS},
    values::{MAX_PREFIX_BYTES, sized},
};
use crate::engine::{
    policies::settings::Settings,
    policies::{Declared, MAX_POLICIES, TooManyPolicies},
};

struct Word {
    bytes: Vec<u8>,
    quoted: bool,
}

impl AsRef<[u8]> for Word {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub fn parse(mut line: &[u8], mut patterns: Compiler) -> Result<Declared> {
    let mut declared = Declared::new();
    while !line.is_empty() {
        let words = take_policy(&mut line)?;
        let (prefix, options) = match words.split_first() {
            None => continue,
            Some((first, _)) if !first.quoted && is_option(&first.bytes) => (&[][..], &words[..]),
            Some((first, options))
                if !first.quoted && (options.is_empty() || is_doubtful_prefix(&first.bytes)) =>
            {
                return Err(Error::new(format_args!(
                    "policy {}: expected a prefix, which is literal text and no pattern or comment, then options; if this is meant, put it in double quotes",
                    Quoted(&first.bytes)
                )));
            }
            Some((first, options)) => (
                sized("a policy's prefix", &first.bytes, MAX_PREFIX_BYTES)?,
                options,
            ),
        };
        let settings = policy::parse_with(options, &mut patterns).map_err(|error| {
            Error::new(format_args!(
                "policy {}: {}",
                Quoted(prefix),
                error.message()
            ))
        })?;
        if declared.insert(prefix.into(), settings).is_some() {
            return Err(Error::new(format_args!(
                "policy {} is repeated; give it once",
                Quoted(prefix)
            )));
        }
        if declared.len() > MAX_POLICIES {
            return Err(TooManyPolicies.into());
        }
    }
    Ok(declared)
}

pub fn render<'a>(policies: impl Iterator<Item = (&'a [u8], &'a Settings)>) -> String {
    let render_policy = |(prefix, settings)| {
        let options = policy::describe(settings);
        let mut words = vec![word(
            prefix,
            options.is_empty() || is_option(prefix) || is_doubtful_prefix(prefix),
        )];
        for (name, value) in options {
            words.extend([name.to_owned(), word(value.as_bytes(), false)]);
        }
        words.join(" ")
    };
    policies.map(render_policy).collect::<Vec<_>>().join(" ; ")
}

fn is_option(word: &[u8]) -> bool {
    OPTIONS
        .iter()
        .any(|name| word.eq_ignore_ascii_case(name.as_bytes()))
}

/// Taken as it stands, such a bare word would give a policy that silently matches the wrong ids.
fn is_doubtful(word: &[u8]) -> bool {
    word.chars().any(|character| {
        character.is_whitespace() || ";'\"\u{2018}\u{2019}\u{201c}\u{201d}".contains(character)
    })
}

fn is_doubtful_prefix(prefix: &[u8]) -> bool {
    prefix.starts_with(b"#") || prefix.ends_with(b"*")
}

/// Takes the words up to the next `;`, and that too.
fn take_policy(line: &mut &[u8]) -> Result<Vec<Word>> {
    let mut words = Vec::new();
    loop {
        *line = line.trim_ascii_start();
        let (word, rest) = match *line {
            [] => return Ok(words),
            [b';', rest @ ..] => {
                *line = rest;
                return Ok(words);
            }
            [b'"', inside @ ..] => {
                let closed = inside
                    .split_once_str("\"")
                    .and_then(|(text, rest)| Some((text.to_str().ok()?, rest)));
                let (text, rest) = closed.ok_or_else(|| {
                    Error::new(format_args!(
                        r"{} must end with a quote, and have raw bytes written as \xNN",
                        Quoted(line)
                    ))
                })?;
                (
                    Word {
                        bytes: Vec::unescape_bytes(text),
                        quoted: true,
                    },
                    rest,
                )
            }
            bare => {
                let word = bare
                    .split(u8::is_ascii_whitespace)
                    .next()
                    .unwrap_or_default();
                let (text, rest) =
                    bare.split_at(word.trim_end_with(|character| character == ';').len());
                if is_doubtful(text) {
                    return Err(Error::new(format_args!(
                        "{} holds a ';', a quote or an odd space; put a space after ';', or the word in double quotes",
                        Quoted(text)
                    )));
                }
                (
                    Word {
                        bytes: text.to_vec(),
                        quoted: false,
                    },
                    rest,
                )
            }
        };
        words.push(word);
        *line = rest;
    }
}

fn word(bytes: &[u8], force_quotes: bool) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"';".contains(byte);
    if !force_quotes && !bytes.is_empty() && bytes.iter().all(is_plain) {
        return bytes.to_str_lossy().into_owned();
    }
    let escape = |byte: &u8| match is_plain(byte) && *byte != b'\\' {
        true => char::from(*byte).to_string(),
        false => format!(r"\x{byte:02x}"),
    };
    format!("\"{}\"", bytes.iter().map(escape).collect::<String>())
}
