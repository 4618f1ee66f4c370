//! The options of a policy, from words and back.

use super::{
    Error, Quoted, Result, each_option,
    mistakes::{check_own_match, looks_like_a_pattern},
    options::{check_lifetime, set_lifetime},
    pattern::Compiler,
    values::{self, MAX_LIFE, count, duration, duration_text, percent, span_text},
};
use crate::engine::{
    HOUR,
    policies::{MAX_POLICIES, TooManyPolicies, settings::Settings},
};

pub const OPTIONS: [&str; 13] = [
    "TTL", "JITTER", "STALE", "AHEAD", "NULLTTL", "HOLD", "BACKOFF", "MATCH", "MAXNULLS",
    "MAXLOADS", "RATE", "BREAKER", "COOLDOWN",
];

const MAX_COUNT: u64 = 1_000_000_000;

pub fn parse(args: &[impl AsRef<[u8]>]) -> Result<Settings> {
    parse_with(args, &mut Compiler::for_command([]))
}

/// What follows the prefix in `GUARD.POLICY SET`.
pub fn parse_command(prefix: &[u8], args: &[impl AsRef<[u8]>]) -> Result<Settings> {
    let settings = parse(after_literal(prefix, args)?)?;
    check_own_match(prefix, &settings)?;
    Ok(settings)
}

/// The options after a prefix, which needs `LITERAL` first if it looks like a pattern.
pub(super) fn after_literal<'a, A: AsRef<[u8]>>(prefix: &[u8], args: &'a [A]) -> Result<&'a [A]> {
    match args.split_first() {
        Some((first, options)) if first.as_ref().eq_ignore_ascii_case(b"LITERAL") => Ok(options),
        _ if looks_like_a_pattern(prefix) => Err(Error::new(format_args!(
            "prefix {} must be literal text and no pattern, as in 'user:'; if keys do start so, put LITERAL after it",
            Quoted(prefix)
        ))),
        _ => Ok(args),
    }
}

pub(super) fn parse_with(args: &[impl AsRef<[u8]>], patterns: &mut Compiler) -> Result<Settings> {
    let mut settings = Settings::default();
    each_option(args, &OPTIONS, &[], |name, value| {
        match name {
            "NULLTTL" => settings.null_ttl = Some(duration(name, value, 1..=MAX_LIFE)?),
            "HOLD" => settings.hold = Some(values::hold(value)?),
            "BACKOFF" => settings.backoff = Some(values::backoff(value)?),
            "MATCH" => settings.pattern = Some(patterns.compile(value)?),
            "MAXNULLS" => settings.max_nulls = Some(count(name, value, 1..=MAX_COUNT)?),
            "MAXLOADS" => settings.max_loads = Some(count(name, value, 1..=MAX_COUNT)?),
            "RATE" => settings.rate = Some(count(name, value, 1..=MAX_COUNT)?),
            "BREAKER" => settings.breaker = Some(percent(name, value, 1..=100)?),
            "COOLDOWN" => settings.cooldown = Some(duration(name, value, 1..=HOUR)?),
            _ => set_lifetime(&mut settings.lifetime, name, value)?,
        }
        Ok(())
    })?;
    check_lifetime(&settings.lifetime)?;
    Ok(settings)
}

/// The options that are set, as text that `parse` accepts.
pub fn describe(settings: &Settings) -> Vec<(&'static str, String)> {
    let number = |number: u64| number.to_string();
    let values: [Option<String>; OPTIONS.len()] = [
        settings.lifetime.ttl.map(duration_text),
        settings.lifetime.jitter.map(span_text),
        settings.lifetime.stale.map(duration_text),
        settings.lifetime.ahead.map(span_text),
        settings.null_ttl.map(duration_text),
        settings.hold.map(duration_text),
        settings.backoff.map(duration_text),
        settings
            .pattern
            .as_ref()
            .map(|pattern| pattern.source().to_owned()),
        settings.max_nulls.map(number),
        settings.max_loads.map(number),
        settings.rate.map(number),
        settings.breaker.map(|percent| format!("{percent}%")),
        settings.cooldown.map(duration_text),
    ];
    OPTIONS
        .into_iter()
        .zip(values)
        .filter_map(|(name, value)| Some((name, value?)))
        .collect()
}

impl From<TooManyPolicies> for Error {
    fn from(_: TooManyPolicies) -> Self {
        Self::new(format_args!(
            "too many policies; the limit is {MAX_POLICIES}"
        ))
    }
}
