use std::io::{Read, Write};
use std::net::TcpStream;

use guard_testkit::{Cluster, PATIENCE, Server};
use regex::Regex;

use crate::support::{Running, ctl};

struct Exporter {
    address: String,
    _running: Running,
}

impl Exporter {
    fn start(server: &Server) -> Self {
        let running = ctl(server, "exporter --listen 127.0.0.1:0").spawn();
        let address = running
            .wait_for_line(1, "serving")
            .split('/')
            .nth(2)
            .unwrap()
            .to_owned();
        Exporter {
            address,
            _running: running,
        }
    }

    fn get(&self, path: &str) -> String {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    #[track_caller]
    fn has(&self, line: &str) {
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
    ctl(&Server::start(), "exporter --help")
        .run()
        .exits(0)
        .says("[default: 127.0.0.1:9877]");
}
