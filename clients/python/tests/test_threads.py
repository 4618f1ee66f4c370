"""Threads, forks, the application's client, and bad input."""

import contextvars
import gc
import os
import signal
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
import redis.asyncio
from conftest import PATIENCE, Server, never, until

from redis_guard import Guard, GuardError, InvalidationPending, Unavailable

forks = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def fork(work):
    if pid := os.fork():
        return pid
    try:
        os._exit(0 if work() else 1)
    finally:
        os._exit(2)


@forks
def test_forked_workers_share_one_load_and_leave_the_parents_connection_alone(server, guard):
    def load():
        until(lambda: server.count("waiters") == 3)
        return "row"

    def spawn_workers():
        workers = [fork(lambda: guard.get_or_load("k", load) == "row") for _ in range(4)]
        return [os.waitpid(pid, 0)[1] for pid in workers]

    assert guard.get_or_load("held", spawn_workers) == [0] * 4
    assert (server.count("loads"), server.count("fills"), server.count("lapses")) == (2, 2, 0)


@forks
def test_a_child_does_not_keep_its_dead_parents_lease(server, open_guard):
    guard, (waiting, ending) = open_guard(hold=3600), os.pipe()

    def load():
        fork(lambda: os.read(waiting, 1))
        os.kill(os.getpid(), signal.SIGKILL)

    os.waitpid(fork(lambda: guard.get_or_load("k", load)), 0)
    try:
        assert guard.get_or_load("k", lambda: "mine") == "mine"
        assert server.count("lapses") == 1
    finally:
        os.write(ending, b".")
        os.close(waiting)
        os.close(ending)


def test_a_waiter_that_is_busy_loading_does_not_keep_others_asleep(server, open_guard, monkeypatch):
    # Either of these would wake them within a second.
    monkeypatch.setattr("redis_guard._read._REPEAT_AFTER", 3600)
    monkeypatch.setattr("redis_guard._leases._LISTEN_WAIT", b"1h")
    guard, loading = open_guard(wait=2 * PATIENCE), threading.Event()
    tokens = {key: server.run("GUARD.GET", key, "HOLD", "1h")[1] for key in "ab"}

    def load(_):
        loading.set()
        until(lambda: all(it.done() for it in others))
        return {"a": 1}

    with ThreadPoolExecutor(11) as pool:
        batch = pool.submit(guard.get_or_load_many, ["a", "b"], str, load)
        until(lambda: server.count("waiters") == 2)
        others = [pool.submit(guard.get_or_load, "b", never) for _ in range(10)]
        until(lambda: server.count("waiters") == 12)
        server.run("GUARD.RELEASE", "a", tokens["a"])
        until(loading.is_set)
        server.run("GUARD.SETJ", "b", "2", "LEASE", tokens["b"])
        assert batch.result() == {"a": 1, "b": 2}
        assert [it.result() for it in others] == [2] * 10


def test_the_drivers_retries_and_pool_limit_do_not_apply(server, open_guard):
    forever = redis.retry.Retry(redis.backoff.ConstantBackoff(3600), 100)
    client = server.client(retry=forever, socket_timeout=None, max_connections=1)
    guard = open_guard(client, timeout=2, hold=3600)
    with ThreadPoolExecutor(20) as pool:
        assert set(pool.map(lambda _: guard.get_or_load("k", lambda: 1), range(200))) == {1}
    server.process.send_signal(signal.SIGSTOP)
    assert guard.get_or_load("hung", lambda: 2) == 2
    with pytest.raises(InvalidationPending):
        guard.invalidate("k")
    server.process.send_signal(signal.SIGCONT)
    until(lambda: server.run("GUARD.PEEK", "k") == [b"miss"] and server.count("loading") == 0)


def test_a_unix_socket_and_a_database_are_taken_from_the_client(server, open_guard):
    open_guard(redis.Redis.from_url(f"unix://{server.path}?db=2")).get_or_load("k", lambda: 1)
    assert open_guard(server.client(db=2)).get_or_load("k", never) == 1
    assert list(server.admin.info("keyspace")) == ["db2"]


