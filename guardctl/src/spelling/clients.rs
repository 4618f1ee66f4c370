//! The ways in which Guard's clients put a value into a key.
//!
//! Which way applies depends on the value, so a miss would go unnoticed until the first odd name.
//! A word has one. An integer has three, since it may be passed as a number, a string or a `BigInt`.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;
use sha2::{Digest, Sha256};

use super::MAX_KEY_BYTES;

const PYTHON_MAX_CHARS: usize = 1_000;

/// A piece of a key.
#[derive(Clone, Copy)]
pub enum Piece<'a> {
    /// What every client writes alike: a prefix, a separator, raw bytes.
    Fixed(&'a [u8]),
    Text(&'a str),
}

/// Every key that these pieces may make, each once.
pub fn keys(pieces: &[Piece]) -> Vec<Vec<u8>> {
    let is_usual = |(index, piece): (usize, &Piece)| match piece {
        Piece::Fixed(_) => true,
        Piece::Text(text) => is_left_to_node(text, separator_after(pieces, index)),
    };
    if pieces.iter().enumerate().all(is_usual) {
        return keys_of(node, pieces);
    }
    let mut keys: Vec<_> = ([as_stored, go, node, python, spring].into_iter())
        .flat_map(|client| keys_of(client, pieces))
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
                let mut longer = Vec::new();
                for key in &keys {
                    for spelling in client(text, key, separator) {
                        longer.push([key, spelling.as_bytes()].concat());
                    }
                }
                keys = longer;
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

/// Whether no client has a spelling of it that Node lacks.
fn is_left_to_node(text: &str, separator: Option<char>) -> bool {
    text.len() <= PYTHON_MAX_CHARS
        && (is_integer(text) || is_node_word(text) && !is_like_a_python_id(text))
        && separator.is_none_or(|separator| !text.contains(separator))
}

/// As languages print one, so `007` is none.
fn is_integer(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
    text == "0" || matches!(digits, [b'1'..=b'9', ..]) && digits.iter().all(u8::is_ascii_digit)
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
    if is_integer(text) {
        let (string, big) = (["\"", text, "\""].concat(), [text, "n"].concat());
        vec![text.into(), string.into(), big.into()]
    } else if is_node_word(text) {
        vec![text.into()]
    } else {
        vec![json(text).into()]
    }
}

fn is_node_word(text: &str) -> bool {
    static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^[\pL\pN_@.+-]+$").unwrap());
    static LITERAL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(true|false|null|-?[0-9]+(n|(\.[0-9]+)?(e[+-][0-9]+)?))$").unwrap()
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
        fields.push(field(&json(text), "", 'h'));
    } else if is_like_a_python_id(text.trim_matches('"')) {
        fields.push(field(&json(text), "%%", 'h'));
    }
    fields
}

fn is_like_a_python_id(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) || is_uuid(text)
}

/// In lower case, with hyphens.
pub fn is_uuid(text: &str) -> bool {
    static UUID: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$").unwrap());
    UUID.is_match(text)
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

fn json(text: &str) -> String {
    serde_json::Value::from(text).to_string()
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
    fn an_integer_may_be_a_number_a_string_or_a_bigint() {
        assert_eq!(spelt(&[Text("-42")]), ["-42", r#""-42""#, "-42n"]);
        assert_eq!(spelt(&[Text("0"), Fixed(b":"), Text("1")]).len(), 9);
    }

    #[test]
    fn an_odd_text_has_that_of_each_client() {
        let spelt = |text| spelt(&[Text(text)]).join(" ");
        assert_eq!(spelt("5%:"), r#""5%:" 5%25%3A 5%:"#);
        assert_eq!(spelt("007"), r#""007" 007"#);
        assert_eq!(spelt("42n"), r#""42n" 42n"#);
        assert_eq!(spelt(r#""7""#), r#""7" "\"7\"" %%"\"7\"""#);
        assert_eq!(spelt("true"), r#""true" true"#);
        assert_eq!(spelt("[a,b]"), r#""[a,b]" [\text,[a\,b]] [a,b]"#);
        assert_eq!(spelt("Size[1]"), r#""Size[1]" Size[1] [\text,Size[1]]"#);
        assert_eq!(spelt("Size[a=1]"), r#""Size[a=1]" Size[a=1]"#);
        let uuid = "123e4567-e89b-12d3-a456-426614174000";
        assert_eq!(spelt(uuid), format!(r#""{uuid}" {uuid}"#));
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
        let keys = spelt(&[Text("01"), Fixed(b":"), Text("02")]);
        assert!(keys.contains(&r#""01":02"#.to_owned()));
    }
}
