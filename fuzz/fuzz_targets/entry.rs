//! Any stored string decodes, and gives a value only if no byte of it was misread.
#![no_main]

use redis_guard::engine::entry::{Found, State};

libfuzzer_sys::fuzz_target!(|stored: &[u8]| {
    match Found::decode(stored) {
        (Found::Plain, value) => assert_eq!(value, stored),
        (Found::Entry(header), value) => assert_eq!([&header.encode(), value].concat(), stored),
        (unreadable, _) => assert_eq!(unreadable.state(0), State::Unusable),
    }
});
