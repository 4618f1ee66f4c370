//! The entries that differ from their rows, after faults under writers that never invalidate.
//!
//! Both databases go through a run together, on one Cluster.

use std::thread;
use std::time::Instant;

use guard_testkit::{Cluster, Server, wait_until};

use super::DATABASES;
use super::follower::Follower;
use super::table::{Database, PARTS, Table};
use super::traffic::{Traffic, key, template};
use crate::Size;
use crate::output::Report;
use crate::stats::{median, spread};

/// The primary that is killed, and its replica.
const DOOMED: usize = 0;
const SUCCESSOR: usize = 3;
/// Followers start from a node that lives.
const SURVIVOR: usize = 1;

struct Run {
    writes: usize,
    purges: usize,
    while_dead: Comparison,
    at_end: Comparison,
}

#[derive(Clone, Copy, Default)]
struct Comparison {
    entries: usize,
    differing: usize,
}

pub fn faults(size: Size, report: &mut Report) {
    let runs: Vec<_> = size.runs().map(|_| run(size)).collect();
    report.table([
        "Through all faults",
        "Writes",
        "Purges",
        "Differed with the follower dead",
        "Entries at the end",
        "Differ",
        "Least",
        "Most",
    ]);
    for (index, database) in DATABASES.into_iter().enumerate() {
        let samples =
            |figure: fn(&Run) -> usize| runs.iter().map(move |it| figure(&it[index]) as f64);
        let context = [
            samples(|run| run.writes),
            samples(|run| run.purges),
            samples(|run| run.while_dead.differing),
            samples(|run| run.at_end.entries),
        ];
        let differing = spread(samples(|run| run.at_end.differing));
        report.row(
            database.to_string(),
            context.map(median).into_iter().chain(differing),
        );
        let what = format!("Entries that differ after the faults, worst run, {database}");
        report.at_most(&what, differing[2], 0.0, "");
    }
}

fn run(size: Size) -> [Run; 2] {
    let (rows, stretch) = size.pick((8_000, 30), (16_000, 100));
    let mut cluster = Cluster::with_replicas();
    let tables = DATABASES.map(|database| Table::create(database, rows));
    let mut followers =
        DATABASES.map(|it| Follower::set_up(it, &cluster.nodes[SURVIVOR], &template(it)));
    for database in DATABASES {
        fill(&cluster, database, rows);
    }
    let traffic = DATABASES.map(|database| Traffic::start(database, rows, &cluster.urls()));
    let go_on = || traffic.iter().for_each(|it| it.go_on(stretch));
    go_on();

    followers.iter_mut().for_each(Follower::kill);
    go_on();
    let while_dead = tables.each_ref().map(|table| compare(&cluster, table));
    assert!(
        while_dead.iter().all(|it| it.differing > 0),
        "the comparison is blind"
    );
    let purged_at_start = followers.each_mut().map(Follower::start);
    go_on();

    thread::scope(|scope| {
        for database in DATABASES {
            scope.spawn(move || database.restart());
        }
    });
    go_on();
    wait_until_caught_up(&cluster);

    fail_over(&mut cluster, go_on);
    go_on();
    wait_until_caught_up(&cluster);

    for id in 0..2 {
        let slot = cluster.slot(&key(DATABASES[0], id));
        let to = if cluster.owner(slot) == SURVIVOR {
            SUCCESSOR
        } else {
            SURVIVOR
        };
        cluster.begin_move(slot, to);
        go_on();
        cluster.finish_move(slot, to);
    }
    go_on();

    let writes = traffic.map(Traffic::stop);
    wait_until_caught_up(&cluster);
    [0, 1].map(|index| Run {
        writes: writes[index],
        at_end: compare(&cluster, &tables[index]),
        purges: usize::from(purged_at_start[index]) + followers[index].purges(),
        while_dead: while_dead[index],
    })
}

/// The replica is cut off first, so that it takes over with entries that were invalidated.
fn fail_over(cluster: &mut Cluster, go_on: impl Fn()) {
    let doomed = &mut cluster.nodes[DOOMED];
    doomed.ok("ACL SETUSER default -psync -sync");
    doomed.run("CLIENT KILL TYPE replica");
    go_on();
    doomed.kill();
    cluster.nodes[SUCCESSOR].ok("CLUSTER FAILOVER TAKEOVER");
    cluster.wait_for_owner(0, SUCCESSOR);
}

/// Until every primary says that both followers have covered all commits before now.
fn wait_until_caught_up(cluster: &Cluster) {
    let start = Instant::now();
    let is_primary = |node: &&Server| node.is_running() && node.run("ROLE")[0] == "master";
    for node in cluster.nodes.iter().filter(is_primary) {
        wait_until("the followers to catch up", || {
            let waited = start.elapsed().as_millis() as i64;
            let followers = node.run("GUARD.FOLLOW INFO");
            let caught_up = (followers.items().iter())
                .filter(|it| it["state"] == "following" && it["delay_ms"].int() < waited);
            caught_up.count() == DATABASES.len()
        });
    }
}

fn fill(cluster: &Cluster, database: Database, rows: usize) {
    for part in 0..PARTS {
        let ids = (part..rows).step_by(PARTS);
        let fills = ids.map(|id| format!("GUARD.SETJ {} 0 TTL 1h", key(database, id)));
        cluster
            .node_for(&key(database, part))
            .connect()
            .pipeline(fills);
    }
}

fn compare(cluster: &Cluster, table: &Table) -> Comparison {
    let (versions, mut found) = (table.versions(), Comparison::default());
    for part in 0..PARTS {
        let ids = (part..versions.len()).step_by(PARTS);
        let peeks = ids
            .clone()
            .map(|id| format!("GUARD.PEEK {}", key(table.0, id)));
        let replies = cluster
            .node_for(&key(table.0, part))
            .connect()
            .pipeline(peeks);
        for (id, reply) in ids.zip(replies).filter(|(_, it)| it.status() != "miss") {
            assert_eq!(reply.status(), "hit", "{reply}");
            found.entries += 1;
            found.differing += usize::from(reply[1].int() != versions[id]);
        }
    }
    found
}
