//! Waits for others' loads. Each caller asks for itself, with a ticket, and one blocked connection
//! to each primary brings the answers of all.

use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Poll, Waker};
use std::time::Duration;

use foldhash::HashMap;
use redis::{AsyncConnectionConfig, FromRedisValue, Value};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::claim::{Claim, Wait};
use super::{Core, Shared};
use crate::net::Session;
use crate::reply::Reply;
use crate::{BoxError, Result, lock};

/// A read is repeated, which heals an answer that was lost with a connection.
const REPEAT: Duration = Duration::from_secs(1);
const MAX_WAIT: Duration = Duration::from_secs(3600);
/// The least pause before a read that the server would not let wait, as on a migrating slot.
const MIN_PAUSE: Duration = Duration::from_millis(5);
const LISTEN_WAIT: &str = "5s";
const LISTEN_TIMEOUT: Duration = Duration::from_secs(15);
const LISTEN_PAUSE: Duration = Duration::from_millis(50);

/// A key and its answer, shared by all the tickets that get it. `None` says to ask again.
type Mail = Option<Arc<(Vec<u8>, Claim)>>;

pub(super) struct Inbox {
    pub name: String,
    issued: AtomicU64,
    tickets: Mutex<HashMap<u64, Mailbox>>,
}

/// Not a channel: freeing one for each caller would be most of the time that a crowd takes to wake.
#[derive(Default)]
struct Mailbox {
    mail: Vec<Mail>,
    waker: Option<Waker>,
}

/// Dropping it releases any lease that was sent to it, or is later.
struct Ticket<'a> {
    inbox: &'a Inbox,
    number: u64,
}

impl Inbox {
    pub fn new() -> Self {
        Self {
            name: format!("{:032x}", rand::random::<u128>()),
            issued: AtomicU64::new(0),
            tickets: Mutex::default(),
        }
    }

    fn ticket(&self) -> Ticket<'_> {
        let number = self.issued.fetch_add(1, Relaxed);
        lock(&self.tickets).insert(number, Mailbox::default());
        Ticket {
            inbox: self,
            number,
        }
    }

    fn deliver(&self, numbers: Vec<u64>, mail: Mail) {
        let (mut tickets, mut wakers) = (lock(&self.tickets), Vec::with_capacity(numbers.len()));
        // The last gets the original, so a lease has one owner.
        for (mail, number) in std::iter::repeat_n(mail, numbers.len()).zip(numbers) {
            if let Some(mailbox) = tickets.get_mut(&number) {
                mailbox.mail.push(mail);
                wakers.extend(mailbox.waker.take());
            }
        }
        drop(tickets);
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl Ticket<'_> {
    fn next(&self) -> impl Future<Output = Mail> {
        poll_fn(|context| {
            let mut tickets = lock(&self.inbox.tickets);
            let mailbox = tickets.entry(self.number).or_default();
            mailbox.waker = mailbox.mail.is_empty().then(|| context.waker().clone());
            mailbox.mail.pop().map_or(Poll::Pending, Poll::Ready)
        })
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        lock(&self.inbox.tickets).remove(&self.number);
    }
}

impl Shared {
    /// Sees to it that a task listens on this session, for as long as that lasts.
    pub fn listen(self: &Arc<Self>, session: &Arc<Session>) {
        session.listener.call_once(|| {
            let (shared, session) = (Arc::downgrade(self), session.clone());
            let name = self.inbox.name.clone();
            tokio::spawn(async move {
                let keep_listening = async {
                    loop {
                        let began = Instant::now();
                        let Err(error) = listen(&shared, &session, &name).await;
                        log::warn!("the connection that listens for answers failed: {error}");
                        sleep_until(began + REPEAT).await;
                    }
                };
                tokio::select! {
                    () = keep_listening => {}
                    () = session.ended() => {}
                }
                if let Some(shared) = shared.upgrade() {
                    let all = lock(&shared.inbox.tickets).keys().copied().collect();
                    shared.inbox.deliver(all, None);
                }
            });
        });
    }
}

async fn listen(
    shared: &Weak<Shared>,
    session: &Session,
    name: &str,
) -> Result<Infallible, BoxError> {
    type Answers = (Value, Vec<(Vec<u8>, Reply, Vec<u64>)>);
    let node = lock(&session.node).clone();
    let config = AsyncConnectionConfig::new().set_response_timeout(Some(LISTEN_TIMEOUT));
    let mut connection = node.open(config).await?;
    loop {
        let reply = match session.listen(name, LISTEN_WAIT) {
            Some(listen) => connection.send_packed_command(&listen).await?,
            None => Value::Nil,
        };
        let Ok((_, answers)) = Answers::from_redis_value(reply) else {
            // The node's slots are changing. The connection stays, for the leases bound to it.
            sleep(LISTEN_PAUSE).await;
            continue;
        };
        let shared = shared.upgrade().ok_or("the client has gone")?;
        for (key, reply, tickets) in answers {
            let claim = Claim::new(&shared, &key, reply);
            shared.inbox.deliver(tickets, Some(Arc::new((key, claim))));
        }
    }
}

impl Core {
    /// Improves the open claims, until all are answered, one is a lease or a refusal, or the time
    /// is up. A caller loads what it has leased before it waits again, so none waits for another.
    pub async fn wait(&self, keys: &[&[u8]], claims: &mut [Claim]) -> Result<()> {
        // A single key needs no index.
        let index: HashMap<_, _> = keys.iter().copied().zip(0..).skip(1).collect();
        let (began, ticket) = (Instant::now(), self.shared.inbox.ticket());
        let _blocked = self.shared.loads.block();
        let mut left = self.options.wait;
        while !left.is_zero()
            && claims.iter().any(Claim::is_open)
            && !claims.iter().any(Claim::ends_wait)
        {
            let (asked, waited) = (Instant::now(), began.elapsed());
            left = self.options.wait.saturating_sub(waited).min(MAX_WAIT);
            // The last read does not wait. It learns why there is no answer.
            let wait = (!left.is_zero()).then_some((ticket.number, left));
            Box::pin(self.ask_again(keys, claims, wait)).await?;

            let patience = |claim: &Claim| match claim {
                _ if claim.ends_wait() => Duration::ZERO,
                Claim::Retry(hint, _) => MIN_PAUSE.max(*hint).max(waited / 10),
                _ => REPEAT,
            };
            let mut pause = claims
                .iter()
                .map(patience)
                .fold(left.min(REPEAT), Duration::min);
            let mut open = claims.iter().filter(|claim| claim.is_open()).count();
            while open > 0
                && let Ok(Some(mail)) = timeout_at(asked + pause, ticket.next()).await
            {
                let claim = &mut claims[index.get(&mail.0[..]).copied().unwrap_or(0)];
                if claim.is_open() {
                    *claim =
                        Arc::try_unwrap(mail).map_or_else(|mail| mail.1.share(), |mail| mail.1);
                    open -= usize::from(!claim.is_open());
                    pause = pause.min(patience(claim));
                }
            }
        }
        Ok(())
    }

    async fn ask_again(&self, keys: &[&[u8]], claims: &mut [Claim], wait: Wait) -> Result<()> {
        let open = keys.iter().zip(claims).filter(|(_, claim)| claim.is_open());
        let (keys, claims): (Vec<&[u8]>, Vec<_>) = open.unzip();
        keys.iter().try_for_each(|key| self.refuse_recursion(key))?;
        for (old, new) in claims.into_iter().zip(self.claim_many(&keys, wait).await?) {
            *old = new;
        }
        Ok(())
    }
}
