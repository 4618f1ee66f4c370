//! A writer that never invalidates, and readers of the rows that it is changing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use guard_client::{Client, Raw, Target};
use guard_testkit::wait_until;
use sqlx::AnyPool;
use sqlx::any::AnyPoolOptions;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::finish;
use super::table::{Database, PARTS};

const READERS: usize = 2;
const PAUSE: Duration = Duration::from_millis(1);
/// How many of the latest rows a reader goes over.
const RECENT: usize = 8;

/// A part is a hash tag, so that moving one slot moves many entries.
pub fn template(database: Database) -> String {
    format!("{}:{{{{{{part}}}}}}:{{id}}", database.id)
}

pub fn key(database: Database, id: usize) -> String {
    format!("{}:{{{}}}:{id}", database.id, id % PARTS)
}

struct Shared {
    database: Database,
    pool: AnyPool,
    rows: usize,
    writes: AtomicUsize,
    reads: AtomicUsize,
    is_over: AtomicBool,
}

pub struct Traffic {
    shared: Arc<Shared>,
    tasks: JoinSet<()>,
}

impl Traffic {
    pub fn start(database: Database, rows: usize, cluster: &[String]) -> Self {
        let pool = AnyPoolOptions::new().acquire_timeout(Duration::from_millis(500));
        let shared = Arc::new(Shared {
            database,
            pool: pool.connect_lazy(&database.url()).expect("a valid URL"),
            rows,
            writes: 0.into(),
            reads: 0.into(),
            is_over: false.into(),
        });
        let builder = Client::builder(Target::cluster(cluster).expect("valid URLs"));
        let client = finish(builder.connect()).expect("connect").codec(Raw);
        let mut tasks = JoinSet::new();
        tasks.spawn(write(shared.clone()));
        for _ in 0..READERS {
            tasks.spawn(read(shared.clone(), client.clone()));
        }
        Self { shared, tasks }
    }

    /// Returns once this many more writes, and as many reads, have succeeded.
    pub fn go_on(&self, count: usize) {
        let done = || [&self.shared.writes, &self.shared.reads].map(|it| it.load(Relaxed));
        let [writes, reads] = done().map(|so_far| so_far + count);
        wait_until("writes", || done()[0] >= writes);
        wait_until("reads", || done()[1] >= reads);
    }

    /// Gives the number of writes.
    pub fn stop(self) -> usize {
        self.shared.is_over.store(true, Relaxed);
        finish(self.tasks.join_all());
        self.shared.writes.load(Relaxed)
    }
}

/// Takes the rows in turn, since a second write to a row would mend an entry that was missed.
async fn write(shared: Arc<Shared>) {
    let sql = shared.database.update_one();
    while !shared.is_over.load(Relaxed) {
        let id = shared.writes.load(Relaxed) % shared.rows;
        let update = sqlx::query(&sql)
            .bind(id as i64)
            .execute(&shared.pool)
            .await;
        shared.writes.fetch_add(update.is_ok().into(), Relaxed);
        sleep(PAUSE).await;
    }
}

async fn read(shared: Arc<Shared>, client: Client<Raw>) {
    for back in (0..RECENT)
        .cycle()
        .take_while(|_| !shared.is_over.load(Relaxed))
    {
        let id = shared.writes.load(Relaxed).saturating_sub(back) % shared.rows;
        let origin = shared.clone();
        let load = move || async move {
            let sql = origin.database.select_one();
            let select = sqlx::query_scalar(&sql).bind(id as i64);
            let version: i64 = select.fetch_one(&origin.pool).await?;
            anyhow::Ok(Some(version.to_string()))
        };
        let read: guard_client::Result<Option<String>> =
            client.get_or_load(key(shared.database, id), load).await;
        shared.reads.fetch_add(read.is_ok().into(), Relaxed);
        sleep(PAUSE).await;
    }
}
