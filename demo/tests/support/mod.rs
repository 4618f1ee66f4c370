//! Runs the demo as a user does, and reads its tables.

use std::process::{Child, Command, Stdio};

use sqlx::{AnyConnection, Connection};

/// The demo, under the usual limit on open files.
pub fn demo(arguments: &[&str]) -> Command {
    let mut command = Command::new("sh");
    let script = r#"ulimit -n 1024 && exec "$@""#;
    command
        .args(["-c", script, "sh", env!("CARGO_BIN_EXE_guard-demo")])
        .args(arguments);
    command
        .env_remove("DATABASE_URL")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

pub fn play(command: &mut Command) -> String {
    let output = command.output().expect("run the demo");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).expect("text")
}

/// The reads, queries, queries at once and failures in one row of a scene's table.
pub fn row(output: &str, scene: &str, label: &str) -> [u64; 4] {
    cells(output, scene, label)
}

/// The first figures in one row of a scene's table.
pub fn cells<const N: usize>(output: &str, scene: &str, label: &str) -> [u64; N] {
    let lines = output
        .lines()
        .skip_while(|line| !line.starts_with(&format!("{scene}:")));
    let mut rows = lines.filter_map(|line| line.trim_start().strip_prefix(label));
    let mut cells = rows.next().expect(label).split_whitespace();
    [(); N].map(|()| {
        cells
            .next()
            .and_then(|cell| cell.parse().ok())
            .expect(label)
    })
}

pub async fn assert_table_dropped(url: &str, output: &str) {
    let mut words = output.split([' ', '.']);
    let table = words
        .find(|word| word.starts_with("guard_demo_"))
        .expect("the table's name");
    sqlx::any::install_default_drivers();
    let mut database = AnyConnection::connect(url).await.expect("connect");
    let select = sqlx::query(&format!("SELECT id FROM {table}"))
        .execute(&mut database)
        .await;
    assert!(
        matches!(select, Err(sqlx::Error::Database(_))),
        "{table} is still there"
    );
}

/// Sends Ctrl-C, after which the demo must end, and not with success.
pub fn interrupt(running: &mut Child) {
    let kill = format!("kill -INT {}", running.id());
    let sent = Command::new("sh").args(["-c", &kill]).status();
    assert!(sent.expect("run sh").success());
    assert!(!running.wait().expect("an exit status").success());
}
