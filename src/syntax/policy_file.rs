//! The policy file: one policy a line, in the words of `guard.policies`.
//!
//! ```text
//! ""     MAXLOADS 64
//! user:  MATCH \d+ STALE 1m    # a comment
//! ```
//!
//! The empty prefix must be written out, or the rest of a wrapped line would pass for its policy.

use super::{
    Error, Quoted, Result,
    config::{self, Word},
    mistakes::check_inherited_match,
    pattern::Compiler,
};
use crate::engine::policies::Declared;

/// A file as it was read, so that it can be written back with only the changed policies touched.
#[derive(Default)]
pub struct PolicyFile<'a> {
    pub policies: Declared,
    lines: Vec<Line<'a>>,
}

struct Line<'a> {
    /// `None` on a line with no policy.
    prefix: Option<Box<[u8]>>,
    text: &'a [u8],
    /// The end of `text`: blanks, a comment and the line break.
    tail: &'a [u8],
}

impl<'a> PolicyFile<'a> {
    pub fn parse(text: &'a [u8], mut patterns: Compiler) -> Result<Self> {
        let mut file = Self::default();
        for (text, number) in lines(text).zip(1..) {
            file.add(text, &mut patterns)
                .map_err(|error| Error::new(format_args!("line {number}: {}", error.message())))?;
        }
        check_inherited_match(config::each(&file.policies)).map_err(|error| {
            let is_root = |line: &&Line| line.prefix.as_deref() == Some(b"");
            let number = 1 + file.lines.iter().take_while(|line| !is_root(line)).count();
            Error::new(format_args!("line {number}: {}", error.message()))
        })?;
        Ok(file)
    }

    fn add(&mut self, text: &'a [u8], patterns: &mut Compiler) -> Result<()> {
        if text.contains(&0) {
            return Err(Error::new(
                "it holds a NUL byte; save the file as UTF-8 text",
            ));
        }
        let mut rest = text;
        let words = config::take_words(&mut rest, b";#")?;
        let comment = rest.strip_prefix(b";").unwrap_or(rest).trim_ascii_start();
        if !comment.is_empty() && !comment.starts_with(b"#") {
            return Err(Error::new(format_args!(
                "{} follows a ';'; give each policy a line of its own, and start a comment with '#'",
                Quoted(comment.trim_ascii_end())
            )));
        }
        let declare = |first| {
            check_start(first)?;
            config::declare(&words, &mut self.policies, patterns)
        };
        let prefix = words.first().map(declare).transpose()?;
        let policy = text[..text.len() - comment.len()].trim_ascii_end();
        let tail = &text[policy.len()..];
        self.lines.push(Line { prefix, text, tail });
        Ok(())
    }

    /// The file's text with `policies` in place of its own. Every comment stays.
    pub fn with(&self, policies: &Declared) -> Vec<u8> {
        let is_crlf = (self.lines.first()).is_some_and(|line| line.text.ends_with(b"\r\n"));
        let line_break: &[u8] = if is_crlf { b"\r\n" } else { b"\n" };
        let mut text = Vec::new();
        for line in &self.lines {
            match (line.prefix.as_ref()).map(|prefix| (prefix, policies.get(prefix))) {
                Some((prefix, Some(new))) if self.policies.get(prefix) != Some(new) => {
                    text.extend(config::render_policy((prefix, new)).bytes());
                    // Without a blank before it, a comment would join the last word.
                    text.extend(line.tail.starts_with(b"#").then_some(b' '));
                    text.extend(line.tail);
                }
                Some((_, None)) => text.extend(line.tail.trim_ascii_start()),
                _ => text.extend(line.text),
            }
        }
        for policy in
            config::each(policies).filter(|(prefix, _)| !self.policies.contains_key(*prefix))
        {
            if text.last().is_some_and(|last| !b"\r\n".contains(last)) {
                text.extend(line_break);
            }
            text.extend(config::render_policy(policy).bytes());
            text.extend(line_break);
        }
        text
    }
}

/// With their line breaks. A lone CR is one too, or a comment would hide the policies after it.
fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.chunk_by(|&byte, &next| byte != b'\n' && (byte != b'\r' || next == b'\n'))
}

fn check_start(first: &Word) -> Result<()> {
    let advice = match first.bare() {
        Some(word) if config::is_option(word) => {
            r#"keep a policy on one line, and write "" for the prefix that all others inherit from"#
        }
        Some(word) if word.eq_ignore_ascii_case(b"guard.policies") => {
            "the setting's name belongs in redis.conf only"
        }
        _ => return Ok(()),
    };
    Err(Error::new(format_args!(
        "expected a prefix, not {}; {advice}",
        Quoted(first.as_ref())
    )))
}
