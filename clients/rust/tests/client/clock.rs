//! Another clock needs a second process. The test runs this same binary again, and finds `URL` set
//! when it is the child.

use std::process::Command;
use std::time::Duration;

use guard_client::{Client, Target, Unavailable};
use guard_testkit::{PATIENCE, Server};

use crate::support::*;

const URL: &str = "GUARD_TEST_CHILD_URL";

fn child(server: &Server) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let test = std::thread::current().name().unwrap().to_owned();
    command
        .args(["--exact", &test, "--nocapture"])
        .env(URL, server.url());
    command
}

async fn client_of_child() -> Option<Client> {
    let target = Target::new(std::env::var(URL).ok()?).unwrap();
    Some(connect(Client::builder(target).timeout(PATIENCE)).await)
}

#[tokio::test(flavor = "multi_thread")]
async fn clocks_ten_minutes_apart_make_the_same_decisions() {
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    if let Some(client) = client_of_child().await {
        let (client, origin) = (client.ttl(Duration::from_secs(300)), Origin::new(2));
        origin.expect(&client, "fresh", 1).await;
        origin.expect(&client, "written", 2).await;
        assert_eq!(
            unavailable(origin.get(&client, "k:new").await),
            Unavailable::Breaker
        );
        println!("\nclock {}", now());
        return;
    }
    let server = Server::with_config("guard.policies JITTER 0 ; k: BREAKER 50% COOLDOWN 5m");
    let (client, broken) = (client(&server).await, Origin::new(0));
    broken.break_down();
    for key in keys(25) {
        broken.get(&client, &key).await.unwrap_err();
    }
    for shift in [600_i64, -600] {
        server.run("GUARD.DEL written");
        server.ok("GUARD.SETJ fresh 1 TTL 5m");
        let library = server.dir().join(format!("clock{shift}.so"));
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/client/shifted_clock.c");
        let mut compile = Command::new("cc");
        compile.args([
            "-shared",
            "-fPIC",
            &format!("-DSHIFT_SECONDS={shift}"),
            source,
            "-o",
        ]);
        assert!(compile.arg(&library).status().unwrap().success());

        let output = child(&server).env("LD_PRELOAD", library).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let printed = String::from_utf8(output.stdout).unwrap();
        let clock = printed
            .lines()
            .find_map(|line| line.strip_prefix("clock "))
            .unwrap();
        assert!(clock.parse::<u64>().unwrap().abs_diff(now()) > 500);
        let fresh_ms = server.run("GUARD.EXPLAIN written")["fresh_ms"].int();
        assert!((200_000..=300_000).contains(&fresh_ms), "{fresh_ms}");
    }
}
