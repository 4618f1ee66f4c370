//! Loads without Redis: one at a time for each key, and only so many at once.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::time::timeout;

use super::Core;
use super::load::Load;
use crate::turns::Next;
use crate::{Codec, Error, Result, Unavailable, lock};

/// Long enough to absorb a burst of quick loads, and short enough to be a quick refusal.
const QUEUE_TIME: Duration = Duration::from_millis(50);

/// The loads that this client is running. Those under a lease count too, since the cap is there
/// for the origin's sake.
pub(super) struct Loads {
    cap: usize,
    running: Mutex<Running>,
    ended: Notify,
}

#[derive(Default)]
struct Running {
    all: usize,
    unguarded: usize,
}

pub(super) struct Permit<'a> {
    loads: &'a Loads,
    unguarded: bool,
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
            running.all += 1;
            running.unguarded += usize::from(unguarded);
            Permit {
                loads: self,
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

    pub async fn admit_unguarded(&self) -> Result<Permit<'_>, Unavailable> {
        if self.cap == 0 {
            return Err(Unavailable::Outage);
        }
        let permit = timeout(
            QUEUE_TIME,
            self.start(true, |running| running.all < self.cap),
        );
        permit.await.map_err(|_| Unavailable::Outage)
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let mut running = lock(&self.loads.running);
        running.all -= 1;
        running.unguarded -= usize::from(self.unguarded);
        self.loads.ended.notify_waiters();
    }
}

impl Core {
    /// The server's budget cannot see the loads left from an outage, so right after one, a load
    /// under a lease briefly waits for room among them.
    pub async fn admit_guarded(&self) -> Permit<'_> {
        let loads = &self.shared.loads;
        let has_room = |running: &Running| running.unguarded == 0 || running.all < loads.cap;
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

        let began = Instant::now();
        let mut rows = Vec::from_iter(keys.iter().map(|_| None));
        let (mut own, mut turns) = (Vec::new(), Vec::new());
        for (index, ticket) in &tickets {
            let patience = self.options.wait.saturating_sub(began.elapsed());
            match timeout(patience, ticket.next()).await {
                Ok(Next::Shared(row)) => {
                    let value = row?.map(|mut bytes| codec.decode(&mut bytes));
                    rows[*index] = value.transpose().map_err(Error::Codec)?;
                }
                Ok(Next::Lead(turn)) => {
                    own.push(*index);
                    turns.push(turn);
                }
                Err(_) => return Err(Unavailable::Loading.into()),
            }
        }
        if own.is_empty() {
            return Ok(rows);
        }

        let permit = self.shared.loads.admit_unguarded().await;
        for turn in &turns {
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
                    // With no entry to share, the next caller loads.
                    if let Some(entry) = row.entry {
                        turn.share(Ok(entry.value));
                    }
                    rows[index] = row.value;
                }
                Ok(rows)
            }
            // An answer is for this caller alone, and the next one loads.
            Err(error) if !self.options.is_failure(&error) => Err(error),
            Err(error) => {
                turns.into_iter().for_each(|turn| turn.share(Err(failure)));
                Err(error)
            }
        }
    }
}
