//! Tags and prefixes that are valid, and yet purge nothing, or far more than was meant. The server
//! replies `OK` either way, so nothing else would tell.

use std::sync::LazyLock;

use anyhow::Result;
use regex::bytes::RegexSet;

use crate::exit::Exit;
use crate::text::Name;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Tag,
    Prefix,
}

/// What gives a slip away, the one kind that it is limited to, and what is wrong with it.
const SLIPS: [(&str, Option<Kind>, &str); 6] = [
    (
        r"\*|^\^|\\[dw]|\[(0-9|a-z)|\.\+|(%|:\?)$",
        None,
        "looks like a pattern, but is matched as plain text",
    ),
    (
        r"\$[{A-Z]|(\{id\}|<id>)$",
        None,
        "has a placeholder that nothing filled in",
    ),
    (
        r"^\s|\s$|[\r\n]",
        None,
        "has a line break, or a space at one end",
    ),
    (
        r"\s",
        Some(Kind::Tag),
        "has a space: give each tag as an argument of its own",
    ),
    (
        r":$",
        Some(Kind::Tag),
        "lacks an id after its colon, as an unset variable would leave it",
    ),
    (
        r"\d$",
        Some(Kind::Prefix),
        "ends in a digit, so it also covers longer numbers: add the separator that follows it",
    ),
];

static SIGNS: LazyLock<RegexSet> = LazyLock::new(|| {
    RegexSet::new(SLIPS.map(|(sign, ..)| format!("(?-u){sign}"))).expect("valid patterns")
});

pub fn check(kind: Kind, name: &Name, is_literal: bool) -> Result<()> {
    let (noun, everything) = match kind {
        Kind::Tag => ("tag", "for every tag, use `purge tagged`"),
        Kind::Prefix => ("prefix", "for every entry, use `purge all`"),
    };
    if name.0.is_empty() {
        let problem = format!("the {noun} is empty, as an unset variable would be; {everything}");
        return Err(Exit::Usage.error(problem));
    }
    let mut slips = SIGNS.matches(&name.0).into_iter().map(|nth| SLIPS[nth]);
    match slips.find(|(_, only, _)| only.is_none_or(|only| only == kind)) {
        Some((.., problem)) if !is_literal => Err(Exit::Usage.error(format!(
            "the {noun} \"{name:.200}\" {problem}. Nothing was purged; if it is meant, pass --literal"
        ))),
        _ => Ok(()),
    }
}
