"""Get or load through Guard, on redis-py (without decode_responses)."""

import contextlib
import threading
import time
from collections.abc import Callable

import redis

Loader = Callable[[], bytes | None]  # None: no such row


class Unavailable(Exception):
    """No value, and no lease to load one. The argument is the server's reason."""


def get_or_load(cache: redis.Redis, key: str, load: Loader, timeout: float = 15) -> bytes | None:
    deadline = time.monotonic() + timeout
    while True:
        # No WAIT: callers waiting for one slow key would take the whole pool.
        match cache.execute_command("GUARD.GET", key, "BIND"):
            case [b"hit" | b"stale", bytes(value)]:
                return value
            case [b"null", _]:
                return None
            case [b"lease", token]:
                return _fill(cache, key, token, load)
            case [b"refresh", bytes(value), token]:
                threading.Thread(target=_fill, args=(cache, key, token, load)).start()
                return value
            case [b"retry", ms, b"loading" | b"limit"] if time.monotonic() < deadline:
                time.sleep(ms / 1000)
            case reply:
                raise Unavailable(reply[-1])


def _fill(cache: redis.Redis, key: str, token: bytes, load: Loader) -> bytes | None:
    def settle(*command: str | bytes) -> None:
        # A refused fill (OOM) must not cost the caller the row that it has loaded.
        with contextlib.suppress(redis.RedisError):
            cache.execute_command(*command)

    try:
        value = load()
    except BaseException as error:
        settle("GUARD.FAIL" if isinstance(error, Exception) else "GUARD.RELEASE", key, token)
        raise
    if value is None:
        settle("GUARD.SETNULL", key, "LEASE", token)
    else:
        settle("GUARD.SETJ", key, value, "LEASE", token)
    return value
