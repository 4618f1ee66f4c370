"""Settings, checked once and spelt as the server wants them."""

import hashlib
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Generic, NamedTuple, TypedDict, TypeVar

from ._runtime import Command

T_co = TypeVar("T_co", covariant=True)
Duration = float | timedelta
Name = str | bytes
Id = TypeVar("Id", bound=Hashable)
KeyOf = Callable[[Id], Name]

_DAY = 86_400
_MAX_KEY_BYTES = 65_536
_MAX_TAG_BYTES = 256
_SERVERS_NULL_TTL = 60


@dataclass(frozen=True)
class Tagged(Generic[T_co]):
    """A loader's value, with tags that name what it was built from."""

    value: T_co
    tags: Iterable[Name]


class Event(NamedTuple):
    """What `on_event` is told. `seconds` is the time of a `load` or a `load_error`.

    The other kinds are `hit`, `stale`, `null`, `wait`, `unavailable`, `outage`, `fill_error`,
    `uncacheable` and `undecodable`. Problems also go to the `redis_guard` logger.
    """

    kind: str
    key: str
    seconds: float = 0
    error: BaseException | None = None


class Options(TypedDict, total=False):
    """What a call may set, and a Guard may set for all its calls.

    A duration is seconds or a timedelta. The first four default to the server's policy.

    Attributes:
        ttl: how long a value is fresh. One under a minute is also the default of `null_ttl`.
        stale: how much longer a value is served while one caller refreshes it.
        null_ttl: how long "no such row" is remembered.
        hold: how long a lease outlives its last renewal. At least 1 s.
        lag: how old the loader's view may be, as on a database replica. Default 0.
        wait: how long to wait for another's load. Default 15 s.
        load_timeout: how long a lease is renewed. The loader is not interrupted. Default 30 s.
        tags: added to those of a `Tagged` value.
        answers: exceptions after which the next caller loads. Any other fails the waiters.
        background: whether a refresh runs after the call returns. By default it does only for a
            `cached` function whose arguments are all scalars.
    """

    ttl: Duration | None
    stale: Duration | None
    null_ttl: Duration | None
    lag: Duration | None
    hold: Duration | None
    wait: Duration | None
    load_timeout: Duration | None
    tags: Iterable[Name]
    answers: Sequence[type[Exception]]
    background: bool


class Plan:
    """The options of one call."""

    def __init__(self, prefix: bytes, options: Options) -> None:
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(f"{min(unknown)} is not one of {sorted(Options.__optional_keys__)}")
        ttl = seconds("ttl", options.get("ttl"), 0.001, 3650 * _DAY)
        stale = seconds("stale", options.get("stale"), 0, 3650 * _DAY)
        null_ttl = seconds("null_ttl", options.get("null_ttl"), 0.001, 3650 * _DAY)
        if null_ttl is None and ttl and ttl < _SERVERS_NULL_TTL:
            null_ttl = ttl
        self.lag = _option(b"LAG", seconds("lag", options.get("lag"), 0, _DAY))
        self.value = (*_option(b"TTL", ttl), *_option(b"STALE", stale), *self.lag)
        self.null = (*_option(b"TTL", null_ttl), *self.lag)
        hold = seconds("hold", options.get("hold"), 1, _DAY)
        self.read = (b"BIND", b"BARE", *_option(b"HOLD", hold))
        wait = seconds("wait", options.get("wait"), 0, 3600)
        self.wait = 15 if wait is None else wait
        self.load_timeout = seconds("load_timeout", options.get("load_timeout"), 0.001, _DAY) or 30
        self.tags = full_tags(prefix, options.get("tags", ()))
        self.background = options.get("background")
        answers = options.get("answers", ())
        if not isinstance(answers, Sequence) or not all(isinstance(it, type) for it in answers):
            raise TypeError(f"answers must be a list of exception classes, not {answers!r}")
        self.answers = tuple(answers)

    def is_failure(self, error: BaseException) -> bool:
        return isinstance(error, Exception) and not isinstance(error, self.answers)


OnEvent = Callable[[Event], object]


def seconds(name: str, value: Duration | None, least: float, most: float) -> float | None:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be seconds or a timedelta, not {value!r}")
    if not least <= value <= most:
        raise ValueError(f"{name} must be from {least} to {most} seconds, not {value!r}")
    return value


def millis(duration: float) -> bytes:
    return b"%dms" % math.ceil(round(duration * 1000, 3))


def _option(name: bytes, duration: float | None) -> Command:
    return () if duration is None else (name, millis(duration))


def to_bytes(name: str, text: Name) -> bytes:
    if isinstance(text, str):
        return text.encode(errors="surrogatepass")
    if isinstance(text, bytes):
        return text
    raise TypeError(f"{name} must be str or bytes, not {type(text).__name__}")


def full_key(prefix: bytes, key: Name) -> bytes:
    full = prefix + to_bytes("key", key)
    if len(full) > _MAX_KEY_BYTES:
        raise ValueError(f"key must be at most {_MAX_KEY_BYTES} bytes, not {len(full)}")
    return full


def listed(name: str, items: Iterable[Id]) -> Iterable[Id]:
    if isinstance(items, str | bytes):
        raise TypeError(f"{name} must be a list, such as [{items!r}]")
    return items


def full_tags(prefix: bytes, tags: Iterable[Name]) -> list[bytes]:
    full = (prefix + to_bytes("each of tags", tag) for tag in listed("tags", tags))
    return [
        tag
        if len(tag) <= _MAX_TAG_BYTES
        else tag[:190] + b"#" + hashlib.sha256(tag).hexdigest().encode()
        for tag in full
    ]
