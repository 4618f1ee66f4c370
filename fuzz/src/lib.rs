//! Checks that the fuzz targets share. `scripts/fuzz` runs them all.

use redis_guard::syntax::Error;

pub fn is_printable(text: &str) -> bool {
    !text.contains(char::is_control)
}

/// An error goes into a reply and a log line, and must be able to end neither.
pub fn assert_printable(error: &Error) {
    assert!(
        error.0.starts_with("ERR ") && is_printable(&error.0),
        "{error:?}"
    );
}
