//! A contender's server and workers. They stay up from section to section, which keeps JVMs warm.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use guard_testkit::{PATIENCE, Server};

use super::contender::{ALL, Contender};
use super::process::{Call, Origin, Replayed, Worker};
use crate::host::{Host, Memcached, has_ifeq};
use crate::system::now_micros;

pub struct Team {
    pub contender: &'static Contender,
    workers: Vec<Worker>,
    pub redis: Server,
    memcached: Option<Memcached>,
}

pub struct Fleet {
    wanted: Vec<String>,
    teams: Vec<Team>,
}

impl Fleet {
    pub fn ids() -> impl Iterator<Item = &'static str> {
        ALL.iter().map(|contender| contender.id)
    }

    /// Of these contenders, or of all if there are none.
    pub fn new(wanted: Vec<String>) -> Self {
        Self {
            wanted,
            teams: Vec::new(),
        }
    }

    pub fn teams(&mut self, takes_part: impl Fn(&Contender) -> bool) -> Vec<&mut Team> {
        if self.teams.is_empty() {
            let wanted = |contender: &&Contender| {
                self.wanted.is_empty() || self.wanted.iter().any(|id| id == contender.id)
            };
            self.teams = ALL.iter().filter(wanted).map(Team::new).collect();
            self.teams
                .retain(|team| team.contender.id != "ifeq" || has_ifeq(&team.redis));
        }
        self.teams
            .iter_mut()
            .filter(|team| takes_part(team.contender))
            .collect()
    }

    pub fn disband(&mut self) {
        self.teams.clear();
    }
}

/// A part of a key that no other round uses.
pub fn fresh_name() -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    format!("n{}", NEXT.fetch_add(1, Relaxed))
}

impl Team {
    fn new(contender: &'static Contender) -> Self {
        let redis = if contender.is_guard() {
            // A herd of raw readers opens its connections all at once.
            Server::with_config("tcp-backlog 4096\nguard.policies brief:: TTL 2s JITTER 0")
        } else {
            Server::builder().without_module().start()
        };
        let memcached = (contender.id == "memcached").then(Memcached::start);
        Self {
            contender,
            workers: Vec::new(),
            redis,
            memcached,
        }
    }

    pub fn host(&self) -> &dyn Host {
        match &self.memcached {
            Some(memcached) => memcached,
            None => &self.redis,
        }
    }

    /// Starts workers until there are this many, and gives that many.
    pub fn workers(&mut self, count: usize) -> &mut [Worker] {
        let (running, port) = (self.workers.len(), self.host().port());
        self.workers
            .extend((running..count).map(|_| Worker::spawn(self.contender.worker(port))));
        for worker in &self.workers[running..] {
            assert!(
                worker.hear("ready", 2 * PATIENCE).is_some(),
                "{} did not start",
                self.contender.name
            );
        }
        &mut self.workers[..count]
    }

    /// Starts a worker for the caller to keep, which has none of the threads or sockets of a herd.
    pub fn recruit(&mut self) -> Worker {
        self.workers.truncate(1);
        self.workers(2);
        self.workers.remove(1)
    }

    /// Ends the workers, so that the next scenario starts its own.
    pub fn dismiss(&mut self) {
        self.workers.clear();
    }

    /// Runs a scenario. If it does not finish, the workers and their locks are removed.
    pub fn attempt<T>(&mut self, scenario: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let outcome = scenario(self);
        if outcome.is_none() {
            eprintln!("{} did not finish", self.contender.name);
            self.dismiss();
            self.redis.ok("FLUSHALL");
        }
        outcome
    }

    /// Deals the calls out to that many processes, and gives their outcomes in the calls' order.
    pub fn replay(
        &mut self,
        processes: usize,
        name: &str,
        origin: &Origin,
        calls: &[Call],
        patience: Duration,
    ) -> Option<Replayed> {
        self.attempt(|team| {
            let workers = team.workers(processes);
            for (first, worker) in workers.iter_mut().enumerate() {
                let share: Vec<_> = calls
                    .iter()
                    .copied()
                    .skip(first)
                    .step_by(processes)
                    .collect();
                worker.plan(name, origin, &share)?;
            }
            let start = now_micros() + 5_000;
            workers.iter_mut().try_for_each(|worker| worker.go(start))?;
            let parts: Vec<_> = workers
                .iter()
                .map(|worker| worker.finish(patience))
                .collect::<Option<_>>()?;
            Some(Replayed {
                loads: parts.iter().map(|part| part.loads).sum(),
                outcomes: (0..calls.len())
                    .map(|n| parts[n % processes].outcomes[n / processes])
                    .collect(),
            })
        })
    }
}
