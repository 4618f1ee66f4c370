//! The demo on real database servers.

mod support;

use support::{assert_table_dropped, cells, demo, play, row};

async fn plays_on(variable: &str) {
    let url = std::env::var(variable).expect(variable);
    let output = play(demo(&["hot", "flood", "breaker", "lists"]).env("DATABASE_URL", &url));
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
    assert_table_dropped(&url, &output).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `make test-clients`"]
async fn it_plays_on_postgresql_and_leaves_no_table() {
    plays_on("GUARD_POSTGRES_URL").await;
}

#[tokio::test]
#[ignore = "needs MySQL: run `make test-clients`"]
async fn it_plays_on_mysql_and_leaves_no_table() {
    plays_on("GUARD_MYSQL_URL").await;
}
