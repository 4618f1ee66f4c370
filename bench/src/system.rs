//! What Linux tells of a process and of the machine.

use std::process::{Child, Command};
use std::time::{Duration, UNIX_EPOCH};
use std::{fs, thread};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

/// User and system time of all the process's threads, to the nanosecond.
pub fn cpu_time(pid: u32) -> Duration {
    let clock = clock_getcpuclockid(Pid::from_raw(pid as i32));
    clock
        .and_then(|clock| clock.now())
        .expect("read a CPU clock")
        .into()
}

/// A clock that processes in every language share.
pub fn now_micros() -> u64 {
    UNIX_EPOCH.elapsed().expect("a time after 1970").as_micros() as u64
}

/// A memory figure of `/proc/PID/status` in bytes, while the process lives.
pub fn memory(pid: u32, name: &str) -> Option<f64> {
    kilobytes(&format!("/proc/{pid}/status"), name).map(|size| size * 1024.0)
}

/// Herds need thousands of sockets. Servers and workers inherit the limit.
pub fn allow_many_files() -> nix::Result<()> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)
}

pub fn describe_machine() -> String {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let processor = field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into());
    let gib = kilobytes("/proc/meminfo", "MemTotal").unwrap_or_default() / 1024.0 / 1024.0;
    let server = printed(Command::new(guard_testkit::server_path()).arg("--version"));
    let server = server
        .split(" sha=")
        .next()
        .unwrap_or_default()
        .replace("server v=", "");
    let (kernel, day) = (
        printed(Command::new("uname").arg("-sr")),
        printed(Command::new("date").arg("+%F")),
    );
    format!("{cores} cores of {processor}, {gib:.0} GiB, {kernel}, {server}, on {day}")
}

/// A child process that is killed when this is dropped.
pub struct Owned(pub Child);

impl Owned {
    pub fn spawn(command: &mut Command) -> Self {
        let child = command.spawn();
        Self(
            child.unwrap_or_else(|error| {
                panic!("cannot run {command:?}: {error}; use `make bench`")
            }),
        )
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    Some(
        fields
            .find(|field| field.0.trim() == name)?
            .1
            .trim()
            .to_owned(),
    )
}

fn kilobytes(file: &str, name: &str) -> Option<f64> {
    field(file, name)?.strip_suffix(" kB")?.parse().ok()
}

fn printed(command: &mut Command) -> String {
    let output = command.output().expect("run a command");
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}
