//! The stream of writes that replicas and the AOF follow.
//!
//! The server builds each command that a module replicates, even if it then has nowhere to send it,
//! and that is a quarter of a write's cost. So while nothing follows, a command only has itself
//! counted as a change.
//!
//! No event says that a replica has asked to sync. But whatever follows the stream starts from a
//! snapshot, and the fork or the save that makes one has an event. Until then the backlog may
//! gather Guard's own commands, at offsets from which nobody can resume.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Server, ServerInfo};

static MAY_BE_FOLLOWED: AtomicBool = AtomicBool::new(true);
static IS_IN_DOUBT: AtomicBool = AtomicBool::new(true);

/// Something has happened that may give the stream a follower.
pub(super) fn doubt() {
    MAY_BE_FOLLOWED.store(true, Relaxed);
    IS_IN_DOUBT.store(true, Relaxed);
}

/// Between commands, once what raised the doubt has taken effect.
pub(super) fn settle_doubt(server: &Server) {
    if IS_IN_DOUBT.swap(false, Relaxed) {
        let (flags, info) = (server.flags(), ServerInfo::section(c"replication"));
        // A slot's migration follows the stream too.
        let is_alone = !flags.is_cluster()
            && flags.is_primary()
            && !flags.has_aof()
            && info.field("connected_slaves") == Some("0")
            && info.field("repl_backlog_active") == Some("0");
        MAY_BE_FOLLOWED.store(!is_alone, Relaxed);
    }
}

/// What a callback owes the server for a write that nothing follows.
#[derive(Clone, Copy)]
pub(super) enum Owed {
    /// It is no command, so it has only its effects to be counted by.
    Effects,
    Count,
    Nothing,
}

impl Server {
    /// Whether a write must be replicated. If not, it has now counted towards the next snapshot.
    #[inline]
    pub(super) fn must_replicate(&self) -> bool {
        match self.owed.get() {
            _ if MAY_BE_FOLLOWED.load(Relaxed) => return true,
            Owed::Effects => return true,
            // Only once, or a backlog would get a whole batch for each of its keys.
            Owed::Count => {
                // SAFETY: the context is that of a running command.
                unsafe { api!(RedisModule_ReplicateVerbatim)(self.context) };
                self.owed.set(Owed::Nothing);
            }
            Owed::Nothing => {}
        }
        false
    }
}
