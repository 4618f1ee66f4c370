"""The contenders that run on asyncio."""

import asyncio
import json
import os
import threading
import time

import asyncpg
import cashews
import redis.asyncio
import redis_guard.asyncio

from protocol import HOST, LOCK_SECONDS, SENTINEL_SERVICE, Spin, now, say_loading, unpadded

UPDATE = "UPDATE bench_rows SET version = version + 1 WHERE id = $1 RETURNING version"


def connect(port):
    if SENTINEL_SERVICE:
        return redis.asyncio.Sentinel([(HOST, port)]).master_for(SENTINEL_SERVICE)
    pool = redis.asyncio.BlockingConnectionPool(host=HOST, port=port)
    return redis.asyncio.Redis(connection_pool=pool)


class Guard:
    def __init__(self, port):
        self.guard = redis_guard.asyncio.Guard(connect(port))

    def bind(self, origin, load):
        async def load_many(ids):
            return {id: await load(id) for id in ids}

        read = self.guard.cached(origin.prefix + "{id}")(load)
        self.read, self.invalidate = read, read.invalidate
        self.read_many = lambda ids: self.guard.get_or_load_many(
            ids, lambda id: f"{origin.prefix}{id}", load_many
        )


class Plain:
    def __init__(self, port):
        self.redis = connect(port)

    def bind(self, origin, load):
        self.origin, self.load = origin, load

    async def read(self, id):
        key = self.origin.key(id)
        if data := await self.redis.get(key):
            return json.loads(data)
        value = await self.load(id)
        await self.redis.set(key, json.dumps(value), ex=self.origin.ttl)
        return value

    async def read_many(self, ids):
        found = zip(ids, await self.redis.mget([self.origin.key(id) for id in ids]), strict=True)
        return [json.loads(data) if data else await self.read(id) for id, data in found]

    async def invalidate(self, id):
        await self.redis.delete(self.origin.key(id))


class Cashews:
    def __init__(self, port):
        self.cache = cashews.Cache()
        self.cache.setup(f"redis://{HOST}:{port}")

    def bind(self, origin, load):
        self.prefix = origin.prefix
        self.read = self.cache(origin.ttl, key=origin.prefix + "{id}")(load)

    async def invalidate(self, id):
        await self.cache.delete(f"{self.prefix}{id}")


class LockedCashews(Cashews):
    """Locks on a miss alone. `lock=True` would lock every hit too, and for the whole TTL."""

    def bind(self, origin, load):
        key = origin.prefix + "{id}"
        super().bind(origin, load)
        super().bind(origin, self.cache.locked(LOCK_SECONDS, key)(self.read))


CONTENDERS = {
    "guard-asyncio": Guard,
    "redis-py-asyncio": Plain,
    "cashews": Cashews,
    "cashews-locked": LockedCashews,
}


class Worker:
    def __init__(self, contender, port):
        # The loop goes on between orders, as it would in a server.
        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        self.cache = contender(port)
        self.database = None

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    def bind(self, origin):
        async def load(id: int):
            next(origin.loads)
            if origin.source == "filler":
                return origin.filler
            if origin.is_sql:
                select = "SELECT version FROM bench_rows, pg_sleep($2) WHERE id = $1"
                return str(await self.database.fetchval(select, id, origin.seconds))
            say_loading()
            await asyncio.sleep(origin.seconds)
            return origin.moment()

        self.cache.bind(origin, load)

    def spin(self, origin, ids, batch, callers, seconds):
        async def caller():
            for wanted in spin:
                if batch == 1:
                    assert await self.cache.read(wanted[0]) == origin.filler
                else:
                    assert len(await self.cache.read_many(wanted)) == batch

        async def all_callers():
            await asyncio.gather(*(caller() for _ in range(callers)))

        self.bind(origin)
        spin = Spin(origin, ids, batch, seconds)
        self.run(all_callers())
        spin.report()

    def plan(self, origin, calls, _threads):
        async def open_database():
            self.database = await asyncpg.create_pool(os.environ["GUARD_POSTGRES_URL"])

        async def replay(start):
            outcomes = []
            for call in calls:
                if (pause := start + call.due - time.time()) > 0:
                    await asyncio.sleep(pause)
                outcomes.append(asyncio.create_task(self.make(origin, call, now())))
            return await asyncio.gather(*outcomes)

        self.bind(origin)
        if origin.is_sql and not self.database:
            self.run(open_database())
        return lambda start: self.run(replay(start))

    async def make(self, origin, call, began):
        try:
            if call.write:
                value = await self.database.fetchval(UPDATE, call.id) if origin.is_sql else 0
                await self.cache.invalidate(call.id)
            else:
                value = unpadded(await self.cache.read(call.id))
        except Exception:
            value = -1
        return f"{began}:{now()}:{value}"
