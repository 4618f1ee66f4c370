//! Joins the engine to the server. Each command parses its arguments, reads the key, asks the
//! engine, applies the effect and replies.

mod background;
mod cluster;
mod gate;
mod inspect;
mod keyspace;
mod policy;
mod read;
mod replies;
mod settings;
mod table;
mod tree;
mod usage;
mod write;

use std::rc::Rc;

use self::{background::Waiting, cluster::Cluster, replies::Replies};
use crate::{
    engine::{Engine, Ms, gate::OpenReason},
    host::{self, Arg, Command, Event, Global, Info, Module, Server, Setting, Timer},
    syntax::{Error, Result, options},
};

static GUARD: Global<Guard> = Global::empty();

pub struct Guard {
    engine: Engine,
    /// Shared with answers that the server has yet to send.
    replies: Rc<Replies>,
    waiting: Waiting,
    /// The one timer, and when it fires.
    timer: Option<(Ms, Timer)>,
    /// `None` outside a cluster.
    cluster: Option<Box<Cluster>>,
}

/// A command that returns an error has changed nothing and sent no reply.
type Run = fn(&mut Guard, &mut Server, &[Arg]) -> Result<()>;

impl Module for Guard {
    type Run = Run;

    const COMMANDS: &'static [Command<Run>] = table::COMMANDS;
    const SETTINGS: &'static [Setting] = settings::SETTINGS;

    fn load(server: &Server) {
        GUARD.set(Some(Self {
            engine: Engine::new(host::random_seed(), gate::memory_limit, host::time()),
            replies: Rc::new(Replies::new(server)),
            waiting: Waiting::default(),
            timer: None,
            cluster: server.flags().is_cluster().then(Box::default),
        }));
    }

    fn unload() {
        GUARD.set(None);
    }

    #[inline(always)]
    fn command(command: &Command<Run>, server: &mut Server, args: &[Arg]) {
        let outcome = usage::check_arity(command, args).and_then(|()| match GUARD.lock() {
            Some(mut guard) => (command.run)(&mut guard, server, args),
            None => Err(Error::new("a Guard command cannot run inside another")),
        });
        if let Err(Error(message)) = outcome {
            server.reply().error(&message);
        }
    }

    fn counted_keys(args: &[Arg]) -> usize {
        options::mget(args).map_or(0, |(keys, _)| keys.len())
    }

    fn event(server: &mut Server, event: Event) {
        if let Some(mut guard) = GUARD.lock() {
            guard.on_event(server, event);
        }
    }

    fn cluster_command(args: [&[u8]; 3]) {
        if let Some(mut guard) = GUARD.lock()
            && let Some(cluster) = &mut guard.cluster
        {
            cluster.doubt.suspect(args, host::time());
        }
    }

    fn info(info: &mut Info) {
        if let Some(guard) = GUARD.lock() {
            inspect::info(&guard.engine, info);
        }
    }

    fn recover() {
        if let Some(mut guard) = GUARD.lock() {
            guard.engine.reset(OpenReason::Fault, host::time());
            guard.waiting.dismiss_all();
        }
    }
}
