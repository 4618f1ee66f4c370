"""What the workers on threads and on asyncio have in common."""

import itertools
import os
import time
from typing import NamedTuple

HOST = "127.0.0.1"
# As long as the other peers' locks last.
LOCK_SECONDS = 10
SENTINEL_SERVICE = os.environ.get("BENCH_SENTINEL")
BULKY_BYTES = 1_000_000


def now():
    return time.time_ns() // 1000


def say_loading():
    os.write(1, b"loading\n")


def unpadded(value):
    return value[:20].rstrip()


class Call(NamedTuple):
    due: float
    write: bool
    id: int

    @classmethod
    def parse(cls, word):
        due, kind, id = word.split(":")
        return cls(int(due) / 1e6, kind == "w", int(id))


class Origin:
    def __init__(self, cache, name, source, size=0, seconds=0):
        self.prefix = f"{cache}::{name}:"
        self.ttl = 2 if cache == "brief" else 600
        self.source = source
        self.is_sql = source == "sql"
        self.filler = "v" * size
        self.seconds = seconds
        self.loads = itertools.count()

    def key(self, id):
        return f"{self.prefix}{id:010}"

    def moment(self):
        return str(now()).ljust(BULKY_BYTES if self.source == "bulky" else 0)


class Spin:
    """Deals out batches of ids until its time is up."""

    def __init__(self, origin, ids, batch, seconds):
        self._origin, self._ids, self._batch, self._seconds = origin, ids, batch, seconds
        self._next = itertools.count(0, batch)
        self._began = time.monotonic()

    def __iter__(self):
        while time.monotonic() - self._began < self._seconds:
            first = next(self._next)
            yield [id % self._ids for id in range(first, first + self._batch)]

    def report(self):
        micros = round((time.monotonic() - self._began) * 1e6)
        print("done", next(self._next), next(self._origin.loads), micros)
