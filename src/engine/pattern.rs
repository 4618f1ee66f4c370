//! `MATCH`: a regular expression that a whole id must match, run within an allowance of work.
//!
//! It is a lazy DFA, stepped by hand so that each step can be charged. A whole search cannot be
//! stopped, and takes 5 µs a byte when every byte leads to a new state. A full DFA would refuse
//! patterns as ordinary as `.{1,64}@.{1,255}`, which has too many states.

use std::cell::{Cell, RefCell};

use regex_automata::{
    Anchored, Input,
    hybrid::{
        BuildError,
        dfa::{Cache, DFA},
    },
    nfa::thompson::{NFA, pikevm::PikeVM},
    util::start,
};

use super::time::Ms;

/// Work, in roughly the nanoseconds that it takes. It is counted and not timed, so that a busy
/// machine gives the same answers.
pub type Work = usize;

const KNOWN_STEP: Work = 2;
const NEW_STEP: Work = 200;
const NFA_STATE: Work = 8;
const MAX_CACHE_BYTES: usize = 1 << 18;

/// What all patterns together may do while the clock stands still, as it does during a command.
#[derive(Default)]
pub struct Allowance {
    at: Cell<Ms>,
    spent: Cell<Work>,
}

impl Allowance {
    const WORK: Work = 4_000_000;
    /// The hint for a reader whose id was left unjudged.
    pub const RETRY_AFTER: Ms = 50;

    fn renew(&self, now: Ms) {
        if self.at.replace(now) != now {
            self.spent.set(0);
        }
    }

    fn spend(&self, work: Work) -> Option<()> {
        let spent = self.spent.get() + work;
        (spent <= Self::WORK).then(|| self.spent.set(spent))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Match {
    Pass,
    Reject,
    /// The allowance ran out. The states built so far are kept, so asking again gets further.
    Unjudged,
}

#[derive(Debug)]
pub struct Pattern {
    source: String,
    dfa: DFA,
    states: RefCell<Cache>,
    /// The most NFA states seen in one state of the DFA, which is what a new step works through.
    widest: Cell<usize>,
}

impl Pattern {
    /// The automaton must match only at the end of its input.
    pub fn new(source: &str, automaton: NFA) -> Result<Self, Box<BuildError>> {
        let config = DFA::config()
            .cache_capacity(MAX_CACHE_BYTES)
            .skip_cache_capacity_check(true)
            .unicode_word_boundary(true);
        let dfa = DFA::builder().configure(config).build_from_nfa(automaton)?;
        Ok(Self {
            source: source.to_owned(),
            states: RefCell::new(dfa.create_cache()),
            dfa,
            widest: Cell::new(0),
        })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn judge(&self, id: &[u8], allowance: &Allowance, now: Ms) -> Match {
        allowance.renew(now);
        match self.walk(id, allowance) {
            Some(true) => Match::Pass,
            Some(false) => Match::Reject,
            None => Match::Unjudged,
        }
    }

    fn walk(&self, id: &[u8], allowance: &Allowance) -> Option<bool> {
        allowance.spend(id.len() * KNOWN_STEP)?;
        let (dfa, states) = (&self.dfa, &mut *self.states.borrow_mut());
        let start = start::Config::new().anchored(Anchored::Yes);
        let mut state = dfa.start_state(states, &start).ok()?;
        for &byte in id {
            if state.is_tagged() {
                break;
            }
            let next = dfa.next_state_untagged(states, state, byte);
            state = match next.is_unknown() {
                false => next,
                true => self.build(states, allowance, |states| {
                    dfa.next_state(states, state, byte).ok()
                })?,
            };
        }
        if state.is_quit() {
            return self.simulate(id, allowance);
        }
        Some(dfa.next_eoi_state(states, state).ok()?.is_match())
    }

    /// Takes a step that the DFA has not taken before.
    #[cold]
    fn build<T>(
        &self,
        states: &mut Cache,
        allowance: &Allowance,
        step: impl FnOnce(&mut Cache) -> Option<T>,
    ) -> Option<T> {
        allowance.spend(NEW_STEP + self.widest.get() * NFA_STATE)?;
        // A new state takes a row of transitions, and about a byte for each NFA state in it.
        let row = size_of::<u32>() << self.dfa.byte_classes().stride2();
        let before = states.memory_usage() + row;
        let next = step(states);
        let width = states.memory_usage().saturating_sub(before);
        self.widest.set(self.widest.get().max(width));
        next
    }

    /// For a Unicode `\b` beside a letter that is not ASCII, which no DFA can follow.
    #[cold]
    fn simulate(&self, id: &[u8], allowance: &Allowance) -> Option<bool> {
        let nfa = self.dfa.get_nfa();
        // At most about half of the states are live at once.
        allowance.spend(id.len() * nfa.states().len() / 2 * NFA_STATE)?;
        let machine = PikeVM::new_from_nfa(nfa.clone()).ok()?;
        let input = Input::new(id).anchored(Anchored::Yes);
        Some(machine.is_match(&mut machine.create_cache(), input))
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}
