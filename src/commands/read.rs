//! `GUARD.GET`, `MGET` and `PEEK`.

use std::cell::OnceCell;

use foldhash::HashMap;

use super::{
    Guard, inbox,
    keyspace::{self, apply_to, check, key_name, see},
    replies,
};
use crate::{
    engine::{
        Key, Ms, Now,
        answer::{Answer, RetryReason},
        entry::{Effect, Found, State},
        inbox::{Call, InboxName},
        read::{Read, ReadOptions, Reader},
    },
    host::{self, Arg, Owned, Server},
    syntax::{
        Error, Quoted, Result,
        options::{self, Inbox},
    },
};

// A batch must not stall the server. Its keys past either limit are told to ask again.
const LEASES_PER_BATCH: usize = 3000;
const KEY_BYTES_PER_BATCH: usize = 2 << 20;

/// A key as a reader found it.
struct Lookup<'a> {
    arg: &'a Arg,
    name: &'a [u8],
    found: Found,
    value: &'a [u8],
}

/// What all the keys of one command share.
struct Asking<'a> {
    options: ReadOptions,
    inbox: Option<Inbox<'a>>,
    /// Looked up only once a key needs it, which a hit seldom does.
    user: OnceCell<Option<Owned>>,
    steady: OnceCell<Ms>,
    wall: Ms,
}

impl<'a> Asking<'a> {
    #[inline(always)]
    fn new(options: ReadOptions, inbox: Option<Inbox<'a>>) -> Self {
        Self {
            options,
            inbox,
            user: OnceCell::new(),
            steady: OnceCell::new(),
            wall: host::command_time(),
        }
    }

    fn call(&self, server: &Server) -> Option<Call<'_>> {
        let Inbox { name, ticket } = self.inbox?;
        let user = self.user.get_or_init(|| server.user()).as_ref()?.as_ref();
        Some(Call {
            inbox: InboxName { user, name },
            ticket,
            with_ttl: self.options.with_ttl,
        })
    }
}

pub fn get(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    let (options, inbox) = options::get(&args[1..])?;
    let asking = Asking::new(options, inbox);
    let wall = asking.wall;
    let lookup = guard.look_up(server, &args[0], key_name(&args[0])?, wall)?;
    let (read, effect) = match guard.known(server, &lookup, &asking) {
        Some(Read::Answer(answer)) => {
            guard.send(server, answer, &lookup, &options, wall);
            return Ok(());
        }
        Some(read) => (read, Effect::None),
        None => guard.miss(server, &lookup, &asking, true),
    };
    match read {
        Read::Answer(answer) => guard.send(server, answer, &lookup, &options, wall),
        Read::Wait(ticket) => guard.waiting.add(ticket, server.block::<Guard>(), options),
        Read::Inbox => inbox::wait(server.reply(), &guard.engine),
        Read::ReadOnly => return Err(read_only(lookup.name)),
    }
    apply_to(server, &args[0], effect, guard.engine.limits.eviction);
    Ok(())
}

pub fn mget(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    let (keys, mut options, inbox) = options::mget(args)?;
    options.batch = Some(guard.engine.new_batch());
    let asking = Asking::new(options, inbox);
    let wall = asking.wall;

    // Every key is checked before any is leased, so that an error changes nothing.
    let mut lookups = Vec::with_capacity(keys.len());
    let mut key_bytes = 0;
    for arg in keys {
        let name = key_name(arg)?;
        key_bytes += name.len();
        if key_bytes <= KEY_BYTES_PER_BATCH {
            let lookup = guard.look_up(server, arg, name, wall)?;
            // Starts fetching the rest of a short value from memory, well before it is copied.
            std::hint::black_box([lookup.value.get(64).copied(), lookup.value.last().copied()]);
            lookups.push(lookup);
        }
    }
    let unusable = lookups
        .iter()
        .find(|lookup| lookup.found.state(wall) == State::Unusable);
    if let Some(lookup) = unusable.filter(|_| !server.flags().is_primary()) {
        return Err(read_only(lookup.name));
    }

    // Writes wait until the values, which are read in place, have been sent.
    let (mut effects, mut leases) = (Vec::new(), 0);
    let mut placeholders: HashMap<&[u8], Found> = HashMap::default();
    server.reply().array(keys.len());
    for (position, lookup) in lookups.iter_mut().enumerate() {
        let read = guard.known(server, lookup, &asking).unwrap_or_else(|| {
            // A key that is named twice must meet its own placeholder.
            lookup.found = *placeholders.get(lookup.name).unwrap_or(&lookup.found);
            let may_lease = leases < LEASES_PER_BATCH;
            let (read, effect) = guard.miss(server, lookup, &asking, may_lease);
            // Looking for room costs as much when there is none.
            leases += usize::from(matches!(
                read,
                Read::Inbox
                    | Read::Answer(
                        Answer::Lease(_)
                            | Answer::Refresh(_)
                            | Answer::Retry(_, RetryReason::Limit)
                    )
            ));
            if let Effect::Store(header, _) = effect {
                placeholders.insert(lookup.name, Found::Entry(header));
            }
            effects.extend((effect != Effect::None).then_some((position, effect)));
            read
        });
        match read {
            Read::Answer(answer) => guard.send(server, answer, lookup, &options, wall),
            Read::Inbox => inbox::wait(server.reply(), &guard.engine),
            _ => unreachable!("a batch never blocks, and a replica has been refused"),
        }
    }
    for arg in &keys[lookups.len()..] {
        let answer = guard.engine.put_off(arg.as_ref());
        replies::answer(server.reply(), answer, &[], None);
    }
    for (position, effect) in effects {
        apply_to(
            server,
            &keys[position],
            effect,
            guard.engine.limits.eviction,
        );
    }
    Ok(())
}

