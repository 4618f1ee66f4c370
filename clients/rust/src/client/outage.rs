//! Loads without Redis: one at a time for each key, and only so many at once.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::time::timeout;

use super::Core;
use super::lease::DISMISSAL;
use super::load::{Load, MAX_DEPTH, depth};
use crate::turns::Next;
use crate::{Codec, Error, Result, Unavailable, lock};

/// Long enough to absorb a burst of quick loads, and short enough to be a quick refusal.
const QUEUE_TIME: Duration = Duration::from_millis(50);

/// The loads that this client is running. Those under a lease count too, since the cap is there
/// for the origin's sake. Each depth has the cap to itself, so that a page never takes the room
/// that its parts need.
pub(super) struct Loads {
    cap: usize,
    running: Mutex<Running>,
    ended: Notify,
}

#[derive(Default)]
struct Running {
    depths: [Count; MAX_DEPTH as usize + 1],
    /// Reads from inside a loader that are waiting for another's lease.
    blocked: usize,
}

#[derive(Default)]
struct Count {
    all: usize,
    unguarded: usize,
}

pub(super) struct Permit<'a> {
    loads: &'a Loads,
    depth: usize,
    unguarded: bool,
}

pub(super) struct Blocked<'a>(&'a Loads);

impl Running {
    fn at_callers_depth(&self) -> &Count {
        &self.depths[usize::from(depth())]
    }
}

impl Loads {
    pub fn new(cap: usize) -> Self {
        Self {
            cap,
            running: Mutex::default(),
            ended: Notify::new(),
        }
    }

    fn start_if(&self, unguarded: bool, admit: impl Fn(&Running) -> bool) -> Option<Permit<'_>> {
        let mut running = lock(&self.running);
        admit(&running).then(|| {
            let depth = usize::from(depth());
            running.depths[depth].all += 1;
            running.depths[depth].unguarded += usize::from(unguarded);
            Permit {
                loads: self,
                depth,
                unguarded,
            }
        })
    }

    async fn start(&self, unguarded: bool, admit: impl Fn(&Running) -> bool) -> Permit<'_> {
        loop {
            let ended = self.ended.notified();
            if let Some(permit) = self.start_if(unguarded, &admit) {
                return permit;
            }
            ended.await;
        }
    }

    async fn admit_unguarded(&self, patience: Duration) -> Result<Permit<'_>, Unavailable> {
        if self.cap == 0 {
            return Err(Unavailable::Outage);
        }
        let has_room = |running: &Running| running.at_callers_depth().all < self.cap;
        let permit = timeout(patience, self.start(true, has_room));
        permit.await.map_err(|_| Unavailable::Outage)
    }

    /// Notes that the loader around the caller, if there is one, waits for another's lease.
    pub fn block(&self) -> Option<Blocked<'_>> {
        (depth() > 0).then(|| {
            lock(&self.running).blocked += 1;
            self.ended.notify_waiters();
            Blocked(self)
        })
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let count = &mut lock(&self.loads.running).depths[self.depth];
        count.all -= 1;
        count.unguarded -= usize::from(self.unguarded);
        self.loads.ended.notify_waiters();
    }
}

impl Drop for Blocked<'_> {
    fn drop(&mut self) {
        lock(&self.0.running).blocked -= 1;
    }
}

