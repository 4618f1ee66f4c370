//! The ways in which an application may have put a text into its key.
//!
//! Which way applies depends on the text, so a rule cannot say it, and a miss would go unnoticed
//! until the first odd name. Invalidating them all costs nothing for the usual text, which has one.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

#[derive(Clone, Copy)]
enum Escape {
    None,
    /// Of `%` and `:`, as by the Python and Go packages.
    Percent,
    /// Of all but a word, as by the Node package.
    Json,
}

#[derive(Clone, Copy)]
pub struct Style {
    /// As for a column that is compared without its case.
    is_lowered: bool,
    escape: Escape,
}

impl Style {
    pub const AS_STORED: Self = Self {
        is_lowered: false,
        escape: Escape::None,
    };

    pub fn all() -> impl Iterator<Item = Self> {
        let escapes = [Escape::None, Escape::Percent, Escape::Json].into_iter();
        escapes.flat_map(|escape| [false, true].map(|is_lowered| Self { is_lowered, escape }))
    }

    /// Whether every style leaves it as it is.
    pub fn is_plain(text: &str) -> bool {
        let is_plain =
            |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'@' | b'.' | b'+' | b'-');
        text.bytes().all(is_plain) && is_word(text)
    }

    pub fn apply(self, text: &str) -> Cow<'_, str> {
        let text: Cow<str> = if self.is_lowered {
            text.to_lowercase().into()
        } else {
            text.into()
        };
        match self.escape {
            Escape::Percent => text.replace('%', "%25").replace(':', "%3A").into(),
            Escape::Json if !is_word(&text) => serde_json::Value::from(text).to_string().into(),
            _ => text,
        }
    }
}

fn is_word(text: &str) -> bool {
    static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^[\pL\pN_@.+-]+$").unwrap());
    static LITERAL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(true|false|null|-?[0-9]+(\.[0-9]+)?(e[+-][0-9]+)?)$").unwrap()
    });
    WORD.is_match(text) && !LITERAL.is_match(text)
}
