//! Any line of policies that parses comes back the same from `CONFIG REWRITE`, and any policy
//! file from a save.
#![no_main]

use redis_guard::syntax::{config, pattern::Compiler, policy_file::PolicyFile};

libfuzzer_sys::fuzz_target!(|line: &[u8]| {
    match PolicyFile::parse(line, Compiler::for_command([])) {
        Err(error) => guard_fuzz::assert_printable(&error),
        Ok(file) => assert_eq!(file.with(&file.policies), line),
    }
    match config::parse(line, Compiler::for_command([])) {
        Err(error) => guard_fuzz::assert_printable(&error),
        Ok(policies) => {
            let text = config::render(config::each(&policies));
            assert!(guard_fuzz::is_printable(&text), "{text:?}");
            let read_back = config::parse(text.as_bytes(), Compiler::for_command([]));
            assert_eq!(read_back, Ok(policies));
        }
    }
});
