//! Sends invalidations and purges, and sees that they last.
//!
//! Those that fail are *owed* to their primary, and retried. Those that succeed are remembered for
//! a minute, and sent again if that primary's term ends: a failover may have lost them. A Cluster's
//! primary that is cut off from its peers, but not from us, may be noticed only at `CLUSTERDOWN`.

mod backlog;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::{join, join_all};
use futures_util::{StreamExt, stream};
use redis::cmd;
use tokio::sync::Notify;

use crate::net::{Link, Router, Term};
use crate::purge::Scope;
use crate::reply::Fields;
use crate::task::Finish;
use crate::{Error, Purge, Result, lock};
pub(crate) use backlog::Backlog;

const CONCURRENCY: usize = 256;
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// What a primary acknowledged is kept in three parts of this length, so for a minute at least.
const PART: Duration = Duration::from_secs(30);
const PART_BYTES: usize = 8 << 20;

pub(crate) struct Invalidations {
    router: Arc<Router>,
    max_bytes: usize,
    books: Mutex<Books>,
    /// Changed under that lock. It spares reads the lock while nothing is owed or being resent.
    owing: AtomicBool,
    drained: Notify,
}

#[derive(Default)]
struct Books {
    owed: HashMap<Term, Backlog>,
    resending: Arc<Vec<(Term, Backlog)>>,
    /// When the newest part, which is the first, began.
    acknowledged: HashMap<Term, (Instant, [Backlog; 3])>,
}

impl Invalidations {
    pub fn start(router: Arc<Router>, max_bytes: usize) -> Arc<Self> {
        let this = Arc::new(Self {
            router,
            max_bytes,
            books: Mutex::default(),
            owing: AtomicBool::new(false),
            drained: Notify::new(),
        });
        tokio::spawn(this.clone().keep());
        this
    }

    /// Tries them all, keys first, even if the caller gives up, and reports the first failure.
    pub fn send(self: &Arc<Self>, keys: Vec<Vec<u8>>, purges: Vec<Purge>) -> Finish<Result<()>> {
        let this = self.clone();
        Finish::new(async move {
            let mut first = this.delete_all(keys).await;
            for purge in purges {
                first = first.and(this.purge(purge).await);
            }
            first
        })
    }

    /// One command a key: in a Cluster they differ in slot, and one bad key would refuse them all.
    async fn delete_all(&self, keys: Vec<Vec<u8>>) -> Result<()> {
        let delete = async |key: Vec<u8>| {
            let (term, outcome) = self.delete(&key).await;
            self.record(term, outcome, |backlog, max| backlog.add_key(&key, max))
        };
        let outcomes = stream::iter(keys).map(delete).buffer_unordered(CONCURRENCY);
        outcomes
            .fold(Ok(()), async |first, next| first.and(next))
            .await
    }

    async fn delete(&self, key: &[u8]) -> (Term, Result<()>) {
        let outcome = self.router.exchange(key, cmd("GUARD.DEL").arg(key)).await;
        // The server's notice may come after its reply, or never.
        if let Some(local) = self.router.local() {
            local.forget(key);
        }
        match outcome {
            Ok(((), session)) => (session.term.clone(), Ok(())),
            Err(error) => (self.router.term_of(key), Err(error)),
        }
    }

    /// The server refuses a purge whole, so halving finds the tags that it objects to.
    async fn purge(&self, purge: Purge) -> Result<()> {
        let (mut first, mut parts) = (Ok(()), vec![purge]);
        parts.retain(|purge| purge.scope != Scope::Tags(Vec::new()));
        while let Some(purge) = parts.pop() {
            match (self.purge_everywhere(&purge).await, &purge.scope) {
                (Err(error), Scope::Tags(tags)) if is_final(&error) && tags.len() > 1 => {
                    let halves = tags.chunks(tags.len().div_ceil(2));
                    parts
                        .extend(halves.map(|tags| Purge::of(Scope::Tags(tags.into()), purge.soft)));
                }
                (outcome, _) => first = first.and(outcome),
            }
        }
        first
    }

    async fn purge_everywhere(&self, purge: &Purge) -> Result<()> {
        let add = |backlog: &mut Backlog, max| backlog.add_purge(purge, max);
        // Entries may be rebuilt from a key that is still owed, so this must follow it again.
        for owed in lock(&self.books).owed.values_mut() {
            if !owed.keys.is_empty() {
                add(owed, self.max_bytes);
            }
        }
        let round = async || {
            let send = async |link: Arc<Link>| match link.purge(purge).await {
                Ok(term) => self.record(term, Ok(()), add),
                Err(error) => self.record(link.term(), Err(error), add),
            };
            let outcomes = join_all(self.router.links().into_iter().map(send)).await;
            if outcomes.is_empty() {
                let cause = Error::NoPrimary("none is known".into());
                return self.record(Term::default(), Err(cause), add);
            }
            outcomes.into_iter().collect::<Result<()>>()
        };
        let (mut first, found) = join(round(), self.router.survey()).await;
        if let Ok(true) = found {
            first = round().await;
        }
        // A page on one node may meanwhile have been built from an old list on another.
        if first.is_ok() && self.router.is_cluster() {
            first = round().await;
        }
        // Copies do not know their tags, and a prefix's entries are deleted only later.
        if let Some(local) = self.router.local() {
            local.forget_all();
        }
        first.and(found.map(drop))
    }

