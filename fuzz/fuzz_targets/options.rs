//! Any words either parse as a command's options, or get an error that is safe to send.
#![no_main]

use redis_guard::syntax::{options, purge};

libfuzzer_sys::fuzz_target!(|line: &[u8]| {
    let words: Vec<_> = line.split(|&byte| byte == b' ').collect();
    let errors = [
        options::get(&words).err(),
        options::mget(&words).err(),
        options::setj(&words).err(),
        options::setnull(&words).err(),
        options::renew(&words).err(),
        options::fail(&words).err(),
        options::gate_begin(b"p:", &words).err(),
        options::listen(&words).err(),
        purge::tags(&words).err(),
        purge::is_soft(&words).err(),
    ];
    errors
        .iter()
        .flatten()
        .for_each(guard_fuzz::assert_printable);
});
