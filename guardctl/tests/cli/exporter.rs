use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use guard_testkit::{Cluster, PATIENCE, Server};
use regex::Regex;

use crate::support::{Running, ctl, follower, outlast_idle_timeout};

pub struct Exporter {
    address: String,
    _running: Running,
}

impl Exporter {
    pub fn start(server: &Server) -> Self {
        Self::of(ctl(server, "exporter --listen 127.0.0.1:0").spawn())
    }

    fn of(running: Running) -> Self {
        let address = running
            .wait_for_line(1, "http://")
            .split('/')
            .nth(2)
            .unwrap()
            .to_owned();
        Exporter {
            address,
            _running: running,
        }
    }

    pub fn get(&self, path: &str) -> String {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    #[track_caller]
    pub fn has(&self, line: &str) {
        let page = self.get("/metrics");
        assert!(
            page.lines().any(|found| found == line),
            "no {line} in {page}"
        );
    }
}

#[test]
fn it_counts_replies_per_node_and_shows_a_node_that_is_down() {
    let mut cluster = Cluster::start();
    let exporter = Exporter::start(&cluster.nodes[0]);
    let owner = cluster.node_for("k");
    owner
        .connect()
        .pipeline(["GUARD.SETJ k v", "GUARD.GET k", "GUARD.GET k"]);
    exporter.has(&format!(
        r#"guard_replies_total{{node="{}",prefix="",reply="hit"}} 2"#,
        owner.address()
    ));
    cluster.nodes[0].kill();
    exporter.has(&format!(
        r#"guard_up{{node="{}"}} 0"#,
        cluster.nodes[0].address()
    ));
    exporter.has(&format!(
        r#"guard_up{{node="{}"}} 1"#,
        cluster.nodes[1].address()
    ));
}

#[test]
fn every_metric_of_a_node_is_a_field_that_the_module_has() {
    let server = Server::start();
    server.ok("GUARD.SETJ list v TAGS 2 a b");
    server.run("GUARD.GET k HOLD 1h");
    server.run("GUARD.GET k WAIT 1h INBOX name ticket");
    let exporter = Exporter::start(&server);
    let node = format!(r#"{{node="{}"}}"#, server.address());
    exporter.has(&format!("guard_tag_members{node} 2"));
    exporter.has(&format!("guard_tickets{node} 1"));

    let (page, info) = (exporter.get("/metrics"), server.run("INFO guard"));
    for (name, _) in page.lines().filter_map(|line| line.split_once(&node)) {
        let is_own = matches!(name, "guard_up" | "guard_primary");
        let field = name.trim_end_matches("_total");
        assert!(is_own || info.info(field).is_some(), "{name}");
    }
}

#[test]
fn it_serves_through_an_outage_and_past_an_idle_connection() {
    let mut server = Server::start();
    let exporter = Exporter::start(&server);
    let _idle = TcpStream::connect(&exporter.address).unwrap();
    let up = format!(r#"guard_up{{node="{}"}} 1"#, server.address());
    exporter.has(&up);
    server.restart();
    exporter.has(&up);
    server.kill();
    exporter.has("guard_discovery_up 0");
    assert!(exporter.get("/").starts_with("HTTP/1.0 404"));
}

#[test]
fn a_prefix_cannot_break_out_of_its_label() {
    let server = Server::start();
    server.ok([
        &b"GUARD.POLICY"[..],
        b"SET",
        b"a\"} 1\nforged \xff\\",
        b"TTL",
        b"1m",
    ]);
    let line = format!(
        r#"guard_waiters{{node="{}",prefix="a\"}} 1\\x0aforged \\xff\\"}} 0"#,
        server.address()
    );
    Exporter::start(&server).has(&line);
}

#[test]
fn the_alert_rules_use_only_metrics_that_exist() {
    let server = Server::start();
    ctl(&server, "gate sync user: --command")
        .arg("seq 3")
        .run()
        .exits(0);
    let _follower = follower(&server, "shop", "0");
    let page = Exporter::start(&server).get("/metrics");
    let (metric, rules) = (
        Regex::new(r"guard_\w+").unwrap(),
        include_str!("../../alerts.yml"),
    );
    for name in metric.find_iter(rules).map(|found| found.as_str()) {
        assert!(page.contains(&format!("# TYPE {name} ")), "{name}");
    }
}

#[test]
fn it_listens_on_loopback_by_default() {
    let server = Server::start();
    let running = ctl(&server, "exporter --json").spawn();
    // It prints the address of the socket that it bound or, if the port is taken, tried to.
    let line = running.wait_for_line(1, "9877");
    if !line.contains("--listen 127.0.0.1:9877: Address already in use") {
        let exporter = Exporter::of(running);
        assert_eq!(exporter.address, "127.0.0.1:9877");
        exporter.has("guard_discovery_up 1");
    }
}

#[test]
fn a_frozen_node_shows_as_down_before_any_scraper_gives_up() {
    let mut cluster = Cluster::start();
    let exporter = Exporter::start(&cluster.nodes[0]);
    let up = |node: &Server, up: u8| format!("guard_up{{node=\"{}\"}} {up}\n", node.address());
    // First the node that it was given, before any scrape. Then one that it is connected to.
    for frozen in [0, 1] {
        cluster.nodes[frozen].pause();
        let start = Instant::now();
        let pages = std::thread::scope(|scope| {
            let scrapers = [(); 4].map(|()| scope.spawn(|| exporter.get("/metrics")));
            scrapers.map(|scraper| scraper.join().unwrap())
        });
        assert!(start.elapsed() < Duration::from_secs(5));
        for page in pages {
            assert!(page.contains("guard_discovery_up 1"), "{page}");
            for (index, node) in cluster.nodes.iter().enumerate() {
                assert!(
                    page.contains(&up(node, u8::from(index != frozen))),
                    "{page}"
                );
            }
        }
        cluster.nodes[frozen].resume();
        exporter.has(up(&cluster.nodes[frozen], 1).trim_end());
    }
}

#[test]
fn a_lone_server_that_is_frozen_shows_as_down_within_a_scrape() {
    let mut server = Server::start();
    let exporter = Exporter::start(&server);
    exporter.has("guard_discovery_up 1");
    server.pause();
    let start = Instant::now();
    exporter.has(&format!(r#"guard_up{{node="{}"}} 0"#, server.address()));
    assert!(start.elapsed() < Duration::from_secs(10));
}

#[test]
fn a_connection_closed_for_idling_is_no_outage() {
    let server = Server::with_config("timeout 1");
    let exporter = Exporter::start(&server);
    let up = format!(r#"guard_up{{node="{}"}} 1"#, server.address());
    exporter.has(&up);
    outlast_idle_timeout(&server);
    exporter.has(&up);
}
