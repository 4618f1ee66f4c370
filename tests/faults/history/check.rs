//! What the clients record, and the rules that the record must obey.

use std::collections::HashMap;
use std::time::Instant;

/// One command that a server answered.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub node: u16,
    pub sent: Instant,
    pub answered: Instant,
}

#[derive(Debug)]
pub struct Invalidation {
    pub call: Call,
    pub version: u64,
    /// The node's replication offset just afterwards.
    pub offset: u64,
}

#[derive(Debug)]
pub enum Event {
    Read { call: Call, version: u64 },
    Rejected { call: Call },
    Stored { lease: Call, fill: Call },
}

/// An unplanned failover, as the promoted replica reports it.
#[derive(Clone, Copy, Debug)]
pub struct Loss {
    pub deposed: u16,
    /// The first byte of the replication stream that the replica never got.
    pub offset: u64,
    /// When the deposed primary stopped being the only one.
    pub since: Instant,
}

impl Loss {
    fn includes(&self, invalidation: &Invalidation) -> bool {
        invalidation.call.node == self.deposed && invalidation.offset >= self.offset
    }

    /// Whether the invalidation went to the other of two live primaries.
    fn hides(&self, invalidation: &Invalidation, from: u16) -> bool {
        invalidation.call.answered > self.since
            && match from == self.deposed {
                true => invalidation.call.node != self.deposed,
                false => self.includes(invalidation),
            }
    }
}

#[derive(Default)]
pub struct History {
    /// By row, and in order: there is one writer.
    pub invalidations: HashMap<usize, Vec<Invalidation>>,
    pub events: Vec<(usize, Event)>,
}

impl History {
    pub fn violations(&self, loss: Option<Loss>) -> Vec<String> {
        let judge = |(row, event): &(usize, Event)| {
            let (rule, broken) = self.judge(*row, event, loss)?;
            Some(format!("{rule}: row {row}, {event:?} after {broken:?}"))
        };
        self.events.iter().filter_map(judge).collect()
    }

    fn judge(
        &self,
        row: usize,
        event: &Event,
        loss: Option<Loss>,
    ) -> Option<(&str, Option<&Invalidation>)> {
        let all = self.invalidations.get(&row).map_or(&[][..], Vec::as_slice);
        // A deposed primary that lives on and its successor hear nothing of each other's writes.
        let heard_before = |call: Call| {
            let earlier = &all[..all.partition_point(|it| it.call.answered < call.sent)];
            earlier
                .iter()
                .rev()
                .filter(move |it| !loss.is_some_and(|loss| loss.hides(it, call.node)))
        };
        let kept = |it: &&Invalidation| !loss.is_some_and(|loss| loss.includes(it));
        let (rule, broken) = match *event {
            Event::Read { call, version } => (
                "stale read",
                heard_before(call)
                    .find(kept)
                    .filter(|it| it.version > version),
            ),
            // Lagging replication is no excuse here: the new primary's gate comes from the origin.
            Event::Rejected { call } => ("real id rejected", heard_before(call).next()),
            Event::Stored { lease, fill } if lease.node != fill.node => {
                return Some(("token of another node", None));
            }
            Event::Stored { lease, fill } => (
                "stale fill",
                heard_before(fill)
                    .next()
                    .filter(|it| it.call.sent > lease.answered),
            ),
        };
        broken.map(|broken| (rule, Some(broken)))
    }
}

#[test]
fn the_check_catches_each_violation_and_excuses_only_what_was_lost() {
    let start = Instant::now();
    let call = |node, second| {
        let sent = start + std::time::Duration::from_secs(second);
        Call {
            node,
            sent,
            answered: sent,
        }
    };
    let broken = |event, loss| {
        let invalidation = Invalidation {
            call: call(1, 5),
            version: 2,
            offset: 100,
        };
        let history = History {
            invalidations: [(0, vec![invalidation])].into(),
            events: vec![(0, event)],
        };
        !history.violations(loss).is_empty()
    };
    let lost_from = |offset| {
        Some(Loss {
            deposed: 1,
            offset,
            since: call(1, 6).sent,
        })
    };

    assert!(!broken(
        Event::Read {
            call: call(1, 4),
            version: 1
        },
        None
    ));
    assert!(!broken(
        Event::Read {
            call: call(1, 6),
            version: 2
        },
        None
    ));
    assert!(broken(
        Event::Read {
            call: call(1, 6),
            version: 1
        },
        None
    ));
    assert!(broken(
        Event::Read {
            call: call(2, 7),
            version: 1
        },
        lost_from(101)
    ));
    assert!(!broken(
        Event::Read {
            call: call(2, 7),
            version: 1
        },
        lost_from(100)
    ));
    assert!(broken(Event::Rejected { call: call(2, 7) }, lost_from(100)));
    assert!(broken(
        Event::Stored {
            lease: call(1, 4),
            fill: call(1, 6)
        },
        None
    ));
    assert!(broken(
        Event::Stored {
            lease: call(1, 6),
            fill: call(2, 7)
        },
        None
    ));
    assert!(!broken(
        Event::Stored {
            lease: call(1, 6),
            fill: call(1, 7)
        },
        None
    ));
}
