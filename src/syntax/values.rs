//! Durations, shares and counts, and the limits on them.

use std::ops::RangeInclusive;

use super::{Error, Quoted, Result};
use crate::engine::{DAY, HOUR, MINUTE, Ms, SECOND, policies::settings::Span};

pub const MAX_LIFE: Ms = 3650 * DAY;
pub const MAX_KEY_BYTES: usize = 64 << 10;
pub const MAX_PREFIX_BYTES: usize = 256;

const UNITS: [(&str, Ms); 5] = [
    ("d", DAY),
    ("h", HOUR),
    ("m", MINUTE),
    ("s", SECOND),
    ("ms", 1),
];

/// The number that `text` starts with, and the rest.
fn split_number(text: &[u8]) -> Option<(u64, &[u8])> {
    let (digits, rest) =
        text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let append =
        |number: u64, digit: &u8| number.checked_mul(10)?.checked_add(u64::from(digit - b'0'));
    Some((
        digits
            .iter()
            .try_fold(0, append)
            .filter(|_| !digits.is_empty())?,
        rest,
    ))
}

fn parse_duration(text: &[u8]) -> Option<Ms> {
    match split_number(text)? {
        (0, b"") => Some(0),
        (number, unit) => {
            let (_, scale) = UNITS
                .iter()
                .find(|(name, _)| unit.eq_ignore_ascii_case(name.as_bytes()))?;
            number.checked_mul(*scale)
        }
    }
}

/// The shortest text that parses as this duration.
pub fn duration_text(duration: Ms) -> String {
    match UNITS
        .iter()
        .find(|(_, scale)| duration.is_multiple_of(*scale))
    {
        Some((unit, scale)) if duration > 0 => format!("{}{unit}", duration / scale),
        _ => "0".to_owned(),
    }
}

pub fn span_text(span: Span) -> String {
    match span {
        Span::Fixed(duration) => duration_text(duration),
        Span::Percent(percent) => format!("{percent}%"),
    }
}

#[cold]
fn invalid(name: &str, text: &[u8], valid: std::fmt::Arguments) -> Error {
    Error::new(format_args!("{name} must be {valid}, not {}", Quoted(text)))
}

pub fn duration(name: &str, text: &[u8], range: RangeInclusive<Ms>) -> Result<Ms> {
    parse_duration(text)
        .filter(|duration| range.contains(duration))
        .ok_or_else(|| {
            let (least, most) = (duration_text(*range.start()), duration_text(*range.end()));
            invalid(
                name,
                text,
                format_args!("a duration from {least} to {most} with a unit (ms, s, m, h or d)"),
            )
        })
}

pub fn count(name: &str, text: &[u8], range: RangeInclusive<u64>) -> Result<u64> {
    match split_number(text) {
        Some((count, b"")) if range.contains(&count) => Ok(count),
        _ => Err(invalid(
            name,
            text,
            format_args!("a whole number from {} to {}", range.start(), range.end()),
        )),
    }
}

pub fn percent(name: &str, text: &[u8], range: RangeInclusive<u64>) -> Result<u64> {
    match split_number(text) {
        Some((percent, b"%")) if range.contains(&percent) => Ok(percent),
        _ => Err(invalid(
            name,
            text,
            format_args!(
                "a whole percentage from {}% to {}%",
                range.start(),
                range.end()
            ),
        )),
    }
}

pub fn span(name: &str, text: &[u8], max_percent: u64) -> Result<Span> {
    match (split_number(text), parse_duration(text)) {
        (Some((percent, b"%")), _) if percent <= max_percent => Ok(Span::Percent(percent)),
        (_, Some(duration)) if duration <= MAX_LIFE => Ok(Span::Fixed(duration)),
        _ => {
            let most = duration_text(MAX_LIFE);
            let valid = format_args!(
                "a duration up to {most} with a unit (ms, s, m, h or d) or a percentage up to {max_percent}%"
            );
            Err(invalid(name, text, valid))
        }
    }
}

pub fn probability(name: &str, text: &[u8], range: RangeInclusive<f64>) -> Result<f64> {
    let number = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    number
        .filter(|number| range.contains(number))
        .ok_or_else(|| {
            invalid(
                name,
                text,
                format_args!("a number from {} to {}", range.start(), range.end()),
            )
        })
}

#[inline(always)]
pub fn sized<'a>(name: &str, bytes: &'a [u8], max: usize) -> Result<&'a [u8]> {
    if bytes.len() <= max {
        Ok(bytes)
    } else {
        Err(too_long(name, bytes.len(), max))
    }
}

#[cold]
fn too_long(name: &str, len: usize, max: usize) -> Error {
    Error::new(format_args!(
        "{name} is {len} bytes long; the limit is {max}"
    ))
}

pub fn hold(text: &[u8]) -> Result<Ms> {
    duration("HOLD", text, 1..=DAY)
}

pub fn backoff(text: &[u8]) -> Result<Ms> {
    duration("BACKOFF", text, 0..=HOUR)
}
