//! `GUARD.LISTEN`, and the connections that are blocked in it.
//!
//! A woken listener collects its answers only when the server asks for its reply, at the end of
//! the same turn of the event loop. So all the fills of that turn share one reply, and nothing
//! leaves an inbox for a connection that has closed meanwhile.

use foldhash::HashMap;

use super::{Guard, keyspace::key_name, replies, waiting::weight};
use crate::{
    engine::{
        ClientId, Engine,
        inbox::{InboxName, Listen, Notice},
        slots::slot_of,
    },
    host::{Arg, Blocked, BlockedId, Reply, Server},
    syntax::{Error, Result, options},
};

#[derive(Default)]
pub struct Listeners {
    blocked: HashMap<ClientId, Blocked>,
    /// Until each has its reply, woken or not.
    clients: HashMap<BlockedId, ClientId>,
    /// How many more may be woken before the timer has run, as blocked readers are paced.
    pub allowance: usize,
}

impl Listeners {
    pub fn wake(&mut self, engine: &mut Engine) {
        while self.allowance > 0
            && let Some((client, bytes)) = engine.next_woken()
        {
            self.allowance = self.allowance.saturating_sub(weight(bytes));
            if let Some(listener) = self.blocked.remove(&client) {
                reply_soon(listener);
            }
        }
    }

    pub fn wake_all(&mut self) {
        self.blocked.drain().for_each(|(_, it)| reply_soon(it));
    }
}

fn reply_soon(listener: Blocked) {
    let id = listener.id();
    listener.answer(move |server| {
        Guard::enter(server, |guard, server| guard.end_listen(server, id, true));
    });
}

pub fn listen(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    let key = key_name(&args[0])?;
    let (name, wait) = options::listen(&args[1..])?;
    guard.redirect(server, key)?;
    if !server.flags().is_primary() {
        return Err(Error(
            "READONLY an inbox is on the primary, not on a replica".to_owned(),
        ));
    }
    let user = (server.user())
        .ok_or_else(|| Error::new("an inbox belongs to a user, and this caller has none"))?;
    let (user, client) = (user.as_ref(), server.client());
    let listen = Listen {
        inbox: InboxName { user, name },
        client,
        slot: slot_of(key),
        wait: server.may_block().then_some(wait),
    };
    let now = guard.now();
    if guard.engine.listen(listen, now) {
        let blocked = server.block::<Guard>();
        guard.listeners.clients.insert(blocked.id(), client);
        guard.listeners.blocked.insert(client, blocked);
    } else {
        guard.send_notices(server, client);
    }
    Ok(())
}

impl Guard {
    /// Lets go of a blocked client, and says whether it was a listener.
    pub(super) fn end_listen(&mut self, server: &Server, id: BlockedId, owed_reply: bool) -> bool {
        let Some(client) = self.listeners.clients.remove(&id) else {
            return false;
        };
        if let Some(blocked) = self.listeners.blocked.remove(&client) {
            blocked.answer(|_| {});
        }
        match owed_reply {
            true => self.send_notices(server, client),
            false => self.engine.stop_listening(client),
        }
        true
    }

    fn send_notices(&mut self, server: &Server, client: ClientId) {
        let now = self.now();
        let notices = (self.engine).collect(client, |key| server.may_read(key), now);
        let reply = server.reply().array(2).bytes(node_text(&self.engine));
        reply.array(notices.len());
        notices.iter().for_each(|notice| send(reply, notice));
    }
}

fn send(reply: Reply, notice: &Notice) {
    reply.array(3).bytes(&notice.key);
    replies::awaited(reply, notice.answer, &notice.value, notice.with_ttl);
    reply.array(notice.tickets.len());
    notice.tickets.iter().for_each(|it| _ = reply.bytes(it));
}

/// The reply to a read whose answer will come through its inbox.
pub fn wait(reply: Reply, engine: &Engine) {
    reply.array(2).status(c"wait").bytes(node_text(engine));
}

fn node_text(engine: &Engine) -> String {
    format!("{:016x}", engine.node())
}
