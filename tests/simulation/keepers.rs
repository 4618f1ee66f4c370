//! When a gate lapses or is due for a build, on a virtual clock.

use redis_guard::engine::{
    HOUR, MINUTE, Ms, SECOND,
    entry::Found,
    gates::{
        GateError,
        filter::Shape,
        gate::{OpenReason, Verdict},
    },
    slots::SlotSet,
};

use crate::crowd::{Server, key};

const HOLD: Ms = 30 * SECOND;

impl Server {
    fn is_due(&mut self) -> bool {
        self.engine.gate_is_due(key("p:"), self.now())
    }

    fn begin(&mut self) -> u64 {
        let (capacity, error) = (10, 0.01);
        let plan = (Shape { capacity, error }, 4 * HOUR);
        self.engine.begin_gate(key("p:"), plan, self.now()).unwrap()
    }

    fn build(&mut self, takes: Ms) -> u64 {
        let build = self.begin();
        self.freeze(takes).seal(build);
        build
    }

    fn seal(&mut self, build: u64) {
        let now = self.now().steady;
        self.engine.gates.seal(key("p:"), build, now).unwrap();
    }

    fn renew_gate(&mut self, build: u64) -> Result<(), GateError> {
        let now = self.now().steady;
        self.engine.gates.renew(key("p:"), build, HOLD, now)
    }

    fn gate_rejects(&mut self) -> bool {
        let now = self.now();
        self.engine.explain(key("p:1"), &Found::Missing, now).gate == Verdict::Reject
    }
}

#[test]
fn a_gate_is_due_in_the_last_quarter_of_its_ttl() {
    let mut server = Server::new(0, "");
    server.build(0);
    assert!(!server.freeze(3 * HOUR - 1).is_due());
    assert!(server.freeze(1).is_due());
}

#[test]
fn a_builder_that_died_is_replaced() {
    let mut server = Server::new(0, "");
    server.begin();
    assert!(!server.freeze(5 * MINUTE - 1).is_due());
    assert!(server.freeze(1).is_due());
}

#[test]
fn a_gate_that_opens_after_a_slow_build_rests_for_as_long() {
    let mut server = Server::new(0, "");
    server.build(MINUTE);
    server.engine.reset(OpenReason::Fault, server.now());
    assert!(!server.freeze(MINUTE - 1).is_due());
    assert!(server.freeze(1).is_due());
}

#[test]
fn after_a_promotion_a_gate_is_due_once_a_new_build_would_last_longer() {
    let mut server = Server::new(0, "");
    server.engine.gates.promoted(server.now().steady);
    server.build(0);
    assert!(!server.freeze(30 * SECOND - 1).is_due());
    assert!(server.freeze(1).is_due());
}

#[test]
fn a_node_with_no_slots_needs_no_gate() {
    let mut server = Server::new(0, "");
    (server.engine).update_slots(SlotSet::NONE, &SlotSet::NONE, server.now());
    assert!(!server.is_due());
}

#[test]
fn a_gate_rejects_until_its_last_renewal_runs_out_and_is_due_only_then() {
    let mut server = Server::new(0, "");
    let build = server.build(0);
    for _ in 0..3 {
        server.renew_gate(build).unwrap();
        assert!(server.freeze(HOLD - 1).gate_rejects());
        assert!(!server.is_due());
    }
    assert!(!server.freeze(1).gate_rejects());
    assert!(server.is_due());
}

#[test]
fn a_late_renewal_does_not_bring_a_gate_back() {
    let mut server = Server::new(0, "");
    let build = server.build(0);
    server.renew_gate(build).unwrap();
    let late = server.freeze(HOLD).renew_gate(build);
    assert_eq!(late, Err(GateError::NoBuild));
    assert!(!server.gate_rejects());
}

#[test]
fn sealing_a_build_does_not_renew_it() {
    let mut server = Server::new(0, "");
    let build = server.begin();
    server.renew_gate(build).unwrap();
    server.freeze(HOLD - 1).seal(build);
    assert!(server.gate_rejects());
    assert!(!server.freeze(1).gate_rejects());
}

#[test]
fn a_dead_builders_build_lapses_while_another_renews_the_gate() {
    let mut server = Server::new(0, "");
    let (sealed, abandoned) = (server.build(0), server.begin());
    server.renew_gate(abandoned).unwrap();
    server.freeze(HOLD - 1).renew_gate(sealed).unwrap();
    let late = server.freeze(1).renew_gate(abandoned);
    assert_eq!(late, Err(GateError::NoBuild));
    assert!(server.gate_rejects());
}

#[test]
fn a_renewal_does_not_outlast_the_ttl() {
    let mut server = Server::new(0, "");
    let build = server.build(0);
    server.freeze(4 * HOUR - 1).renew_gate(build).unwrap();
    assert!(!server.freeze(1).gate_rejects());
}
