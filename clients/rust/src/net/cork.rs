//! Lets the requests of all runnable callers leave in one system call, which halves a hit's cost.
//!
//! Tokio runs next the task that was woken last. After a request that is the driver's, which would
//! then write each request alone. Waking an idle task after it sends it to the back of the line.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;

use tokio::sync::Notify;

use crate::task::Task;

pub(super) struct Cork {
    idler: Arc<Notify>,
    /// Each request in flight holds a reference.
    in_flight: Arc<()>,
    _task: Task,
}

impl Cork {
    pub fn new() -> Self {
        let idler = Arc::new(Notify::new());
        let woken = idler.clone();
        let _task = Task::spawn(async move {
            loop {
                woken.notified().await;
            }
        });
        Self {
            idler,
            in_flight: Arc::new(()),
            _task,
        }
    }

    /// A request that is alone leaves at once.
    pub fn send<F: Future>(
        &self,
        mut request: Pin<&mut F>,
    ) -> impl Future<Output = F::Output> + Unpin {
        let (in_flight, mut is_new) = (self.in_flight.clone(), true);
        poll_fn(move |context| {
            let polled = request.as_mut().poll(context);
            if std::mem::take(&mut is_new) && Arc::strong_count(&in_flight) > 2 {
                self.idler.notify_one();
            }
            polled
        })
    }
}
