//! Makes untrusted bytes safe to show, and numbers easy to read.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;
use serde::{Serialize, Serializer};

/// A key, prefix or id. It shows as printable text, and no two names show alike.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(pub Vec<u8>);

impl Name {
    /// The key of an id under this prefix.
    pub fn key(&self, id: &[u8]) -> Name {
        Name([&self.0, id].concat())
    }

    /// As one word of a shell command.
    pub fn shell_word(&self) -> String {
        let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b":._/-".contains(byte);
        if self.0.is_empty() {
            "''".to_owned()
        } else if self.0.iter().all(plain) {
            self.to_string()
        } else {
            let quoted = self.0.iter().map(|byte| match plain(byte) {
                true => char::from(*byte).to_string(),
                false => format!(r"\x{byte:02x}"),
            });
            format!("$'{}'", quoted.collect::<String>())
        }
    }
}

impl From<&[u8]> for Name {
    fn from(bytes: &[u8]) -> Self {
        Name(bytes.to_vec())
    }
}

impl From<std::ffi::OsString> for Name {
    fn from(argument: std::ffi::OsString) -> Self {
        Name(argument.into_encoded_bytes())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = String::new();
        for chunk in self.0.utf8_chunks() {
            push_printable(&mut shown, &chunk.valid().replace(r"\x", r"\x5cx"));
            push_hex(&mut shown, chunk.invalid());
        }
        f.pad(&shown)
    }
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Whether a character can neither drive a terminal nor hide or reorder its neighbours.
pub fn is_printable(c: char) -> bool {
    static HIDDEN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[\pC\pZ]").unwrap());
    c == ' ' || c.is_ascii_graphic() || !HIDDEN.is_match(c.encode_utf8(&mut [0; 4]))
}

/// Text that cannot drive a terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::new();
    push_printable(&mut shown, text);
    shown
}

fn push_printable(shown: &mut String, text: &str) {
    for c in text.chars() {
        if is_printable(c) {
            shown.push(c);
        } else {
            push_hex(shown, c.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }
}

fn push_hex(shown: &mut String, bytes: &[u8]) {
    for byte in bytes {
        write!(shown, r"\x{byte:02x}").expect("writing to a string");
    }
}

/// Hides what may be a password: a URL's user information, and `password=…` settings.
pub fn redact(text: &str) -> Cow<'_, str> {
    static SECRET: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i)(://).*(@)|((?:pass|password|pwd|auth)=).*").unwrap());
    SECRET.replace_all(text, "$1$3***$2")
}

/// An error and its causes on one line. Servers, drivers and commands wrote parts of it.
pub fn describe(error: &anyhow::Error) -> String {
    let mut shown = String::new();
    for cause in error.chain() {
        let mut part = String::new();
        push_printable(&mut part, &redact(&cause.to_string()));
        // Many libraries repeat their cause in their own message.
        if !shown.contains(&part) {
            shown += if shown.is_empty() { "" } else { ": " };
            shown += &part;
        }
    }
    shown
}

/// A count with thousands separators.
pub fn count(n: u64) -> String {
    indicatif::HumanCount(n).to_string()
}

/// A count with its noun.
pub fn counted(n: u64, one: &str, many: &str) -> String {
    format!("{} {}", count(n), if n == 1 { one } else { many })
}

/// A duration in its two largest units, such as `23h 59m`.
pub fn span(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let pair = |large, large_unit, small, small_unit| match small {
        0 => format!("{large}{large_unit}"),
        _ => format!("{large}{large_unit} {small}{small_unit}"),
    };
    match seconds {
        0 => format!("{}ms", duration.as_millis()),
        1..60 => format!("{seconds}s"),
        60..3600 => pair(seconds / 60, 'm', seconds % 60, 's'),
        3600..86_400 => pair(seconds / 3600, 'h', seconds / 60 % 60, 'm'),
        _ => pair(seconds / 86_400, 'd', seconds / 3600 % 24, 'h'),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(bytes: &[u8]) -> String {
        Name::from(bytes).to_string()
    }

    #[test]
    fn names_cannot_drive_a_terminal() {
        assert_eq!(shown(b"a\x1b[2J\n\xff"), r"a\x1b[2J\x0a\xff");
        assert_eq!(shown("\u{202e}\u{9b}".as_bytes()), r"\xe2\x80\xae\xc2\x9b");
        assert_eq!(shown("usér 用户:".as_bytes()), "usér 用户:");
    }

    #[test]
    fn different_names_show_differently() {
        assert_ne!(shown(b"\xff"), shown(br"\xff"));
    }

    #[test]
    fn a_shell_reads_a_word_back_as_the_same_bytes() {
        for bytes in [&b"user:"[..], b"", b"a'; echo $(x) `y` \\n\xff\nb"] {
            let script = format!("printf %s {}", Name::from(bytes).shell_word());
            let echoed = std::process::Command::new("bash")
                .args(["-c", &script])
                .output();
            assert_eq!(echoed.unwrap().stdout, bytes);
        }
    }

    #[test]
    fn passwords_are_hidden_whatever_they_contain() {
        assert_eq!(redact("redis://u:p@s s/#@host:1"), "redis://***@host:1");
        assert_eq!(redact("pg://h/db?password=a b"), "pg://h/db?password=***");
        assert_eq!(redact("PGPASSWORD=a psql"), "PGPASSWORD=***");
    }
}
