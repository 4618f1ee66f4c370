//! Joins the engine to the server. Each command parses its arguments, reads the key, asks the
//! engine, applies the effect and replies.

mod background;
mod cluster;
mod disk;
mod followers;
mod gate;
mod home;
mod inbox;
mod inspect;
mod keyspace;
mod memory;
mod policy;
mod purges;
mod read;
mod replies;
mod restart;
mod settings;
mod table;
mod tree;
mod usage;
mod waiting;
mod write;

use self::{
    background::Alarm, cluster::Cluster, home::Home, inbox::Listeners, purges::Purging,
    restart::Restart, waiting::Waiting,
};
use crate::{
    engine::{Engine, Ms, Now, gates::gate::OpenReason},
    host::{self, Arg, Command, Event, Global, Info, KeyEvent, Module, Server, Setting},
    syntax::{Error, Result, options},
};

static GUARD: Global<Guard> = Global::empty();

pub struct Guard {
    engine: Engine,
    home: Box<Home>,
    waiting: Waiting,
    listeners: Listeners,
    purging: Box<Purging>,
    follower_records: followers::Records,
    restart: Box<Restart>,
    alarm: Option<Alarm>,
    /// `None` outside a cluster.
    cluster: Option<Box<Cluster>>,
    /// The steady time of the running callback, once it has asked.
    steady: Option<Ms>,
}

impl Guard {
    /// Runs one callback. Whatever could move a deadline needs `now`, so a callback that has asked
    /// for that is followed by setting the timer. A hit does neither.
    #[inline(always)]
    fn enter<T>(server: &mut Server, work: impl FnOnce(&mut Self, &mut Server) -> T) -> Option<T> {
        let mut guard = GUARD.lock()?;
        let outcome = work(&mut guard, server);
        if guard.steady.is_some() {
            guard.schedule(server);
            guard.steady = None;
        }
        Some(outcome)
    }

    fn now(&mut self) -> Now {
        self.now_at(host::command_time())
    }

    /// For a command that has read the wall clock already.
    #[inline]
    fn now_at(&mut self, wall: Ms) -> Now {
        let steady = *self.steady.get_or_insert_with(host::steady_time);
        Now { steady, wall }
    }
}

/// For the callbacks that have no context with which to set a timer.
fn clocks() -> Now {
    Now {
        steady: host::steady_time(),
        wall: host::command_time(),
    }
}

/// A command that returns an error has changed nothing and sent no reply.
type Run = fn(&mut Guard, &mut Server, &[Arg]) -> Result<()>;

impl Module for Guard {
    type Run = Run;

    const COMMANDS: &'static [Command<Run>] = table::COMMANDS;
    const SETTINGS: &'static [Setting] = settings::SETTINGS;

    fn load(server: &Server) {
        let mut engine = Engine::new(host::random_seed(), memory::limit, clocks());
        memory::update(&mut engine.limits);
        GUARD.set(Some(Self {
            engine,
            home: Box::default(),
            waiting: Waiting::default(),
            listeners: Listeners::default(),
            purging: Box::new(Purging::new(server)),
            follower_records: followers::Records::default(),
            restart: Box::default(),
            alarm: None,
            cluster: server.flags().is_cluster().then(Box::default),
            steady: None,
        }));
    }

    fn start() -> std::result::Result<(), String> {
        let started = GUARD
            .lock()
            .map_or(Ok(()), |mut guard| policy::start(&mut guard));
        started.map_err(|error| error.message().to_owned())
    }

    fn begin(server: &Server) {
        if let Some(mut guard) = GUARD.lock() {
            guard.restart.take_proof(server);
            let has_keys = !server.databases_in_use().is_empty();
            if has_keys {
                guard.begin_survey();
            }
            if has_keys || guard.cluster.is_some() || !guard.leads() {
                guard.watch_keys(server);
            }
        }
    }

    fn unload() {
        GUARD.set(None);
    }

    #[inline(always)]
    fn command(command: &Command<Run>, server: &mut Server, args: &[Arg]) {
        let outcome = usage::check_arity(command, args).and_then(|()| {
            Self::enter(server, |guard, server| (command.run)(guard, server, args))
                .unwrap_or_else(|| Err(Error::new("a Guard command cannot run inside another")))
        });
        if let Err(Error(message)) = outcome {
            server.reply().error(&message);
        }
    }

    fn counted_keys(args: &[Arg]) -> usize {
        options::mget(args).map_or(0, |(keys, ..)| keys.len())
    }

    fn event(server: &mut Server, event: Event) {
        Self::enter(server, |guard, server| guard.on_event(server, event));
    }

    fn key_event(server: &mut Server, event: KeyEvent, name: &Arg) {
        Self::enter(server, |guard, server| {
            guard.on_key_event(server, event, name)
        });
    }

    fn cluster_command(args: [&[u8]; 3]) {
        if let Some(mut guard) = GUARD.lock()
            && let Some(cluster) = &mut guard.cluster
        {
            cluster.doubt.suspect(args, host::steady_time());
        }
    }

    fn message(server: &mut Server, message: &[u8]) {
        Self::enter(server, |guard, server| guard.on_message(server, message));
    }

    fn info(info: &mut Info) {
        if let Some(guard) = GUARD.lock() {
            inspect::info(&guard.engine, info);
            info.field("ignored_policy_lines", guard.home.ignored_lines);
        }
    }

    fn recover() {
        if let Some(mut guard) = GUARD.lock() {
            guard.steady = None;
            guard.engine.reset(OpenReason::Fault, clocks());
            guard.follower_records.reset();
            guard.begin_survey();
            guard.waiting.dismiss_all();
            guard.listeners.wake_all();
        }
    }
}
