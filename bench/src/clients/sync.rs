//! guardctl's memory while it streams ids into a gate.

use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use guard_testkit::Server;

use crate::Bench;
use crate::output::Report;
use crate::system::{Owned, memory};

pub fn sync(bench: &mut Bench, report: &mut Report) {
    let (server, ids) = (Server::start(), bench.size.pick(200_000, 10_000_000));
    report.table([
        "Ids from PostgreSQL",
        "guardctl's peak memory, MB",
        "Seconds",
    ]);
    let [few, many] = [ids / 10, ids].map(|ids| {
        let figures = stream(&server, ids);
        report.row(crate::output::show(ids as f64), figures);
        figures[0]
    });
    report.at_most(
        "`gate sync` memory, 10,000,000 ids ÷ 1,000,000, constant",
        many / few,
        1.2,
        "×",
    );
}

fn stream(server: &Server, ids: u64) -> [f64; 2] {
    let guardctl = std::env::current_exe()
        .expect("this program's path")
        .with_file_name("guardctl");
    let database =
        std::env::var("GUARD_POSTGRES_URL").expect("PostgreSQL, which `make bench` starts");
    let (prefix, query) = (
        format!("of{ids}:"),
        format!("SELECT generate_series(1, {ids})"),
    );
    let mut command = Command::new(guardctl);
    command.args([
        "--url",
        &server.url(),
        "gate",
        "sync",
        &prefix,
        "--query",
        &query,
    ]);
    command
        .args(["--capacity", &ids.to_string()])
        .env("GUARD_DATABASE_URL", database);
    let (mut child, start) = (Owned::spawn(command.stdout(Stdio::null())), Instant::now());
    let mut peak = f64::NAN;
    while child.0.try_wait().expect("poll guardctl").is_none() {
        assert!(
            start.elapsed() < 2 * guard_testkit::PATIENCE,
            "guardctl did not finish"
        );
        peak = memory(child.0.id(), "VmHWM").unwrap_or(peak);
        thread::sleep(Duration::from_millis(5));
    }
    assert_eq!(
        server.run(format!("GUARD.GATE INFO {prefix}"))["state"],
        "sealed"
    );
    [peak / 1e6, start.elapsed().as_secs_f64()]
}
