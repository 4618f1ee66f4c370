//! Spells the values of the log as `gate sync` spells ids.

use std::sync::LazyLock;

use mysql_async::Value;
use regex::Regex;

use crate::spelling::Cell;

pub struct Column {
    pub index: usize,
    pub spelling: Spelling,
}

pub enum Spelling {
    Integer {
        bits: u32,
        is_unsigned: bool,
    },
    Decimal,
    Text,
    Latin1,
    /// The log drops the zeros that pad it to its width.
    Binary {
        width: usize,
    },
    /// The log gives the number of its label, from 1.
    Enum(Vec<String>),
}

impl Spelling {
    /// From the catalog's `data_type`, `column_type` and character set.
    pub fn of(kind: &str, full: &str, charset: &str) -> Option<Self> {
        let is_unsigned = full.contains("unsigned");
        let integer = |bits| Self::Integer { bits, is_unsigned };
        let is_text = kind.ends_with("char") || kind.ends_with("text");
        Some(match kind {
            // It is how MySQL keeps a boolean.
            "tinyint" if full.starts_with("tinyint(1)") => return None,
            "tinyint" => integer(8),
            "smallint" => integer(16),
            "mediumint" => integer(24),
            "int" => integer(32),
            "bigint" => integer(64),
            "decimal" if full.contains(",0)") => Self::Decimal,
            "enum" => Self::Enum(labels(full)),
            "binary" => Self::Binary {
                width: full
                    .trim_matches(|c: char| !c.is_ascii_digit())
                    .parse()
                    .ok()?,
            },
            _ if kind == "varbinary" || kind.ends_with("blob") => Self::Binary { width: 0 },
            _ if is_text && (charset.starts_with("utf8") || charset == "ascii") => Self::Text,
            _ if is_text && charset == "latin1" => Self::Latin1,
            _ => return None,
        })
    }

    pub fn spell<'v>(&'v self, value: &'v Value) -> Option<Cell<'v>> {
        let number = match *value {
            Value::Int(number) => Some(number.cast_unsigned()),
            Value::UInt(number) => Some(number),
            _ => None,
        };
        Some(match (self, value) {
            // Whether it has a sign is in the log only with some settings.
            (&Self::Integer { bits, is_unsigned }, _) => {
                let (high, spare) = (number? << (64 - bits), 64 - bits);
                let text = match is_unsigned {
                    true => (high >> spare).to_string(),
                    false => (high.cast_signed() >> spare).to_string(),
                };
                Cell::Text(text.into())
            }
            (Self::Enum(_), _) if number == Some(0) => Cell::Text("".into()),
            // The catalog shows a character of four bytes as a question mark.
            (Self::Enum(labels), _) => {
                let label = labels.get(usize::try_from(number?).ok()? - 1);
                Cell::Text(label.filter(|label| !label.contains('?'))?.into())
            }
            (Self::Decimal | Self::Text, Value::Bytes(bytes)) => {
                Cell::Text(str::from_utf8(bytes).ok()?.into())
            }
            (Self::Latin1, Value::Bytes(bytes)) => {
                let (text, _) = encoding_rs::WINDOWS_1252.decode_without_bom_handling(bytes);
                Cell::Text(text)
            }
            (&Self::Binary { width }, Value::Bytes(bytes)) => {
                let padding = vec![0; width.saturating_sub(bytes.len())];
                Cell::Bytes([bytes, &padding[..]].concat().into())
            }
            _ => return None,
        })
    }
}

/// Those of `enum('a','it''s')`.
fn labels(full: &str) -> Vec<String> {
    static LABEL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"'((?:[^']|'')*)'").unwrap());
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\.|''").unwrap());
    let unescape = |escape: &regex::Captures| match &escape[0] {
        r"\n" => "\n".to_owned(),
        r"\r" => "\r".to_owned(),
        r"\0" => "\0".to_owned(),
        other => other[1..].to_owned(),
    };
    let labels = LABEL.captures_iter(full);
    labels
        .map(|label| ESCAPE.replace_all(&label[1], unescape).into_owned())
        .collect()
}
