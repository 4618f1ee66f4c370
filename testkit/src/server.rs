//! One server, in a temporary directory and on a port of its own.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::process::Process;
use crate::{Command, Connection, Port, Reply, env, wait_for_some, wait_until};

const CONFIG_FILE: &str = "redis.conf";
const CLOCK_FILE: &str = "clock";

/// How to start a [`Server`], or each server of a [`Cluster`](crate::Cluster) or of
/// [`Sentinels`](crate::Sentinels).
#[derive(Clone, Default)]
pub struct Builder {
    lines: Vec<String>,
    files: Vec<(String, Vec<u8>)>,
    variables: Vec<(&'static str, String)>,
    arguments: Vec<String>,
    without_module: bool,
    sentinel: bool,
}

impl Builder {
    /// Adds lines to the configuration file.
    pub fn config(mut self, lines: impl Into<String>) -> Self {
        self.lines.push(lines.into());
        self
    }

    /// Puts a file, such as `dump.rdb`, in the server's directory.
    pub fn file(mut self, name: &str, contents: impl Into<Vec<u8>>) -> Self {
        self.files.push((name.to_owned(), contents.into()));
        self
    }

    /// Adds to the command line, after the configuration file.
    pub fn argument(mut self, argument: impl Into<String>) -> Self {
        self.arguments.push(argument.into());
        self
    }

    pub fn without_module(mut self) -> Self {
        self.without_module = true;
        self
    }

    /// Gives the server a wall clock of its own, for [`Server::set_clock`].
    pub fn with_own_clock(mut self) -> Self {
        self.variables.extend([
            ("LD_PRELOAD", env::faketime_libraries()),
            ("FAKETIME_TIMESTAMP_FILE", CLOCK_FILE.to_owned()),
            ("FAKETIME_NO_CACHE", "1".to_owned()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".to_owned()),
        ]);
        self.file(CLOCK_FILE, "+0")
    }

    pub(crate) fn sentinel(mut self) -> Self {
        self.sentinel = true;
        self.argument("--sentinel").without_module()
    }

    /// Starts the server, and waits until it takes commands.
    #[track_caller]
    pub fn start(&self) -> Server {
        started(self.try_start())
    }

    /// Like [`start`](Self::start), but a server that exits instead gives its log as the error.
    pub fn try_start(&self) -> Result<Server, String> {
        let dir = TempDir::with_prefix("guard-").expect("make a directory");
        let (port, bus_port) = (Port::reserve(), Port::reserve());
        let mut config = format!("bind 127.0.0.1\nport {}\n", port.number());
        if !self.sentinel {
            config += &format!("cluster-port {}\n", bus_port.number());
            config += "save \"\"\nenable-debug-command local\nenable-module-command local\n";
            config += "repl-diskless-sync-delay 0\n";
        }
        if !self.without_module {
            config += &format!("loadmodule {:?}\n", env::module_path());
        }
        config += &(self.lines.join("\n") + "\n");
        fs::write(dir.path().join(CONFIG_FILE), config).expect("write the configuration");
        for (name, contents) in &self.files {
            fs::write(dir.path().join(name), contents).expect("write a file");
        }
        let mut server = Server {
            process: None,
            paused: false,
            arguments: self.arguments.clone(),
            variables: self.variables.clone(),
            dir,
            port,
            bus_port,
        };
        server.launch().map(|()| server)
    }

    /// Starts a replica of `primary`, and waits until it has the primary's data.
    #[track_caller]
    pub fn start_replica_of(&self, primary: &Server) -> Server {
        let replica = self
            .clone()
            .config(format!("replicaof 127.0.0.1 {}", primary.port()))
            .start();
        replica.catch_up_with(primary);
        replica
    }
}

#[track_caller]
fn started<T>(outcome: Result<T, String>) -> T {
    match outcome {
        Ok(started) => started,
        Err(log) => panic!("the server did not start:\n{log}"),
    }
}

/// A running server. Dropping it stops it, and fails the test if it crashed or the module panicked.
pub struct Server {
    process: Option<Process>,
    paused: bool,
    arguments: Vec<String>,
    variables: Vec<(&'static str, String)>,
    dir: TempDir,
    port: Port,
    pub(crate) bus_port: Port,
}

impl Server {
    /// A server with the module, and no persistence.
    #[track_caller]
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// The same, with more lines in its configuration file.
    #[track_caller]
    pub fn with_config(lines: impl Into<String>) -> Self {
        Self::builder().config(lines).start()
    }

