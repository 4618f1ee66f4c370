//! Sends each command to its key's primary, and follows the primaries as they change.

use std::sync::{Arc, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use redis::{Cmd, FromRedisValue};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::link::Link;
use super::session::{Ending, Session};
use super::{Settings, Term};
use crate::discovery::{Discovery, members};
use crate::node::{SLOTS, slot_of};
use crate::task::Task;
use crate::{Error, Node, Result, Target};

const MAX_ATTEMPTS: usize = 6;
/// The least time between discoveries, and so their pace while a primary is down.
const DISCOVERY_PAUSE: Duration = Duration::from_millis(250);
/// A primary that Sentinel has replaced goes on answering for seconds, so Sentinel must be asked.
const SENTINEL_POLL: Duration = Duration::from_secs(1);
/// A Cluster's nodes redirect, so this only tidies up.
const CLUSTER_POLL: Duration = Duration::from_secs(30);

pub(crate) struct Router {
    target: Target,
    settings: Settings,
    table: RwLock<Table>,
    /// Asks for a discovery.
    trouble: Arc<Notify>,
    follower: OnceLock<Task>,
}

#[derive(Default)]
struct Table {
    links: Vec<Arc<Link>>,
    /// Each slot's index in `links`. Empty outside a Cluster.
    owners: Vec<Option<u16>>,
}

impl Table {
    fn owner(&self, key: &[u8]) -> Option<&Arc<Link>> {
        if self.owners.is_empty() {
            return self.links.first();
        }
        let owner = self.owners[usize::from(slot_of(key))]?;
        self.links.get(usize::from(owner))
    }

    fn find(&self, node: &Node) -> Option<usize> {
        (self.links.iter()).position(|link| link.node.address() == node.address())
    }
}

impl Router {
    /// Fails unless some primary is up, and none refuses.
    pub async fn connect(target: Target, settings: Settings) -> Result<Arc<Self>> {
        let mut discovery = Discovery::new(target.clone());
        let nodes = discovery.primaries().await?;
        let mut sessions = join_all(nodes.iter().map(|node| Session::open(node, &settings))).await;
        let all_down = sessions.iter().all(Result::is_err);
        let is_fatal = |error: &Error| all_down || !error.is_outage();
        if let Some(at) = (sessions.iter()).position(|s| s.as_ref().is_err_and(is_fatal)) {
            sessions.swap_remove(at)?;
        }
        let router = Self::new(target, settings);
        let start = |(node, session): (&Node, Result<Session>)| {
            Link::start(
                node.clone(),
                session.ok(),
                &router.settings,
                &router.trouble,
            )
        };
        router.table_mut().links = nodes.iter().zip(sessions).map(start).collect();
        router.adopt(nodes);
        Ok(router.follow(discovery))
    }

    /// Starts as in an outage, and connects when it can.
    pub fn start(target: Target, settings: Settings) -> Result<Arc<Self>> {
        target.seeds()?;
        Ok(Self::new(target.clone(), settings).follow(Discovery::new(target)))
    }

    fn new(target: Target, settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            target,
            settings,
            table: RwLock::default(),
            trouble: Arc::default(),
            follower: OnceLock::new(),
        })
    }

    fn follow(self: Arc<Self>, discovery: Discovery) -> Arc<Self> {
        let work = follow(Arc::downgrade(&self), discovery, self.trouble.clone());
        self.follower.get_or_init(|| Task::spawn(work));
        self
    }

    /// The open session with this key's primary, if there is one.
    pub fn session_for(&self, key: &[u8]) -> Option<Arc<Session>> {
        self.table().owner(key)?.session()
    }

    /// A session with every primary, unless one is down.
    pub fn sessions(&self) -> Option<Vec<Arc<Session>>> {
        let table = self.table();
        let sessions = table.links.iter().map(|link| link.session());
        sessions
            .collect::<Option<_>>()
            .filter(|_| !table.links.is_empty())
    }

    pub fn links(&self) -> Vec<Arc<Link>> {
        self.table().links.clone()
    }

    /// The link whose primary is, or was when last seen, in this term.
    pub fn link_in(&self, term: &Term) -> Option<Arc<Link>> {
        self.table()
            .links
            .iter()
            .find(|link| link.term() == *term)
            .cloned()
    }

    pub fn term_of(&self, key: &[u8]) -> Term {
        self.table()
            .owner(key)
            .map(|link| link.term())
            .unwrap_or_default()
    }

    pub async fn came_up(&self) {
        self.settings.came_up.notified().await;
    }

    pub fn is_cluster(&self) -> bool {
        !self.table().owners.is_empty()
    }

    /// Links every primary that may hold entries, also one that no redirect has named yet.
    pub async fn survey(&self) -> Result<()> {
        let links = self.links();
        if links.is_empty() {
            return Err(Error::NoPrimary("none is known".into()));
        }
        if let Some(session) = links
            .iter()
            .find_map(|link| link.session())
            .filter(|_| self.is_cluster())
        {
            let shards = session.query(redis::cmd("CLUSTER").arg("SHARDS")).await;
            // If it has gone down, so will what is sent to it next, and that is retried.
            let shards = shards.or_else(|error| {
                if error.is_outage() {
                    Ok(Vec::new())
                } else {
                    Err(error)
                }
            })?;
            for node in members(&self.target, &session.node, shards)? {
                if node.may_hold_entries() {
                    self.link(&mut self.table_mut(), node);
                }
            }
        }
        Ok(())
    }

    fn link(&self, table: &mut Table, node: Node) -> usize {
        table.find(&node).unwrap_or_else(|| {
            let link = Link::start(node, None, &self.settings, &self.trouble);
            table.links.push(link);
            table.links.len() - 1
        })
    }

    /// Keys of one group may share a command.
    pub fn group_of(&self, key: &[u8]) -> u16 {
        if self.table().owners.is_empty() {
            0
        } else {
            slot_of(key)
        }
    }

    pub async fn query<T: FromRedisValue>(&self, key: &[u8], command: &Cmd) -> Result<T> {
        Ok(self.exchange(key, command).await?.0)
    }

    /// The reply, and the session that gave it.
    pub async fn exchange<T: FromRedisValue>(
        &self,
        key: &[u8],
        command: &Cmd,
    ) -> Result<(T, Arc<Session>)> {
        let mut failure = None;
        if let Some(session) = self.session_for(key) {
            match session.query(command).await {
                Ok(reply) => return Ok((reply, session)),
                Err(error) => failure = Some((error, session)),
            }
        }
        // Boxed, to keep the future of a hit small.
        Box::pin(self.persist(key, command, failure)).await
    }

    /// Repeats a command after a redirect, which means that it did not run, or after its
    /// connection closed, which ended any lease that it took. Never after a timeout.
    async fn persist<T: FromRedisValue>(
        &self,
        key: &[u8],
        command: &Cmd,
        mut failure: Option<(Error, Arc<Session>)>,
    ) -> Result<(T, Arc<Session>)> {
        for _ in 0..MAX_ATTEMPTS {
            let mut asking = None;
            if let Some((error, session)) = failure.take() {
                if let Error::Redis { cause, .. } = &error
                    && let Some((address, slot)) = cause.redirect_node()
                {
                    let moved = (error.code() == Some("MOVED")).then_some(slot);
                    let link = self.redirect(&session.node, address, moved)?;
                    asking = moved.is_none().then_some(link);
                } else if session.ending() != Some(Ending::Closed) {
                    if matches!(error.code(), Some("READONLY" | "CLUSTERDOWN")) {
                        self.trouble.notify_one();
                    }
                    return Err(error);
                }
            }
            let link = asking.clone().or_else(|| self.table().owner(key).cloned());
            let link = link.ok_or_else(|| Error::NoPrimary("none is known for the key".into()))?;
            let session = link.await_session().await?;
            let reply = match asking {
                Some(_) => session.query_asking(command).await,
                None => session.query(command).await,
            };
            match reply {
                Ok(reply) => return Ok((reply, session)),
                Err(error) => failure = Some((error, session)),
            }
        }
        Err(failure.expect("each attempt returns or fails").0)
    }

    /// The link that a redirect names, which from now on owns the `moved` slot.
    fn redirect(&self, from: &Node, address: &str, moved: Option<u16>) -> Result<Arc<Link>> {
        let (host, port) = (address.rsplit_once(':'))
            .and_then(|(host, port)| Some((host.trim_matches(['[', ']']), port.parse().ok()?)))
            .ok_or_else(|| Error::Protocol(format!("a redirect to {address:?}")))?;
        let node = self.target.node_at(from.resolve(host), port)?;
        let mut table = self.table_mut();
        let index = self.link(&mut table, node);
        if let Some(owner) = moved.and_then(|slot| table.owners.get_mut(usize::from(slot))) {
            *owner = Some(index as u16);
            self.trouble.notify_one();
        }
        Ok(table.links[index].clone())
    }

    fn adopt(&self, primaries: Vec<Node>) {
        let mut old = self.table_mut();
        let mut new = Table::default();
        for node in primaries {
            if node.clustered {
                new.owners.resize(SLOTS.into(), None);
                for slot in node.slots.iter().cloned().flatten() {
                    new.owners[usize::from(slot)] = Some(new.links.len() as u16);
                }
            }
            new.links.push(match old.find(&node) {
                Some(index) => old.links.swap_remove(index),
                None => Link::start(node, None, &self.settings, &self.trouble),
            });
        }
        if !new.owners.is_empty() {
            // A node that imports its first slot owns none yet, but may hold leases.
            let importing = old.links.drain(..).filter(|link| link.session().is_some());
            new.links.extend(importing);
        }
        *old = new;
    }

    fn table(&self) -> RwLockReadGuard<'_, Table> {
        self.table.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn table_mut(&self) -> RwLockWriteGuard<'_, Table> {
        self.table.write().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn follow(router: Weak<Router>, mut discovery: Discovery, trouble: Arc<Notify>) {
    let mut reported = false;
    while let Some((healthy, poll)) = router.upgrade().map(|router| {
        let sentinel = router.target.service.is_some();
        let poll = if sentinel {
            SENTINEL_POLL
        } else {
            CLUSTER_POLL
        };
        (router.sessions().is_some(), poll)
    }) {
        if healthy {
            let _ = timeout(poll - DISCOVERY_PAUSE, trouble.notified()).await;
        } else {
            discovery.rotate();
        }
        match (discovery.primaries().await, router.upgrade()) {
            (Ok(primaries), Some(router)) => {
                router.adopt(primaries);
                reported = false;
            }
            (Err(error), _) if !reported => {
                log::warn!("cannot find the primaries: {error}");
                reported = true;
            }
            _ => {}
        }
        sleep(DISCOVERY_PAUSE).await;
    }
}
