//! The primaries that a follower invalidates, each through the connection that holds its claim.
//!
//! No connection is ever reopened, so a position is stored only where the invalidations before it
//! went. A node that fails is left out and the others go on, but no position is stored until all
//! can be reached again. The session then ends, and the next one goes back for what was missed.

mod send;

use std::hash::{BuildHasher, RandomState};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use futures_util::future::join_all;
use guard_client::{Connection, Error, Node, Purge};
use redis::{Cmd, cmd};

use super::batch::Position;
use super::origin::Job;
use crate::exit::Exit;
use crate::fleet::Fleet;
use crate::text;

struct Primary {
    node: Node,
    connection: Connection,
}

pub struct Cache<'a> {
    job: &'a Job,
    primaries: Vec<Primary>,
    /// Whether every invalidation of this session has reached its node.
    is_whole: bool,
}

/// The primaries now, each with an attempt to connect unless it is held already.
pub struct Survey(Vec<(Node, Option<Result<Connection, Error>>)>);

impl Survey {
    pub async fn take(fleet: &mut Fleet, held: &[String]) -> Result<Self> {
        fleet.discover().await?;
        let connect = async |node: &Node| {
            let is_held = held.iter().any(|address| address == node.address());
            let connection = if is_held {
                None
            } else {
                Some(node.connect().await)
            };
            (node.clone(), connection)
        };
        let primaries = fleet.nodes().iter().filter(|node| node.may_hold_entries());
        let primaries = join_all(primaries.map(connect)).await;
        if primaries.is_empty() {
            return Err(
                Exit::Redis.error("--url names a replica, and a follower needs its primary")
            );
        }
        Ok(Self(primaries))
    }
}

impl<'a> Cache<'a> {
    /// Fails unless some primary would take the follower's commands. It changes no entry.
    pub async fn probe(job: &Job, fleet: &mut Fleet) -> Result<()> {
        fleet.discover().await?;
        let unused = format!("guardctl-probe-{:x}", RandomState::new().hash_one(0));
        let delete = |prefix| cmd("GUARD.DEL").arg(format!("{prefix}{unused}")).take();
        let mut commands = vec![follow("INFO"), follow("MARK").arg("unclaimed").take()];
        commands.extend(job.rules.prefixes().into_iter().map(delete));
        commands.extend(Purge::tags(job.rules.has_tags().then_some(&unused)).commands());
        let answers = fleet.ask_primaries(async |_, to| {
            for command in &commands {
                match to.query::<()>(command).await {
                    // These come only after the check of permissions.
                    Err(error) if matches!(error.code(), Some("NOCLAIM" | "MOVED" | "ASK")) => {}
                    outcome => outcome?,
                }
            }
            Ok(())
        });
        answers.await.some().map(drop)
    }

    pub async fn forget(fleet: &mut Fleet, name: &str) -> Result<()> {
        let drop = follow("DROP").arg(name).take();
        for (_, connection) in Survey::take(fleet, &[]).await?.0 {
            let connection = connection.expect("none is held")?;
            let dropped = connection.query::<()>(&drop).await;
            dropped.map_err(|error| match error.code() {
                Some("BUSY") => Exit::Busy.error(format!("{name} is running: stop it first")),
                _ => anyhow::Error::from(error).context("Redis has not forgotten the follower"),
            })?;
        }
        Ok(())
    }

    /// Also gives the position to go on from, if every primary knows one.
    pub async fn claim(job: &'a Job, fleet: &mut Fleet) -> Result<(Self, Option<Position>)> {
        let (primaries, is_whole) = (Vec::new(), true);
        let mut cache = Self {
            job,
            primaries,
            is_whole,
        };
        let (mut positions, mut failures) = (Vec::new(), Vec::new());
        // One at a time and in order, so that two followers do not get half each.
        for (node, connection) in Survey::take(fleet, &[]).await?.0 {
            let has_slots = node.slot_count() > 0;
            match cache.adopt(node, connection.expect("none is held")).await {
                Ok(None) if !has_slots => {}
                Ok(position) => positions.push(position),
                Err(error) if error.code() == Some("BUSY") && !is_script(&error) => {
                    let cause = format!("another follower is running as {}", job.name);
                    return Err(Exit::Busy.error(cause));
                }
                Err(error) => failures.push(error),
            }
        }
        cache.go_on_without(failures)?;
        // Where they differ in shape, one has lost the purge that came with the new one.
        let shape = |position: &Option<Position>| position.as_ref().map(|it| it.shape.clone());
        let are_alike = positions.iter().all(|it| shape(it) == shape(&positions[0]));
        let oldest = positions.into_iter().min().flatten();
        Ok((cache, oldest.filter(|_| are_alike)))
    }

