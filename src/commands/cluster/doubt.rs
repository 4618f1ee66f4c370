//! Which slots may have moved since we last looked.
//!
//! Most servers send no event when a slot migrates, and an aborted migration leaves no trace in
//! `CLUSTER NODES`. So we watch for the commands that move slots. Seeing one proves nothing, as
//! the server has not yet authenticated or run it: it only puts its slot in doubt. A doubted slot
//! is checked before each use, against the server's own count of such commands that succeeded.

use super::layout::slot_number;
use crate::{
    engine::{Ms, SECOND, slots::SlotSet},
    host::ServerInfo,
};

const SLOT_COMMANDS: [&str; 7] = [
    "setslot",
    "addslots",
    "addslotsrange",
    "delslots",
    "delslotsrange",
    "flushslots",
    "reset",
];
/// A command that has not run by now was queued in a transaction and discarded.
const DOUBT_LASTS: Ms = 10 * SECOND;

/// The slots that some commands named.
#[derive(Clone, Default)]
pub struct Named {
    pub slots: SlotSet,
    /// Those of `SETSLOT … STABLE`, which aborts a migration.
    pub aborted: SlotSet,
}

#[derive(Default)]
pub struct Doubt {
    named: Named,
    ends_at: Ms,
    /// Commands that we saw, and that the server has neither run nor refused.
    pending: u64,
    tally: Tally,
}

impl Doubt {
    /// Takes note of the first arguments of a `CLUSTER` command.
    pub fn suspect(&mut self, [subcommand, slot, action]: [&[u8]; 3], now: Ms) {
        if !SLOT_COMMANDS
            .iter()
            .any(|name| subcommand.eq_ignore_ascii_case(name.as_bytes()))
        {
            return;
        }
        match slot_number(slot).filter(|_| subcommand.eq_ignore_ascii_case(b"setslot")) {
            Some(slot) => {
                self.named.slots.insert(slot);
                if action.eq_ignore_ascii_case(b"stable") {
                    self.named.aborted.insert(slot);
                }
            }
            None => self.named.slots = SlotSet::ALL,
        }
        self.pending += 1;
        self.ends_at = now + DOUBT_LASTS;
    }

    /// The slots in doubt, if there are any.
    #[inline]
    pub fn slots(&self) -> Option<&SlotSet> {
        (self.pending > 0).then_some(&self.named.slots)
    }

    /// Whether a `MIGRATE` has failed since the last `resolve`.
    pub fn has_failed_migrate(&self, tally: Tally) -> bool {
        ![0, self.tally.failed_migrates].contains(&tally.failed_migrates)
    }

    /// What the commands that may have succeeded since the last call named.
    pub fn resolve(&mut self, tally: Tally, now: Ms) -> Named {
        let named = if tally.succeeded == self.tally.succeeded {
            Named::default()
        } else {
            self.named.clone()
        };
        self.pending = self
            .pending
            .saturating_sub(tally.finished.saturating_sub(self.tally.finished));
        if self.pending == 0 || now >= self.ends_at {
            *self = Self::default();
        }
        self.tally = tally;
        named
    }
}

/// The server's counts of slot commands, and of `MIGRATE`.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    succeeded: u64,
    /// Run or refused.
    finished: u64,
    failed_migrates: u64,
}

impl Tally {
    pub fn read() -> Self {
        let stats = ServerInfo::section(c"commandstats");
        let count = |command: &str, counter: &str| -> u64 {
            let line = stats.field(&format!("cmdstat_{command}"));
            (line.unwrap_or_default().split(','))
                .find_map(|pair| pair.strip_prefix(counter)?.parse().ok())
                .unwrap_or(0)
        };
        let sum = |counter| -> u64 {
            let each = SLOT_COMMANDS.map(|name| count(&format!("cluster|{name}"), counter));
            each.into_iter().sum()
        };
        let calls = sum("calls=");
        Self {
            succeeded: calls.saturating_sub(sum("failed_calls=")),
            finished: calls + sum("rejected_calls="),
            failed_migrates: count("migrate", "failed_calls="),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_disturbs_its_slot_only_once_it_has_succeeded() {
        let mut doubt = Doubt::default();
        let resolve = |doubt: &mut Doubt, succeeded, finished| {
            doubt
                .resolve(
                    Tally {
                        succeeded,
                        finished,
                        failed_migrates: 0,
                    },
                    1,
                )
                .slots
                .iter()
                .collect::<Vec<_>>()
        };
        doubt.suspect([b"SETSLOT", b"5", b"MIGRATING"], 0);
        assert_eq!(resolve(&mut doubt, 0, 1), [], "refused");
        doubt.suspect([b"SETSLOT", b"6", b"MIGRATING"], 0);
        assert_eq!(resolve(&mut doubt, 0, 1), [], "put off");
        assert_eq!(resolve(&mut doubt, 1, 2), [6]);
    }
}
