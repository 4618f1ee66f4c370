//! Waits for another's load. Of a key's callers, one at a time asks the server, for all of them.

use std::time::{Duration, Instant};

use redis::cmd;
use tokio::time::{sleep, timeout};

use super::Core;
use super::claim::{Answer, Claim};
use crate::net::Session;
use crate::reply::duration_arg;
use crate::turns::{Next, Turn};
use crate::{Result, Unavailable};

/// A `WAIT` is short at first, so that a load which hangs does not long hold up the callers that
/// came after its key was invalidated. It grows, so that even a slow fenced fill finds its waiters.
const FIRST_WAIT: Duration = Duration::from_secs(1);
const MAX_WAIT: Duration = Duration::from_secs(3600);
const MIN_POLL: Duration = Duration::from_millis(2);
const MAX_POLL: Duration = Duration::from_millis(250);

/// Whether asking again may help.
pub(super) fn is_worth_waiting(reason: Unavailable) -> bool {
    matches!(reason, Unavailable::Loading | Unavailable::Limit)
}

/// When to ask again without blocking: at the server's hint, but less often as time passes.
pub(super) fn poll_pause(hint: Duration, waited: Duration) -> Duration {
    hint.max(waited / 10).clamp(MIN_POLL, MAX_POLL)
}

impl Core {
    /// Follows a `retry`. The claim is another only if waiting cannot help, or the time is up.
    pub async fn wait(&self, key: &[u8], hint: Duration, reason: Unavailable) -> Result<Claim> {
        self.refuse_recursion(key)?;
        let began = Instant::now();
        let ticket = self.shared.waits.join(key.to_vec());
        let turn = match timeout(self.options.wait, ticket.next()).await {
            Ok(Next::Lead(turn)) => turn,
            Ok(Next::Shared(answer)) => return Ok(Claim::Answer(answer)),
            Err(_) => return Err(reason.into()),
        };
        let claim = self.lead(key, &turn, began, hint, reason).await?;
        match &claim {
            Claim::Answer(answer) => turn.share(answer.clone()),
            Claim::Refresh(value, _) => turn.share(Answer::Value(value.clone())),
            Claim::Lease(_) => {}
        }
        Ok(claim)
    }

    async fn lead(
        &self,
        key: &[u8],
        turn: &Turn<'_, Answer>,
        began: Instant,
        mut hint: Duration,
        mut reason: Unavailable,
    ) -> Result<Claim> {
        let mut may_block = true;
        loop {
            let (asked, waited) = (Instant::now(), began.elapsed());
            let left = self.options.wait.saturating_sub(waited);
            if left.is_zero() {
                return Err(reason.into());
            }
            let pause = poll_pause(hint, waited).min(left);
            let wait = waited.clamp(FIRST_WAIT, MAX_WAIT).min(left);

            let session = self.shared.router.session_for(key);
            let blocked = match &session {
                Some(session) if may_block => tokio::select! {
                    claim = self.block(session, key, turn, pause, wait) => claim,
                    () = session.ended() => None,
                },
                _ => None,
            };
            // A server that answers early, as for a migrating slot, must not be asked in a spin.
            may_block = blocked.is_none() || asked.elapsed() >= pause;
            let claim = match blocked {
                Some(claim) => claim,
                None => {
                    if session.is_some() {
                        sleep(pause.saturating_sub(asked.elapsed())).await;
                    }
                    turn.begin_round();
                    self.claim(key).await?
                }
            };
            match claim {
                Claim::Answer(Answer::Retry(after, why)) if is_worth_waiting(why) => {
                    (hint, reason) = (after, why);
                }
                claim => return Ok(claim),
            }
        }
    }

    /// One `WAIT`. `None` if no connection came free within `patience`, or on any error: the
    /// caller then polls, and the shared connection deals with redirects and outages.
    async fn block(
        &self,
        session: &Session,
        key: &[u8],
        turn: &Turn<'_, Answer>,
        patience: Duration,
        wait: Duration,
    ) -> Option<Claim> {
        let mut get = cmd("GUARD.GET")
            .arg(key)
            .arg("WAIT")
            .arg(duration_arg(wait))
            .take();
        self.options.add_to_read(&mut get);
        let exchange = async {
            let mut connection = session.waiting_connection(patience).await?;
            turn.begin_round();
            Some((connection.query(&get).await.ok()?, connection))
        };
        let limit = (patience + wait).saturating_add(self.shared.timeout);
        let (reply, connection) = timeout(limit, exchange).await.ok()??;

        let mut claim = Claim::new(&self.shared.router, key, reply).ok()?;
        match &mut claim {
            Claim::Lease(lease) | Claim::Refresh(_, lease) => lease.bound_to = Some(connection),
            Claim::Answer(_) => connection.recycle(),
        }
        Some(claim)
    }
}
