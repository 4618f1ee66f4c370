//! Loaders: slow, lagging, failing and crashing.

use rand::Rng;
use redis_guard::engine::{
    MINUTE,
    entry::Effect,
    policies::settings::{Lifetime, Span},
    write::{LeaseNews, Write, WriteOptions, Written},
};

use crate::{
    ensure,
    model::{Loader, Style, parts},
    readers::CLIENTS,
    world::{Checked, Sabotage, World},
};

impl World {
    pub fn advance_a_loader(&mut self) -> Checked {
        let now = self.now;
        self.loaders
            .retain(|loader| now < loader.live_until + 2 * MINUTE);
        if self.loaders.is_empty() {
            return Ok(());
        }
        let index = self.rng.random_range(0..self.loaders.len());
        match self.rng.random_range(0..10) {
            0..6 => {
                let loader = self.loaders.swap_remove(index);
                self.fill(&loader)
            }
            action => self.tend_lease(index, action),
        }
    }

    /// Renews, releases or fails.
    fn tend_lease(&mut self, index: usize, action: u32) -> Checked {
        let (now, backoff) = (self.now, self.pick(&[0, 20, 80_000]));
        let clocks = self.clocks();
        let loader = &mut self.loaders[index];
        let row = &mut self.rows[loader.request.row];
        let (key, found, token) = (row.key(), row.stored.read(clocks).0, loader.token);
        let renews = action < 8;
        // On the successor of its connection, if that has closed.
        let client = self.connections[(loader.request.client % CLIENTS) as usize];
        let (hold, backoff) = (None, Some(backoff));
        let news = match action {
            _ if renews => LeaseNews::Renew { hold, client },
            8 => LeaseNews::Release,
            _ => LeaseNews::Fail { backoff },
        };
        let outcome = self.engine.tend_lease(key, &found, token, news, clocks);
        ensure!(
            outcome.is_some() || !loader.is_live(now),
            "a live lease was lost"
        );
        ensure!(
            outcome.is_none() || !loader.ended,
            "an ended lease came back"
        );
        if let Some(effect) = outcome {
            row.stored.apply(effect, None);
            if renews {
                loader.live_until = now + loader.request.hold;
                loader.request.client = client;
            } else {
                loader.ended = true;
            }
        }
        Ok(())
    }

    pub fn any_lifetime(&mut self) -> Lifetime {
        Lifetime {
            ttl: self.pick(&[None, Some(5), Some(100), Some(3000)]),
            jitter: self.pick(&[None, Some(Span::Fixed(0))]),
            stale: self.pick(&[None, Some(0), Some(50), Some(5000)]),
            ahead: self.pick(&[None, None, Some(Span::Percent(50))]),
        }
    }

    fn fill(&mut self, loader: &Loader) -> Checked {
        let (now, index) = (self.now, loader.request.row);
        let lag = if self.rows[index].style == Style::Guarded {
            self.pick(&[0, 0, 20, 2000])
        } else {
            0
        };
        let declared_lag = if self.sabotage == Some(Sabotage::NoLag) {
            0
        } else {
            lag
        };
        let (lifetime, clocks, crowded) = (self.any_lifetime(), self.clocks(), self.is_crowded());
        let row = &mut self.rows[index];
        // The oldest snapshot that the contract allows. With no lag it is taken after the lease,
        // and so holds every commit of that millisecond that came before it.
        let value = row.value(row.version_at(loader.granted_at - lag));
        let write = Write {
            key: row.key(),
            value: value.as_deref(),
            options: WriteOptions {
                lease: Some(loader.token),
                lag: Some(declared_lag),
                lifetime,
            },
            tags: &[],
            memory_full: self.memory_full,
        };
        let found = if self.sabotage == Some(Sabotage::NoFence) {
            loader.found
        } else {
            row.stored.read(clocks).0
        };
        let (written, effect) = self.engine.write(&write, &found, clocks);

        let is_current = loader.epoch == row.epoch;
        let lagged = declared_lag > 0 && loader.quiet_for <= declared_lag;
        ensure!(
            written != Written::Stored || is_current,
            "stale fill of row {index}"
        );
        ensure!(
            written != Written::Stored || !(lagged || loader.ended),
            "a fill that lagged or had ended was stored"
        );
        let still_known =
            loader.is_live(now) || !crowded && !loader.ended && now < loader.live_until + MINUTE;
        let must_store =
            is_current && still_known && !lagged && !self.memory_full && row.style != Style::Soft;
        ensure!(
            written == Written::Stored || !must_store,
            "a good fill of row {index} was {written:?}"
        );

        row.stored.apply(effect, value.as_deref());
        if written != Written::UnknownToken && !lagged {
            // The first fill wins.
            row.epoch += u64::from(effect != Effect::None);
            for other in &mut self.loaders {
                other.ended |= other.request.row == index && other.epoch == loader.epoch;
            }
        }
        Ok(())
    }

    pub fn disconnect(&mut self) {
        let slot = self.rng.random_range(0..self.connections.len());
        let (client, now) = (self.connections[slot], self.now);
        let clocks = self.clocks();
        self.waiters.retain(|&ticket, request| {
            if request.client == client {
                self.engine.cancel(ticket, clocks);
            }
            request.client != client
        });
        self.engine.disconnect(client, clocks);
        for loader in self
            .loaders
            .iter_mut()
            .filter(|loader| loader.request.client == client && loader.request.bind)
        {
            loader.live_until = loader.live_until.min(now);
        }
        let mut left: Vec<_> = (self.loaders.iter_mut())
            .filter(|loader| loader.request.client == client && loader.is_live(now))
            .collect();
        left.sort_by_key(|loader| parts(loader.token).1);
        if let [first, rest @ ..] = &mut left[..] {
            for loader in rest {
                (loader.load, loader.request.depth) = (first.load, first.request.depth);
            }
        }
        // The server never uses a connection's id again.
        self.connections[slot] += CLIENTS;
    }
}
