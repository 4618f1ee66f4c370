//! Tags, and the purges that invalidate entries by tag or by prefix.

use futures_util::future::join_all;
use redis::{Cmd, cmd};
use ring::digest::{SHA256, digest};

use crate::{Node, Result, Target};

const MAX_TAG_BYTES: usize = 256;
const KEPT_TAG_BYTES: usize = 190;
const MAX_TAGS_IN_PURGE: usize = 10_000;

/// What a loader found, and the tags of all that it was built from.
#[derive(Clone, Debug)]
pub struct Tagged<T> {
    pub(crate) value: Option<T>,
    pub(crate) tags: Vec<Vec<u8>>,
}

impl<T> Tagged<T> {
    /// `None` is "no such row", which can carry tags too.
    pub fn new(value: Option<T>, tags: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let tags = spell_tags(tags);
        Self { value, tags }
    }

    /// A value with no tags of its own.
    pub fn untagged(value: Option<T>) -> Self {
        let tags = Vec::new();
        Self { value, tags }
    }
}

/// An invalidation of many entries. It never touches a key that Guard did not write.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Purge {
    pub(crate) scope: Scope,
    pub(crate) soft: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Tags(Vec<Vec<u8>>),
    Tagged,
    Prefix(Vec<u8>),
}

impl Purge {
    /// Of every entry that has one of these tags.
    pub fn tags(tags: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        Self::of(Scope::Tags(spell_tags(tags)), false)
    }

    /// Of every entry that has any tag.
    pub fn tagged() -> Self {
        Self::of(Scope::Tagged, false)
    }

    /// Of every entry whose key starts with this.
    pub fn prefix(prefix: impl AsRef<[u8]>) -> Self {
        Self::of(Scope::Prefix(prefix.as_ref().to_vec()), false)
    }

    /// Only ends their freshness, so that they are served for their `stale` window while they
    /// are refreshed.
    pub fn soft(self) -> Self {
        Self::of(self.scope, true)
    }

    pub(crate) fn of(scope: Scope, soft: bool) -> Self {
        Self { scope, soft }
    }

    /// For an operator's tool: sends it to every primary, and tells how each answered. Nothing
    /// is retried; an application calls [`Client::purge`](crate::Client::purge).
    pub async fn send(&self, target: &Target) -> Result<Vec<(Node, Result<()>)>> {
        let mut primaries = target.nodes().await?;
        primaries.retain(Node::may_hold_entries);
        if primaries.is_empty() {
            primaries = target.primaries().await?;
        }
        let send = async |node: &Node| {
            let connection = node.connect().await?;
            for command in self.commands() {
                connection.query::<()>(&command).await?;
            }
            Ok(())
        };
        let mut outcomes = join_all(primaries.iter().map(send)).await;
        if primaries[0].clustered && outcomes.iter().all(Result::is_ok) {
            // A page on one node may meanwhile have been built from an old list on another.
            outcomes = join_all(primaries.iter().map(send)).await;
        }
        Ok(primaries.into_iter().zip(outcomes).collect())
    }

    /// For an operator's tool: what to send to each primary.
    pub fn commands(&self) -> Vec<Cmd> {
        let purge = |what: &str| cmd("GUARD.PURGE").arg(what).take();
        let mut commands = match &self.scope {
            Scope::Tags(tags) => (tags.chunks(MAX_TAGS_IN_PURGE))
                .map(|tags| purge("TAGS").arg(tags.len()).arg(tags).take())
                .collect(),
            Scope::Tagged => vec![purge("TAGGED")],
            Scope::Prefix(prefix) => vec![purge("PREFIX").arg(prefix).take()],
        };
        for command in &mut commands {
            command.arg(self.soft.then_some("SOFT"));
        }
        commands
    }
}

/// Every client shortens a long tag this way. Its start stays, since ACLs judge by that.
pub(crate) fn spell_tags(tags: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<Vec<u8>> {
    let spell = |tag: &[u8]| {
        if tag.len() <= MAX_TAG_BYTES {
            return tag.to_vec();
        }
        let hash = digest(&SHA256, tag);
        let hex: String = hash.as_ref().iter().map(|b| format!("{b:02x}")).collect();
        [&tag[..KEPT_TAG_BYTES], b"#", hex.as_bytes()].concat()
    };
    tags.into_iter().map(|tag| spell(tag.as_ref())).collect()
}