    pub fn builder() -> Builder {
        Builder::default()
    }

    /// A replica of this server, with the module and in sync.
    #[track_caller]
    pub fn replica(&self) -> Self {
        Self::builder().start_replica_of(self)
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// `127.0.0.1:port`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port())
    }

    /// A URL for redis-rs, which names the protocol under test.
    pub fn url(&self) -> String {
        let query = if env::protocol() == 3 {
            "/?protocol=resp3"
        } else {
            ""
        };
        format!("redis://{}{query}", self.address())
    }

    pub fn pid(&self) -> u32 {
        self.running().id()
    }

    /// Neither killed, stopped nor paused.
    pub fn is_running(&self) -> bool {
        self.process.is_some() && !self.paused
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn config_file(&self) -> PathBuf {
        self.dir().join(CONFIG_FILE)
    }

    /// All that the server has printed, over all its restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_file()).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn connect(&self) -> Connection {
        Connection::open(self.port()).expect("connect to the server")
    }

    /// Runs one command on a connection of its own.
    #[track_caller]
    pub fn run(&self, command: impl Command) -> Reply {
        self.connect().run(command)
    }

    /// Runs one command that must reply `OK`, on a connection of its own.
    #[track_caller]
    pub fn ok(&self, command: impl Command) {
        self.connect().ok(command);
    }

    /// A field of `INFO`, from any section.
    #[track_caller]
    pub fn info(&self, field: &str) -> String {
        let Some(value) = self.connect().info(field) else {
            panic!("INFO has no field {field}")
        };
        value
    }

    /// A field of `INFO` that is a whole number.
    #[track_caller]
    pub fn count(&self, field: &str) -> u64 {
        self.info(field).parse().expect("a whole number")
    }

    /// Waits until a field of `INFO` has this value.
    #[track_caller]
    pub fn wait_for(&self, field: &str, value: impl Display) {
        let value = value.to_string();
        wait_until(&format!("{field}:{value} in INFO"), || {
            let info =
                Connection::open_resp2(self.port()).and_then(|mut c| c.try_run("INFO everything"));
            info.is_ok_and(|info| info.info(field).as_ref() == Some(&value))
        });
    }

    /// User and system time that the process has used.
    pub fn cpu_time(&self) -> Duration {
        let seconds = |field| Duration::from_secs_f64(self.info(field).parse().expect("seconds"));
        seconds("used_cpu_user") + seconds("used_cpu_sys")
    }

    /// The major and minor version: Valkey's own, on Valkey.
    pub fn version(&self) -> (u32, u32) {
        let version = self.info(if self.is_valkey() {
            "valkey_version"
        } else {
            "redis_version"
        });
        let mut parts = version
            .split('.')
            .map(|part| part.parse().expect("a version"));
        (parts.next().unwrap_or(0), parts.next().unwrap_or(0))
    }

    pub fn is_valkey(&self) -> bool {
        self.connect().info("valkey_version").is_some()
    }

    /// Waits until this replica has applied all that `primary` has written so far.
    #[track_caller]
    pub fn catch_up_with(&self, primary: &Server) {
        self.wait_for("master_port", primary.port());
        self.wait_for("master_link_status", "up");
        let written = primary.count("master_repl_offset");
        wait_until("the replica to catch up", || {
            self.count("slave_repl_offset") >= written
        });
    }

    /// Steps the server's own wall clock to this many seconds ahead of the machine's.
    pub fn set_clock(&self, seconds: i64) {
        let next = self.dir().join("next-clock");
        fs::write(&next, format!("{seconds:+}")).expect("write the offset");
        fs::rename(next, self.dir().join(CLOCK_FILE)).expect("put the offset in place");
    }

    /// Freezes the process, as a hung machine would be: connections stay open and get no answer.
    pub fn pause(&mut self) {
        self.running().signal(Signal::STOP);
        self.paused = true;
    }

    pub fn resume(&mut self) {
        self.running().signal(Signal::CONT);
        self.paused = false;
    }

