//! Readers that keep asking, as applications do, against one server on a virtual clock.

use std::collections::BTreeMap;

use redis_guard::{
    engine::{
        ClientId, DAY, Engine, Key, Ms, Now, SECOND,
        answer::{Answer, Ticket, Token},
        entry::{Effect, Found, Keyspace, Tag},
        inbox,
        read::{Read, ReadOptions, Reader},
        write::{LeaseNews, Write, WriteOptions, Written},
    },
    syntax::{config, pattern::Compiler},
};

use crate::model::Stored;

pub struct Keys {
    pub stored: BTreeMap<Vec<u8>, Stored>,
    pub now: Now,
}

impl Keys {
    fn write(&mut self, key: Key, effect: Effect, value: Option<&[u8]>) {
        match effect {
            Effect::None => {}
            Effect::Delete => _ = self.stored.remove(key.name),
            _ => (self.stored.entry(key.name.into()).or_default()).apply(effect, value),
        }
    }
}

impl Keyspace for Keys {
    fn read(&mut self, key: Key, view: &mut dyn FnMut(Found, &[Tag])) {
        let stored = self.stored.get(key.name);
        view(stored.map_or(Found::Missing, |it| it.read(self.now).0), &[]);
    }

    fn may_write(&self) -> bool {
        true
    }

    fn apply(&mut self, key: Key, effect: Effect) {
        self.write(key, effect, None);
    }
}

/// The engine with its keys and its clock.
pub struct Server {
    pub engine: Engine,
    pub keys: Keys,
}

pub fn key(name: &str) -> Key<'_> {
    Key {
        db: 0,
        name: name.as_bytes(),
    }
}

impl Server {
    pub fn new(seed: u64, policies: &str) -> Self {
        let (steady, wall) = (0, 20_000 * DAY);
        let mut engine = Engine::new(seed, || None, Now { steady, wall });
        let now = Now { steady: DAY, wall };
        let policies = config::parse(policies.as_bytes(), Compiler::for_start_up()).unwrap();
        engine.change_policies(policies, |_| false, now).unwrap();
        let stored = BTreeMap::new();
        Self {
            engine,
            keys: Keys { stored, now },
        }
    }

    pub fn now(&self) -> Now {
        self.keys.now
    }

    pub fn get(&mut self, client: ClientId, name: &str, options: &ReadOptions) -> Read {
        self.read(client, name, options, None)
    }

    pub fn read(
        &mut self,
        client: ClientId,
        name: &str,
        options: &ReadOptions,
        call: Option<inbox::Call>,
    ) -> Read {
        let (found, now) = (self.keys.look(key(name)), self.now());
        if let Some(read) =
            call.and_then(|call| self.engine.repeat(call, client, key(name), &found, now))
        {
            return read;
        }
        if let Some(answer) = self.engine.hit(name.as_bytes(), &found, now.wall) {
            return Read::Answer(answer);
        }
        let reader = || Reader {
            client,
            on_primary: true,
            may_block: true,
            call,
            may_lease: true,
        };
        let (read, effect) = self.engine.miss(key(name), &found, options, reader, now);
        self.keys.apply(key(name), effect);
        read
    }

    pub fn write(&mut self, name: &str, value: Option<&[u8]>, options: WriteOptions) -> Written {
        let write = Write {
            key: key(name),
            value,
            options,
            tags: &[],
            memory_full: false,
        };
        let found = self.keys.look(write.key);
        let (written, effect) = self.engine.write(&write, &found, self.now());
        self.keys.write(write.key, effect, value);
        written
    }

    pub fn fail(&mut self, name: &str, token: Token) {
        let (found, now) = (self.keys.look(key(name)), self.now());
        let news = LeaseNews::Fail { backoff: None };
        let effect = self.engine.tend_lease(key(name), &found, token, news, now);
        self.keys.apply(key(name), effect.unwrap());
    }

    pub fn invalidate(&mut self, name: &str) {
        self.keys.apply(key(name), Effect::Delete);
        self.engine.deleted(key(name), self.now());
    }