def test_a_refresh_keeps_the_context_but_does_not_outlive_a_lent_session(server, guard):
    tenant, caller = contextvars.ContextVar("tenant"), threading.current_thread()

    def load(id, session=None):
        return tenant.get(), threading.current_thread() is caller

    lent = guard.cached("lent:{id}", ignore=["session"], stale=3600)(load)
    free = guard.cached("free:{id}", stale=3600)(lambda id: load(id))
    tenant.set("old")
    assert lent(1, object()) == free(1) == ("old", True)
    server.run("GUARD.SOFTDEL", "lent:1", "free:1")
    tenant.set("new")
    assert (lent(1, object()), free(1)) == (("new", True), ("old", True))
    until(lambda: free(1) == ("new", False))


@pytest.mark.parametrize("error", [StopIteration(), KeyboardInterrupt(), redis.ConnectionError()])
def test_a_loaders_exception_reaches_its_caller_as_it_is(server, open_guard, error):
    def load():
        raise error

    with pytest.raises(type(error)) as caught:
        open_guard(hold=3600).get_or_load("k", load)
    assert caught.value is error
    until(lambda: server.count("loading") == 0)
    assert server.count("failures") == isinstance(error, Exception)


def test_a_loader_that_reads_its_own_key_does_not_wait_for_itself(server, guard):
    def outer():
        return guard.get_or_load("k", lambda: 1) + 1

    assert guard.get_or_load("k", outer) == 2
    server.process.kill()
    assert guard.get_or_load("k", outer) == 2


def test_each_depth_of_loaders_has_an_outage_cap_of_its_own(server, open_guard):
    events = []
    guard = open_guard(outage_loads=1, on_event=events.append)
    server.process.kill()
    server.process.wait()

    def load(depth):
        with pytest.raises(Unavailable, match="Redis is down"):
            siblings[depth].run(guard.get_or_load, f"sibling{depth}", never)
        siblings.append(contextvars.copy_context())
        return depth if depth == 2 else guard.get_or_load(f"{depth}", lambda: load(depth + 1))

    siblings = [contextvars.copy_context()]
    assert guard.get_or_load("page", lambda: load(0)) == 2
    refused = [it.key for it in events if it.kind == "unavailable"]
    assert refused == ["sibling0", "sibling1", "sibling2"]


def test_the_outage_cap_holds_for_values_that_cannot_be_shared(server, open_guard):
    kinds, loads = [], []
    guard = open_guard(outage_loads=2, on_event=lambda event: kinds.append(event.kind))
    server.process.kill()
    server.process.wait()

    def load():
        loads.append(1)
        until(lambda: kinds.count("outage") == 10)
        if "uncacheable" in kinds and len(loads) > 2:
            until(lambda: len(loads) + kinds.count("unavailable") == 10)
        return threading.Lock()

    with ThreadPoolExecutor(10) as pool:
        calls = [pool.submit(guard.get_or_load, "k", load)]
        until(lambda: loads)
        calls += [pool.submit(guard.get_or_load, "k", load) for _ in range(9)]
    # One load came before the others, one was for them to share, and two fit under the cap.
    assert len(loads) <= 4
    assert sum(type(it.exception()) is Unavailable for it in calls) == 10 - len(loads)


@pytest.mark.parametrize("value", ["row", None])
@pytest.mark.parametrize(("length", "is_cached"), [(4096, True), (4097, False)])
def test_an_entry_past_the_limit_of_tags_times_key_length_goes_to_its_caller_uncached(
    server, open_guard, value, length, is_cached
):
    kinds = []
    guard = open_guard(prefix="p:", on_event=lambda event: kinds.append(event.kind))
    key, tags = "k" * (length - 2), list(map(str, range(512)))
    assert guard.get_or_load(key, lambda: value, tags=tags) == value
    assert kinds == (["load"] if is_cached else ["load", "uncacheable"])
    assert guard.get_or_load(key, lambda: "next") == (value if is_cached else "next")


def test_a_jobs_time_limit_reaches_a_caller_that_waits_for_redis(server, guard):
    class TimeLimit(Exception):
        pass

    def interrupt(_, frame):
        if any(it.f_code.co_name == "read_response" for it, _ in traceback.walk_stack(frame)):
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise TimeLimit

    server.run("GUARD.SETJ", "k", "1")
    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    try:
        with pytest.raises(TimeLimit):
            until(lambda: any(guard.get_or_load("k", never) != 1 for _ in range(1000)))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert guard.get_or_load("k", never) == 1


