//! Any stored string decodes, and gives a value only if no byte of it was misread.
#![no_main]

use redis_guard::engine::entry::{Found, State, tags_of};

libfuzzer_sys::fuzz_target!(|stored: &[u8]| {
    match Found::decode(stored) {
        (Found::Plain, value) => assert_eq!(value, stored),
        (Found::Entry(header), value) => {
            let head = header.encode_with(tags_of(stored));
            assert_eq!([&head, value].concat(), stored);
        }
        (unreadable, _) => assert_eq!(unreadable.state(0), State::Unusable),
    }
});
