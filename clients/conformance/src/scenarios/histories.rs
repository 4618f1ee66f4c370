//! No stale read, whatever breaks meanwhile.
//!
//! Two processes read a few rows without pause, while a writer commits and then invalidates them by
//! key or by tag. A read may fail, but none may be older than a write that was acknowledged before
//! it began. Only a failover that loses writes excuses one, and only until the clients notice.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::prelude::*;
use super::slots::slot_to_move;

scenarios! {
    no_read_is_stale_in_calm on STANDALONE_AND_CLUSTER;
    no_read_is_stale_while_connections_are_killed on ALL;
    no_read_is_stale_across_crashes_that_bring_a_snapshot_back on STANDALONE;
    no_read_is_stale_across_a_hang on STANDALONE;
    no_read_is_stale_while_a_slot_moves on CLUSTER;
    no_read_is_stale_once_a_planned_failover_is_noticed on REPLICATED;
    no_read_is_stale_once_a_failover_that_lost_writes_is_noticed on REPLICATED;
}

/// One key to invalidate by name and one by tag, twice: in the slot that moves, and on the server
/// that fails.
const ROWS: usize = 4;

#[derive(Default)]
struct History {
    /// For each row, the last version whose invalidation was acknowledged.
    acknowledged: [AtomicU64; ROWS],
    writes: AtomicU64,
    reads: AtomicU64,
    /// When each bad read ran, and what was wrong with it.
    faults: Mutex<Vec<(Range<Instant>, String)>>,
    writer_rests: AtomicBool,
    over: AtomicBool,
}

/// The readers and the writer. They stop when this is dropped.
struct Traffic {
    history: Arc<History>,
    origin: Origin,
    threads: Vec<JoinHandle<()>>,
}

impl Traffic {
    fn start(stage: &Stage) -> Self {
        let settings = json!({"timeout_ms": SHORT_TIMEOUT_MS, "wait_ms": 3000});
        let clients = [(); 2].map(|()| stage.open_with(settings.clone()));
        let mut keys = vec!["{t}a".to_owned(), "{t}b".to_owned()];
        keys.extend(stage.keys_on_first::<2>(true));
        let tag = |origin: Origin, key: &String| origin.tagged(key, &[key]);
        let mut traffic = Self {
            history: Arc::default(),
            origin: keys.iter().fold(Origin::at(0).held(), tag),
            threads: Vec::new(),
        };
        // A load lasts a few milliseconds, so that writes overtake some.
        traffic.repeat(4, |_, origin, _| origin.finish_held());
        for reader in 0..6 {
            let (client, keys) = (clients[reader % 2].clone(), keys.clone());
            traffic.repeat(3, move |history, origin, turn| {
                history.read(&client, origin, &keys, turn + reader);
            });
        }
        traffic.repeat(8, move |history, origin, turn| {
            if !history.writer_rests.load(SeqCst) {
                history.write(&clients[turn / ROWS % 2], origin, &keys, turn);
            }
        });
        traffic.flow(stage);
        traffic
    }

    fn repeat(&mut self, pause_ms: u64, step: impl Fn(&History, &Origin, usize) + Send + 'static) {
        let (history, origin) = (self.history.clone(), self.origin.clone());
        self.threads.push(thread::spawn(move || {
            for turn in (0..).take_while(|_| !history.over.load(SeqCst)) {
                step(&history, &origin, turn);
                thread::sleep(Duration::from_millis(pause_ms));
            }
        }));
    }

    /// Waits for enough acknowledged writes, reads and fills that a history cannot pass by being empty.
    #[track_caller]
    fn flow(&self, stage: &Stage) {
        let counts = || {
            let History { writes, reads, .. } = &*self.history;
            let fills = stage.servers.total("guard_fills");
            [writes.load(SeqCst), reads.load(SeqCst), fills]
        };
        let [writes, reads, fills] = counts();
        until("invalidations, reads and fills to succeed", || {
            let now = counts();
            now[0] >= writes + 20 && now[1] >= reads + 100 && now[2] >= fills + 5
        });
    }

    /// Goes on for as long as the clients may take to notice a failover, and then excuses the
    /// reads that ran between `fault` and then.
    fn excuse_since(&self, fault: Instant) {
        thread::sleep(NOTICE + SLACK);
        let (noticed, reads) = (Instant::now(), self.history.reads.load(SeqCst));
        until("reads to succeed", || {
            self.history.reads.load(SeqCst) >= reads + 100
        });
        let mut faults = self.history.faults.lock().unwrap();
        faults.retain(|(ran, _)| ran.end < fault || ran.start > noticed);
    }

