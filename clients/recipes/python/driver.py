"""Runs the recipe for the tests; tests/conftest.py describes the protocol."""

import sys
import threading
import urllib.error
import urllib.request

import redis

from guard import Unavailable, get_or_load

port, origin = sys.argv[1:]
pool = redis.BlockingConnectionPool(host="127.0.0.1", port=int(port), max_connections=4)
cache = redis.Redis(connection_pool=pool)
printing = threading.Lock()


def read(key: str) -> None:
    def load() -> bytes | None:
        with urllib.request.urlopen(f"{origin}/{key}") as response:
            return response.read() or None

    try:
        value = get_or_load(cache, key, load, timeout=60)
        outcome = "null" if value is None else f"value {value.hex()}"
    except Unavailable:
        outcome = "unavailable"
    except urllib.error.HTTPError:
        outcome = "failed"
    with printing:
        print(key, outcome, flush=True)


for line in sys.stdin:
    threading.Thread(target=read, args=(line.strip(),)).start()
