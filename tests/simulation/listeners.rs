//! Readers that wait through an inbox. The first few connections each listen to one, from some
//! moment until they close.

use std::{collections::BTreeMap, ops::RangeInclusive};

use rand::{Rng, seq::IteratorRandom};
use redis_guard::engine::{
    ClientId, DAY,
    answer::Answer,
    entry::State,
    inbox::{Call, InboxName, Listen},
    read::Read,
};

use crate::{
    ensure,
    model::Request,
    world::{Checked, World},
};

const NAMES: [&[u8]; 3] = [b"a", b"b", b"c"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slip {
    inbox: usize,
    ticket: [u8; 8],
}

impl Slip {
    pub fn call(&self) -> Call<'_> {
        Call {
            inbox: named(NAMES[self.inbox]),
            ticket: &self.ticket,
            with_ttl: false,
        }
    }
}

pub fn named(name: &[u8]) -> InboxName<'_> {
    let user = b"default";
    InboxName { user, name }
}

#[derive(Default)]
pub struct Inboxes {
    /// Those that no listener has had an answer for.
    pub tickets: BTreeMap<Slip, Request>,
    listeners: [Option<ClientId>; NAMES.len()],
}

impl World {
    pub fn maybe_ticket(&mut self) -> Option<Slip> {
        self.rng.random_bool(0.4).then(|| Slip {
            inbox: self.rng.random_range(0..NAMES.len()),
            ticket: self.rng.random(),
        })
    }

    fn is_attended(&self, inbox: usize) -> bool {
        self.inboxes.listeners[inbox] == Some(self.connections[inbox])
    }

    pub fn listen(&mut self) -> Checked {
        let inbox = self.rng.random_range(0..NAMES.len());
        if self.is_attended(inbox) {
            return Ok(());
        }
        self.inboxes.listeners[inbox] = Some(self.connections[inbox]);
        self.keep_listening(inbox)?;
        // The answers to some have expired unread. No other is missing, or the counts will differ.
        let waiters = self.engine.totals().activity.waiters;
        for (slip, request) in self.inboxes.tickets.clone() {
            if slip.inbox == inbox && self.ask_again(slip, request)?.is_none() {
                self.inboxes.tickets.remove(&slip);
            }
        }
        ensure!(
            self.engine.totals().activity.waiters <= waiters,
            "a repeat made a second wait"
        );
        Ok(())
    }

    pub fn repeat(&mut self) -> Checked {
        let Some((&slip, &request)) = self.inboxes.tickets.iter().choose(&mut self.rng) else {
            return Ok(());
        };
        let found = self.see(request.row)?;
        let may_end =
            found.state(self.clocks().wall) != State::Unusable || !self.is_attended(slip.inbox);
        match self.ask_again(slip, request)? {
            None if may_end => _ = self.inboxes.tickets.remove(&slip),
            read => {
                ensure!(read == Some(Read::Inbox), "a repeat got {read:?}");
            }
        }
        Ok(())
    }

    fn ask_again(&mut self, slip: Slip, request: Request) -> Result<Option<Read>, String> {
        let found = self.see(request.row)?;
        let (row, now) = (&self.rows[request.row], self.clocks());
        Ok((self.engine).repeat(slip.call(), request.client, row.key(), &found, now))
    }

    pub fn answer_listeners(&mut self) -> Checked {
        while let Some((client, _)) = self.engine.next_woken() {
            let inbox = self.connections.iter().position(|&it| it == client);
            let inbox = inbox.ok_or("a closed connection was woken")?;
            self.collect(inbox)?;
            self.keep_listening(inbox)?;
        }
        Ok(())
    }

    fn keep_listening(&mut self, inbox: usize) -> Checked {
        let listen = Listen {
            inbox: named(NAMES[inbox]),
            client: self.connections[inbox],
            slot: 0,
            wait: Some(DAY),
        };
        while !self.engine.listen(listen, self.clocks()) {
            self.collect(inbox)?;
        }
        Ok(())
    }

    fn collect(&mut self, inbox: usize) -> Checked {
        let client = self.connections[inbox];
        for notice in self.engine.collect(client, |_| true, self.clocks()) {
            for ticket in &notice.tickets {
                let ticket = ticket[..].try_into().unwrap();
                let request = self.inboxes.tickets.remove(&Slip { inbox, ticket });
                let request = request.ok_or("a second answer to one ticket")?;
                ensure!(
                    *notice.key == self.rows[request.row].name,
                    "another key's answer"
                );
                ensure!(
                    !matches!(notice.answer, Answer::Lease(_)) || self.now < request.deadline,
                    "running out of time led to the origin"
                );
                let value = notice.value.as_deref().unwrap_or_default();
                self.receive(Request { client, ..request }, notice.answer, value)?;
            }
        }
        Ok(())
    }

    /// A ticket that nobody listens for may have an answer that is unread.
    pub fn possible_waiters(&self) -> Result<RangeInclusive<usize>, String> {
        let (mut least, mut most) = (self.waiters.len(), self.waiters.len());
        for (slip, request) in &self.inboxes.tickets {
            let (is_attended, has_time) =
                (self.is_attended(slip.inbox), self.now < request.deadline);
            ensure!(has_time || !is_attended, "a ticket outwaited its WAIT");
            least += usize::from(is_attended);
            most += usize::from(has_time);
        }
        Ok(least..=most)
    }
}
