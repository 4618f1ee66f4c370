//! The ways in which Guard's clients put a text into a key.
//!
//! Which way applies depends on the text, so a miss would go unnoticed until the first odd name.
//! Gates admit them all, and the follower invalidates them all. The usual text has only one.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;
use sha2::{Digest, Sha256};

pub const MAX_KEY_BYTES: usize = 64 << 10;
const PYTHON_MAX_CHARS: usize = 1_000;

/// A piece of a key.
#[derive(Clone, Copy)]
pub enum Piece<'a> {
    /// What every client writes alike: a prefix, a separator, a number.
    Fixed(&'a [u8]),
    Text(&'a str),
}

/// Every key that these pieces may make, each once.
pub fn keys(pieces: &[Piece]) -> Vec<Vec<u8>> {
    let is_alike = |(index, piece): (usize, &Piece)| match piece {
        Piece::Fixed(_) => true,
        Piece::Text(text) => is_spelt_alike(text, separator_after(pieces, index)),
    };
    let clients = match pieces.iter().enumerate().all(is_alike) {
        true => &[as_stored as Client][..],
        false => &[as_stored, go, node, python, spring],
    };
    let mut keys: Vec<_> = (clients.iter())
        .flat_map(|client| keys_of(*client, pieces))
        .collect();
    keys.sort();
    keys.dedup();
    keys
}

/// Gives its spellings of a text, which follows these bytes and comes before this separator.
type Client = for<'a> fn(&'a str, &[u8], Option<char>) -> Vec<Cow<'a, str>>;

fn keys_of(client: Client, pieces: &[Piece]) -> Vec<Vec<u8>> {
    let mut keys = vec![Vec::new()];
    for (index, piece) in pieces.iter().enumerate() {
        match piece {
            Piece::Fixed(bytes) => keys.iter_mut().for_each(|key| key.extend(*bytes)),
            Piece::Text(text) => {
                let separator = separator_after(pieces, index);
                let longer = |key: Vec<u8>| {
                    let spellings = client(text, &key, separator).into_iter();
                    spellings.map(move |spelling| [&key, spelling.as_bytes()].concat())
                };
                keys = keys.into_iter().flat_map(longer).collect();
            }
        }
    }
    keys
}

fn separator_after(pieces: &[Piece], index: usize) -> Option<char> {
    let Piece::Fixed(next) = pieces.get(index + 1)? else {
        return None;
    };
    let first = next.utf8_chunks().next()?.valid().chars().next();
    first.filter(|first| !first.is_ascii_alphanumeric())
}

fn is_spelt_alike(text: &str, separator: Option<char>) -> bool {
    text.len() <= PYTHON_MAX_CHARS
        && is_node_word(text)
        && !is_like_a_python_id(text)
        && separator.is_none_or(|separator| !text.contains(separator))
}

fn as_stored<'a>(text: &'a str, _: &[u8], _: Option<char>) -> Vec<Cow<'a, str>> {
    vec![text.into()]
}

/// As `Key` in `clients/go/key.go`.
fn go<'a>(text: &'a str, _: &[u8], _: Option<char>) -> Vec<Cow<'a, str>> {
    vec![percent_escaped(text, None).into()]
}

/// As `keyOfCall` in `clients/node/src/names.ts`.
fn node<'a>(text: &'a str, _: &[u8], _: Option<char>) -> Vec<Cow<'a, str>> {
    vec![match is_node_word(text) {
        true => text.into(),
        false => serde_json::Value::from(text).to_string().into(),
    }]
}

fn is_node_word(text: &str) -> bool {
    static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^[\pL\pN_@.+-]+$").unwrap());
    static LITERAL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(true|false|null|-?[0-9]+(\.[0-9]+)?(e[+-][0-9]+)?)$").unwrap()
    });
    WORD.is_match(text) && !LITERAL.is_match(text)
}

/// As `_Field` in `clients/python/src/redis_guard/_keys.py`, with and without an annotation.
fn python<'a>(text: &'a str, _: &[u8], separator: Option<char>) -> Vec<Cow<'a, str>> {
    let field = |text: &str, mark: &str, hash_mark: char| {
        Cow::from(match text.chars().count() > PYTHON_MAX_CHARS {
            true => format!("%%{hash_mark}{}", sha256(text)),
            false => format!("{mark}{}", percent_escaped(text, separator)),
        })
    };
    let mut fields = vec![field(text, "", 'p')];
    if is_like_a_python_id(text) {
        fields.push(field(&format!("\"{text}\""), "%%", 'h'));
    }
    fields
}

