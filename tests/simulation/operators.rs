//! Operators, who change policies, rebuild the gate and fail over.

use rand::Rng;
use redis_guard::{
    engine::{Key, gates::filter::Shape, gates::gate::OpenReason},
    syntax::policy,
};

use crate::world::{Sabotage, World};

const GATED: Key = Key { db: 0, name: b"g:" };

/// A gate build, which reads a few rows at each step.
pub struct Scan {
    build: u64,
    next_row: usize,
}

impl World {
    pub fn change_policy(&mut self) {
        let prefix = self.pick(&["", "g:", "g:1", "m", "s:"]).as_bytes();
        let options = self.pick(&[
            "",
            "MAXLOADS 1",
            "MAXLOADS 3 TTL 200ms STALE 1s",
            "RATE 5 NULLTTL 50ms",
            "BREAKER 10% COOLDOWN 300ms TTL 20ms NULLTTL 20ms",
            "BREAKER 30% MAXLOADS 8 MAXNULLS 2",
            r"MATCH .*[^7]",
        ]);
        let declared = (!options.is_empty()).then(|| {
            let settings = policy::parse(&options.split(' ').collect::<Vec<_>>());
            (prefix.into(), settings.unwrap())
        });
        let (changed, now) = (declared.into_iter().collect(), self.clocks());
        (self
            .engine
            .change_policies(changed, |other| other != prefix, now))
        .unwrap();
    }

    pub fn build_gate(&mut self) {
        let now = self.now;
        let Some(Scan { build, next_row }) = self.scan.take() else {
            let (shape, ttl) = (
                Shape {
                    capacity: 10,
                    error: 0.01,
                },
                self.pick(&[500, 600_000]),
            );
            let build = self
                .engine
                .begin_gate(GATED, (shape, ttl), self.clocks())
                .unwrap();
            self.scan = Some(Scan { build, next_row: 0 });
            return;
        };
        // A build that was lost to a failover or a timeout fails here, and is begun again.
        if self.rng.random_bool(0.05) {
            _ = self.engine.gates.abort(GATED, build);
        } else if next_row >= self.rows.len() {
            _ = self.engine.gates.seal(GATED, build, now);
        } else {
            let skips = self.sabotage == Some(Sabotage::SkipRows);
            let rows = self.rows.iter().skip(next_row).take(15);
            let existing = rows.filter(|row| row.value(row.latest()).is_some() && !skips);
            let ids = existing.filter_map(|row| row.name.strip_prefix(GATED.name));
            if self.engine.gates.add(GATED, build, ids, now).is_ok() {
                self.scan = Some(Scan {
                    build,
                    next_row: next_row + 15,
                });
            }
        }
    }

    pub fn change_role(&mut self) {
        self.engine.reset(OpenReason::Role, self.clocks());
        self.inboxes.tickets.clear();
        self.reset_at = self.now;
        self.loaders
            .iter_mut()
            .for_each(|loader| loader.ended = true);
    }
}
