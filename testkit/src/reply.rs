//! A reply that reads the same in RESP2 and RESP3, and compares with text.

use std::fmt;
use std::ops::Index;

use redis::Value;

/// A server's reply. A map is a flat array of names and values, as in RESP2.
///
/// It equals the text that it displays as: `hit v`, `retry 0 loading`, `OK`, `1`, `(nil)`,
/// `[hit v] [null cached]` or `ERR unknown command`. Bytes that are not UTF-8 show as `\xff`.
#[derive(Clone, PartialEq, Eq)]
pub enum Reply {
    Nil,
    Int(i64),
    Text(Vec<u8>),
    Error(String),
    Array(Vec<Reply>),
    /// A RESP3 push, its kind first.
    Push(Vec<Reply>),
}

impl Reply {
    /// The first word: `hit` or `lease` of a read, `OK` or `FENCED` of a fill, `OOM` of an error.
    pub fn status(&self) -> String {
        self.to_string()
            .split(' ')
            .next()
            .unwrap_or_default()
            .to_owned()
    }

    /// The token of a `lease` or a `refresh`.
    #[track_caller]
    pub fn token(&self) -> String {
        match self.status().as_str() {
            "lease" => self[1].to_string(),
            "refresh" => self[2].to_string(),
            _ => panic!("expected a lease or a refresh, got {self:?}"),
        }
    }

    /// An integer, or text that spells one.
    #[track_caller]
    pub fn int(&self) -> i64 {
        let Ok(number) = self.to_string().parse() else {
            panic!("expected an integer, got {self:?}")
        };
        number
    }

    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        let Self::Text(bytes) = self else {
            panic!("expected a string, got {self:?}")
        };
        bytes
    }

    #[track_caller]
    pub fn items(&self) -> &[Reply] {
        let (Self::Array(items) | Self::Push(items)) = self else {
            panic!("expected an array, got {self:?}")
        };
        items
    }

    /// The message of an error, code included.
    #[track_caller]
    pub fn error(&self) -> &str {
        let Self::Error(message) = self else {
            panic!("expected an error, got {self:?}")
        };
        message
    }

    pub fn is_error(&self) -> bool {
        matches!(self, Self::Error(_))
    }

    /// A field of a reply to `INFO`.
    pub fn info(&self, field: &str) -> Option<String> {
        let text = self.to_string();
        text.lines()
            .find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned()))
    }

    /// A field of a map. Indexing by name does the same, and panics if there is none.
    #[track_caller]
    pub fn field(&self, name: &str) -> Option<&Reply> {
        self.items()
            .chunks_exact(2)
            .find(|pair| pair[0] == name)
            .map(|pair| &pair[1])
    }
}

impl From<Value> for Reply {
    fn from(value: Value) -> Self {
        let all = |values: Vec<Value>| values.into_iter().map(Self::from);
        let text = |text: String| Self::Text(text.into_bytes());
        match value {
            Value::Nil => Self::Nil,
            Value::Int(number) => Self::Int(number),
            Value::Boolean(truth) => Self::Int(truth.into()),
            Value::Double(number) => text(number.to_string()),
            Value::Okay => text("OK".into()),
            Value::BulkString(bytes) => Self::Text(bytes),
            Value::SimpleString(line) | Value::VerbatimString { text: line, .. } => text(line),
            Value::Array(items) | Value::Set(items) => Self::Array(all(items).collect()),
            Value::Map(pairs) => Self::Array(
                pairs
                    .into_iter()
                    .flat_map(|(name, value)| [name.into(), value.into()])
                    .collect(),
            ),
            Value::Push { kind, data } => Self::Push(
                [text(kind.to_string())]
                    .into_iter()
                    .chain(all(data))
                    .collect(),
            ),
            Value::ServerError(error) => Self::Error(match error.details() {
                Some(details) => format!("{} {details}", error.code()),
                None => error.code().to_owned(),
            }),
            other => panic!("no test expects {other:?}"),
        }
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nil => f.write_str("(nil)"),
            Self::Int(number) => write!(f, "{number}"),
            Self::Error(message) => f.write_str(message),
            Self::Text(bytes) => bytes.utf8_chunks().try_for_each(|chunk| {
                write!(f, "{}{}", chunk.valid(), chunk.invalid().escape_ascii())
            }),
            Self::Array(items) | Self::Push(items) => {
                let word = |item: &Self| match item {
                    Self::Array(_) => format!("[{item}]"),
                    _ => item.to_string(),
                };
                f.write_str(&items.iter().map(word).collect::<Vec<_>>().join(" "))
            }
        }
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.to_string())
    }
}

impl PartialEq<&str> for Reply {
    fn eq(&self, text: &&str) -> bool {
        let shown = self.to_string();
        shown == *text
    }
}

impl PartialEq<String> for Reply {
    fn eq(&self, text: &String) -> bool {
        *self == text.as_str()
    }
}

impl PartialEq<i64> for Reply {
    fn eq(&self, number: &i64) -> bool {
        *self == Self::Int(*number)
    }
}

impl Index<usize> for Reply {
    type Output = Reply;

    #[track_caller]
    fn index(&self, index: usize) -> &Reply {
        let Some(item) = self.items().get(index) else {
            panic!("no item {index} in {self:?}")
        };
        item
    }
}

impl Index<&str> for Reply {
    type Output = Reply;

    #[track_caller]
    fn index(&self, name: &str) -> &Reply {
        let Some(value) = self.field(name) else {
            panic!("no field {name} in {self:?}")
        };
        value
    }
}