fn is_like_a_python_id(text: &str) -> bool {
    static ID: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(-?[0-9]+|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})$").unwrap()
    });
    ID.is_match(text)
}

/// As `Spelling` and `Ids` in the Spring starter's package `keys`.
fn spring<'a>(text: &'a str, before: &[u8], separator: Option<char>) -> Vec<Cow<'a, str>> {
    static COMPOUND: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?s)^(\[.*|\p{Lu}[\pL0-9_$]*\[(\\=|[^=])*)\]$").unwrap());
    let escaped = |text: &str| match text {
        "" => r"\e".to_owned(),
        _ => (text.replace('\\', r"\\").replace(',', r"\,")).replace('=', r"\="),
    };
    let id: Cow<str> = match COMPOUND.is_match(text) {
        true => format!(r"[\text,{}]", escaped(text)).into(),
        false => text.into(),
    };
    vec![match separator {
        // One of several arguments, as in [a,b].
        Some(',' | ']') => escaped(&id).into(),
        _ if before.len() + id.len() > MAX_KEY_BYTES => {
            format!(r"[\long,{:.32}]", sha256(&id)).into()
        }
        _ => id,
    }]
}

fn percent_escaped(text: &str, separator: Option<char>) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if matches!(c, '%' | ':') || Some(c) == separator {
            escaped.extend(c.to_string().bytes().map(|byte| format!("%{byte:02X}")));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

fn sha256(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

#[cfg(test)]
mod tests {
    use super::*;
    use Piece::{Fixed, Text};

    fn spelt(pieces: &[Piece]) -> Vec<String> {
        let text = |key| String::from_utf8(key).unwrap();
        keys(pieces).into_iter().map(text).collect()
    }

    #[test]
    fn the_usual_text_has_one_spelling() {
        for text in ["ann@x.org", "SKU-1_a", "Änn", &"ä".repeat(1_000)] {
            assert_eq!(spelt(&[Text(text)]), [text]);
        }
    }

    #[test]
    fn an_odd_text_has_that_of_each_client() {
        let spelt = |text| spelt(&[Text(text)]).join(" ");
        assert_eq!(spelt("5%:"), r#""5%:" 5%25%3A 5%:"#);
        assert_eq!(spelt("42"), r#""42" %%"42" 42"#);
        assert_eq!(spelt("true"), r#""true" true"#);
        assert_eq!(spelt("[a,b]"), r#""[a,b]" [\text,[a\,b]] [a,b]"#);
        assert_eq!(spelt("Size[1]"), r#""Size[1]" Size[1] [\text,Size[1]]"#);
        assert_eq!(spelt("Size[a=1]"), r#""Size[a=1]" Size[a=1]"#);
        let uuid = "123e4567-e89b-12d3-a456-426614174000";
        assert_eq!(spelt(uuid), format!(r#"%%"{uuid}" {uuid}"#));
    }

    #[test]
    fn python_and_spring_hash_a_long_text() {
        let text = "a".repeat(1_000_000);
        let digest = "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0";
        let hashed = [format!("%%p{digest}"), format!(r"[\long,{digest:.32}]")];
        assert_eq!(spelt(&[Text(&text)])[..2], hashed);
    }

    #[test]
    fn a_text_among_others_hides_what_separates_them() {
        assert_eq!(
            spelt(&[Text("a-b"), Fixed(b"-"), Text("c-d")]),
            ["a%2Db-c-d", "a-b-c-d"]
        );
        let arguments = [Fixed(b"["), Text("a=b"), Fixed(b","), Text(""), Fixed(b"]")];
        assert!(spelt(&arguments).contains(&r"[a\=b,\e]".to_owned()));
    }

    #[test]
    fn python_may_annotate_only_some_fields() {
        assert!(spelt(&[Text("1"), Fixed(b":"), Text("2")]).contains(&r#"%%"1":2"#.to_owned()));
    }
}
