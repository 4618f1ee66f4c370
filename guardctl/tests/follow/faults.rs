//! Writers that never invalidate and readers that fill, while something breaks. Afterwards every
//! cached entry must equal its row.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use guard_client::{Client, Target};
use guard_testkit::{Cluster, Sentinels, Server, wait_until};
use sqlx::AnyPool;
use sqlx::any::AnyPoolOptions;

use crate::scene::*;
use crate::support::Running;

const ROWS: u64 = 300;
const TABLE: &str = "CREATE TABLE users (id int PRIMARY KEY, version bigint)";

crate::on_both!(
    no_entry_differs_after_the_follower_is_killed,
    no_entry_differs_after_the_database_restarts,
    no_entry_differs_after_a_failover_that_lost_invalidations,
    no_entry_differs_after_a_reshard_and_a_failover_in_a_cluster,
);

/// How much each side has done.
#[derive(Default)]
struct Traffic {
    writes: AtomicU64,
    reads: AtomicU64,
    is_over: AtomicBool,
}

impl Traffic {
    /// Few enough writes that most rows are not written again, which would hide a missed one.
    #[track_caller]
    fn let_flow(&self) {
        let (writes, reads) = (self.writes.load(Relaxed), self.reads.load(Relaxed));
        wait_until("writes and reads", || {
            self.writes.load(Relaxed) > writes + 20 && self.reads.load(Relaxed) > reads + ROWS
        });
    }

