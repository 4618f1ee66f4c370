//! `guardctl follow`: turns a database's log into invalidations.
//!
//! An [`origin`] gives the committed changes, spelt by the [`rules`] as a [`batch`] of keys and
//! tags, once other connections can see them. A [`session`] sends those to the [`cache`], and then
//! stores its position there. Whatever goes wrong ends the session, and the next one starts from
//! the oldest stored position. So nothing else has to be recovered.

mod batch;
mod cache;
mod journal;
mod mysql;
mod origin;
mod postgres;
mod rules;
mod session;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::exit::Exit;
use crate::fleet::Fleet;
use crate::output::Output;
use crate::spelling::Spellings;
use crate::stop::Stop;
use crate::text;
use cache::Cache;
use journal::Journal;
use origin::{Job, Origin, Unreadable};
use rules::Rules;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// The origin: postgres://… or mysql://…; prefer the variable if it holds a password
    #[arg(long, value_name = "URL")]
    #[arg(env = "GUARD_DATABASE_URL", hide_env_values = true)]
    database: String,

    /// Invalidate this key when a row changes, such as 'users=user:{id}'; repeat it for more
    #[arg(long = "key", value_name = "TABLE=TEMPLATE")]
    keys: Vec<String>,

    /// Purge this tag when a row changes, such as 'products=category:{category_id}'
    #[arg(long = "tag", value_name = "TABLE=TEMPLATE")]
    tags: Vec<String>,

    /// A TOML file of rules
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,

    /// Followers of one name share a position, and all but one stand by
    #[arg(long, default_value = "default", value_parser = name)]
    name: String,

    /// First create what PostgreSQL lacks: a publication, a slot and replica identities
    #[arg(long)]
    setup: bool,

    /// Exit once the rules, the database and Redis have been checked, or set up
    #[arg(long)]
    check: bool,

    /// Undo --setup, and make Redis forget this follower
    #[arg(long, conflicts_with_all = ["setup", "check"])]
    teardown: bool,

    /// Accept binary columns, whose raw bytes then stand in the keys
    #[arg(long)]
    verbatim: bool,

    #[command(flatten)]
    spellings: Spellings,

    /// Accept a PostgreSQL whose slots may keep any amount of log
    #[arg(long)]
    unbounded_slot: bool,

    /// The client certificate's private key
    // It shadows the global option, whose `--key` is taken here.
    #[arg(
        id = "key",
        long = "cert-key",
        value_name = "PEM",
        help_heading = "Redis"
    )]
    _certificate_key: Option<PathBuf>,
}

fn name(text: &str) -> Result<String, &'static str> {
    let is_plain = |c| matches!(c, 'a'..='z' | '0'..='9' | '_');
    match (1..=48).contains(&text.len()) && text.chars().all(is_plain) {
        true => Ok(text.to_owned()),
        false => Err("it names a slot, so use 1 to 48 of a-z, 0-9 and _"),
    }
}

impl Args {
    pub async fn run(self, mut fleet: Fleet, output: Output, stop: Stop) -> Result<Exit> {
        let rules = match self.teardown {
            true => Rules::default(),
            false => Rules::read(
                &self.keys,
                &self.tags,
                self.rules.as_deref(),
                self.spellings,
            )
            .map_err(|error| Exit::Usage.error(format!("{error:#}")))?,
        };
        let job = Job {
            url: self.database,
            name: self.name,
            rules,
            may_set_up: self.setup,
            accepts_binary: self.verbatim,
            accepts_unbounded_slot: self.unbounded_slot,
            journal: Journal::new(output),
        };
        if self.teardown {
            return stop.or_fail(tear_down(&job, &mut fleet)).await;
        }
        stop.or_fail(prepare(&job, &mut fleet)).await?;
        if self.check {
            job.journal
                .say("ready", "the database is ready to be followed");
            return Ok(Exit::Success);
        }
        stop.or_succeed(follow(&job, &mut fleet)).await
    }
}

async fn prepare(job: &Job, fleet: &mut Fleet) -> Result<()> {
    // A slot that nobody can read would only hold on to the log.
    if job.may_set_up {
        Cache::probe(job, fleet).await?;
    }
    let mut origin = Origin::connect(job).await?;
    let problems = origin.prepare().await?;
    origin.close().await;
    problems.iter().for_each(|it| job.journal.problem(it));
    let is_in_rules = problems.iter().any(|it| it.is_in_rules);
    let count = text::counted(problems.len() as u64, "problem", "problems");
    let hint = match problems.iter().any(|it| it.is_cured_by_setup) && !job.may_set_up {
        true => ": run the SQL above, or add --setup",
        false => "",
    };
    match (problems.is_empty(), is_in_rules) {
        (true, _) if job.may_set_up => Ok(()),
        (true, _) => Cache::probe(job, fleet).await,
        (_, true) => Err(Exit::Usage.error(format!("{count}, and nothing was changed"))),
        _ => Err(Exit::Source.error(format!("the database has {count}{hint}"))),
    }
}

async fn follow(job: &Job, fleet: &mut Fleet) -> Result<Exit> {
    let (mut has_worked, mut pause) = (false, FIRST_PAUSE);
    loop {
        let started = Instant::now();
        let Err(error) = session::run(job, fleet, &mut has_worked).await;
        let is_mended = job.may_set_up && error.is::<Unreadable>();
        match Exit::of(&error) {
            Exit::Busy => {
                job.journal.standing_by(&error);
                (has_worked, pause) = (true, FIRST_PAUSE);
            }
            // What has never worked is more likely a mistake than an outage.
            _ if !has_worked && !is_mended => return Err(error),
            _ => job.journal.interrupted(&error),
        }
        let is_recovered = started.elapsed() > 2 * LONGEST_PAUSE;
        pause = if is_recovered {
            FIRST_PAUSE
        } else {
            LONGEST_PAUSE.min(pause * 2)
        };
        tokio::time::sleep(pause).await;
    }
}

async fn tear_down(job: &Job, fleet: &mut Fleet) -> Result<Exit> {
    let mut origin = Origin::connect(job).await?;
    // The slot goes even if Redis is gone for good, since it can fill a disk.
    let forgotten = Cache::forget(fleet, &job.name).await;
    if !matches!(&forgotten, Err(error) if Exit::of(error) == Exit::Busy) {
        origin.tear_down().await?;
    }
    origin.close().await;
    forgotten?;
    let message = format!("removed the follower {}", job.name);
    job.journal.say("removed", message);
    Ok(Exit::Success)
}
