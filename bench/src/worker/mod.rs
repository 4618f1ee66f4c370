//! The worker for contenders written in Rust. Those in other languages speak the same protocol.
//!
//! A worker starts as `PROGRAM CONTENDER PORT`, prints `ready`, and obeys lines on its standard
//! input until that ends. Keys are `CACHE::NAME:ID`, with ids of ten digits. The cache `steady`
//! has a TTL of ten minutes, and `brief` of exactly two seconds. Times are in microseconds, and
//! moments count from the Unix epoch. If `BENCH_SENTINEL` is set, `PORT` is a Sentinel's, which
//! knows the primary by that name; only Guard's clients heed it.
//!
//! `spin CACHE NAME IDS BYTES BATCH CALLERS TIME`
//! : Callers read ids 0, 1, 2… modulo `IDS`, `BATCH` at a time, as fast as they can. A load gives
//!   `BYTES` bytes at once, or no row for 0. Prints `done READS LOADS TIME`. In Java, a `NAME`
//!   of `page-SHAPE-…` has a load give a page of `BYTES` rows.
//!
//! `plan CACHE NAME ORIGIN TIME THREADS AT:KIND:ID…`
//! : Gets ready for calls that are each due `AT` after the start, and prints `ready`. `KIND` is
//!   `r` to read, or `w` to update the row and invalidate. A load takes `TIME`. If `ORIGIN` is
//!   `sql` it gives the row's version; if `clock`, it prints `loading` and gives the moment that it
//!   ended, and an update changes nothing. `bulky` pads that moment to 1 MB. A
//!   worker that needs a thread for each call has `THREADS` of them, or in Python up to 500.
//!
//! `go MOMENT`
//! : Makes the planned calls, and prints `done LOADS BEGAN:ENDED:VALUE…` in their order. `VALUE` is
//!   the value read or the version written, or -1 if the call failed.

mod guard;
mod memcached;
mod origin;
mod patterns;
mod pool;

use std::io;
use std::str::FromStr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures_util::future::try_join_all;
use tokio::runtime::Runtime;

use crate::system::now_micros;
pub use origin::connect as connect_to_database;
use origin::{Load, Origin, Source};

pub const SENTINEL_VARIABLE: &str = "BENCH_SENTINEL";
pub const BULKY_BYTES: usize = 1_000_000;

/// How often the peers that poll ask again, and how long their locks last.
const POLL: Duration = Duration::from_millis(50);
const LOCK: Duration = Duration::from_secs(10);
/// What the peers cache for "no such row".
const ABSENT: &str = "-";

trait Cache: Send + Sync + 'static {
    fn read(&self, load: Load) -> impl Future<Output = Result<Option<String>>> + Send;

    fn invalidate(&self, key: &str) -> impl Future<Output = Result<()>> + Send;

    /// Counts the values found.
    fn read_many(
        &self,
        _: &Arc<Origin>,
        _: Vec<u64>,
    ) -> impl Future<Output = Result<usize>> + Send {
        async { bail!("this contender has no batch read") }
    }
}

pub fn run(contender: &str, port: u16) -> Result<()> {
    let runtime = Runtime::new()?;
    match contender {
        "guard-commands" => serve(&runtime, guard::Commands::new(port)),
        "guard-client" => serve(
            &runtime,
            runtime.block_on(guard::Library::connect(port, false))?,
        ),
        "guard-local" => serve(
            &runtime,
            runtime.block_on(guard::Library::connect(port, true))?,
        ),
        "plain" => serve(
            &runtime,
            patterns::Plain(runtime.block_on(pool::redis(port))?),
        ),
        "lock" => serve(
            &runtime,
            patterns::Lock::new(runtime.block_on(pool::redis(port))?),
        ),
        "ifeq" => serve(
            &runtime,
            patterns::Ifeq(runtime.block_on(pool::redis(port))?),
        ),
        "memcached" => serve(&runtime, memcached::Meta::new(port)),
        _ => bail!("no contender {contender}"),
    }
}

struct Call {
    due: u64,
    write: bool,
    id: u64,
}

