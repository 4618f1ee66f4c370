//! When entries, leases, waits, backoffs, cooldowns and gates end, to the millisecond.

use redis_guard::engine::{
    ClientId, HOUR, MINUTE, Ms, SECOND,
    answer::{Answer, NullReason, RetryReason},
    entry::{Found, Keyspace},
    gates::{GateError, filter::Shape},
    read::{Read, ReadOptions},
    write::WriteOptions,
};

use crate::crowd::{Server, key};

const SHAPE: Shape = Shape {
    capacity: 10,
    error: 1e-9,
};
const REJECTED: Answer = Answer::Null(NullReason::Gate);

impl Server {
    fn read_waiting(&mut self, client: ClientId, name: &str, wait: Ms) -> Read {
        let options = ReadOptions {
            wait,
            hold: Some(HOUR),
            ..ReadOptions::default()
        };
        self.get(client, name, &options)
    }

    #[track_caller]
    fn block(&mut self, client: ClientId, name: &str, wait: Ms) {
        let read = self.read_waiting(client, name, wait);
        assert!(matches!(read, Read::Wait(_)), "{read:?}");
    }

    #[track_caller]
    fn lease_with_default_hold(&mut self, name: &str) {
        let read = self.get(0, name, &ReadOptions::default());
        assert!(matches!(read, Read::Answer(Answer::Lease(_))), "{read:?}");
    }

    #[track_caller]
    fn fail_load(&mut self, name: &str) {
        let token = self.lease(name);
        self.fail(name, token);
    }

    /// Seals a gate on `p:` that knows no id.
    fn seal_empty_gate(&mut self, ttl: Ms) {
        let now = self.now();
        let build = self.engine.begin_gate(key("p:"), (SHAPE, ttl), now);
        (self
            .engine
            .gates
            .seal(key("p:"), build.unwrap(), now.steady))
        .unwrap();
    }
}

fn is_lease(answer: &Answer) -> bool {
    matches!(answer, Answer::Lease(_))
}

fn tripped() -> Server {
    let mut server = Server::new(0, "BREAKER 50% STALE 1h");
    (0..20).for_each(|id| server.fail_load(&format!("down{id}")));
    server
}

#[test]
fn a_value_and_a_marker_without_stale_end_with_their_ttl() {
    let mut server = Server::new(0, "TTL 1m NULLTTL 1m JITTER 0");
    server.put("value");
    server.write("marker", None, WriteOptions::default());
    assert_eq!(server.freeze(MINUTE - 1).ask("value"), Answer::Hit);
    assert_eq!(server.ask("marker"), Answer::Null(NullReason::Cached));
    server.freeze(1).lease("value");
    server.lease("marker");
}

#[test]
fn a_value_is_fresh_then_due_then_stale_then_gone_while_its_refresh_goes_on() {
    let mut server = Server::new(0, "TTL 1m JITTER 0 AHEAD 10s STALE 30s");
    server.put("k");
    assert_eq!(server.freeze(50 * SECOND - 1).ask("k"), Answer::Hit);
    let Answer::Refresh(token) = server.freeze(1).ask("k") else {
        panic!("no refresh");
    };
    assert_eq!(server.freeze(10 * SECOND - 1).ask("k"), Answer::Hit);
    assert_eq!(server.freeze(1).ask("k"), Answer::Stale);
    assert_eq!(server.freeze(30 * SECOND - 1).ask("k"), Answer::Stale);
    let late = server.freeze(1).ask("k");
    assert!(matches!(late, Answer::Retry(_, RetryReason::Loading)));
    server.fill("k", token);
    assert_eq!(server.ask("k"), Answer::Hit);
}

#[test]
fn softdel_never_moves_a_deadline_later() {
    // While it is fresh, once it is stale, and once it has been softened before.
    for (pauses, lives) in [(&[20][..], 50), (&[70], 90), (&[20, 20], 50)] {
        let mut server = Server::new(0, "TTL 1m JITTER 0 STALE 30s");
        let written_at = server.now().wall;
        server.put("k");
        for pause in pauses {
            server.freeze(pause * SECOND).soft_delete("k");
        }
        let Found::Entry(header) = server.keys.look(key("k")) else {
            panic!("{pauses:?}: the entry has gone");
        };
        assert_eq!(header.usable_until, written_at + lives * SECOND);
        let expires_at = server.keys.stored[&b"k"[..]].0.as_ref().unwrap().1;
        assert_eq!(expires_at, header.usable_until);
    }
}

#[test]
fn a_lease_passes_to_its_waiter_after_ten_seconds_by_default() {
    let mut server = Server::new(0, "");
    server.lease_with_default_hold("k");
    server.block(1, "k", HOUR);
    assert_eq!(server.pass(10 * SECOND - 1).answers(), []);
    assert!(matches!(server.pass(1).answers()[..], [Answer::Lease(_)]));
}

#[test]
fn a_lapsed_lease_is_forgotten_after_a_minute() {
    let mut server = Server::new(0, "HOLD 1s");
    server.lease_with_default_hold("k");
    assert_eq!(server.pass(SECOND + MINUTE - 1).engine.totals().flights, 1);
    assert_eq!(server.pass(1).engine.totals().flights, 0);
}

#[test]
fn each_wait_ends_at_its_own_deadline_with_no_lease() {
    let mut server = Server::new(0, "");
    server.lease("k");
    server.block(1, "k", 200);
    server.block(2, "k", 100);
    for _ in 0..2 {
        assert_eq!(server.pass(99).answers(), []);
        let answers = server.pass(1).answers();
        assert!(matches!(
            answers[..],
            [Answer::Retry(_, RetryReason::Loading)]
        ));
    }
}

