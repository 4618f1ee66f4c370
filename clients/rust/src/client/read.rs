//! The read of one key.

use futures_util::TryFutureExt;
use redis::cmd;

use super::claim::Claim;
use super::lease::Lease;
use super::{Client, Core, Loaded};
use crate::{BoxError, Codec, Error, Result, Tagged, Unavailable};

/// What the cache has for a key.
pub(super) enum Found<T> {
    Row(Option<T>),
    /// A usable value, which this caller is to load again.
    Refresh(T, Box<Lease>),
    /// This caller is the loader.
    Lease(Box<Lease>),
    /// The value cannot be stored, so this caller loads its own.
    Dismissed,
    /// Redis cannot be used for this key.
    Outage,
}

impl<C> Client<C> {
    /// The value of `key`, from the cache or else from `loader`. `None` is "no such row".
    ///
    /// Across all processes one caller loads, and the rest wait for it. The loader must read
    /// committed data in a snapshot that it begins itself; otherwise see [`Self::lag`] and
    /// [`Self::transaction`]. It is `'static` because a refresh runs its future in the background.
    pub async fn get_or_load<T, E, F>(
        &self,
        key: impl AsRef<[u8]>,
        loader: impl FnOnce() -> F + Send + 'static,
    ) -> Result<Option<T>>
    where
        C: Codec<T>,
        F: Future<Output = Result<Option<T>, E>> + Send,
        E: Into<BoxError>,
    {
        self.get_or_load_tagged(key, || loader().map_ok(Tagged::untagged))
            .await
    }

    /// As [`Self::get_or_load`], with a loader that says which tags its value has.
    pub async fn get_or_load_tagged<T, E, F>(
        &self,
        key: impl AsRef<[u8]>,
        loader: impl FnOnce() -> F + Send + 'static,
    ) -> Result<Option<T>>
    where
        C: Codec<T>,
        F: Future<Output = Result<Tagged<T>, E>> + Send,
        E: Into<BoxError>,
    {
        let (core, key, codec) = (&self.core, key.as_ref(), self.codec.clone());
        let load = move || load_one(codec, loader());
        // The slow paths are boxed, to keep the future of a hit small.
        let mut rows = match core.find(key, &self.codec).await? {
            Found::Row(value) => return Ok(value),
            Found::Refresh(value, lease) => {
                core.refresh(vec![*lease], load);
                return Ok(Some(value));
            }
            Found::Lease(lease) => {
                Box::pin(core.load(vec![*lease], None, async { load().await })).await?
            }
            Found::Dismissed => {
                Box::pin(core.load_uncached(vec![key.to_vec()], async { load().await })).await?
            }
            Found::Outage => {
                Box::pin(core.load_unguarded(&[key], &self.codec, |_| async { load().await }))
                    .await?
            }
        };
        Ok(rows.pop().flatten())
    }
}

async fn load_one<T, E: Into<BoxError>>(
    codec: impl Codec<T>,
    value: impl Future<Output = Result<Tagged<T>, E>>,
) -> Result<Vec<Loaded<T>>> {
    let value = value.await.map_err(Error::load)?;
    Ok(vec![Loaded::new(&codec, value)?])
}

impl Core {
    pub async fn find<T>(&self, key: &[u8], codec: &impl Codec<T>) -> Result<Found<T>> {
        if !self.is_settled(key).await {
            return Ok(Found::Outage);
        }
        if let Some(value) = self.local_copy(key, codec) {
            return Ok(Found::Row(Some(value)));
        }
        let mut discarded = false;
        loop {
            let mut claim = self.claim(key, None).await?;
            if claim.is_open() {
                self.wait(&[key], std::slice::from_mut(&mut claim)).await?;
            }
            let bytes = match self.interpret(key, claim, codec, discarded)? {
                Ok(found) => return Ok(found),
                Err(undecodable) => undecodable,
            };
            Box::pin(self.discard(key, bytes)).await?;
            discarded = true;
        }
    }

    /// What a claim comes to, or else a value that cannot be decoded, the first time.
    pub fn interpret<T>(
        &self,
        key: &[u8],
        claim: Claim,
        codec: &impl Codec<T>,
        discarded: bool,
    ) -> Result<Result<Found<T>, Vec<u8>>> {
        Ok(Ok(match claim {
            Claim::Value(mut bytes, refresh) => match (codec.decode(&mut bytes), refresh) {
                (Ok(value), None) => Found::Row(Some(value)),
                (Ok(value), Some(lease)) => Found::Refresh(value, lease),
                (Err(cause), _) if discarded => return Err(Error::Codec(cause)),
                (Err(_), _) => return Ok(Err(bytes)),
            },
            Claim::Null(_) => Found::Row(None),
            Claim::Lease(lease) => Found::Lease(lease),
            Claim::Retry(_, reason) => return Err(reason.into()),
            Claim::Waiting => return Err(Unavailable::Loading.into()),
            Claim::Dismissed => Found::Dismissed,
            Claim::Down => {
                let copy = self.local().and_then(|local| local.get_in_outage(key));
                let copy = copy.and_then(|mut bytes| codec.decode(&mut bytes).ok());
                copy.map_or(Found::Outage, |value| Found::Row(Some(value)))
            }
        }))
    }

    /// False if an invalidation of this key is pending, and still cannot be sent.
    pub async fn is_settled(&self, key: &[u8]) -> bool {
        let invalidations = &self.shared.invalidations;
        !invalidations.any_owed() || Box::pin(invalidations.settle(key)).await
    }

    pub fn local_copy<T>(&self, key: &[u8], codec: &impl Codec<T>) -> Option<T> {
        codec.decode(&mut self.local()?.get(key)?).ok()
    }

    /// Removes a value that cannot be decoded, unless another reader already has.
    pub async fn discard(&self, key: &[u8], value: Vec<u8>) -> Result<()> {
        let discard = cmd("GUARD.DISCARD").arg(key).arg(value).take();
        match self.shared.router.query(key, &discard).await {
            // The next read meets the outage too, and deals with it.
            Err(error) if error.is_outage() => Ok(()),
            outcome => outcome,
        }
    }
}
