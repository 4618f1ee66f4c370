//! The options that a policy or a command sets, and the defaults behind them.

use std::rc::Rc;

use crate::engine::{
    pattern::Pattern,
    time::{MINUTE, Ms, SECOND},
};

/// A duration, or a share of the TTL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Span {
    Fixed(Ms),
    Percent(u64),
}

impl Span {
    pub fn of(self, ttl: Ms) -> Ms {
        match self {
            Self::Fixed(span) => span,
            Self::Percent(percent) => ttl * percent / 100,
        }
    }
}

/// How long an entry lives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lifetime {
    pub ttl: Option<Ms>,
    pub jitter: Option<Span>,
    pub stale: Option<Ms>,
    pub ahead: Option<Span>,
}

/// What one policy sets.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub lifetime: Lifetime,
    pub null_ttl: Option<Ms>,
    pub hold: Option<Ms>,
    pub backoff: Option<Ms>,
    pub pattern: Option<Rc<Pattern>>,
    pub max_nulls: Option<u64>,
    pub max_loads: Option<u64>,
    pub rate: Option<u64>,
    pub breaker: Option<u64>,
    pub cooldown: Option<Ms>,
}

/// A policy's settings with every gap filled.
#[derive(Clone, Debug)]
pub struct Rules {
    pub ttl: Ms,
    pub jitter: Span,
    pub stale: Ms,
    pub ahead: Span,
    pub null_ttl: Ms,
    pub hold: Ms,
    pub backoff: Ms,
    pub pattern: Option<Rc<Pattern>>,
    pub max_nulls: u64,
    pub max_loads: Option<u64>,
    pub rate: Option<u64>,
    pub breaker: Option<u64>,
    pub cooldown: Ms,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            ttl: 10 * MINUTE,
            jitter: Span::Percent(10),
            stale: 0,
            ahead: Span::Fixed(0),
            null_ttl: MINUTE,
            hold: 10 * SECOND,
            backoff: SECOND,
            pattern: None,
            max_nulls: 1_000_000,
            max_loads: None,
            rate: None,
            breaker: None,
            cooldown: 5 * SECOND,
        }
    }
}

impl Rules {
    pub fn has_budget(&self) -> bool {
        self.max_loads.is_some() || self.rate.is_some()
    }
}

impl Settings {
    pub fn over(&self, base: &Rules) -> Rules {
        Rules {
            ttl: self.lifetime.ttl.unwrap_or(base.ttl),
            jitter: self.lifetime.jitter.unwrap_or(base.jitter),
            stale: self.lifetime.stale.unwrap_or(base.stale),
            ahead: self.lifetime.ahead.unwrap_or(base.ahead),
            null_ttl: self.null_ttl.unwrap_or(base.null_ttl),
            hold: self.hold.unwrap_or(base.hold),
            backoff: self.backoff.unwrap_or(base.backoff),
            pattern: self.pattern.as_ref().or(base.pattern.as_ref()).cloned(),
            max_nulls: self.max_nulls.unwrap_or(base.max_nulls),
            max_loads: self.max_loads.or(base.max_loads),
            rate: self.rate.or(base.rate),
            breaker: self.breaker.or(base.breaker),
            cooldown: self.cooldown.unwrap_or(base.cooldown),
        }
    }
}