    async fn adopt(
        &mut self,
        node: Node,
        connection: Result<Connection, Error>,
    ) -> Result<Option<Position>, Error> {
        let (connection, mut claim) = (connection?, follow("CLAIM"));
        claim.arg(&self.job.name).arg(self.job.rules.prefixes());
        let position: Option<Vec<u8>> = connection.query(&claim).await?;
        self.primaries.push(Primary { node, connection });
        Ok(position.as_deref().and_then(Position::parse))
    }

    pub fn addresses(&self) -> Vec<String> {
        let nodes = self.primaries.iter().map(|primary| &primary.node);
        nodes.map(|node| node.address().to_owned()).collect()
    }

    /// Follows moving slots and new nodes. It fails when a new session should take over.
    pub async fn review(&mut self, survey: Survey) -> Result<()> {
        for held in &mut self.primaries {
            let mut nodes = survey.0.iter().map(|(node, _)| node);
            let now = nodes.find(|node| node.address() == held.node.address());
            // A failover takes all of a node's slots at once.
            match now.filter(|now| now.slot_count() > 0 || held.node.slot_count() == 0) {
                Some(now) => held.node = now.clone(),
                None => bail!("{} is no longer a primary", held.node.address()),
            }
        }
        let mut is_all_held = true;
        for (node, connection) in survey.0 {
            if !self.addresses().iter().any(|held| held == node.address()) {
                is_all_held &= match connection {
                    Some(connection) => self.adopt(node, connection).await.is_ok(),
                    None => false,
                };
            }
        }
        if is_all_held && !self.is_whole {
            bail!("all primaries are in reach again, and some have missed invalidations");
        }
        self.is_whole &= is_all_held;
        Ok(())
    }

    /// Says whether the position was stored.
    pub async fn mark(
        &mut self,
        position: Option<&Position>,
        complete_at: Option<Instant>,
    ) -> Result<bool> {
        let mut mark = follow("MARK").arg(&self.job.name).take();
        if let Some(position) = position.filter(|_| self.is_whole) {
            mark.arg("POSITION").arg(position.to_string());
        }
        // A node that was adopted late has missed some rows, so its gates must not judge.
        if let Some(at) = complete_at.filter(|_| self.is_whole) {
            mark.arg("DELAY")
                .arg(format!("{}ms", at.elapsed().as_millis()));
        }
        (self.on_each(async |_, primary| primary.connection.query::<()>(&mark).await)).await?;
        Ok(self.is_whole)
    }

    /// Gives what the primaries that did not fail answered, and leaves the others out from now on.
    async fn on_each<T>(
        &mut self,
        work: impl AsyncFn(usize, &Primary) -> Result<T, Error>,
    ) -> Result<Vec<T>> {
        let all = self.primaries.iter().enumerate();
        let outcomes = join_all(all.map(|(index, primary)| work(index, primary))).await;
        let (mut answers, mut failures) = (Vec::new(), Vec::new());
        let mut outcomes = outcomes.into_iter();
        self.primaries.retain(|_| {
            let outcome = outcomes.next().expect("one for each");
            let outcome = outcome.map(|answer| answers.push(answer));
            outcome.map_err(|error| failures.push(error)).is_ok()
        });
        self.go_on_without(failures)?;
        Ok(answers)
    }

    fn go_on_without(&mut self, failures: Vec<Error>) -> Result<()> {
        for error in failures {
            let is_lasting = matches!(error.code(), Some("NOCLAIM" | "NOPERM" | "ERR"));
            if self.primaries.is_empty() || is_lasting {
                return Err(error).context(Exit::Redis.error("cannot invalidate"));
            }
            self.is_whole = false;
            let cause = text::describe(&error.into());
            let message = format!("going on without a primary: {cause}");
            self.job.journal.say_once("retrying", message);
        }
        Ok(())
    }
}

fn follow(subcommand: &str) -> Cmd {
    cmd("GUARD.FOLLOW").arg(subcommand).take()
}

/// The server's own `BUSY`.
fn is_script(error: &Error) -> bool {
    error.to_string().contains("running a script")
}
