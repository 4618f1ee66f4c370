//! Merges the callers of one key without giving any of them a result from before it began.
//!
//! Callers stand in line. The first begins a *round* and shares its result, but only with those
//! who had joined by then. A later caller may have begun after an invalidation, from any process,
//! that the round does not reflect; it begins the next round, for all who came meanwhile. A leader
//! that is cancelled or panics just leaves the line.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use crate::lock;

pub(crate) struct Turns<V> {
    lines: Mutex<HashMap<Vec<u8>, Occupied<V>>>,
}

/// A line, and how many stand in it.
type Occupied<V> = (Arc<Line<V>>, usize);

struct Line<V> {
    rounds: AtomicU64,
    /// The latest result and its round. Holding this lock is having the turn.
    latest: tokio::sync::Mutex<Option<(u64, V)>>,
}

impl<V: Clone> Turns<V> {
    pub fn new() -> Self {
        Self {
            lines: Mutex::default(),
        }
    }

    pub fn join(&self, key: Vec<u8>) -> Ticket<'_, V> {
        let mut lines = lock(&self.lines);
        let (line, members) = lines.entry(key.clone()).or_insert_with(|| {
            let line = Line {
                rounds: AtomicU64::new(0),
                latest: tokio::sync::Mutex::new(None),
            };
            (Arc::new(line), 0)
        });
        *members += 1;
        Ticket {
            turns: self,
            key,
            joined: line.rounds.load(SeqCst),
            line: line.clone(),
        }
    }
}

pub(crate) struct Ticket<'a, V> {
    turns: &'a Turns<V>,
    pub key: Vec<u8>,
    line: Arc<Line<V>>,
    /// How many rounds had begun.
    joined: u64,
}

pub(crate) enum Next<'a, V> {
    /// The result of a round that began after this caller joined.
    Shared(V),
    Lead(Turn<'a, V>),
}

impl<V: Clone> Ticket<'_, V> {
    /// A caller leads rather than take a result that does not serve it.
    pub async fn next(&self, serves: impl Fn(&V) -> bool) -> Next<'_, V> {
        let latest = self.line.latest.lock().await;
        match &*latest {
            Some((round, result)) if *round > self.joined && serves(result) => {
                Next::Shared(result.clone())
            }
            _ => Next::Lead(Turn {
                rounds: &self.line.rounds,
                latest,
            }),
        }
    }
}

impl<V> Drop for Ticket<'_, V> {
    fn drop(&mut self) {
        let mut lines = lock(&self.turns.lines);
        if let Some((_, members)) = lines.get_mut(&self.key) {
            *members -= 1;
            if *members == 0 {
                lines.remove(&self.key);
            }
        }
    }
}

pub(crate) struct Turn<'a, V> {
    rounds: &'a AtomicU64,
    latest: tokio::sync::MutexGuard<'a, Option<(u64, V)>>,
}

impl<V> Turn<'_, V> {
    /// Call this before each request whose result may be shared.
    pub fn begin_round(&self) {
        self.rounds.fetch_add(1, SeqCst);
    }

    pub fn share(mut self, result: V) {
        *self.latest = Some((self.rounds.load(SeqCst), result));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_result_is_shared_only_with_those_who_joined_before_its_round() {
        let turns = Turns::new();
        let (leader, early) = (turns.join(b"k".into()), turns.join(b"k".into()));
        let Next::Lead(turn) = leader.next(|_| true).await else {
            panic!("the first caller leads");
        };
        turn.begin_round();
        let late = turns.join(b"k".into());
        turn.share(7);

        assert!(matches!(early.next(|_| true).await, Next::Shared(7)));
        assert!(matches!(late.next(|_| true).await, Next::Lead(_)));
    }

    #[test]
    fn a_line_is_forgotten_with_its_last_member() {
        let turns = Turns::<()>::new();
        drop((turns.join(b"k".into()), turns.join(b"k".into())));
        assert!(lock(&turns.lines).is_empty());
    }
}