    #[track_caller]
    fn judge(mut self) {
        let hung = self.stop();
        let faults = self.history.faults.lock().unwrap();
        if let Some((_, first)) = faults.first() {
            let (bad, all) = (faults.len(), self.history.reads.load(SeqCst));
            panic!("{bad} of {all} reads were wrong. The first: {first}");
        }
        assert!(!hung, "a call did not end within {PATIENCE:?}");
    }

    /// Says whether a thread failed, which it does when a call never ends.
    fn stop(&mut self) -> bool {
        self.history.over.store(true, SeqCst);
        self.origin.release();
        let failed = self.threads.drain(..).filter_map(|it| it.join().err());
        failed.count() > 0
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.stop();
    }
}

impl History {
    fn read(&self, client: &Client, origin: &Origin, keys: &[String], turn: usize) {
        let (began, row) = (Instant::now(), turn % ROWS);
        let floors = self.acknowledged.each_ref().map(|it| it.load(SeqCst));
        let call = match turn % 5 {
            0 => client.get_many(keys, origin),
            _ => client.get(&keys[row], origin),
        };
        let outcome = call.outcome();
        let is_right = match &outcome {
            Outcome::Row(version) => *version >= floors[row],
            Outcome::Rows(rows) => {
                (keys.iter().zip(floors)).all(|(k, it)| rows.get(k) >= Some(&it))
            }
            Outcome::Unavailable(_) | Outcome::Error(_) => return,
            _ => false,
        };
        self.reads.fetch_add(1, SeqCst);
        if !is_right {
            let fault = format!("{call} got {outcome:?} after {keys:?} had reached {floors:?}");
            let ran = began..Instant::now();
            self.faults.lock().unwrap().push((ran, fault));
        }
    }

    fn write(&self, client: &Client, origin: &Origin, keys: &[String], turn: usize) {
        let (row, version) = (turn % ROWS, turn as u64 + 1);
        origin.write(&keys[row], version);
        let call = match row % 2 {
            0 => client.invalidate(&keys[row..=row]),
            _ => client.purge(&keys[row..=row]),
        };
        if call.outcome() == Outcome::Nothing {
            self.acknowledged[row].store(version, SeqCst);
            self.writes.fetch_add(1, SeqCst);
        }
    }
}

#[track_caller]
fn under(stage: &mut Stage, rounds: usize, fault: impl Fn(&mut Stage, &Traffic)) {
    let traffic = Traffic::start(stage);
    for _ in 0..rounds {
        fault(stage, &traffic);
        traffic.flow(stage);
    }
    traffic.judge();
}

fn no_read_is_stale_in_calm(stage: &mut Stage) {
    under(stage, 6, |_, _| {});
}

fn no_read_is_stale_while_connections_are_killed(stage: &mut Stage) {
    under(stage, 5, |stage, _| stage.servers.kill_connections());
}

fn no_read_is_stale_across_crashes_that_bring_a_snapshot_back(stage: &mut Stage) {
    under(stage, 2, |stage, traffic| {
        stage.servers.run("SAVE");
        traffic.flow(stage);
        stage.servers.first().restart();
    });
}

fn no_read_is_stale_across_a_hang(stage: &mut Stage) {
    under(stage, 1, |stage, _| {
        stage.servers.first().pause();
        thread::sleep(SHORT_TIMEOUT + Duration::from_millis(500));
        stage.servers.first().resume();
    });
}

fn no_read_is_stale_while_a_slot_moves(stage: &mut Stage) {
    under(stage, 3, |stage, traffic| {
        let (slot, to) = slot_to_move(stage);
        stage.servers.cluster().begin_move(slot, to);
        traffic.flow(stage);
        stage.servers.cluster().finish_move(slot, to);
    });
}

fn no_read_is_stale_once_a_planned_failover_is_noticed(stage: &mut Stage) {
    under(stage, 1, |stage, traffic| {
        let fault = Instant::now();
        stage.servers.hand_over();
        // A Cluster stops writes while it hands over. Sentinel leaves two primaries for a while.
        if stage.servers.address()["topology"] == "sentinel" {
            traffic.excuse_since(fault);
        }
    });
}

fn no_read_is_stale_once_a_failover_that_lost_writes_is_noticed(stage: &mut Stage) {
    under(stage, 1, |stage, traffic| {
        stage.servers.cut_replication();
        traffic.flow(stage);
        // A later write would repair what was lost.
        traffic.history.writer_rests.store(true, SeqCst);
        let fault = Instant::now();
        stage.servers.first().kill();
        stage.servers.promote();
        traffic.excuse_since(fault);
        traffic.history.writer_rests.store(false, SeqCst);
    });
}