    /// Lets a millisecond pass, in which the timer runs once if it was asked for.
    pub fn advance(&mut self) {
        self.keys.now.steady += 1;
        self.keys.now.wall += 1;
        let now = self.now();
        if now.steady.is_multiple_of(100) {
            self.engine.tidy(now);
        }
        if (self.engine.next_tick(|| true, now)).is_some_and(|at| at <= now.steady) {
            self.engine.tick(&mut self.keys, 128, now);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manner {
    /// With this `WAIT`, again and again.
    Blocks(Ms),
    /// At the server's hint, but no more often than this.
    Polls(Ms),
    /// The same, on a new connection each time.
    PollsAnew(Ms),
    /// The same, for a new key each time.
    MovesOn(Ms),
    /// The same, for three keys at once.
    Batches(Ms),
    /// The same, for a stale key, until it gets the refresh.
    Refreshes(Ms),
}

#[derive(Clone, Copy, Debug)]
pub struct Habit {
    pub manner: Manner,
    /// Otherwise each read is of a key of its own.
    pub key: Option<&'static str>,
    pub load: Ms,
    pub rest: Ms,
    pub lag: Ms,
    /// Each load first reads another key, and so on this many times.
    pub nesting: u8,
}

impl Habit {
    pub fn new(manner: Manner, load: Ms) -> Self {
        Self {
            manner,
            key: None,
            load,
            rest: 0,
            lag: 0,
            nesting: 0,
        }
    }
}

/// One read, from its first request until it has all its values.
struct Call {
    missing: Vec<String>,
    leases: Vec<(String, Token)>,
    has_nested: bool,
}

pub struct Member {
    pub habit: Habit,
    pub served: u64,
    /// Of the reads that have ended.
    pub longest: Ms,
    id: ClientId,
    /// The outermost first.
    calls: Vec<Call>,
    began_at: Ms,
    acts_at: Ms,
}

pub struct Crowd {
    pub server: Server,
    pub members: Vec<Member>,
    /// The most that the budget has counted at once.
    pub most_loads: usize,
    waiting: BTreeMap<Ticket, usize>,
    serial: u64,
}

impl Crowd {
    pub fn new(seed: u64, policies: &str, habits: impl IntoIterator<Item = Habit>) -> Self {
        let server = Server::new(seed, policies);
        let member = |(id, habit): (u64, Habit)| Member {
            habit,
            served: 0,
            longest: 0,
            id,
            calls: Vec::new(),
            began_at: 0,
            acts_at: server.now().steady + id * 7 % (habit.rest + 1),
        };
        Self {
            members: (1000..).zip(habits).map(member).collect(),
            server,
            most_loads: 0,
            waiting: BTreeMap::new(),
            serial: 1 << 20,
        }
    }

    /// `neighbour` acts first in each millisecond, and is told how many have passed.
    pub fn run(mut self, seconds: u64, mut neighbour: impl FnMut(&mut Server, Ms)) -> Self {
        for elapsed in 0..seconds * SECOND {
            neighbour(&mut self.server, elapsed);
            for index in 0..self.members.len() {
                if self.members[index].acts_at <= self.server.now().steady {
                    self.act(index);
                }
            }
            self.server.advance();
            while let Some(delivery) = self.server.engine.next_delivery() {
                let index = self.waiting.remove(&delivery.ticket).unwrap();
                self.receive(index, &[delivery.answer]);
            }
            let loads = self.server.engine.totals().activity.loading;
            self.most_loads = self.most_loads.max(loads);
        }
        self
    }

    /// The longest that a read has taken, counting one that has not ended.
    pub fn longest(&self, member: &Member) -> Ms {
        let unfinished =
            (!member.calls.is_empty()).then(|| self.server.now().steady - member.began_at);
        member.longest.max(unfinished.unwrap_or(0))
    }

    fn act(&mut self, index: usize) {
        let (member, now) = (&mut self.members[index], self.server.now().steady);
        let (habit, depth) = (member.habit, member.calls.len() as u8);
        let Some(call) = member.calls.last_mut() else {
            member.began_at = now;
            return self.begin_call(index);
        };
        if call.leases.is_empty() {
            return self.ask(index);
        }
        if depth <= habit.nesting && !std::mem::replace(&mut call.has_nested, true) {
            return self.begin_call(index);
        }
        for (name, token) in call.leases.drain(..) {
            let options = WriteOptions {
                lease: Some(token),
                lag: Some(habit.lag),
                ..WriteOptions::default()
            };
            self.server.write(&name, Some(b"v"), options);
        }
        self.receive(index, &[]);
    }

    fn begin_call(&mut self, index: usize) {
        let habit = self.members[index].habit;
        let count = if let Manner::Batches(_) = habit.manner {
            3
        } else {
            1
        };
        let mut missing: Vec<_> = (0..count)
            .map(|_| format!("p:{}", self.next_serial()))
            .collect();
        if let (Some(key), true) = (habit.key, self.members[index].calls.is_empty()) {
            missing[0] = key.to_owned();
        }
        if let Manner::Refreshes(_) = habit.manner {
            let mut options = WriteOptions::default();
            (options.lifetime.ttl, options.lifetime.stale) = (Some(0), Some(DAY));
            self.server.write(&missing[0], Some(b"old"), options);
        }
        self.members[index].calls.push(Call {
            missing,
            leases: Vec::new(),
            has_nested: false,
        });
        self.ask(index);
    }

    fn ask(&mut self, index: usize) {
        let serial = self.next_serial();
        let member = &mut self.members[index];
        let depth = member.calls.len() as u8 - 1;
        let mut options = ReadOptions {
            depth,
            ..ReadOptions::default()
        };
        // A loader reads on a connection of its own.
        let mut client = member.id * 100 + u64::from(depth);
        let call = member.calls.last_mut().unwrap();
        match member.habit.manner {
            Manner::Blocks(wait) => options.wait = wait,
            Manner::PollsAnew(_) => client = serial,
            Manner::MovesOn(_) => call.missing = vec![format!("p:{serial}")],
            Manner::Batches(_) => options.batch = Some(self.server.engine.new_batch()),
            Manner::Polls(_) | Manner::Refreshes(_) => {}
        }
        let mut answers = Vec::new();
        for name in &call.missing {
            match self.server.get(client, name, &options) {
                Read::Answer(answer) => answers.push(answer),
                Read::Wait(ticket) => {
                    self.waiting.insert(ticket, index);
                    member.acts_at = Ms::MAX;
                    return;
                }
                Read::Inbox | Read::ReadOnly => {
                    unreachable!("this is a primary, and it gave no ticket")
                }
            }
        }
        self.receive(index, &answers);
    }

    /// Takes in the answers for the first of the missing keys, and decides when to act next.
    fn receive(&mut self, index: usize, answers: &[Answer]) {
        let (member, now) = (&mut self.members[index], self.server.now().steady);
        let (call, mut hint) = (member.calls.last_mut().unwrap(), 0);
        let asked: Vec<_> = call.missing.drain(..answers.len()).collect();
        for (name, &answer) in asked.into_iter().zip(answers) {
            match answer {
                Answer::Lease(token) | Answer::Refresh(token) => call.leases.push((name, token)),
                Answer::Hit | Answer::Null(_) => {}
                Answer::Stale => call.missing.push(name),
                Answer::Retry(after, _) => {
                    hint = hint.max(after);
                    call.missing.push(name);
                }
            }
        }
        let pause = match member.habit.manner {
            _ if !call.leases.is_empty() => member.habit.load,
            _ if call.missing.is_empty() => {
                member.calls.pop();
                if member.calls.is_empty() {
                    member.served += 1;
                    member.longest = member.longest.max(now - member.began_at);
                }
                member.habit.rest
            }
            Manner::Blocks(_) => 0,
            Manner::Polls(gap)
            | Manner::PollsAnew(gap)
            | Manner::MovesOn(gap)
            | Manner::Batches(gap)
            | Manner::Refreshes(gap) => gap.max(hint),
        };
        member.acts_at = now + pause;
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}
