//! The client beside real transactions, at each database's default isolation.

use guard_client::{Client, Target, Transaction};
use guard_testkit::{PATIENCE, Server, wait_until};
use sqlx::{Any, AnyPool, Executor};

const KEY: &str = "row";

/// A table whose one row starts at version 1, and a cache in front of it.
struct Fixture {
    server: Server,
    client: Client,
    pool: AnyPool,
    table: String,
}

impl Fixture {
    async fn new(url_variable: &str, test: &str) -> Self {
        sqlx::any::install_default_drivers();
        let url = std::env::var(url_variable).expect("run this under scripts/with-databases");
        let pool = AnyPool::connect(&url).await.unwrap();
        let server = Server::start();
        let table = format!("client_{}_{}", &test[..20], server.port());
        for statement in [
            format!("DROP TABLE IF EXISTS {table}"),
            format!("CREATE TABLE {table} (version BIGINT NOT NULL)"),
            format!("INSERT INTO {table} VALUES (1)"),
        ] {
            pool.execute(&*statement).await.unwrap();
        }
        let builder = Client::builder(Target::new(server.url()).unwrap()).timeout(PATIENCE);
        Self {
            client: builder.connect().await.unwrap(),
            server,
            pool,
            table,
        }
    }

    async fn begin(&self) -> (Transaction, sqlx::Transaction<'static, Any>) {
        (self.client.transaction(), self.pool.begin().await.unwrap())
    }

    async fn update(&self, database: impl Executor<'_, Database = Any>) {
        let update = format!("UPDATE {} SET version = 2", self.table);
        database.execute(&*update).await.unwrap();
    }

    async fn read(&self) -> i64 {
        let (pool, table) = (self.pool.clone(), self.table.clone());
        let loader = || async move { select(&pool, &table).await };
        self.client.get_or_load(KEY, loader).await.unwrap().unwrap()
    }

    async fn read_in(&self, cache: &Transaction, database: &mut sqlx::Transaction<'_, Any>) -> i64 {
        let read = cache.get_or_load(KEY, || select(&mut **database, &self.table));
        read.await.unwrap().unwrap()
    }
}

async fn select(
    database: impl Executor<'_, Database = Any>,
    table: &str,
) -> sqlx::Result<Option<i64>> {
    let select = format!("SELECT version FROM {table}");
    sqlx::query_scalar(&select).fetch_optional(database).await
}

async fn an_old_snapshot_is_not_cached(it: Fixture) {
    // Or the fill would be refused just because the server is new.
    wait_until("some uptime", || it.server.count("uptime_in_seconds") >= 2);
    let (cache, mut database) = it.begin().await;
    let cache = cache.read_only();
    assert_eq!(select(&mut *database, &it.table).await.unwrap(), Some(1));
    it.update(&it.pool).await;
    it.client.invalidate(KEY).await.unwrap();

    let repeatable_read = database.backend_name() == "MySQL";
    let expected = if repeatable_read { 1 } else { 2 };
    assert_eq!(it.read_in(&cache, &mut database).await, expected);
    assert_eq!(it.server.count("guard_fenced"), 1);
    assert_eq!(it.read().await, 2);
}

async fn a_write_that_is_rolled_back_is_seen_by_no_one_else(it: Fixture) {
    for declared in [false, true] {
        let (mut cache, mut database) = it.begin().await;
        it.update(&mut *database).await;
        if declared {
            cache.invalidate(KEY);
        }
        assert_eq!(it.read_in(&cache, &mut database).await, 2);
        assert_eq!(it.read().await, 1);
        database.rollback().await.unwrap();
        assert_eq!(it.read().await, 1);
    }
}

async fn the_read_after_a_commit_is_new_though_others_read_meanwhile(it: Fixture) {
    let (mut cache, mut database) = it.begin().await;
    it.update(&mut *database).await;
    cache.invalidate(KEY);
    assert_eq!(it.read().await, 1);

    let readers = futures_util::future::join_all((0..20).map(|_| it.read()));
    let commit = async {
        database.commit().await.unwrap();
        cache.finish().await.unwrap();
        assert_eq!(it.read().await, 2);
    };
    tokio::join!(readers, commit);
    assert_eq!(it.read().await, 2);
}

macro_rules! on_both_databases {
    ($($test:ident),*) => {
        on_both_databases!(postgres, "GUARD_POSTGRES_URL": $($test),*);
        on_both_databases!(mysql, "GUARD_MYSQL_URL": $($test),*);
    };
    ($database:ident, $url_variable:literal: $($test:ident),*) => {
        mod $database {
            $(
                #[tokio::test(flavor = "multi_thread")]
                #[ignore = "needs PostgreSQL and MySQL: run `make test-clients`"]
                async fn $test() {
                    super::$test(super::Fixture::new($url_variable, stringify!($test)).await).await;
                }
            )*
        }
    };
}

on_both_databases!(
    an_old_snapshot_is_not_cached,
    a_write_that_is_rolled_back_is_seen_by_no_one_else,
    the_read_after_a_commit_is_new_though_others_read_meanwhile
);
