"""What only an event loop can get wrong."""

import asyncio
import inspect
import random
import time

import pytest
import redis
import redis.asyncio
from conftest import PATIENCE, never, until

from redis_guard.asyncio import Guard


@pytest.fixture
def guard(server):
    return Guard(server.client(redis.asyncio), timeout=PATIENCE, wait=PATIENCE, hold=3600)


def test_one_guard_serves_one_event_loop_after_another(server, guard):
    @guard.cached("double:{n}")
    async def double(n: int) -> int:
        return n * 2

    assert inspect.iscoroutinefunction(double)
    assert [asyncio.run(double(2)), asyncio.run(double(2))] == [4, 4]
    asyncio.run(double.invalidate(2))
    assert (asyncio.run(double(2)), server.count("loads")) == (4, 2)
    until(lambda: server.admin.info()["connected_clients"] == 1)


def test_cancelling_callers_at_any_step_costs_no_lease(server, guard):
    async def load(*ids):
        await asyncio.sleep(0)
        return dict.fromkeys(*ids, 1) if ids else 1

    async def cancel_some():
        steps = random.Random(1)
        for n in range(300):
            keys = [f"a{n}", f"b{n}"]
            calls = [guard.get_or_load(keys[0], load), guard.get_or_load_many(keys, str, load)]
            tasks = [asyncio.create_task(call) for call in steps.sample(calls, 2)]
            for task in tasks:
                for _ in range(steps.randrange(12)):
                    await asyncio.sleep(0)
                task.cancel()
            await asyncio.wait(tasks)
            assert await guard.get_or_load_many(keys, str, load) == dict.fromkeys(keys, 1)
        return "held throughout"

    asyncio.run(guard.get_or_load("outer", cancel_some, load_timeout=3600))
    assert (server.count("lapses"), server.count("failures")) == (0, 0)


def test_a_cancelled_invalidation_is_still_made(server, guard):
    async def main():
        server.run("GUARD.SETJ", "k", "1")
        task = asyncio.create_task(guard.invalidate("k"))
        await asyncio.sleep(0)
        assert task.cancel()
        await asyncio.to_thread(until, lambda: server.run("GUARD.PEEK", "k") == [b"miss"])

    asyncio.run(main())


def test_a_blocked_event_loop_is_no_outage(server):
    async def main():
        async with Guard(server.client(redis.asyncio), timeout=2, outage_loads=0) as guard:
            server.run("GUARD.SETJ", "k", "1")
            await guard.get_or_load("k", never)
            call = asyncio.create_task(guard.get_or_load("k", never))
            for _ in range(2):
                await asyncio.sleep(0)
            time.sleep(2.5)
            assert await call == 1
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())


def test_what_is_not_async_gets_advice(guard):
    with pytest.raises(TypeError, match=r"use redis_guard\.Guard"):
        guard.cached("k")(never)
    with pytest.raises(TypeError, match=r"must be a redis\.asyncio\.Redis"):
        Guard(redis.Redis())


def test_a_refresh_never_stores_what_the_caller_went_on_to_ask_for(server, guard):
    async def row(id):
        return id

    @guard.cached("page:{query}", stale=3600)
    async def page(query):
        return query["page"]

    async def read_all():
        query, seen = {}, []
        for id in range(3):
            query["page"] = id
            seen.append(await guard.get_or_load(f"row:{id}", lambda: row(id), stale=3600))  # noqa: B023
            seen.append(await page(query))
        await asyncio.to_thread(until, lambda: server.count("loading") == 0)
        return seen

    asyncio.run(read_all())
    server.run("GUARD.SOFTDEL", *server.admin.keys())
    assert [asyncio.run(read_all()) for _ in range(2)] == [[0, 0, 1, 1, 2, 2]] * 2
    assert server.count("fills") == 12
