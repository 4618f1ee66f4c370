"""What the conformance suite does not arrange in a Cluster."""

import os
from contextlib import closing

import pytest
import redis
from conftest import PATIENCE, Server, free_port, until

from redis_guard import Guard


@pytest.fixture
def seed(tmp_path_factory):
    """The node of two that has the lower half of the slots."""

    def node(bus):
        config = ["--cluster-enabled", "yes", "--cluster-port", str(bus)]
        module = ["--loadmodule", os.environ["GUARD_MODULE"]]
        return Server(tmp_path_factory.mktemp("node"), *config, *module)

    with node(bus := free_port()) as seed, node(free_port()) as other:
        seed.run("CLUSTER", "ADDSLOTSRANGE", 0, 8191)
        other.run("CLUSTER", "ADDSLOTSRANGE", 8192, 16383)
        other.run("CLUSTER", "MEET", "127.0.0.1", seed.port, bus)
        until(lambda: all(it.run("CLUSTER INFO")["cluster_state"] == "ok" for it in (seed, other)))
        yield seed


def test_a_seed_that_is_slow_to_list_the_slots_has_not_failed_over(seed):
    def calls(command):
        return seed.admin.info("commandstats").get(f"cmdstat_{command}", {"calls": 0})["calls"]

    client = redis.RedisCluster(host="127.0.0.1", port=seed.port)
    seed.run("CLIENT", "PAUSE", 1000)
    with closing(Guard(client, timeout=PATIENCE)) as guard:
        guard.invalidate("k")
        checks = calls("guard.listen")
        until(lambda: calls("guard.listen") >= checks + 3)
    assert calls("guard.del") == 1