    fn record(
        &self,
        term: Term,
        outcome: Result<()>,
        add: impl Fn(&mut Backlog, usize),
    ) -> Result<()> {
        let mut books = lock(&self.books);
        match outcome {
            Ok(()) => {
                let account = books.acknowledged.entry(term);
                let (_, parts) = account.or_insert_with(|| (Instant::now(), Default::default()));
                add(&mut parts[0], PART_BYTES);
                Ok(())
            }
            Err(cause) if is_final(&cause) => Err(cause),
            Err(cause) => {
                add(books.owed.entry(term).or_default(), self.max_bytes);
                self.owing.store(true, SeqCst);
                Err(Error::InvalidationPending(Box::new(cause)))
            }
        }
    }

    pub fn any_owed(&self) -> bool {
        self.owing.load(SeqCst)
    }

    /// Whether the cache may be read for this key: nothing owed covers it, or it is now deleted.
    pub async fn settle(&self, key: &[u8]) -> bool {
        let (mut named, mut under_prefix, mut tags_owed) = (false, false, false);
        {
            let (books, own) = (lock(&self.books), self.router.term_of(key));
            let resending = books.resending.iter().map(|(term, owed)| (term, owed));
            for (term, owed) in books.owed.iter().chain(resending) {
                named |= owed.keys.contains(key);
                // A purge that one primary missed says nothing about the others' keys.
                if *term == own || self.router.link_in(term).is_none() {
                    under_prefix |= owed.has_prefix_of(key);
                    tags_owed |= owed.has_tags();
                }
            }
        }
        let is_spared = async || {
            let entry: Fields = self
                .router
                .query(key, cmd("GUARD.EXPLAIN").arg(key))
                .await?;
            let is_plain = entry.get::<String>("state")? == "plain";
            Ok::<_, Error>(is_plain || (!under_prefix && entry.get::<u64>("tags")? == 0))
        };
        if !named && (!(under_prefix || tags_owed) || is_spared().await.unwrap_or(false)) {
            return true;
        }
        self.delete(key).await.1.err().is_none_or(|e| is_final(&e))
    }

    pub async fn drained(&self) {
        let drained = self.drained.notified();
        if self.any_owed() {
            drained.await;
        }
    }

    /// Outlives the last client for as long as anything is owed.
    async fn keep(self: Arc<Self>) {
        while Arc::strong_count(&self) > 1 || self.any_owed() {
            let _ = tokio::time::timeout(RETRY_PAUSE, self.router.common.changed.notified()).await;
            let began = Instant::now();
            self.resend(&self.take_due()).await;
            if self.close_pass() {
                // Or a large backlog would keep a server that refuses it busy.
                tokio::time::sleep(began.elapsed().min(RETRY_PAUSE * 4)).await;
            }
        }
    }

    /// Whether anything is still owed.
    fn close_pass(&self) -> bool {
        let mut books = lock(&self.books);
        books.resending = Arc::default();
        if books.owed.is_empty() && self.owing.swap(false, SeqCst) {
            self.drained.notify_waiters();
        }
        !books.owed.is_empty()
    }

    /// What is owed to primaries that are up, and all that those whose term has ended were sent.
    fn take_due(&self) -> Arc<Vec<(Term, Backlog)>> {
        let is_up = |link: &Arc<Link>| link.session().is_some();
        if !self.router.links().iter().any(is_up) {
            return Arc::default();
        }
        let mut books = lock(&self.books);
        let is_due = |term: &Term, _: &mut _| self.router.link_in(term).as_ref().is_none_or(is_up);
        let mut due: Vec<_> = books.owed.extract_if(is_due).collect();
        books.acknowledged.retain(|term, (began, parts)| {
            let Some(link) = self.router.link_in(term) else {
                due.extend(std::mem::take(parts).map(|part| (term.clone(), part)));
                return false;
            };
            // Time stands still while it is down, however long its successor takes.
            if is_up(&link) && began.elapsed() >= PART {
                parts.rotate_right(1);
                (*began, parts[0]) = (Instant::now(), Backlog::default());
            }
            true
        });
        self.owing.fetch_or(!due.is_empty(), SeqCst);
        books.resending = Arc::new(due);
        books.resending.clone()
    }

    async fn resend(&self, due: &[(Term, Backlog)]) {
        let report = |outcome: Result<()>| {
            if let Some(error) = outcome.err().filter(is_final) {
                log::error!("an invalidation was refused for good: {error}");
            }
        };
        let keys = due.iter().flat_map(|(_, backlog)| &backlog.keys);
        report(self.delete_all(keys.cloned().collect()).await);
        for (term, backlog) in due {
            for purge in backlog.purges() {
                if self.is_ready_for(term, &purge).await {
                    report(self.purge(purge).await);
                } else {
                    let mut books = lock(&self.books);
                    let owed = books.owed.entry(term.clone()).or_default();
                    owed.add_purge(&purge, self.max_bytes);
                }
            }
        }
    }

    /// A purge follows its primary's keys, and is tried there first, so that the other primaries
    /// are not purged over and over while that one refuses.
    async fn is_ready_for(&self, term: &Term, purge: &Purge) -> bool {
        if lock(&self.books).owed.contains_key(term) {
            return false;
        }
        match self.router.link_in(term) {
            Some(link) if self.router.is_cluster() => {
                link.purge(purge).await.err().is_none_or(|e| is_final(&e))
            }
            _ => true,
        }
    }
}

/// The key or tag itself is at fault, so no retry can succeed. A command that the user may not
/// run is a slip in the setup, and is retried until that is mended.
fn is_final(error: &Error) -> bool {
    match error.code() {
        Some("NOPERM") => !error.to_string().contains("permissions to run"),
        code => matches!(code, Some("WRONGTYPE" | "ERR")),
    }
}
