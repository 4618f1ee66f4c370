//! The demo on real database servers.

mod support;

use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use sqlx::{AnyConnection, Connection, Executor};
use support::{assert_table_dropped, cells, demo, interrupt, play, row};

async fn plays_on(variable: &str) {
    let url = std::env::var(variable).expect(variable);
    let output =
        play(demo(&["follow", "hot", "flood", "breaker", "lists"]).env("DATABASE_URL", &url));
    assert_eq!(row(&output, "hot", "WAIT 5s"), [1_000, 1, 1, 0], "{output}");
    assert_eq!(row(&output, "flood", "without Guard")[1], 5_000, "{output}");
    assert_eq!(
        row(&output, "breaker", "STALE 1m BREAKER 50%")[3],
        0,
        "{output}"
    );
    assert_eq!(
        cells(&output, "lists", "one tag purge"),
        [100, 10, 0],
        "{output}"
    );
    for (label, expected) in [
        ("without the follower", [1_000, 0, 100]),
        ("guardctl follow", [1_000, 100, 0]),
    ] {
        assert_eq!(cells(&output, "follow", label), expected, "{output}");
    }
    assert_table_dropped(&url, &output).await;
}

async fn connect(url: &str) -> AnyConnection {
    sqlx::any::install_default_drivers();
    AnyConnection::connect(url).await.expect("connect")
}

/// One at a time: a demo takes a third of the connections, and an open transaction holds up slots.
static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// The slots, publications and settings that a follower can leave in PostgreSQL.
async fn traces() -> Vec<String> {
    let url = std::env::var("GUARD_POSTGRES_URL").expect("GUARD_POSTGRES_URL");
    let query = sqlx::query_scalar(
        "SELECT 'slot ' || slot_name FROM pg_replication_slots
         UNION SELECT 'publication ' || pubname FROM pg_publication
         UNION SELECT name || setting FROM pg_file_settings WHERE sourcefile LIKE '%auto.conf'
         ORDER BY 1",
    );
    query
        .fetch_all(&mut connect(&url).await)
        .await
        .expect("traces")
}

/// Plays as a new user, who may use the database but not read its log.
async fn skips_following(variable: &str, create: &str, drop: &str, reason: &str) {
    let _turn = TURN.lock().await;
    let mut url = url::Url::parse(&std::env::var(variable).expect(variable)).expect("a URL");
    let (mut admin, before) = (connect(url.as_str()).await, traces().await);
    admin.execute(create).await.expect("create a user");
    url.set_username("visitor").expect("a user");
    url.set_password(Some("hunter2")).expect("a password");
    let output = play(demo(&["follow", "hot"]).env("DATABASE_URL", url.as_str()));
    assert_table_dropped(url.as_str(), &output).await;
    admin.execute(drop).await.expect("drop the user");

    let line = output
        .lines()
        .find(|line| line.starts_with("follow: skipped: "));
    assert!(line.is_some_and(|line| line.contains(reason)), "{output}");
    assert!(!output.contains("hunter2"), "{output}");
    assert_eq!(row(&output, "hot", "WAIT 5s"), [1_000, 1, 1, 0], "{output}");
    assert_eq!(traces().await, before);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `make test-clients`"]
async fn it_plays_on_postgresql_and_leaves_no_table() {
    let _turn = TURN.lock().await;
    let before = traces().await;
    plays_on("GUARD_POSTGRES_URL").await;
    assert_eq!(traces().await, before);
}

#[tokio::test]
#[ignore = "needs MySQL: run `make test-clients`"]
async fn it_plays_on_mysql_and_leaves_no_table() {
    plays_on("GUARD_MYSQL_URL").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `make test-clients`"]
async fn it_says_why_postgresql_cannot_be_followed_and_goes_on() {
    let create = "CREATE USER visitor PASSWORD 'hunter2'; GRANT CREATE ON SCHEMA public TO visitor";
    let drop = "DROP OWNED BY visitor; DROP USER visitor";
    skips_following("GUARD_POSTGRES_URL", create, drop, "may not read the log").await;
}

#[tokio::test]
#[ignore = "needs MySQL: run `make test-clients`"]
async fn it_says_why_mysql_cannot_be_followed_and_goes_on() {
    let create = "CREATE USER visitor IDENTIFIED BY 'hunter2'; GRANT ALL ON guard.* TO visitor";
    skips_following("GUARD_MYSQL_URL", create, "DROP USER visitor", "log").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `make test-clients`"]
async fn an_interrupt_while_the_slot_is_being_made_leaves_nothing() {
    let _turn = TURN.lock().await;
    let url = std::env::var("GUARD_POSTGRES_URL").expect("GUARD_POSTGRES_URL");
    let (mut other, before) = (connect(&url).await, traces().await);
    // A new slot waits for every transaction that has an id.
    other
        .execute("BEGIN; SELECT txid_current()")
        .await
        .expect("begin");
    let mut running = demo(&["follow"])
        .env("DATABASE_URL", &url)
        .spawn()
        .expect("run the demo");
    let mut output = BufReader::new(running.stdout.take().expect("a pipe")).lines();
    let first_line = output.next().expect("a line").expect("text");
    let deadline = Instant::now() + guard_testkit::PATIENCE;
    while !traces()
        .await
        .iter()
        .any(|it| it.starts_with("slot guard_demo_"))
    {
        assert!(Instant::now() < deadline, "no slot was made");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }

    interrupt(&mut running);
    assert_eq!(traces().await, before);
    assert_table_dropped(&url, &first_line).await;
}
