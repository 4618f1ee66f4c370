//! A server process that cannot outlive the test process.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::env;

/// Its input ends only when the test process dies, however that happens.
const WATCHDOG: &str = r#"read -r _; kill -KILL "-$1"; rm -rf "$2""#;

pub(crate) struct Process {
    server: Child,
    watchdog: Child,
}

impl Process {
    pub fn spawn(dir: &Path, arguments: &[&str], variables: &[(&str, String)], log: &Path) -> Self {
        let log = File::options()
            .create(true)
            .append(true)
            .open(log)
            .expect("open the log");
        let wrapper = env::wrapper().unwrap_or_default();
        let mut words = wrapper
            .split_whitespace()
            .map(Path::new)
            .chain([env::server_path()]);
        let program = words.next().expect("a program");
        // Its own group takes in the children that it forks to save.
        let server = Command::new(program)
            .args(words)
            .args(arguments)
            .envs(variables.iter().cloned())
            .current_dir(dir)
            .process_group(0)
            .stdin(Stdio::null())
            .stderr(log.try_clone().expect("share the log"))
            .stdout(log)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {}: {error}", program.display()));
        let watchdog = Command::new("sh")
            .args(["-c", WATCHDOG, "watchdog", &server.id().to_string()])
            .arg(dir)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("run sh");
        Self { server, watchdog }
    }

    pub fn id(&self) -> u32 {
        self.server.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.server), signal).expect("signal the server");
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.server.try_wait().expect("poll the server")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.watchdog.kill();
        let _ = self.watchdog.wait();
        if self.exit_status().is_none() {
            let _ = kill_process_group(Pid::from_child(&self.server), Signal::KILL);
            let _ = self.server.wait();
        }
    }
}
