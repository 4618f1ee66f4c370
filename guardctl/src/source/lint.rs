//! Refuses what is probably not an id as the application writes it.
//!
//! A misread list gives a gate that rejects every real row, so doubt is an error, never a guess.

use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use regex::{Regex, RegexSet};

use crate::spelling::MAX_KEY_BYTES;
use crate::text::{Name, is_printable};

const OVERRIDE: &str = "If it is an id, pass --verbatim";

/// The shapes of a damaged cell, each with its likely cause.
const DAMAGE: [(&str, &str); 4] = [
    (
        r"^-?\d([.,]\d+)?[eE]\+\d+$",
        "was rounded by a spreadsheet: export the column as text",
    ),
    (
        r"^-?\d+[.,]0+$",
        "is a whole number written as a decimal: export it as an integer",
    ),
    (
        r"^-?\d{1,3}((,\d{3})+|(\.\d{3}){1,2}|([\s'’]\d{3})+)$",
        "has thousands separators: export it without",
    ),
    (
        r#"["“”]|^['‘=]"#,
        "has a stray quote or formula: export plain values",
    ),
];

/// Judges the cells of one list, in order.
pub struct List {
    may_be_header: bool,
    in_column: bool,
    /// The first cell, if it has no digit, until the second shows whether it was a header.
    wordy_first: Option<Name>,
}

impl List {
    pub fn new(had_header: bool, in_column: bool) -> Self {
        List {
            may_be_header: !had_header,
            in_column,
            wordy_first: None,
        }
    }

    /// The id in a cell, which is empty if the cell is blank.
    pub fn id<'c>(&mut self, cell: &'c [u8]) -> Result<&'c [u8]> {
        let Ok(text) = str::from_utf8(cell) else {
            bail!(
                "\"{:.80}\" is not UTF-8: save the list as UTF-8 text. {OVERRIDE}",
                Name::from(cell)
            );
        };
        let id = trim(text);
        if let Some(cause) = self.damage(id) {
            bail!("\"{:.80}\" {cause}. {OVERRIDE}", Name::from(id.as_bytes()));
        }
        if let Some(header) = self.header(id) {
            bail!(
                "\"{header:.80}\" looks like a header: pass --column {}. {OVERRIDE}",
                header.shell_word()
            );
        }
        Ok(id.as_bytes())
    }

    fn damage(&self, id: &str) -> Option<&'static str> {
        static SHAPES: LazyLock<RegexSet> =
            LazyLock::new(|| RegexSet::new(DAMAGE.map(|(shape, _)| shape)).unwrap());
        if id
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_:".contains(&byte))
        {
            None
        } else if let Some(shape) = SHAPES.matches(id).iter().next() {
            Some(DAMAGE[shape].1)
        } else if !self.in_column && id.contains([';', '\t', '|']) {
            Some("looks like several columns: choose one with --column")
        } else if !id.chars().all(is_printable) {
            Some(
                "has a line break or an invisible character: look for an open quote, and save the list as UTF-8",
            )
        } else if !self.in_column && id.contains([' ', ',']) {
            Some("looks like a title or several values: give one id a line, or pass --column")
        } else {
            None
        }
    }

    fn header(&mut self, id: &str) -> Option<Name> {
        static USUAL: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^((?i)(.*[_ .])?(id|uuid|guid|key|pk|sku|slug|code|name|email)s?|username|.*[a-z]I[dD])$").unwrap()
        });
        let has_digit = || id.contains(|c: char| c.is_ascii_digit());
        if !std::mem::take(&mut self.may_be_header) {
            let is_number_or_uuid =
                || has_digit() && id.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
            return self.wordy_first.take().filter(|_| is_number_or_uuid());
        }
        let first = (!id.is_empty() && !has_digit()).then(|| Name::from(id.as_bytes()));
        if USUAL.is_match(id) {
            return first;
        }
        self.wordy_first = first;
        None
    }
}

/// A cell without the spaces and quotes around it.
pub fn trim(cell: &str) -> &str {
    // A byte-order mark stands inside a list that was joined from several files.
    let cell = cell.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    let unquoted = |quote| cell.strip_prefix(quote)?.strip_suffix(quote);
    unquoted('"').or_else(|| unquoted('\'')).unwrap_or(cell)
}

/// Checks an id from any source against the prefix that it will follow.
pub fn under_prefix(id: &[u8], prefix: &Name, verbatim: bool) -> Result<()> {
    ensure!(
        prefix.0.len() + id.len() <= MAX_KEY_BYTES,
        "the id \"{:.40}…\" makes a key of over 64 KiB",
        Name::from(id)
    );
    let ends_in_separator = prefix.0.last().is_some_and(u8::is_ascii_punctuation);
    ensure!(
        verbatim || !ends_in_separator || !id.starts_with(&prefix.0),
        "\"{:.80}\" looks like a key: give only what follows \"{prefix}\". {OVERRIDE}",
        Name::from(id)
    );
    Ok(())
}
