//! The origin and its clients.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle, sleep};
use std::time::Duration;

use guard_testkit::{Reply, wait_for_some, wait_until};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::check::{Call, Event, History, Invalidation, Loss};
use super::router::{Router, Topology};

const READERS: usize = 5;
const ROWS: usize = 20_000;
/// The first rows are read and updated all the time; the others are inserted one by one.
const HOT_ROWS: usize = 9;
/// Readers also ask for this many of the newest rows and of the next, where a gate can err.
const NEAR: usize = 6;
const OFFSET: &str = "INFO replication";

/// The rows fall in three slots, which start on three different nodes.
fn id(row: usize) -> String {
    format!("{{{}}}{row}", ["b", "c", "a"][row % 3])
}

fn key(row: usize) -> String {
    format!("user:{}", id(row))
}

struct Shared {
    versions: Vec<AtomicU64>,
    /// The rows before this one exist.
    inserted: AtomicUsize,
    history: Mutex<History>,
    stopping: AtomicBool,
    has_purges: bool,
}

/// What a client does over and over, and its pause in between in ms.
type Role = (fn(&mut Client), u64);

struct Client {
    shared: Arc<Shared>,
    router: Router,
    nodes: Vec<u16>,
    rng: SmallRng,
}

impl Client {
    fn write(&mut self) {
        let next = self.shared.inserted.load(SeqCst);
        let insert = next + NEAR < ROWS && (next < HOT_ROWS || self.rng.random_ratio(1, 8));
        let row = if insert {
            next
        } else {
            self.rng.random_range(0..HOT_ROWS)
        };
        let version = self.shared.versions[row].fetch_add(1, SeqCst) + 1;
        self.shared.inserted.fetch_max(row + 1, SeqCst);

        let key = key(row);
        let (call, mut replies) = match self.rng.random_range(0..60) {
            0 if self.shared.has_purges && !insert => self.purge(&key, &format!("PREFIX {key}")),
            ..20 if self.shared.has_purges && !insert => self.purge(&key, &format!("TAGS 1 {key}")),
            _ => (self.router).run(&key, &[&format!("GUARD.DEL {key}"), OFFSET]),
        };
        let offset = (replies.pop().unwrap())
            .info("master_repl_offset")
            .unwrap()
            .parse()
            .unwrap();
        let mut history = self.shared.history.lock().unwrap();
        history
            .invalidations
            .entry(row)
            .or_default()
            .push(Invalidation {
                call,
                version,
                offset,
            });
    }

    /// Sends it to every node, and then again to the one that serves the key.
    fn purge(&mut self, key: &str, scope: &str) -> (Call, Vec<Reply>) {
        let (route, purge) = (format!("GUARD.PEEK {key}"), format!("GUARD.PURGE {scope}"));
        wait_for_some("a purge", || {
            for &node in &self.nodes {
                self.router.send(node, false, &[&purge]);
            }
            let (call, replies) = self.router.run(key, &[&route, &purge, OFFSET]);
            if replies[1] != "OK" {
                self.router.forget(key);
                return None;
            }
            Some((call, replies))
        })
    }

    fn read(&mut self) {
        let newest = self.shared.inserted.load(SeqCst).saturating_sub(NEAR);
        let rows = if self.rng.random() {
            0..HOT_ROWS
        } else {
            newest..newest + 2 * NEAR
        };
        let row = self.rng.random_range(rows);
        let read = format!("GUARD.GET {} WAIT 500ms HOLD 200ms BIND", key(row));
        let (call, replies) = self.router.run(&key(row), &[&read]);
        let reply = &replies[0];
        match reply.status().as_str() {
            "hit" => self.record(
                row,
                Event::Read {
                    call,
                    version: reply[1].int() as u64,
                },
            ),
            "null" if reply[1] == "gate" => self.record(row, Event::Rejected { call }),
            "null" => self.record(row, Event::Read { call, version: 0 }),
            "retry" => {}
            _ => self.load(row, call, &reply.token()),
        }
    }