pub fn peek(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    let key = keyspace::key(server, &args[0])?;
    let wall = host::command_time();
    let lookup = guard.look_up(server, &args[0], key.name, wall)?;
    let now = guard.now_at(wall);
    match guard.engine.peek(key, &lookup.found, now) {
        Some(answer) => replies::answer(server.reply(), answer, lookup.value, None),
        None => _ = server.reply().array(1).status(c"miss"),
    }
    Ok(())
}

impl Guard {
    #[inline(always)]
    fn look_up<'a>(
        &mut self,
        server: &'a Server,
        arg: &'a Arg,
        name: &'a [u8],
        wall: Ms,
    ) -> Result<Lookup<'a>> {
        let trusted = self.confirm_slot(server, name);
        let (mut found, value) = see(
            &mut self.engine,
            || Key {
                db: server.db(),
                name,
            },
            server.read(arg),
        );
        check(name, &found)?;
        if !trusted && found.generation().is_some() && found.state(wall) != State::Unusable {
            found = Found::Damaged;
        }
        Ok(Lookup {
            arg,
            name,
            found,
            value,
        })
    }

    /// Answers a repeat of a read that waits, or a hit.
    #[inline(always)]
    fn known(&mut self, server: &Server, lookup: &Lookup, asking: &Asking) -> Option<Read> {
        if let Some(Inbox { name, ticket }) = asking.inbox
            && self.engine.may_be_repeat(name, ticket)
            && let Some(read) = self.repeat(server, lookup, asking)
        {
            return Some(read);
        }
        let hit = self.engine.hit(lookup.name, &lookup.found, asking.wall);
        hit.map(Read::Answer)
    }

    fn repeat(&mut self, server: &Server, lookup: &Lookup, asking: &Asking) -> Option<Read> {
        let key = Key {
            db: server.db(),
            name: lookup.name,
        };
        let (call, now) = (asking.call(server)?, self.now_at(asking.wall));
        (self.engine).repeat(call, server.client(), key, &lookup.found, now)
    }

    #[inline]
    fn miss(
        &mut self,
        server: &Server,
        lookup: &Lookup,
        asking: &Asking,
        may_lease: bool,
    ) -> (Read, Effect) {
        let options = &asking.options;
        let key = Key {
            db: server.db(),
            name: lookup.name,
        };
        let read_clock = || *asking.steady.get_or_init(host::steady_time);
        let now = Now {
            steady: self.steady.unwrap_or_else(read_clock),
            wall: asking.wall,
        };
        let reader = || {
            // Only now: a rejection moves no deadline, and so need not set the timer.
            self.steady = Some(now.steady);
            Reader {
                client: server.client(),
                on_primary: server.flags().is_primary(),
                may_block: options.wait > 0 && asking.inbox.is_none() && server.may_block(),
                call: asking.call(server),
                may_lease,
            }
        };
        self.engine.miss(key, &lookup.found, options, reader, now)
    }

    #[inline(always)]
    fn send(
        &self,
        server: &Server,
        answer: Answer,
        lookup: &Lookup,
        options: &ReadOptions,
        wall: Ms,
    ) {
        if options.bare && answer == Answer::Hit {
            server.reply().bytes(lookup.value);
            return;
        }
        let ttl = (options.with_ttl && answer == Answer::Hit).then(|| {
            self.engine.local_ttl(
                lookup.name,
                &lookup.found,
                || server.expiry(lookup.arg),
                wall,
            )
        });
        replies::answer(server.reply(), answer, lookup.value, ttl);
    }
}

#[cold]
fn read_only(name: &[u8]) -> Error {
    Error(format!(
        "READONLY key {} is not cached on this replica; only the primary gives leases",
        Quoted(name)
    ))
}
