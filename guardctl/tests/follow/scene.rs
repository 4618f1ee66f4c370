//! A database of a test's own, a server, and the follower between them.

use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{PoisonError, RwLock};

use guard_testkit::{Server, wait_until};

use crate::support::{Ctl, Database, Running, ctl_at};

pub const USERS: &str = "CREATE TABLE users (id int PRIMARY KEY, email varchar(40), team int)";
pub const BY_ID: &str = "--key users=user:{id}";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Postgres,
    MySql,
}

impl Kind {
    pub fn pick<T>(self, postgres: T, mysql: T) -> T {
        if self == Kind::Postgres {
            postgres
        } else {
            mysql
        }
    }

    pub fn url(self) -> String {
        std::env::var(self.pick("GUARD_POSTGRES_URL", "GUARD_MYSQL_URL")).expect("a database")
    }

    pub fn restart(self, options: &str) {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/with-databases");
        let mut restart = Command::new(script);
        restart.args(["--restart", self.pick("postgres", "mysql")]);
        assert!(
            restart
                .args(options.split_whitespace())
                .status()
                .unwrap()
                .success()
        );
    }
}

/// Restarts the database with its usual settings, even if its test fails.
struct Restored(Kind);

impl Drop for Restored {
    fn drop(&mut self) {
        self.0.restart("");
    }
}

pub struct Scene {
    pub kind: Kind,
    pub name: String,
    pub database: Database,
    pub server: Server,
    syncs: u32,
    restored: Option<Restored>,
    _turn: Box<dyn std::any::Any>,
}

static TURNS: [RwLock<()>; 2] = [const { RwLock::new(()) }; 2];

impl Scene {
    pub fn new(kind: Kind, tables: &str) -> Self {
        let turn = TURNS[kind as usize]
            .read()
            .unwrap_or_else(PoisonError::into_inner);
        Self::open(kind, tables, Box::new(turn))
    }

    /// For a test that other followers of the same database server would notice.
    pub fn alone(kind: Kind, tables: &str) -> Self {
        let turn = TURNS[kind as usize]
            .write()
            .unwrap_or_else(PoisonError::into_inner);
        Self::open(kind, tables, Box::new(turn))
    }

    fn open(kind: Kind, tables: &str, turn: Box<dyn std::any::Any>) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!(
            "t{}_{}",
            std::process::id(),
            COUNT.fetch_add(1, Ordering::Relaxed)
        );
        Database::open(&kind.url()).run(&format!(
            "CREATE DATABASE {name} {}",
            kind.pick("", "CHARSET utf8mb4")
        ));
        let mut database =
            Database::open(&format!("{}{name}", kind.url().trim_end_matches("guard")));
        database.run(&format!(
            "CREATE TABLE syncs (id int PRIMARY KEY); {tables}"
        ));
        let (server, syncs, restored) = (Server::start(), 0, None);
        Self {
            kind,
            name,
            database,
            server,
            syncs,
            restored,
            _turn: turn,
        }
    }

    pub fn restart_database(&mut self, options: &str) {
        self.kind.restart(options);
        if !options.is_empty() {
            self.restored.get_or_insert(Restored(self.kind));
        }
        self.database = self.connect();
    }

    pub fn connect(&self) -> Database {
        Database::open(&self.database.url)
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) -> usize {
        self.database.run(sql)
    }

    pub fn ctl(&self, words: &str) -> Ctl {
        self.ctl_at(&self.server.url(), words)
    }

    pub fn ctl_at(&self, url: &str, words: &str) -> Ctl {
        let words = format!(
            "follow --name {} --key syncs=sync:{{id}} {words}",
            self.name
        );
        ctl_at(url, &words).database(&self.database)
    }

    /// It sets up what it needs, and leaves the server's limit on slots to the tests of that.
    pub fn spawn(&self, words: &str) -> Running {
        self.ctl(&format!("--setup --unbounded-slot {words}"))
            .spawn()
    }

    #[track_caller]
    pub fn follow(&self, words: &str) -> Running {
        up_to_date(self.spawn(words))
    }

    /// Waits until the follower has dealt with all that was committed so far.
    #[track_caller]
    pub fn sync(&mut self) {
        // The second comes after the purges that were sent with the first.
        for _ in 0..2 {
            self.syncs += 1;
            let key = format!("sync:{}", self.syncs);
            self.cache(&[&key]);
            self.run(&format!("INSERT INTO syncs VALUES ({})", self.syncs));
            self.wait_until_gone(&key);
        }
    }

    pub fn cache(&self, keys: &[impl AsRef<[u8]>]) {
        for key in keys {
            self.server.ok([b"GUARD.SETJ", key.as_ref(), b"old"]);
        }
    }

    pub fn has(&self, key: impl AsRef<[u8]>) -> bool {
        self.server.run([b"GUARD.PEEK", key.as_ref()]) != "miss"
    }

    #[track_caller]
    pub fn wait_until_gone(&self, key: &str) {
        wait_until(&format!("{key} to be invalidated"), || !self.has(key));
    }

    /// Caches both lists of keys, and shows that the SQL invalidates exactly the first.
    #[track_caller]
    pub fn invalidates(&mut self, sql: &str, gone: &str, kept: &str) {
        let keys: Vec<_> = gone
            .split_whitespace()
            .chain(kept.split_whitespace())
            .collect();
        self.cache(&keys);
        self.run(sql);
        self.sync();
        let left: Vec<_> = keys.into_iter().filter(|key| self.has(key)).collect();
        assert_eq!(left.join(" "), kept, "after {sql:.200}");
    }

    /// For a change that the follower notices outside the log, and so some time after it.
    #[track_caller]
    pub fn purges(&mut self, sql: &str, key: &str) {
        self.cache(&[key]);
        self.run(sql);
        self.wait_until_gone(key);
        self.sync();
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        if self.kind == Kind::Postgres && !std::thread::panicking() {
            let slot = format!(
                "FROM pg_replication_slots WHERE slot_name = 'guard_{}'",
                self.name
            );
            wait_until("the slot to be idle", || {
                self.run(&format!("SELECT 1 {slot} AND active")) == 0
            });
            self.run(&format!(
                "SELECT pg_drop_replication_slot(slot_name)::text {slot}"
            ));
        }
    }
}

#[track_caller]
pub fn up_to_date(follower: Running) -> Running {
    follower.wait_for_line(1, "up to date");
    follower
}
