use guard_testkit::{Cluster, Sentinels, Server};
use serde_json::Value;

use crate::support::{ctl, ctl_at};

fn checks(report: &Value) -> Vec<&str> {
    let findings = report["findings"].as_array().unwrap();
    assert!(findings.iter().all(|finding| finding["fix"] != ""));
    findings
        .iter()
        .map(|finding| finding["check"].as_str().unwrap())
        .collect()
}

#[test]
fn it_finds_each_problem_on_a_server_without_the_module() {
    let server = Server::builder().without_module().start();
    let mut connection = server.connect();
    let at = server.run("TIME")[0].to_string().parse::<u64>().unwrap() + 7_200;
    connection.pipeline((0..500).map(|n| format!("SET page:{n} v EXAT {at}")));
    connection.pipeline((0..30).map(|n| format!("SET session:{n} v")));
    connection.pipeline((0..2_000).map(|n| format!("GET absent:{n}")));
    connection.ok([
        &b"SET"[..],
        b"big\x1b[2J",
        &vec![b'x'; 2 << 20],
        b"EX",
        b"100000",
    ]);

    let report = ctl(&server, "doctor --json").run().exits(1).json();
    assert_eq!(
        checks(&report),
        ["no_ttl", "pile_up", "big_keys", "hit_rate"]
    );
    let bars = report["expiries"]["histogram"].as_array().unwrap();
    let marked: Vec<_> = bars.iter().filter(|bar| bar["pile_up"] == true).collect();
    assert!(matches!(marked[..], [bar] if bar["from_seconds"] == 3_600 && bar["keys"] == 500));

    let text = ctl(&server, "doctor").run().exits(1).hides("\x1b");
    text.says("◀ pile-up")
        .says("30  session:*")
        .says(r"big\x1b[2J")
        .says("Guard is not loaded");
}

#[test]
fn a_healthy_cache_has_no_findings() {
    let server = Server::start();
    ctl(&server, "doctor").run().exits(0).says("No problems");
    server.ok(["GUARD.POLICY", "SET", "", "MAXLOADS", "16"]);
    server.connect().pipeline(
        (0..2_000).flat_map(|n| [format!("GUARD.SETJ k{n} v"), format!("GUARD.GET k{n}")]),
    );
    ctl(&server, "doctor").run().exits(0).says("No problems");
}

#[test]
fn a_sample_is_scaled_to_the_whole_keyspace() {
    let server = Server::start();
    server.ok("DEBUG POPULATE 20000");
    let ran = ctl(&server, "doctor --sample 1000 --json")
        .run()
        .exits(1)
        .says("no TTL: about 20,000");
    assert!(ran.json()["sampled"].as_u64().unwrap() < 2_000);
}

#[test]
fn it_reports_the_hit_rate_of_each_policy() {
    let server = Server::with_config("guard.policies cold: TTL 1m");
    server
        .connect()
        .pipeline((0..1_000).map(|_| "GUARD.GET cold:1"));
    ctl(&server, "doctor")
        .run()
        .exits(1)
        .says("0.0% of 1,000 reads, for the policy \"cold:\"");
}

#[test]
fn it_names_the_primary_whose_gate_is_gone() {
    let cluster = Cluster::start();
    ctl(&cluster.nodes[0], "gate sync user: --command")
        .arg("seq 99")
        .run()
        .exits(0);
    ctl(&cluster.nodes[0], "doctor").run().exits(0);
    cluster.nodes[2].run("GUARD.GATE DROP user:");
    let ran = ctl(&cluster.nodes[0], "doctor --json").run().exits(1);
    assert_eq!(checks(&ran.json()), ["open_gate"]);
    ran.says(&cluster.nodes[2].address())
        .says("guardctl gate sync user: --watch --query … (and --top-up");
}

#[test]
fn it_warns_of_a_node_that_trusts_its_files_after_a_crash() {
    let server = Server::with_config("guard.after-crash stale");
    ctl(&server, "doctor").run().exits(0).hides("after-crash");
    server.ok("CONFIG SET guard.after-crash keep");
    let ran = ctl(&server, "doctor --json").run().exits(1);
    assert_eq!(checks(&ran.json()), ["after_crash"]);
    ran.says(&server.address());
    server.ok("ACL SETUSER default -config");
    let ran = ctl(&server, "doctor").run().exits(0);
    ran.says("guard.after-crash was not checked");
}

