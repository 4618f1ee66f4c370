//! Compiles `MATCH` patterns. That runs on the server's main thread, so one command may do only so
//! much of it, and a pattern that is already compiled is shared.

use std::{fmt::Display, rc::Rc};

use foldhash::HashMap;
use regex_automata::nfa::thompson::{NFA, WhichCaptures};
use regex_syntax::{
    ast::{self, Ast, ClassSetItem, Flag},
    hir::{Class, Hir, HirKind, Look, translate::TranslatorBuilder},
};

use super::{Error, Quoted, Result, mistakes::check_pattern, values::sized};
use crate::engine::pattern::{Pattern, Work};

const MAX_SOURCE_BYTES: usize = 1024;
const MAX_COMPILED_BYTES: usize = 1 << 18;

const WORK_PER_COMMAND: Work = 5_000_000;
const PATTERN: Work = 3_000;
const SOURCE_BYTE: Work = 250;
const COMPILED_BYTE: Work = 7;
/// Setting up the compiler for UTF-8.
const UNICODE_PATTERN: Work = 30_000;
const UNICODE_CLASS: Work = 40_000;
const FOLDED_CHARACTER: Work = 35;

pub struct Compiler {
    known: HashMap<Box<str>, Rc<Pattern>>,
    work_left: Work,
}

impl Compiler {
    pub fn for_command<'a>(known: impl IntoIterator<Item = &'a Rc<Pattern>>) -> Self {
        let by_source = |pattern: &Rc<Pattern>| (pattern.source().into(), pattern.clone());
        Self {
            known: known.into_iter().map(by_source).collect(),
            work_left: WORK_PER_COMMAND,
        }
    }

    /// No client is waiting yet, so it may take its time.
    pub fn for_start_up() -> Self {
        Self {
            known: HashMap::default(),
            work_left: Work::MAX,
        }
    }

    pub fn compile(&mut self, text: &[u8]) -> Result<Rc<Pattern>> {
        let source = str::from_utf8(sized("MATCH", text, MAX_SOURCE_BYTES)?)
            .map_err(|_| invalid(text, r"write raw bytes as \xNN"))?;
        if let Some(pattern) = self.known.get(source) {
            return Ok(pattern.clone());
        }
        let automaton = self.automaton(source)?;
        let pattern = Rc::new(Pattern::new(source, automaton).map_err(|why| invalid(text, why))?);
        self.known.insert(source.into(), pattern.clone());
        Ok(pattern)
    }

    fn automaton(&mut self, source: &str) -> Result<NFA> {
        let text = source.as_bytes();
        self.spend(PATTERN + text.len() * SOURCE_BYTE)?;
        let tree = ast::parse::Parser::new()
            .parse(source)
            .map_err(|why| invalid(text, why.kind()))?;
        check_pattern(source, &tree)?;
        ast::visit(&tree, UnicodeWork::new(self, source))?;
        let meaning = TranslatorBuilder::new()
            .unicode(false)
            .utf8(false)
            .dot_matches_new_line(true)
            .build()
            .translate(source, &tree)
            .map_err(|why| invalid(text, why.kind()))?;
        let whole = Hir::concat(vec![Hir::look(Look::Start), meaning, Hir::look(Look::End)]);
        let config = NFA::config()
            .utf8(false)
            .which_captures(WhichCaptures::None)
            .nfa_size_limit(Some(MAX_COMPILED_BYTES));
        let automaton = NFA::compiler()
            .configure(config)
            .build_from_hir(&whole)
            .map_err(|why| invalid(text, why))?;
        self.spend(automaton.memory_usage() * COMPILED_BYTE)?;
        Ok(automaton)
    }

    fn spend(&mut self, work: Work) -> Result<()> {
        self.work_left = self.work_left.checked_sub(work).ok_or_else(|| {
            Error::new(
                "MATCH takes too long to compile in one command; give fewer new patterns at a time or simpler ones, or restart with them in the policy file",
            )
        })?;
        Ok(())
    }
}