    fn load(&mut self, row: usize, lease: Call, token: &str) {
        let version = self.shared.versions[row].load(SeqCst);
        let slowest = if self.rng.random_ratio(1, 30) {
            300
        } else {
            10
        };
        sleep(Duration::from_millis(self.rng.random_range(0..slowest)));
        let key = key(row);
        let tags = match self.shared.has_purges {
            true => format!("TAGS 1 {key}"),
            false => String::new(),
        };
        let command = match self.rng.random_range(0..30) {
            0 => return self.router.disconnect(lease.node),
            1 => format!("GUARD.RELEASE {key} {token}"),
            2 => format!("GUARD.FAIL {key} {token} BACKOFF 10ms"),
            _ if version == 0 => format!("GUARD.SETNULL {key} LEASE {token} {tags}"),
            _ => format!("GUARD.SETJ {key} {version} LEASE {token} {tags}"),
        };
        let (fill, replies) = self.router.run(&key, &[&command]);
        if command.starts_with("GUARD.SET") && replies[0] == "OK" {
            self.record(row, Event::Stored { lease, fill });
        }
    }

    fn rebuild_gates(&mut self) {
        for node in self.nodes.clone() {
            self.rebuild_gate(node);
        }
    }

    /// Gives up at the first error, which a replica or a fault may cause.
    fn rebuild_gate(&mut self, node: u16) -> Option<()> {
        let mut run = |command: &str| {
            let reply = self.router.send(node, false, &[command])?.remove(0);
            (!reply.is_error()).then_some(reply)
        };
        let build = run("GUARD.GATE BEGIN user: CAPACITY 20000")?;
        let ids: Vec<_> = (0..self.shared.inserted.load(SeqCst).max(1))
            .map(id)
            .collect();
        run(&format!("GUARD.GATE ADD user: {build} {}", ids.join(" ")))?;
        run(&format!("GUARD.GATE SEAL user: {build}")).map(drop)
    }

    fn record(&self, row: usize, event: Event) {
        self.shared
            .history
            .lock()
            .unwrap()
            .events
            .push((row, event));
    }
}

/// Clients that run until this is checked or dropped.
pub struct Load {
    shared: Arc<Shared>,
    clients: Vec<JoinHandle<()>>,
}

impl Load {
    pub fn start(topology: Topology) -> Self {
        Self::new(topology, true)
    }

    /// Only what release 0.1.0 understands.
    pub fn without_purges(topology: Topology) -> Self {
        Self::new(topology, false)
    }

    fn new(topology: Topology, has_purges: bool) -> Self {
        let shared = Arc::new(Shared {
            versions: (0..ROWS).map(|_| AtomicU64::new(0)).collect(),
            inserted: AtomicUsize::new(0),
            history: Mutex::default(),
            stopping: AtomicBool::new(false),
            has_purges,
        });
        let mut roles: Vec<Role> = vec![(Client::write, 4), (Client::rebuild_gates, 200)];
        roles.resize(2 + READERS, (Client::read, 1));
        let spawn = |((step, pause_ms), seed): (Role, u64)| {
            let mut client = Client {
                shared: shared.clone(),
                router: Router::new(topology.clone()),
                nodes: topology.nodes.clone(),
                rng: SmallRng::seed_from_u64(seed),
            };
            thread::spawn(move || {
                while !client.shared.stopping.load(SeqCst) {
                    step(&mut client);
                    sleep(Duration::from_millis(pause_ms));
                }
            })
        };
        let load = Self {
            clients: roles.into_iter().zip(0..).map(spawn).collect(),
            shared,
        };
        load.make_progress();
        load
    }

    /// Waits until the clients have seen more of every outcome, in each of the three slots.
    #[track_caller]
    pub fn make_progress(&self) {
        let seen = self.shared.history.lock().unwrap().events.len();
        wait_until("the clients to make progress", || {
            assert!(
                !self.clients.iter().any(JoinHandle::is_finished),
                "a client failed"
            );
            let (mut reads, mut fills, mut rejections) = ([0; 3], [0; 3], 0);
            for (row, event) in &self.shared.history.lock().unwrap().events[seen..] {
                match event {
                    Event::Read { .. } => reads[row % 3] += 1,
                    Event::Stored { .. } => fills[row % 3] += 1,
                    Event::Rejected { .. } => rejections += 1,
                }
            }
            reads.iter().all(|&n| n >= 50) && fills.iter().all(|&n| n >= 10) && rejections >= 10
        });
    }

    /// Stops the clients, and fails if any of them hung or saw what it must not.
    #[track_caller]
    pub fn check(mut self, loss: Option<Loss>) {
        self.make_progress();
        self.shared.stopping.store(true, SeqCst);
        for client in self.clients.drain(..) {
            client.join().expect("a client failed");
        }
        let violations = self.shared.history.lock().unwrap().violations(loss);
        assert!(
            violations.is_empty(),
            "{} violations, the first: {}",
            violations.len(),
            violations[0]
        );
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.stopping.store(true, SeqCst);
    }
}
