//! Blocked readers, and the pace at which they are answered.
//!
//! Each answer costs the server a system call, so ten thousand at once would stall it, and they go
//! out a few in each turn of its event loop. But when slow commands make those turns long, few in
//! each would be very late. Then the server is stalling anyway, and they catch up.

use foldhash::HashMap;

use super::replies;
use crate::{
    engine::{
        Engine, Ms, Now,
        answer::{Answer, Ticket},
        read::ReadOptions,
    },
    host::{Blocked, BlockedId, Reply},
};

const ANSWERS_PER_TICK: usize = 128;
/// A value counts as one more answer for each time that it is this long.
const BYTES_PER_ANSWER: usize = 32 << 10;
/// The slowest that a server sends answers and runs the commands that follow them.
const ANSWERS_PER_MS: usize = 40;
/// A timer that is later than this, and not for its own answers, has met slow commands.
const ON_TIME: Ms = 8;
const CATCH_UP_PER_MS: usize = 500;

#[derive(Default)]
pub struct Waiting {
    /// Each blocked client, and what it asked for.
    clients: HashMap<Ticket, (Blocked, ReadOptions)>,
    tickets: HashMap<BlockedId, Ticket>,
    /// When the server will have sent the last answers.
    busy_until: Ms,
}

impl Waiting {
    pub fn add(&mut self, ticket: Ticket, client: Blocked, options: ReadOptions) {
        self.tickets.insert(client.id(), ticket);
        self.clients.insert(ticket, (client, options));
    }

    /// Lets go of a client that the server has taken back.
    pub fn remove(&mut self, id: BlockedId) -> Option<Ticket> {
        let ticket = *self.tickets.get(&id)?;
        self.take(ticket)?.0.answer(|_| {});
        Some(ticket)
    }

    pub fn dismiss_all(&mut self) {
        for (client, _) in std::mem::take(self).clients.into_values() {
            client.answer(|server| ask_again(server.reply()));
        }
    }

    /// How many answers a timer may send that was due at `due`.
    pub fn allowance(&self, due: Ms, now: Ms) -> usize {
        let late = now.saturating_sub(due.max(self.busy_until) + ON_TIME);
        ANSWERS_PER_TICK + late as usize * CATCH_UP_PER_MS
    }

    pub fn deliver(&mut self, engine: &mut Engine, allowance: usize, now: Now) {
        let mut sent = 0;
        while sent < allowance
            && let Some(delivery) = engine.next_delivery()
        {
            sent += weight(delivery.value.as_ref().map_or(0, |value| value.len()));
            match (self.take(delivery.ticket), delivery.answer) {
                (Some((client, options)), answer) => {
                    client.answer(move |server| match (answer, &delivery.value) {
                        (Answer::Hit, Some(value)) if options.bare => {
                            _ = server.reply().bytes(value)
                        }
                        (_, value) => {
                            replies::awaited(server.reply(), answer, value, options.with_ttl)
                        }
                    })
                }
                (None, Answer::Lease(token)) => engine.withdraw(token, now),
                (None, _) => {}
            }
        }
        self.busy_until = now.steady + (sent / ANSWERS_PER_MS) as Ms;
    }

    fn take(&mut self, ticket: Ticket) -> Option<(Blocked, ReadOptions)> {
        let waiter = self.clients.remove(&ticket)?;
        self.tickets.remove(&waiter.0.id());
        Some(waiter)
    }
}

/// How much of an allowance a reply of this size takes.
pub fn weight(bytes: usize) -> usize {
    1 + bytes / BYTES_PER_ANSWER
}

pub fn ask_again(reply: Reply) {
    replies::answer(reply, Answer::ASK_AGAIN, &[], None);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_commands_raise_the_pace_and_its_own_answers_do_not() {
        let mut waiting = Waiting::default();
        assert_eq!(waiting.allowance(100, 102), ANSWERS_PER_TICK);
        assert!(waiting.allowance(100, 120) > 5000);
        waiting.busy_until = 120 + (5000 / ANSWERS_PER_MS) as Ms;
        assert_eq!(waiting.allowance(120, 200), ANSWERS_PER_TICK);
    }
}
