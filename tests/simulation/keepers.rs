//! When a gate is due for a build, on a virtual clock.

use redis_guard::engine::{
    HOUR, MINUTE, Ms, SECOND,
    gates::{filter::Shape, gate::OpenReason},
    slots::SlotSet,
};

use crate::crowd::{Server, key};

impl Server {
    fn is_due(&mut self) -> bool {
        self.engine.gate_is_due(key("p:"), self.now())
    }

    fn begin(&mut self) -> u64 {
        let (capacity, error) = (10, 0.01);
        let plan = (Shape { capacity, error }, 4 * HOUR);
        self.engine.begin_gate(key("p:"), plan, self.now()).unwrap()
    }

    fn build(&mut self, takes: Ms) {
        let build = self.begin();
        let now = self.freeze(takes).now().steady;
        self.engine.gates.seal(key("p:"), build, now).unwrap();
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