fn invalid(text: &[u8], why: impl Display) -> Error {
    Error::new(format_args!(
        "MATCH must be a regular expression, not {}: {why}",
        Quoted(text)
    ))
}

/// Charges for Unicode classes before they are built. To ignore case the library visits every
/// character of a class, which takes milliseconds for one such as `(?iu)\p{Any}`.
struct UnicodeWork<'a> {
    compiler: &'a mut Compiler,
    source: &'a str,
    /// A flag counts from where it is first set, which can only overcharge.
    unicode: bool,
    ignores_case: bool,
    /// Each pair of brackets, and each operator in it, may fold its contents again.
    folds: usize,
}

impl<'a> UnicodeWork<'a> {
    fn new(compiler: &'a mut Compiler, source: &'a str) -> Self {
        Self {
            compiler,
            source,
            unicode: false,
            ignores_case: false,
            folds: 0,
        }
    }

    fn set_flags(&mut self, flags: &ast::Flags) -> Result<()> {
        let sets = |flag| flags.flag_state(flag) == Some(true);
        self.ignores_case |= sets(Flag::CaseInsensitive);
        if sets(Flag::Unicode) && !std::mem::replace(&mut self.unicode, true) {
            self.compiler.spend(UNICODE_PATTERN)?;
        }
        Ok(())
    }

    /// One such as `\w` or `\p{Greek}`.
    fn named_class(&mut self, class: &Ast) -> Result<()> {
        if !self.unicode {
            return Ok(());
        }
        self.compiler.spend(UNICODE_CLASS)?;
        if !self.ignores_case || self.folds == 0 {
            return Ok(());
        }
        let meaning = TranslatorBuilder::new()
            .build()
            .translate(self.source, class);
        match meaning.as_ref().map(Hir::kind) {
            Ok(HirKind::Class(Class::Unicode(class))) => class
                .iter()
                .try_for_each(|range| self.range(range.start(), range.end())),
            _ => Ok(()),
        }
    }

    fn range(&mut self, first: char, last: char) -> Result<()> {
        /// The library passes quickly over these, since none of them has a case.
        const EAST_ASIAN: std::ops::Range<char> = '\u{2e00}'..'\u{a640}';
        const PAST_THE_LAST_CASE: char = '\u{1f000}';
        let is_caseless = EAST_ASIAN.contains(&first) && EAST_ASIAN.contains(&last);
        if !(self.unicode && self.ignores_case) || is_caseless {
            return Ok(());
        }
        let characters = (last.min(PAST_THE_LAST_CASE) as usize).saturating_sub(first as usize);
        self.compiler
            .spend(characters * self.folds * FOLDED_CHARACTER)
    }
}

impl ast::Visitor for UnicodeWork<'_> {
    type Output = ();
    type Err = Error;

    fn finish(self) -> Result<()> {
        Ok(())
    }

    fn visit_pre(&mut self, node: &Ast) -> Result<()> {
        self.folds = matches!(node, Ast::ClassBracketed(_) | Ast::ClassUnicode(_)).into();
        match node {
            Ast::Flags(set) => self.set_flags(&set.flags),
            Ast::Group(group) => group.flags().map_or(Ok(()), |flags| self.set_flags(flags)),
            Ast::ClassUnicode(_) | Ast::ClassPerl(_) => self.named_class(node),
            _ => Ok(()),
        }
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<()> {
        match item {
            ClassSetItem::Range(range) => self.range(range.start.c, range.end.c),
            ClassSetItem::Unicode(class) => self.named_class(&Ast::class_unicode(class.clone())),
            ClassSetItem::Perl(class) => self.named_class(&Ast::class_perl(class.clone())),
            ClassSetItem::Ascii(class) if class.negated => self.range(char::MIN, char::MAX),
            ClassSetItem::Bracketed(inner) => {
                self.folds += 1;
                match inner.negated {
                    true => self.range(char::MIN, char::MAX),
                    false => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }

    fn visit_class_set_binary_op_pre(&mut self, _: &ast::ClassSetBinaryOp) -> Result<()> {
        self.folds += 1;
        Ok(())
    }
}
