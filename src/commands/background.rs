//! All that happens between commands: server events, the timer, and answers to blocked readers.
//!
//! Commands only queue those answers. The timer sends them, a batch at a time, so that ten
//! thousand waiters do not stall the server.

use foldhash::HashMap;

use super::{Guard, keyspace::decode, replies};
use crate::{
    engine::{
        Key, Ms,
        answer::{Answer, RetryReason, Ticket},
        entry::Found,
        gate::OpenReason,
        gates::Opened,
    },
    host::{self, Blocked, BlockedId, Event, LogLevel, Owned, Reply, Server},
    syntax::Quoted,
};

/// Each answer costs the server a system call.
const ANSWERS_PER_TICK: usize = 128;
const SWEEPS_PER_TICK: usize = 1000;

#[derive(Default)]
pub struct Waiting {
    /// Each blocked client, and whether it asked for `WITHTTL`.
    clients: HashMap<Ticket, (Blocked, bool)>,
    tickets: HashMap<BlockedId, Ticket>,
}

impl Waiting {
    pub fn add(&mut self, ticket: Ticket, client: Blocked, with_ttl: bool) {
        self.tickets.insert(client.id(), ticket);
        self.clients.insert(ticket, (client, with_ttl));
    }

    fn take(&mut self, ticket: Ticket) -> Option<(Blocked, bool)> {
        let waiter = self.clients.remove(&ticket)?;
        self.tickets.remove(&waiter.0.id());
        Some(waiter)
    }

    pub fn dismiss_all(&mut self) {
        for (client, _) in std::mem::take(self).clients.into_values() {
            client.answer(ask_again);
        }
    }
}

impl Guard {
    pub(super) fn on_event(&mut self, server: &mut Server, event: Event) {
        let now = host::time();
        match event {
            Event::Timer => {
                self.timer = None;
                self.tick(server, now);
            }
            Event::Cron => {
                self.engine.tidy(now);
                self.poll_slots(server, now);
            }
            Event::Disconnected(client) => self.engine.disconnect(client, now),
            Event::Unblocked { id, owed_reply } => {
                if let Some(&ticket) = self.waiting.tickets.get(&id)
                    && let Some((client, _)) = self.waiting.take(ticket)
                {
                    client.answer(|_| {});
                    self.engine.cancel(ticket, now);
                }
                if owed_reply {
                    ask_again(server.reply());
                }
            }
            Event::Reset { promoted } => {
                self.engine.reset(OpenReason::Role, now);
                self.distrust_slots(true);
                if promoted {
                    self.engine.gates.promoted(now);
                }
            }
            Event::SwapDb(first, second) => self.engine.gates.swap_databases(first, second),
            Event::SlotsMoving { outward } => self.distrust_slots(outward),
        }
        self.schedule(server, now);
    }

    /// Follows up on a change to the engine: logs what it has to say, and sets the timer.
    pub(super) fn schedule(&mut self, server: &Server, now: Ms) {
        while let Some(opened) = self.engine.gates.opened.pop() {
            log_opened(&opened);
        }
        let must_sweep = self.may_sweep(server);
        let wanted = if must_sweep {
            Some(now)
        } else {
            self.engine.next_tick(now)
        };
        match (wanted, &self.timer) {
            (None, None) => return,
            (Some(at), Some((set_for, _))) if *set_for <= at => return,
            _ => {}
        }
        if let Some((_, timer)) = self.timer.take() {
            server.stop_timer(timer);
        }
        self.timer = wanted.map(|at| (at, server.start_timer::<Self>(at.saturating_sub(now))));
    }

    fn tick(&mut self, server: &mut Server, now: Ms) {
        self.confirm_slots(server, now);
        self.engine.tick(now, |key| glance(server, key));
        for _ in 0..ANSWERS_PER_TICK {
            let Some(delivery) = self.engine.next_delivery() else {
                break;
            };
            match (self.waiting.take(delivery.ticket), delivery.answer) {
                (Some((client, with_ttl)), answer) => {
                    let replies = self.replies.clone();
                    // Client tracking does not cover a value that was waited for.
                    let ttl = with_ttl.then_some(0);
                    client.answer(move |reply| {
                        replies.answer(
                            reply,
                            answer,
                            delivery.value.as_deref().unwrap_or_default(),
                            ttl,
                        );
                    });
                }
                (None, Answer::Lease(token)) => self.engine.withdraw(token, now),
                (None, _) => {}
            }
        }
        if self.may_sweep(server) {
            self.sweep(server, now);
        }
    }

    /// Sweeping is the one write made outside a command. In a pause it would crash the server.
    fn may_sweep(&self, server: &Server) -> bool {
        let has_stranded = self
            .cluster
            .as_ref()
            .is_some_and(|cluster| cluster.stranded.is_purging());
        (has_stranded || self.engine.has_litter()) && !server.writes_paused()
    }

    /// Deletes placeholders that no flight needs, so that the cap on flights bounds them too.
    fn sweep(&mut self, server: &mut Server, now: Ms) {
        if let Some(cluster) = &mut self.cluster {
            cluster.stranded.purge_some(server);
        }
        let is_primary = server.flags().is_primary();
        for _ in 0..SWEEPS_PER_TICK {
            let Some(litter) = self.engine.next_litter() else {
                break;
            };
            if is_primary
                && self
                    .engine
                    .should_sweep(&litter, &glance(server, litter.key()), now)
            {
                server.open(&Owned::new(litter.key().name)).delete();
            }
        }
    }
}

fn ask_again(reply: Reply) {
    replies::retry(reply, 0, RetryReason::Loading);
}

/// Selects the key's database, and says what the key holds.
fn glance(server: &Server, key: Key) -> Found {
    server.select(key.db);
    server.glance(&Owned::new(key.name), |stored| decode(stored).0)
}

fn log_opened(opened: &Opened) {
    let gate = format!(
        "Guard's gate {} in database {} is open ({})",
        Quoted(&opened.prefix),
        opened.db,
        opened.reason.name()
    );
    match &opened.reason {
        OpenReason::Audit(key) => host::log(
            LogLevel::Warning,
            &format!(
                "{gate}: it rejected {}, which exists. Some writer does not call GUARD.DEL.",
                Quoted(key)
            ),
        ),
        _ => host::log(
            LogLevel::Notice,
            &format!("{gate}: it rejects nothing until it is built again."),
        ),
    }
}
