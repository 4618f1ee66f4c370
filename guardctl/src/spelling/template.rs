//! A key or tag with columns in it, such as `user:{id}`.

use std::borrow::Cow;

use anyhow::{Result, bail, ensure};

use super::Spellings;
use super::clients::{self, Piece};
use crate::text::is_printable;

/// One column of a row, as a key spells it.
#[derive(Clone, PartialEq)]
pub enum Cell<'a> {
    Null,
    Text(Cow<'a, str>),
    /// What is no text, and so stands in a key as it is.
    Bytes(Cow<'a, [u8]>),
    /// The log does not have it, or it has no one spelling.
    Unknown,
}

impl<'a> Cell<'a> {
    pub fn of(bytes: &'a [u8]) -> Self {
        str::from_utf8(bytes).map_or(Cell::Bytes(bytes.into()), |text| Cell::Text(text.into()))
    }

    /// The case in which an application may have it instead, if the database ignores case.
    fn recased(&self) -> Option<Self> {
        let is_upper = |c: char| !c.is_ascii_digit() && !c.to_lowercase().eq([c]);
        let text = match self {
            Cell::Text(text) if text.contains(is_upper) => text.to_lowercase(),
            Cell::Text(text) if clients::is_uuid(text) => text.to_uppercase(),
            _ => return None,
        };
        Some(Cell::Text(text.into()))
    }
}

#[derive(Debug, PartialEq)]
enum Part {
    Text(String),
    /// An index into its table's columns.
    Column(usize),
}

#[derive(Debug, PartialEq)]
pub struct Template {
    parts: Vec<Part>,
    spellings: Spellings,
}

impl Template {
    /// Adds the columns that it names to `columns`.
    pub fn parse(template: &str, columns: &mut Vec<String>, spellings: Spellings) -> Result<Self> {
        ensure!(!template.is_empty(), "its template is empty");
        ensure!(
            template.chars().all(is_printable) && template.trim() == template,
            "it has an invisible character, or a space at one end"
        );
        ensure!(
            !template.contains("${"),
            "write a column as {{id}}, with no $ before it"
        );
        let (mut parts, mut rest) = (Vec::new(), template);
        while let Some(first) = rest.chars().next() {
            if first == '{' && !rest.starts_with("{{") {
                let Some((column, tail)) = rest[1..].split_once('}') else {
                    bail!("a {{ is not closed; write {{{{ for a brace in the key");
                };
                parts.push(Part::Column(index_of(
                    column.trim_matches([' ', '"', '`']),
                    columns,
                )?));
                rest = tail;
                continue;
            }
            let is_doubled = rest.starts_with("{{") || rest.starts_with("}}");
            ensure!(
                first != '}' || is_doubled,
                "a }} closes nothing; write }}}} for a brace in the key"
            );
            match parts.last_mut() {
                Some(Part::Text(text)) => text.push(first),
                _ => parts.push(Part::Text(first.into())),
            }
            rest = &rest[first.len_utf8() + usize::from(is_doubled)..];
        }
        if let [Part::Text(text)] = &parts[..] {
            ensure!(
                !text.contains(['*', '{', '%', '$', '<', '?']) && !text.ends_with(':'),
                "it names no column, and is no pattern; write one as in user:{{id}}"
            );
        }
        Ok(Self { parts, spellings })
    }

    /// The text before its first column.
    pub fn prefix(&self) -> &str {
        match self.parts.first() {
            Some(Part::Text(text)) => text,
            _ => "",
        }
    }

    /// The names of a row after `prefix`, or `None` if they cannot be known. With a NULL in one of
    /// its columns it has none.
    pub fn spell(&self, prefix: &[u8], row: &[Cell]) -> Option<Vec<Vec<u8>>> {
        let columns = self.parts.iter().filter_map(|part| match part {
            Part::Column(index) => Some(*index),
            Part::Text(_) => None,
        });
        if columns.clone().any(|index| row[index] == Cell::Null) {
            return Some(Vec::new());
        }
        let mut names = self.names(prefix, row)?;
        let mut other_rows: Vec<Vec<Cell>> = Vec::new();
        for index in columns.filter(|_| !self.spellings.as_stored) {
            let Some(cell) = row[index].recased() else {
                continue;
            };
            for mut other in [&other_rows[..], &[row.to_vec()]].concat() {
                other[index] = cell.clone();
                names.extend(self.names(prefix, &other)?);
                other_rows.push(other);
            }
            names.sort();
            names.dedup();
        }
        Some(names)
    }

    fn names(&self, prefix: &[u8], row: &[Cell]) -> Option<Vec<Vec<u8>>> {
        let pieces = self.parts.iter().map(|part| match part {
            Part::Text(text) => Some(Piece::Fixed(text.as_bytes())),
            Part::Column(index) => match &row[*index] {
                Cell::Text(text) if self.spellings.as_stored => Some(Piece::Fixed(text.as_bytes())),
                Cell::Text(text) => Some(Piece::Text(text)),
                Cell::Bytes(bytes) => Some(Piece::Fixed(bytes)),
                Cell::Null | Cell::Unknown => None,
            },
        });
        let pieces: Option<Vec<_>> = [Some(Piece::Fixed(prefix))]
            .into_iter()
            .chain(pieces)
            .collect();
        Some(clients::keys(&pieces?))
    }
}

fn index_of(column: &str, columns: &mut Vec<String>) -> Result<usize> {
    ensure!(!column.is_empty(), "name a column in the braces: {{id}}");
    Ok(
        (columns.iter().position(|known| known == column)).unwrap_or_else(|| {
            columns.push(column.to_owned());
            columns.len() - 1
        }),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spell(template: &str, row: &[Cell]) -> Option<String> {
        let template = Template::parse(template, &mut Vec::new(), Spellings::default()).unwrap();
        Some(
            template
                .spell(b"", row)?
                .join(&b' ')
                .escape_ascii()
                .to_string(),
        )
    }

    fn bytes(bytes: &[u8]) -> Cell<'_> {
        Cell::Bytes(bytes.into())
    }

    #[test]
    fn a_value_goes_into_the_key_as_its_bytes() {
        let row = [bytes(b"{B}\xff"), bytes(b"")];
        assert_eq!(
            spell("k:{a}:{b}:{ `a` }", &row).unwrap(),
            r"k:{B}\xff::{B}\xff"
        );
    }

    #[test]
    fn doubled_braces_make_a_hash_tag() {
        assert_eq!(
            spell("cart:{{{user}}}", &[bytes(b"7")]).unwrap(),
            "cart:{7}"
        );
    }

    #[test]
    fn a_text_has_each_spelling_that_an_application_may_give_it() {
        let spell = |text: &str| {
            spell("K:{a}", &[Cell::Text(text.into())])
                .unwrap()
                .replace('\\', "")
        };
        assert_eq!(spell("ann@x.org"), "K:ann@x.org");
        assert_eq!(spell("Ann"), "K:Ann K:ann");
        assert_eq!(spell("42"), r#"K:42 K:"42" K:42n"#);
        assert_eq!(spell("5%:"), r#"K:"5%:" K:5%25%3A K:5%:"#);
    }

    #[test]
    fn each_column_may_be_in_its_other_case() {
        let row = [Cell::Text("Ab".into()), Cell::Text("Cd".into())];
        let keys = spell("{a}:{b}", &row).unwrap();
        assert_eq!(keys, "Ab:Cd Ab:cd ab:Cd ab:cd");
        let uuid = "123e4567-e89b-12d3-a456-426614174000";
        let keys = spell("{a}", &[Cell::Text(uuid.into())]).unwrap();
        assert!(keys.contains(uuid) && keys.contains(&uuid.to_uppercase()));
    }

    #[test]
    fn a_null_names_no_key_even_beside_an_unknown_value() {
        assert_eq!(
            spell("k:{a}:{b}", &[Cell::Unknown, Cell::Null]).unwrap(),
            ""
        );
        assert_eq!(spell("k:{a}:{b}", &[Cell::Unknown, bytes(b"1")]), None);
    }

    #[test]
    fn slips_that_would_match_no_key_are_refused() {
        let slips = [
            "", "u:{", "u:}", "u:{}", "u:*", "u:%s", "u:$id", "u:<id>", "u:", "u:{{id}}",
            "u:${id}", "u:{id} ",
        ];
        for slip in slips {
            assert!(
                Template::parse(slip, &mut Vec::new(), Spellings::default()).is_err(),
                "{slip}"
            );
        }
    }
}