    /// Ends the process at once, saving nothing. Its port stays reserved.
    #[track_caller]
    pub fn kill(&mut self) {
        let fault = self.fault();
        self.process = None;
        self.paused = false;
        if let Some(fault) = fault {
            panic!("{fault}:\n{}", self.log());
        }
    }

    /// Shuts the server down in good order, which flushes its AOF.
    #[track_caller]
    pub fn stop(&mut self) {
        self.resume();
        if let Some(fault) = self.fault() {
            self.process = None;
            panic!("{fault}:\n{}", self.log());
        }
        // A server refuses to exit while it writes its first AOF, as after a full sync.
        wait_until("the AOF to be rewritten", || {
            let info = self.probe("INFO persistence");
            info.and_then(|info| info.info("aof_rewrite_in_progress"))
                .is_none_or(|flag| flag == "0")
        });
        self.running().signal(Signal::TERM);
        self.wait_for_exit();
    }

    /// For a server that was told to shut down.
    #[track_caller]
    pub fn wait_for_exit(&mut self) {
        let mut process = self.process.take().expect("a running server");
        let status = wait_for_some("the server to shut down", || process.exit_status());
        assert!(
            status.success(),
            "the server shut down with {status}:\n{}",
            self.log()
        );
    }

    /// Kills the server if it is running, and starts it on the same port, directory and
    /// configuration file.
    #[track_caller]
    pub fn restart(&mut self) {
        self.kill();
        started(self.launch());
    }

    /// Restarts with the module and its settings taken out of the configuration file.
    #[track_caller]
    pub fn restart_without_module(&mut self) {
        let config = fs::read_to_string(self.config_file()).expect("read the configuration");
        let is_native =
            |line: &&str| !line.starts_with("loadmodule") && !line.starts_with("guard.");
        let native: String = config.split_inclusive('\n').filter(is_native).collect();
        fs::write(self.config_file(), native).expect("write the configuration");
        self.restart();
    }

    fn running(&self) -> &Process {
        self.process.as_ref().expect("a running server")
    }

    fn is_alive(&mut self) -> bool {
        self.process
            .as_mut()
            .is_some_and(|process| process.exit_status().is_none())
    }

    fn log_file(&self) -> PathBuf {
        self.dir().join("server.log")
    }

    fn launch(&mut self) -> Result<(), String> {
        let mut arguments = vec![CONFIG_FILE];
        arguments.extend(self.arguments.iter().map(String::as_str));
        let mut process = Process::spawn(self.dir(), &arguments, &self.variables, &self.log_file());
        // A server in the middle of loading its data answers, but only with an error.
        let answers = || {
            self.probe("PING")
                .is_some_and(|reply| reply.status() != "LOADING")
        };
        wait_until("the server to start", || {
            process.exit_status().is_some() || answers()
        });
        if process.exit_status().is_some() {
            return Err(self.log());
        }
        self.process = Some(process);
        Ok(())
    }

    /// Asks a server that may be in no state to answer.
    fn probe(&self, command: &str) -> Option<Reply> {
        let mut connection = Connection::open_resp2(self.port()).ok()?;
        connection.set_timeout(Duration::from_secs(2));
        connection.try_run(command).ok()
    }

    fn fault(&mut self) -> Option<String> {
        let info = self
            .is_running()
            .then(|| self.probe("INFO guard"))
            .flatten();
        let panics = info.and_then(|info| info.info("guard_panics"));
        let status = self.process.as_mut()?.exit_status();
        if status.is_some_and(|status| !status.success()) || self.log().contains("BUG REPORT START")
        {
            return Some("the server crashed".to_owned());
        }
        panics
            .filter(|count| count != "0")
            .map(|count| format!("the module caught {count} panics"))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if thread::panicking() {
            let fault = self.fault();
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let shown = if fault.is_some() {
                lines.len()
            } else {
                lines.len().min(15)
            };
            let title = fault.as_deref().unwrap_or("end of the log");
            eprintln!(
                "--- {}: {title}\n{}",
                self.address(),
                lines[lines.len() - shown..].join("\n")
            );
        } else if env::wrapper().is_some() && self.is_alive() {
            // Valgrind looks for leaks only when the process exits by itself.
            self.stop();
        } else {
            self.kill();
        }
    }
}
