//! Listeners that are slow to call again, on a virtual clock.

use std::collections::BTreeSet;

use rand::{Rng, SeedableRng, rngs::SmallRng};
use redis_guard::engine::{
    ClientId, HOUR, Ms,
    answer::{Answer, Token},
    inbox::{Call, Listen, Notice},
    read::{Read, ReadOptions},
    write::WriteOptions,
};

use crate::{crowd::Server, listeners::named};

const ASKER: ClientId = 100;

fn waiting(wait: Ms) -> ReadOptions {
    ReadOptions {
        wait,
        ..ReadOptions::default()
    }
}

impl Server {
    /// Each listener has an inbox of its own.
    fn ask_for(
        &mut self,
        listener: ClientId,
        key: &str,
        ticket: &[u8],
        options: &ReadOptions,
    ) -> Read {
        let name = listener.to_le_bytes();
        let call = Call {
            inbox: named(&name),
            ticket,
            with_ttl: false,
        };
        self.read(ASKER, key, options, Some(call))
    }

    /// Listens for a millisecond.
    fn poll(&mut self, client: ClientId) -> Vec<Notice> {
        let name = client.to_le_bytes();
        let listen = Listen {
            inbox: named(&name),
            client,
            slot: 0,
            wait: Some(1),
        };
        self.engine.listen(listen, self.now());
        self.advance();
        while self.engine.next_woken().is_some() {}
        self.engine.collect(client, |_| true, self.now())
    }

    fn fill_large(&mut self, key: &str, token: Token) {
        let options = WriteOptions {
            lease: Some(token),
            ..WriteOptions::default()
        };
        self.write(key, Some(&[0; 20_000]), options);
    }

    /// A load in progress, a ticket of listener 1 behind it, and then a blocked reader.
    fn with_queue() -> (Self, Token) {
        let mut server = Self::new(0, "MAXLOADS 1");
        let Read::Answer(Answer::Lease(token)) = server.get(2, "held", &waiting(0)) else {
            panic!("no lease");
        };
        assert_eq!(
            server.ask_for(1, "first", b"t", &waiting(HOUR)),
            Read::Inbox
        );
        assert!(matches!(
            server.get(3, "second", &waiting(HOUR)),
            Read::Wait(_)
        ));
        assert!(server.poll(1).is_empty());
        (server, token)
    }
}

#[test]
fn a_listener_between_two_calls_keeps_its_callers_turn() {
    let (mut server, token) = Server::with_queue();
    server.fill_large("held", token);
    server.pass(200);
    assert!(server.engine.next_delivery().is_none());
    assert!(matches!(server.poll(1)[0].answer, Answer::Lease(_)));
}

#[test]
fn a_lease_that_no_listener_came_for_goes_to_the_next_and_its_ticket_is_first_again() {
    for has_closed in [false, true] {
        let (mut server, token) = Server::with_queue();
        server.get(4, "third", &waiting(HOUR));
        server.fill_large("held", token);
        server.advance();
        if has_closed {
            server.engine.disconnect(1, server.now());
        }
        server.pass(if has_closed { 1 } else { 255 });
        let Answer::Lease(token) = server.engine.next_delivery().unwrap().answer else {
            panic!("no lease");
        };
        assert!(server.poll(1).is_empty());
        server.fill_large("second", token);
        assert!(matches!(server.poll(1)[0].answer, Answer::Lease(_)));
    }
}

#[test]
fn every_ticket_gets_one_answer_however_its_listener_comes_and_goes() {
    for seed in 0..20 {
        let mut rng = SmallRng::seed_from_u64(seed);
        let policy = ["TTL 20ms", "TTL 20ms MAXLOADS 2", "TTL 20ms RATE 50"][seed as usize % 3];
        let (mut server, keys) = (Server::new(seed, policy), [5, 1000][seed as usize % 2]);
        let (mut owed, mut loads) = (BTreeSet::new(), Vec::new());
        for step in 0..1500_u32 {
            // Listeners take turns at the end, and otherwise stay away for up to a second.
            let (is_over, listener) = (step >= 1200, ClientId::from(step % 3));
            match rng.random_range(0..10) {
                action if is_over || action < 3 => {
                    for notice in server.poll(listener) {
                        let key = str::from_utf8(&notice.key).unwrap().to_owned();
                        for ticket in &notice.tickets {
                            assert!(owed.remove(&(key.clone(), ticket.to_vec())), "seed {seed}");
                        }
                        if let Answer::Lease(token) = notice.answer {
                            loads.push((key, token));
                        }
                    }
                    server.pass(if is_over { 10 } else { 0 });
                }
                3..6 => {
                    let options = ReadOptions {
                        batch: rng.random_bool(0.5).then(|| server.engine.new_batch()),
                        depth: rng.random_range(0..2),
                        bind: rng.random(),
                        hold: Some(rng.random_range(1..1000)),
                        ..waiting(rng.random_range(1..2000))
                    };
                    for _ in 0..rng.random_range(1..40) {
                        let (key, ticket) =
                            (rng.random_range(0..keys).to_string(), step.to_le_bytes());
                        match server.ask_for(listener, &key, &ticket, &options) {
                            Read::Inbox => _ = owed.insert((key, ticket.to_vec())),
                            Read::Answer(Answer::Lease(token)) => loads.push((key, token)),
                            _ => {}
                        }
                    }
                }
                6 => (loads.drain(..)).for_each(|(key, token)| server.fill_large(&key, token)),
                7 => server.invalidate(&rng.random_range(0..keys).to_string()),
                8 => server.engine.disconnect(listener, server.now()),
                _ => _ = server.pass(rng.random_range(0..100)),
            }
        }
        assert_eq!(owed.len(), 0, "seed {seed}");
        server.pass(2000);
        let totals = server.engine.totals();
        assert_eq!(
            (totals.inboxes, totals.inbox_bytes, totals.activity.queued),
            (0, 0, 0),
            "seed {seed}"
        );
    }
}