#[test]
fn it_says_what_it_could_not_check() {
    let server = Server::builder().without_module().start();
    server.ok("ACL SETUSER reader on >secret ~* +@read +@connection +info -memory");
    server
        .connect()
        .pipeline(["SET k v EX 1000", "SELECT 3", "SET k v"]);
    let doctor = ctl_at(
        &format!("redis://reader:secret@{}", server.address()),
        "doctor",
    );
    doctor
        .run()
        .exits(0)
        .says("MEMORY USAGE is not allowed")
        .says("db3");
}

#[test]
fn it_names_a_match_that_rejects_everything_and_advises_no_gate() {
    let server = Server::start();
    server.ok(r"GUARD.POLICY SET user: MATCH [a-f0-9-]{36} MAXLOADS 16");
    let reads = (0..1_500).map(|id| format!("GUARD.GET user:{id}"));
    server.connect().pipeline(reads);
    let ran = ctl(&server, "doctor --json").run().exits(1);
    assert_eq!(checks(&ran.json()), ["match"]);
    ran.says(r#"1,500 rejected and 0 passed, for the policy \"user:\""#)
        .hides("gate sync");
}

#[test]
fn a_match_and_a_gate_that_do_their_work_are_no_finding() {
    let server = Server::start();
    server.ok(r"GUARD.POLICY SET user: MATCH \d+ MAXLOADS 16");
    ctl(&server, "gate sync user: --command")
        .arg("seq 9")
        .run()
        .exits(0);
    server.ok("GUARD.SETJ user:1 v");
    let reads = (100..900).flat_map(|n| {
        [
            format!("user:x{n}"),
            format!("user:{n}"),
            "user:1".to_owned(),
        ]
    });
    server
        .connect()
        .pipeline(reads.map(|key| format!("GUARD.GET {key}")));
    ctl(&server, "doctor").run().exits(0);
}

#[test]
fn it_names_each_prefix_with_no_budget_of_its_own_or_inherited() {
    let server = Server::start();
    for policy in ["free: TTL 1m", "capped: MAXLOADS 4", "paced: RATE 9"] {
        server.ok(format!("GUARD.POLICY SET {policy}"));
    }
    let unlimited = || {
        let report = ctl(&server, "doctor --json").run().exits(1).json();
        assert_eq!(checks(&report), ["no_budget"]);
        report["findings"][0]["details"].as_array().unwrap().clone()
    };
    assert_eq!(unlimited(), [r#""free:""#]);
    server.run("GUARD.GET other");
    assert_eq!(
        unlimited(),
        [
            r#""", which has the keys under no other policy"#,
            r#""free:""#
        ]
    );
    server.ok(["GUARD.POLICY", "SET", "", "MAXLOADS", "16"]);
    ctl(&server, "doctor").run().exits(0);
}

#[test]
fn it_names_a_frozen_node_and_checks_the_others() {
    let mut cluster = Cluster::start();
    cluster.nodes[0].pause();
    let doctor = ctl_at(&cluster.urls().join(" "), "doctor --json --timeout 2s");
    let report = doctor.run().exits(1).json();
    assert_eq!(
        (checks(&report), &report["nodes"]),
        (vec!["node"], &2.into())
    );
    let frozen = cluster.nodes[0].address();
    assert!(
        report["findings"][0]["details"]
            .to_string()
            .contains(&frozen)
    );
    ctl(&cluster.nodes[0], "doctor --timeout 100ms")
        .run()
        .exits(3)
        .says(&frozen);
}

#[test]
fn a_frozen_sentinel_is_passed_over() {
    let mut set = Sentinels::start();
    set.sentinels[0].pause();
    let urls: Vec<_> = set.sentinels.iter().map(Server::url).collect();
    // With this timeout, a guardctl that waited for it would outlast the test.
    let doctor = ctl_at(&urls.join(" "), "doctor --timeout 1h");
    assert_eq!(
        doctor.opt("--sentinel", Sentinels::SERVICE).json()["nodes"],
        2
    );
}
