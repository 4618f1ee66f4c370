//! The real `guardctl follow`, on the table.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use guard_testkit::{PATIENCE, Server, wait_until};
use serde_json::Value;

use super::table::Database;
use crate::system::{Owned, memory};

/// Dropping it tears it down, so that no slot holds the log of later runs.
pub struct Follower {
    database: Database,
    redis: String,
    template: String,
    running: Option<(Owned, Receiver<Value>)>,
}

impl Follower {
    /// Returns once it is following. Its name is the database's id.
    pub fn set_up(database: Database, server: &Server, template: &str) -> Self {
        let mut follower = Self {
            database,
            redis: server.url(),
            template: template.to_owned(),
            running: None,
        };
        follower.start();
        follower
    }

    pub fn kill(&mut self) {
        self.running = None;
    }

    /// Returns once it has caught up, and says whether it did so with a purge.
    pub fn start(&mut self) -> bool {
        let (mut command, rule) = (self.command(), format!("followed={}", self.template));
        command.args(["--setup", "--unbounded-slot", "--key", &rule]);
        let mut process = Owned::spawn(command.stdout(Stdio::piped()));
        let output = BufReader::new(process.0.stdout.take().expect("a pipe"));
        let (sender, lines) = mpsc::channel::<Value>();
        thread::spawn(move || {
            let mut lines = output.lines().map_while(Result::ok);
            lines.try_for_each(|line| sender.send(serde_json::from_str(&line).ok()?).ok())
        });
        let mut said: Vec<Value> = Vec::new();
        while said.last().is_none_or(|line| line["event"] != "following") {
            let line = lines.recv_timeout(PATIENCE);
            said.push(line.unwrap_or_else(|_| panic!("guardctl is not following: {said:?}")));
        }
        self.running = Some((process, lines));
        said.iter().any(|line| line["event"] == "purged")
    }

    /// The purges since it started following, or since the last call. Alike ones count once.
    pub fn purges(&self) -> usize {
        let (_, lines) = self.running.as_ref().expect("a running follower");
        lines
            .try_iter()
            .filter(|it| it["event"] == "purged")
            .count()
    }

    pub fn peak_megabytes(&self) -> f64 {
        let (process, _) = self.running.as_ref().expect("a running follower");
        memory(process.0.id(), "VmHWM").expect("a running follower") / 1e6
    }

    fn command(&self) -> Command {
        let program = std::env::current_exe().expect("this program's path");
        let mut command = Command::new(program.with_file_name("guardctl"));
        command
            .env_clear()
            .env("GUARD_DATABASE_URL", self.database.url());
        command.args(["follow", "--json", "--url", &self.redis]);
        command.args(["--name", self.database.id]);
        command
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        /// The exit code while a server has yet to notice the kill.
        const BUSY: i32 = 6;
        self.kill();
        wait_until("the follower to be torn down", || {
            let output = self.command().arg("--teardown").output();
            output.expect("run guardctl").status.code() != Some(BUSY)
        });
    }
}
