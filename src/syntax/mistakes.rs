//! Prefixes and patterns that are valid, and yet almost never what was meant. Taken as they stand
//! they would match no key, or turn every real id into `null invalid`. Each refusal says how to
//! write the rare one that is meant.

use bstr::ByteSlice;
use regex_syntax::ast::{
    self, Ast, ClassSet, ClassSetItem, Literal, LiteralKind, RepetitionKind, parse::Parser,
};

use super::{Error, Quoted, Result};
use crate::engine::policies::settings::Settings;

/// Whether a prefix reads as a glob, a regular expression, SQL's `LIKE` or a template.
pub fn looks_like_a_pattern(prefix: &[u8]) -> bool {
    const ANYWHERE: [&str; 6] = ["*", r"\d", r"\w", "[0-9", "[a-z", ".+"];
    const AT_THE_END: [&str; 4] = ["%", ":?", "{id}", "<id>"];
    prefix.starts_with(b"^")
        || ANYWHERE.iter().any(|sign| prefix.contains_str(sign))
        || AT_THE_END.iter().any(|sign| prefix.ends_with_str(sign))
}

/// Refuses a pattern that quoting has damaged, or that still has another language's delimiters.
pub(super) fn check_pattern(source: &str, tree: &Ast) -> Result<()> {
    let pattern = Quoted(source.as_bytes());
    if let [b'/' | b'\'' | b'"', b'^', ..] = source.as_bytes() {
        return Err(Error::new(format_args!(
            "MATCH {pattern} can match nothing; leave out the slashes or quotes around it"
        )));
    }
    ast::visit(tree, LostBackslash).map_err(|letter| {
        Error::new(format_args!(
            "MATCH {pattern} has the letter {letter} where \\{letter} is likely meant: double quotes in redis.conf and redis-cli drop a backslash, as does a shell, so use single quotes and one backslash; for the letter, write [{letter}]"
        ))
    })
}

/// Fails with the letter of `d+` or `[w-]`, which is what remains of `\d+` or `[\w-]`.
struct LostBackslash;

impl ast::Visitor for LostBackslash {
    type Output = ();
    type Err = char;

    fn finish(self) -> std::result::Result<(), char> {
        Ok(())
    }

    fn visit_pre(&mut self, node: &Ast) -> std::result::Result<(), char> {
        let names_a_class =
            |letter: &&Literal| letter.kind == LiteralKind::Verbatim && "dwS".contains(letter.c);
        let suspect = lone_letter(node).filter(names_a_class);
        suspect.map_or(Ok(()), |letter| Err(letter.c))
    }
}

/// A character that is repeated, or the only letter among the single characters of a class.
fn lone_letter(node: &Ast) -> Option<&Literal> {
    match node {
        Ast::Repetition(repeated) if repeated.op.kind != RepetitionKind::ZeroOrOne => {
            match &*repeated.ast {
                Ast::Literal(letter) => Some(letter),
                _ => None,
            }
        }
        Ast::ClassBracketed(class) => {
            let ClassSet::Item(ClassSetItem::Union(union)) = &class.kind else {
                return None;
            };
            let mut letters = union.items.iter().filter_map(|item| match item {
                ClassSetItem::Literal(letter) if letter.c.is_alphabetic() => Some(letter),
                _ => None,
            });
            letters.next().filter(|_| letters.next().is_none())
        }
        _ => None,
    }
}

/// Refuses a pattern that was written for the whole key, though it will see only the id.
pub(super) fn check_own_match(prefix: &[u8], settings: &Settings) -> Result<()> {
    let source = settings.pattern.as_ref().map(|pattern| pattern.source());
    source.map_or(Ok(()), |source| check_against(source, [prefix].into_iter()))
}

/// The same, for the pattern that policies inherit from the empty prefix.
pub fn check_inherited_match<'a>(
    policies: impl IntoIterator<Item = (&'a [u8], &'a Settings)>,
) -> Result<()> {
    let (mut inherited, mut heirs) = (None, Vec::new());
    for (prefix, settings) in policies {
        match &settings.pattern {
            Some(pattern) if prefix.is_empty() => inherited = Some(pattern.source()),
            Some(_) => {}
            None => heirs.push(prefix),
        }
    }
    inherited.map_or(Ok(()), |source| check_against(source, heirs.into_iter()))
}

fn check_against<'a>(source: &str, prefixes: impl Iterator<Item = &'a [u8]>) -> Result<()> {
    // Most patterns are cleared without being parsed again.
    let tree = std::cell::LazyCell::new(|| Parser::new().parse(source).ok());
    let starts_with = |text: &[u8]| {
        let name = (text.split(u8::is_ascii_punctuation)).find(|name| !name.is_empty());
        name.is_some_and(|name| source.as_bytes().contains_str(name))
            && (tree.as_ref()).is_some_and(|tree| unspelt(tree, text).is_some_and(<[u8]>::is_empty))
    };
    for prefix in prefixes {
        // `user:` counts as much as the whole of `app:user:`.
        let starts = [0]
            .into_iter()
            .chain(prefix.find_iter(":").map(|at| at + 1));
        if let Some(repeated) = starts.map(|at| &prefix[at..]).find(|end| starts_with(end)) {
            return Err(Error::new(format_args!(
                "MATCH {} sees only the id, which is what follows the prefix {}, so leave {} out of it; if ids do start so, put the first letter in [ ]",
                Quoted(source.as_bytes()),
                Quoted(prefix),
                Quoted(repeated)
            )));
        }
    }
    Ok(())
}

/// What is left of `text` once `node` has spelt its start, or `None` if it spells something else.
fn unspelt<'a>(node: &Ast, text: &'a [u8]) -> Option<&'a [u8]> {
    match node {
        _ if text.is_empty() => Some(text),
        Ast::Flags(_) | Ast::Assertion(_) => Some(text),
        Ast::Literal(literal) => text.strip_prefix(literal.c.encode_utf8(&mut [0; 4]).as_bytes()),
        Ast::Dot(_) => text.strip_prefix(b"."),
        Ast::Group(group) => unspelt(&group.ast, text),
        // The glob `user:*`.
        Ast::Repetition(repeated) if matches!(*repeated.ast, Ast::Literal(_)) => {
            unspelt(&repeated.ast, text)
        }
        Ast::Concat(parts) => (parts.asts.iter()).try_fold(text, |text, part| unspelt(part, text)),
        Ast::Alternation(choices) => (choices.asts.iter()).find_map(|choice| unspelt(choice, text)),
        _ => None,
    }
}
