//! Loaders: slow, lagging, failing and crashing.

use rand::Rng;
use redis_guard::engine::{
    MINUTE,
    entry::{Effect, State},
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
        let (clocks, found) = (self.clocks(), self.see(self.loaders[index].request.row)?);
        let loader = &mut self.loaders[index];
        let row = &mut self.rows[loader.request.row];
        let (key, token) = (row.key(), loader.token);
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
        let found = match self.sabotage {
            Some(Sabotage::NoFence) => loader.found,
            _ => self.see(index)?,
        };
        // The oldest snapshot that the contract allows. With no lag it is taken after the lease,
        // and so holds every commit of that millisecond that came before it.
        let version = self.rows[index].version_at(loader.granted_at - lag);
        let mut tags = self.rows[index].tags(version);
        tags.retain(|_| self.sabotage != Some(Sabotage::NoTags));
        let overtaken = self.overtaken(index, &tags, loader.outset, declared_lag);
        let row = &mut self.rows[index];
        let value = row.value(version);
        let write = Write {
            key: row.key(),
            value: value.as_deref(),
            options: WriteOptions {
                lease: Some(loader.token),
                lag: Some(declared_lag),
                lifetime,
            },
            tags: &tags,
            memory_full: self.memory_full,
        };
        let (written, effect) = self.engine.write(&write, &found, clocks);

        let is_current = loader.epoch == row.epoch;
        let outdated = declared_lag > 0 && loader.quiet_for <= declared_lag || overtaken.is_fenced;
        ensure!(
            written != Written::Stored || is_current,
            "stale fill of row {index}"
        );
        ensure!(
            written != Written::Stored || !(outdated || loader.ended),
            "a fill that was outdated or had ended was stored"
        );
        let still_known =
            loader.is_live(now) || !crowded && !loader.ended && now < loader.live_until + MINUTE;
        let may_be_soft = row.style == Style::Soft || overtaken.is_softened;
        let may_be_fenced = outdated || may_be_soft || overtaken.is_in_doubt;
        let must_store = is_current && still_known && !may_be_fenced && !self.memory_full;
        ensure!(
            written == Written::Stored || !must_store,
            "a good fill of row {index} was {written:?}"
        );

        row.stored.apply_tagged(effect, &tags, value.as_deref());
        if let Effect::Store(header, _) = effect {
            let is_stale = row.stored.read(clocks).0.state(clocks.wall) == State::Stale;
            ensure!(
                is_stale == overtaken.is_softened || is_stale && may_be_fenced,
                "a soft purge was missed or made up: {header:?}"
            );
        }
        let is_rival = |other: &Loader| other.request.row == index && other.epoch == loader.epoch;
        if written != Written::Stored && overtaken.is_in_doubt {
            // It has ended either its own lease or all of them.
            row.epoch += u64::from(effect != Effect::None);
            (self.loaders).retain(|other| !is_rival(other) || self.engine.is_live(other.token));
        } else if written != Written::UnknownToken && !outdated {
            // The first fill wins.
            row.epoch += u64::from(effect != Effect::None);
            for other in &mut self.loaders {
                other.ended |= is_rival(other);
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