impl Core {
    /// Room for a load that no other caller waits for.
    pub async fn admit_unshared(&self) -> Result<Permit<'_>, Unavailable> {
        let patience = match depth() {
            0 => QUEUE_TIME,
            _ => self.options.wait.max(QUEUE_TIME),
        };
        self.shared.loads.admit_unguarded(patience).await
    }

    /// The server's budget cannot see the loads left from an outage, so right after one, a load
    /// under a lease briefly waits for room among them, unless they may be waiting for it.
    pub async fn admit_guarded(&self) -> Permit<'_> {
        let loads = &self.shared.loads;
        let has_room = |running: &Running| {
            let count = running.at_callers_depth();
            count.unguarded == 0 || count.all < loads.cap || running.blocked > 0
        };
        if let Some(permit) = loads.start_if(false, has_room) {
            return permit;
        }
        let router = &self.shared.router;
        if router.is_connected()
            && let Ok(permit) = timeout(router.common.timeout, loads.start(false, has_room)).await
        {
            return permit;
        }
        loads.start(false, |_| true).await
    }

    /// A row for each of these distinct keys. `load` gets the indexes of those left to this caller.
    pub async fn load_unguarded<T, L: Load<Value = T>>(
        &self,
        keys: &[&[u8]],
        codec: &impl Codec<T>,
        load: impl FnOnce(&[usize]) -> L,
    ) -> Result<Vec<Option<T>>> {
        // A loader that lags must not answer a caller whose own would not.
        let lag = self.options.lag.as_nanos().to_be_bytes();
        let mut tickets = Vec::with_capacity(keys.len());
        for (index, key) in keys.iter().enumerate() {
            self.refuse_recursion(key)?;
            tickets.push((index, self.shared.unguarded.join([&lag, *key].concat())));
        }
        // Batches take their turns in one order, so they cannot deadlock.
        tickets.sort_by(|(_, a), (_, b)| a.key.cmp(&b.key));

        let (began, loads) = (Instant::now(), &self.shared.loads);
        let patience = || self.options.wait.saturating_sub(began.elapsed());
        // A page that was admitted must be able to finish, so its parts queue for room.
        let is_part = depth() > 0;
        let serves = |row: &Result<_, _>| !(is_part && matches!(row, Err(Unavailable::Outage)));
        let mut rows = Vec::from_iter(keys.iter().map(|_| None));
        let (own, turns, permit) = loop {
            let (mut own, mut turns) = (Vec::new(), Vec::new());
            for (index, ticket) in &tickets {
                let turn = match timeout(patience(), ticket.next(serves)).await {
                    Ok(Next::Shared(Ok(Some(bytes)))) if bytes == DISMISSAL => None,
                    Ok(Next::Shared(row)) => {
                        let value = row?.map(|mut bytes| codec.decode(&mut bytes));
                        rows[*index] = value.transpose().map_err(Error::Codec)?;
                        continue;
                    }
                    Ok(Next::Lead(turn)) => Some(turn),
                    Err(_) => return Err(Unavailable::Loading.into()),
                };
                own.push(*index);
                turns.push(turn);
            }
            if own.is_empty() {
                return Ok(rows);
            }
            let permit = loads.admit_unguarded(QUEUE_TIME).await;
            // One who queues on gives up its turns, since those who hold the room may need them.
            let queues = loads.cap > 0 && (is_part || turns.iter().any(Option::is_none));
            if permit.is_ok() || !queues || patience().is_zero() {
                break (own, turns, permit);
            }
        };
        for turn in turns.iter().flatten() {
            turn.begin_round();
        }
        let own_keys = own.iter().map(|&index| keys[index].to_vec()).collect();
        let (failure, loaded) = match permit {
            Ok(_permit) => (
                Unavailable::Failed,
                self.run_loader(own_keys, load(&own)).await,
            ),
            Err(refusal) => (refusal, Err(refusal.into())),
        };
        match loaded {
            Ok(loaded) => {
                for ((index, turn), row) in own.into_iter().zip(turns).zip(loaded) {
                    if let Some(turn) = turn {
                        let dismissal = || Some(DISMISSAL.to_vec());
                        turn.share(Ok(row.entry.map_or_else(dismissal, |entry| entry.value)));
                    }
                    rows[index] = row.value;
                }
                Ok(rows)
            }
            // An answer is for this caller alone, and the next one loads.
            Err(error) if !self.options.is_failure(&error) => Err(error),
            Err(error) => {
                for turn in turns.into_iter().flatten() {
                    turn.share(Err(failure));
                }
                Err(error)
            }
        }
    }
}
