//! Who competes.

use std::process::Command;

use guard_testkit::Sentinels;

use crate::in_repository;
use crate::worker::SENTINEL_VARIABLE;

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    Rust,
    Go,
    Java,
    PythonThreads,
    PythonAsyncio,
    Node,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    GuardCommands,
    GuardClient,
    /// Guard's client with its local tier, whose hits may lag.
    GuardLocal,
    /// Every reader that misses loads.
    Unprotected,
    /// A peer whose readers share a load only within their process.
    PerProcess,
    /// A peer whose waiters ask again after a pause.
    Polls,
    /// A peer whose waiters are woken by the server.
    Notified,
}

pub struct Contender {
    /// Its name in the worker protocol.
    pub id: &'static str,
    pub name: &'static str,
    pub language: Language,
    pub kind: Kind,
}

const fn contender(
    id: &'static str,
    name: &'static str,
    language: Language,
    kind: Kind,
) -> Contender {
    Contender {
        id,
        name,
        language,
        kind,
    }
}

#[rustfmt::skip]
pub const ALL: &[Contender] = &[
    contender("guard-commands", "Guard commands", Language::Rust, Kind::GuardCommands),
    contender("guard-client", "Guard Rust client", Language::Rust, Kind::GuardClient),
    contender("guard-local", "Guard Rust client, local tier", Language::Rust, Kind::GuardLocal),
    contender("guard-starter", "Guard Spring starter", Language::Java, Kind::GuardClient),
    contender("plain", "plain GET and SET", Language::Rust, Kind::Unprotected),
    contender("lock", "SET NX lock", Language::Rust, Kind::Polls),
    contender("ifeq", "SET IFEQ lease", Language::Rust, Kind::Polls),
    contender("memcached", "memcached meta", Language::Rust, Kind::Polls),
    contender("guard-go", "Guard Go package", Language::Go, Kind::GuardClient),
    contender("go-redis", "go-redis", Language::Go, Kind::Unprotected),
    contender("rockscache", "rockscache†", Language::Go, Kind::Polls),
    contender("rockscache-strong", "rockscache†, strong", Language::Go, Kind::Polls),
    contender("rueidisaside", "rueidisaside", Language::Go, Kind::Notified),
    contender("spring-stock", "Spring stock", Language::Java, Kind::Unprotected),
    contender("spring-locking", "Spring locking", Language::Java, Kind::Polls),
    contender("redisson", "Redisson", Language::Java, Kind::Notified),
    contender("guard-python", "Guard Python, threads", Language::PythonThreads, Kind::GuardClient),
    contender("redis-py", "redis-py, threads", Language::PythonThreads, Kind::Unprotected),
    contender("dogpile", "dogpile.cache", Language::PythonThreads, Kind::Polls),
    contender("guard-asyncio", "Guard Python, asyncio", Language::PythonAsyncio, Kind::GuardClient),
    contender("redis-py-asyncio", "redis-py, asyncio", Language::PythonAsyncio, Kind::Unprotected),
    contender("cashews", "cashews", Language::PythonAsyncio, Kind::PerProcess),
    contender("cashews-locked", "cashews, locked", Language::PythonAsyncio, Kind::Polls),
    contender("guard-ioredis", "Guard on ioredis", Language::Node, Kind::GuardClient),
    contender("guard-node-redis", "Guard on node-redis", Language::Node, Kind::GuardClient),
    contender("plain-ioredis", "plain ioredis", Language::Node, Kind::Unprotected),
    contender("plain-node-redis", "plain node-redis", Language::Node, Kind::Unprotected),
    contender("bentocache", "bentocache", Language::Node, Kind::PerProcess),
    contender("cache-manager", "cache-manager", Language::Node, Kind::PerProcess),
];

impl Contender {
    pub fn is_guard(&self) -> bool {
        matches!(
            self.kind,
            Kind::GuardCommands | Kind::GuardClient | Kind::GuardLocal
        )
    }

    /// Guard's thin client for a language other than Rust and Java.
    pub fn is_package(&self) -> bool {
        self.is_guard() && !matches!(self.language, Language::Rust | Language::Java)
    }

    pub fn has_local_tier(&self) -> bool {
        matches!(self.id, "guard-local" | "rueidisaside")
    }

    /// Its label on the page's first screen, which has room for one of Node's two drivers.
    pub fn headline(&self) -> Option<&'static str> {
        let is_shown = self.kind == Kind::GuardClient && self.id != "guard-node-redis";
        is_shown.then_some(match self.language {
            Language::Rust => "Rust",
            Language::Go => "Go",
            Language::Java => "Spring",
            Language::PythonThreads => "Python, threads",
            Language::PythonAsyncio => "Python, asyncio",
            Language::Node => "Node",
        })
    }

    /// The others take part only where a package has a target.
    pub fn is_compiled(&self) -> bool {
        matches!(
            self.language,
            Language::Rust | Language::Go | Language::Java
        )
    }

    /// Whether this is a peer that `ours` is judged against.
    pub fn rivals(&self, ours: &Self) -> bool {
        // No peer in Node locks across processes, so those that poll in other languages stand in.
        let stands_in = ours.language == Language::Node && self.kind == Kind::Polls;
        let is_comparable = if ours.is_package() && !stands_in {
            self.language == ours.language
        } else {
            self.is_compiled()
        };
        is_comparable && !self.is_guard()
    }

    /// Runs the worker that `bench/Makefile` built.
    pub fn worker(&self, port: u16) -> Command {
        let mut command = match self.language {
            Language::Rust => Command::new(std::env::current_exe().expect("this program's path")),
            Language::Go => Command::new(in_repository("bench/go/target/worker")),
            Language::Java => Command::new("java"),
            Language::PythonThreads | Language::PythonAsyncio => {
                Command::new(in_repository("bench/python/.venv/bin/python"))
            }
            Language::Node => Command::new("node"),
        };
        match self.language {
            Language::Rust => command.arg("--worker"),
            Language::Go => &mut command,
            Language::Java => command
                .args(["-Xmx512m", "-jar"])
                .arg(in_repository("bench/java/target/worker.jar")),
            Language::PythonThreads | Language::PythonAsyncio => {
                command.arg(in_repository("bench/python/worker.py"))
            }
            Language::Node => command.arg(in_repository("bench/node/worker.js")),
        };
        command.args([self.id, &port.to_string()]);
        command
    }

    /// The same, for one of Guard's clients that finds its primary through this Sentinel.
    pub fn worker_under(&self, sentinel: u16) -> Command {
        let mut command = self.worker(sentinel);
        command.env(SENTINEL_VARIABLE, Sentinels::SERVICE);
        command
    }
}
