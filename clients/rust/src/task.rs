//! Work that must outlive a cancelled caller.

use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::thread::LocalKey;

use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio_util::sync::ReusableBoxFuture;

/// Spawns from a destructor. With no runtime left, the connections have closed too.
pub(crate) fn spawn_cleanup(work: impl Future<Output: Send> + Send + 'static) {
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn(work);
    }
}

/// Runs in its caller's task, and moves to one of its own only if the caller gives up.
///
/// A request that takes a lease or begins a build cannot be recalled. Its reply must still be
/// read, so that dropping the reply gives back what was taken.
pub(crate) struct Finish<T: Send + 'static> {
    work: Option<ReusableBoxFuture<'static, T>>,
    spares: Option<&'static LocalKey<Spares<T>>>,
}

/// Boxes of finished work. A request is too large for the allocator's per-thread cache, so a new
/// box for each would take a lock on every hit.
pub(crate) type Spares<T> = RefCell<Vec<ReusableBoxFuture<'static, T>>>;

const MAX_SPARES: usize = 256;

impl<T: Send> Finish<T> {
    pub fn new(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self {
            work: Some(ReusableBoxFuture::new(work)),
            spares: None,
        }
    }

    pub fn reusing(
        spares: &'static LocalKey<Spares<T>>,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Self {
        let work = match spares.with_borrow_mut(Vec::pop) {
            Some(mut spare) => {
                spare.set(work);
                spare
            }
            None => ReusableBoxFuture::new(work),
        };
        Self {
            work: Some(work),
            spares: Some(spares),
        }
    }
}

impl<T: Send> Future for Finish<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let work = self.work.as_mut().expect("polled after completion");
        let output = ready!(work.poll(context));
        if let Some((spare, spares)) = self.work.take().zip(self.spares) {
            spares.with_borrow_mut(|spares| {
                spares.extend((spares.len() < MAX_SPARES).then_some(spare))
            });
        }
        Poll::Ready(output)
    }
}

impl<T: Send> Drop for Finish<T> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take() {
            spawn_cleanup(work);
        }
    }
}

/// A background task that stops when this is dropped.
#[derive(Debug)]
pub(crate) struct Task(AbortHandle);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work).abort_handle())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
