//! Runs the real binary, and the databases that it reads.
#![allow(dead_code, reason = "each test target uses a part")]

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use guard_testkit::{Server, wait_for_some};
use serde_json::Value;
use sqlx::{AnyConnection, Connection};
use tempfile::TempDir;
use tokio::runtime::Runtime;

/// A command line being put together.
pub struct Ctl(Command);

/// `guardctl` with these words, aimed at a server.
pub fn ctl(server: &Server, words: &str) -> Ctl {
    ctl_at(&server.url(), words)
}

pub fn ctl_at(url: &str, words: &str) -> Ctl {
    let mut command = Command::new(env!("CARGO_BIN_EXE_guardctl"));
    command
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("GUARD_URL", url).args(words.split_whitespace());
    Ctl(command)
}

impl Ctl {
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.0.arg(argument);
        self
    }

    pub fn opt(self, option: &str, value: impl AsRef<OsStr>) -> Self {
        self.arg(option).arg(value)
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.0.env(name, value);
        self
    }

    pub fn database(self, database: &Database) -> Self {
        self.env("GUARD_DATABASE_URL", &database.url)
    }

    pub fn spawn(mut self) -> Running {
        let dir = TempDir::new().unwrap();
        let log = |name| fs::File::create(dir.path().join(name)).unwrap();
        let child = self
            .0
            .stdin(Stdio::piped())
            .stdout(log("out"))
            .stderr(log("err"))
            .spawn()
            .unwrap();
        Running { child, dir }
    }

    pub fn run(self) -> Ran {
        self.feed(b"")
    }

    pub fn feed(self, input: &[u8]) -> Ran {
        let mut running = self.spawn();
        // It may refuse the input before it has read all of it.
        let _ = running.child.stdin.take().unwrap().write_all(input);
        running.wait()
    }

    /// The result of a run that must succeed.
    #[track_caller]
    pub fn json(self) -> Value {
        self.arg("--json").run().exits(0).json()
    }
}

pub struct Running {
    child: Child,
    dir: TempDir,
}

impl Running {
    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.dir.path().join(name)).unwrap()
    }

    /// Waits for the `nth` line of output that has this text, counting from 1.
    #[track_caller]
    pub fn wait_for_line(&self, nth: usize, text: &str) -> String {
        wait_for_some(text, || {
            let out = self.read("out");
            let lines = out
                .split_inclusive('\n')
                .filter(|line| line.ends_with('\n'));
            lines
                .filter(|line| line.contains(text))
                .nth(nth - 1)
                .map(str::to_owned)
        })
    }

    pub fn wait(mut self) -> Ran {
        let status = wait_for_some("guardctl to end", || self.child.try_wait().unwrap());
        Ran {
            code: status.code(),
            out: self.read("out"),
            err: self.read("err"),
        }
    }

    pub fn terminate(self) -> Ran {
        let kill = format!("kill -TERM {}", self.child.id());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap()
                .success()
        );
        self.wait()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- guardctl\n{}{}", self.read("out"), self.read("err"));
        }
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.out.contains(text) || self.err.contains(text),
            "no {text:?} in {self:#?}"
        );
        self
    }

    #[track_caller]
    pub fn hides(self, text: &str) -> Self {
        assert!(
            !self.out.contains(text) && !self.err.contains(text),
            "{text:?} in {self:#?}"
        );
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

/// The gate's verdict on a key: `pass`, `reject`, `open` or `none`.
pub fn verdict(server: &Server, key: impl AsRef<[u8]>) -> String {
    server.run([b"GUARD.EXPLAIN", key.as_ref()])["gate"].to_string()
}

/// Acts as a follower with this delay, until the connection is dropped.
pub fn follower(server: &Server, name: &str, delay: &str) -> guard_testkit::Connection {
    let mut holder = server.connect();
    assert!(
        !holder
            .run(["GUARD.FOLLOW", "CLAIM", name, "user:"])
            .is_error()
    );
    holder.ok([
        "GUARD.FOLLOW",
        "MARK",
        name,
        "POSITION",
        "p",
        "DELAY",
        delay,
    ]);
    holder
}

/// Returns once a server with an idle `timeout` has closed a connection opened now, and so any
/// that has been quiet for as long.
pub fn outlast_idle_timeout(server: &Server) {
    let mut idle = server.connect();
    let find = format!("CLIENT LIST ID {}", idle.run("CLIENT ID"));
    guard_testkit::wait_until("the idle timeout", || {
        !server.run(find.as_str()).to_string().contains("addr=")
    });
}

/// A connection of the test's own to an origin.
pub struct Database {
    pub url: String,
    connection: AnyConnection,
    runtime: Runtime,
    dir: Option<TempDir>,
}

impl Database {
    pub fn open(url: &str) -> Self {
        sqlx::any::install_default_drivers();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let connection = runtime.block_on(AnyConnection::connect(url)).unwrap();
        Database {
            url: url.to_owned(),
            connection,
            runtime,
            dir: None,
        }
    }

    /// A SQLite table `users(id, name)`, with rows `(1, 'name 1')` and so on.
    pub fn with_users(count: u32) -> Self {
        let dir = TempDir::new().unwrap();
        let url = format!("sqlite:{}", dir.path().join("origin.db").display());
        let mut database = Self::open(&format!("{url}?mode=rwc"));
        (database.url, database.dir) = (url, Some(dir));
        database.run(&format!(
            "CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT);
             WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})
             INSERT INTO users SELECT i, 'name ' || i FROM n"
        ));
        database
    }

    /// Runs statements, and returns how many rows they gave.
    #[track_caller]
    pub fn run(&mut self, sql: &str) -> usize {
        self.runtime
            .block_on(sqlx::raw_sql(sql).fetch_all(&mut self.connection))
            .unwrap()
            .len()
    }
}

/// Holds a command back until the test lets it go.
pub struct Latch(TempDir);

impl Latch {
    pub fn new() -> Self {
        Latch(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Shell commands that wait for [`Self::open`], or for the test to end.
    pub fn hold(&self) -> String {
        let (reached, open) = (self.path("reached"), self.path("open"));
        format!("touch {reached:?}; while [ -e {reached:?} -a ! -e {open:?} ]; do sleep 0.02; done")
    }

    pub fn wait_until_reached(&self) {
        guard_testkit::wait_until("the command to start", || self.path("reached").exists());
    }

    pub fn open(&self) {
        fs::write(self.path("open"), "").unwrap();
    }
}
