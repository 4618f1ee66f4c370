//! What the environment chooses: the server, the module and the protocol.

use std::env::{self, consts::DLL_SUFFIX};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// The module under test, as an absolute path.
pub fn module_path() -> PathBuf {
    let default = || format!("target/release/libredis_guard{DLL_SUFFIX}");
    let path = in_repository(&setting("GUARD_MODULE").unwrap_or_else(default));
    assert!(
        path.exists(),
        "no module at {}: run `make`, or set GUARD_MODULE",
        path.display()
    );
    path
}

/// The server binary under test.
pub fn server_path() -> &'static Path {
    static PATH: LazyLock<String> = LazyLock::new(|| {
        setting("GUARD_SERVER").unwrap_or_else(|| {
            let mut script = Command::new(in_repository("scripts/server-path"));
            let output = script
                .stderr(Stdio::inherit())
                .output()
                .expect("run scripts/server-path");
            assert!(
                output.status.success(),
                "scripts/server-path found no server"
            );
            String::from_utf8_lossy(&output.stdout)
                .trim_end()
                .to_owned()
        })
    });
    Path::new(&*PATH)
}

/// The `redis-cli` or `valkey-cli` beside the server binary.
pub fn cli_path() -> PathBuf {
    let server = server_path();
    let name = server.file_name().unwrap_or_default().to_string_lossy();
    server.with_file_name(name.replace("-server", "-cli"))
}

/// The RESP version that connections speak: 2 or 3.
pub fn protocol() -> u8 {
    match setting("GUARD_PROTOCOL").as_deref() {
        None | Some("2") => 2,
        Some("3") => 3,
        Some(other) => panic!("GUARD_PROTOCOL must be 2 or 3, not {other:?}"),
    }
}

pub(crate) fn wrapper() -> Option<String> {
    setting("GUARD_WRAPPER")
}

pub(crate) fn faketime_libraries() -> String {
    let output = Command::new("faketime")
        .args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"])
        .output()
        .expect("run faketime; `scripts/need faketime` installs it");
    // A shared jemalloc asks for the time while faketime is starting, so the C library's malloc goes first.
    format!(
        "{} libc.so.6",
        String::from_utf8_lossy(&output.stdout).trim()
    )
}
