"""The contenders that run on threads."""

import functools
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import dogpile.cache
import psycopg_pool
import redis
import redis_guard

from protocol import HOST, LOCK_SECONDS, SENTINEL_SERVICE, Spin, now, say_loading, unpadded

# More would only fight over the interpreter's lock. The other calls wait their turn.
MOST_THREADS = 500


def connect(port):
    if SENTINEL_SERVICE:
        return redis.Sentinel([(HOST, port)]).master_for(SENTINEL_SERVICE)
    return redis.Redis(connection_pool=redis.BlockingConnectionPool(host=HOST, port=port))


class Guard:
    def __init__(self, port):
        self.guard = redis_guard.Guard(connect(port))

    def bind(self, origin, load):
        read = self.guard.cached(origin.prefix + "{id}")(load)
        self.read, self.invalidate = read, read.invalidate
        self.read_many = lambda ids: self.guard.get_or_load_many(
            ids, lambda id: f"{origin.prefix}{id}", lambda ids: {id: load(id) for id in ids}
        )


class Plain:
    def __init__(self, port):
        self.redis = connect(port)

    def bind(self, origin, load):
        self.origin, self.load = origin, load

    def read(self, id):
        key = self.origin.key(id)
        if data := self.redis.get(key):
            return json.loads(data)
        value = self.load(id)
        self.redis.set(key, json.dumps(value), ex=self.origin.ttl)
        return value

    def read_many(self, ids):
        found = self.redis.mget([self.origin.key(id) for id in ids])
        return [json.loads(it) if it else self.read(id) for id, it in zip(ids, found, strict=True)]

    def invalidate(self, id):
        self.redis.delete(self.origin.key(id))


class Dogpile:
    def __init__(self, port):
        arguments = {
            "connection_pool": connect(port).connection_pool,
            "distributed_lock": True,
            "thread_local_lock": False,
            "lock_timeout": LOCK_SECONDS,
        }
        self.region = dogpile.cache.make_region().configure(
            "dogpile.cache.redis", arguments=arguments
        )

    def bind(self, origin, load):
        read = self.region.cache_on_arguments(origin.prefix, origin.ttl)(load)
        self.read, self.invalidate = read, read.invalidate


CONTENDERS = {"guard-python": Guard, "redis-py": Plain, "dogpile": Dogpile}


@functools.cache
def database():
    url, settings = os.environ["GUARD_POSTGRES_URL"], {"autocommit": True}
    pool = psycopg_pool.ConnectionPool(url, min_size=10, kwargs=settings, open=True)
    pool.wait()
    return pool


def query(text, *arguments):
    with database().connection() as connection:
        return str(connection.execute(text, arguments).fetchone()[0])


def started(threads):
    pool, all_running = ThreadPoolExecutor(threads), threading.Barrier(threads)
    list(pool.map(lambda _: all_running.wait(), range(threads)))
    return pool


class Worker:
    def __init__(self, contender, port):
        self.cache = contender(port)
        self.pool = ThreadPoolExecutor()

    def bind(self, origin):
        def load(id: int):
            next(origin.loads)
            if origin.source == "filler":
                return origin.filler
            if origin.is_sql:
                select = "SELECT version FROM bench_rows, pg_sleep(%s) WHERE id = %s"
                return query(select, origin.seconds, id)
            say_loading()
            time.sleep(origin.seconds)
            return origin.moment()

        self.cache.bind(origin, load)

    def spin(self, origin, ids, batch, callers, seconds):
        def caller(_):
            for wanted in spin:
                if batch == 1:
                    assert self.cache.read(wanted[0]) == origin.filler
                else:
                    assert len(self.cache.read_many(wanted)) == batch

        self.bind(origin)
        with started(callers) as pool:
            spin = Spin(origin, ids, batch, seconds)
            list(pool.map(caller, range(callers)))
            spin.report()

    def plan(self, origin, calls, threads):
        def replay(start):
            outcomes = []
            for call in calls:
                if (pause := start + call.due - time.time()) > 0:
                    time.sleep(pause)
                outcomes.append(pool.submit(self.make, origin, call, now()))
            wait(outcomes)
            return [outcome.result() for outcome in outcomes]

        self.bind(origin)
        if origin.is_sql:
            database()
        # The last plan's threads end only now, or that work would delay its last callers.
        self.pool.shutdown()
        self.pool = pool = started(min(threads, MOST_THREADS))
        return replay

    def make(self, origin, call, began):
        try:
            if call.write:
                update = "UPDATE bench_rows SET version = version + 1 WHERE id = %s"
                value = query(update + " RETURNING version", call.id) if origin.is_sql else 0
                self.cache.invalidate(call.id)
            else:
                value = unpadded(self.cache.read(call.id))
        except Exception:
            value = -1
        return f"{began}:{now()}:{value}"
