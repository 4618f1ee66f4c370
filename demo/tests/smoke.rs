//! The demo on SQLite. Counts are checked; latencies are not.

mod support;

use std::io::{BufRead, BufReader};

use support::{assert_table_dropped, cells, demo, interrupt, play, row};

/// The queries in each second of the right half of a scene's histogram.
fn guarded_bars(output: &str, scene: &str) -> Vec<u64> {
    let lines = output
        .lines()
        .skip_while(|line| !line.starts_with(&format!("{scene}:")))
        .skip_while(|line| !line.contains("0-1 s"));
    lines
        .map_while(|line| line.split_once(" s  ")?.1.split_whitespace().last())
        .map(|bar| {
            if bar == "·" {
                0
            } else {
                bar.parse().expect("a count")
            }
        })
        .collect()
}

#[test]
fn every_scene_shows_guard_sparing_the_database() {
    let output = play(&mut demo(&[]));
    for (scene, label) in [
        ("absent", "NULL marker"),
        ("hot", "WAIT 5s"),
        ("hot", "STALE 1m"),
    ] {
        assert_eq!(row(&output, scene, label), [1_000, 1, 1, 0], "{output}");
    }
    assert_eq!(row(&output, "absent", "without Guard")[1], 1_000);
    assert!(
        output.contains("follow: skipped: SQLite has no log"),
        "{output}"
    );
    assert!(
        row(&output, "flood", "gate, ERROR 0.01")[1] < 150,
        "{output}"
    );
    assert_eq!(row(&output, "jitter", "JITTER 5s")[1], 1_000, "{output}");
    // The keys expire evenly from 2 s to 7 s. A busy machine only makes their queries later.
    let queries = guarded_bars(&output, "jitter");
    assert_eq!(queries.iter().sum::<u64>(), 1_000, "{output}");
    assert!(queries[4..].iter().sum::<u64>() > 300, "{output}");
    assert!(queries.iter().all(|&second| second < 700), "{output}");
    assert_eq!(
        row(&output, "cold", "MAXLOADS 16"),
        [2_500, 2_500, 16, 0],
        "{output}"
    );
    assert_eq!(
        row(&output, "breaker", "STALE 1m BREAKER 50%")[3],
        0,
        "{output}"
    );
    assert!(
        row(&output, "outage", "Rust client, cap 16")[2] <= 16,
        "{output}"
    );
}

#[test]
fn lists_keep_a_changed_row_until_its_tag_is_purged() {
    // The second scene checks every row that it reads, so the first must put its row back.
    let output = play(&mut demo(&["lists", "cold"]));
    // Ten of the lists show the row. Each line gives the reads, the queries and the wrong lists.
    for (label, expected) in [
        ("without Guard", [100, 0, 10]),
        ("no tags", [100, 0, 10]),
        ("one tag purge", [100, 10, 0]),
    ] {
        assert_eq!(cells(&output, "lists", label), expected, "{output}");
    }
}

#[tokio::test]
async fn an_interrupted_demo_drops_its_table() {
    let scratch = tempfile::tempdir().expect("a directory");
    let url = format!(
        "sqlite:{}?mode=rwc",
        scratch.path().join("user.db").display()
    );
    let mut running = demo(&["--database", &url, "jitter"])
        .spawn()
        .expect("run the demo");
    let mut output = BufReader::new(running.stdout.take().expect("a pipe")).lines();
    let first_line = output.next().expect("a line").expect("text");

    interrupt(&mut running);
    assert_table_dropped(&url, &first_line).await;
}

#[test]
fn no_message_shows_a_password() {
    let closed = guard_testkit::Port::reserve();
    let authority = format!("guard:hunter2@127.0.0.1:{}", closed.number());
    for url in [
        &format!("postgres://{authority}/guard"),
        &format!("postgres://{authority}x/guard"),
        &format!("mysql://{authority}/guard?ssl-mode=bogus"),
        &format!("oracle://{authority}/guard"),
        &authority,
    ] {
        for arguments in [&["absent"][..], &["--help"], &[url.as_str()]] {
            let output = demo(arguments)
                .env("DATABASE_URL", url)
                .output()
                .expect("run the demo");
            assert_eq!(output.status.success(), arguments == ["--help"], "{url}");
            let printed = [output.stdout, output.stderr].concat();
            assert!(
                !String::from_utf8_lossy(&printed).contains("hunter2"),
                "{url} {arguments:?}"
            );
        }
    }
}
