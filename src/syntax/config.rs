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
    mistakes::{check_inherited_match, check_own_match, looks_like_a_pattern},
    pattern::Compiler,
    policy::{self, OPTIONS},
    values::{MAX_PREFIX_BYTES, sized},
};
use crate::engine::{
    policies::settings::Settings,
    policies::{Declared, MAX_POLICIES, TooManyPolicies},
};

pub(super) struct Word {
    bytes: Vec<u8>,
    quoted: bool,
}

impl Word {
    pub fn bare(&self) -> Option<&[u8]> {
        (!self.quoted).then_some(&self.bytes)
    }
}

impl AsRef<[u8]> for Word {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub fn parse(mut line: &[u8], mut patterns: Compiler) -> Result<Declared> {
    let mut declared = Declared::new();
    while !line.is_empty() {
        let words = take_words(&mut line, b";")?;
        line = line.strip_prefix(b";").unwrap_or(line);
        if !words.is_empty() {
            declare(&words, &mut declared, &mut patterns)?;
        }
    }
    check_inherited_match(each(&declared))?;
    Ok(declared)
}

/// Adds the policy that these words spell, and gives its prefix.
pub(super) fn declare(
    words: &[Word],
    declared: &mut Declared,
    patterns: &mut Compiler,
) -> Result<Box<[u8]>> {
    let (prefix, options) = match words {
        [first, options @ ..] if !first.bare().is_some_and(is_option) => {
            if !first.quoted && options.is_empty() && !is_doubtful_prefix(&first.bytes) {
                return Err(Error::new(format_args!(
                    "policy {} has no options; they go on the same line, after the prefix. If it is to have none, put it in double quotes",
                    Quoted(&first.bytes)
                )));
            }
            if !first.quoted && is_doubtful_prefix(&first.bytes) {
                return Err(Error::new(format_args!(
                    "policy {}: expected a prefix, which is literal text and no pattern or comment, then options; if this is meant, put it in double quotes",
                    Quoted(&first.bytes)
                )));
            }
            (
                sized("a policy's prefix", &first.bytes, MAX_PREFIX_BYTES)?,
                options,
            )
        }
        _ => (&[][..], words),
    };
    let named = |error: Error| {
        Error::new(format_args!(
            "policy {}: {}",
            Quoted(prefix),
            error.message()
        ))
    };
    let settings = policy::parse_with(options, patterns).map_err(named)?;
    check_own_match(prefix, &settings)?;
    if declared.insert(prefix.into(), settings).is_some() {
        return Err(Error::new(format_args!(
            "policy {} is repeated; give it once",
            Quoted(prefix)
        )));
    }
    if declared.len() > MAX_POLICIES {
        return Err(TooManyPolicies.into());
    }
    Ok(prefix.into())
}

pub fn each(declared: &Declared) -> impl Iterator<Item = (&[u8], &Settings)> {
    declared
        .iter()
        .map(|(prefix, settings)| (&**prefix, settings))
}

pub fn render<'a>(policies: impl Iterator<Item = (&'a [u8], &'a Settings)>) -> String {
    policies.map(render_policy).collect::<Vec<_>>().join(" ; ")
}

pub(super) fn render_policy((prefix, settings): (&[u8], &Settings)) -> String {
    let options = policy::describe(settings);
    let mut words = vec![word(
        prefix,
        options.is_empty() || is_option(prefix) || is_doubtful_prefix(prefix),
    )];
    for (name, value) in options {
        words.extend([
            name.to_owned(),
            word(value.as_bytes(), value.starts_with('#')),
        ]);
    }
    words.join(" ")
}

pub(super) fn is_option(word: &[u8]) -> bool {
    OPTIONS
        .iter()
        .any(|name| word.eq_ignore_ascii_case(name.as_bytes()))
}

/// Why a bare word, taken as it stands, would give a policy that silently matches the wrong ids.
fn doubt(word: &[u8]) -> Option<&'static str> {
    let of_character = |character: char| match character {
        ';' => Some("holds a ';' with no space after it"),
        '\'' | '"' | '`' | '\u{2018}'..='\u{201f}' => Some("holds a quote"),
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}' | '\u{feff}' => {
            Some("holds an invisible character")
        }
        _ if character.is_whitespace() => Some("holds an odd space, such as a no-break one"),
        _ => character
            .is_control()
            .then_some("holds a control character"),
    };
    match word.to_str() {
        Ok(word) if word.ends_with(',') => Some("ends with ','"),
        Ok(word) => word.chars().find_map(of_character),
        Err(_) => Some("is not UTF-8"),
    }
}

fn is_doubtful_prefix(prefix: &[u8]) -> bool {
    prefix.starts_with(b"#")
        || prefix.eq_ignore_ascii_case(b"guard.policies")
        || looks_like_a_pattern(prefix)
}

/// Takes words until one would start with a byte of `ends`.
pub(super) fn take_words(line: &mut &[u8], ends: &[u8]) -> Result<Vec<Word>> {
    let mut words = Vec::new();
    loop {
        *line = line.trim_ascii_start();
        let (word, rest) = match *line {
            [] => return Ok(words),
            [first, ..] if ends.contains(first) => return Ok(words),
            [b'"', inside @ ..] => {
                let closed = inside
                    .split_once_str("\"")
                    .and_then(|(text, rest)| Some((text.to_str().ok()?, rest)));
                let (text, rest) = closed.ok_or_else(|| {
                    Error::new(format_args!(
                        r"{} must end with a quote, and be UTF-8 with raw bytes written as \xNN",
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
                if let Some(doubt) = doubt(text) {
                    return Err(Error::new(format_args!(
                        r"{} {doubt}; if this is meant, put the word in double quotes, with \xNN for a quote or a raw byte",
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
    if !force_quotes && !bytes.is_empty() && bytes.iter().all(is_plain) && doubt(bytes).is_none() {
        return bytes.to_str_lossy().into_owned();
    }
    let escape = |byte: &u8| match is_plain(byte) && *byte != b'\\' {
        true => char::from(*byte).to_string(),
        false => format!(r"\x{byte:02x}"),
    };
    format!("\"{}\"", bytes.iter().map(escape).collect::<String>())
}
