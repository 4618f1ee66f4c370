//! Readers, and the checks on what they are told.

use std::collections::BTreeSet;

use rand::Rng;
use redis_guard::engine::{
    answer::{Answer, NullReason, Token},
    read::{Read, ReadOptions, Reader},
};

use crate::{
    ensure,
    listeners::Slip,
    model::{Loader, Request, Style, parts},
    world::{Checked, World},
};

pub const CLIENTS: u64 = 40;

impl World {
    fn idle_client(&mut self) -> Option<u64> {
        let client = self.connections[self.rng.random_range(0..CLIENTS) as usize];
        self.waiters
            .values()
            .all(|request| request.client != client)
            .then_some(client)
    }

    pub fn get(&mut self) -> Checked {
        let wait = self.pick(&[0, 5, 100, 2000, 90_000]);
        let depth = self.pick(&[0, 0, 0, 1, 2]);
        self.idle_client()
            .map_or(Ok(()), |client| self.read(client, wait, depth, None))
    }

    pub fn mget(&mut self) -> Checked {
        let batch = Some(self.engine.new_batch());
        self.idle_client().map_or(Ok(()), |client| {
            (0..4).try_for_each(|_| self.read(client, 0, 0, batch))
        })
    }

    fn read(&mut self, client: u64, wait: u64, depth: u8, batch: Option<u64>) -> Checked {
        let (row, now, clocks) = (self.any_row(), self.now, self.clocks());
        let request = Request {
            row,
            client,
            hold: self.pick(&[10, 200, 200, 5000, 120_000]),
            bind: self.rng.random(),
            depth,
            batch,
            floor: self.rows[row].acknowledged,
            deadline: now + wait,
        };
        let options = ReadOptions {
            wait,
            hold: Some(request.hold),
            bind: request.bind,
            depth,
            with_ttl: false,
            bare: false,
            batch,
        };
        let ticket = batch.is_none().then(|| self.maybe_ticket()).flatten();
        let reader = Reader {
            client,
            on_primary: true,
            may_block: true,
            call: ticket.as_ref().map(Slip::call),
            may_lease: true,
        };
        let found = self.see(row)?;
        let value = self.rows[row].stored.read(clocks).1.to_vec();
        let read = match self.engine.hit(&self.rows[row].name, &found, clocks.wall) {
            Some(answer) => Read::Answer(answer),
            None => {
                let (read, effect) =
                    self.engine
                        .miss(self.rows[row].key(), &found, &options, || reader, clocks);
                self.rows[row].stored.apply(effect, None);
                read
            }
        };
        self.end_displaced_leases()?;
        match read {
            Read::Answer(answer) => self.receive(request, answer, &value),
            Read::Wait(ticket) => {
                let holds =
                    |loader: &Loader| loader.request.client == client && loader.is_live(now);
                ensure!(
                    wait > 0 && !self.loaders.iter().any(holds),
                    "a holder, or a reader with no WAIT, blocked"
                );
                self.waiters.insert(ticket, request);
                Ok(())
            }
            Read::Inbox => {
                let ticket = ticket.ok_or("a read with no ticket was left to an inbox")?;
                self.inboxes.tickets.insert(ticket, request);
                Ok(())
            }
            Read::ReadOnly => Err("a primary refused a read".to_owned()),
        }
    }

    fn end_displaced_leases(&mut self) -> Checked {
        let is_crowded = self.is_crowded();
        for loader in &mut self.loaders {
            if loader.is_live(self.now) && !self.engine.is_live(loader.token) {
                let is_invalidated = loader.epoch < self.rows[loader.request.row].epoch;
                ensure!(
                    is_crowded || is_invalidated,
                    "a live lease was taken back below the cap"
                );
                loader.ended = true;
            }
        }
        Ok(())
    }

    pub fn deliver(&mut self) -> Checked {
        while let Some(delivery) = self.engine.next_delivery() {
            let request = self
                .waiters
                .remove(&delivery.ticket)
                .ok_or("a second reply to one waiter")?;
            ensure!(self.now <= request.deadline, "a reply came after its WAIT");
            let is_lease = matches!(delivery.answer, Answer::Lease(_));
            ensure!(
                !is_lease || self.now < request.deadline,
                "running out of time led to the origin"
            );
            self.receive(
                request,
                delivery.answer,
                delivery.value.as_deref().unwrap_or_default(),
            )?;
        }
        Ok(())
    }

    pub fn receive(&mut self, request: Request, answer: Answer, value: &[u8]) -> Checked {
        let row = &self.rows[request.row];
        let is_current = |value| row.style == Style::Soft || row.is_as_new_as(value, request.floor);
        match answer {
            Answer::Hit | Answer::Stale | Answer::Refresh(_) => {
                ensure!(is_current(Some(value)), "stale read of row {}", request.row);
            }
            Answer::Null(NullReason::Cached) => {
                ensure!(
                    is_current(None),
                    "stale read of row {} as NULL",
                    request.row
                );
            }
            Answer::Null(NullReason::Gate) => {
                ensure!(
                    is_current(None),
                    "the gate rejected a real row, {}",
                    request.row
                );
            }
            Answer::Null(NullReason::Invalid) | Answer::Lease(_) | Answer::Retry(..) => {}
        }
        match answer {
            Answer::Lease(token) | Answer::Refresh(token) => self.start_loading(request, token),
            _ => Ok(()),
        }
    }

    fn start_loading(&mut self, request: Request, token: Token) -> Checked {
        ensure!(
            self.loaders.iter().all(|loader| loader.token != token),
            "a token was reused"
        );
        let loads_before = self.loads().len();
        let row = &self.rows[request.row];
        self.loaders.push(Loader {
            request,
            token,
            load: request.batch.unwrap_or(parts(token).0),
            epoch: row.epoch,
            found: row.stored.read(self.clocks()).0,
            granted_at: self.now,
            quiet_for: self.now - row.last_guard_write.max(self.reset_at),
            outset: self.outset(request.row),
            live_until: self.now + request.hold,
            ended: false,
        });

        let (policy, loads) = (self.policy_of(request.row), self.loads());
        let max_loads = |prefix| self.engine.declared_policy(prefix)?.max_loads;
        let max = max_loads(policy).or(max_loads(b"")).unwrap_or(u64::MAX);
        let outermost: BTreeSet<_> = (self.loaders.iter())
            .filter(|loader| loader.is_live(self.now) && loader.request.depth == 0)
            .filter(|loader| self.policy_of(loader.request.row) == policy)
            .map(|loader| loader.load)
            .collect();
        ensure!(
            loads.len() == loads_before || request.depth > 0 || outermost.len() as u64 <= max,
            "{} loads exceed MAXLOADS {max}",
            outermost.len()
        );
        Ok(())
    }
}
