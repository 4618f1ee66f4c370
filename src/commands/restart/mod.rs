//! Whether the entries that the server loads can be trusted.
//!
//! A snapshot lacks the invalidations made after it. So its entries count as purged, unless the run
//! that wrote it left proof that it holds them all. A replica leaves none: its primary may have gone
//! on without it, and it trusts its entries again as soon as it has synced.

mod proof;

use std::{
    io,
    path::{self, PathBuf},
};

use self::proof::{Claim, Files};
use crate::{
    engine::purges::{Purge, Scope},
    host::{self, Event, LogLevel, Server, ServerInfo, Source},
};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum AfterCrash {
    #[default]
    Reload,
    Stale,
    Keep,
}

impl AfterCrash {
    pub const ALL: [Self; 3] = [Self::Reload, Self::Stale, Self::Keep];
}

/// Its path, and its lines.
type Proof = (PathBuf, String);

#[derive(Default)]
pub struct Restart {
    pub after_crash: AfterCrash,
    /// What the last run vouched for, until this one is under way.
    proven: Option<Vec<Source>>,
    is_load_doubted: bool,
    /// While this process writes a snapshot: the one that it replaces, if there is one.
    replacing: Option<Option<Proof>>,
    /// The snapshot that this process has written, until something happens that the server does not
    /// count as a change.
    saved: Option<Proof>,
    /// Known until the configuration changes. `None` within, unless each write is synced at once.
    synced_log: Option<Option<Files>>,
    /// What this run has left so far.
    standing: Option<Proof>,
    has_warned: bool,
}

impl Restart {
    /// As the module loads.
    pub fn take_proof(&mut self, server: &Server) {
        self.proven = Some(Files::of(server).take_proof().unwrap_or_default());
    }

    pub fn evicted(&mut self) {
        self.saved = None;
    }

    /// The server's files lack a purge, until its record is written again.
    pub fn lost_record(&mut self) {
        self.leave(None);
    }

    /// `is_complete` says that this is a primary whose keyspace has the record of every purge.
    pub fn on_event(&mut self, server: &Server, event: Event, is_complete: bool) {
        match event {
            Event::Saving { is_snapshot } => self.replacing = is_snapshot.then(|| snapshot(server)),
            Event::Saved => {
                // Without `CONFIG`, the file that we look at may not be the one that was written.
                if let Some(old) = self.replacing.take() {
                    self.saved = snapshot(server).filter(|new| Some(new) != old.as_ref());
                }
            }
            Event::Loading(source) => {
                self.is_load_doubted = match (source, &self.proven) {
                    (Source::Primary, _) | (Source::AppendOnlyFile, None) => false,
                    (Source::Snapshot, _) if self.is_snapshot_current(server) => false,
                    (_, proven) => !proven.as_ref().is_some_and(|it| it.contains(&source)),
                };
                self.saved = None;
            }
            Event::Configured | Event::RoleChanged { .. } => {
                self.synced_log = None;
                if self.standing.is_some() || is_complete {
                    self.vouch_for_log(server, server.flags().is_primary());
                }
            }
            Event::Cron => {
                self.proven = None;
                // A purge's record is synced before its reply, like any write.
                if is_complete {
                    self.vouch_for_log(server, true);
                }
            }
            Event::ShuttingDown if is_complete => {
                let claims = [
                    self.is_snapshot_current(server).then_some(Claim::Snapshot),
                    is_log_sound().then_some(Claim::ClosedLog),
                ];
                let proof = describe(&Files::of(server), claims.into_iter().flatten());
                self.leave(proof);
            }
            _ => {}
        }
    }

    /// At the end of a load: the purges that it calls for.
    pub fn distrusted(&mut self, server: &Server, has_entries: bool) -> Vec<Purge> {
        if !(std::mem::take(&mut self.is_load_doubted) && has_entries) {
            return Vec::new();
        }
        let verdict = match self.after_crash {
            AfterCrash::Reload => "treats them as purged (guard.after-crash reload)",
            AfterCrash::Stale => "treats them as stale (guard.after-crash stale)",
            AfterCrash::Keep => "keeps them, so old values may be served (guard.after-crash keep)",
        };
        host::log(
            LogLevel::Warning,
            &format!(
                "Guard has no proof that the files just loaded hold every invalidation of their entries, as after a crash. It {verdict}. A replica trusts them again once it has synced."
            ),
        );
        let is_soft = self.after_crash == AfterCrash::Stale;
        let scope = Scope::Restored;
        let databases = server.databases_in_use().into_iter();
        let doubted = databases.filter(|_| self.after_crash != AfterCrash::Keep);
        doubted
            .map(|db| Purge {
                db,
                scope: scope.clone(),
                is_soft,
            })
            .collect()
    }

    fn is_snapshot_current(&self, server: &Server) -> bool {
        let persistence = ServerInfo::section(c"persistence");
        self.saved.is_some()
            && self.saved == snapshot(server)
            && persistence.field("rdb_changes_since_last_save") == Some("0")
    }

    fn vouch_for_log(&mut self, server: &Server, is_primary: bool) {
        let is = |setting, value: &str| {
            (server.setting(setting)).is_some_and(|it| it.as_ref() == value.as_bytes())
        };
        let files = self.synced_log.get_or_insert_with(|| {
            let is_synced = is("appendonly", "yes")
                && is("appendfsync", "always")
                && is("no-appendfsync-on-rewrite", "no");
            is_synced.then(|| Files::of(server))
        });
        // Until its first rewrite has ended, a log that was just turned on lacks the older keys.
        let is_whole = |_: &&Files| is_primary && (self.standing.is_some() || is_log_sound());
        let proof = (files.as_ref().filter(is_whole))
            .and_then(|files| describe(files, [Claim::GrowingLog]));
        self.leave(proof);
    }

    fn leave(&mut self, proof: Option<Proof>) {
        if proof == self.standing {
            return;
        }
        let old = std::mem::replace(&mut self.standing, proof);
        let outcome = match (&old, &self.standing) {
            (_, Some((path, lines))) => proof::write(path, lines),
            (Some((path, _)), None) => proof::remove(path),
            (None, None) => Ok(()),
        };
        if let Err(error) = outcome
            && error.kind() != io::ErrorKind::NotFound
            && !std::mem::replace(&mut self.has_warned, true)
        {
            let warning = format!("Guard cannot keep its .guard file beside the snapshot: {error}");
            host::log(LogLevel::Warning, &warning);
        }
    }
}

fn snapshot(server: &Server) -> Option<Proof> {
    describe(&Files::of(server), [Claim::Snapshot])
}

fn describe(files: &Files, claims: impl IntoIterator<Item = Claim>) -> Option<Proof> {
    let lines: String = claims
        .into_iter()
        .filter_map(|claim| files.describe(claim).ok())
        .collect();
    let path = path::absolute(&files.proof).ok()?;
    (!lines.is_empty()).then_some((path, lines))
}

/// The append-only file is on, has had every write, and does not await a rewrite.
fn is_log_sound() -> bool {
    let persistence = ServerInfo::section(c"persistence");
    [
        ("aof_enabled", "1"),
        ("aof_last_write_status", "ok"),
        ("aof_rewrite_in_progress", "0"),
        ("aof_rewrite_scheduled", "0"),
        ("aof_last_bgrewrite_status", "ok"),
    ]
    .iter()
    .all(|&(name, value)| persistence.field(name) == Some(value))
}
