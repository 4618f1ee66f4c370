//! One gate: the filter that judges the ids under a prefix, and the build of its successor.
//!
//! A filter that lacks a real id turns a row into "not found". So whenever one may have been
//! lost, the filter is thrown away and the gate stands open.

use super::{audit::Audits, filter::Filter};
use crate::engine::{
    slots::{SLOTS, SlotSet, slot_of},
    time::{MINUTE, Ms, SECOND},
};

/// A build that gets no id for this long is taken for dead.
pub const BUILD_TIMEOUT: Ms = 5 * MINUTE;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum OpenReason {
    #[default]
    Unsealed,
    Expired,
    /// It was not renewed in time.
    Lapsed,
    /// An audit found a row for this key, which the filter did not know.
    Audit(Box<[u8]>),
    Role,
    SwapDb,
    Slots,
    Add,
    Purge,
    Fault,
}

impl OpenReason {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Unsealed => "unsealed",
            Self::Expired => "expired",
            Self::Lapsed => "lapsed",
            Self::Audit(_) => "audit",
            Self::Role => "role",
            Self::SwapDb => "swapdb",
            Self::Slots => "slots",
            Self::Add => "add",
            Self::Purge => "purge",
            Self::Fault => "fault",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    NoGate,
    Open,
    Pass,
    Reject,
}

pub struct Build {
    pub id: u64,
    pub filter: Filter,
    /// In a cluster, the slots that were settled here at `BEGIN`.
    pub(super) slots: Option<Box<SlotSet>>,
    /// Longer prefixes that were purged since `BEGIN`, and so may have new rows.
    pub(super) exempt: Vec<Box<[u8]>>,
    pub(super) ttl: Ms,
    /// It expires by then, whatever its TTL.
    pub(super) trusted_until: Ms,
    pub(super) begun_at: Ms,
    /// When it times out or, once sealed, expires.
    pub ends_at: Ms,
    /// From its first renewal on, it also ends then, unless it is renewed again.
    pub lapses_at: Option<Ms>,
}

impl Build {
    #[inline]
    pub(super) fn has_lapsed(&self, now: Ms) -> bool {
        self.lapses_at.is_some_and(|at| at <= now)
    }

    pub(super) fn exempts(&self, key: &[u8]) -> bool {
        self.exempt.iter().any(|prefix| key.starts_with(prefix))
    }

    pub fn slot_count(&self) -> usize {
        self.slots.as_ref().map_or(SLOTS, |slots| slots.count())
    }
}

#[derive(Default)]
pub struct Gate {
    pub sealed: Option<Build>,
    pub building: Option<Build>,
    /// Why nothing is sealed, when nothing is.
    pub reason: OpenReason,
    pub audits: Audits,
    /// No build is due before this.
    rests_until: Ms,
}

impl Gate {
    #[inline]
    pub(super) fn judge(&self, key: &[u8], hash: u64, now: Ms) -> Verdict {
        let judges = |build: &&Build| {
            now < build.ends_at
                && !build.has_lapsed(now)
                && build
                    .slots
                    .as_ref()
                    .is_none_or(|slots| slots.contains(slot_of(key)))
        };
        match self.sealed.as_ref().filter(judges) {
            None => Verdict::Open,
            Some(build) if build.filter.contains(hash) => Verdict::Pass,
            Some(build) if build.exempts(key) => Verdict::Open,
            Some(_) => Verdict::Reject,
        }
    }

    /// Adds an id to both filters, and says whether either now wants to grow.
    pub(super) fn teach(&mut self, hash: u64) -> bool {
        self.filters().fold(false, |full, filter| {
            filter.insert(hash);
            full || filter.wanted_layer().is_some()
        })
    }

    pub(super) fn filters(&mut self) -> impl Iterator<Item = &mut Filter> {
        self.builds_mut().map(|build| &mut build.filter)
    }

    pub(super) fn builds_mut(&mut self) -> impl Iterator<Item = &mut Build> {
        self.sealed.iter_mut().chain(&mut self.building)
    }

    pub(super) fn builds(&self) -> impl Iterator<Item = &Build> {
        self.sealed.iter().chain(&self.building)
    }

    /// Whether to build it again, when `slots` are settled and a new build would be trusted so long.
    pub(super) fn is_due(&self, slots: Option<&SlotSet>, trusted_until: Ms, now: Ms) -> bool {
        let is_wanting = |build: &Build| {
            let judged = build.slots.as_deref().zip(slots);
            // Just after a promotion, a new build would expire no later than this one.
            let is_expiring = build.ends_at <= now + build.ttl / 4 && build.ends_at < trusted_until;
            is_expiring
                || !build.exempt.is_empty()
                || judged.is_some_and(|(judged, settled)| !judged.covers(settled))
        };
        self.building.is_none()
            && self.rests_until <= now
            && self.sealed.as_ref().is_none_or(is_wanting)
    }

    /// Its builder is at work. A gate that keeps opening must not keep the origin scanning, so a
    /// slow build is followed by as long a rest, though no longer than it takes to count as dead.
    pub(super) fn heard_from(&mut self, build: u64, now: Ms) {
        if let Some(building) = self.building.as_mut().filter(|it| it.id == build) {
            building.ends_at = now + BUILD_TIMEOUT;
            let took = now - building.begun_at;
            self.rests_until = now
                + if took < SECOND {
                    0
                } else {
                    took.min(BUILD_TIMEOUT)
                };
        }
    }

    /// Its first build came to nothing.
    pub(super) fn was_never_built(&self) -> bool {
        self.sealed.is_none() && self.building.is_none() && self.reason == OpenReason::Unsealed
    }

    pub fn bytes(&self) -> u64 {
        self.builds().map(|build| build.filter.bytes()).sum()
    }
}
