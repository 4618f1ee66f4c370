//! Sends each command to its key's primary, and follows the primaries as they change.

use std::sync::{Arc, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use redis::{Cmd, FromRedisValue, cmd};
use tokio::time::{sleep, timeout};

use super::session::{Ending, Session};
use super::{Common, Link, Term};
use crate::discovery::{Discovery, members};
use crate::local::Local;
use crate::node::{SLOTS, slot_of};
use crate::task::Task;
use crate::{Error, Node, Result, Target, lock};

const MAX_ATTEMPTS: usize = 6;
/// The least time between discoveries, and so their pace while a primary is down.
const DISCOVERY_PAUSE: Duration = Duration::from_millis(250);
/// A primary that Sentinel has replaced goes on answering for seconds, so Sentinel must be asked.
const SENTINEL_POLL: Duration = Duration::from_millis(500);
/// A Cluster's nodes redirect, so this only tidies up.
const CLUSTER_POLL: Duration = Duration::from_secs(30);

pub(crate) struct Router {
    pub common: Arc<Common>,
    target: Target,
    table: RwLock<Table>,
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

    /// The index of this node's link, which is started if there is none.
    fn link(&mut self, node: &Node, common: &Arc<Common>) -> usize {
        let is_same = |link: &Arc<Link>| lock(&link.node).address() == node.address();
        self.links.iter().position(is_same).unwrap_or_else(|| {
            self.links.push(Link::start(node.clone(), None, common));
            self.links.len() - 1
        })
    }
}

impl Router {
    /// Fails unless some primary is up, and none refuses.
    pub async fn connect(target: Target, common: Arc<Common>) -> Result<Arc<Self>> {
        let mut discovery = Discovery::new(target.clone());
        let nodes = discovery.primaries().await?;
        let open = |node: &Node| Session::open(Arc::new(node.clone().into()), &common);
        let mut sessions = join_all(nodes.iter().map(open)).await;
        let all_down = sessions.iter().all(Result::is_err);
        let is_fatal = |error: &Error| all_down || !error.is_outage();
        if let Some(at) = (sessions.iter()).position(|s| s.as_ref().is_err_and(is_fatal)) {
            sessions.swap_remove(at)?;
        }
        let links = (nodes.iter().zip(sessions))
            .map(|(node, session)| Link::start(node.clone(), session.ok(), &common))
            .collect();
        let router = Self::new(target, common, links);
        router.adopt(nodes);
        Ok(router.follow(discovery))
    }

    /// Starts as in an outage, and connects when it can.
    pub fn start(target: Target, common: Arc<Common>) -> Result<Arc<Self>> {
        target.seeds()?;
        Ok(Self::new(target.clone(), common, Vec::new()).follow(Discovery::new(target)))
    }

    fn new(target: Target, common: Arc<Common>, links: Vec<Arc<Link>>) -> Arc<Self> {
        let table = RwLock::new(Table {
            links,
            owners: Vec::new(),
        });
        Arc::new(Self {
            common,
            target,
            table,
            follower: OnceLock::new(),
        })
    }

    fn follow(self: Arc<Self>, discovery: Discovery) -> Arc<Self> {
        let poll = self
            .target
            .service
            .as_ref()
            .map_or(CLUSTER_POLL, |_| SENTINEL_POLL);
        let work = follow(Arc::downgrade(&self), discovery, self.common.clone(), poll);
        self.follower.get_or_init(|| Task::spawn(work));
        self
    }

    /// The open session with this key's primary, if there is one.
    pub fn session_for(&self, key: &[u8]) -> Option<Arc<Session>> {
        self.table().owner(key)?.session()
    }

    pub fn term_of(&self, key: &[u8]) -> Term {
        self.table()
            .owner(key)
            .map(|link| link.term())
            .unwrap_or_default()
    }

    pub fn local(&self) -> Option<&Local> {
        self.common.local.as_deref()
    }

    pub fn links(&self) -> Vec<Arc<Link>> {
        self.table().links.clone()
    }

    /// The link whose primary is, or was when last seen, in this term.
    pub fn link_in(&self, term: &Term) -> Option<Arc<Link>> {
        self.links().into_iter().find(|link| link.term() == *term)
    }

    pub fn is_connected(&self) -> bool {
        let links = self.links();
        !links.is_empty() && links.iter().all(|link| link.session().is_some())
    }

    pub fn is_cluster(&self) -> bool {
        !self.table().owners.is_empty()
    }

    /// Links every primary that may hold entries, also one that no redirect has named yet, and
    /// tells whether there are new ones.
    pub async fn survey(&self) -> Result<bool> {
        let known = self.links();
        let informant = known.iter().find_map(|link| link.session());
        let Some(informant) = informant.filter(|_| self.is_cluster()) else {
            return Ok(false);
        };
        let shards = match informant.query(cmd("CLUSTER").arg("SHARDS")).await {
            // Then the purge fails there too, and is retried.
            Err(error) if error.is_outage() => return Ok(false),
            shards => shards?,
        };
        let members = members(&self.target, &lock(&informant.node), shards)?;
        for node in members.iter().filter(|node| node.may_hold_entries()) {
            self.table_mut().link(node, &self.common);
        }
        let is_known = |link: &Arc<Link>| known.iter().any(|old| Arc::ptr_eq(old, link));
        Ok(!self.links().iter().all(is_known))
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
                    let link = self.redirect(&session, address, moved)?;
                    asking = moved.is_none().then_some(link);
                } else if session.ending() != Some(Ending::Closed) {
                    if matches!(error.code(), Some("READONLY" | "CLUSTERDOWN")) {
                        self.common.trouble.notify_one();
                    }
                    return Err(error);
                }
            }
            let link = asking.clone().or_else(|| self.table().owner(key).cloned());
            let Some(link) = link else {
                self.common.trouble.notify_one();
                return Err(Error::NoPrimary("none is known for the key".into()));
            };
            let session = link.await_session().await?;
            let reply = match asking {
                Some(_) => session.query_after(cmd("ASKING"), command).await,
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
    fn redirect(&self, from: &Session, address: &str, moved: Option<u16>) -> Result<Arc<Link>> {
        let (host, port) = (address.rsplit_once(':'))
            .and_then(|(host, port)| Some((host.trim_matches(['[', ']']), port.parse().ok()?)))
            .ok_or_else(|| Error::Protocol(format!("a redirect to {address:?}")))?;
        let mut node = self.target.node_at(lock(&from.node).resolve(host), port)?;
        node.slots = moved.into_iter().map(|slot| slot..=slot).collect();
        let mut table = self.table_mut();
        let index = table.link(&node, &self.common);
        if let Some(owner) = moved.and_then(|slot| table.owners.get_mut(usize::from(slot))) {
            *owner = Some(index as u16);
            self.common.trouble.notify_one();
        }
        Ok(table.links[index].clone())
    }

    fn adopt(&self, primaries: Vec<Node>) {
        let (mut old, mut new) = (self.table_mut(), Table::default());
        for node in primaries {
            if node.clustered {
                new.owners.resize(SLOTS.into(), None);
                for slot in node.slots.iter().cloned().flatten() {
                    new.owners[usize::from(slot)] = Some(new.links.len() as u16);
                }
            }
            let index = old.link(&node, &self.common);
            *lock(&old.links[index].node) = node;
            new.links.push(old.links.swap_remove(index));
        }
        // A node that imports its first slot owns none yet, but may hold leases.
        let imports =
            |link: &Arc<Link>| link.session().is_some() && lock(&link.node).slots.is_empty();
        new.links.extend(old.links.drain(..).filter(imports));
        *old = new;
        self.common.changed.notify_one();
    }

    fn table(&self) -> RwLockReadGuard<'_, Table> {
        self.table.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn table_mut(&self) -> RwLockWriteGuard<'_, Table> {
        self.table.write().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn follow(
    router: Weak<Router>,
    mut discovery: Discovery,
    common: Arc<Common>,
    poll: Duration,
) {
    let mut reported = false;
    while let Some(healthy) = router.upgrade().map(|router| router.is_connected()) {
        let trouble = timeout(poll - DISCOVERY_PAUSE, common.trouble.notified());
        if !healthy || trouble.await.is_ok() {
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
