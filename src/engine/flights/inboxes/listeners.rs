//! The connections that listen. Each listens to one inbox, from its `LISTEN` until a moment after
//! the reply, so that one which calls again at once never stops.

use super::{InboxId, Inboxes};
use crate::engine::{ids::ClientId, inbox::Listen, time::Ms};

/// How long a listener may take between two calls.
const BETWEEN_CALLS: Ms = 250;

#[derive(Clone, Copy)]
pub struct Listener {
    inbox: InboxId,
    slot: usize,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Blocked(Ms),
    Woken,
    /// It has had its reply. With `missed_news`, the next one is due at once.
    Away {
        until: Ms,
        missed_news: bool,
    },
}

impl State {
    fn deadline(self) -> Option<Ms> {
        match self {
            Self::Blocked(until) | Self::Away { until, .. } => Some(until),
            Self::Woken => None,
        }
    }
}

impl Inboxes {
    /// Says whether the listener must block.
    pub fn listen(&mut self, listen: Listen, now: Ms) -> bool {
        let state = self.listeners.get(&listen.client).map(|old| old.state);
        let missed_news = matches!(state, Some(State::Away { missed_news, .. }) if missed_news);
        let id = self.open(listen.inbox);
        let inbox = &self.all[id];
        // With no time to wait, it still gives the timer one turn to find a lease for it.
        let wait = listen.wait.filter(|&wait| {
            !missed_news && !inbox.has_answers() && (wait > 0 || !inbox.lines.is_empty())
        });
        let listener = Listener {
            inbox: id,
            slot: listen.slot,
            state: wait.map_or(State::Woken, |wait| State::Blocked(now + wait)),
        };
        self.set_listener(listen.client, Some(listener));
        wait.is_some()
    }

    /// With the bytes that wait for it.
    pub fn next_woken(&mut self) -> Option<(ClientId, usize)> {
        let client = self.woken.pop_front()?;
        let inbox = self.listened_by(client).map(|id| &self.all[id]);
        Some((client, inbox.map_or(0, |inbox| inbox.letter_bytes)))
    }

    pub fn drop_listener(&mut self, client: ClientId) {
        self.set_listener(client, None);
    }

    /// Has the listeners that came by one of the `picked` slots reply, with answers or without.
    pub fn alert(&mut self, picked: impl Fn(usize) -> bool) {
        let alerted = (self.listeners.iter()).filter(|(_, listener)| picked(listener.slot));
        for (client, listener) in alerted.map(|(&id, &it)| (id, it)).collect::<Vec<_>>() {
            match listener.state {
                State::Blocked(_) => self.wake(client),
                State::Woken => {}
                State::Away { until, .. } => {
                    let missed_news = true;
                    self.move_on(client, State::Away { until, missed_news });
                }
            }
        }
    }

    /// Ends some of the waits, and of the pauses between calls, that have run out.
    pub fn time_listeners_out(&mut self, most: usize, now: Ms) {
        for _ in 0..most {
            match self.listeners_due.due(now) {
                Some(client) if matches!(self.listeners[&client].state, State::Blocked(_)) => {
                    self.wake(client);
                }
                Some(client) => self.drop_listener(client),
                None => break,
            }
        }
    }

    pub(super) fn listened_by(&self, client: ClientId) -> Option<InboxId> {
        Some(self.listeners.get(&client)?.inbox)
    }

    pub(super) fn has_replied(&mut self, client: ClientId, now: Ms) {
        let (until, missed_news) = (now + BETWEEN_CALLS, false);
        self.move_on(client, State::Away { until, missed_news });
    }

    pub(super) fn blocked_listeners(&self) -> impl Iterator<Item = ClientId> {
        let listeners = self.listeners.iter();
        listeners.filter_map(|(&id, it)| matches!(it.state, State::Blocked(_)).then_some(id))
    }

    pub(super) fn wake(&mut self, client: ClientId) {
        self.woken.push_back(client);
        self.move_on(client, State::Woken);
    }

    fn move_on(&mut self, client: ClientId, state: State) {
        if let Some(&listener) = self.listeners.get(&client) {
            self.set_listener(client, Some(Listener { state, ..listener }));
        }
    }

    fn set_listener(&mut self, client: ClientId, new: Option<Listener>) {
        let old = match new {
            Some(new) => self.listeners.insert(client, new),
            None => self.listeners.remove(&client),
        };
        if let Some(old) = old {
            (old.state.deadline()).inspect(|&at| self.listeners_due.set(at, client, false));
            let inbox = &mut self.all[old.inbox];
            inbox.listeners.retain(|&other| other != client);
            inbox.blocked.retain(|&other| other != client);
            inbox.is_woken &= old.state != State::Woken;
        }
        if let Some(new) = new {
            (new.state.deadline()).inspect(|&at| self.listeners_due.set(at, client, true));
            let inbox = &mut self.all[new.inbox];
            inbox.listeners.push(client);
            inbox
                .blocked
                .extend(matches!(new.state, State::Blocked(_)).then_some(client));
            inbox.is_woken |= new.state == State::Woken;
        }
        for listener in old.into_iter().chain(new) {
            self.refile(listener.inbox);
        }
    }
}
