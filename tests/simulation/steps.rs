//! Single commands, for tests that stage a rule of time to the millisecond.

use redis_guard::engine::{
    HOUR, Ms,
    answer::{Answer, Token},
    entry::Keyspace,
    read::{Read, ReadOptions},
    write::{WriteOptions, Written},
};

use crate::crowd::{Server, key};

impl Server {
    /// Lets time pass, with the timer running.
    pub fn pass(&mut self, time: Ms) -> &mut Self {
        (0..time).for_each(|_| self.advance());
        self
    }

    /// Lets time pass in which nothing runs.
    pub fn freeze(&mut self, time: Ms) -> &mut Self {
        self.keys.now.steady += time;
        self.keys.now.wall += time;
        self
    }

    /// A read that does not wait, and whose lease outlasts the test.
    #[track_caller]
    pub fn ask(&mut self, name: &str) -> Answer {
        let options = ReadOptions {
            hold: Some(HOUR),
            ..ReadOptions::default()
        };
        match self.get(0, name, &options) {
            Read::Answer(answer) => answer,
            other => panic!("{name}: {other:?}"),
        }
    }

    #[track_caller]
    pub fn lease(&mut self, name: &str) -> Token {
        match self.ask(name) {
            Answer::Lease(token) => token,
            other => panic!("{name}: {other:?}"),
        }
    }

    /// An unconditional write of a value.
    #[track_caller]
    pub fn put(&mut self, name: &str) {
        let written = self.write(name, Some(b"v"), WriteOptions::default());
        assert_eq!(written, Written::Stored);
    }

    pub fn fill(&mut self, name: &str, token: Token) -> Written {
        let options = WriteOptions {
            lease: Some(token),
            ..WriteOptions::default()
        };
        self.write(name, Some(b"v"), options)
    }

    pub fn soft_delete(&mut self, name: &str) {
        let found = self.keys.look(key(name));
        let effect = self.engine.soft_delete(key(name), &found, self.now());
        self.keys.apply(key(name), effect);
    }

    /// The answers that blocked readers have got since the last call.
    pub fn answers(&mut self) -> Vec<Answer> {
        let deliveries = std::iter::from_fn(|| self.engine.next_delivery());
        deliveries.map(|delivery| delivery.answer).collect()
    }
}