fn serve(runtime: &Runtime, cache: impl Cache) -> Result<()> {
    let (cache, mut database, mut plan) = (Arc::new(cache), None, None);
    println!("ready");
    for line in io::stdin().lines() {
        let line = line?;
        match line.split(' ').collect::<Vec<_>>().as_slice() {
            ["spin", name, run, ids, bytes, batch, callers, time] => {
                let origin = Origin::new(name, run, Source::Filler(bytes.parse()?));
                let shape = (ids.parse()?, batch.parse()?, callers.parse()?);
                runtime.block_on(spin(&cache, origin, shape, micros(time)?))?;
            }
            ["plan", name, run, source, time, _threads, calls @ ..] => {
                let source = if *source == "sql" {
                    if database.is_none() {
                        database = Some(runtime.block_on(connect_to_database())?);
                    }
                    Source::Sql(database.clone().context("a database")?, micros(time)?)
                } else {
                    let bytes = if *source == "bulky" { BULKY_BYTES } else { 0 };
                    Source::Clock(micros(time)?, bytes)
                };
                let calls: Result<Vec<_>> = calls.iter().map(|call| call.parse()).collect();
                plan = Some((Origin::new(name, run, source), calls?));
                println!("ready");
            }
            ["go", start] => {
                let (origin, calls) = plan.take().context("go needs a plan")?;
                replay(runtime, &cache, &origin, calls, start.parse()?)?;
            }
            _ => bail!("not in the protocol: {line}"),
        }
    }
    Ok(())
}

async fn spin(
    cache: &Arc<impl Cache>,
    origin: Arc<Origin>,
    (ids, batch, callers): (u64, u64, usize),
    time: Duration,
) -> Result<()> {
    let (next, start) = (Arc::new(AtomicU64::new(0)), Instant::now());
    let caller = |_| {
        let (cache, origin, next) = (cache.clone(), origin.clone(), next.clone());
        tokio::spawn(async move {
            while start.elapsed() < time {
                let first = next.fetch_add(batch, Relaxed);
                if batch == 1 {
                    origin.check(cache.read(origin.load(first % ids)).await?)?;
                } else {
                    let wanted = (first..first + batch).map(|id| id % ids).collect();
                    anyhow::ensure!(cache.read_many(&origin, wanted).await? == batch as usize);
                }
            }
            Ok(())
        })
    };
    try_join_all((0..callers).map(caller))
        .await?
        .into_iter()
        .collect::<Result<()>>()?;
    println!(
        "done {} {} {}",
        next.load(Relaxed),
        origin.loads(),
        start.elapsed().as_micros()
    );
    Ok(())
}

fn replay(
    runtime: &Runtime,
    cache: &Arc<impl Cache>,
    origin: &Arc<Origin>,
    calls: Vec<Call>,
    start: u64,
) -> Result<()> {
    // This thread sleeps until the last call has ended, so that it takes no time from them.
    let (running, all_ended) = mpsc::channel::<()>();
    let dispatch = move |call: Call| {
        thread::sleep(Duration::from_micros(
            (start + call.due).saturating_sub(now_micros()),
        ));
        let (cache, load, began) = (cache.clone(), origin.load(call.id), now_micros());
        let running = running.clone();
        runtime.spawn(async move {
            let _running = running;
            let value = make(&*cache, load, call.write)
                .await
                .unwrap_or_else(|_| "-1".into());
            format!("{began}:{}:{value}", now_micros())
        })
    };
    let tasks: Vec<_> = calls.into_iter().map(dispatch).collect();
    let _ = all_ended.recv();
    let outcomes = runtime.block_on(try_join_all(tasks))?;
    println!("done {} {}", origin.loads(), outcomes.join(" "));
    Ok(())
}

async fn make(cache: &impl Cache, load: Load, write: bool) -> Result<String> {
    if !write {
        let row = cache.read(load).await?.context("a row")?;
        let unpadded = row.split_once(' ').map(|(start, _)| start.to_owned());
        return Ok(unpadded.unwrap_or(row));
    }
    let version = load.update().await?;
    cache.invalidate(&load.key).await?;
    Ok(version.to_string())
}

fn micros(text: &str) -> Result<Duration> {
    Ok(Duration::from_micros(text.parse()?))
}

impl FromStr for Call {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let [due, kind, id] = text.split(':').collect::<Vec<_>>()[..] else {
            bail!("not a call: {text}")
        };
        Ok(Self {
            due: due.parse()?,
            write: kind == "w",
            id: id.parse()?,
        })
    }
}