#[test]
fn a_freeze_past_a_hold_gives_one_lease_and_past_a_wait_one_retry() {
    let mut server = Server::new(0, "HOLD 1s");
    server.lease_with_default_hold("k");
    (1..=10).for_each(|client| server.block(client, "k", SECOND));
    (11..=12).for_each(|client| server.block(client, "k", HOUR));
    let answers = server.freeze(2 * SECOND).pass(SECOND).answers();
    assert_eq!(answers.iter().filter(|it| is_lease(it)).count(), 1);
    assert_eq!(answers.len() + server.engine.totals().activity.waiters, 12);
    assert!(answers.len() >= 10, "{answers:?}");
}

#[test]
fn the_backoff_is_a_second_by_default() {
    let mut server = Server::new(0, "");
    server.fail_load("k");
    let refusal = Answer::Retry(1, RetryReason::Failed);
    assert_eq!(server.pass(SECOND - 1).ask("k"), refusal);
    server.pass(1).lease("k");
}

#[test]
fn the_retry_hint_is_near_the_age_of_its_load_however_slow_others_were() {
    let mut server = Server::new(0, "");
    let retry = |hint| Answer::Retry(hint, RetryReason::Loading);
    let slow = server.lease("slow");
    assert_eq!(server.pass(400).ask("slow"), retry(100));
    server.fill("slow", slow);
    server.lease("k");
    assert_eq!(server.ask("k"), retry(5));
    assert_eq!(server.pass(40).ask("k"), retry(40));
}

#[test]
fn load_times_run_from_lease_to_fill_and_name_the_ten_slowest_keys() {
    let mut server = Server::new(0, "");
    for took in 1..=30 {
        let name = format!("k{took}");
        let token = server.pass(SECOND).lease(&name);
        server.pass(took).fill(&name, token);
    }
    let (now, reports) = (server.now().steady, server.engine.reports(None));
    let stats = reports[0].stats;
    assert_eq!(
        [50, 100].map(|it| stats.load_times.percentile(it)),
        [15, 30]
    );
    let slowest = stats.slowest.keys(now);
    let named = slowest.map(|(name, took)| (name.escape_ascii().to_string(), took));
    let expected = (21..=30).rev().map(|took| (format!("k{took}"), took));
    assert_eq!(Vec::from_iter(named), Vec::from_iter(expected));
}

#[test]
fn rate_lets_its_queue_through_a_second_at_a_time_with_no_new_request() {
    let mut server = Server::new(0, "RATE 5");
    for client in 0..5 {
        let read = server.read_waiting(client, &format!("k{client}"), HOUR);
        assert!(matches!(read, Read::Answer(Answer::Lease(_))));
    }
    (5..11).for_each(|client| server.block(client, &format!("k{client}"), HOUR));
    let mut leased_at = Vec::new();
    for elapsed in 1..=3 * SECOND {
        let answers = server.pass(1).answers();
        assert!(answers.iter().all(is_lease));
        leased_at.extend(answers.iter().map(|_| elapsed));
    }
    assert_eq!(leased_at, [1000, 1000, 1000, 1000, 1000, 2000]);
}

#[test]
fn the_cooldown_is_five_seconds_by_default_and_so_is_the_gap_after_a_probe_that_hangs() {
    let mut server = tripped();
    for probe in ["first", "second"] {
        let refusal = Answer::Retry(1, RetryReason::Breaker);
        assert_eq!(server.pass(5 * SECOND - 1).ask(probe), refusal);
        server.pass(1).lease(probe);
    }
}

#[test]
fn a_probe_that_outlasts_its_hold_starts_another_cooldown() {
    let mut server = tripped();
    let options = ReadOptions {
        hold: Some(SECOND),
        ..ReadOptions::default()
    };
    server.pass(5 * SECOND).get(0, "probe", &options);
    assert!(!is_lease(&server.ask("next")));
    assert!(!is_lease(&server.pass(6 * SECOND - 1).ask("next")));
    server.pass(1).lease("next");
}

#[test]
fn a_refresh_can_be_the_probe() {
    let mut server = tripped();
    server.put("old");
    server.soft_delete("old");
    assert_eq!(server.pass(5 * SECOND - 1).ask("old"), Answer::Stale);
    let Answer::Refresh(token) = server.pass(1).ask("old") else {
        panic!("no refresh");
    };
    server.fill("old", token);
    assert_eq!(server.engine.reports(None)[0].breaker, "closed");
}

#[test]
fn a_gate_rejects_nothing_from_the_moment_that_it_expires() {
    let mut server = Server::new(0, "");
    server.seal_empty_gate(HOUR);
    assert_eq!(server.freeze(HOUR - 1).ask("p:1"), REJECTED);
    server.freeze(1).lease("p:1");
}

#[test]
fn an_expired_filter_makes_room_for_its_rebuild() {
    let mut server = Server::new(0, "");
    server.engine.gates.max_bytes = SHAPE.bytes() * 3 / 2;
    server.seal_empty_gate(HOUR);
    let now = server.freeze(HOUR - 1).now();
    let early = server.engine.begin_gate(key("p:"), (SHAPE, HOUR), now);
    assert!(matches!(early, Err(GateError::NoMemory { .. })));
    server.freeze(1).seal_empty_gate(HOUR);
}

#[test]
fn every_hundredth_rejection_is_audited_but_at_most_one_a_second() {
    let mut server = Server::new(0, "");
    server.seal_empty_gate(HOUR);
    // One rejection in each millisecond.
    let is_audited = |id: &u64| server.pass(1).ask(&format!("p:{id}")) != REJECTED;
    let audited: Vec<_> = (1..=3000).filter(is_audited).collect();
    assert_eq!(audited, [100, 1100, 2100]);
}