    /// Each row is written once, so that nothing but the follower can mend its entry.
    async fn write(&self, pool: &AnyPool) {
        while !self.is_over.load(Relaxed) {
            let id = self.writes.load(Relaxed);
            let sql = match id % 3 {
                0 => format!("DELETE FROM users WHERE id = {id}"),
                _ => format!("UPDATE users SET version = version + 1 WHERE id = {id}"),
            };
            if sqlx::raw_sql(&sql).execute(pool).await.is_ok() {
                self.writes.fetch_add(1, Relaxed);
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// It keeps to the rows around the one being written.
    async fn read(&self, cache: &Client, pool: &AnyPool) {
        while !self.is_over.load(Relaxed) {
            let turn = self.reads.fetch_add(1, Relaxed);
            let id = (self.writes.load(Relaxed) + turn * 7 % ROWS).saturating_sub(ROWS / 10);
            _ = cached(cache, pool, id).await;
        }
    }
}

async fn row(pool: AnyPool, id: u64) -> sqlx::Result<Option<i64>> {
    let sql = format!("SELECT version FROM users WHERE id = {id}");
    sqlx::query_scalar(&sql)
        .persistent(false)
        .fetch_optional(&pool)
        .await
}

async fn cached(cache: &Client, pool: &AnyPool, id: u64) -> guard_client::Result<Option<i64>> {
    let pool = pool.clone();
    cache
        .get_or_load(format!("user:{id}"), move || row(pool, id))
        .await
}

fn scene(kind: Kind) -> Scene {
    let rows: Vec<_> = (0..50_000).map(|id| format!("({id}, 0)")).collect();
    Scene::alone(
        kind,
        &format!("{TABLE}; INSERT INTO users VALUES {}", rows.join(",")),
    )
}

/// `faults` gives the follower that is left. The primaries are asked whether it has caught up.
fn survive(url: String, target: Target, faults: impl FnOnce(&Traffic) -> Running) -> Running {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let _context = runtime.enter();
    let pool = AnyPoolOptions::new()
        .acquire_timeout(Duration::from_secs(5))
        .connect_lazy(&url)
        .unwrap();
    let cache = runtime
        .block_on(Client::builder(target.clone()).connect())
        .unwrap();
    let traffic = Traffic::default();
    let follower = thread::scope(|scope| {
        scope.spawn(|| {
            runtime
                .block_on(async { tokio::join!(traffic.write(&pool), traffic.read(&cache, &pool)) })
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            traffic.let_flow();
            let follower = faults(&traffic);
            traffic.let_flow();
            follower
        }));
        traffic.is_over.store(true, Relaxed);
        outcome.unwrap()
    });

    let ended = std::time::Instant::now();
    wait_until("the follower to catch up", || {
        let since = ended.elapsed();
        runtime
            .block_on(delay(&target))
            .is_ok_and(|delay| delay < since)
    });
    runtime.block_on(async {
        for id in 0..traffic.writes.load(Relaxed) {
            let (entry, row) = (cached(&cache, &pool, id).await, row(pool.clone(), id).await);
            assert_eq!(entry.unwrap(), row.unwrap(), "user:{id}");
        }
    });
    follower
}

async fn delay(target: &Target) -> guard_client::Result<Duration> {
    let mut longest = 0;
    for node in target.primaries().await? {
        let info = redis::cmd("GUARD.FOLLOW").arg("INFO").take();
        let followers: Vec<guard_client::reply::Fields> =
            node.connect().await?.query(&info).await?;
        longest = longest.max(
            followers
                .first()
                .map_or(Ok(u64::MAX), |it| it.get("delay_ms"))?,
        );
    }
    Ok(Duration::from_millis(longest))
}

/// Only the first start may purge: anything more would hide what was skipped.
#[track_caller]
fn assert_purges(follower: Running, purges: usize) {
    let out = follower.terminate().exits(0).out;
    assert_eq!(
        out.matches("purged the prefix \"user:\"").count(),
        purges,
        "{out}"
    );
}

fn no_entry_differs_after_the_follower_is_killed(kind: Kind) {
    let scene = scene(kind);
    let mut follower = scene.follow(BY_ID);
    let target = Target::new(scene.server.url()).unwrap();
    let follower = survive(scene.database.url.clone(), target, |traffic| {
        for _ in 0..3 {
            drop(follower);
            traffic.let_flow();
            follower = scene.follow(BY_ID);
            traffic.let_flow();
        }
        follower
    });
    assert_purges(follower, 0);
}

fn no_entry_differs_after_the_database_restarts(kind: Kind) {
    let mut scene = scene(kind);
    let follower = scene.follow(BY_ID);
    let target = Target::new(scene.server.url()).unwrap();
    let follower = survive(scene.database.url.clone(), target, |_| {
        scene.restart_database("");
        follower
    });
    assert_purges(follower, 1);
}

/// The replica gets nothing more, as if the link were slow, and is still fit to take over.
fn cut_off(replica: &Server, primary: &Server) {
    replica.ok("CONFIG SET masterauth wrong");
    primary.run("CLIENT KILL TYPE replica");
}

fn no_entry_differs_after_a_failover_that_lost_invalidations(kind: Kind) {
    let (scene, mut set) = (scene(kind), Sentinels::start());
    let (url, service) = (set.sentinels[0].url(), Sentinels::SERVICE);
    let words = format!("--setup --unbounded-slot --sentinel {service} {BY_ID}");
    let follower = up_to_date(scene.ctl_at(&url, &words).spawn());
    let target = Target::sentinel([url], service).unwrap();
    let follower = survive(scene.database.url.clone(), target, |traffic| {
        set.servers[1].catch_up_with(&set.servers[0]);
        cut_off(&set.servers[1], &set.servers[0]);
        traffic.let_flow();
        set.kill_primary();
        follower
    });
    assert_purges(follower, 1);
}

fn no_entry_differs_after_a_reshard_and_a_failover_in_a_cluster(kind: Kind) {
    let (scene, mut cluster) = (scene(kind), Cluster::with_replicas());
    let words = format!("--setup --unbounded-slot {BY_ID}");
    let follower = up_to_date(scene.ctl_at(&cluster.nodes[0].url(), &words).spawn());
    let target = Target::cluster(cluster.urls()).unwrap();
    let follower = survive(scene.database.url.clone(), target, |traffic| {
        let record = cluster.nodes[0].run("KEYS __guard:follow:*")[0].to_string();
        cluster.move_slot(cluster.slot(&record), 1);
        for finishes_first in [true, false, true, false] {
            // The row is written while its slot is on the move, or just after.
            let id = traffic.writes.load(Relaxed) + 100;
            let slot = cluster.slot(&format!("user:{id}"));
            let to = (cluster.owner(slot) + 1) % 3;
            cluster.begin_move(slot, to);
            if !finishes_first {
                wait_until("the row to be written", || {
                    traffic.writes.load(Relaxed) > id + 10
                });
            }
            cluster.finish_move(slot, to);
        }
        let since = std::time::Instant::now();
        wait_until("a position for the slots as they are now", || {
            let elapsed = since.elapsed().as_millis() as i64;
            cluster.nodes[0].run("GUARD.FOLLOW INFO")[0]["delay_ms"].int() < elapsed
        });
        cluster.nodes[3].catch_up_with(&cluster.nodes[0]);
        cut_off(&cluster.nodes[3], &cluster.nodes[0]);
        traffic.let_flow();
        cluster.nodes[0].kill();
        cluster.wait_for_owner(1, 3);
        follower
    });
    assert_purges(follower, 1);
}

#[test]
#[ignore = "needs scripts/with-databases"]
fn a_dead_node_holds_up_no_other_and_gets_its_invalidations_when_it_is_back() {
    let mut scene = Scene::new(Kind::Postgres, USERS);
    let config = "cluster-require-full-coverage no\nappendonly yes\nguard.after-crash keep";
    let mut cluster = Cluster::start_with(&Server::builder().config(config), false);
    let words = format!("--setup --unbounded-slot {BY_ID}");
    let follower = up_to_date(scene.ctl_at(&cluster.nodes[0].url(), &words).spawn());
    let on = |node| (0..).find(|id| cluster.owner(cluster.slot(&format!("user:{id}"))) == node);
    let [dead, live] = [0, 1].map(|node| on(node).unwrap());
    for (node, id) in [(0, dead), (1, live)] {
        cluster.nodes[node].ok(format!("GUARD.SETJ user:{id} old"));
    }
    let is_gone = |node: &Server, id| node.run(format!("GUARD.PEEK user:{id}")) == "miss";
    cluster.nodes[0].stop();
    scene.run(&format!("INSERT INTO users (id) VALUES ({dead}), ({live})"));
    wait_until("the live node's key to go", || {
        is_gone(&cluster.nodes[1], live)
    });
    cluster.nodes[0].restart();
    wait_until("the other to go", || is_gone(&cluster.nodes[0], dead));
    assert_purges(follower, 1);
}