def test_no_such_row_is_not_remembered_for_longer_than_a_short_ttl(server, guard):
    assert guard.get_or_load("k", lambda: None, ttl=30) is None
    assert 0 < server.run("PTTL", "k") <= 34_000


def test_events_say_what_happened_and_a_broken_hook_harms_nobody(server, open_guard):
    events = []
    guard = open_guard(prefix="p:", on_event=lambda event: events.append(event[:2]) + 1)
    for _ in range(2):
        assert guard.get_or_load_many([1, 2], str, lambda ids: {1: "a"}) == {1: "a"}
    server.process.kill()
    assert guard.get_or_load("3", lambda: "c") == "c"
    assert events == [("load", "1"), ("hit", "1"), ("null", "2"), ("outage", "3"), ("load", "3")]


def test_a_guard_that_is_dropped_closes_its_connections(server):
    Guard(server.client(), timeout=PATIENCE).get_or_load("k", lambda: 1)
    gc.collect()
    until(lambda: server.admin.info()["connected_clients"] == 1)


def test_a_guard_that_is_dropped_first_makes_its_pending_invalidations(server):
    server.run("GUARD.SETJ", "k", "1")
    server.run("CONFIG", "SET", "min-replicas-to-write", 1)
    with pytest.raises(InvalidationPending):
        Guard(server.client(), timeout=PATIENCE).invalidate("k")
    gc.collect()
    until(lambda: server.admin.info("errorstats")["errorstat_NOREPLICAS"]["count"] > 3)
    server.run("CONFIG", "SET", "min-replicas-to-write", 0)
    until(lambda: server.run("GUARD.PEEK", "k") == [b"miss"])
    until(lambda: server.admin.info()["connected_clients"] == 1)


def test_a_server_without_the_module_gets_advice(tmp_path_factory):
    with (
        Server(tmp_path_factory.mktemp("redis")) as bare,
        Guard(bare.client(), timeout=PATIENCE) as guard,
    ):
        for call in lambda: guard.get_or_load("k", never), lambda: guard.invalidate("k"):
            with pytest.raises(GuardError, match="loadmodule"):
                call()


def test_a_wrong_password_is_an_error_and_no_outage(server, open_guard):
    with pytest.raises(GuardError, match="refused the login"):
        open_guard(server.client(username="a", password="b")).get_or_load("k", never)


async def coroutine():
    return 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: Guard("redis://"), "client must be a redis.Redis"),
        (lambda _: Guard(redis.asyncio.Redis()), "redis_guard.asyncio.Guard"),
        (lambda _: Guard(redis.Sentinel([("127.0.0.1", 1)]).slave_for("s")), "master_for"),
        (lambda _: Guard(redis.Redis(), outage_loads=-1), "outage_loads must be"),
        (lambda _: Guard(redis.Redis(), types=dict), "types must be"),
        (lambda _: Guard(redis.Redis(), answers=KeyError), "answers must be"),
        (lambda it: it.cached("k")(coroutine), "is async"),
        (lambda it: it.cached(never), "key must be a template"),
        (lambda it: it.get_or_load("k", coroutine), "is async"),
        (lambda it: it.get_or_load(7, never), "key must be str or bytes"),
        (lambda it: it.get_or_load("k", never, ttl="10m"), "ttl must be seconds"),
        (lambda it: it.get_or_load("k", never, stale=float("nan")), "stale must be from"),
        (lambda it: it.get_or_load("k", never, tll=1), "tll is not one of"),
        (lambda it: it.get_or_load("k", never, tags="abc"), "tags must be a list"),
        (lambda it: it.get_or_load_many([1, "1"], str, never), "the same key"),
        (lambda it: it.get_or_load_many([1], str, lambda ids: ["row"]), "must return a dict"),
        (lambda it: it.get_or_load_many(["1"], str, lambda ids: {1: "row"}), "'1', but returned 1"),
        (lambda it: it.invalidate("kept", ["k"]), "key must be str or bytes"),
        (lambda it: it.purge(), "needs tags or a prefix"),
        (lambda it: it.purge(tags="abc"), "tags must be a list"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(server, guard, call, message):
    server.run("GUARD.SETJ", "kept", "1")
    with pytest.raises((TypeError, ValueError), match=message):
        call(guard)
    assert (server.count("fills"), server.run("GUARD.PEEK", "kept")) == (0, [b"hit", b"1"])
