//! A key or tag with columns in it, such as `user:{id}`.

use std::borrow::Cow;

use anyhow::{Result, bail, ensure};

use crate::text::is_printable;

/// One column of a row, as a key spells it.
#[derive(Clone, PartialEq)]
pub enum Cell<'a> {
    Null,
    Bytes(Cow<'a, [u8]>),
    /// The log does not have it, or it has no one spelling.
    Unknown,
}

#[derive(Debug, PartialEq)]
enum Part {
    Text(String),
    /// An index into its table's columns.
    Column(usize),
}

#[derive(Debug, PartialEq)]
pub struct Template(Vec<Part>);

impl Template {
    /// Adds the columns that it names to `columns`.
    pub fn parse(template: &str, columns: &mut Vec<String>) -> Result<Self> {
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
                parts.push(Part::Column(index_of(column.trim(), columns)?));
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
                !text.contains(['*', '{']) && !text.ends_with(':'),
                "it names no column, and is no pattern; write one as in user:{{id}}"
            );
        }
        Ok(Self(parts))
    }

    /// The text before its first column.
    pub fn prefix(&self) -> &str {
        match self.0.first() {
            Some(Part::Text(text)) => text,
            _ => "",
        }
    }

    /// What a row makes of it. A row with a NULL in one of its columns has no such key.
    pub fn spell(&self, row: &[Cell]) -> Cell<'static> {
        let (mut spelt, mut is_known) = (Vec::with_capacity(self.prefix().len() + 16), true);
        for part in &self.0 {
            match part {
                Part::Text(text) => spelt.extend_from_slice(text.as_bytes()),
                Part::Column(index) => match &row[*index] {
                    Cell::Bytes(bytes) => spelt.extend_from_slice(bytes),
                    Cell::Null => return Cell::Null,
                    Cell::Unknown => is_known = false,
                },
            }
        }
        match is_known {
            true => Cell::Bytes(spelt.into()),
            false => Cell::Unknown,
        }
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

    fn spell(template: &str, row: &[Cell]) -> Cell<'static> {
        let template = Template::parse(template, &mut Vec::new()).unwrap();
        template.spell(row)
    }

    fn bytes(bytes: &[u8]) -> Cell<'_> {
        Cell::Bytes(bytes.into())
    }

    #[test]
    fn a_value_goes_into_the_key_as_its_bytes() {
        let row = [bytes(b"{b}\xff"), bytes(b"")];
        assert!(spell("k:{a}:{b}:{ a }", &row) == bytes(b"k:{b}\xff::{b}\xff"));
    }

    #[test]
    fn doubled_braces_make_a_hash_tag() {
        assert!(spell("cart:{{{user}}}:é", &[bytes(b"7")]) == bytes("cart:{7}:é".as_bytes()));
    }

    #[test]
    fn a_null_names_no_key_even_beside_an_unknown_value() {
        assert!(spell("k:{a}:{b}", &[Cell::Unknown, Cell::Null]) == Cell::Null);
        assert!(spell("k:{a}:{b}", &[Cell::Unknown, bytes(b"1")]) == Cell::Unknown);
    }

    #[test]
    fn slips_that_would_match_no_key_are_refused() {
        let slips = [
            "", "u:{", "u:}", "u:{}", "u:*", "u:", "u:{{id}}", "u:${id}", "u:{id} ",
        ];
        for slip in slips {
            assert!(Template::parse(slip, &mut Vec::new()).is_err(), "{slip}");
        }
    }
}
