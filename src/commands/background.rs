//! All that happens between commands: server events, and the one timer.

use super::{
    Guard,
    keyspace::{self, AnyKey},
    memory,
    waiting::ask_again,
};
use crate::{
    engine::{
        Ms,
        gates::{Opened, gate::OpenReason},
    },
    host::{self, Arg, Event, KeyEvent, LogLevel, Server, Source, Timer},
    syntax::Quoted,
};

/// The clocks may drift this far apart before it counts as a step back of the wall clock.
const STEP: Ms = 10;

pub struct Alarm {
    due: Ms,
    /// The server goes by this.
    due_by_wall: Ms,
    timer: Timer,
}

impl Guard {
    pub(super) fn on_event(&mut self, server: &mut Server, event: Event) {
        let is_complete = self.leads() && self.purging.records.are_current(&self.engine);
        self.restart.on_event(server, event, is_complete);
        // These also come in a forked child, which must set no timer.
        if matches!(event, Event::Saving { .. } | Event::Saved) {
            return;
        }
        let now = self.now();
        match event {
            Event::Timer => self.tick(server),
            Event::Cron => {
                self.engine.tidy(now);
                self.poll_slots(server, now.steady);
                let has_slipped =
                    |alarm: &mut Alarm| alarm.due_by_wall > now.wall_at(alarm.due) + STEP;
                if let Some(alarm) = self.alarm.take_if(has_slipped) {
                    self.set_alarm(server, alarm.due, Some(alarm));
                }
            }
            Event::Configured => memory::update(&mut self.engine.limits),
            Event::Disconnected(client) => self.engine.disconnect(client, now),
            Event::Unblocked { id, owed_reply } if self.end_listen(server, id, owed_reply) => {}
            Event::Unblocked { id, owed_reply } => {
                if let Some(ticket) = self.waiting.remove(id) {
                    self.engine.cancel(ticket, now);
                }
                if owed_reply {
                    ask_again(server.reply());
                }
            }
            Event::RoleChanged { promoted } => {
                self.reset();
                self.watch_keys(server);
                self.purging.set_role(promoted, &mut self.engine);
                if promoted {
                    self.engine.gates.promoted(now.steady);
                }
            }
            Event::Synced => self.purging.synced(&mut self.engine),
            Event::Loading(source) => {
                self.reset();
                if source == Source::AppendOnlyFile {
                    self.watch_keys(server);
                }
                self.purging.begin_load();
            }
            Event::Replacing => {
                self.engine.flushed(None);
                self.begin_survey();
            }
            Event::Loaded => {
                self.reset();
                if let Some(cluster) = &mut self.cluster {
                    cluster.forget_imports();
                }
                self.end_load(server);
            }
            Event::Flushing(db) => self.engine.flushed(db),
            Event::SwapDb(first, second) => {
                self.engine.swap_databases(first, second);
                self.purging.swap_databases(first, second);
            }
            Event::SlotsMoving { outward, starts } => self.on_atomic_migration(outward, starts),
            Event::Saving { .. } | Event::Saved | Event::ShuttingDown => {}
        }
    }

    #[inline]
    pub(super) fn on_key_event(&mut self, server: &mut Server, event: KeyEvent, name: &Arg) {
        if event == KeyEvent::Evicted
            && let Ok(key) = keyspace::key(server, name)
        {
            let now = self.now();
            self.engine.evicted(key, now);
            self.restart.evicted();
        }
        if event == KeyEvent::Arrived {
            self.confirm_arrival(server, name.as_ref());
        }
        self.follow_key(server, event, name);
    }

    fn reset(&mut self) {
        let now = self.now();
        self.engine.reset(OpenReason::Role, now);
        self.follower_records.reset();
        self.distrust_slots(true);
    }

    /// Follows up on a change to the engine: logs what it has to say, and sets the timer.
    pub(super) fn schedule(&mut self, server: &Server) {
        self.listeners.wake(&mut self.engine);
        while let Some(opened) = self.engine.gates.next_opened() {
            log_opened(&opened);
        }
        let (now, may_write) = (self.now(), || !server.writes_paused());
        if (self.alarm.as_ref()).is_some_and(|alarm| alarm.due <= now.steady) {
            return;
        }
        let is_purging =
            (self.cluster.as_ref()).is_some_and(|cluster| cluster.stranded.is_purging());
        let due = match is_purging && may_write() {
            true => Some(now.steady),
            false => self.engine.next_tick(may_write, now),
        };
        let due = due
            .into_iter()
            .chain(self.next_sweep(may_write, now.steady))
            .min();
        let is_late = |alarm: &mut Alarm| due.is_some_and(|due| due < alarm.due);
        let late = self.alarm.take_if(is_late);
        if let (Some(due), None) = (due, &self.alarm) {
            self.set_alarm(server, due, late);
        }
    }

    fn set_alarm(&mut self, server: &Server, due: Ms, replaced: Option<Alarm>) {
        if let Some(alarm) = replaced {
            server.stop_timer(alarm.timer);
        }
        let now = host::steady_time();
        let due = due.max(now);
        let timer = server.start_timer::<Self>(due - now);
        self.alarm = Some(Alarm {
            due,
            due_by_wall: self.now().wall_at(due),
            timer,
        });
    }

    fn tick(&mut self, server: &mut Server) {
        let now = self.now();
        let due = self.alarm.take().map_or(now.steady, |alarm| alarm.due);
        let answers = self.waiting.allowance(due, now.steady);
        self.listeners.allowance = answers;
        self.confirm_slots(server);
        if let Some(cluster) = self.cluster.as_mut().filter(|_| !server.writes_paused()) {
            cluster.stranded.purge_some(server);
        }
        self.sweep(server);
        let keys = &mut AnyKey::new(server, &self.engine, &self.cluster);
        self.engine.tick(keys, answers, now);
        self.waiting.deliver(&mut self.engine, answers, now);
    }
}

fn log_opened(opened: &Opened) {
    let gate = format!(
        "Guard's gate {} in database {} is open ({})",
        Quoted(&opened.prefix),
        opened.db,
        opened.reason.name()
    );
    match &opened.reason {
        OpenReason::Audit(key) => host::log(
            LogLevel::Warning,
            &format!(
                "{gate}: it rejected {}, which exists. Some writer does not call GUARD.DEL.",
                Quoted(key)
            ),
        ),
        _ => host::log(
            LogLevel::Notice,
            &format!("{gate}: it rejects nothing until it is built again."),
        ),
    }
}
